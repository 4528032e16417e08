"""An encoder's score is what its decoder makes of its results, so that the mended files hold together."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from bisect_ort.api.context import set_up
from bisect_ort.api.earlier_models import STATES, states_among
from bisect_ort.api.job import Job
from bisect_ort.method.confirm import confirm
from bisect_ort.method.side_by_side import with_prompts
from bisect_ort.probe import converted
from bisect_ort.probe.metric import Metric
from bisect_ort.tensors.store import Array


@contextlib.contextmanager
def metric_through(decoder: Job) -> Iterator[Metric | None]:
    """For the lines of its text. None if the suspect's decoder misses its metric even after the reference's encoder."""
    with set_up(replace(decoder, max_time=None, progress=lambda event: None)) as context:
        oracle, store = context.oracle, context.oracle.store
        confirmed = confirm(oracle, context.kind.original, context.partial.problem, context.attempts)
        problem, want, generation = confirmed.problem, confirmed.seen.reference.outputs, confirmed.inputs.generation
        metric, loop = problem.criterion.tolerance.metric, problem.session.loop
        if confirmed.seen.symptoms or not (metric and loop and generation):
            yield None
            return
        prompts = dict(zip((confirmed.inputs.sources[start] for start in loop.starts), generation.prompts, strict=True))

        def score(outputs: Mapping[str, Mapping[str, Array]]) -> float:
            """A line that is held back keeps the reference's results."""
            own = dict(prompts)
            for line, values in outputs.items():
                states = converted(store, store.put(states_among(values)), problem.graph.declared_type(STATES))
                own[line] = {**prompts[line], STATES: states}
            got = oracle.run(problem.suspect, with_prompts(problem, generation.prompts, list(own.values())))
            return float("nan") if got.failure else metric.score(store, got.outputs, want)

        score.__name__ = f"{metric.name} after the decoder"
        used_up = metric.score(store, want, want) - score({})
        yield Metric(score, max(metric.max_drop - used_up, 0))
