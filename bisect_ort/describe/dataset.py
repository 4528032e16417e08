"""How many samples of a data set agree, and the scores that the user's metric gives."""

import math
from collections.abc import Collection
from dataclasses import replace

from bisect_ort.method.events import Confirmed
from bisect_ort.probe import Observation, Oracle, Outcome
from bisect_ort.probe.metric import Metric, held_back
from bisect_ort.result import Dataset, Diagnosis, Tally
from bisect_ort.tensors.store import Store


def with_dataset(diagnosis: Diagnosis, oracle: Oracle, confirmed: Confirmed | None) -> Diagnosis:
    if confirmed is None or oracle.alone:
        return diagnosis
    metric = confirmed.problem.criterion.tolerance.metric
    # To a metric, the steps of a loop are samples.
    samples = metric.samples if metric else confirmed.inputs.samples
    if not samples:
        return diagnosis
    dataset = Dataset(_tally(oracle, confirmed.together, range(len(samples))))
    if metric:
        dataset = replace(dataset, metric=metric.name, max_drop=metric.max_drop)
    return replace(diagnosis, dataset=dataset)


def with_cure(diagnosis: Diagnosis, oracle: Oracle, cured: Observation, is_blind: bool) -> Diagnosis:
    """`cured` is the model that is handed over. If its search `is_blind`, the samples held back had no part in it."""
    if diagnosis.dataset is None:
        return diagnosis
    samples = diagnosis.dataset.all.samples
    dataset = replace(diagnosis.dataset, cured=_tally(oracle, cured, range(samples)))
    if is_blind and held_back(samples) and not diagnosis.loop:
        dataset = replace(dataset, held_back=_tally(oracle, cured, held_back(samples)))
    return replace(diagnosis, dataset=dataset)


def _tally(oracle: Oracle, seen: Observation, runs: Collection[int]) -> Tally:
    want, got, metric = seen.reference.only(runs), seen.suspect.only(runs), seen.criterion.tolerance.metric
    by_limits = oracle.compare(want, got, seen.criterion.without_metric().at("whole"))
    wrong = {symptom.run for symptom in by_limits.symptoms}
    agreeing = (want.outputs.keys() & got.outputs.keys()) - wrong
    scores = [_score(oracle.store, metric, side, want, len(runs)) for side in (want, got)]
    return Tally(len(runs), len(agreeing), *scores)


def _score(store: Store, metric: Metric | None, side: Outcome, reference: Outcome, samples: int) -> float | None:
    if metric is None or min(len(side.outputs), len(reference.outputs)) < samples:
        return None
    score = metric.score(store, side.outputs, reference.outputs)
    return score if math.isfinite(score) else None
