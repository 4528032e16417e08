"""Which output of a run is an input of the next: as `--feedback` says, or as a recording has seen."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.gather import Inputs, Links
from bisect_ort.tensors.inputs.slots import Slot, input_slots, listed
from bisect_ort.tensors.store import Feed


def parse_feedback(words: Sequence[str], graph: onnx.GraphProto) -> dict[str, str]:
    """The output for each input that is fed back."""
    slots, outputs = input_slots(graph), {value.name: Slot(value.name, value.type) for value in graph.output}
    pairs: dict[str, str] = {}
    for word in words:
        # A name may hold `=` too.
        splits = [(word[: at.start()].strip(), word[at.end() :].strip()) for at in re.finditer("=", word)]
        found = next(filter(None, (_paired(*split, outputs, slots) for split in splits)), None)
        if not found:
            raise BisectError(
                f"--feedback {word} pairs no output with an input. Write OUTPUT=INPUT, with one * on each side for "
                f"many. The outputs are: {listed(outputs)}. The inputs are: {listed(slots)}."
            )
        pairs |= found
    for name, output in pairs.items():
        if outputs[output].element_type not in (0, slots[name].element_type):
            raise BisectError(f"--feedback can't feed {outputs[output]} into {slots[name]}. Check the pair.")
    return pairs


def _paired(output: str, name: str, outputs: Mapping[str, Slot], slots: Mapping[str, Slot]) -> dict[str, str]:
    if output in outputs and name in slots:
        return {name: output}
    if output.count("*") != 1 or name.count("*") != 1:
        return {}
    matches = filter(None, (re.fullmatch(re.escape(output).replace(r"\*", "(.*)"), each) for each in outputs))
    return {fed: match[0] for match in matches if (fed := name.replace("*", match[1])) in slots}


def with_feedback(inputs: Inputs, pairs: Mapping[str, str]) -> Inputs:
    first, *later = inputs.feeds
    if not later:
        raise BisectError("--feedback takes several runs. Repeat --input for each, or use --generate for a decoder.")
    if missing := [name for name in pairs if name not in first]:
        raise BisectError(f"The first run, {inputs.sources[0]}, lacks {listed(missing)}. Add the state to start from.")
    feeds = (first, *({name: value for name, value in feed.items() if name not in pairs} for feed in later))
    recorded: Links = inputs.links[1:] or ({},) * len(later)
    links = ({**own, **{name: (run, output) for name, output in pairs.items()}} for run, own in enumerate(recorded))
    return replace(inputs, feeds=feeds, links=({}, *links))


def as_recorded(
    runs: Sequence[Inputs], links: Links, unchanged: Sequence[Sequence[str]], graph: onnx.GraphProto
) -> Inputs:
    """Each run lacks its state, and the inputs that are `unchanged` since the run before."""
    feeds: list[Feed] = []
    outputs = {value.name for value in graph.output}
    for run, sources, same in zip(runs, links, unchanged, strict=True):
        before = feeds[-1] if feeds else {}
        is_sound = all(0 <= earlier < len(feeds) and output in outputs for earlier, output in sources.values())
        if not is_sound or not before.keys() >= set(same):
            raise BisectError(f"The state of {run.sources[0]} comes from no earlier run. Record the script again.")
        feeds.append({**run.feeds[0], **{name: before[name] for name in same}})
    notes = dict.fromkeys(note for run in runs for note in run.notes)
    return Inputs(tuple(feeds), tuple(run.sources[0] for run in runs), tuple(notes), links)
