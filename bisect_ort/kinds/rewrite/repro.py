"""The repro of a rewrite: a region before and after, its inputs, and an issue for the makers of the rewriting tool."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.shapes import Knowledge, declare
from bisect_ort.graph.weights import save
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Pairing, Region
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
    sides = _sides(alignment, regions)
    if isinstance(sides, Note):
        return replace(finding, notes=(*finding.notes, sides))
    folder = out / files.folder_name(number, finding.nodes[0].op_type)
    folder.mkdir()
    for name, (graph, feed) in zip(files.SIDES, sides, strict=True):
        _write_side(folder / name, graph, feed, oracle.store)
    limit = alignment.limit(regions[0], alignment.pairing.pairs[regions[0].made[0]]).rtol
    (folder / files.SCRIPT).write_bytes(render("rewrite.py.jinja", limit=limit, sides=files.SIDES).encode())
    if run_script(Path(sys.executable), folder / files.SCRIPT, PATIENCE) != 1:
        shutil.rmtree(folder)
        return replace(finding, notes=(*finding.notes, _NOT_SHOWN))

    (before, _), (after, feed) = sides
    failure = oracle.run(search.problem.suspect.of(after), Session({0: feed})).failure
    graphs = [graph_text(TestCase(search.problem.of(graph, {}), oracle.store)) for graph in (before, after)]
    change, producer = search.change_in(regions), search.alignment.pairing.rewritten.proto.producer_name
    text = rewrite_issue(finding, producer, graphs, [*change.edits, *change.others], failure)
    (folder / files.ISSUE).write_bytes(text.encode(errors="replace"))
    archive, size = files.write_archive(folder), sum((folder / name).stat().st_size for name in files.OF_A_REWRITE)
    facts = ReproFacts(len(before.nodes), size, (_HOLDS,), (), archive.name if archive else None, text)
    return replace(finding, repro=folder.name, repro_facts=facts)


def _sides(alignment: Alignment, regions: Sequence[Region]) -> list[tuple[Graph, Feed]] | Note:
    """The regions before and after, each with its inputs. Or why they can't be cut out."""
    pairing, store, expected = alignment.pairing, alignment.store, alignment.expected
    own = {node for region in regions for node in region.rewritten}
    if not own:
        return _NO_NODES
    # What the rewritten model reads and never defines stays undefined, since that is the fault.
    computed = {*pairing.rewritten.inputs, *pairing.rewritten.producer} - pairing.rewritten.constants
    given = {value: alignment.given(value) for value in pairing.rewritten.needs(own) if value in computed}
    if None in given.values():
        return _NO_INPUTS
    theirs = {node for region in regions for node in region.original}
    theirs |= _computing(pairing, theirs, own)
    results, own_results = [], []
    for region in regions:
        for root in region.made:
            results.append(declare(pairing.pairs[root], None, [expected[pairing.pairs[root]]]))
            own_results.append(pairing.rewritten.declared.get(root, ValueInfoProto(name=root)))
    before = cut_out(pairing.original, theirs, results, Knowledge({}), [expected], store, "static")
    after = cut_out(pairing.rewritten, own, own_results, Knowledge({}), [given], store, "static")
    after = after.rebuilt(list(after.nodes.values()), [after.declared[value] for value in given], own_results)
    return [(before, before.feed_from(expected)), (after, after.feed_from(given))]


def _computing(pairing: Pairing, theirs: set[str], own: set[str]) -> set[str]:
    """The original's nodes for what `theirs` read and `own` compute, so that both sides start from the same values."""
    made = {value for node in own for value in pairing.rewritten.writes[node]}
    read = {pairing.partner.get(value) for value in pairing.original.needs(theirs)}
    return {node for region in pairing.regions if made & read & set(region.made) for node in region.original}


def _write_side(stem: Path, graph: Graph, feed: Feed, store: Store) -> None:
    save(graph.proto, stem.with_suffix(".onnx"), store)
    arrays = (store.get(value) for value in feed.values() if isinstance(value, Tensor))
    np.savez(stem.with_suffix(".npz"), *(array.astype(str) if array.dtype == object else array for array in arrays))
