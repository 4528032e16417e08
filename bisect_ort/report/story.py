"""The verdict in sentences, for the terminal and the page alike. Each follows from stored facts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_ort.describe.worst_first import worst_first
from bisect_ort.report import costs, dataset, evidence, steps, words
from bisect_ort.result import Diagnosis, Finding, Leeway, Speed
from bisect_ort.targets.failure import Failure

# For one node, and for several.
_DEEDS = {
    "wrong-result": ("returns wrong values", "return wrong values"),
    "stateful": ("goes wrong after an earlier run", "go wrong after an earlier run"),
    "load-error": ("fails to load", "fail to load"),
    "run-error": ("fails to run", "fail to run"),
    "crash": ("crashes", "crash"),
    "hang": ("hangs", "hang"),
    "overflow": ("overflows float16", "overflow float16"),
    "nondeterministic": ("gives other values from one run to the next", "give other values from one run to the next"),
    "precision": ("loses too much precision", "lose too much precision"),
    "mixes-samples": ("makes a sample depend on its batch", "make a sample depend on its batch"),
    "frozen-size": ("works at only one size", "work at only one size"),
}
_FLAWS = {
    "no name": ("has no name", "have no names"),
    "same name": ("has the name of another node", "have the same name"),
    "out of order": ("stands before a node that it reads", "stand before nodes that they read"),
}
_SOURCE = "Such rounding is allowed, so this is no bug of the runtime."
_COARSE = (
    "The model's own {} lets a runtime round the inputs of these products to 16 or 8 bits, or not at all. "
    "Each side chooses for itself, so this is no bug of the runtime."
)
_LESS_EXACT = "The reference is the less exact side: the suspect is nearer the result in float64."
_AMPLIFIER = "The nodes compute correctly, and turn a tiny difference in their inputs into a visible one."


@dataclass(frozen=True)
class Story:
    """The headline is `subject` and `claim`. The `lead` says how wrong, where, and whose fault it is, and is never cut.

    `evidence` backs that, and `background` adds to it, weightiest first.
    """

    subject: str
    claim: str
    lead: tuple[str, ...] = ()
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
    if diagnosis.alone or label != reference.runtime.label:
        return label
    if suspect.runtime.release != reference.runtime.release:
        is_ours = suspect.runtime.package.startswith("onnxruntime")
        return f"ONNX Runtime {suspect.runtime.release} ({label})" if is_ours else f"{label} {suspect.runtime.release}"
    if suspect.runtime.host != reference.runtime.host:
        return f"{label} of {suspect.runtime.host or 'this machine'}"
    return f"{label} with {words.level(suspect)}" if suspect.settings.level != reference.settings.level else label


def of_verdict(diagnosis: Diagnosis) -> Story:
    """The whole diagnosis in one story. That of a lone finding is the finding's."""
    if diagnosis.speed:
        return _of_speed(diagnosis, diagnosis.speed)
    story = _of_verdict(diagnosis)
    symptom = (*steps.sentences(diagnosis), *dataset.sentences(diagnosis), *_of_outputs(diagnosis))
    return _with_the_models_error(diagnosis, replace(story, lead=(*symptom, *story.lead)))


def how_wrong(diagnosis: Diagnosis) -> str:
    """The symptom in one sentence, where there is no room for the whole lead."""
    if diagnosis.speed:
        return next(iter(costs.of_the_model(diagnosis.speed)), "")
    if diagnosis.failure:
        return f"It ends with: {words.shortened(words.cause(diagnosis.failure.trimmed().message), 120)}"
    told = (*_of_outputs(diagnosis), *steps.of_errors(diagnosis), *steps.of_tokens(diagnosis))
    return next(iter(told), "")


def _of_speed(diagnosis: Diagnosis, speed: Speed) -> Story:
    findings, where, figures = diagnosis.findings, _on_suspect(diagnosis), tuple(costs.of_the_model(speed))
    if not findings:
        return Story("", costs.headline(speed, where), (*figures, *filter(None, [diagnosis.reason])))
    story = of_finding(diagnosis, findings[0])
    if len(findings) > 1:
        nodes = dict.fromkeys(node for finding in findings for node in finding.nodes)
        story = Story(words.names(list(nodes)), f"cost{'s' * (len(nodes) == 1)} more {where}.")
    return replace(story, lead=(*figures, *story.lead), evidence=(*story.evidence, *costs.explained(speed)))


def _of_cost(diagnosis: Diagnosis, finding: Finding) -> Story:
    claim = f"{costs.DEEDS[finding.kind][len(finding.nodes) > 1]} {_on_suspect(diagnosis)}."
    lead = (*costs.places(finding), *finding.changes[:1])
    return Story(words.names(finding.nodes), claim, lead, (*costs.alone(finding), *finding.changes[1:]), finding.notes)


def _with_the_models_error(diagnosis: Diagnosis, story: Story) -> Story:
    """The user came with that one, and the culprits may fail in other words, or only be wrong."""
    failure = diagnosis.failure
    if failure is None or diagnosis.verdict != "fault":
        return story
    told = [words.cause(each.failure.trimmed().message) for each in diagnosis.findings if each.failure]
    if words.cause(failure.trimmed().message) in told:
        return story
    lead = ("That is how the whole model ends.", *story.lead) if story.failure is None else story.lead
    own = (f"Run alone, the nodes end with: {told[0]}",) if story.failure else ()
    return replace(story, failure=failure, lead=lead, evidence=(*own, *story.evidence))


def _of_outputs(diagnosis: Diagnosis) -> Iterator[str]:
    """The worst of them, and what became of the top class. A loop is told by its steps."""
    wrong = [each for each in diagnosis.outputs if not each.difference.agrees]
    if wrong and all(each.only_in_padding for each in wrong):
        yield "The outputs differ only in the padding, where the mask is 0. Every real position is within the limit."
        return
    if not wrong or diagnosis.loop:
        return
    wrong = [each for each in wrong if not each.only_in_padding]
    told = [words.damage(worst_first(wrong)[0])]
    if others := len({each.name for each in wrong}) - 1:
        told.append(f"{words.count(others, 'more output')} differ{'s' * (others == 1)}.")
    scored = next((each.name for each in wrong if each.top), None)
    tops = [each.top for each in diagnosis.outputs if each.top and each.name == scored]
    changed, rows = sum(top.changed for top in tops), sum(top.rows for top in tops)
    if tops:
        where = f" in {changed:,} of {rows:,} predictions" if rows > 1 else ""
        told.append(f"The top class or token {f'changes{where}' if changed else 'stays the same'}.")
    yield " ".join(told)


def _of_verdict(diagnosis: Diagnosis) -> Story:
    suspect, findings = suspect_name(diagnosis), diagnosis.findings
    on_suspect = _on_suspect(diagnosis)
    reason = (diagnosis.reason,) if diagnosis.reason else ()
    if diagnosis.verdict == "fault" and len(findings) == 1:
        return of_finding(diagnosis, findings[0])
    if diagnosis.verdict == "fault":
        culprits = words.names([node for finding in findings for node in finding.nodes])
        if all(finding.kind == "export" for finding in findings):
            culprits = words.listed([finding.module or "the root module" for finding in findings])
            on_suspect = "in the export"
        if all(finding.kind in ("mixes-samples", "frozen-size") for finding in findings):
            on_suspect = "in the model"
        cured = (evidence.all_healed(diagnosis, "all of them"),)
        return Story(culprits, f"cause {len(findings)} faults {on_suspect}.", (), cured if diagnosis.complete else ())
    if diagnosis.verdict == "agree":
        claim = (
            "The rewritten model agrees with the original"
            if diagnosis.rewrite
            else f"{suspect} agrees with {evidence.reference_name(diagnosis)}"
        )
        if diagnosis.unbatched:
            claim = f"On {suspect}, each sample gives the same in its batch as alone"
        return Story("", f"{claim} {_on_what(diagnosis)}.", (*reason, *_agreement(diagnosis)))
    if diagnosis.verdict == "noise" and (diagnosis.sources or diagnosis.amplifiers):
        return _of_noise(diagnosis)
    if diagnosis.verdict == "noise":
        what = "Tokens" if diagnosis.loop and diagnosis.first_wrong_run is None else "Outputs"
        return Story("", f"{what} differ {on_suspect} through rounding. No fault was found.", reason)
    return Story("", _unsolved(diagnosis), (*reason, *_narrowed(diagnosis)), failure=diagnosis.failure)


def _of_noise(diagnosis: Diagnosis) -> Story:
    sources, amplifiers = diagnosis.sources, diagnosis.amplifiers
    where = f"{_on_suspect(diagnosis)}. No fault was found."
    if not sources:
        verb = "amplifies" if len(amplifiers) == 1 else "amplify"
        return Story(words.names(amplifiers, 3), f"{verb} rounding {where}", (_AMPLIFIER,), (diagnosis.reason,))
    claim = f"{'rounds' if len(sources) == 1 else 'round'} differently {where}"
    why = _why_allowed(diagnosis.leeway)
    if not amplifiers:
        return Story(words.names(sources, 3), claim, (why,), (diagnosis.reason,))
    amplified = f"It grows into a visible difference at {words.names(amplifiers, 3)}."
    return Story(words.names(sources, 3), claim, (why, amplified), (diagnosis.reason,))


def _why_allowed(leeway: Leeway | None) -> str:
    if leeway and leeway.kind == "reference":
        return _LESS_EXACT
    if leeway and leeway.kind == "attribute":
        return _COARSE.format(leeway.name)
    return _SOURCE


def of_finding(diagnosis: Diagnosis, finding: Finding) -> Story:
    if finding.kind in costs.DEEDS:
        return _of_cost(diagnosis, finding)
    if finding.kind == "export":
        return _of_export(diagnosis, finding)
    if finding.flaws:
        return _of_flaws(diagnosis, finding)
    if finding.kind in ("mixes-samples", "frozen-size"):
        deed = _DEEDS[finding.kind][0]
        return Story(words.names(finding.nodes), f"{deed}.", *_told(diagnosis, finding))
    several = len(finding.nodes) > 1
    deed = _DEEDS[finding.kind][several]
    if finding.kind == "wrong-result" and any(each.difference.mismatch == "shape" for each in finding.tensors):
        deed = deed.replace("wrong values", "the wrong shape or type")
    if diagnosis.rewrite and finding.kind == "wrong-result":
        deed = "compute something else" if several else "computes something else"
    where, suspect = _on_suspect(diagnosis), suspect_name(diagnosis)
    if evidence.is_misrun(diagnosis, finding):
        runtime = diagnosis.suspect.runtime
        deed = f"{'are' if several else 'is'} rewritten rightly, and then computed wrongly"
        where = f"by {runtime.package} {runtime.release} ({runtime.label})"
    if finding.kind == "precision" and diagnosis.rewrite and diagnosis.rewrite.format:
        where = "when quantized" if diagnosis.rewrite.format == "integers" else f"in {diagnosis.rewrite.format}"
    if finding.kind == "nondeterministic" and "reference" in finding.unsteady:
        where = "on both sides" if "suspect" in finding.unsteady else "on the reference"
    if finding.kind == "wrong-result" and not diagnosis.rewrite and finding.referee != "reference":
        deed, where = "differ" if several else "differs", f"between {suspect} and the reference"
    if finding.referee == "suspect" and not finding.failure:
        where += ", and the reference may be the wrong side"
    return Story(
        words.names(finding.nodes, 3 if finding.kind == "precision" else 4),
        f"{'together ' if several else ''}{deed} {where}.",
        *_told(diagnosis, finding),
        finding.failure,
    )


def _of_flaws(diagnosis: Diagnosis, finding: Finding) -> Story:
    flaws = " or ".join(_FLAWS[flaw][len(finding.nodes) > 1] for flaw in finding.flaws)
    model, deed = "the rewritten model" if diagnosis.rewrite else "the model", _DEEDS[finding.kind][0]
    place = words.place(finding.nodes[0])
    return Story(
        words.names(finding.nodes),
        f"{flaws}, so {model} {deed} on {diagnosis.suspect.runtime.label}.",
        (f"It happens inside {place}.",) if place else (),
        ("The symptom goes with that mended, and nothing else changed.",),
        failure=finding.failure,
    )


def _of_export(diagnosis: Diagnosis, finding: Finding) -> Story:
    deed = _DEEDS[finding.failure.kind][0] if finding.failure else "differs from PyTorch"
    return Story(words.module(finding), f"{deed} in the export.", *_told(diagnosis, finding), finding.failure)


def _told(diagnosis: Diagnosis, finding: Finding) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    return (
        evidence.lead(diagnosis, finding),
        evidence.proof(diagnosis, finding),
        evidence.background(diagnosis, finding),
    )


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
            f"The symptom comes and goes: it showed in {rate.shown} of {rate.tried} sessions. Each test got up to "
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
    if diagnosis.verdict != "noise" and (sources := [node for node in diagnosis.sources if node != noted]):
        told.append(f"Rounding differs, without a fault, at {words.names(sources)}.")
    if harmless := [node for node in diagnosis.harmless if node != noted]:
        told.append(f"Also wrong, but harmless to the outputs here: {words.names(harmless)}.")
    return told


def warnings(diagnosis: Diagnosis) -> list[str]:
    """What limits the verdict."""
    told = ["The search was interrupted; this is what it knew by then."] if diagnosis.interrupted else []
    if diagnosis.verdict == "fault" and not diagnosis.complete:
        cleared = "cost no more" if diagnosis.speed else "be right"
        told.append(f"There may be more faults: the rest of the model was not shown to {cleared}.")
    return [*told, *diagnosis.warnings]


def _on_what(diagnosis: Diagnosis) -> str:
    """The user's own function may accept what no limit would."""
    runs = {each.run for each in diagnosis.outputs if each.difference.mismatch == "nonfinite"}
    function = diagnosis.judge or (diagnosis.dataset and diagnosis.dataset.metric)
    if not (runs and function):
        return "on these inputs"
    total = words.count(len(diagnosis.runs), "sample" if diagnosis.dataset else "run")
    whose = "the metric" if function in ("cosine", "top1") else "your function"
    return f"by {whose} {function}, but only one side has a NaN or Inf in {len(runs):,} of {total}"


def _agreement(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.outputs and not (diagnosis.dataset and diagnosis.dataset.metric):
        worst = max((each.difference for each in diagnosis.outputs), key=lambda difference: difference.error)
        runs = words.count(len({each.run for each in diagnosis.outputs}), "step" if diagnosis.loop else "run")
        limit = "" if diagnosis.judge else f"; the limit is {words.number(worst.limit)}"
        yield f"Every output agrees in {runs}. The largest error is {words.number(worst.error)}{limit}."
        if worst.error > worst.limit and worst.limit and not diagnosis.judge:
            yield "That error is relative to values that are small, and its gap is one that rounding or --atol allows."


def _on_suspect(diagnosis: Diagnosis) -> str:
    if diagnosis.unbatched:
        return "in the batch"
    return f"{'in' if diagnosis.rewrite else 'on'} {suspect_name(diagnosis)}"


def _unsolved(diagnosis: Diagnosis) -> str:
    suspect = suspect_name(diagnosis)
    if diagnosis.failure:
        deed = _DEEDS[diagnosis.failure.kind][0]
        symptom = f"The rewritten model {deed}" if diagnosis.rewrite else f"The model {deed} on {suspect}"
    elif any(not each.difference.agrees for each in diagnosis.outputs):
        symptom = f"Outputs differ {_on_suspect(diagnosis)}"
    elif diagnosis.alone and not diagnosis.interrupted:
        return f"The model runs on {suspect}, and its outputs were not compared."
    elif diagnosis.loop and any(step.same_token is False for step in diagnosis.loop.steps):
        return f"Tokens differ {_on_suspect(diagnosis)}, and no node of this model was shown to be at fault."
    elif diagnosis.outputs and not (diagnosis.interrupted or diagnosis.narrowed):
        return f"{suspect} gives the reference's outputs, but the model is not cleared."
    else:
        return f"The comparison with {suspect} reached no verdict."
    return f"{symptom}, but no cause was proven."


def _narrowed(diagnosis: Diagnosis) -> Iterator[str]:
    if nodes := diagnosis.narrowed:
        yield f"The search had narrowed it to {words.count(len(nodes), 'node')}: {words.names(nodes)}."
