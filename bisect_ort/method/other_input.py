"""Whether other input avoids a failure, in which case the user's input is its likely cause."""

import contextlib
from collections.abc import Iterator

from bisect_ort.errors import BisectError
from bisect_ort.method.events import Confirmed, Examination
from bisect_ort.notes import Quoted
from bisect_ort.probe import Observation, Oracle, Symptom
from bisect_ort.tensors.inputs import InputOptions, Inputs, generate_inputs
from bisect_ort.tensors.store import Feed, Tensor


def try_generated_input(oracle: Oracle, confirmed: Confirmed, examination: Examination) -> None:
    """Warns if the suspect always fails on a run by itself, and both sides run on generated input."""
    problem, symptom = confirmed.problem, _failure_of_a_run(confirmed.seen)
    if symptom is None or symptom.run is None or problem.session.loop or not _may_be_the_input(examination):
        return
    # Against its own samples, a batch that fits the declared shape is never the cause.
    if problem.reference.view:
        return
    if oracle.ask(problem.only([symptom.run]), symptom) != "same":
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
            oracle.warn(
                "The failure goes away on {generated}, so the input file is the likely cause: check the {part} of "
                "{file}. If it is as you meant it, report the fault{since}.",
                since="" if oracle.alone else ", since the reference runs on it",
                generated=inputs.sources[0].replace("generated", "generated input", 1),
                part="values" if _shapes(inputs.feeds[0]) == _shapes(feed) else "shape or values",
                file=Quoted(sources[min(symptom.run, len(sources) - 1)]),
            )
            return


def _failure_of_a_run(seen: Observation) -> Symptom | None:
    """A load fails before it sees an input, and a hang would cost its whole time limit again."""
    for symptom in seen.symptoms:
        if symptom.failure and symptom.failure.phase == "run" and symptom.failure.kind != "hang":
            return symptom
    return None


def _may_be_the_input(examination: Examination) -> bool:
    """No input is the cause of several faults, or of one that comes and goes. It may merely take another branch."""
    culprits = examination.proof.culprits if examination.proof else ()
    if examination.rate or len(culprits) > 1:
        return False
    return all(culprit.cut is culprit.outer and culprit.charge not in ("export", "frozen-size") for culprit in culprits)


def _generated(oracle: Oracle, confirmed: Confirmed, feed: Feed) -> Iterator[Inputs]:
    """In the shapes of the user's input, and then in the smallest that a job without input tries."""
    same = [f"{name}={'x'.join(map(str, shape))}" for name, shape in _shapes(feed).items()]
    for shapes in (same, []):
        with contextlib.suppress(BisectError):
            yield next(generate_inputs(confirmed.loaded.source.graph, InputOptions(shapes=shapes), oracle.store))


def _shapes(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, Tensor)}
