"""What to do next, in sentences that the terminal and the page share."""

from collections.abc import Sequence

from bisect_ort.report import dataset, words
from bisect_ort.result import Diagnosis, Finding, History, Workaround


def without_workaround(diagnosis: Diagnosis) -> str:
    """What to do next, where no workaround says it. Commands stand in backticks."""
    if diagnosis.verdict == "agree":
        again = "If the model still misbehaves, run again with the inputs that show it (`--input`)."
        if diagnosis.rewrite or diagnosis.suspect.runtime.command or diagnosis.loop:
            return again
        return f"{again} If it takes earlier runs, repeat the flag for each, in order."
    if diagnosis.verdict == "noise":
        return _for_noise(diagnosis)
    if diagnosis.rewrite and not diagnosis.interrupted:
        if diagnosis.verdict == "fault":
            return "Rewrite the model again without these nodes, or name a folder for the mixed model."
        return "Mend what the reason names, or run each model by itself with `bisect-ort run`."
    if diagnosis.verdict == "inconclusive":
        if diagnosis.interrupted or diagnosis.narrowed:
            return "Run again and let the search finish, with a larger `--max-time` if one was set."
        if all(each.difference.agrees for each in diagnosis.outputs) and not diagnosis.failure:
            return "Check what the reason names, and run again."
        return "Look at where the error first rises (`bisect-ort trace`), or try other inputs or another `--reference`."
    if all(finding.kind == "overflow" for finding in diagnosis.findings):
        return "Convert the model again, and keep these nodes in float32."
    if optimizers := list(dict.fromkeys(name for finding in diagnosis.findings for name in finding.optimizers)):
        return f"Create the InferenceSession with `disabled_optimizers={optimizers}`"
    if diagnosis.quick:
        return "Run again without `--quick` to look for a workaround and shrink the repro."
    if diagnosis.interrupted:
        return "Run again to the end to look for a workaround."
    if diagnosis.suspect.runtime.command or diagnosis.suspect.runtime.host:
        return "No workaround was found. Try another release of the runtime, or send the repro to its makers."
    if diagnosis.history:
        return "No workaround was found. The releases that were tried may hold a good one."
    return "No workaround was found. `bisect-ort versions` looks for a release without the fault."


def _for_noise(diagnosis: Diagnosis) -> str:
    if diagnosis.loop and diagnosis.first_wrong_run is None:
        return "Nothing needs mending. Expect the two texts to part there, and judge each by its quality."
    leeway, own_metric = diagnosis.leeway, "judge the model by your task's own metric (`--judge`)"
    if leeway is None or leeway.name == "float32":
        return f"Compare the tensors before the nodes named, or {own_metric}."
    if leeway.kind == "attribute":
        return f"Set `{leeway.name}` to 0 where the model has it, or {own_metric}."
    if leeway.kind == "option":
        return f"Run with {leeway.name}, or {own_metric}."
    if leeway.kind == "choice":
        return f"{leeway.name} may treat equal values or indices in any order. Make them distinct, or {own_metric}."
    nodes = "the nodes named and those that feed them" if diagnosis.amplifiers else "the nodes named"
    return f"Compute {nodes} in float32 in place of {leeway.name}, or {own_metric}."


def for_repros(findings: Sequence[Finding]) -> str:
    if all(each.repro_facts and each.repro_facts.archive for each in findings):
        return "Post its issue.md and its zip."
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


def of_workaround(diagnosis: Diagnosis, workaround: Workaround) -> str:
    facts = [words.cost(workaround)]
    if (total := len(diagnosis.findings)) > 1:
        cured = words.listed([str(position + 1) for position in workaround.cures], 8)
        facts.insert(0, "cures every fault" if len(workaround.cures) == total else f"cures only fault {cured}")
    if diagnosis.alone:
        facts.append("it runs, and its outputs were not compared")
    elif (
        (diagnosis.sources or diagnosis.amplifiers)
        and not diagnosis.rewrite
        and workaround not in diagnosis.workarounds
    ):
        facts.append("the rounding stays")
    remark = "; ".join(filter(None, facts))
    more = f"{dataset.of_cure(diagnosis)} {workaround.condition}".strip()
    return f"{workaround.summary.rstrip('.')}{f' ({remark})' if remark else ''}. {more}".strip()


def of_history(history: History) -> str:
    edges = [("last good", history.last_good), ("first bad", history.first_bad), ("fixed in", history.fixed_in)]
    if known := [f"{edge} {version}" for edge, version in edges if version]:
        return f"{history.package}: {', '.join(known)}."
    bad = sum(release.status == "bad" for release in history.releases)
    return f"{history.package}: {bad} bad among {words.count(len(history.releases), 'release')} tried."
