"""One round of the search: from a symptom to the nodes that should be set aside for it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.twins import twins
from bisect_ort.method.audit import Audit
from bisect_ort.method.bisect import bisect, named_by
from bisect_ort.method.partial import Notebook
from bisect_ort.method.parts import Candidate, Role, story_of
from bisect_ort.method.rounding import amplifiers_in, rounding_in, sources_in, stepping_nodes
from bisect_ort.parts.nodes.overflow import is_right_in_float32, out_of_range, overflows_inside
from bisect_ort.probe.problem import Symptom
from bisect_ort.probe.traced_model import CutResult, CutSpec, TracedModel
from bisect_ort.search.minimal import each_that_shows

# Searching only the ancestors of the wrong outputs costs a probe, which pays if it leaves out this share.
_WORTH_LEAVING_OUT = 0.3
_MOST_FOLDED = 8
_REWORDED = "The whole model fails with another message, which takes the nodes that follow as well."


@dataclass(frozen=True)
class Hunt:
    """`spec` holds the nodes that are not set aside, and the runs that the symptom takes.

    `cleared` nodes were tried and are no culprits. `descend` looks inside a candidate that has bodies.
    """

    traced: TracedModel
    spec: CutSpec
    symptom: Symptom
    notebook: Notebook
    cleared: Collection[str]
    descend: Callable[[Candidate], Candidate | None]

    def more_of(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Other places where the nodes of a candidate that took a search stand in the same way, and show the symptom."""
        graph, found = self.traced.graph, []
        for candidate in {candidate.story: candidate for candidate in candidates if candidate.bisected}.values():
            assert candidate.cut
            if candidate.signature == self.symptom.signature:
                others = twins(graph, graph.ordered(candidate.cut.spec.nodes), self.spec.nodes)
                shown = each_that_shows(others, lambda groups: self._attempt(frozenset().union(*groups)).answer)
                found += [twin for nodes in shown if (twin := self._candidate(self._attempt(nodes), bisected=True))]
            if found:
                break
        return found

    def failure(self) -> list[Candidate]:
        cut = bisect(
            self.traced, self.spec, self.symptom, named_by(self.traced, self.spec, self.symptom), self.notebook
        )
        if cut is None:
            return []
        # A sound node fails too when an earlier one hands it a wrong shape or index.
        if self.symptom.run is not None and (before := self.traced.graph.ordered(cut.spec.nodes)[:-1]):
            earlier = replace(self, spec=cut.spec.of(before), symptom=Symptom(self.symptom.run))
            if earlier._attempt(before).answer == "same":
                candidates = earlier.wrong_result(self.traced.graph.results(before))
                if any(candidate.is_blamed for candidate in candidates):
                    return [
                        replace(candidate, signature=self.symptom.signature)
                        for candidate in candidates
                        if candidate.is_blamed
                    ]
        core = self._without_reporters(cut)
        candidate = self._candidate(core, bisected=True)
        return (
            [candidate if core is cut else replace(candidate, notes=(*candidate.notes, _REWORDED))] if candidate else []
        )

    def _without_reporters(self, cut: CutResult) -> CutResult:
        """Where the first nodes of a set fail by themselves, the later ones only change how the error is told."""
        nodes = self.traced.graph.ordered(cut.spec.nodes)
        if len(nodes) == 1 or not _is_error(cut.symptom):
            return cut
        front = self.traced.attempt(cut.spec.of(nodes[:-1]), cut.symptom)
        own = next(filter(_is_error, front.seen.symptoms), None)
        core = own and bisect(self.traced, front.spec, own, [], self.notebook)
        return self._without_reporters(core) if core else cut

    def wrong_result(self, wrong: Collection[str]) -> list[Candidate]:
        """For `wrong` values that are beyond their limit."""
        audit = self.audit()
        return self.wrong_nodes(audit, wrong) or self.rounding(audit, wrong) or self.bisected(wrong)

    def audit(self) -> Audit:
        self.traced.oracle.step("Tracing", 1)
        audit = Audit(self.traced, self.spec.nodes, self.spec.runs)
        self.notebook.audits.append(audit)
        self.traced.oracle.step("Auditing")
        return audit

    def wrong_nodes(self, audit: Audit, wrong: Collection[str]) -> list[Candidate]:
        """The audit only nominates: the cut of the nodes must show the symptom."""
        candidates = list(self._overflows(audit, wrong))
        taken = {node for candidate in candidates for node in candidate.nodes}
        # A small slice can be wrong in a tensor that seems right, so if nothing plain is found, all nodes are replayed.
        for suspects in (audit.diverging, audit.differing):
            for node in suspects():
                if node not in taken and self._is_nominee(audit, node):
                    taken.add(node)
                    candidates += self._confirmed(audit, node)
            if candidates:
                break
        return candidates

    def rounding(self, audit: Audit, wrong: Collection[str]) -> list[Candidate]:
        graph, spec = self.traced.graph, self.spec
        explained = audit.shows(wrong) and audit.is_all_sound(wrong)
        if not audit.shows(wrong) and (stepping := stepping_nodes(graph, spec.nodes)):
            # Exposing everything switched off the fusions whose rounding differs.
            exposed = {value for node in stepping for value in graph.reads[node] + graph.writes[node]}
            audit = Audit(self.traced, spec.nodes, spec.runs, exposed)
        if not audit.shows(wrong):
            return []
        roles: dict[str, Role] = dict.fromkeys(amplifiers_in(audit, wrong), "amplifier")
        if explained:
            roles = {**dict.fromkeys(sources_in(audit, wrong, visible_only=bool(roles)), "source"), **roles}
        candidates = []
        for node in graph.ordered(roles.keys() - self.cleared):
            values = {value: audit.actual[value] for value in graph.writes[node] if value in audit.actual}
            candidates.append(Candidate(frozenset([node]), roles[node], "noise", {audit.run: values}))
        return candidates

    def bisected(self, wrong: Collection[str]) -> list[Candidate]:
        upstream = list(self.traced.graph.ancestors(wrong, self.spec.nodes))
        guesses = [upstream] if len(upstream) <= (1 - _WORTH_LEAVING_OUT) * len(self.spec.nodes) else []
        cut = bisect(self.traced, self.spec, self.symptom, guesses, self.notebook)
        candidate = cut and self._candidate(cut, bisected=True)
        return [candidate] if candidate else []

    def _overflows(self, audit: Audit, wrong: Collection[str]) -> Iterator[Candidate]:
        for nodes in out_of_range(audit, wrong):
            if nodes <= set(self.cleared):
                continue
            cut = self._attempt(nodes)
            if cut.answer == "same" and is_right_in_float32(self.traced, cut):
                yield Candidate(
                    nodes, "overflow", story_of(self.traced.graph, "overflow", nodes), cut.seen.suspect.outputs, cut
                )

    def _is_nominee(self, audit: Audit, node: str) -> bool:
        if node in self.cleared or audit.own.get(node) is None or audit.is_sound(node):
            return False
        # Runtimes treat a NaN in different ways, and the one that made it is to blame.
        inputs = (audit.differences[value] for value in audit.graph.reads[node] if value in audit.differences)
        return all(difference.mismatch != "nonfinite" for difference in inputs)

    def _confirmed(self, audit: Audit, node: str) -> list[Candidate]:
        """The nominee, or else a node that folds into it, whose result no trace shows."""
        graph = self.traced.graph
        folding = {name for name in self.spec.nodes if self.traced.known.folded.issuperset(graph.writes[name])}
        floats = (value for value in graph.reads[node] if self.traced.holds_floats(value))
        for name in [node, *graph.ordered(graph.ancestors(floats, folding) - set(self.cleared))[-_MOST_FOLDED:]]:
            cut = self._attempt([name])
            candidate = self._candidate(cut, bisected=name != node) if cut.answer == "same" else None
            if candidate and candidate.is_rounding and not candidate.inner_candidates:
                audit.excused.add(node)
                return []
            if candidate:
                return [candidate]
        audit.right_alone.add(node)
        return []

    def _attempt(self, nodes: Collection[str]) -> CutResult:
        return self.traced.attempt(self.spec.of(nodes), self.symptom)

    def _candidate(self, cut: CutResult, bisected: bool) -> Candidate | None:
        traced, nodes = self.traced, cut.spec.nodes
        if all(node.startswith(PADDING) for node in nodes):
            return None
        if cut.symptom.failure:
            story = story_of(self.traced.graph, self.symptom.signature, nodes)
            return self.descend(Candidate(nodes, "fault", story, {}, cut, bisected, signature=self.symptom.signature))
        values = cut.seen.suspect.outputs
        if overflows_inside(traced, cut):
            return Candidate(nodes, "overflow", story_of(self.traced.graph, "overflow", nodes), values, cut, bisected)
        candidate = self.descend(
            Candidate(nodes, "fault", story_of(self.traced.graph, None, nodes), values, cut, bisected)
        )
        if candidate and (candidate.inner or candidate.role != "fault"):
            return candidate
        if not traced.oracle.compare_at(cut.seen, "slices").wrong():
            # It was only a reason to look inside its bodies.
            return None
        if found := rounding_in(traced, cut):
            last, role = found
            made = {value for node in last for value in traced.graph.writes[node]}
            values = {run: {name: feed[name] for name in made.intersection(feed)} for run, feed in values.items()}
            return Candidate(frozenset(last), role, "noise", values, cut, bisected)
        return candidate


def _is_error(symptom: Symptom) -> bool:
    return symptom.failure is not None and symptom.failure.kind in ("load-error", "run-error")
