"""From one symptom to the nodes that should be healed for it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.twins import kind_of, twins
from bisect_ort.kinds.nodes.bisect import bisect, named_by
from bisect_ort.kinds.nodes.overflow import is_right_in_float32, out_of_range, overflows_inside
from bisect_ort.kinds.nodes.rounding import amplifiers_in, as_rounding, sources_in, stepping_nodes
from bisect_ort.kinds.nodes.rounds import Located
from bisect_ort.kinds.nodes.subgraphs import SearchBody, descend
from bisect_ort.method.audit import Audit
from bisect_ort.method.candidates import Blamed, Candidate, Cleared, WhyCleared, blame_of, blamed_among, nodes_of
from bisect_ort.method.events import Audited
from bisect_ort.method.proof import NothingToExplain, Unexplained
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Observation, Symptom, TracedModel
from bisect_ort.probe.events import Narrowed
from bisect_ort.search.minimal import each_that_shows
from bisect_ort.targets.room import ADVICE_ON_MEMORY

# Searching only the ancestors of the wrong outputs costs a probe, which pays if it leaves out this share.
_WORTH_LEAVING_OUT = 0.3
_MOST_FOLDED = 8
# A trace shows the model's error if its own is within this factor.
_TRACE_SHOWS_WITHIN = 4
_NEEDS_MEMORY = Note(f"No node before that is wrong, so the model may simply need more. {ADVICE_ON_MEMORY}")
_REWORDED = Note("The whole model fails with another message, which takes the nodes that follow as well.")


@dataclass(frozen=True)
class Locator:
    """Its private searches return no candidates where they find none."""

    traced: TracedModel
    # The nodes that are not healed yet, and the runs that the symptom takes.
    spec: CutSpec
    symptom: Symptom
    # Nodes that have failed a proof.
    refuted: Collection[str]
    search_body: SearchBody

    def locate(self, seen: Observation, healed: Sequence[Candidate], model_runs: bool) -> Located:
        repeats = self._repeats_of(healed)
        if repeats:
            return repeats
        if self.symptom.failure is None:
            return self._for_wrong_outputs(seen)
        if self.symptom.failure.stopped:
            return self._for_growth()
        if healed and model_runs:
            # Only healing made it fail: the healed nodes' results may not fit what a wrong value led to.
            return self._wrong_before_failure() or self._for_failure() or Unexplained()
        return self._for_failure() or self._wrong_before_failure() or Unexplained()

    def audit(self) -> Audit:
        oracle = self.traced.oracle
        oracle.step("Tracing", 1)
        audit = Audit(self.traced, self.spec.nodes, self.spec.runs)
        oracle.progress(Audited(audit))
        oracle.step("Auditing")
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

    def _repeats_of(self, healed: Sequence[Candidate]) -> list[Candidate]:
        """Other places where the nodes of a bisected candidate stand in the same way, and show the symptom."""
        graph, patterns = self.traced.graph, {}
        for candidate in healed:
            blame = blame_of(candidate)
            if blame and blame.is_bisected and blame.signature == self.symptom.signature:
                patterns[candidate.group_key] = graph.ordered(blame.cut.spec.nodes)
        found: list[Candidate] = []
        for pattern in patterns.values():
            places = twins(graph, pattern, self.spec.nodes)
            for nodes in each_that_shows(places, lambda some: self._cut(frozenset().union(*some)).answer):
                found += self._candidates(self._cut(nodes), is_bisected=True)
            if found:
                break
        return found

    def _for_failure(self) -> list[Candidate]:
        cut = bisect(self.traced, self.spec, self.symptom, named_by(self.traced, self.spec, self.symptom))
        if cut is None:
            return []
        earlier = self._wrong_inside(cut)
        if earlier:
            return earlier
        core = self._without_reporters(cut)
        found = self._candidates(core, is_bisected=True)
        if core is cut:
            return found
        return [replace(each, notes=(*each.notes, _REWORDED)) if isinstance(each, Blamed) else each for each in found]

    def _wrong_inside(self, failing: CutResult) -> list[Candidate]:
        """A sound node fails too when an earlier one of its cut hands it a wrong shape or index."""
        before = self.traced.graph.ordered(failing.spec.nodes)[:-1]
        if not before or self.symptom.run is None:
            return []
        earlier = replace(self, spec=failing.spec.of(before), symptom=Symptom(self.symptom.run))
        if earlier._cut(before).answer != "same":
            return []
        return self._blamed_for_the_failure(earlier._for_wrong_result(self.traced.graph.results(before)))

    def _wrong_before_failure(self, audit: Audit | None = None) -> list[Candidate]:
        """A wrong value can become a wrong size, which fails too far on for any small cut to hold both."""
        if self.symptom.run is None or not _is_error(self.symptom) or self.traced.oracle.alone:
            return []
        earlier = replace(self, symptom=Symptom(self.symptom.run))
        return self._blamed_for_the_failure(earlier.wrong_nodes(audit or earlier.audit(), ()))

    def _blamed_for_the_failure(self, wrong: list[Candidate]) -> list[Candidate]:
        return [replace(each, signature=self.symptom.signature) for each in blamed_among(wrong)]

    def _for_growth(self) -> Located:
        """A sound node may need more memory than the machine has, so only a wrong value or size is to blame."""
        audit = self.audit()
        found = self._wrong_before_failure(audit)
        if found:
            return found
        stopped = {node: failure.stopped for node, failure in audit.trace.failures.items() if failure.stopped}
        if "size" in stopped.values():
            return self._for_failure() or Unexplained()
        self.traced.oracle.progress(Narrowed(list(stopped)))
        return Unexplained(_NEEDS_MEMORY)

    def _without_reporters(self, cut: CutResult) -> CutResult:
        """Where the first nodes of a set fail by themselves, the later ones only change how the error is told."""
        nodes = self.traced.graph.ordered(cut.spec.nodes)
        if len(nodes) == 1 or not _is_error(cut.symptom):
            return cut
        front = self.traced.attempt(cut.spec.of(nodes[:-1]), cut.symptom)
        own_error = next(filter(_is_error, front.seen.symptoms), None)
        if own_error is None:
            return cut
        core = bisect(self.traced, front.spec, own_error, [])
        return self._without_reporters(core) if core else cut

    def _for_wrong_outputs(self, seen: Observation) -> Located:
        wrong, strictness = self._wrong_results(seen), seen.criterion.strictness
        if strictness == "whole":
            return self._for_wrong_result(wrong) or Unexplained()
        # The outputs pass as whole tensors, so only a wrong node counts.
        audit = self.audit()
        found = self.wrong_nodes(audit, wrong)
        if found:
            return found
        passes_in_each_slice = strictness == "audit"
        if passes_in_each_slice:
            return NothingToExplain()
        trace_shows_it = _TRACE_SHOWS_WITHIN * audit.severity(wrong) >= seen.severity(self.spec.runs[-1])
        if trace_shows_it and audit.is_all_sound(wrong):
            return NothingToExplain()
        return self._bisected(wrong) or Unexplained()

    def _for_wrong_result(self, wrong: Collection[str]) -> list[Candidate]:
        """A node that is wrong by itself comes first, then rounding, and last a fault that the trace hides."""
        audit = self.audit()
        return self.wrong_nodes(audit, wrong) or self._rounding(audit, wrong) or self._bisected(wrong)

    def _wrong_results(self, seen: Observation) -> list[str]:
        """The results of the nodes that are not healed, from which the wrong outputs come."""
        graph, outputs = self.traced.graph, seen.wrong(self.symptom.run)
        healed_upstream = graph.ancestors(outputs, graph.nodes) - self.spec.nodes
        found = []
        for value in graph.results(self.spec.nodes):
            if value in outputs or not healed_upstream.isdisjoint(graph.readers.get(value, ())):
                found.append(value)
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
        found: list[Candidate] = []
        for node in graph.ordered({*amplifiers, *sources}.difference(self.refuted)):
            why: WhyCleared = "amplifier" if node in amplifiers else "source"
            values = {value: audit.actual[value] for value in graph.writes[node] if value in audit.actual}
            excuse, precise = audit.cleared[node], audit.precise.get(node)
            found.append(Cleared(frozenset([node]), why, {audit.run: values}, excuse=excuse, precise=precise))
        return found

    def _bisected(self, wrong: Collection[str]) -> list[Candidate]:
        upstream = list(self.traced.graph.ancestors(wrong, self.spec.nodes))
        is_worth_a_probe = len(upstream) <= (1 - _WORTH_LEAVING_OUT) * len(self.spec.nodes)
        cut = bisect(self.traced, self.spec, self.symptom, [upstream] if is_worth_a_probe else [])
        return self._candidates(cut, is_bisected=True) if cut else []

    def _overflows(self, audit: Audit, wrong: Collection[str]) -> Iterator[Candidate]:
        for nodes in out_of_range(audit, wrong):
            if nodes.issubset(self.refuted):
                continue
            cut = self._cut(nodes)
            if cut.answer == "same" and is_right_in_float32(cut):
                yield _as_overflow(cut, is_bisected=False)

    def _is_nominee(self, audit: Audit, node: str) -> bool:
        if node in self.refuted or audit.own.get(node) is None or audit.is_sound(node):
            return False
        return not audit.inherits_nonfinite(node)

    def _confirmed(self, audit: Audit, node: str) -> list[Candidate]:
        """The nominee, or else a node that folds into it, whose result no trace shows."""
        for name in [node, *self._folded_into(node)]:
            cut = self._cut([name])
            if cut.answer != "same":
                continue
            for candidate in self._candidates(cut, is_bisected=name != node):
                if isinstance(candidate, Cleared) and candidate.is_rounding and not candidate.inside:
                    audit.cleared[node], audit.precise[node] = candidate.excuse, candidate.precise
                    return []
                return [candidate]
        audit.found_right_alone(node)
        return []

    def _folded_into(self, node: str) -> list[str]:
        graph, folded = self.traced.graph, self.traced.known.folded
        folding = {name for name in self.spec.nodes if folded.issuperset(graph.writes[name])}
        floats = filter(self.traced.holds_floats, graph.reads[node])
        return graph.ordered(graph.ancestors(floats, folding).difference(self.refuted))[-_MOST_FOLDED:]

    def _cut(self, nodes: Collection[str]) -> CutResult:
        return self.traced.attempt(self.spec.of(nodes), self.symptom)

    def _candidates(self, cut: CutResult, is_bisected: bool) -> list[Candidate]:
        """What a cut that shows the symptom amounts to: one candidate, or none."""
        nodes, signature = cut.spec.nodes, self.symptom.signature
        if all(node.startswith(PADDING) for node in nodes):
            return []
        if overflows_inside(cut):
            return [_as_overflow(cut, is_bisected)]
        key = group_key_of(self.traced.graph, signature, nodes)
        whole = Blamed(nodes, "fault", cut, key, {} if signature else cut.seen.suspect.outputs, signature, is_bisected)
        candidate = descend(whole, self.search_body)
        found = [candidate] if candidate else []
        is_explained_by_its_bodies = isinstance(candidate, Cleared) or (candidate and candidate.inside.culprits)
        if signature or is_explained_by_its_bodies:
            return found
        # Left is a wrong result of the nodes as a whole. One within the limit was only a reason to look inside them.
        if not self.traced.oracle.compare_at(cut.seen, "slices").wrong():
            return []
        rounding = as_rounding(whole)
        return [rounding] if rounding else found


def group_key_of(graph: Graph, symptom: str | None, nodes: Collection[str]) -> tuple[object, ...]:
    """The same for like operators in a like order, with the same symptom."""
    return (symptom, *(kind_of(graph.nodes[node]) for node in graph.ordered(nodes)))


def _as_overflow(cut: CutResult, is_bisected: bool) -> Blamed:
    key = group_key_of(cut.traced.graph, "overflow", cut.spec.nodes)
    return Blamed(cut.spec.nodes, "overflow", cut, key, cut.seen.suspect.outputs, is_bisected=is_bisected)


def _is_error(symptom: Symptom) -> bool:
    return symptom.kind in ("load-error", "run-error")
