"""`--convert`: the converter's result as the second model, and the converted model that is handed over."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto

from bisect_ort.describe.dataset import with_cure
from bisect_ort.describe.use_model import use_model
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.weights import save
from bisect_ort.kinds.conversion.converting import CONVERTED, NAMED, Converting
from bisect_ort.kinds.conversion.search import ListHealer, ListSearch, bytes_of
from bisect_ort.kinds.findings import finding_of
from bisect_ort.kinds.rewrite.converter_lists import FLOAT16_IN_A_BODY
from bisect_ort.kinds.rewrite.findings import MOST_DETAILS
from bisect_ort.kinds.rewrite.search import original_traced
from bisect_ort.kinds.rewrite.two_models import FIXED_NOISE, TwoModels, worst_output
from bisect_ort.method.candidates import Blamed, Culprit
from bisect_ort.method.events import Confirmed, Found
from bisect_ort.method.kind import Wanted
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import SearchResult, Unexplained
from bisect_ort.method.prove import prove
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, CutSpec, Oracle
from bisect_ort.probe.events import Narrowed
from bisect_ort.result import Converted, Diagnosis, Finding
from bisect_ort.targets.pasted import named_unlike
from bisect_ort.targets.target import Target

_MOST_CAUSES = 12
_NARROW = (TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)
_NO_LIST = Note("No list of nodes made the converter's result agree. Run without --convert, to examine the runtime.")
_IN_A_BODY = Note(
    "No list of nodes made the converter's result agree. {why} "
    "Convert the model yourself and name the result as --suspect-model, which can restore such a node.",
    why=FLOAT16_IN_A_BODY,
)


class ConversionKind(TwoModels):
    """Making it runs the converter once."""

    def __init__(self, converting: Converting, on_cpu: Callable[[], Target], quick: bool) -> None:
        plain = replace(converting.without(()), name=f"as {converting.conversion}")
        super().__init__(converting.comparable(converting.original), plain, on_cpu)
        self.notes = (FIXED_NOISE,) if converting.random_names else ()
        self._converting, self._quick = converting, quick
        self._search: ListSearch | None = None

    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        """The list is the candidate: the plain conversion has the symptom, and the one with the list does not."""
        search = self._searched(oracle, confirmed)
        best = search.trials.best
        if best is None:
            has_bodies = any(label.scope for label in self.original.labels.values())
            return Unexplained(_IN_A_BODY if has_bodies and self._converting.conversion == "float16" else _NO_LIST)
        if not best.units:
            return Unexplained()
        candidate = _blamed(oracle, confirmed, frozenset(best.units))
        proof = prove(ListHealer(confirmed.problem, candidate.cut.traced, search), [candidate], "slices")
        if proof.refuted:
            oracle.progress(Narrowed(candidate.nodes))
            return Unexplained()
        return proof

    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        """A conversion that agrees is handed over too."""
        assert partial.confirmed
        search, proof = self._searched(oracle, partial.confirmed), partial.examination.proof
        if proof:
            oracle.progress(Found(tuple(self._finding_of(culprit, search) for culprit in proof.culprits)))

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        """Writes the best model so far into `out`."""
        search, converting = self._search, self._converting
        diagnosis = self.with_both(diagnosis, partial, search.rankings if search else ())
        if search is None or search.trials.best is None:
            return diagnosis
        assert diagnosis.rewrite
        best = search.trials.best
        file, named = named_unlike(CONVERTED, self.original.name), named_unlike(NAMED, self.original.name)
        rewrite = replace(
            diagnosis.rewrite,
            argument=converting.argument(best.units),
            code=converting.lines(best.units, named if converting.needs_names else self.original.name, file),
            converted=self._converted(best.units, search.is_finished),
            healed=worst_output(best.seen),
        )
        diagnosis = replace(diagnosis, rewrite=rewrite)
        if search.causes and diagnosis.verdict == "agree":
            sentence = (
                "{count} nodes make or read values beyond float16's range, which may go wrong on another provider. "
                "{file} keeps them in float32."
            )
            warning = Note(sentence, count=len(search.causes), file=file)
            diagnosis = replace(diagnosis, warnings=(*diagnosis.warnings, warning))
        if out is None:
            return diagnosis
        shutil.copyfile(converting.best_file, out / file)
        if converting.needs_names:
            save(converting.original.graph.proto, out / named, converting.store)
        fixes = (use_model(partial.problem.suspect, f"Use {file}", file, range(len(diagnosis.findings))),)
        findings = tuple(replace(finding, workarounds=fixes) for finding in diagnosis.findings)
        diagnosis = replace(diagnosis, findings=findings, workarounds=fixes)
        return with_cure(diagnosis, oracle, best.seen, search.trials.is_blind)

    def _searched(self, oracle: Oracle, confirmed: Confirmed) -> ListSearch:
        if self._search is None:
            self._search = ListSearch(oracle, confirmed, self._converting, self.on_cpu, self._quick)
            self._search.run()
        return self._search

    def _finding_of(self, culprit: Culprit, search: ListSearch) -> Finding:
        labels, kept = self.original.labels, culprit.cut.spec.nodes
        # The trace of the model has no values of its bodies to describe a node by.
        traced = culprit.cut.spec.of(kept & self.original.graph.nodes.keys())
        finding = finding_of(replace(culprit, cut=replace(culprit.cut, spec=traced)), labels)
        worst_first = dict.fromkeys([*search.causes, *search.ranked, *labels])
        nodes = tuple(labels[node] for node in worst_first if node in kept)
        causes = [Note("{node}: {why}.", node=labels[node].title, why=why) for node, why in search.causes.items()]
        return replace(
            finding,
            kind=finding.failure.kind if finding.failure else "precision",
            nodes=nodes,
            changes=tuple(causes[:_MOST_CAUSES]),
            details=tuple(each for each in finding.details if each.node in nodes[:MOST_DETAILS]),
            tensors=(),
        )

    def _converted(self, kept: Sequence[str], is_smallest: bool) -> Converted:
        converting = self._converting
        weights = [tensor for tensor in Contents(converting.without(kept).graph.proto).tensors if tensor.data_type]
        narrow = [tensor for tensor in weights if tensor.data_type in _NARROW]
        return Converted(
            converting.conversion,
            kept=len(kept),
            bytes=converting.best_file.stat().st_size,
            original_bytes=converting.original.size(converting.store),
            narrow=sum(map(bytes_of, narrow)) / max(sum(map(bytes_of, weights)), 1),
            is_smallest=is_smallest,
        )


def _blamed(oracle: Oracle, confirmed: Confirmed, nodes: frozenset[str]) -> Blamed:
    """Their cut is the plain conversion, with its worst symptom."""
    problem, seen = confirmed.problem, confirmed.seen
    worst = max(seen.symptoms, key=lambda symptom: (bool(symptom.failure), seen.severity(symptom.run)))
    run = min(seen.reference.outputs) if worst.run is None else worst.run
    traced = original_traced(oracle, problem, run)
    # A score may drop although each sample is within the limits.
    if oracle.ask(problem.only([run]), worst) == "same":
        problem = problem.only([run])
    cut = CutResult(traced, CutSpec(nodes, (run,)), problem, oracle.observe(problem), worst)
    return Blamed(nodes, "precision", cut, nodes, signature=worst.signature)
