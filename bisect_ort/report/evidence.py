"""What the runs showed about one finding, in sentences. Each follows from stored facts."""

from collections.abc import Iterator

from bisect_ort.report import words
from bisect_ort.result import Diagnosis, Finding
from bisect_ort.targets.pytorch import TORCH

_THIRD = "ONNX's own evaluator (onnx.reference)"
_DOUBTS = {
    "suspect": "{} gets the suspect's values. It has bugs too, so check which side is right.",
    "neither": "{} gets the values of neither side, so check which one is right.",
}
_OF_AN_EXPORT = {
    "suspect": f"The export is at fault, and not the runtime: {_THIRD} gets the same values from it.",
    "reference": f"{_THIRD} gets PyTorch's values, so the runtime may be at fault, but no node of it was shown to be.",
    "neither": f"Whether the export or the runtime is at fault is open: {_THIRD} agrees with neither.",
    "unavailable": f"Whether the export or the runtime is at fault is open: {_THIRD} can't run these nodes.",
}
_MOST_CHANGES = 3


def lead(diagnosis: Diagnosis, finding: Finding) -> tuple[str, ...]:
    circumstances = () if finding.kind == "precision" else _circumstances(diagnosis, finding)
    return (*circumstances, *_changes(diagnosis, finding), *_whose_fault(diagnosis, finding))


def proof(diagnosis: Diagnosis, finding: Finding) -> tuple[str, ...]:
    symptom = _of_outputs(diagnosis) if finding.kind == "precision" else _symptom(diagnosis, finding)
    return (*symptom, _proof(diagnosis, finding))


def background(diagnosis: Diagnosis, finding: Finding) -> tuple[str, ...]:
    told = (*_third_opinion(diagnosis, finding), *_causes(diagnosis, finding), *_patterns(finding))
    return (*told, *finding.notes, *_checks(diagnosis, finding))


def reference_name(diagnosis: Diagnosis) -> str:
    return "PyTorch" if diagnosis.reference.runtime.package == TORCH else "the reference"


def is_misrun(diagnosis: Diagnosis, finding: Finding) -> bool:
    """Of two models, the second is right here, and the runtime is at fault."""
    return diagnosis.rewrite is not None and finding.referee == "reference"


def is_proven(finding: Finding) -> bool:
    return finding.heals and finding.proof is not None


def all_healed(diagnosis: Diagnosis, culprits: str) -> str:
    if any(finding.kind == "frozen-size" for finding in diagnosis.findings):
        return f"With the size left open at {culprits}, the model runs at each size that was tried."
    if diagnosis.alone:
        return f"With {culprits} taken out, the model runs."
    if diagnosis.loop and any(node.scope for finding in diagnosis.findings for node in finding.nodes):
        culprits = f"what encloses {culprits}"
    return f"With {culprits}{_and_others(diagnosis)} {_healed(diagnosis)}, {_cure(diagnosis)}."


def _circumstances(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if finding.nodes and (place := words.place(finding.nodes[0])):
        iterations = f", in iteration {' > '.join(map(str, finding.iterations))}" if finding.iterations else ""
        yield f"It happens inside {place}{iterations}."
    if finding.earlier_runs:
        earlier = words.listed([_run(diagnosis, run) for run in finding.earlier_runs])
        yield f"It shows in {_run(diagnosis, finding.run)} only after {earlier} in the same session."
    if finding.kind == "wrong-result" and finding.unsteady:
        yield "The reference varies in some of these values from run to run. The others differ in every session."
    if finding.repeats:
        others = [node for repeat in finding.repeats for node in repeat]
        yield f"The same fault is in {words.count(len(finding.repeats), 'more place')}: {words.names(others, 3)}."


def _run(diagnosis: Diagnosis, run: int) -> str:
    if diagnosis.loop:
        return f"step {run + 1}"
    return f"run {run + 1}" + (f" ({diagnosis.runs[run].source})" if run < len(diagnosis.runs) else "")


def _changes(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if finding.kind == "export":
        yield f"Its nodes at fault: {words.names(finding.nodes, 3)}."
    if finding.cause:
        yield finding.cause
    if diagnosis.rewrite and finding.rewritten and finding.kind != "precision":
        model, whose = diagnosis.rewrite.model.name, "its" if len(finding.nodes) == 1 else "their"
        yield f"The rewritten model, {model}, has {words.names(finding.rewritten)} in {whose} place."
    yield from finding.changes[:_MOST_CHANGES]
    if rest := finding.changes[_MOST_CHANGES:]:
        yield f"report.json lists {words.count(len(rest), 'more remark')} on these nodes."


def _of_outputs(diagnosis: Diagnosis) -> Iterator[str]:
    if wrong := [each for each in diagnosis.outputs if not each.difference.agrees]:
        worst = max(wrong, key=lambda each: each.difference.severity)
        if not worst.difference.mismatch:
            error, limit = words.number(worst.difference.error), words.number(worst.difference.limit)
            yield f"The output {worst.name} has a relative error of {error}, where the limit is {limit}."


def _symptom(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if not (wrong := [each.difference for each in finding.tensors if not each.difference.agrees]):
        return
    worst = max(wrong, key=lambda difference: difference.severity)
    share = words.share(worst.wrong, worst.total)
    differ = "differs" if worst.wrong == 1 else "differ"
    alone = f"Run alone on the same inputs as {'the original' if diagnosis.rewrite else reference_name(diagnosis)}"
    if diagnosis.unbatched:
        alone = "Given the same inputs in the batch as for each sample alone"
    if worst.mismatch == "shape":
        yield f"{alone}, the result is {words.gap(worst)}."
    elif worst.mismatch == "nonfinite":
        yield f"{alone}, {share} {differ}, and NaN or Inf are in other places."
    elif worst.mismatch == "exact":
        yield f"{alone}, {share} {differ}, in a type that has no rounding."
    else:
        yield (
            f"{alone}, {share} {differ}{words.up_to(worst)}. That is a relative error of "
            f"{words.number(worst.error)}, and rounding explains at most {words.number(worst.limit)}."
        )


def _proof(diagnosis: Diagnosis, finding: Finding) -> str:
    total = len(finding.nodes) + sum(map(len, finding.repeats))
    these = "this one node" if total == 1 else f"these {total} nodes"
    if not is_proven(finding):
        return f"Not proven on the whole model: computing {these} on the reference was not shown to cure it."
    whole = diagnosis.complete and len(diagnosis.findings) == 1
    if finding.kind == "nondeterministic":
        return f"With the values of {these} fixed for both sides, {_cure(diagnosis) if whole else 'this symptom goes'}."
    if finding.kind == "frozen-size":
        return all_healed(diagnosis, these) if whole else f"With the size left open at {these}, this fault goes."
    if finding.proof == "separation" and not diagnosis.rewrite:
        # Here the surgery alone cures it, so the heal says nothing about the reference's values.
        rest = "the rest of the model does not" if whole else "it goes once all the nodes found are taken out"
        return f"Run alone, {these} still show{'s' * (total == 1)} the fault, and {rest}."
    if diagnosis.outputs and not diagnosis.failure and all(each.difference.agrees for each in diagnosis.outputs):
        return f"The outputs stay within their limit on these inputs, but {these} move{'s' * (total == 1)} them."
    if whole:
        return all_healed(diagnosis, these)
    if diagnosis.rewrite:
        return f"The outputs agree only with {these} restored too."
    return f"With {these} {_healed(diagnosis)}, this fault goes."


def _healed(diagnosis: Diagnosis) -> str:
    if diagnosis.unbatched:
        return "computed for each sample alone"
    if diagnosis.rewrite and diagnosis.rewrite.converted:
        return "kept in float32"
    return "restored from the original" if diagnosis.rewrite else f"computed by {reference_name(diagnosis)}"


def _and_others(diagnosis: Diagnosis) -> str:
    if any(finding.followers for finding in diagnosis.findings):
        return " and others"
    if diagnosis.sources:
        return f" and {words.count(len(diagnosis.sources) + len(diagnosis.amplifiers), 'source')} of rounding"
    return f" and {words.count(len(diagnosis.amplifiers), 'amplifier')} of rounding" if diagnosis.amplifiers else ""


def _cure(diagnosis: Diagnosis) -> str:
    cure = "the model runs and every output agrees" if diagnosis.failure else "every output agrees"
    if diagnosis.dataset and diagnosis.dataset.metric:
        return f"{diagnosis.dataset.metric} drops no more than it may"
    return f"{cure} in every step" if diagnosis.loop else cure


def _patterns(finding: Finding) -> tuple[str, ...]:
    """Only of a lone wrong tensor, where it is clear which values are meant."""
    wrong = [each for each in finding.tensors if not each.difference.agrees]
    telling = len(wrong) == 1 and finding.kind != "precision"
    return wrong[0].excerpt.patterns[:2] if telling and wrong[0].excerpt else ()


def _checks(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if diagnosis.rewrite:
        if healed := diagnosis.rewrite.healed:
            yield f"With all that was found restored, the largest error is {words.error(healed)}."
    elif (
        finding.kind in ("wrong-result", "export", "mixes-samples")
        and finding.heals
        and finding.proof == "substitution"
    ):
        yield "Putting the wrong values back in their place brings the same wrong outputs back."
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


def _third_opinion(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    if finding.referee == "reference" and finding.kind not in ("export", "overflow") and not diagnosis.rewrite:
        deed = "runs these nodes" if finding.failure else "gets the same values as the reference"
        yield f"{_referee(finding)} {deed}."


def _referee(finding: Finding) -> str:
    return f"The CPU of ONNX Runtime {finding.newer_release}" if finding.newer_release else _THIRD


def _how_to_get_an_opinion(diagnosis: Diagnosis, finding: Finding) -> str:
    if diagnosis.quick:
        return "Run without --quick for one."
    if finding.newer_failure:
        return "Give --expected for one."
    return f"{_THIRD} can't run these nodes. Ask the newest release: run again with --reference cpu@latest."


def _whose_fault(diagnosis: Diagnosis, finding: Finding) -> Iterator[str]:
    """Which side is wrong, as far as anything shows it."""
    if finding.newer_failure:
        yield f"{_referee(finding)} ends on these nodes with: {words.cause(finding.newer_failure.message)}"
    if finding.kind == "frozen-size":
        yield "The model is at fault, and neither the runtime nor the input."
    elif diagnosis.alone and finding.referee != "reference":
        yield "No side runs this model, so the model or its input may be at fault as well as the runtime."
    elif is_misrun(diagnosis, finding):
        yield f"{_referee(finding)} gets the original's values from the rewritten nodes, as far as their type allows."
    elif finding.kind == "overflow":
        yield "The runtime is right by the specification: the model needs float32 here."
    elif finding.kind == "export":
        yield from [] if finding.cause else [_OF_AN_EXPORT[finding.referee]]
    elif finding.referee in _DOUBTS:
        yield _DOUBTS[finding.referee].format(_referee(finding))
    elif finding.kind == "wrong-result" and finding.referee == "unavailable" and not diagnosis.rewrite:
        how = _how_to_get_an_opinion(diagnosis, finding)
        yield f"There is no third opinion on which side is wrong. {how}"
