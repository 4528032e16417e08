"""What to do next, in sentences that the terminal and the page share."""

from bisect_ort.diagnosis.result import Diagnosis, History, Workaround
from bisect_ort.report import words


def without_workaround(diagnosis: Diagnosis) -> str:
    """What to do next, where no workaround says it. Commands stand in backticks."""
    if diagnosis.verdict == "agree":
        again = "If the model still misbehaves, run again with the inputs that show it (`--input`)."
        if diagnosis.rewrite or diagnosis.suspect.runtime.command:
            return again
        return f"{again} If it takes earlier runs, repeat the flag for each, in order."
    if diagnosis.verdict == "noise":
        return "Judge the model by your task's own metric, or by the tensors before the amplifiers."
    if diagnosis.rewrite and not diagnosis.interrupted:
        if diagnosis.verdict == "fault":
            return "Rewrite the model again without these nodes, or name a folder for the mixed model."
        return "Mend what the reason names, or run each model by itself with `bisect-ort run`."
    if diagnosis.verdict == "inconclusive":
        if diagnosis.interrupted or diagnosis.narrowed:
            return "Run again and let the search finish, with a larger `--max-time` if one was set."
        return "Look at where the error first rises (`bisect-ort trace`), or try other inputs or another `--reference`."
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


def best_workarounds(diagnosis: Diagnosis) -> list[Workaround]:
    """One that cures every finding if there is one, else the first of each finding that the others leave uncured."""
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
    remark = "; ".join(filter(None, facts))
    return workaround.summary.rstrip(".") + (f" ({remark})." if remark else ".")


def of_history(history: History) -> str:
    edges = [("last good", history.last_good), ("first bad", history.first_bad), ("fixed in", history.fixed_in)]
    if known := [f"{edge} {version}" for edge, version in edges if version]:
        return f"{history.package}: {', '.join(known)}."
    bad = sum(release.status == "bad" for release in history.releases)
    return f"{history.package}: {bad} bad among {words.count(len(history.releases), 'release')} tried."
