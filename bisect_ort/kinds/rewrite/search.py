"""The search between two models: pair them, restore the fewest regions that heal, and ask why each was needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.kinds.rewrite.align import Aligner
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.blame import Blame, blame
from bisect_ort.kinds.rewrite.bodies import PairedBody, Place, holders, paired_bodies
from bisect_ort.kinds.rewrite.changes import ChangeReader, RegionChange, fused_among
from bisect_ort.kinds.rewrite.fewest import Trials
from bisect_ort.kinds.rewrite.forced_trace import ForcedTrace
from bisect_ort.kinds.rewrite.healer import RegionHealer
from bisect_ort.kinds.rewrite.pairing import Region, adjoining
from bisect_ort.kinds.rewrite.ranking import Ranking, least_suspect_first
from bisect_ort.kinds.rewrite.reasons import HIDDEN, STALE, UNMEASURED, by_chance, unhealed
from bisect_ort.method.candidates import Blamed, Candidate, Charge, Cleared, Culprit, blamed_among, nodes_of
from bisect_ort.method.effects import effect
from bisect_ort.method.events import Confirmed
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.loops import unrolled
from bisect_ort.method.proof import Proof, Unexplained
from bisect_ort.method.prove import prove
from bisect_ort.method.run_history import runs_needed
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Observation, Oracle, Problem, TracedModel
from bisect_ort.probe.events import Narrowed, Suspected
from bisect_ort.probe.metric import held_back
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.target import Target

# Past this many regions, the set that heals is no longer thinned one region at a time.
MOST_THINNED = 64
_MOST_FIRSTS, _MOST_COMBINED, _MOST_RUNS = 3, 8, 4
_AT_FAULT: tuple[Blame, ...] = ("changed", "broken", "narrowed", "misrun")
_BROKEN = Note("Its error is far beyond what the steps of its integers explain, so this is no loss of precision.")


def original_traced(oracle: Oracle, problem: Problem, run: int) -> TracedModel:
    return TracedModel(oracle, unrolled(oracle, problem.of(problem.graph), [run]))


def run_to_trace(confirmed: Confirmed) -> int:
    """The first with a symptom, unless it is held back."""
    hidden = held_back(len(confirmed.inputs.samples))
    for symptom in confirmed.seen.symptoms:
        if symptom.run is not None and symptom.run not in hidden:
            return symptom.run
    return min(confirmed.seen.reference.outputs)


def aligned(oracle: Oracle, problem: Problem, run: int) -> Alignment:
    assert problem.suspect.ports
    oracle.step("Pairing")
    return Aligner(original_traced(oracle, problem, run), problem.suspect.ports).align()


class RegionSearch:
    """It pairs and ranks when it is made. `own_labels` are those of the rewritten model."""

    def __init__(self, oracle: Oracle, confirmed: Confirmed, own_labels: Labels, on_cpu: Callable[[], Target]) -> None:
        self.oracle, self.problem = oracle, confirmed.problem
        self.labels, self.own_labels = confirmed.loaded.labels, own_labels
        self.alignment = aligned(oracle, self.problem, run_to_trace(confirmed))
        self._on_cpu = on_cpu
        # The first is that of the model, and the others are those of the bodies that were looked into.
        self.rankings = [Ranking.of(self.alignment, on_cpu)]
        # For every region at any depth, the first alignment of the graph that it lies in.
        self.homes = dict.fromkeys(self.alignment.pairing.regions, self.alignment)
        self._bodies: dict[Place, PairedBody] = {}
        self.healer = RegionHealer(self.problem, self.alignment.traced, self.alignment)
        self.trials = Trials[Region](oracle, confirmed, self.healer.with_restored, self._cost)
        # Why each region had to be restored, and the run in which that was seen.
        self.blames: dict[Region, Blame] = {}
        self.alignments: dict[Region, Alignment] = {}

    def run(self) -> Proof | Unexplained:
        self.oracle.step("Restoring")
        regions = least_suspect_first(self.rankings)
        if self.trials.heals([]) == "same":
            return Unexplained(STALE)
        if self.trials.heals(regions) != "same":
            return Unexplained(self._why_nothing_heals(regions))
        needed = self._fewest_that_heal(regions)
        self._blame(self._with_bodies_opened(needed, []))
        doubt = self._doubt()
        if doubt:
            return Unexplained(doubt)
        return self._proven(self._candidates())

    def blamed_as(self, *kinds: Blame) -> list[Region]:
        return [region for region, kind in self.blames.items() if kind in kinds]

    def change_in(self, regions: Sequence[Region]) -> RegionChange:
        return ChangeReader(self.alignments[regions[0]], self.labels, self.own_labels).read(regions)

    def regions_behind(self, culprit: Culprit) -> list[list[Region]]:
        """Its own, and then those of each repeat."""
        regions = self.healer.regions
        (first,) = (each for each in regions if isinstance(each, Blamed) and each.cut is culprit.cut)
        repeats = [each for each in regions if each.group_key == first.group_key and each is not first]
        return [regions[each] for each in (first, *repeats)]

    def arithmetic(self, regions: Iterable[Region]) -> list[str]:
        """The original's nodes in these regions that a format can make less precise."""
        return [node for some in self._by_graph(regions) for node in self.homes[some[0]].arithmetic(some)]

    def _by_graph(self, regions: Iterable[Region]) -> list[list[Region]]:
        found: dict[Graph, list[Region]] = {}
        for region in regions:
            found.setdefault(self.homes[region].pairing.original, []).append(region)
        return list(found.values())

    def _holds_bodies(self, region: Region) -> bool:
        return bool(holders(self.homes[region].pairing.original, region.original))

    def _cost(self, regions: Sequence[Region]) -> tuple[int, int]:
        return sum(map(self._holds_bodies, regions)), len(regions)

    def _why_nothing_heals(self, regions: list[Region]) -> Note:
        original_on_suspect = self.oracle.observe(self.problem.of(self.problem.graph))
        restored = self.healer.with_restored(regions)
        return unhealed(self.alignment, self.healer.ports, restored, original_on_suspect, self.labels)

    def _fewest_that_heal(self, regions: list[Region], others: Sequence[Region] = ()) -> list[Region]:
        """With the `others` restored too. In the order of the original."""
        in_order = [region for region in self.homes if region in regions]

        def heals(some: Sequence[Region]) -> Answer:
            return self.trials.heals([*others, *some])

        wrong = list(filter(self._is_plainly_wrong, in_order))
        guesses = [wrong[:count] for count in range(1, min(len(wrong), _MOST_FIRSTS) + 1)]
        needed = minimal(regions, heals, guesses, MOST_THINNED)
        # Changes that undo each other, as a scale moved to another layer does, heal together or both left alone.
        for two in combinations([region for region in wrong if region in needed][:_MOST_COMBINED], 2):
            rest = [region for region in needed if region not in two]
            if len(rest) == len(needed) - 2 and heals(rest) == "same":
                needed = rest
        return [region for region in in_order if region in needed]

    def _is_plainly_wrong(self, region: Region) -> bool:
        alignment = self.homes[region]
        if alignment.miswiring(region):
            return True
        return alignment.is_wrong(region) and not alignment.pairing.formats(region)

    def _with_bodies_opened(self, needed: list[Region], others: list[Region]) -> list[Region]:
        """An If, Loop or Scan gives way to regions inside it, where those heal as well and are shown to be at fault."""
        for region in list(filter(self._holds_bodies, needed)):
            at = needed.index(region)
            before, after = needed[:at], needed[at + 1 :]
            needed = [*before, *(self._inside(region, [*others, *before, *after]) or [region]), *after]
        return needed

    def _inside(self, region: Region, others: list[Region]) -> list[Region]:
        """The fewest regions of its bodies that can stand for it, each with its blame. Empty if there are none."""
        rankings = [Ranking.of(body.alignment, self._on_cpu) for body in self._bodies_that_heal(region, others)]
        if not rankings:
            return []
        self.oracle.step("Restoring")
        needed = self._fewest_that_heal(least_suspect_first(rankings), others)
        blames = {}
        for inner in needed:
            self.alignments[inner] = self.homes[inner]
            blames[inner] = blame(self.homes[inner], inner, self.change_in([inner]))
        found = set(blames.values())
        if found.isdisjoint(_AT_FAULT) or not found.issubset([*_AT_FAULT, "reshaped", "rounded"]):
            return []
        self.rankings += rankings
        needed = self._with_bodies_opened(needed, others)
        self.blames |= {inner: blames[inner] for inner in needed if inner in blames}
        return needed

    def _bodies_that_heal(self, region: Region, others: list[Region]) -> list[PairedBody]:
        """Empty if restoring all of them leaves a symptom. A branch is paired in a run that takes it."""
        alignment: Alignment | None = self.homes[region]
        bodies, runs_traced = list[PairedBody](), set(self.alignment.traced.runs)
        while alignment:
            for body in paired_bodies(alignment, region, self._bodies):
                self._bodies[body.place] = body
                self.homes |= dict.fromkeys(body.alignment.pairing.regions, body.alignment)
                self.healer.splicer.add(body)
                bodies.append(body)
            inner = [each for body in bodies for each in body.alignment.pairing.regions]
            seen = self.healer.with_restored([*others, *inner])
            if not seen.symptoms:
                return bodies
            alignment = self._traced_again(seen, runs_traced) if self.homes[region] is self.alignment else None
        return []

    def _traced_again(self, seen: Observation, runs_traced: set[int]) -> Alignment | None:
        """In one more of the runs that have a symptom, which is added to `runs_traced`."""
        runs = [each.run for each in seen.symptoms if each.run is not None and each.run not in runs_traced]
        if not runs or len(runs_traced) == _MOST_RUNS:
            return None
        runs_traced.add(runs[0])
        traced, pairing = original_traced(self.oracle, self.problem, runs[0]), self.alignment.pairing
        return ForcedTrace(traced, self.healer.ports, pairing.conversions).alignment(pairing)

    def _blame(self, needed: list[Region]) -> None:
        """A region that is right in the traced run is traced again in a run that needs it."""
        alignment: Alignment | None = self.alignment
        open_regions = [region for region in needed if region not in self.blames]
        runs_traced = set(self.alignment.traced.runs)
        while alignment:
            reader = ChangeReader(alignment, self.labels, self.own_labels)
            for region in open_regions:
                self.blames[region] = blame(alignment, region, reader.read([region]))
                self.alignments[region] = alignment
            open_regions = [region for region in open_regions if self.blames[region] == "rounded"]
            if not open_regions:
                return
            seen = self.healer.with_restored([region for region in needed if region not in open_regions])
            alignment = self._traced_again(seen, runs_traced)

    def _doubt(self) -> Note | None:
        """Why the regions that heal the model can't be blamed, if they can't."""
        is_explained = bool(self.blamed_as(*_AT_FAULT))
        if self.blamed_as("random"):
            regions = self.blamed_as("random")
            doubt = by_chance(random_nodes(self.alignment.traced, _original_nodes(regions)), self.labels)
        elif self.blamed_as("unmeasured"):
            regions, doubt = self.blamed_as("unmeasured"), UNMEASURED
        elif self.blamed_as("reshaped") and not is_explained:
            regions, doubt = self.blamed_as("reshaped"), UNMEASURED
        elif not (is_explained or self.alignment.shows_wrong_outputs):
            regions, doubt = list(self.blames), HIDDEN
        else:
            return None
        self.oracle.progress(Narrowed(_original_nodes(regions)))
        return doubt

    def _candidates(self) -> list[Candidate]:
        for regions in adjoining(self.blamed_as("changed")):
            if self._are_one_fusion(regions):
                self._add_repeats(regions)
            else:
                self._add(regions, self.change_in(regions).original, "fault")
        for regions in adjoining(self.blamed_as("broken")):
            self._add(regions, self.arithmetic(regions), "fault", (_BROKEN,))
        for region in self.blamed_as("misrun"):
            self._add([region], self.arithmetic([region]), "fault")
        for regions in self._by_graph(self.blamed_as("narrowed")):
            self._add(regions, self.arithmetic(regions), "precision")
        others = self.blamed_as("reshaped", "rounded")
        if others:
            self._add_innocent(others)
        return list(self.healer.regions)

    def _add(self, regions: list[Region], nodes: Iterable[str], charge: Charge, notes: tuple[Note, ...] = ()) -> None:
        blamed = self._blamed(regions, frozenset(nodes), charge)
        candidate = replace(blamed, notes=notes) if blamed else Cleared(frozenset(nodes), "follower")
        self.healer.regions[candidate] = regions

    def _are_one_fusion(self, regions: list[Region]) -> bool:
        """In several places that share some nodes, as the attention layers of a transformer share its mask."""
        pairing, forms = self.homes[regions[0]].pairing, set()
        for region in regions:
            change = self.change_in([region])
            if change.edits or not fused_among(pairing, change.original, change.rewritten):
                return False
            theirs = tuple(pairing.original.nodes[node].op_type for node in change.original)
            forms.add((theirs, tuple(pairing.rewritten.nodes[node].op_type for node in change.rewritten)))
        return len(forms) == 1

    def _add_repeats(self, regions: list[Region]) -> None:
        """The nodes that they share are named with the first."""
        named: set[str] = set()
        for region in regions:
            nodes = frozenset(self.change_in([region]).original) - named
            named |= nodes
            blamed = self._blamed([region], nodes, "fault")
            candidate = replace(blamed, group_key=tuple(regions)) if blamed else Cleared(nodes, "follower")
            self.healer.regions[candidate] = [region]

    def _add_innocent(self, regions: list[Region]) -> None:
        """They follow the others, or are the source of noise if there are none."""
        nodes = frozenset(_original_nodes(regions))
        shown = None if self.healer.regions else self._blamed(regions, nodes, "precision")
        candidate = Cleared(nodes, "source", shown.values, was=shown) if shown else Cleared(nodes, "follower")
        self.healer.regions[candidate] = regions

    def _blamed(self, regions: list[Region], nodes: frozenset[str], charge: Charge) -> Blamed | None:
        """The cut of some regions is the whole model with all others restored. None if that shows no symptom."""
        healer, alignment = self.healer, self.alignments[regions[0]]
        others = [region for region in self.blames if region not in regions]
        # A mixed model lacks the declarations, and so may fail in other words.
        is_only_miswired = not others and any(map(alignment.miswiring, regions))
        problem = self.problem if is_only_miswired else healer.mixed(others)
        symptoms = healer.observe(problem, others).symptoms
        if not symptoms:
            return None
        symptom = next((each for each in symptoms if each.run in alignment.traced.runs), symptoms[0])
        spec = CutSpec(nodes, runs_needed(self.oracle, problem, symptom))
        problem = problem.only(spec.runs)
        cut = CutResult(alignment.traced, spec, problem, self.oracle.observe(problem, symptom), symptom)
        values = {} if symptom.failure else healer.results_of(regions, others)
        # Nodes that fail alike for one reason, such as a missing kernel, are told as one.
        failure = alignment.failure(regions[0]) if charge == "fault" else None
        key = failure.signature(self.oracle.names) if failure and failure.missing_operator else tuple(regions)
        return Blamed(nodes, charge, cut, key, values, symptom.signature)

    def _proven(self, candidates: list[Candidate]) -> Proof:
        """Those that fail their proof are put back, and the others proven again."""
        self.oracle.progress(Suspected(nodes_of(blamed_among(candidates))))
        self.oracle.step("Healing", 1)
        self.healer.heal(candidates)
        proof = prove(self.healer, candidates, "slices")
        while proof.refuted:
            self.oracle.progress(Narrowed(nodes_of(proof.refuted)))
            garbage = [each for each in blamed_among(proof.refuted) if _is_garbage(proof, each)]
            retried = list(map(self._wrong_in_place, garbage))
            again = prove(self.healer, [*retried, *proof.without(proof.refuted)], "slices")
            proof = replace(again, harmless=proof.harmless + again.harmless)
        return proof

    def _wrong_in_place(self, candidate: Blamed) -> Blamed:
        retried = replace(candidate, is_wrong_in_place=True)
        self.healer.regions[retried] = self.healer.regions.pop(candidate)
        return retried


def _is_garbage(proof: Proof, refuted: Blamed) -> bool:
    """Do its own results break the healed model, only not in the way that the model is broken?"""
    if refuted.charge != "fault" or refuted.is_wrong_in_place or not (refuted.values and proof.complete):
        return False
    control = proof.control([refuted])
    return control is not None and effect(proof.oracle, control, proof.healed.seen, "whole") == "same"


def _original_nodes(regions: Iterable[Region]) -> list[str]:
    return [node for region in regions for node in region.original]
