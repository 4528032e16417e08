"""Comparing what the suspect gave in two runs of the model, such as the healed one and its control."""

import math

import numpy as np

from bisect_ort.probe import Observation, Oracle, Outcome, Strictness
from bisect_ort.search import Answer
from bisect_ort.tensors.compare import compare, distance

# Rounding downstream may keep a control from the very same outputs. It must then come this much nearer than the heal.
_CONTROL_NEARER_BY = 3
_LIKE_SIZE = 10


def effect(
    oracle: Oracle, seen: Observation, healed: Observation, strictness: Strictness, signature: str | None = None
) -> Answer:
    """Does `seen` show a symptom that the `healed` model is free of: this failure, or else wrong outputs?"""
    new_failures = signatures_in(seen) - signatures_in(healed)
    if signature in new_failures:
        return "same"
    if signature:
        return "other" if new_failures else "gone"
    if _has_new_wrong_output(oracle, oracle.compare_at(seen, strictness), oracle.compare_at(healed, strictness)):
        return "same"
    return "other" if new_failures or not healed.suspect.outputs else "gone"


def _has_new_wrong_output(oracle: Oracle, seen: Observation, healed: Observation) -> bool:
    """One that is right in the healed model, or wrong in another way."""
    for (run, name), difference in seen.differences.items():
        if difference.agrees or (run, name) not in healed.differences:
            continue
        if healed.differences[run, name].agrees:
            return True
        before, after = healed.suspect.outputs[run][name], seen.suspect.outputs[run][name]
        if not compare(oracle.store, before, after, seen.criterion.limit(name)).agrees:
            return True
    return False


def brings_back(oracle: Oracle, control: Observation, wrong: Observation, healed: Observation) -> bool:
    """Does the `control` give the outputs of the model that is `wrong`, and not just any wrong ones?"""
    # Wrong values may make a later node fail, and then the control must fail as the model did.
    if signatures_in(wrong) - signatures_in(healed) and signatures_in(control) == signatures_in(wrong):
        return True
    # A control holds values only for the runs in which the nodes were tried.
    runs = [run for run, outputs in control.suspect.outputs.items() if outputs != healed.suspect.outputs.get(run)]
    target = Outcome(None, wrong.suspect.outputs).only(runs)
    by_control, by_heal = distance_between(oracle, target, control), distance_between(oracle, target, healed)
    if not by_control < by_heal:
        return False
    if _CONTROL_NEARER_BY * by_control <= by_heal:
        return True
    return not oracle.compare(target, control.suspect, wrong.criterion.between_suspects().at("slices")).wrong()


def moves_as_far(oracle: Oracle, control: Observation, wrong: Observation) -> bool:
    """Rounding can't be brought back value by value, but it must give each wrong output an error of like size."""
    by_control = oracle.compare_at(control, "whole").differences
    for (run, name), difference in oracle.compare_at(wrong, "whole").differences.items():
        if difference.agrees or (run, name) not in by_control or not control.wrong(run):
            continue
        if _LIKE_SIZE * by_control[run, name].severity < difference.severity:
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
    wrong_outputs = [key for key, difference in seen.differences.items() if not difference.agrees]
    return {*signatures_in(seen), *wrong_outputs}
