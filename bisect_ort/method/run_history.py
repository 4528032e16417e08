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
    worst_first = sorted(errors, key=lambda run: (run not in failing, -errors[run]))
    return set(worst_first[:_FEW])


def focus(oracle: Oracle, problem: Problem, seen: Observation) -> Problem:
    """The problem with few enough runs to trace them all, and each kind of symptom still among them."""
    if len(problem.runs) <= MOST_RUNS:
        return _before_large_runs(problem, seen)
    plain = oracle.compare_at(seen, "whole").symptoms
    by_whole = replace(problem, criterion=problem.criterion.at("whole"))
    first_of_each_kind = {symptom.signature: symptom for symptom in reversed(plain)}
    kept: set[int] = set()
    for symptom in first_of_each_kind.values():
        kept.update(runs_needed(oracle, by_whole, symptom))
    # The room that is left goes to the worst runs, and then to those that a crash kept from running.
    beyond_limit = set(plain)
    worst_first = sorted(seen.symptoms, key=lambda each: (each not in beyond_limit, -seen.severity(each.run)))
    never_run = sorted(set(problem.runs) - set(seen.suspect.results))
    for run in [*(symptom.run for symptom in worst_first), *never_run]:
        if run is not None and len(kept) < MOST_RUNS:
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
