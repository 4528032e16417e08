"""`--suspect-model`: the user's own rewrite, and the mixed model that is handed over."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

from bisect_ort.describe.dataset import with_cure
from bisect_ort.describe.use_model import use_model
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.noise import random_again, random_names
from bisect_ort.graph.weights import save
from bisect_ort.kinds.rewrite.conversions import Conversions
from bisect_ort.kinds.rewrite.converter_lists import Advice, advice_on
from bisect_ort.kinds.rewrite.fewest import Verified
from bisect_ort.kinds.rewrite.findings import Told, told_of
from bisect_ort.kinds.rewrite.misrun import with_runtime_repro
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.repro import with_rewrite_repro
from bisect_ort.kinds.rewrite.search import RegionSearch
from bisect_ort.kinds.rewrite.two_models import FIXED_NOISE, TwoModels, with_fixed_values, worst_output
from bisect_ort.method.events import Confirmed, Found
from bisect_ort.method.kind import Wanted, optional_step
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import NothingToExplain, SearchResult, Unexplained
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Observation, Oracle, Ports
from bisect_ort.probe.allowance import group_allowance
from bisect_ort.result import Diagnosis, Sizes
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Store

_MIXED = "mixed.onnx"


class RewriteKind(TwoModels):
    _search: RegionSearch | None = None
    _told: Told | None = None

    @classmethod
    def of(cls, original: LoadedModel, rewritten: LoadedModel, on_cpu: Callable[[], Target]) -> Self:
        random = random_names(original.source)
        kind = cls(with_fixed_values(original, random), with_fixed_values(rewritten, random), on_cpu)
        kind.notes = (FIXED_NOISE,) if random else ()
        return kind

    def prepare(self, oracle: Oracle, confirmed: Confirmed) -> Confirmed:
        """Regions are found between nodes, so local functions are written out."""
        if not (self.original.source.functions or self.rewritten.source.functions):
            return confirmed
        original, self.rewritten = confirmed.loaded.inlined(), self.rewritten.inlined()
        ports = Ports.of(self.rewritten.graph, original.graph)
        problem = confirmed.problem.of(original.graph).with_suspect(graph=self.rewritten.graph, ports=ports)
        return replace(confirmed, loaded=original, problem=problem)

    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        problem = confirmed.problem
        if _is_only_rounding(oracle, confirmed):
            return NothingToExplain()
        lost = Conversions(problem.graph, problem.suspect.graph).formats
        if lost and not Conversions(problem.suspect.graph, problem.graph).formats:
            sentence = "Only the original computes in {formats}, so it may be the less exact one. Swap the two models."
            return Unexplained(Note(sentence, formats=" and ".join(sorted(lost))))
        self._search = RegionSearch(oracle, confirmed, self.rewritten.labels, self.on_cpu)
        return self._search.run()

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        """What a rewrite broke is no matter for a runtime's makers, so its repro is for those of the tool."""
        search, proof = self._search, partial.examination.proof
        if not (search and proof and proof.culprits and partial.confirmed):
            return
        self._told = told_of(search, proof, partial.confirmed)
        findings = list(self._told.findings)
        oracle.progress(Found(tuple(findings)))
        for number, culprit in enumerate(self._told.culprits):
            if wanted.out and culprit.charge == "fault":
                with optional_step("Writing a repro", oracle):
                    finding, misrun, out = findings[number], self._told.misruns.get(number), wanted.out
                    if misrun:
                        finding = with_runtime_repro(oracle, misrun, finding, number, search.own_labels, out, wanted)
                    else:
                        finding = with_rewrite_repro(search, culprit, finding, number, out, wanted.private)
                    findings[number] = finding
                    oracle.progress(Found(tuple(findings)))

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        """Writes the mixed model into `out`."""
        search, proof = self._search, partial.examination.proof
        diagnosis = self.with_both(diagnosis, partial, search.rankings if search else ())
        if search and proof and self._told:
            diagnosis = _with_advice(diagnosis, self._told.advice, proof.healed.seen)
            if out and proof.complete:
                healing = Verified(search.healer.regions_of(proof.kept), proof.healed.seen)
                return _handing_over(diagnosis, search, partial, healing, "these nodes", out)
        elif search and out and oracle.expired.is_set():
            return _with_best_so_far(diagnosis, search, partial, out)
        return diagnosis


def _is_only_rounding(oracle: Oracle, confirmed: Confirmed) -> bool:
    """Do only slices differ, and can rounding in the inputs of the whole model give each of their wrong values?"""
    seen = oracle.observe(confirmed.problem)
    if oracle.compare_at(seen, "whole").symptoms:
        return False
    for symptom in seen.symptoms:
        run = symptom.run or 0
        problem, wrong = unrolled(oracle, confirmed.problem, [run]), seen.wrong(run)
        rounding = max(map(seen.criterion.rounding, wrong), key=lambda each: each.unit)
        allowance = replace(group_allowance(problem.graph.nodes.values(), rounding), of_constants=False)
        actual = {name: seen.suspect.outputs[run][name] for name in wrong}
        if not oracle.gauge.explains(problem, run, seen.reference.outputs[run], actual, allowance):
            return False
    return True


def _with_best_so_far(diagnosis: Diagnosis, search: RegionSearch, partial: PartialResult, out: Path) -> Diagnosis:
    """A search that was cut short hands over the smallest set that it had seen to heal the model."""
    best, homes = search.trials.best, search.homes
    if best is None or not best.units or set(best.units).issuperset(search.alignment.pairing.regions):
        return diagnosis
    narrow = {region: homes[region] for region in best.units if homes[region].pairing.formats(region)}
    diagnosis = _with_advice(diagnosis, advice_on(narrow, partial.loaded, search.healer.ports), best.seen)
    nodes = f"{len(search.arithmetic(best.units))} nodes"
    return _handing_over(diagnosis, search, partial, best, nodes, out, "The search was cut short, so fewer may do.")


def _with_advice(diagnosis: Diagnosis, advice: Advice, healed: Observation) -> Diagnosis:
    assert diagnosis.rewrite
    rewrite = replace(diagnosis.rewrite, argument=advice.argument, tool=advice.tool, code=advice.code)
    return replace(diagnosis, rewrite=replace(rewrite, healed=worst_output(healed)))


def _handing_over(
    diagnosis: Diagnosis,
    search: RegionSearch,
    partial: PartialResult,
    healing: Verified[Region],
    nodes: str,
    out: Path,
    condition: str = "",
) -> Diagnosis:
    """Writes the mixed model, and makes it the workaround of every finding."""
    assert diagnosis.rewrite
    store, ports = search.oracle.store, search.healer.ports
    mixed = search.healer.mixed(healing.units).suspect.graph
    save(random_again(mixed).proto, out / _MIXED, store)
    sizes = Sizes(*(_bytes_of(random_again(graph), store) for graph in (ports.original, ports.rewritten, mixed)))
    summary = f"Use {_MIXED}: the rewritten model, with {nodes} as in the original"
    fix = use_model(partial.problem.suspect, summary, _MIXED, range(len(partial.found.findings)))
    fixes = (replace(fix, condition=condition),)
    findings = tuple(replace(finding, workarounds=fixes) for finding in diagnosis.findings)
    diagnosis = replace(
        diagnosis, findings=findings, workarounds=fixes, rewrite=replace(diagnosis.rewrite, sizes=sizes)
    )
    return with_cure(diagnosis, search.oracle, healing.seen, search.trials.is_blind)


def _bytes_of(graph: Graph, store: Store) -> int:
    """As one file. The store holds equal weights once, and a file holds each."""
    size: int = graph.proto.ByteSize()
    for tensor in Contents(graph.proto).external():
        reference = sum(entry.ByteSize() for entry in tensor.external_data)
        size += (store.folder / tensor.external_data[0].value).stat().st_size - reference
    return size
