"""Comparing what the suspect gave in two runs of the model, such as the healed one and its control."""

import math

import numpy as np

from bisect_ort.probe import Observation, Oracle, Outcome, Strictness
from bisect_ort.search import Answer
from bisect_ort.tensors.compare import compare, distance

# Rounding downstream may keep a control from the very same outputs. It must then come this much nearer than the heal.
_MUCH_NEARER = 3
_LIKE_SIZE = 10


def effect(
    oracle: Oracle, seen: Observation, healed: Observation, strictness: Strictness, signature: str | None = None
) -> Answer:
    """Does `seen` show a symptom that the `healed` model is free of: this failure, or else wrong outputs?"""
    failures = signatures_in(seen) - signatures_in(healed)
    if signature:
        return "same" if signature in failures else "other" if failures else "gone"
    seen, healed = (oracle.compare_at(each, strictness) for each in (seen, healed))
    before = healed.suspect.outputs
    for (run, name), difference in seen.differences.items():
        if difference.agrees or (run, name) not in healed.differences:
            continue
        if healed.differences[run, name].agrees:
            return "same"
        if not compare(
            oracle.store, before[run][name], seen.suspect.outputs[run][name], seen.criterion.limit(name)
        ).agrees:
            return "same"
    return "other" if failures or not before else "gone"


def brings_back(oracle: Oracle, control: Observation, wrong: Observation, healed: Observation) -> bool:
    """Does the `control` give the outputs of the model that is `wrong`, and not just any wrong ones?"""
    # Wrong values may make a later node fail, and then the control must fail as the model did.
    if signatures_in(wrong) - signatures_in(healed) and signatures_in(control) == signatures_in(wrong):
        return True
    # A control holds values only for the runs in which the nodes were tried.
    runs = [run for run, outputs in control.suspect.outputs.items() if outputs != healed.suspect.outputs.get(run)]
    target = Outcome(None, {run: wrong.suspect.outputs[run] for run in runs if run in wrong.suspect.outputs})
    remaining, undone = (distance_between(oracle, target, each) for each in (control, healed))
    if not remaining < undone:
        return False
    criterion = wrong.criterion.without_metric().at("slices")
    return _MUCH_NEARER * remaining <= undone or not oracle.compare(target, control.suspect, criterion).wrong()


def moves_as_far(oracle: Oracle, control: Observation, wrong: Observation) -> bool:
    """Rounding can't be brought back value by value, but it must give each wrong output an error of like size."""
    by_control = oracle.compare_at(control, "whole").differences
    runs = {run for (run, _), difference in control.differences.items() if not difference.agrees}
    for (run, name), difference in oracle.compare_at(wrong, "whole").differences.items():
        reached = by_control.get((run, name))
        is_missed = reached and _LIKE_SIZE * reached.severity < difference.severity
        if run in runs and not difference.agrees and is_missed:
            return False
    return True


def distance_between(oracle: Oracle, target: Outcome, seen: Observation) -> float:
    """Of the suspect's outputs from those of the `target`, over the runs that the target finished."""
    found = [0.0]
    for run, outputs in target.outputs.items():
        if run not in seen.suspect.outputs:
            return math.inf
        for name, value in seen.suspect.outputs[run].items():
            if name in outputs:
                found.append(distance(oracle.store, outputs[name], value, seen.criterion.limit(name)))
    return float(np.linalg.norm(found))


def signatures_in(seen: Observation) -> set[str]:
    return {symptom.signature for symptom in seen.symptoms if symptom.signature}


def symptoms_in(seen: Observation) -> set[object]:
    return {*signatures_in(seen), *(key for key, difference in seen.differences.items() if not difference.agrees)}
