"""Which runs a symptom takes."""

from bisect_ort.diagnosis.probing.oracle import Oracle
from bisect_ort.diagnosis.probing.problem import Observation, Problem, Symptom
from bisect_ort.search.minimal import minimal

MOST_RUNS = 6


def runs_needed(oracle: Oracle, problem: Problem, symptom: Symptom) -> tuple[int, ...]:
    """The run that shows the symptom, after the fewest earlier runs that it takes."""
    last = symptom.run
    if last is None:
        return tuple(problem.runs)[:1]
    earlier = [run for run in problem.runs if run < last]
    if not earlier or oracle.ask(problem.only([last]), symptom) == "same":
        return (last,)
    return (*minimal(earlier, lambda runs: oracle.ask(problem.only([*runs, last]), symptom)), last)


def focus(oracle: Oracle, problem: Problem, seen: Observation) -> Problem:
    """The problem with few enough runs to trace them all, and each kind of symptom still among them."""
    if len(problem.runs) <= MOST_RUNS:
        return problem
    first = {symptom.signature: symptom for symptom in reversed(seen.symptoms)}
    kept = {run for symptom in first.values() for run in runs_needed(oracle, problem, symptom)}
    doubtful = [s.run for s in seen.symptoms if s.run is not None] + sorted(
        set(problem.runs) - set(seen.suspect.results)
    )
    return problem.only(kept.union([run for run in doubtful if run not in kept][: max(MOST_RUNS - len(kept), 0)]))
