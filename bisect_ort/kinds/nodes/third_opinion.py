"""Which side is right, as far as `onnx.reference`, a newer release or a run in float64 can tell."""

from dataclasses import replace

from bisect_ort.method.float64 import exact_results, is_float32
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult
from bisect_ort.result import Finding, Float64, SideTaken
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.compare import Difference, compare, worst_of
from bisect_ort.tensors.store import Feed

# Where rounding puts the referee outside the limit of both sides, it still sides with one that is this much nearer.
_REFEREE_NEARER_BY = 10


def side_taken_in(cut: CutResult) -> SideTaken:
    """By onnx.reference, in the cut's last run."""
    oracle, runs = cut.traced.oracle, cut.seen.reference.outputs
    if not runs:
        return "unavailable"
    opinion = oracle.referee.evaluate(oracle.file_of(cut.problem.graph), cut.problem.runs[max(runs)])
    return "unavailable" if opinion is None else _side_taken(_distances(cut, max(runs), opinion))


def with_third_opinion(cut: CutResult, finding: Finding) -> Finding:
    oracle, runs = cut.traced.oracle, cut.problem.runs
    run = max(cut.seen.reference.outputs.keys() & runs.keys(), default=None)
    opinion = None if run is None else oracle.referee.opinion(oracle.file_of(cut.problem.graph), runs[run])
    if run is None or opinion is None:
        return finding
    release = opinion.newer.runtime.release if opinion.newer else None
    if isinstance(opinion.result, Failure):
        sentence = "The CPU of ONNX Runtime {release} fails on these nodes{too}: {message}"
        note = Note(sentence, release=release, too=" too" if finding.failure else "", message=opinion.result.quoted)
        return replace(finding, newer_release=release, notes=(note, *finding.notes))
    if oracle.alone:
        # There are no values to compare, so all that counts is whether a newer release runs the nodes.
        return replace(finding, referee="reference", newer_release=release) if release else finding
    side = _side_taken(_distances(cut, run, opinion.result))
    return replace(finding, referee=side, newer_release=release, float64=None if release else _against_float64(cut))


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
    shaped_alike = [side for side in ("reference", "suspect") if distances[side].mismatch != "shape"]
    if len(shaped_alike) == 1:
        return "reference" if shaped_alike == ["reference"] else "suspect"
    nearer, farther = sorted((reference, suspect), key=lambda difference: difference.severity)
    is_much_nearer = nearer.severity * _REFEREE_NEARER_BY < min(farther.severity, 1)
    if not (nearer.agrees or is_much_nearer):
        return "neither"
    return "reference" if nearer is reference else "suspect"
