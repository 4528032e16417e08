"""Faults that come and go: how often one shows, and how many tries a probe then needs."""

import math

from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Observation, Problem
from bisect_ort.diagnosis.result import Rate

_SLOW_SECONDS = 0.1
_SESSIONS = 12
_CONFIDENCE = 0.999
_MOST_REPEATS = 60


def repeats_itself(oracle: Oracle, problem: Problem, seen: Observation) -> bool:
    """A slow model is not loaded again for a wrong result, since its trace and the proof repeat that anyway."""
    if seen.suspect.seconds > _SLOW_SECONDS and not seen.suspect.failure:
        return True
    return _pattern(oracle.observe(problem, attempt=1)) == _pattern(seen)


def both_sides_repeat(oracle: Oracle, problem: Problem, seen: Observation) -> bool:
    """Does each side give its own outputs again, in another session?"""
    criterion = problem.criterion.at("whole")
    reference = oracle.execute(problem.reference, problem.graph, problem.runs, attempt=1)
    suspect = oracle.observe(problem, attempt=1).suspect
    return not any(
        oracle.judge(*pair, criterion).symptoms for pair in ((seen.reference, reference), (seen.suspect, suspect))
    )


def measure_rate(oracle: Oracle, problem: Problem, seen: Observation) -> Rate | None:
    """Sets the oracle's repeats to suit. None if every session is like the one `seen`, which counts among them."""
    oracle.step("Measuring how often it shows", _SESSIONS)
    sessions = [seen, *(oracle.observe(problem, attempt=-attempt) for attempt in range(1, _SESSIONS))]
    if all(_pattern(session) == _pattern(seen) for session in sessions):
        return None
    shown = sum(bool(session.symptoms) for session in sessions)
    # A probe may hold a single run, and a dozen sessions tell the rate only roughly, so the lower guess is used.
    runs = sum(len(session.symptoms) for session in sessions)
    chance = max(runs - math.sqrt(runs), 0.5) / (_SESSIONS * max(len(problem.runs), 1))
    oracle.repeats = min(math.ceil(math.log(1 - _CONFIDENCE) / math.log(1 - chance)), _MOST_REPEATS)
    return Rate(shown, _SESSIONS, oracle.repeats, 1 - (1 - chance) ** oracle.repeats)


def _pattern(seen: Observation) -> list[tuple[int | None, str | None]]:
    return [(symptom.run, symptom.signature) for symptom in seen.symptoms]
