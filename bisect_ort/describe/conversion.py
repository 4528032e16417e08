"""What `--convert` adds to a diagnosis: the converted model, its size, and the lines that make it."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto, helper

from bisect_ort.describe import table
from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import save
from bisect_ort.method.partial import PartialResult
from bisect_ort.notes import Note
from bisect_ort.parts.conversion.converting import CONVERTED, NAMED
from bisect_ort.parts.conversion.keep_search import BEST, KeepSearch
from bisect_ort.result import Converted, Diagnosis, Kind, Workaround
from bisect_ort.targets.pasted import named_unlike

_MOST_CAUSES, _MOST_DETAILS = 12, 12
_NARROW = (TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)


def with_conversion(diagnosis: Diagnosis, search: KeepSearch, partial: PartialResult, out: Path | None) -> Diagnosis:
    """Writes the best model so far into `out`."""
    best, converting, labels = search.best, search.converting, partial.loaded.labels
    if best is None or diagnosis.rewrite is None:
        return diagnosis
    file, named = (named_unlike(each, converting.original.name) for each in (CONVERTED, NAMED))
    source = named if converting.needs_names else converting.original.name
    made, original = converting.without(best.nodes).graph, converting.original.graph
    narrow, stored = _weights(made, _NARROW), _weights(made, tuple(TensorProto.DataType.values()))
    size, original_size = (converting.store.folder / BEST).stat().st_size, converting.original.size(converting.store)
    converted = Converted(
        converting.conversion, len(best.nodes), size, original_size, narrow / max(stored, 1), search.is_finished
    )
    healed = max(best.seen.differences.values(), key=lambda each: each.severity, default=None)
    argument, code = converting.argument(best.nodes), converting.lines(best.nodes, source, file)
    rewrite = replace(diagnosis.rewrite, argument=argument, code=code, converted=converted, healed=table.brief(healed))
    worst_first = [node for node in dict.fromkeys([*search.causes, *search.ranked]) if node in best.nodes]
    worst_first += original.ordered(best.nodes.difference(worst_first))
    fixes: tuple[Workaround, ...] = ()
    if out:
        shutil.copyfile(converting.store.folder / BEST, out / file)
        if converting.needs_names:
            save(original.proto, out / named, converting.store)
        fixes = (use_model(partial, f"Use {file}", file, len(diagnosis.findings)),)
    findings = []
    for finding in diagnosis.findings:
        kind: Kind = finding.failure.kind if finding.failure else "precision"
        causes = (Note("{node}: {why}.", node=labels[node].title, why=why) for node, why in search.causes.items())
        nodes = tuple(labels[node] for node in worst_first)
        details = [each for each in finding.details if each.node in nodes[:_MOST_DETAILS]]
        changes = tuple(causes)[:_MOST_CAUSES]
        findings.append(
            replace(
                finding, kind=kind, nodes=nodes, changes=changes, details=tuple(details), tensors=(), workarounds=fixes
            )
        )
    warnings = diagnosis.warnings
    if search.causes and diagnosis.verdict == "agree":
        sentence = "{count} nodes make or read values beyond float16's range, which may go wrong on another provider."
        warnings += (Note(sentence + " {file} keeps them in float32.", count=len(search.causes), file=file),)
    return replace(diagnosis, rewrite=rewrite, findings=tuple(findings), workarounds=fixes, warnings=warnings)


def use_model(partial: PartialResult, summary: str, file: str, findings: int) -> Workaround:
    """The lines that load a model of ours on the suspect."""
    suspect = partial.problem.suspect
    runner, settings = suspect.runner, suspect.settings
    setup, page = runner.setup_code(settings), runner.page_setup(settings)
    python, javascript = setup.script(file) if setup else "", page.javascript(file) if page else ""
    return Workaround(
        summary, python, runner.cpp_code(settings, settings, file), tuple(range(findings)), file, javascript=javascript
    )


def _weights(graph: Graph, types: tuple[int, ...]) -> int:
    tensors = (each for each in Contents(graph.proto).tensors if each.data_type in types and each.data_type)
    return sum(math.prod(each.dims) * helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in tensors)
