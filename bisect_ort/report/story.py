"""The verdict and its evidence in sentences, for the terminal and the page alike. Each follows from stored facts."""

from collections.abc import Iterator
from dataclasses import dataclass

from bisect_ort.diagnosis.result import Diagnosis, Finding
from bisect_ort.report import words
from bisect_ort.targets.failure import Failure

# For one node, and for several.
_DEEDS = {
    "wrong-result": ("returns wrong values", "return wrong values"),
    "stateful": ("goes wrong after an earlier run", "go wrong after an earlier run"),
    "load-error": ("fails to load", "fail to load"),
    "run-error": ("fails to run", "fail to run"),
    "crash": ("crashes", "crash"),
    "hang": ("hangs", "hang"),
    "precision": ("loses too much precision", "lose too much precision"),
}
_REFEREE = {
    "reference": "onnx.reference agrees with the reference here.",
    "suspect": "onnx.reference agrees with the suspect here, so check the reference too.",
    "neither": "onnx.reference agrees with neither side here.",
}
_MOST_CHANGES = 3
_AMPLIFIER = "An amplifier is a correct node that turns a difference in rounding into a visible one."


@dataclass(frozen=True)
class Story:
    """The headline is `subject` and `claim`. `evidence` backs it; `background` adds to it, weightiest first."""

    subject: str
    claim: str
    evidence: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    failure: Failure | None = None

    @property
    def headline(self) -> str:
        return f"{self.subject} {self.claim}".strip()


def suspect_name(diagnosis: Diagnosis) -> str:
    """The provider, and what else it takes to tell it from the reference."""
    if diagnosis.rewrite:
        return "the rewritten model"
    reference, suspect = diagnosis.reference, diagnosis.suspect
    label = suspect.runtime.label
    if label != reference.runtime.label:
        return label
    if suspect.runtime.release != reference.runtime.release:
        return f"{label} {suspect.runtime.release}"
    if suspect.runtime.host != reference.runtime.host:
        return f"{label} of {suspect.runtime.host or 'this machine'}"
    return f"{label} with {words.level(suspect)}" if suspect.settings.level != reference.settings.level else label


def of_verdict(diagnosis: Diagnosis) -> Story:
    """The whole diagnosis in one story. That of a lone finding is the finding's."""
    suspect, findings = suspect_name(diagnosis), diagnosis.findings
    on_suspect = _on_suspect(diagnosis)
    reason = (diagnosis.reason,) if diagnosis.reason else ()
    if diagnosis.verdict == "fault" and len(findings) == 1:
        return of_finding(diagnosis, findings[0])
    if diagnosis.verdict == "fault":
        culprits = words.names([node for finding in findings for node in finding.nodes])
        cured = (f"With all of them{_and_others(diagnosis)} {_healed(diagnosis)}, {_cure(diagnosis)}.",)
        return Story(culprits, f"cause {len(findings)} faults {on_suspect}.", cured if diagnosis.complete else ())
    if diagnosis.verdict == "agree":
        claim = (
            "The rewritten model agrees with the original"
            if diagnosis.rewrite
            else f"{suspect} agrees with the reference"
        )
        return Story("", f"{claim} on these inputs.", (*reason, *_agreement(diagnosis)))
    if diagnosis.verdict == "noise" and diagnosis.amplifiers:
        verb = "amplifies" if len(diagnosis.amplifiers) == 1 else "amplify"
        claim = f"{verb} rounding on {suspect}. No fault was found."
        return Story(words.names(diagnosis.amplifiers, 3), claim, reason, (_AMPLIFIER,))
    if diagnosis.verdict == "noise":
        return Story("", f"Outputs differ {on_suspect} through rounding. No fault was found.", reason)
    return Story("", _unsolved(diagnosis), (*reason, *_narrowed(diagnosis)), failure=diagnosis.failure)


def of_finding(diagnosis: Diagnosis, finding: Finding) -> Story:
    several = len(finding.nodes) > 1
    deed = _DEEDS[finding.kind][several]
    if finding.kind == "wrong-result" and any(each.difference.mismatch == "shape" for each in finding.tensors):
        deed = deed.replace("wrong values", "the wrong shape or type")
    if diagnosis.rewrite and finding.kind == "wrong-result":
        deed = "compute something else" if several else "computes something else"
    symptom = () if finding.kind == "precision" else _symptom(finding)
    return Story(
        words.names(finding.nodes, 3 if finding.kind == "precision" else 4),
        f"{'together ' if several else ''}{deed} {_on_suspect(diagnosis)}.",
        (*_circumstances(diagnosis, finding), *_changes(finding), *symptom, _proof(diagnosis, finding)),
        (*_causes(diagnosis, finding), *_patterns(diagnosis, finding), *finding.notes, *_checks(diagnosis, finding)),
        finding.failure,
    )


def is_proven(finding: Finding) -> bool:
    return finding.heals and finding.proof is not None


def asides(diagnosis: Diagnosis) -> list[str]:
    """What else the runs showed, beside the verdict."""
    told = []
    if diagnosis.verdict == "fault" and diagnosis.reason:
        told.append(diagnosis.reason)
    if diagnosis.verdict == "fault":
        told.extend(_narrowed(diagnosis))
    if diagnosis.judge:
        told.append(f"Your function {diagnosis.judge} decided whether the outputs agree.")
    if rate := diagnosis.rate:
        told.append(
            f"The symptom comes and goes: it showed in {rate.shown} of {rate.tried} sessions. Each probe got up to "
            f"{rate.repeats} tries, for {rate.confidence * 100:.4g}% confidence."
        )
    first, note = diagnosis.first_divergence, diagnosis.first_divergence_note
    if first and (note or not any(first in finding.nodes for finding in diagnosis.findings)):
        told.append(f"The first node to differ is {words.name(first)}. {note}".strip())
    if nonfinite := diagnosis.first_nonfinite:
        cause = f", where {nonfinite.overflow} overflows" if nonfinite.overflow else ""
        told.append(f"The first NaN or Inf that only the suspect has is at {words.name(nonfinite.node)}{cause}.")
    # The note has said what the first node is.
    noted = first if note else None
    if diagnosis.verdict != "noise" and (amplifiers := [node for node in diagnosis.amplifiers if node != noted]):
        told.append(f"Rounding is amplified, without a fault, by {words.names(amplifiers)}.")
    if harmless := [node for node in diagnosis.harmless if node != noted]:
        told.append(f"Also wrong, but harmless to the outputs here: {words.names(harmless)}.")
    return told


def warnings(diagnosis: Diagnosis) -> list[str]:
    """What limits the verdict."""
    told = ["The search was interrupted; this is what it knew by then."] if diagnosis.interrupted else []
    if diagnosis.verdict == "fault" and not diagnosis.complete:
        told.append("There may be more: the model was not shown to agree once what was found is set aside.")
    return [*told, *diagnosis.warnings]


def _agreement(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.outputs:
        worst = max((each.difference for each in diagnosis.outputs), key=lambda difference: difference.error)
        runs = words.count(len({each.run for each in diagnosis.outputs}), "run")
        limit = "" if diagnosis.judge else f"; the limit is {words.number(worst.limit)}"
        yield f"Every output agrees in {runs}. The largest error is {words.number(worst.error)}{limit}."


def _on_suspect(diagnosis: Diagnosis) -> str:
    return f"{'in' if diagnosis.rewrite else 'on'} {suspect_name(diagnosis)}"


def _healed(diagnosis: Diagnosis) -> str:
    return "restored from the original" if diagnosis.rewrite else "computed by the reference"


def _changes(finding: Finding) -> Iterator[str]:
    if finding.rewritten and finding.kind != "precision":
        yield f"There it is {words.names(finding.rewritten)}."
    yield from finding.changes[:_MOST_CHANGES]
    if rest := finding.changes[_MOST_CHANGES:]:
        yield f"report.json lists {len(rest)} more."


def _unsolved(diagnosis: Diagnosis) -> str:
    suspect = suspect_name(diagnosis)
    if diagnosis.failure:
        deed = _DEEDS[diagnosis.failure.kind][0]
        symptom = f"The rewritten model {deed}" if diagnosis.rewrite else f"The model {deed} on {suspect}"
    elif any(not each.difference.agrees for each in diagnosis.outputs):
        symptom = f"Outputs differ {_on_suspect(diagnosis)}"
    else:
        return f"The comparison with {suspect} reached no verdict."
    return f"{symptom}, but no cause was proven."


def _narrowed(diagnosis: Diagnosis) -> Iterator[str]:
    if nodes := diagnosis.narrowed:
        yield f"The search had narrowed it to {words.count(len(nodes), 'node')}: {words.names(nodes)}."


def _circumstances(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if finding.nodes and (place := words.place(finding.nodes[0])):
        iterations = f", in iteration {' > '.join(map(str, finding.iterations))}" if finding.iterations else ""
        yield f"It happens inside {place}{iterations}."
    if finding.earlier_runs:
        earlier = words.listed([_run(diagnosis, run) for run in finding.earlier_runs])
        yield f"It shows in {_run(diagnosis, finding.run)} only after {earlier} in the same session."
    if finding.repeats:
        others = [node for repeat in finding.repeats for node in repeat]
        yield f"The same fault is in {words.count(len(finding.repeats), 'more place')}: {words.names(others, 3)}."


def _run(diagnosis: Diagnosis, run: int) -> str:
    return f"run {run + 1}" + (f" ({diagnosis.runs[run].source})" if run < len(diagnosis.runs) else "")


def _symptom(finding: Finding) -> Iterator[str]:
    if not (wrong := [each.difference for each in finding.tensors if not each.difference.agrees]):
        return
    worst = max(wrong, key=lambda difference: difference.severity)
    share = words.share(worst.wrong, worst.total)
    differ = "differs" if worst.wrong == 1 else "differ"
    if worst.mismatch == "shape":
        yield f"Given the same inputs, the result is {words.gap(worst)}."
    elif worst.mismatch == "nonfinite":
        yield f"Given the same inputs, {share} {differ}, and NaN or Inf are in other places."
    elif worst.mismatch == "exact":
        yield f"Given the same inputs, {share} {differ}, in a type that has no rounding."
    else:
        yield (
            f"Given the same inputs, {share} {differ}, at worst by {words.number(worst.worst)}: "
            f"a relative error of {words.number(worst.error)}, where the limit is {words.number(worst.limit)}."
        )


def _proof(diagnosis: Diagnosis, finding: Finding) -> str:
    total = len(finding.nodes) + sum(map(len, finding.repeats))
    these = "this one node" if total == 1 else f"these {total} nodes"
    if not is_proven(finding):
        return f"Not proven on the whole model: computing {these} on the reference was not shown to cure it."
    whole = diagnosis.complete and len(diagnosis.findings) == 1
    if finding.proof == "separation":
        # Here the surgery alone cures it, so the heal says nothing about the reference's values.
        return f"Cut out of the model, {these} still show{'s' * (total == 1)} it, and the rest of the model does not."
    if whole:
        return f"With {these}{_and_others(diagnosis)} {_healed(diagnosis)}, {_cure(diagnosis)}."
    if diagnosis.rewrite:
        return f"The outputs agree only with {these} restored too."
    return f"With {these} computed by the reference, this symptom goes."


def _and_others(diagnosis: Diagnosis) -> str:
    if any(note.startswith("Also restored") for finding in diagnosis.findings for note in finding.notes):
        return " and others"
    return f" and {words.count(len(diagnosis.amplifiers), 'amplifier')}" if diagnosis.amplifiers else ""


def _cure(diagnosis: Diagnosis) -> str:
    return "the model runs and every output agrees" if diagnosis.failure else "every output agrees"


def _patterns(diagnosis: Diagnosis, finding: Finding) -> tuple[str, ...]:
    """Only of a lone wrong tensor, where it is clear which values are meant."""
    wrong = [each for each in finding.tensors if not each.difference.agrees]
    telling = len(wrong) == 1 and finding.kind != "precision" and not diagnosis.private
    return wrong[0].excerpt.patterns[:2] if telling and wrong[0].excerpt else ()


def _checks(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if diagnosis.rewrite:
        if healed := diagnosis.rewrite.healed:
            yield f"The largest error is then {words.error(healed)}."
    elif finding.kind == "wrong-result" and finding.heals and finding.proof == "substitution":
        yield "As a control, the suspect's own values fed in the same way leave it wrong."
    if exact := finding.float64:
        yield (
            f"Against float64, the suspect's error is {words.number(exact.suspect)} "
            f"and the reference's {words.number(exact.reference)}."
        )


def _causes(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if finding.optimizers:
        yield f"Disabling {words.listed(finding.optimizers, 8)} cures it."
    elif finding.level not in (None, "disable"):
        yield f"It shows from optimization level '{finding.level}' on."
    elif finding.level and diagnosis.suspect.settings.level != "disable":
        yield "It shows with optimizations off too."
    if finding.referee in _REFEREE:
        yield _REFEREE[finding.referee]
