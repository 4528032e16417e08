"""The regions that pair two models, as the parts that the search and the proof work on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import inf

from onnx import ValueInfoProto

from bisect_ort.graph.labels import Labels
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Candidate, Change, Culprit, Healed, Parts, Role
from bisect_ort.method.rounding import rounding_moves_as_far
from bisect_ort.method.run_history import runs_needed, worst_runs
from bisect_ort.notes import Note
from bisect_ort.parts.regions.align import Aligner
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.blame import Blame, blame
from bisect_ort.parts.regions.changes import ChangeReader, RegionChange
from bisect_ort.parts.regions.conversions import Conversions
from bisect_ort.parts.regions.forced_trace import ForcedTrace
from bisect_ort.parts.regions.given_values import with_given_values
from bisect_ort.parts.regions.pairing import Region, adjoining
from bisect_ort.parts.regions.ranking import MOST_RANKED, effects, harm_of
from bisect_ort.parts.regions.splice import Splicer
from bisect_ort.parts.regions.unhealed_reasons import by_chance, unhealed
from bisect_ort.probe import (
    CutResult,
    CutSpec,
    Observation,
    Ports,
    Problem,
    RunValues,
    Session,
    Symptom,
    TracedModel,
)
from bisect_ort.probe.metric import held_back
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Target

# Past this many regions, the set that heals is no longer thinned one region at a time.
MOST_THINNED = 64
_MOST_FIRSTS, _MOST_COMBINED, _MOST_RUNS = 3, 8, 4
_BY_ITSELF = "Run the rewritten model by itself, without --suspect-model, to examine the runtime."
_STALE = Note(
    "The symptom goes once the shapes and types that the rewritten model declares inside (value_info) "
    "and its unused nodes are left out. Those are the likely cause, unless the symptom comes and goes."
)
_MISRUN = Note(f"By onnx.reference, the rewrite of these nodes is right, and the runtime wrong. {_BY_ITSELF}")
_BROKEN = Note("Its error is far beyond what the steps of its integers explain, so this is no loss of precision.")
_UNMEASURED = Note("Restoring these nodes heals the model, but their results could not be traced and compared.")
_HIDDEN = Note(f"The symptom goes when inner tensors are exposed, which stops optimizations. {_BY_ITSELF}")


@dataclass
class RegionParts(Parts):
    """`found` gives the regions of each candidate, and `blamed` why each region is among them.

    `effects` is the error that each narrow region causes by itself. `best` are the fewest regions so far that were seen
    to heal every run. The search `is_blind` if the samples that were held back had no part in it.
    """

    partial: PartialResult
    own_labels: Labels
    on_cpu: Callable[[], Target]
    best: tuple[Sequence[Region], Observation] | None = None
    is_blind: bool = False
    alignment: Alignment | None = None
    effects: dict[Region, float] = field(default_factory=dict)
    found: dict[Candidate, list[Region]] = field(default_factory=dict)
    blamed: dict[Region, tuple[Blame, Alignment]] = field(default_factory=dict)

    @property
    def ports(self) -> Ports:
        assert self.problem.suspect.ports
        return self.problem.suspect.ports

    def locate_one(
        self, symptom: Symptom, seen: Observation, healed: Sequence[Candidate], cleared: Collection[str]
    ) -> list[Candidate] | None:
        """One search serves every symptom, since it heals all runs at once."""
        if self.alignment:
            return None
        only_in_a_slice, run = seen.criterion.strictness != "whole", symptom.run or 0
        if only_in_a_slice and rounding_moves_as_far(
            self.oracle, unrolled(self.oracle, self.problem, [run]), seen, run
        ):
            return []
        graphs = self.ports.original, self.ports.rewritten
        lost = Conversions(*graphs).formats
        if lost and not Conversions(*graphs[::-1]).formats:
            sentence = "Only the original computes in {formats}, so it may be the less exact one. Swap the two models."
            self.partial.reason = Note(sentence, formats=" and ".join(sorted(lost)))
            return None
        alignment = self._aligned()
        needed = self._fewest_that_heal(alignment)
        self._blame(alignment, needed)
        doubt = self._doubt(alignment) if needed else None
        if doubt:
            self.partial.reason = doubt
        return self._candidates(alignment) if needed and not doubt else None

    def heal(
        self, candidates: Sequence[Candidate], values: RunValues | None = None, change: Change | None = None
    ) -> Healed:
        if not candidates:
            seen = self.oracle.observe(self.problem)
            return Healed(seen, seen.suspect.outputs)
        names = {name for feed in (values or {}).values() for name in feed}
        makers = {self.ports.rewritten.producer.get(name) for name in names}
        restored = self.regions_of(each for each in candidates if makers.isdisjoint(self._own_nodes(self.found[each])))
        problem = self.mixed(restored)
        if values:
            problem = with_given_values(problem, {run: feed for run, feed in values.items() if feed.keys() == names})
        seen = self._observe(change(problem) if change else problem, restored)
        return Healed(seen, seen.suspect.outputs)

    def values_in_place(self, candidates: Sequence[Candidate], healed: Sequence[Candidate]) -> RunValues:
        return self._values_of(self.regions_of(candidates), self.regions_of(healed))

    def harm(self) -> dict[Region, float]:
        """What each region adds to the error of the outputs, as far as a ranking tells."""
        alignment, reference = self.alignment or self._aligned(), self.problem.reference
        if alignment.pairing.conversions.formats and not self.effects:
            self.oracle.step("Ranking")
            errors = self._errors(alignment)
            erring = sorted(filter(errors.__getitem__, errors), key=errors.__getitem__, reverse=True)
            cpu = reference if reference.runtime.provider == CPU.name else self.on_cpu()
            self.effects = effects(alignment, erring[:MOST_RANKED], cpu)
        return harm_of(alignment, self.effects)

    def is_narrow(self, region: Region) -> bool:
        return bool(self.alignment and self.alignment.pairing.formats(region))

    def regions_behind(self, culprit: Culprit) -> list[list[Region]]:
        """Its own, and then those of each repeat."""
        (first,) = (candidate for candidate in self.found if candidate.cut is culprit.cut)
        alike = (each for each in self.found if each.group_key == first.group_key and each is not first)
        return [self.found[each] for each in (first, *alike)]

    def change_in(self, regions: Sequence[Region]) -> RegionChange:
        return ChangeReader(self.blamed[regions[0]][1], self.partial.loaded.labels, self.own_labels).read(regions)

    def _aligned(self) -> Alignment:
        self.oracle.step("Pairing")
        self.alignment = Aligner(self.traced, self.ports).align()
        return self.alignment

    def regions_of(self, candidates: Iterable[Candidate]) -> list[Region]:
        return [region for candidate in candidates for region in self.found[candidate]]

    def mixed(self, restored: Collection[Region]) -> Problem:
        """The suspect runs the rewritten model with these regions as in the original."""
        return self.problem.with_suspect(graph=self._splicer.restoring(restored))

    @cached_property
    def _splicer(self) -> Splicer:
        assert self.alignment
        return Splicer(self.alignment, self.ports)

    def _observe(self, mixed: Problem, restored: Collection[Region]) -> Observation:
        """A probe is logged with the nodes that were restored, since the others have no place in the original."""
        probes = len(self.oracle.log)
        seen = self.oracle.observe(mixed, expected=self.oracle.expected(self.problem))
        for entry in self.oracle.log[probes:]:
            entry.nodes = [node for region in restored for node in region.original]
        return seen

    def _with_restored(self, restored: Collection[Region]) -> Observation:
        return self._observe(self.mixed(restored), restored)

    def _fewest_that_heal(self, alignment: Alignment) -> list[Region]:
        """In the order of the original. If there are none, `partial` gets the reason."""

        pairing, regions = alignment.pairing, self._least_suspect_first(alignment)
        samples = len(self.partial.confirmed.inputs.samples) if self.partial.confirmed else 0
        searched = self.problem.runs.keys() - held_back(samples)
        few = searched
        if samples and not self.problem.criterion.tolerance.metric:
            few = worst_runs(self.problem.only(searched), self.oracle.observe(self.problem))
        self.is_blind = True

        def heals(regions: Sequence[Region]) -> Answer:
            """The worst few samples turn most sets down."""
            if len(few) < len(self.problem.runs) and self._observe(self.mixed(regions).only(few), regions).symptoms:
                return "gone"
            seen = self._with_restored(regions)
            if not seen.symptoms and (self.best is None or len(regions) < len(self.best[0])):
                self.best = regions, seen
            if (
                seen.symptoms
                and not self.oracle.compare(seen.reference, seen.suspect.only(searched), seen.criterion).symptoms
            ):
                self.is_blind = False
            return "gone" if seen.symptoms else "same"

        self.oracle.step("Restoring")
        if heals([]) == "same":
            self.partial.reason = _STALE
            return []
        if heals(regions) != "same":
            unchanged = self.oracle.observe(self.problem.of(self.problem.graph))
            labels = self.partial.loaded.labels
            self.partial.reason = unhealed(alignment, self.ports, self._with_restored(regions), unchanged, labels)
            return []
        wrong = [
            region
            for region in pairing.regions
            if alignment.miswiring(region) or (alignment.is_wrong(region) and not pairing.formats(region))
        ]
        firsts = [wrong[:count] for count in range(1, min(len(wrong), _MOST_FIRSTS) + 1)]
        needed = minimal(regions, heals, firsts, MOST_THINNED)
        # Changes that undo each other, as a scale moved to another layer does, heal together or both left alone.
        for two in combinations([region for region in wrong if region in needed][:_MOST_COMBINED], 2):
            rest = [region for region in needed if region not in two]
            if len(rest) == len(needed) - 2 and heals(rest) == "same":
                needed = rest
        return [region for region in pairing.regions if region in needed]

    def _least_suspect_first(self, alignment: Alignment) -> list[Region]:
        harm, errors = self.harm(), self._errors(alignment)
        return sorted(
            harm, key=lambda region: (harm[region] if alignment.pairing.conversions.formats else 0, errors[region])
        )

    def _errors(self, alignment: Alignment) -> dict[Region, float]:
        return {region: own.severity if (own := alignment.own(region)) else inf for region in alignment.pairing.regions}

    def _blame(self, alignment: Alignment, needed: list[Region]) -> None:
        """A region that is right in the traced run is traced again in a run that needs it."""
        unexplained, runs_traced = needed, set(alignment.traced.runs)
        while unexplained:
            reader = ChangeReader(alignment, self.partial.loaded.labels, self.own_labels)
            for region in unexplained:
                self.blamed[region] = blame(alignment, region, reader.read([region])), alignment
            unexplained = self._blamed_as("rounded")
            explained = [region for region in needed if region not in unexplained]
            left = self._with_restored(explained).symptoms if unexplained else ()
            runs = [symptom.run for symptom in left if symptom.run is not None and symptom.run not in runs_traced]
            if not runs or len(runs_traced) == _MOST_RUNS:
                return
            runs_traced.add(runs[0])
            traced = TracedModel(self.oracle, unrolled(self.oracle, self.problem.of(self.problem.graph), runs[:1]))
            alignment = ForcedTrace(traced, self.ports, alignment.pairing.conversions).alignment(alignment.pairing)

    def _blamed_as(self, *kinds: Blame) -> list[Region]:
        return [region for region, (kind, _) in self.blamed.items() if kind in kinds]

    def _doubt(self, alignment: Alignment) -> Note | None:
        """Why the regions that heal the model can't be blamed, if they can't."""
        is_explained = bool(self._blamed_as("changed", "broken", "narrowed"))
        doubtful = self._blamed_as("misrun") or self._blamed_as("random") or self._blamed_as("unmeasured")
        doubtful = doubtful or ([] if is_explained else self._blamed_as("reshaped"))
        nodes = self.partial.narrowed = [node for region in doubtful or self.blamed for node in region.original]
        if self._blamed_as("misrun"):
            return _MISRUN
        if self._blamed_as("random"):
            return by_chance(random_nodes(self.traced, nodes), self.partial.loaded.labels)
        if doubtful:
            return _UNMEASURED
        return None if is_explained or alignment.shows_wrong_outputs else _HIDDEN

    def _candidates(self, alignment: Alignment) -> list[Candidate]:
        for regions in adjoining(self._blamed_as("changed")):
            self._add("fault", regions, self.change_in(regions).original)
        for regions in adjoining(self._blamed_as("broken")):
            self._add("fault", regions, alignment.arithmetic(regions), (_BROKEN,))
        narrowed, others = self._blamed_as("narrowed"), self._blamed_as("reshaped", "rounded")
        if narrowed:
            self._add("precision", narrowed, alignment.arithmetic(narrowed))
        if others:
            self._add("follower" if self.found else "source", others, [n for each in others for n in each.original])
        return list(self.found)

    def _add(self, role: Role, regions: list[Region], nodes: Iterable[str], notes: tuple[Note, ...] = ()) -> None:
        """The cut of some regions is the whole model with all others restored."""
        candidate = Candidate(frozenset(nodes), "follower", tuple(regions), notes=notes)
        others = [region for region in self.blamed if region not in regions]
        alignment = self.blamed[regions[0]][1]
        # A mixed model lacks the declarations, and so may fail in other words.
        problem = self.problem if not others and any(map(alignment.miswiring, regions)) else self.mixed(others)
        symptoms = self._observe(problem, others).symptoms if role != "follower" else ()
        if symptoms:
            traced = alignment.traced
            symptom = next((each for each in symptoms if each.run in traced.runs), symptoms[0])
            spec = CutSpec(candidate.nodes, runs_needed(self.oracle, problem, symptom))
            problem = problem.only(spec.runs)
            cut = CutResult(traced, spec, problem, self.oracle.observe(problem, symptom), symptom)
            values = {} if symptom.failure else self._values_of(regions, others)
            # Nodes that fail alike for one reason, such as a missing kernel, are told as one.
            own = alignment.failure(regions[0]) if role == "fault" else None
            key = own.signature(self.oracle.names) if own and own.missing_operator else candidate.group_key
            candidate = replace(
                candidate, role=role, group_key=key, values=values, cut=cut, signature=symptom.signature
            )
        self.found[candidate] = regions

    def _own_nodes(self, regions: Collection[Region]) -> set[str]:
        """Of the rewritten model, with the conversions of their results."""
        assert self.alignment
        converting = (self.alignment.pairing.conversions.nodes_after(root) for each in regions for root in each.made)
        return {node for region in regions for node in region.rewritten}.union(*converting)

    def _values_of(self, regions: Collection[Region], restored: Collection[Region]) -> RunValues:
        """What these regions hand on to the rest of the mixed model."""
        if self.problem.session.loop:
            # Feeding that in would reset the state.
            return {}
        graph = self.mixed(restored).suspect.graph
        results = graph.results(self._own_nodes(regions) & graph.nodes.keys())
        outputs = [ValueInfoProto(name=value) for value in results if value not in graph.outputs]
        exposing = graph.rebuilt(
            list(graph.nodes.values()), graph.declared_inputs, [*graph.proto.graph.output, *outputs]
        )
        feeds = {run: self.ports.feed(self.oracle.store, feed) for run, feed in self.problem.runs.items()}
        computed = self.oracle.run(self.problem.suspect.of(exposing), Session(feeds)).outputs if results else {}
        return {run: {name: values[name] for name in results if name in values} for run, values in computed.items()}
