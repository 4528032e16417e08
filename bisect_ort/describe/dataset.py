"""How many samples of a data set agree, and the scores that the user's metric gives."""

import math
from collections.abc import Collection
from dataclasses import replace

from bisect_ort.method.partial import PartialResult
from bisect_ort.probe import Observation, Oracle
from bisect_ort.probe.metric import held_back
from bisect_ort.result import Dataset, Diagnosis, Tally


def with_dataset(
    diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, cured: Observation | None, is_blind: bool
) -> Diagnosis:
    """`cured` is the model that is handed over. If its search `is_blind`, the samples held back had no part in it."""
    confirmed = partial.confirmed
    if not (confirmed and confirmed.inputs.samples) or oracle.alone:
        return diagnosis
    count, metric = len(confirmed.inputs.samples), partial.problem.criterion.tolerance.metric

    def tally(seen: Observation, runs: Collection[int]) -> Tally:
        want, got = seen.reference.only(runs), seen.suspect.only(runs)
        by_limits = oracle.compare(want, got, seen.criterion.without_metric().at("whole"))
        agreeing = len((want.outputs.keys() & got.outputs.keys()) - {symptom.run for symptom in by_limits.symptoms})
        scores = [
            metric.score(oracle.store, side.outputs) if metric and len(side.outputs) == len(runs) else math.nan
            for side in (want, got)
        ]
        return Tally(len(runs), agreeing, *(score if math.isfinite(score) else None for score in scores))

    hidden = held_back(count) if is_blind else ()
    dataset = Dataset(
        tally(confirmed.seen, range(count)),
        tally(cured, range(count)) if cured else None,
        tally(cured, hidden) if cured and hidden else None,
        metric.name if metric else None,
        metric.max_drop if metric else None,
    )
    return replace(diagnosis, dataset=dataset)
