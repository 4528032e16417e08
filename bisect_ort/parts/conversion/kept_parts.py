"""The list as a candidate: the plain conversion has the symptom, and the conversion with the list does not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bisect_ort.method.locate_all import locate_all
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Change, Healed, Parts, nodes_of
from bisect_ort.method.prove import Proof
from bisect_ort.notes import Note
from bisect_ort.parts.conversion.keep_search import KeepSearch
from bisect_ort.probe import CutResult, CutSpec, Observation, Oracle, Problem, RunValues, Symptom, TracedModel

_NO_LIST = Note("No list of nodes made the converter's result agree. Run without --convert, to examine the runtime.")


def search_conversion(
    search: KeepSearch, oracle: Oracle, problem: Problem, seen: Observation, partial: PartialResult
) -> Proof:
    if not search.has_begun:
        search.run(oracle, problem, seen, partial)
    if search.best is None:
        partial.reason = _NO_LIST
    worst = max(seen.symptoms, key=lambda symptom: (bool(symptom.failure), seen.severity(symptom.run)))
    one_run = unrolled(
        oracle, problem.of(problem.graph), [min(seen.reference.outputs) if worst.run is None else worst.run]
    )
    return locate_all(KeptParts(problem, TracedModel(oracle, one_run), search, worst), partial)


@dataclass
class KeptParts(Parts):
    """To heal some nodes is to convert the model without them. `worst` is the plain conversion's worst symptom."""

    search: KeepSearch
    worst: Symptom

    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        best, worst = self.search.best, self.worst
        if healed or cleared or not (best and best.nodes) or symptom.signature != worst.signature:
            return None
        alone = self.problem.only(self.traced.runs)
        # A score may drop although each sample is within the limits.
        problem = alone if self.oracle.ask(alone, worst) == "same" else self.problem
        cut = CutResult(
            self.traced, CutSpec(best.nodes, self.traced.runs), problem, self.oracle.observe(problem), worst
        )
        return [Candidate(best.nodes, "precision", best.nodes, cut=cut, signature=worst.signature)]

    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        seen = self.oracle.observe(self.search.with_kept(nodes_of(candidates)))
        return Healed(seen, seen.suspect.outputs)

    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        return {}
