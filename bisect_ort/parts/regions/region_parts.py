"""The method for two models: pair them, measure each region, and find the fewest to restore."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import inf
from typing import Literal, TypeAlias

from bisect_ort.method.confirm import Confirmed
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.method.rounding import rounding_moves_as_far
from bisect_ort.method.steps import Examination
from bisect_ort.method.verdict import Evidence, Reason
from bisect_ort.parts.regions.align import Aligner
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.blame import Blame, blame
from bisect_ort.parts.regions.changes import ChangeReader
from bisect_ort.parts.regions.conversions import Conversions
from bisect_ort.parts.regions.forced_trace import ForcedTrace
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.parts.regions.ranking import MOST_RANKED, effects
from bisect_ort.parts.regions.splice import Splicer
from bisect_ort.parts.regions.unhealed_reasons import by_chance, unhealed
from bisect_ort.probe.criterion import Criterion
from bisect_ort.probe.limits import coarsest
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.ports import Counterpart
from bisect_ort.probe.problem import Observation, Problem
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.search import Answer, Ask
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.providers import CPU
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.inputs import Inputs

# Past this many regions, the set that heals is no longer thinned one region at a time.
MOST_THINNED = 64
_MOST_FIRSTS, _MOST_COMBINED, _MOST_RUNS = 3, 8, 4
_BY_ITSELF = "Run the rewritten model by itself, without --suspect-model, to examine the runtime."
_Found: TypeAlias = Literal["culprits", "rounding"] | None


@dataclass
class Cure:
    """With all these regions restored, the model is `mixed`, and is `seen` to agree.

    Each changed region has the run that shows its change.
    """

    changed: dict[Region, Alignment]
    narrowed: list[Region]
    reshaped: list[Region]
    rounded: list[Region]
    mixed: Counterpart
    seen: Observation


@dataclass(kw_only=True)
class RewriteExamination(Examination):
    rewritten: LoadedModel
    alignment: Alignment | None = None
    effects: dict[Region, float] = field(default_factory=dict)
    cure: Cure | None = None

    def confirm(self, attempts: Iterable[Inputs]) -> Confirmed:
        graph, original = self.rewritten.graph, self.loaded.graph
        formats = Conversions(graph, original).formats
        other = Counterpart.of(graph, original, narrow=bool(formats))
        precision = coarsest([self.blank.precision, "float16" if formats else "float32"])
        criterion = Criterion.of_model(original, self.blank.criterion.tolerance, precision, rewritten=True)
        self.blank = replace(self.blank, criterion=criterion, counterpart=other)
        confirmed = super().confirm(attempts)
        runtime, placement = self.blank.suspect.runtime, self.notebook.placement
        self.notebook.placement = {}
        if left := sum(provider != runtime.provider for node, provider in placement.items() if node in graph.nodes):
            self.notebook.warn(f"{runtime.label} left {left} nodes of the rewritten model to another provider.")
        if "float16" in formats and runtime.provider == CPU.name:
            self.notebook.warn(
                "The CPU computes chains of float16 nodes in float32, which hides overflow. "
                "Name the provider that you ship on with --suspect."
            )
        for own, name in (*other.inputs.items(), *other.outputs.items()):
            if own != name:
                self.notebook.warn(f"By its position, {own} of the rewritten model was taken to be {name}.")
        if lacking := [name for name in original.outputs if name not in other.outputs.values()]:
            self.notebook.warn(f"Not compared, since the rewritten model lacks them: {', '.join(lacking)}.")
        return confirmed

    def search(self, confirmed: Confirmed, untouched: Evidence) -> Evidence:
        if not (untouched.failed or untouched.beyond_limit) and self._is_rounding(confirmed):
            return untouched
        found = self._search(confirmed)
        return replace(untouched, culprits=found == "culprits", rounding=found == "rounding", complete=bool(found))

    def _is_rounding(self, confirmed: Confirmed) -> bool:
        runs = (symptom.run for symptom in confirmed.seen.symptoms if symptom.run is not None)
        return all(rounding_moves_as_far(self.oracle, confirmed.problem, confirmed.seen, run) for run in runs)

    def _search(self, confirmed: Confirmed) -> _Found:
        graphs = self.loaded.graph, self.rewritten.graph
        if (lost := Conversions(*graphs).formats) and not Conversions(*graphs[::-1]).formats:
            self.reason = (
                f"Only the original computes in {' and '.join(sorted(lost))}, so it may be the less exact one. "
                "Swap the two models."
            )
            return None
        problem = self._inlined(confirmed.problem)
        assert problem.counterpart
        self.oracle.step("Pairing")
        run = confirmed.seen.symptoms[0].run
        traced = self._traced(problem, min(confirmed.seen.reference.outputs) if run is None else run)
        self.alignment = Aligner(traced, problem.counterpart).align()
        alignment, splicer = self.alignment, Splicer(self.alignment, problem.counterpart)

        def mixed(regions: Collection[Region]) -> Counterpart:
            assert problem.counterpart
            return replace(problem.counterpart, graph=splicer.restoring(regions))

        def observe(regions: Collection[Region], attempt: int = 0) -> Observation:
            probes = len(self.oracle.log)
            seen = self.oracle.observe(replace(problem, counterpart=mixed(regions)), attempt=attempt)
            for entry in self.oracle.log[probes:]:
                entry.nodes = [node for region in regions for node in region.original]
            return seen

        def heals(regions: Sequence[Region]) -> Answer:
            return "gone" if observe(regions).symptoms else "same"

        regions = self._least_suspect_first(alignment)
        self.oracle.step("Restoring")
        if heals([]) == "same":
            self.reason = (
                "The symptom goes once the shapes and types that the rewritten model declares inside (value_info) "
                "and its unused nodes are left out. Those are the likely cause, unless the symptom comes and goes."
            )
        elif heals(regions) != "same":
            unchanged = self.oracle.observe(replace(problem, counterpart=None))
            self.reason = unhealed(traced, problem.counterpart, observe(regions), unchanged, self.loaded.labels)
        elif (seen := observe(needed := _fewest(alignment, regions, heals), attempt=1)).symptoms:
            self.reason = "The regions that healed the model did not heal it again."
        else:
            needed = [region for region in alignment.pairing.regions if region in needed]
            blamed = self._blamed(problem, alignment, needed, observe)
            return self._conclude_from(alignment, blamed, mixed(needed), seen)
        return None

    def _traced(self, problem: Problem, run: int) -> TracedModel:
        return TracedModel(self.oracle, replace(problem.only([run]), counterpart=None))

    def _inlined(self, problem: Problem) -> Problem:
        assert problem.counterpart
        self.loaded, self.rewritten = (s.inlined() if s.source.functions else s for s in (self.loaded, self.rewritten))
        counterpart = replace(problem.counterpart, graph=self.rewritten.graph)
        return replace(problem, graph=self.loaded.graph, counterpart=counterpart)

    def _least_suspect_first(self, alignment: Alignment) -> list[Region]:
        regions = alignment.pairing.regions
        errors = {region: own.severity if (own := alignment.own(region)) else inf for region in regions}
        if alignment.pairing.conversions.formats:
            self.oracle.step("Ranking")
            erring = sorted(filter(errors.__getitem__, regions), key=errors.__getitem__, reverse=True)
            self.effects = effects(alignment, erring[:MOST_RANKED])
        # A value stays narrow until its readers are restored too, so they follow close behind the region that makes it.
        made = {root: self.effects.get(region, 0) for region in regions for root in region.made}
        inherited = {region: max((made.get(root, 0) for root in region.reads), default=0) for region in regions}
        shares = {r: inherited[r] / 2 if alignment.pairing.formats(r) else 0 for r in regions}
        return sorted(regions, key=lambda region: (max(self.effects.get(region, 0), shares[region]), errors[region]))

    def _blamed(
        self,
        problem: Problem,
        alignment: Alignment,
        needed: list[Region],
        observe: Callable[[list[Region]], Observation],
    ) -> dict[Region, tuple[Blame, Alignment]]:
        """A region that is right in the traced run is traced again in a run that needs it."""
        assert problem.counterpart
        blamed: dict[Region, tuple[Blame, Alignment]] = {}
        unexplained, in_trace, pairing = needed, set(alignment.traced.runs), alignment.pairing
        while True:
            reader = ChangeReader(alignment, self.loaded.labels, self.rewritten.labels, private=True)
            blamed |= {region: (blame(alignment, region, reader.read([region])), alignment) for region in unexplained}
            unexplained = [region for region in needed if blamed[region][0] == "rounded"]
            left = observe([region for region in needed if region not in unexplained]).symptoms if unexplained else ()
            runs = [symptom.run for symptom in left if symptom.run is not None and symptom.run not in in_trace]
            if not runs or len(in_trace) == _MOST_RUNS:
                return blamed
            in_trace.add(runs[0])
            forced_trace = ForcedTrace(self._traced(problem, runs[0]), problem.counterpart, pairing.conversions)
            alignment = forced_trace.alignment(pairing)

    def _conclude_from(
        self, alignment: Alignment, blamed: dict[Region, tuple[Blame, Alignment]], mixed: Counterpart, seen: Observation
    ) -> _Found:
        def those(kind: Blame) -> list[Region]:
            return [region for region in blamed if blamed[region][0] == kind]

        found = those("changed") or those("narrowed")
        doubtful = those("misrun") or those("random") or those("unmeasured") or ([] if found else those("reshaped"))
        nodes = [node for region in doubtful or blamed for node in region.original]
        if those("misrun"):
            self.reason = f"By onnx.reference, the rewrite of these nodes is right, and the runtime wrong. {_BY_ITSELF}"
        elif those("random"):
            random = alignment.traced.graph.ordered(random_nodes(alignment.traced, nodes))
            self.reason = by_chance([self.loaded.labels[node].title for node in random])
        elif doubtful:
            self.reason = "Restoring these nodes heals the model, but their results could not be traced and compared."
        elif found:
            changed = {region: blamed[region][1] for region in those("changed")}
            self.cure = Cure(changed, those("narrowed"), those("reshaped"), those("rounded"), mixed, seen)
            return "culprits"
        elif any(not each.agrees for r in alignment.pairing.regions for each in _outputs(alignment, r)):
            return "rounding"
        else:
            self.reason = f"The symptom goes when inner tensors are exposed, which stops optimizations. {_BY_ITSELF}"
        self.notebook.narrowed = nodes
        return None

    def _in_words(self, reason: Reason) -> str:
        if reason != "rounding":
            return super()._in_words(reason)
        return (
            "On the same inputs, no region that matters differs beyond rounding. "
            "The model amplifies that, or the tolerance leaves no room for it."
        )


def _fewest(alignment: Alignment, regions: list[Region], heals: Ask[Region]) -> list[Region]:
    """Changes that undo each other, as a scale moved to another layer does, heal only together, or both left alone."""
    pairing = alignment.pairing
    wrong = [region for region in pairing.regions if alignment.is_wrong(region) and not pairing.formats(region)]
    firsts = [wrong[:count] for count in range(1, min(len(wrong), _MOST_FIRSTS) + 1)]
    needed = minimal(regions, heals, firsts, MOST_THINNED)
    changed = [region for region in wrong if region in needed]
    for two in combinations(changed[:_MOST_COMBINED], 2):
        rest = [region for region in needed if region not in two]
        if len(rest) == len(needed) - 2 and heals(rest) == "same":
            needed = rest
    return needed


def _outputs(alignment: Alignment, region: Region) -> list[Difference]:
    found = alignment.differences(region, alignment.plain)
    return [found[root] for root in found if alignment.pairing.pairs[root] in alignment.pairing.original.outputs]
