"""What else can be said of a fault: the optimizers behind it, a third opinion, and whether other input avoids it."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.errors import BisectError
from bisect_ort.method.cure import cures
from bisect_ort.method.float64 import exact_results, is_float32
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.method.parts import Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.notes import Quoted
from bisect_ort.probe import CutResult, Oracle
from bisect_ort.result import Finding, Float64
from bisect_ort.result import Referee as Side
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.target import LEVELS, Level
from bisect_ort.tensors.compare import Difference, compare, worst_of
from bisect_ort.tensors.inputs import InputOptions, Inputs, generate_inputs
from bisect_ort.tensors.store import Feed, Tensor

# Where rounding puts the referee outside the limit of both sides, it still sides with one that is this much nearer.
_MUCH_NEARER = 10


def explain(proof: Proof, culprit: Culprit, finding: Finding) -> Finding:
    level = _lowest_level(culprit.cut) if culprit.cut.problem.suspect.runner.capabilities.levels else None
    optimizers = _optimizers(proof, culprit) if level != "disable" else ()
    finding = replace(finding, level=level, optimizers=optimizers)
    return finding if proof.parts.oracle.alone else _third_opinion(culprit.cut, finding)


def _lowest_level(cut: CutResult) -> Level:
    problem = cut.problem
    lower = LEVELS[: LEVELS.index(problem.suspect.settings.level)]
    shown = (
        level for level in lower if cut.traced.oracle.ask(problem.with_settings(level=level), cut.symptom) == "same"
    )
    return next(shown, problem.suspect.settings.level)


def _optimizers(proof: Proof, culprit: Culprit) -> tuple[str, ...]:
    """Searched on the cut, which is cheap, and on the whole model if that answer does not hold there."""
    oracle, cut, suspect = culprit.traced.oracle, culprit.cut, culprit.cut.problem.suspect
    names = suspect.runner.optimizers(oracle.file_of(cut.problem.graph), suspect.settings)

    def cures_cut(off: list[str]) -> Answer:
        answer = oracle.ask(cut.problem.with_settings(disabled_optimizers=tuple(off)), cut.symptom)
        return "same" if answer == "gone" else "gone"

    def cures_model(off: list[str]) -> Answer:
        cured = cures(proof, [culprit], lambda problem: problem.with_settings(disabled_optimizers=tuple(off)))
        return "same" if cured else "gone"

    # The search drops from the front first, and the most specific names should stay.
    candidates = list(reversed(names))
    for ask in (cures_cut, cures_model) if names else ():
        if ask(candidates) == "same" and cures_model(found := minimal(candidates, ask)) == "same":
            return tuple(found)
    return ()


def side_taken_in(cut: CutResult) -> Side:
    """By onnx.reference, in the cut's last run."""
    run, file = max(cut.seen.reference.outputs, default=None), cut.traced.oracle.file_of(cut.problem.graph)
    opinion = None if run is None else cut.traced.oracle.referee.evaluate(file, cut.problem.runs[run])
    return "unavailable" if run is None or opinion is None else _side_taken(_distances(cut, run, opinion))


def _third_opinion(cut: CutResult, finding: Finding) -> Finding:
    finding = replace(finding, referee=side_taken_in(cut))
    if finding.referee == "unavailable":
        return finding
    run = max(cut.seen.reference.outputs)
    are_float32 = all(is_float32(cut.seen.reference.outputs[run][name]) for name in _compared(cut, run))
    if not (cut.seen.suspect.outputs.get(run) and are_float32):
        return finding
    exact = exact_results(cut.traced.oracle, cut.problem.graph, cut.problem.runs[run])
    found = _distances(cut, run, exact) if exact else {}
    if not found or any(difference.mismatch for difference in found.values()):
        return finding
    return replace(finding, float64=Float64(found["reference"].error, found["suspect"].error))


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


def _side_taken(distances: dict[str, Difference]) -> Side:
    reference, suspect = distances["reference"], distances.get("suspect")
    if suspect is None:
        return "reference" if reference.agrees else "neither"
    nearer, farther = sorted((reference, suspect), key=lambda difference: difference.severity)
    close = nearer.agrees or (nearer.severity * _MUCH_NEARER < min(farther.severity, 1))
    return ("reference" if nearer is reference else "suspect") if close else "neither"


def try_generated_input(oracle: Oracle, partial: PartialResult) -> None:
    """Warns if the suspect always fails on a run by itself, and both sides run on generated input."""
    confirmed = partial.confirmed
    if confirmed is None or partial.rate or confirmed.problem.session.loop:
        return
    # Other input may merely take another branch, and no input is the cause of several faults.
    culprits = partial.proof.culprits if partial.proof else []
    if len(culprits) > 1 or any(each.cut is not each.outer or each.role == "export" for each in culprits):
        return
    problem = confirmed.problem
    # A load fails before it sees an input, and a hang would cost its whole time limit again.
    symptom = next(
        (s for s in confirmed.seen.symptoms if s.failure and s.failure.phase == "run" and s.failure.kind != "hang"),
        None,
    )
    if symptom is None or symptom.run is None or oracle.ask(problem.only([symptom.run]), symptom) != "same":
        return
    oracle.step("Trying generated input")
    feed, sources = problem.runs[symptom.run], confirmed.inputs.sources
    for inputs in _generated(oracle, confirmed, feed):
        try:
            seen = oracle.observe(problem.fed({symptom.run: inputs.feeds[0]}), symptom)
        except BisectError:
            # Random values may ask for any amount of memory, which must not cost the finished diagnosis.
            return
        if seen.reference.outputs and seen.suspect.outputs:
            partial.warn(
                "The failure goes away on {generated}, so the input file is the likely cause: check the {part} of "
                "{file}. If it is as you meant it, report the fault{since}.",
                since="" if oracle.alone else ", since the reference runs on it",
                generated=inputs.sources[0].replace("generated", "generated input", 1),
                part="values" if _shapes(inputs.feeds[0]) == _shapes(feed) else "shape or values",
                file=Quoted(sources[min(symptom.run, len(sources) - 1)]),
            )
            return


def _generated(oracle: Oracle, confirmed: Confirmed, feed: Feed) -> Iterator[Inputs]:
    """In the shapes of the user's input, and then in the smallest that a job without input tries."""
    same = [f"{name}={'x'.join(map(str, shape))}" for name, shape in _shapes(feed).items()]
    for shapes in (same, []):
        with contextlib.suppress(BisectError):
            yield next(generate_inputs(confirmed.loaded.source.graph, InputOptions(shapes=shapes), oracle.store))


def _shapes(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, Tensor)}
