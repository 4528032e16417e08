"""What else can be said of a fault: the optimizers behind it, and a third opinion."""

from dataclasses import replace

from bisect_ort.method.candidates import Culprit
from bisect_ort.method.cure import cures
from bisect_ort.method.float64 import exact_results, is_float32
from bisect_ort.method.proof import Proof
from bisect_ort.probe import CutResult
from bisect_ort.result import Finding, Float64, SideTaken
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.target import LEVELS, Level
from bisect_ort.tensors.compare import Difference, compare, worst_of
from bisect_ort.tensors.store import Feed

# Where rounding puts the referee outside the limit of both sides, it still sides with one that is this much nearer.
_REFEREE_NEARER_BY = 10


def explain(proof: Proof, culprit: Culprit, finding: Finding) -> Finding:
    level = _lowest_level(culprit.cut) if culprit.cut.problem.suspect.runner.capabilities.levels else None
    optimizers = _optimizers(proof, culprit) if level != "disable" else ()
    finding = replace(finding, level=level, optimizers=optimizers)
    return finding if proof.healer.oracle.alone else _third_opinion(culprit.cut, finding)


def _lowest_level(cut: CutResult) -> Level:
    own = cut.problem.suspect.settings.level
    for level in LEVELS[: LEVELS.index(own)]:
        if cut.traced.oracle.ask(cut.problem.with_settings(level=level), cut.symptom) == "same":
            return level
    return own


def _optimizers(proof: Proof, culprit: Culprit) -> tuple[str, ...]:
    """Searched on the cut, which is cheap, and on the whole model if that answer does not hold there."""
    oracle, cut, suspect = culprit.traced.oracle, culprit.cut, culprit.cut.problem.suspect
    names = suspect.runner.optimizers(oracle.file_of(cut.problem.graph), suspect.settings)
    if not names:
        return ()

    def cures_cut(off: list[str]) -> Answer:
        answer = oracle.ask(cut.problem.with_settings(disabled_optimizers=tuple(off)), cut.symptom)
        return "same" if answer == "gone" else "gone"

    def cures_model(off: list[str]) -> Answer:
        cured = cures(proof, [culprit], lambda problem: problem.with_settings(disabled_optimizers=tuple(off)))
        return "same" if cured else "gone"

    # The search drops from the front first, and the most specific names should stay.
    candidates = list(reversed(names))
    for ask in (cures_cut, cures_model):
        if ask(candidates) != "same":
            continue
        found = minimal(candidates, ask)
        if cures_model(found) == "same":
            return tuple(found)
    return ()


def side_taken_in(cut: CutResult) -> SideTaken:
    """By onnx.reference, in the cut's last run."""
    oracle, runs = cut.traced.oracle, cut.seen.reference.outputs
    if not runs:
        return "unavailable"
    opinion = oracle.referee.evaluate(oracle.file_of(cut.problem.graph), cut.problem.runs[max(runs)])
    return "unavailable" if opinion is None else _side_taken(_distances(cut, max(runs), opinion))


def _third_opinion(cut: CutResult, finding: Finding) -> Finding:
    side = side_taken_in(cut)
    return replace(finding, referee=side, float64=None if side == "unavailable" else _against_float64(cut))


def _against_float64(cut: CutResult) -> Float64 | None:
    run = max(cut.seen.reference.outputs)
    are_float32 = all(is_float32(cut.seen.reference.outputs[run][name]) for name in _compared(cut, run))
    if not (cut.seen.suspect.outputs.get(run) and are_float32):
        return None
    exact = exact_results(cut.traced.oracle, cut.problem.graph, cut.problem.runs[run])
    found = _distances(cut, run, exact) if exact else {}
    if not found or any(difference.mismatch for difference in found.values()):
        return None
    return Float64(found["reference"].error, found["suspect"].error)


def _compared(cut: CutResult, run: int) -> list[str]:
    return cut.seen.wrong(run) or list(cut.seen.reference.outputs[run])


def _distances(cut: CutResult, run: int, truth: Feed) -> dict[str, Difference]:
    """Of each side that has results."""
    store, limit, names = cut.traced.store, cut.seen.criterion.limit, _compared(cut, run)
    sides = {"reference": cut.seen.reference.outputs[run], "suspect": cut.seen.suspect.outputs.get(run)}
    return {
        side: worst_of(compare(store, truth[name], values[name], limit(name)) for name in names)
        for side, values in sides.items()
        if values
    }


def _side_taken(distances: dict[str, Difference]) -> SideTaken:
    reference, suspect = distances["reference"], distances.get("suspect")
    if suspect is None:
        return "reference" if reference.agrees else "neither"
    nearer, farther = sorted((reference, suspect), key=lambda difference: difference.severity)
    is_much_nearer = nearer.severity * _REFEREE_NEARER_BY < min(farther.severity, 1)
    if not (nearer.agrees or is_much_nearer):
        return "neither"
    return "reference" if nearer is reference else "suspect"
