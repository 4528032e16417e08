"""From one symptom to the nodes that should be healed for it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.twins import kind_of, twins
from bisect_ort.method.audit import Audit
from bisect_ort.method.bisect import bisect, named_by
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Role, nodes_of
from bisect_ort.method.rounding import amplifiers_in, as_rounding, sources_in, stepping_nodes
from bisect_ort.notes import Note
from bisect_ort.parts.nodes.overflow import is_right_in_float32, out_of_range, overflows_inside
from bisect_ort.parts.nodes.subgraphs import SearchBody, descend
from bisect_ort.probe import CutResult, CutSpec, Observation, Symptom, TracedModel
from bisect_ort.search.minimal import each_that_shows
from bisect_ort.targets.room import ADVICE_ON_MEMORY

# Searching only the ancestors of the wrong outputs costs a probe, which pays if it leaves out this share.
_WORTH_LEAVING_OUT = 0.3
_MOST_FOLDED = 8
# A trace shows the model's error if its own is within this factor.
_AS_LARGE = 4
_NEEDS_MEMORY = Note(f"No node before that is wrong, so the model may simply need more. {ADVICE_ON_MEMORY}")
_REWORDED = Note("The whole model fails with another message, which takes the nodes that follow as well.")


@dataclass(frozen=True)
class Locator:
    """`spec` holds the nodes that are not healed yet, and the runs that the symptom takes.

    `cleared` nodes have failed a proof. `search_body` runs the whole search on the body of an If, Loop or Scan.
    """

    traced: TracedModel
    spec: CutSpec
    symptom: Symptom
    partial: PartialResult
    cleared: Collection[str]
    search_body: SearchBody

    def locate_one(self, seen: Observation, healed: Sequence[Candidate]) -> list[Candidate] | None:
        """As `Parts.locate_one`: empty if there is nothing to explain, and None if the symptom stays unexplained."""
        repeats = self._repeats_of(healed)
        if repeats:
            return repeats
        if self.symptom.failure and self.symptom.failure.stopped:
            return self._for_growth() or None
        if self.symptom.failure:
            confirmed = self.partial.confirmed
            if healed and confirmed and not confirmed.seen.suspect.failure:
                # The model itself runs, so the healed nodes' results may not fit what a wrong value led to.
                return self._wrong_before_failure() or self._for_failure() or None
            return self._for_failure() or self._wrong_before_failure() or None
        wrong = self._wrong_results(seen)
        if seen.criterion.strictness == "whole":
            return self._for_wrong_result(wrong) or None
        return self._for_small_difference(wrong, seen)

    def _repeats_of(self, healed: Sequence[Candidate]) -> list[Candidate]:
        """Other places where the nodes of a bisected candidate stand in the same way, and show the symptom."""
        graph, found = self.traced.graph, list[Candidate]()
        for known in {candidate.group_key: candidate for candidate in healed if candidate.bisected}.values():
            assert known.cut
            if found or known.signature != self.symptom.signature:
                continue
            places = twins(graph, graph.ordered(known.cut.spec.nodes), self.spec.nodes)
            for nodes in each_that_shows(places, lambda some: self._cut(frozenset().union(*some)).answer):
                found += self._candidates(self._cut(nodes), bisected=True)
        return found

    def _for_failure(self) -> list[Candidate]:
        hints = named_by(self.traced, self.spec, self.symptom)
        cut = bisect(self.traced, self.spec, self.symptom, hints, self.partial)
        if cut is None:
            return []
        # A sound node fails too when an earlier one hands it a wrong shape or index.
        before = self.traced.graph.ordered(cut.spec.nodes)[:-1]
        if before and self.symptom.run is not None:
            earlier = replace(self, spec=cut.spec.of(before), symptom=Symptom(self.symptom.run))
            if earlier._cut(before).answer == "same":
                found = earlier._for_wrong_result(self.traced.graph.results(before))
                blamed = [replace(each, signature=self.symptom.signature) for each in found if each.is_blamed]
                if blamed:
                    return blamed
        core = self._without_reporters(cut)
        notes = () if core is cut else (_REWORDED,)
        return [replace(each, notes=each.notes + notes) for each in self._candidates(core, bisected=True)]

    def _for_growth(self) -> list[Candidate]:
        """A sound node may need more memory than the machine has, so only a wrong value or size is to blame."""
        audit = self.audit()
        found = self._wrong_before_failure(audit)
        if found:
            return found
        stopped = {node: failure.stopped for node, failure in audit.trace.failures.items() if failure.stopped}
        if "size" in stopped.values():
            return self._for_failure()
        self.partial.narrowed, self.partial.reason = list(stopped), _NEEDS_MEMORY
        return []

    def _wrong_before_failure(self, audit: Audit | None = None) -> list[Candidate]:
        """A wrong value can become a wrong size, which fails too far on for any small cut to hold both."""
        if self.symptom.run is None or not _is_error(self.symptom) or self.traced.oracle.alone:
            return []
        earlier = replace(self, symptom=Symptom(self.symptom.run))
        found = earlier.wrong_nodes(audit or earlier.audit(), ())
        return [replace(each, signature=self.symptom.signature) for each in found if each.is_blamed]

    def _without_reporters(self, cut: CutResult) -> CutResult:
        """Where the first nodes of a set fail by themselves, the later ones only change how the error is told."""
        nodes = self.traced.graph.ordered(cut.spec.nodes)
        if len(nodes) == 1 or not _is_error(cut.symptom):
            return cut
        front = self.traced.attempt(cut.spec.of(nodes[:-1]), cut.symptom)
        own_error = next(filter(_is_error, front.seen.symptoms), None)
        core = own_error and bisect(self.traced, front.spec, own_error, [], self.partial)
        return self._without_reporters(core) if core else cut

    def _for_wrong_result(self, wrong: Collection[str]) -> list[Candidate]:
        """A node that is wrong by itself comes first, then rounding, and last a fault that the trace hides."""
        audit = self.audit()
        return self.wrong_nodes(audit, wrong) or self._rounding(audit, wrong) or self._bisected(wrong)

    def _for_small_difference(self, wrong: Collection[str], seen: Observation) -> list[Candidate] | None:
        """For outputs that pass as whole tensors. Empty if they pass in each slice too, or rounding explains them."""
        run, audit = self.spec.runs[-1], self.audit()
        found = self.wrong_nodes(audit, wrong)
        passes_in_each_slice = seen.criterion.strictness == "audit"
        if found or passes_in_each_slice:
            return found
        trace_shows_it = _AS_LARGE * audit.severity(wrong) >= seen.severity(run)
        if trace_shows_it and audit.is_all_sound(wrong):
            return []
        return self._bisected(wrong) or None

    def _wrong_results(self, seen: Observation) -> list[str]:
        """The results of the nodes that are not healed, from which the wrong outputs come."""
        graph, outputs = self.traced.graph, seen.wrong(self.symptom.run)
        healed_upstream = graph.ancestors(outputs, graph.nodes) - self.spec.nodes
        found = []
        for value in graph.results(self.spec.nodes):
            if value in outputs or not healed_upstream.isdisjoint(graph.readers.get(value, ())):
                found.append(value)
        return found

    def audit(self) -> Audit:
        self.traced.oracle.step("Tracing", 1)
        audit = Audit(self.traced, self.spec.nodes, self.spec.runs)
        self.partial.audits.append(audit)
        self.traced.oracle.step("Auditing")
        return audit

    def wrong_nodes(self, audit: Audit, wrong: Collection[str]) -> list[Candidate]:
        """The audit only nominates: the cut of the nodes must show the symptom."""
        found = list(self._overflows(audit, wrong))
        tried = set(nodes_of(found))
        # A small slice can be wrong in a tensor that seems right, so if nothing plain is found, all nodes are replayed.
        for nominate in (audit.diverging, audit.differing):
            for node in nominate():
                if node not in tried and self._is_nominee(audit, node):
                    tried.add(node)
                    found += self._confirmed(audit, node)
            if found:
                break
        return found

    def _rounding(self, audit: Audit, wrong: Collection[str]) -> list[Candidate]:
        graph = self.traced.graph
        is_all_rounding = audit.shows(wrong) and audit.is_all_sound(wrong)
        stepping = stepping_nodes(graph, self.spec.nodes)
        if stepping and not audit.shows(wrong):
            # Exposing everything switched off the fusions whose rounding differs.
            exposed = {value for node in stepping for value in graph.reads[node] + graph.writes[node]}
            audit = Audit(self.traced, self.spec.nodes, self.spec.runs, exposed)
        if not audit.shows(wrong):
            return []
        amplifiers = amplifiers_in(audit, wrong)
        sources = sources_in(audit, wrong, visible_only=bool(amplifiers)) if is_all_rounding else []
        found = []
        for node in graph.ordered({*amplifiers, *sources}.difference(self.cleared)):
            role: Role = "amplifier" if node in amplifiers else "source"
            values = {value: audit.actual[value] for value in graph.writes[node] if value in audit.actual}
            candidate = Candidate(frozenset([node]), role, "noise", {audit.run: values})
            found.append(replace(candidate, cleared=audit.cleared[node], precise=audit.precise.get(node)))
        return found

    def _bisected(self, wrong: Collection[str]) -> list[Candidate]:
        upstream = list(self.traced.graph.ancestors(wrong, self.spec.nodes))
        is_worth_a_probe = len(upstream) <= (1 - _WORTH_LEAVING_OUT) * len(self.spec.nodes)
        cut = bisect(self.traced, self.spec, self.symptom, [upstream] if is_worth_a_probe else [], self.partial)
        return self._candidates(cut, bisected=True) if cut else []

    def _overflows(self, audit: Audit, wrong: Collection[str]) -> Iterator[Candidate]:
        for nodes in out_of_range(audit, wrong):
            if nodes.issubset(self.cleared):
                continue
            cut = self._cut(nodes)
            if cut.answer == "same" and is_right_in_float32(cut):
                key = group_key_of(self.traced.graph, "overflow", nodes)
                yield Candidate(nodes, "overflow", key, cut.seen.suspect.outputs, cut)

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
        floats = filter(self.traced.holds_floats, graph.reads[node])
        folded_into_it = graph.ordered(graph.ancestors(floats, folding).difference(self.cleared))
        for name in [node, *folded_into_it[-_MOST_FOLDED:]]:
            cut = self._cut([name])
            for candidate in self._candidates(cut, bisected=name != node) if cut.answer == "same" else ():
                if candidate.is_rounding and not candidate.inner_candidates:
                    audit.cleared[node], audit.precise[node] = candidate.cleared, candidate.precise
                    return []
                return [candidate]
        audit.found_right_alone(node)
        return []

    def _cut(self, nodes: Collection[str]) -> CutResult:
        return self.traced.attempt(self.spec.of(nodes), self.symptom)

    def _candidates(self, cut: CutResult, bisected: bool) -> list[Candidate]:
        """What a cut that shows the symptom amounts to: one candidate, or none."""
        graph, nodes, values = self.traced.graph, cut.spec.nodes, cut.seen.suspect.outputs
        if all(node.startswith(PADDING) for node in nodes):
            return []
        if overflows_inside(cut):
            return [Candidate(nodes, "overflow", group_key_of(graph, "overflow", nodes), values, cut, bisected)]
        signature = self.symptom.signature
        key = group_key_of(graph, signature, nodes)
        whole = Candidate(nodes, "fault", key, {} if signature else values, cut, bisected, signature=signature)
        candidate = descend(whole, self.search_body)
        is_explained_by_its_bodies = candidate is not None and (bool(candidate.inner) or candidate.role != "fault")
        if signature or is_explained_by_its_bodies:
            return [candidate] if candidate else []
        # Left is a wrong result of the nodes as a whole. One within the limit was only a reason to look inside them.
        if not self.traced.oracle.compare_at(cut.seen, "slices").wrong():
            return []
        candidate = as_rounding(cut, bisected) or candidate
        return [candidate] if candidate else []


def group_key_of(graph: Graph, symptom: str | None, nodes: Collection[str]) -> tuple[object, ...]:
    """The same for like operators in a like order, with the same symptom."""
    return (symptom, *(kind_of(graph.nodes[node]) for node in graph.ordered(nodes)))


def _is_error(symptom: Symptom) -> bool:
    return symptom.failure is not None and symptom.failure.kind in ("load-error", "run-error")
