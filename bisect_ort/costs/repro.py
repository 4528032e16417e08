"""A repro that times itself: one culprit's cut, with made-up values if those are as slow, and the issue text."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from onnx.checker import MAXIMUM_PROTOBUF

from bisect_ort.censor import file_name_only
from bisect_ort.costs.bench import Bench
from bisect_ort.costs.gap import Estimate
from bisect_ort.costs.prove import Culprits
from bisect_ort.costs.sides import REFERENCE, Sides
from bisect_ort.graph.protos import count_nodes
from bisect_ort.notes import Note
from bisect_ort.probe import Oracle
from bisect_ort.repro import folder as files
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.disclosure import holds, shareable, their_values
from bisect_ort.repro.issue import performance_issue, title_of
from bisect_ort.repro.names import anonymous, without_remarks
from bisect_ort.repro.script import PATIENCE, safe_title
from bisect_ort.repro.text import dtype_code, literal, render
from bisect_ort.repro.values import alike, restyled
from bisect_ort.result import CostKind, Finding, ReproFacts
from bisect_ort.targets.stopwatch import NotMeasured
from bisect_ort.tensors.store import Tensor

_PRIVATE = Note("No repro was written: the cost needs values of yours, which --private keeps out.")
_NOT_SHOWN = Note("No repro was kept: run from its files, it did not show the cost.")
_ON_THESE_VALUES = Note("It costs more only on these values: with others of the same range, the gap is gone.")
_COST = re.compile(r'^COST = "([a-z-]+)"', re.M)


def cost_of_repro(folder: Path) -> CostKind | None:
    """What a repro of `speed` is about. None for anything else."""
    script = folder / files.SCRIPT
    found = _COST.search(script.read_text("utf-8", "replace")) if script.is_file() else None
    return cast(CostKind, found[1]) if found and found[1] in get_args(CostKind) else None


def with_repro(
    bench: Bench, sides: Sides, culprits: Culprits, finding: Finding, folder: Path, private: bool
) -> Finding:
    store = bench.oracle.store
    for cut in dict.fromkeys([culprits.members[0].part, culprits.cut]):
        theirs = anonymous(without_remarks(TestCase(sides.cut_problem(REFERENCE, cut.original), store)))
        made_up = restyled(theirs, alike)
        is_gone_with_other_values = False
        for case in (made_up, theirs):
            if private and their_values(case):
                continue
            gap = _written_and_timed(bench, sides, case, culprits.alone.kind, folder)
            if gap and gap.is_higher:
                if is_gone_with_other_values:
                    finding = replace(finding, changes=(_ON_THESE_VALUES, *finding.changes))
                return replace(finding, repro=folder.name, repro_facts=_finish(bench.oracle, case, gap, folder))
            is_gone_with_other_values = gap is not None and gap.is_higher is False
            shutil.rmtree(folder, ignore_errors=True)
    return replace(finding, notes=(*finding.notes, _PRIVATE if private else _NOT_SHOWN))


def _written_and_timed(bench: Bench, sides: Sides, case: TestCase, kind: CostKind, folder: Path) -> Estimate | None:
    """The script reads only tensors."""
    fed = [value for feed in case.problem.runs.values() for value in feed.values()]
    if case.weight_bytes >= MAXIMUM_PROTOBUF or not all(isinstance(value, Tensor) for value in fed):
        return None
    files.write_model_and_inputs(folder, case.problem, case.store)
    problem = files.as_written(folder, case.problem, case.store)
    try:
        return bench.compare(kind, sides.pair_of(problem), lambda estimate: estimate.is_higher)
    except NotMeasured:
        return None


def _finish(oracle: Oracle, case: TestCase, gap: Estimate, folder: Path) -> ReproFacts:
    problem = case.problem
    files.write_outputs(folder, problem, oracle.run(problem.reference, problem.session), case.store)
    title = title_of(gap.kind, [node.op_type for node in problem.graph.nodes.values()], problem.suspect.runtime)
    unit, scale = ("MB", 1e-6) if gap.kind == "memory" else ("ms", 1e3)
    reference, suspect = (f"{cost * scale:.4g} {unit}" for cost in (gap.reference, gap.suspect))
    (folder / files.SCRIPT).write_text(_script(case, gap.kind, title, reference, suspect), "utf-8")
    text = performance_issue(case, gap.kind, title, reference, suspect)
    (folder / files.ISSUE).write_text(text, "utf-8")
    code = problem.suspect.runner.run_script(folder / files.SCRIPT, PATIENCE)
    notes = (f"The model showed the cost, but repro.py exited with {code} when it was tried.",) if code else ()
    archive = files.write_archive(folder)
    nodes = count_nodes(problem.graph.nodes.values())
    return ReproFacts(nodes, case.nbytes, holds(case), notes, archive.name if archive else None, text)


def _script(case: TestCase, kind: CostKind, title: str, reference: str, suspect: str) -> str:
    problem, sides, imports = case.problem, {}, list[str]()
    for name, side, measured in (("suspect", problem.suspect, suspect), ("reference", problem.reference, reference)):
        setup = side.runner.setup_code(shareable(side.settings), file_name_only)
        assert setup
        imports += setup.imports
        runtime = safe_title(f"{side.runtime.package} {side.runtime.release}")
        sides[name] = {"setup": setup, "measured": measured, "runtime": runtime, "provider": side.runtime.provider}
    feeds = []
    for number, feed in enumerate(problem.runs.values()):
        spelt = {}
        for index, (name, value) in enumerate(problem.graph.feed_from(feed).items()):
            assert isinstance(value, Tensor)
            from_file = f'load("{files.data_file(number, "input", index)}", {value.shape}, {dtype_code(value.dtype)})'
            spelt[name] = literal(case.store.get(value), len(name) + 12) if value.dtype == object else from_file
        feeds.append(spelt)
    values = {"title": safe_title(title), "imports": dict.fromkeys(imports), "sides": sides, "feeds": feeds}
    return render("timing.py.jinja", kind=kind, **values)
