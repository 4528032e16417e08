"""Whether a failure comes with the user's input, and goes with a generated one."""

import contextlib
from collections.abc import Iterator

from bisect_ort.errors import BisectError
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.notes import Quoted
from bisect_ort.probe import Oracle
from bisect_ort.tensors.inputs import InputOptions, Inputs, generate_inputs
from bisect_ort.tensors.store import Feed, Tensor


def try_generated_input(oracle: Oracle, partial: PartialResult) -> None:
    """Warns if the suspect always fails on a run by itself, and both sides run on generated input."""
    confirmed = partial.confirmed
    if confirmed is None or partial.rate:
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
                "{file}. If it is as you meant it, report the fault, since the reference runs on it.",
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
