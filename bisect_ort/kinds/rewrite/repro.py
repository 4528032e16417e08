"""The repro of a rewrite: a region before and after, its inputs, and an issue for the makers of the rewriting tool."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.shapes import Knowledge, declare
from bisect_ort.graph.weights import save
from bisect_ort.kinds.rewrite.pairing import Pairing
from bisect_ort.kinds.rewrite.search import RegionSearch
from bisect_ort.method.candidates import Culprit
from bisect_ort.notes import Note
from bisect_ort.probe import Session
from bisect_ort.repro import folder as files
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.issue import rewrite_issue
from bisect_ort.repro.script import PATIENCE
from bisect_ort.repro.text import graph_text, render
from bisect_ort.result import Finding, ReproFacts
from bisect_ort.targets.process import run_script
from bisect_ort.tensors.store import Feed, Store, Tensor

_HOLDS = "The repro holds the weights, the names and the inputs of these nodes, as they are in your models."
_PRIVATE = Note("No repro was written: that of a rewrite holds your weights, which --private keeps out.")
_NO_NODES = Note("No repro was written: the rewritten model has no node in this place.")
_NO_INPUTS = Note("No repro was written: what the rewritten nodes read could not be computed.")
_NOT_SHOWN = Note("No repro was kept: cut out of the two models, the nodes did not show the difference.")


def with_rewrite_repro(
    search: RegionSearch, culprit: Culprit, finding: Finding, number: int, out: Path, private: bool
) -> Finding:
    if private:
        return replace(finding, notes=(*finding.notes, _PRIVATE))
    regions = search.regions_behind(culprit)[0]
    alignment, oracle = search.alignments[regions[0]], search.oracle
    pairing, store, roots = alignment.pairing, oracle.store, [root for region in regions for root in region.made]
    theirs, own = ({node for region in regions for node in getattr(region, side)} for side in ("original", "rewritten"))
    theirs |= _computing(pairing, theirs, own)
    # What the rewritten model reads and never defines stays undefined, since that is the fault.
    computed = {*pairing.rewritten.inputs, *pairing.rewritten.producer} - pairing.rewritten.constants
    given = {value: alignment.given(value) for value in pairing.rewritten.needs(own) if value in computed}
    if not own or None in given.values():
        return replace(finding, notes=(*finding.notes, _NO_INPUTS if own else _NO_NODES))
    results = [declare(pairing.pairs[root], None, [alignment.expected[pairing.pairs[root]]]) for root in roots]
    before = cut_out(pairing.original, theirs, results, Knowledge({}), [alignment.expected], store, "static")
    outputs = [pairing.rewritten.declared.get(root, ValueInfoProto(name=root)) for root in roots]
    after = cut_out(pairing.rewritten, own, outputs, Knowledge({}), [given], store, "static")
    after = after.rebuilt(list(after.nodes.values()), [after.declared[value] for value in given], outputs)
    feeds = before.feed_from(alignment.expected), after.feed_from(given)
    folder = out / files.folder_name(number, finding.nodes[0].op_type)
    folder.mkdir()
    for name, graph, feed in zip(files.SIDES, (before, after), feeds, strict=True):
        _write_side(folder / name, graph, feed, store)
    limit = alignment.limit(regions[0], pairing.pairs[roots[0]]).rtol
    (folder / files.SCRIPT).write_bytes(render("rewrite.py.jinja", limit=limit, sides=files.SIDES).encode())
    if run_script(Path(sys.executable), folder / files.SCRIPT, PATIENCE) != 1:
        shutil.rmtree(folder)
        return replace(finding, notes=(*finding.notes, _NOT_SHOWN))
    failure = oracle.run(search.problem.suspect.of(after), Session({0: feeds[1]})).failure
    texts = [graph_text(TestCase(search.problem.of(graph, {}), store)) for graph in (before, after)]
    change = search.change_in(regions)
    text = rewrite_issue(
        finding, pairing.rewritten.proto.producer_name, texts, [*change.edits, *change.others], failure
    )
    (folder / files.ISSUE).write_bytes(text.encode(errors="replace"))
    archive, size = files.write_archive(folder), sum((folder / name).stat().st_size for name in files.OF_A_REWRITE)
    facts = ReproFacts(len(theirs), size, (_HOLDS,), (), archive.name if archive else None, text)
    return replace(finding, repro=folder.name, repro_facts=facts)


def _computing(pairing: Pairing, theirs: set[str], own: set[str]) -> set[str]:
    """The original's nodes for what `theirs` read and `own` compute, so that both sides start from the same values."""
    made = {value for node in own for value in pairing.rewritten.writes[node]}
    read = {pairing.partner.get(value) for value in pairing.original.needs(theirs)}
    return {node for region in pairing.regions if made & read & set(region.made) for node in region.original}


def _write_side(stem: Path, graph: Graph, feed: Feed, store: Store) -> None:
    save(graph.proto, stem.with_suffix(".onnx"), store)
    arrays = (store.get(value) for value in feed.values() if isinstance(value, Tensor))
    np.savez(stem.with_suffix(".npz"), *(array.astype(str) if array.dtype == object else array for array in arrays))
