"""What to do next, in sentences that the terminal and the page share."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.report import commands, costs, dataset, words
from bisect_ort.result import Diagnosis, Finding, History, Workaround
from bisect_ort.targets.pytorch import TORCH


@dataclass(frozen=True)
class NextStep:
    """Flags stand in backticks. There is a `command` only if the user's own is known."""

    text: str
    command: str = ""


def next_step(diagnosis: Diagnosis) -> NextStep:
    """What to do next, where no workaround says it."""
    typed = diagnosis.command
    if diagnosis.speed:
        return _to_the_end(diagnosis) if diagnosis.interrupted else NextStep(costs.next_step(diagnosis))
    if diagnosis.verdict == "agree":
        text = "If the model still misbehaves, run again with the inputs that show it (`--input`)."
        if diagnosis.rewrite or diagnosis.suspect.runtime.command or diagnosis.loop:
            return NextStep(text)
        return NextStep(f"{text} If it takes earlier runs, repeat the flag for each, in order.")
    if diagnosis.verdict == "noise":
        return NextStep(_for_noise(diagnosis))
    if diagnosis.interrupted:
        return _to_the_end(diagnosis)
    if diagnosis.rewrite and diagnosis.verdict == "fault":
        return NextStep("Convert or rewrite the model again, and leave these nodes as they are.")
    if diagnosis.rewrite:
        return NextStep("Mend what is named above, or run each model by itself with `bisect-ort run`.")
    if diagnosis.verdict == "inconclusive":
        is_unexplained = diagnosis.failure or not all(each.difference.agrees for each in diagnosis.outputs)
        if diagnosis.model.name.lower().endswith(".ort"):
            return NextStep("Run again with the .onnx file that this one was made from.")
        if not is_unexplained or diagnosis.alone or diagnosis.unbatched or diagnosis.reference.runtime.package == TORCH:
            return NextStep("Check what is named above, and run again.", commands.again(typed))
        text = "Try other inputs or another `--reference`, or look at where the error first rises (`bisect-ort trace`)."
        return NextStep(text, commands.as_other(typed, "trace"))
    return _for_a_fault(diagnosis)


def _to_the_end(diagnosis: Diagnosis) -> NextStep:
    if diagnosis.too_slow:
        return NextStep("Run again with a higher `--timeout`.")
    text = "Run again to the end, without `--max-time`." if diagnosis.out_of_time else "Run again to the end."
    # No measurement is kept for a later job.
    if not diagnosis.speed:
        text += " The search goes on from here."
    return NextStep(text, commands.again(diagnosis.command, without=["--max-time"]))


def _for_a_fault(diagnosis: Diagnosis) -> NextStep:
    typed, runtime = diagnosis.command, diagnosis.suspect.runtime
    if all(finding.flaws for finding in diagnosis.findings):
        return NextStep("Write the model again, with its nodes in order and a name of its own for each.")
    if any(finding.kind == "export" for finding in diagnosis.findings):
        text = "Mend the cause that is named, export the model again, and compare once more."
        if any(finding.kind == "export" and not finding.cause for finding in diagnosis.findings):
            text = "Export with `optimize=False` or the other exporter, or write that forward otherwise. Then compare."
        return NextStep(text, commands.again(typed))
    if any(finding.kind == "frozen-size" for finding in diagnosis.findings):
        return _for_frozen_sizes(diagnosis)
    if any(finding.kind == "mixes-samples" for finding in diagnosis.findings):
        return NextStep(_for_mixed_samples(diagnosis))
    if all(finding.kind == "overflow" for finding in diagnosis.findings):
        return NextStep("Convert the model again, and keep these nodes in float32.")
    if optimizers := list(dict.fromkeys(name for finding in diagnosis.findings for name in finding.optimizers)):
        return NextStep(f"Create the InferenceSession with `disabled_optimizers={optimizers}`")
    if diagnosis.quick:
        text = "Run again without `--quick` to look for a workaround and shrink the repro."
        return NextStep(text, commands.again(typed, without=["--quick"]))
    if runtime.command or runtime.host:
        return NextStep("No workaround was found. Try another release of the runtime, or send the repro to its makers.")
    if diagnosis.history:
        return NextStep("No workaround was found. The releases that were tried may hold a good one.")
    text = "No workaround was found. `bisect-ort versions` looks for a release without the fault."
    return NextStep(text, commands.as_other(typed, "versions"))


def _for_frozen_sizes(diagnosis: Diagnosis) -> NextStep:
    text = (
        "Export the model again, and take the size from the tensor: `x.shape[1]`, with no `int()`, `len()` or "
        "`.item()`. Make a table as long as the longest input, and slice it by that size."
    )
    if diagnosis.quick:
        again = commands.again(diagnosis.command, without=["--quick"])
        return NextStep(f"{text} Or run again without `--quick` to look for a patch.", again)
    return NextStep(text)


def _for_mixed_samples(diagnosis: Diagnosis) -> str:
    told = ["Run one sample at a time, without padding."]
    are_quantizers = {finding.nodes[0].op_type.startswith("DynamicQuantize") for finding in diagnosis.findings}
    if True in are_quantizers:
        told.append("Or quantize with static scales (`quantize_static`), or only the weights.")
    if False in are_quantizers:
        told.append(
            "Or mend the model at these nodes: against the padding, apply the mask there and count positions from it; "
            "against other samples, check the axis, and export in `eval()` mode."
        )
    return " ".join(told)


def _for_noise(diagnosis: Diagnosis) -> str:
    if diagnosis.loop and diagnosis.first_wrong_run is None:
        return "Nothing needs mending. Expect the two texts to part there, and judge each by its quality."
    leeway, own_metric = diagnosis.leeway, "judge the model by your task's own metric (`--judge`)"
    if leeway is None or leeway.name == "float32":
        return f"Compare the tensors before the nodes named, or {own_metric}."
    if leeway.kind == "reference":
        return f"The suspect needs no mending. Take another `--reference`, or {own_metric}."
    if leeway.kind == "attribute":
        return f"Set `{leeway.name}` to 0 where the model has it, or {own_metric}."
    if leeway.kind == "option":
        return f"Run with {leeway.name}, or {own_metric}."
    if leeway.kind == "choice":
        return f"{leeway.name} may treat equal values or indices in any order. Make them distinct, or {own_metric}."
    nodes = "the nodes named and those that feed them" if diagnosis.amplifiers else "the nodes named"
    return f"Compute {nodes} in float32 in place of {leeway.name}, or {own_metric}."


def for_repros(findings: Sequence[Finding]) -> str:
    if any(each.referee == "suspect" and not each.failure for each in findings):
        return "Find out which side is wrong before you post a repro."
    if all(each.repro_facts and each.repro_facts.archive for each in findings):
        return "To report the bug, post its issue.md and its zip."
    return "A repro that has no zip is too large for an issue: share its folder in another way, if you can."


def converter_argument(diagnosis: Diagnosis) -> str:
    """What keeps the nodes in float32 when the model is converted again."""
    if diagnosis.rewrite:
        return "" if diagnosis.rewrite.converted else diagnosis.rewrite.argument
    overflows = (finding for finding in diagnosis.findings if finding.kind == "overflow")
    names = [node.name for finding in overflows for group in (finding.nodes, *finding.repeats) for node in group]
    return f"node_block_list={names!r}" if names and all(names) else ""


def best_workarounds(diagnosis: Diagnosis) -> list[Workaround]:
    """One that cures every finding if there is one, else the first of each finding that the others leave uncured."""
    if diagnosis.workarounds:
        return [diagnosis.workarounds[0]]
    offered = [workaround for finding in diagnosis.findings for workaround in finding.workarounds]
    chosen: list[Workaround] = []
    for workaround in sorted(offered, key=lambda each: -len(each.cures)):
        if not chosen or set(workaround.cures) - {cured for each in chosen for cured in each.cures}:
            chosen.append(workaround)
    return chosen


def is_last_resort(diagnosis: Diagnosis, workaround: Workaround) -> bool:
    """Noise needs no mending, so the next step comes before a model that is split up to avoid it."""
    return diagnosis.verdict == "noise" and bool(workaround.stages)


def of_workaround(diagnosis: Diagnosis, workaround: Workaround) -> str:
    parts = in_brief(diagnosis, workaround), dataset.of_cure(diagnosis), workaround.condition
    return " ".join(filter(None, parts))


def in_brief(diagnosis: Diagnosis, workaround: Workaround) -> str:
    facts = [words.cost(workaround)]
    if (total := len(diagnosis.findings)) > 1 and workaround.cures:
        cured = words.listed([str(position + 1) for position in workaround.cures], 8)
        facts.insert(0, "cures every fault" if len(workaround.cures) == total else f"cures only fault {cured}")
    if diagnosis.alone and not any(finding.kind == "frozen-size" for finding in diagnosis.findings):
        facts.append("it runs, and its outputs were not compared")
    elif (
        (diagnosis.sources or diagnosis.amplifiers)
        and not diagnosis.rewrite
        and workaround not in diagnosis.workarounds
    ):
        facts.append("the rounding stays")
    remark = "; ".join(filter(None, facts))
    return f"{workaround.summary.rstrip('.')}{f' ({remark})' if remark else ''}."


def of_history(history: History) -> str:
    edges = [("last good", history.last_good), ("first bad", history.first_bad), ("fixed in", history.fixed_in)]
    if known := [f"{edge} {version}" for edge, version in edges if version]:
        return f"{history.package}: {', '.join(known)}."
    bad = sum(release.status == "bad" for release in history.releases)
    return f"{history.package}: {bad} bad among {words.count(len(history.releases), 'release')} tried."
