"""The search as a whole: set each cause aside and go on, until the model runs and agrees. Then prove each."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.partial import Notebook
from bisect_ort.method.parts import Candidate, nodes_of
from bisect_ort.method.prove import Proof, prove
from bisect_ort.method.rounding import rounding_moves_as_far
from bisect_ort.method.run_history import focus, runs_needed
from bisect_ort.parts.nodes.cut_artifacts import is_from_surgery
from bisect_ort.parts.nodes.heal import heal
from bisect_ort.parts.nodes.locate_one import Hunt
from bisect_ort.parts.nodes.subgraphs import descend
from bisect_ort.parts.nodes.widen import widened
from bisect_ort.probe.criterion import Strictness
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Observation, Problem, Symptom
from bisect_ort.probe.traced_model import CutSpec, TracedModel

_MOST_ROUNDS = 100
# An error within this factor of one that was traced to rounding is taken to be the same.
_AS_LARGE = 4


class Inquiry:
    """Searches a few runs of the `problem`, and verifies on all. With `only_loading`, it ends once the model loads."""

    def __init__(
        self, oracle: Oracle, problem: Problem, seen: Observation, notebook: Notebook, only_loading: bool = False
    ) -> None:
        self.traced = TracedModel(oracle, focus(oracle, problem, seen))
        self._oracle, self._problem, self._notebook, self._only_loading = oracle, problem, notebook, only_loading
        self._candidates: list[Candidate] = []
        self._cleared: set[str] = set()
        self._widened: set[str] = set()
        self._harmless: list[str] = []
        # The runs that have finished on the suspect, and None once the model has loaded there.
        self._passed: set[int | None] = set()

    def settle(self) -> Proof:
        while True:
            settled = self._search()
            proof = prove(self.traced, self._candidates, settled)
            self._harmless += proof.harmless
            self._candidates = proof.without(proof.refuted)
            if proof.refuted:
                self._widen_or_clear(proof)
                continue
            if len(self.traced.runs) < len(self._problem.runs) and not self._only_loading:
                proof, more = self._on_all_runs(proof)
                if more:
                    self.traced = TracedModel(
                        self._oracle, self._problem.only([*self.traced.runs, *more]), self.traced.placement
                    )
                    continue
            if not proof.complete:
                self._notebook.narrowed = self._notebook.narrowed or list(self._cleared)
            return replace(proof, harmless=list(dict.fromkeys(self._harmless)))

    def _widen_or_clear(self, proof: Proof) -> None:
        first = proof.refuted[0]
        wider = None if first.nodes <= self._widened else widened(proof, first)
        if wider:
            self._candidates.append(wider)
            self._widened |= first.nodes | wider.nodes
        else:
            self._cleared |= nodes_of(proof.refuted)

    def _on_all_runs(self, proof: Proof) -> tuple[Proof, list[int]]:
        """The proof with the model healed in every run, and the run to search next if one is still wrong."""
        graph = self.traced.graph
        edges = {value for node in nodes_of(proof.kept) for value in graph.reads[node] + graph.writes[node]}
        everywhere = TracedModel(self._oracle, self._problem, self.traced.placement, edges | self.traced.known.folded)
        self._oracle.step("Verifying on every run", 1)
        verified = replace(proof, traced=everywhere, healed=heal(everywhere, proof.kept))
        seen = verified.healed.seen
        rounding = max((proof.healed.seen.severity(run) for run in self.traced.runs), default=0)
        for symptom, strictness in self._worst_first(seen) if proof.complete else ():
            if symptom.run is None or symptom.run in self.traced.runs:
                continue
            if strictness == "whole" or seen.severity(symptom.run) > rounding * _AS_LARGE / 2:
                return verified, [symptom.run]
        return verified, []

    def _search(self) -> Strictness:
        """Returns the strictness by which what is left is unexplained."""
        for _ in range(_MOST_ROUNDS):
            if self._candidates:
                self._oracle.step("Healing", 1)
            seen = heal(self.traced, self._candidates).seen
            self._note(seen)
            found, settled = self._round(seen)
            if not found:
                return settled
            self._candidates += found
            self._notebook.unproven |= nodes_of(candidate for candidate in found if candidate.is_blamed)
            self._notebook.narrowed = []
        return "slices"

    def _round(self, seen: Observation) -> tuple[list[Candidate], Strictness]:
        """One symptom of each kind that is beyond the limit. Failing that, those within it, until one gives a candidate."""
        symptoms = [found for found in self._worst_first(seen) if found[0].in_loading or not self._only_loading]
        plain: dict[str | None, Symptom] = {}
        for symptom, strictness in symptoms:
            if strictness == "whole":
                plain.setdefault(symptom.signature, symptom)
        if plain:
            return [
                candidate for symptom in plain.values() for candidate in self._hunt(symptom, seen, "whole") or ()
            ], "slices"
        settled: Strictness = "whole"
        for symptom, strictness in symptoms:
            candidates = self._hunt(symptom, seen, strictness)
            if candidates:
                return candidates, "slices"
            if candidates is None:
                settled = "slices"
        return [], settled

    def _worst_first(self, seen: Observation) -> Iterator[tuple[Symptom, Strictness]]:
        """Each symptom, with the least strictness that shows it."""
        told: set[Symptom] = set()
        for strictness in ("whole", "slices", "audit"):
            symptoms = list(self._oracle.compare_at(seen, strictness).symptoms)
            if strictness != "whole":
                symptoms.sort(key=lambda symptom: -seen.severity(symptom.run))
            yield from ((symptom, strictness) for symptom in symptoms if symptom not in told)
            told.update(symptoms)

    def _note(self, seen: Observation) -> None:
        if not seen.suspect.load_failure:
            self._passed |= {None, *seen.suspect.outputs}
        if seen.suspect.placement is not None:
            self.traced.placement = {**seen.suspect.placement, **(self.traced.placement or {})}
            self._notebook.placement = {**self.traced.placement, **self._notebook.placement}

    def _hunt(self, symptom: Symptom, seen: Observation, strictness: Strictness) -> list[Candidate] | None:
        """No candidates if the symptom needs none, and None if it stays unexplained."""
        traced, aside = self.traced, nodes_of(self._candidates)
        rest = frozenset(traced.graph.nodes) - aside
        if not rest:
            return None
        if not symptom.failure and (random := random_nodes(traced, rest)):
            return [Candidate(random, "random", "random")]
        remaining = traced.problem_of(CutSpec(rest, traced.runs)) if aside else traced.problem
        if not symptom.failure:
            remaining = replace(remaining, criterion=traced.problem.criterion.at(strictness))
        spec = CutSpec(rest, runs_needed(self._oracle, remaining, symptom))
        hunt = Hunt(traced, spec, symptom, self._notebook, self._cleared, self._descend)
        candidates = hunt.more_of(self._candidates)
        if not candidates and symptom.failure:
            candidates = hunt.failure()
        elif not candidates:
            seen = self._oracle.compare_at(seen, strictness)
            wrong = self._wrong(symptom, seen, rest)
            found = hunt.wrong_result(wrong) if strictness == "whole" else self._within_limit(hunt, wrong, seen)
            if found is None:
                return []
            candidates = found
        candidates = [candidate for candidate in candidates if not candidate.nodes <= self._cleared]
        return [self._or_surgery(candidate, aside) for candidate in candidates] or None

    def _within_limit(self, hunt: Hunt, wrong: list[str], seen: Observation) -> list[Candidate] | None:
        """Leads for outputs that pass as whole tensors. None if rounding explains them, or they pass in each slice."""
        run = hunt.symptom.run
        assert run is not None
        audit = hunt.audit()
        if candidates := hunt.wrong_nodes(audit, wrong):
            return candidates
        if seen.criterion.strictness == "audit":
            return None
        if audit.severity(wrong) * _AS_LARGE >= seen.severity(run) and audit.is_all_sound(wrong):
            return None
        if candidates := hunt.bisected(wrong):
            return candidates
        untouched = not self._candidates
        return None if untouched and rounding_moves_as_far(self._oracle, self.traced.problem, seen, run) else []

    def _or_surgery(self, candidate: Candidate, aside: frozenset[str]) -> Candidate:
        return (
            replace(candidate, role="surgery")
            if is_from_surgery(self.traced, candidate, aside, self._passed)
            else candidate
        )

    def _wrong(self, symptom: Symptom, seen: Observation, rest: frozenset[str]) -> list[str]:
        """The results of `rest` that the wrong outputs come from."""
        graph, wrong = self.traced.graph, seen.wrong(symptom.run)
        upstream = graph.ancestors(wrong, graph.nodes)
        return [
            v for v in graph.results(rest) if v in wrong or not (upstream - rest).isdisjoint(graph.readers.get(v, ()))
        ]

    def _descend(self, candidate: Candidate) -> Candidate | None:
        def settle(inside: Problem, seen: Observation, only_loading: bool) -> Proof:
            return Inquiry(self._oracle, inside, seen, self._notebook, self._only_loading or only_loading).settle()

        return descend(self.traced, candidate, settle)
