"""The runs that a job names: plain ones, or the steps of a loop."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import GraphProto

from bisect_ort.api.earlier_models import prompts_after
from bisect_ort.api.job import Job
from bisect_ort.api.privacy import tell_of_inputs, tell_of_model
from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.targets.binding import can_share_buffers
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs, hub, read_inputs
from bisect_ort.tensors.inputs.dataset import read_dataset
from bisect_ort.tensors.inputs.decoder import ATTENTION, Decoder, prompt_name, with_generation
from bisect_ort.tensors.inputs.feedback import as_recorded, parse_feedback, with_feedback
from bisect_ort.tensors.inputs.text import read_text
from bisect_ort.tensors.store import Store

# A decoder that follows an encoder has no input of its own but the tokens that it picks.
_STEPS_AFTER_AN_ENCODER = 20


@dataclass(frozen=True)
class Targets:
    """Each call waits until they have started. The `sides` are the reference and the suspect."""

    sides: Callable[[], tuple[Target, Target]]
    cpu: Callable[[], Target]


def given_inputs(job: Job, graph: GraphProto, store: Store, targets: Targets) -> Inputs | None:
    """None if they are to be generated."""
    if job.censor:
        tell_of_model(job.censor, graph, store)
    inputs = _read(job, graph, store, targets)
    if job.censor and inputs:
        tell_of_inputs(job.censor, inputs.feeds, store)
    return inputs


def _read(job: Job, graph: GraphProto, store: Store, targets: Targets) -> Inputs | None:
    pairs, options, carried = parse_feedback(job.feedback, graph), job.input_options, job.carried
    if job.generate is not None and (job.generate < 1 or not job.has_inputs):
        raise BisectError(
            "--generate takes a number of steps from 1 on, and prompts as --text or token ids as --input."
        )
    if job.earlier_models:
        return _after_earlier_models(job, Decoder.of(graph, job.model, store, pairs), targets)
    if job.generate is not None:
        others = {value.name for value in graph.input} - {prompt_name(graph)}
        prompts = _prompts(job, job.model, graph, store, others)
        decoder = Decoder.of(graph, job.model, store, pairs)
        return _generating(job, prompts, job.generate, decoder, targets)
    if job.text:
        text, decoder = read_text(job.text, job.model, graph, store), Decoder.of(graph, job.model, store)
        samples = text.as_batches() if job.unbatched else text.as_samples()
        return replace(samples, feeds=tuple(decoder.first(feed, scored=0) for feed in samples.feeds))
    if job.dataset:
        return read_dataset(job.dataset, graph, options, store)
    if pairs and not job.inputs:
        raise BisectError("--feedback takes the inputs of each step as --input.")
    if any(each.state for each in carried):
        runs = [
            read_inputs([file], graph, options, store, {*each.state, *each.unchanged})
            for file, each in zip(job.inputs, carried, strict=True)
        ]
        inputs = as_recorded(runs, tuple(each.state for each in carried), [each.unchanged for each in carried], graph)
    elif job.inputs:
        inputs = read_inputs(job.inputs, graph, options, store, pairs)
    else:
        return None
    return with_feedback(inputs, pairs) if pairs else inputs


def _prompts(job: Job, model: Path, graph: GraphProto, store: Store, may_lack: Collection[str] = ()) -> Inputs:
    if job.text:
        return read_text(job.text, model, graph, store).as_samples()
    if job.dataset:
        return read_dataset(job.dataset, graph, job.input_options, store)
    return read_inputs(job.inputs[:1] if job.carried else job.inputs, graph, job.input_options, store, may_lack)


def _generating(job: Job, prompts: Inputs, steps: int, decoder: Decoder, targets: Targets) -> Inputs:
    shares = _wants_shared_buffers(job) and can_share_buffers(*targets.sides())
    inputs = with_generation(prompts, steps, decoder, shares)
    assert inputs.generation
    # Token ids may be any numbers, and only a text has an end.
    ends = hub.end_tokens(job.model) if job.text or job.earlier_models else frozenset()
    return replace(inputs, generation=replace(inputs.generation, ends=ends, shares_buffers=shares))


def _wants_shared_buffers(job: Job) -> bool:
    """Of two models, each must know how much of a buffer is filled. One that concatenates its cache does not."""
    files = [file for file in (job.model, job.suspect_model) if file]
    others = [file for file in files if not hub.shares_buffer(file)]
    if len(others) == len(files):
        return False
    return all(any(node.op_type == ATTENTION for node in read_model(file).proto.graph.node) for file in others)


def _after_earlier_models(job: Job, decoder: Decoder, targets: Targets) -> Inputs:
    """The search gives both sides the reference's results, so that it sees the decoder's own errors."""
    files, store = job.earlier_models, decoder.store
    given = _prompts(job, files[0], read_model(files[0]).proto.graph, store)
    reference, suspect = targets.sides()
    if not reference.runner.capabilities.cuts:
        reference = targets.cpu()
    prompts = replace(given, feeds=prompts_after(files, given.feeds, decoder, reference, store))
    inputs = _generating(job, prompts, job.generate or _STEPS_AFTER_AN_ENCODER, decoder, targets)
    assert inputs.generation
    if job.alone:
        return inputs
    own_files = (job.suspect_model and hub.earlier_models(job.suspect_model)) or files
    of_suspect, own = prompts_after(own_files, given.feeds, decoder, suspect, store), []
    for ours, theirs in zip(inputs.generation.prompts, of_suspect, strict=True):
        own.append({**ours, **theirs, decoder.tokens: ours[decoder.tokens]})
    return replace(inputs, generation=replace(inputs.generation, of_suspect=tuple(own)))
