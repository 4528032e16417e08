"""Which runs a symptom takes."""

from dataclasses import replace

from bisect_ort.probe import Observation, Oracle, Problem, Symptom
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import bytes_in

MOST_RUNS = 6
_FEW = 3
_MUCH_LARGER = 4


def runs_needed(oracle: Oracle, problem: Problem, symptom: Symptom) -> tuple[int, ...]:
    """The run that shows the symptom, after the fewest earlier runs that it takes."""
    last = symptom.run
    if last is None:
        return tuple(problem.runs)[:1]
    earlier = [run for run in problem.runs if run < last]
    if not earlier or oracle.ask(problem.only([last]), symptom) == "same":
        return (last,)
    return (*minimal(earlier, lambda runs: oracle.ask(problem.only([*runs, last]), symptom)), last)


def worst_runs(problem: Problem, seen: Observation) -> set[int]:
    """A few: those that fail, and then those with the largest errors."""
    failing = {symptom.run for symptom in seen.symptoms if symptom.failure}
    errors = dict.fromkeys(problem.runs, 0.0)
    for (run, _), difference in seen.differences.items():
        if run in errors:
            errors[run] = max(errors[run], difference.severity)
    return set(sorted(errors, key=lambda run: (run not in failing, -errors[run]))[:_FEW])


def focus(oracle: Oracle, problem: Problem, seen: Observation) -> Problem:
    """The problem with few enough runs to trace them all, and each kind of symptom still among them."""
    if len(problem.runs) <= MOST_RUNS:
        return _before_large_runs(problem, seen)
    plain = oracle.compare_at(seen, "whole").symptoms
    first = {symptom.signature: symptom for symptom in reversed(plain)}
    by_whole = replace(problem, criterion=problem.criterion.at("whole"))
    kept = {run for symptom in first.values() for run in runs_needed(oracle, by_whole, symptom)}
    fainter = sorted(seen.symptoms, key=lambda symptom: -seen.severity(symptom.run))
    beyond = set(plain)
    doubtful = [each.run for each in sorted(fainter, key=lambda each: each not in beyond) if each.run is not None]
    for run in [*doubtful, *sorted(set(problem.runs) - set(seen.suspect.results))]:
        if len(kept) < MOST_RUNS:
            kept.add(run)
    return problem.only(kept)


def _before_large_runs(problem: Problem, seen: Observation) -> Problem:
    """Runs with far larger inputs than the first wrong one cost a trace only if its cure leaves them wrong."""
    first = next((symptom.run for symptom in seen.symptoms if symptom.run in problem.runs), None)
    sizes = {run: bytes_in(tuple(feed.values())) for run, feed in problem.runs.items()}
    if first is None or not sizes[first]:
        return problem
    large = [run for run, size in sizes.items() if run > first and size > _MUCH_LARGER * sizes[first]]
    return problem.only(run for run in sizes if run < large[0]) if large else problem
