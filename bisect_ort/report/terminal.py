"""A diagnosis as text for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.text import Text
from tabulate import tabulate

from bisect_ort.report import advice, evidence, steps, story, words
from bisect_ort.report.pipeline import Pipeline
from bisect_ort.result import Diagnosis, Finding

_WIDTH, _HEIGHT = 80, 24
_STYLES = {"agree": "bold green", "fault": "bold red", "noise": "bold yellow", "inconclusive": "bold magenta"}
_TAKERS = {
    "node_block_list": "OnnxModel.convert_float_to_float16",
    "nodes_to_exclude": "quantize_dynamic or quantize_static",
}


@dataclass(frozen=True)
class _Room:
    """How much of each part a summary shows. `each` is whether several findings each get their evidence."""

    background: int = 9
    outputs: int = 6
    ranking: int = 5
    logged: int = 2
    steps: int = 5
    each: bool = True
    holds: bool = True
    asides: bool = True
    evidence: bool = True


# What goes, in order, until the summary fits. The answer itself and a runtime's message stay whole.
_CUTS: tuple[dict[str, Any], ...] = (
    {},
    {"background": 3},
    {"background": 1, "holds": False},
    {"background": 0, "outputs": 3, "ranking": 3},
    {"asides": False, "logged": 1},
    {"each": False, "steps": 3},
    {"outputs": 1},
    {"outputs": 0, "ranking": 0, "steps": 1},
    {"evidence": False},
)


def summary(diagnosis: Diagnosis, out: Path | None) -> Text:
    """What is wrong, what to do, and then how that is known: the fullest telling that fits one screen."""
    room = _Room()
    for cut in _CUTS:
        room = replace(room, **cut)
        blocks = [
            _answer(diagnosis, room),
            _next(diagnosis, out, room),
            _paragraphs(story.warnings(diagnosis), "Warning: ", "yellow"),
            _evidence(diagnosis, room),
            _ranking(diagnosis, room.ranking),
            _outputs(diagnosis, room.outputs),
            [*_sides(diagnosis), *_files(diagnosis, out, room)],
        ]
        text = Text("\n\n").join(Text("\n").join(lines) for lines in map(list, blocks) if lines)
        if text.plain.count("\n") < _HEIGHT - 1:
            break
    return text


def pipeline_summary(pipeline: Pipeline, out: Path) -> Text:
    """A row a session, the warnings, and then the gravest in full."""
    results, worst = pipeline.results, pipeline.gravest
    rows = [[each.name, words.shortened(words.printable(each.model), 40), each.verdict] for each in results]
    blocks = [Text(tabulate(rows, [pipeline.noun, "model", "verdict"], "plain", disable_numparse=True))]
    writer = pipeline.writer
    if writer and writer.diagnosis and (writer is not worst or worst.verdict == "agree"):
        blocks.append(Text("\n").join(_paragraphs(pipeline.texts, "")))
    for each in results:
        if each.verdict != "agree" and (each is not worst or not each.diagnosis):
            lines = list(_wrapped(each.headline, f"{each.name}: "))
            argument = each.diagnosis and advice.converter_argument(each.diagnosis)
            blocks.append(Text("\n").join([*lines, _copyable("Convert", argument)] if argument else lines))
    if warnings := pipeline.warnings(without=None if worst.verdict == "agree" else worst):
        blocks.append(Text("\n").join(_paragraphs(warnings, "Warning: ", "yellow")))
    if worst.diagnosis and worst.verdict != "agree":
        blocks.append(Text.assemble((f"{worst.name}:\n", "bold"), summary(worst.diagnosis, out / worst.name)))
    return Text("\n\n").join([*blocks, _copyable("All", out / "report.html")])


def _wrapped(text: str, first: str = "", rest: str = "  ", style: str = "") -> Iterator[Text]:
    lines = textwrap.wrap(
        words.printable(text), _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return (Text(line, style) for line in lines)


def _paragraphs(texts: Iterable[str], first: str, style: str = "") -> Iterator[Text]:
    for text in texts:
        yield from _wrapped(text, first, "  ", style)


def _sides(diagnosis: Diagnosis) -> Iterator[Text]:
    sides = {"reference": diagnosis.reference, "suspect": diagnosis.suspect}
    models = [[diagnosis.model.name], [diagnosis.rewrite.model.name]] if diagnosis.rewrite else [[], []]
    if diagnosis.unbatched:
        models = [["samples alone"], ["batch"]]
    rows = [
        map(
            words.printable,
            [role, *model, side.runtime.label, f"{side.runtime.package} {side.runtime.release}", words.level(side)],
        )
        for model, (role, side) in zip(models, sides.items(), strict=True)
    ]
    if diagnosis.alone:
        del sides["reference"], rows[0]
    indent, total = " " * len("reference  "), diagnosis.model.nodes
    lines = tabulate(rows, tablefmt="plain").splitlines()
    for line, side, processor in zip(lines, sides.values(), words.processors(diagnosis), strict=False):
        if side.nodes_run is not None and side.nodes_run < total:
            ran = f"ran {side.nodes_run:,} of {words.count(total, 'node')}"
            line += f", {ran}" if len(f"{line}, {ran}") <= _WIDTH else f"\n{indent}{ran}"
        if side.runtime.host or processor:
            line += f"\n{indent}on {', '.join(filter(None, [side.runtime.host, processor]))}"
        for part in line.splitlines():
            yield from _wrapped(part, rest=indent)
    yield from _wrapped(words.paired(diagnosis), "paired".ljust(len(indent)), indent)


def _outputs(diagnosis: Diagnosis, most: int) -> Iterator[Text]:
    if not diagnosis.outputs or not most:
        return
    if diagnosis.loop or diagnosis.dataset:
        rows = [(row.name, row.told, not row.wrong) for row in steps.output_rows(diagnosis)]
    else:
        several = len({each.run for each in diagnosis.outputs}) > 1
        rows = [
            (
                each.name + (f" (run {each.run + 1})" if several else ""),
                "yes"
                if each.difference.agrees
                else f"no: {'only padding, ' * each.only_in_padding}{words.gap(each.difference)}",
                each.difference.agrees,
            )
            for each in diagnosis.outputs
        ]
    # One more output takes no more room than the line that would count it.
    most += len(rows) == most + 1
    if len(rows) > most:
        rows.sort(key=lambda row: row[2])
    labels = [words.short_name(words.printable(label), 28) for label, _, _ in rows[:most]]
    width = max(map(len, ["output", *labels])) + 2
    yield Text("output".ljust(width) + "agrees", "dim")
    for label, (_, answer, agrees) in zip(labels, rows, strict=False):
        yield from _wrapped(answer, label.ljust(width), " " * width, "" if agrees else "red")
    if rest := rows[most:]:
        wrong = sum(not agrees for _, _, agrees in rest)
        yield Text(f"and {len(rest)} more, " + (f"{wrong} of them wrong" if wrong else "which agree"), "dim")


def _answer(diagnosis: Diagnosis, room: _Room) -> Iterator[Text]:
    verdict = story.of_verdict(diagnosis)
    yield from _wrapped(verdict.headline, f"{diagnosis.verdict.capitalize()}: ", style=_STYLES[diagnosis.verdict])
    yield from _lead(verdict, room, "  ")
    several = _several(diagnosis)
    stories = [story.of_finding(diagnosis, finding) for finding in several]
    common = [sentence for told in stories[:1] for sentence in told.lead if all(sentence in s.lead for s in stories)]
    for position, (finding, told) in enumerate(zip(several, stories, strict=True), 1):
        told = replace(told, lead=tuple(sentence for sentence in told.lead if sentence not in common))
        unproven = "" if evidence.is_proven(finding) else " (not proven)"
        yield from _wrapped(told.headline + unproven, f"{position}. ", "   ", "bold")
        # Where many findings must share the screen, the later ones keep only the runtime's message.
        yield from _lead(told if room.each or position <= 3 else replace(told, lead=()), room, "   ")
    if several and (rest := len(diagnosis.findings) - len(several)):
        yield Text(f"and {rest} more in the report", "dim")
    yield from _paragraphs(common, "Each: " * (len(several) > 1))


def _several(diagnosis: Diagnosis) -> Sequence[Finding]:
    """The findings that the verdict's own story does not tell."""
    return () if diagnosis.verdict == "fault" and len(diagnosis.findings) == 1 else diagnosis.findings[:8]


def _lead(told: story.Story, room: _Room, indent: str) -> Iterator[Text]:
    if told.failure:
        failure = told.failure.trimmed()
        for message in (words.cause(failure.message), *failure.logged[: room.logged]):
            yield from _wrapped(message, f"{indent}| ", f"{indent}| ", "dim")
    for sentence in told.lead:
        yield from _wrapped(sentence, indent, indent)


def _evidence(diagnosis: Diagnosis, room: _Room) -> Iterator[Text]:
    def of(told: story.Story) -> list[str]:
        return [*told.evidence, *told.background[: room.background]]

    sentences = of(story.of_verdict(diagnosis))
    for position, finding in enumerate(_several(diagnosis) if room.each else (), 1):
        sentences.append(" ".join([f"{position}.", *of(story.of_finding(diagnosis, finding))]))
    sentences += story.asides(diagnosis) if room.asides else []
    for number, sentence in enumerate(sentences if room.evidence else ()):
        yield from _wrapped(sentence, ("" if number else "Why").ljust(8), " " * 8)


def _ranking(diagnosis: Diagnosis, most: int) -> Iterator[Text]:
    ranking = diagnosis.rewrite.ranking[:most] if diagnosis.rewrite and not diagnosis.failure else ()
    if ranking:
        yield Text("How far off the outputs are if only these nodes are converted:", "dim")
    for entry in ranking:
        causes = ", ".join(entry.kinds)
        told = words.names(entry.nodes, 2) + (f": {causes}" if causes else "")
        yield from _wrapped(told, words.loss(entry).ljust(9), " " * 9)


def _next(diagnosis: Diagnosis, out: Path | None, room: _Room) -> Iterator[Text]:
    best = advice.best_workarounds(diagnosis)
    step_leads = not best or advice.is_last_resort(diagnosis, best[0])
    if step_leads:
        yield from _step(diagnosis, "Next    ")
    for workaround in best[: room.steps]:
        label = "Or      " if step_leads else "Try     "
        yield from _wrapped(advice.of_workaround(diagnosis, workaround), label, " " * 8)
        if out and workaround.model:
            yield _copyable("Model", out / workaround.model)
        elif out and workaround.stages:
            yield _copyable("Model", out / workaround.stages[0], f"   (the first of {len(workaround.stages)})")
    if out and any(workaround.python or workaround.javascript for workaround in best):
        yield Text(" " * 8 + "The report has the lines to paste.", "dim")
    if diagnosis.verdict == "noise" and not step_leads:
        yield from _step(diagnosis, "Or      ")
    if argument := advice.converter_argument(diagnosis):
        yield _copyable("Convert", argument)
        tool = (diagnosis.rewrite and diagnosis.rewrite.tool) or _TAKERS[argument.partition("=")[0]]
        yield Text(" " * 8 + f"Pass it to ONNX Runtime's {tool}.", "dim")
    if diagnosis.history:
        yield from _wrapped(advice.of_history(diagnosis.history), "History ", " " * 8)


def _step(diagnosis: Diagnosis, label: str) -> Iterator[Text]:
    step = advice.next_step(diagnosis)
    yield from _wrapped(step.text, label, " " * 8)
    if step.command:
        yield _copyable("", step.command)


def _files(diagnosis: Diagnosis, out: Path | None, room: _Room) -> Iterator[Text]:
    if out is None:
        return
    most, repros = room.steps, [finding for finding in diagnosis.findings if finding.repro]
    for finding in repros[:most]:
        facts: Sequence[str] = [words.count(finding.repro_facts.nodes, "node")] if finding.repro_facts else []
        if finding is repros[:most][-1] and len(repros) > most:
            facts = [*facts, f"{words.count(len(repros) - most, 'more repro')} beside it"]
        yield _copyable("Repro", out / str(finding.repro), f"   ({'; '.join(facts)})" if facts else "")
    holds = list(dict.fromkeys(held for each in repros if each.repro_facts for held in each.repro_facts.holds))
    # Nobody is told to post a repro without being told what of theirs it holds.
    if holds and room.holds:
        yield from _wrapped(" ".join([advice.for_repros(repros), *holds]), " " * 8, " " * 8, "dim")
    yield _copyable("Report", out / "report.html")


def _copyable(label: str, text: Path | str, note: str = "") -> Text:
    """Never wrapped."""
    return Text.assemble(label.ljust(8), (words.printable(str(text)), "bold"), (note, "dim"))
