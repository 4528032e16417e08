"""What every pass proposes to: a smaller case is kept only while it shows the same fault, as plainly."""

from collections.abc import Iterable, Sequence

from bisect_ort.probe import Observation, Oracle, Symptom
from bisect_ort.repro.case import TestCase
from bisect_ort.search import Answer
from bisect_ort.tensors.compare import Difference, has_nonfinite, worst_of
from bisect_ort.tensors.store import is_float, tensors_in

# In probes of a small model that runs. A failure costs a new worker, a hang the whole timeout, and data its time.
BUDGET = 32
_COSTS = {"load-error": 4, "run-error": 4, "crash": 4, "hang": 16}
_BYTES_PER_PROBE = 16 << 20

# An error is plain to see at this many times the limit of rounding, or at this share of the values.
_PLAIN_OVER_LIMIT, _PLAIN_AT_LEAST, _PLAIN_AT_MOST = 100, 0.05, 0.25
_PLAIN_GAP = 0.01


class Reducer:
    """`best` is the last candidate that was kept, and `seen` what it showed. Disabling `optimizers` cures the fault."""

    def __init__(
        self, oracle: Oracle, case: TestCase, seen: Observation, symptom: Symptom, optimizers: Sequence[str] = ()
    ) -> None:
        self.best, self.seen, self.symptom = case, seen, symptom
        self.budget: float = BUDGET
        self._oracle, self._first = oracle, seen
        self._optimizers = tuple(optimizers)
        self._tried = {_key(case)}
        if optimizers and not self._is_cured(case):
            self._optimizers = ()

    def first(self, candidates: Iterable[TestCase | None]) -> bool:
        """Keeps the first that will do. False if none does."""
        return any(candidate and self.offer(candidate) == "same" for candidate in candidates)

    def offer(self, candidate: TestCase) -> Answer:
        """`gone` only if both sides ran it and agreed."""
        if self.budget <= 0 or _key(candidate) in self._tried:
            return "other"
        self._tried.add(_key(candidate))
        self.budget -= 1 + candidate.nbytes / _BYTES_PER_PROBE
        problem = candidate.problem
        reference = self._oracle.expected(problem)
        if reference.load_failure or reference.outputs.keys() != self._first.reference.outputs.keys():
            self.budget -= _COSTS["load-error"] - 1
            return "other"
        seen = self._oracle.observe(problem, self.symptom, expected=reference)
        if seen.suspect.failure:
            self.budget -= _COSTS[seen.suspect.failure.kind] - 1
        answer = seen.answer(self.symptom)
        if answer != "same":
            return answer
        if not (self._is_alike(seen) and (not self._optimizers or self._is_cured(candidate))):
            return "other"
        self.best, self.seen = candidate, seen
        return "same"

    def answer_to(self, case: TestCase) -> Answer:
        """Without keeping it."""
        return self._oracle.ask(case.problem, self.symptom)

    def _is_alike(self, seen: Observation) -> bool:
        if _symptoms(seen) - _symptoms(self._first) or self._oddities(seen) - self._oddities(self._first):
            return False
        if self.symptom.failure:
            return True
        before, now = self._worst(self._first), self._worst(seen)
        if now.mismatch != before.mismatch:
            return False
        if now.mismatch:
            # An integer that comes of floats may be off by one through rounding at a boundary.
            rounds = now.mismatch == "exact" and any(is_float(slot.tensor.type) for slot in self.best.slots)
            return not rounds or now.worst >= min(before.worst, 2)
        plain = min(max(_PLAIN_OVER_LIMIT * now.limit, _PLAIN_AT_LEAST), _PLAIN_AT_MOST)
        return now.error >= min(before.error, plain) and now.worst >= min(before.worst, _PLAIN_GAP)

    def _is_cured(self, case: TestCase) -> bool:
        disabled = (*case.problem.suspect.settings.disabled_optimizers, *self._optimizers)
        return self._oracle.ask(case.problem.with_settings(disabled_optimizers=disabled), self.symptom) == "gone"

    def _worst(self, seen: Observation) -> Difference:
        return worst_of([difference for (run, _), difference in seen.differences.items() if run == self.symptom.run])

    def _oddities(self, seen: Observation) -> set[str]:
        """Runtimes have bugs of their own with empty tensors and with NaN, and zeros throughout prove little."""
        tensors = [t for outputs in seen.reference.outputs.values() for t in tensors_in(tuple(outputs.values()))]
        found = {"empty" for tensor in tensors if not tensor.size}
        blank = (t for t in tensors if t.size > 1 and is_float(t.type) and not self._oracle.store.get(t).any())
        found |= {"zeros" for _ in blank if not self.symptom.failure}
        return found | {"nonfinite" for tensor in tensors if has_nonfinite(self._oracle.store, tensor)}


def _symptoms(seen: Observation) -> set[tuple[int | None, str | None]]:
    return {(symptom.run, symptom.signature) for symptom in seen.symptoms}


def _key(case: TestCase) -> tuple[object, ...]:
    return (case.problem.graph.serialized, *(tuple(feed.items()) for feed in case.problem.runs.values()))
