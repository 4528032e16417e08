"""Which side is right, as far as `onnx.reference`, a newer release or a run in float64 can tell."""

from dataclasses import replace

import numpy as np

from bisect_ort.method.candidates import Culprit
from bisect_ort.method.flakiness import wrong_places
from bisect_ort.method.float64 import exact_results, is_float32
from bisect_ort.probe import CutResult
from bisect_ort.result import Finding, Float64, SideTaken
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.compare import Difference, compare, pair_of, worst_of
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


def with_third_opinion(culprit: Culprit, finding: Finding) -> Finding:
    cut, oracle = culprit.cut, culprit.traced.oracle
    run = max(cut.seen.reference.outputs.keys() & cut.problem.runs.keys(), default=None)
    if run is None:
        return finding
    # With no values to compare, all that counts is whether a newer release runs the nodes.
    ask = oracle.referee.newer_opinion if oracle.alone else oracle.referee.opinion
    opinion = ask(oracle.file_of(cut.problem.graph), cut.problem.runs[run])
    if opinion is None:
        return finding
    release = opinion.newer.runtime.release if opinion.newer else None
    if isinstance(opinion.result, Failure):
        return replace(finding, newer_release=release, newer_failure=opinion.result.trimmed())
    if oracle.alone:
        return replace(finding, referee="reference", newer_release=release)
    side = _side_taken(_distances(cut, run, opinion.result))
    if side == "neither" and culprit.is_steadily_wrong and run == cut.symptom.run:
        side = _side_taken_where_steady(cut, run, opinion.result)
    return replace(finding, referee=side, newer_release=release, float64=None if release else _against_float64(cut))


def _side_taken_where_steady(cut: CutResult, run: int, opinion: Feed) -> SideTaken:
    """By the values that the reference gives alike in every session, and the suspect otherwise."""
    sides = {"reference": cut.seen.reference.outputs[run], "suspect": cut.seen.suspect.outputs[run]}
    against = dict.fromkeys(sides, 0)
    for name, wrong in wrong_places(cut.traced.oracle, cut).items():
        for side, values in sides.items():
            pair = pair_of(cut.traced.store, values[name], opinion.get(name), cut.seen.criterion.limit(name))
            if pair is None:
                return "neither"
            against[side] += int(np.isin(wrong.steady, pair.wrong_places()).sum())
    if against["reference"] * _REFEREE_NEARER_BY < against["suspect"]:
        return "reference"
    return "suspect" if against["suspect"] * _REFEREE_NEARER_BY < against["reference"] else "neither"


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
