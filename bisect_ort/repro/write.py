"""From a culprit to a repro folder that has been run again from its files."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx.checker import MAXIMUM_PROTOBUF

from bisect_ort.censor import file_name_only
from bisect_ort.graph.protos import count_nodes, walk
from bisect_ort.graph.weights import weight_files, with_large_marked_external
from bisect_ort.method.candidates import Culprit
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, Observation, Oracle, Symptom
from bisect_ort.repro import folder as files
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.disclosure import holds, shareable, their_values
from bisect_ort.repro.inside import shrink_inside
from bisect_ort.repro.issue import issue, title_of
from bisect_ort.repro.layout import completed
from bisect_ort.repro.names import anonymous, without_remarks
from bisect_ort.repro.page import write_page
from bisect_ort.repro.program_script import HOLDS_COMMAND, write_program_files
from bisect_ort.repro.reducer import BUDGET, Reducer
from bisect_ort.repro.script import PATIENCE, script
from bisect_ort.repro.shrink import replace_values, shrink
from bisect_ort.repro.structure import beyond_numpy, tidy, with_float_edges
from bisect_ort.result import Finding, ReproFacts
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import bytes_in

_PRIVATE = Note("No repro was written: the fault needs values or names of yours, which --private keeps out.")
_TOO_LARGE = Note("No repro was written: its weights take more than 2 GiB.")
_NOT_SHOWN = Note("No repro was kept: run from its files, it did not show the fault.")


def with_repro(culprit: Culprit, finding: Finding, number: int, out: Path, *, quick: bool, private: bool) -> Finding:
    """Writes the folder and its archive into `out`. Where there can be none, a note of the finding says why."""
    oracle, cut = culprit.traced.oracle, culprit.cut
    oracle.step("Writing the repro" if quick else "Shrinking the repro", None if quick else BUDGET // 2)
    start, first = _starting_point(oracle, cut)
    cases, notes = [anonymous(start), start], []
    if private or not quick:
        # A crash that spares a session here only leaves the repro a little larger.
        hasty = oracle.with_policy(replace(oracle.policy, doubts_survival=False))
        reducer = Reducer(hasty, start, first, cut.symptom, finding.optimizers)
        if quick:
            reducer.first([anonymous(start)])
            replace_values(reducer)
        else:
            shrink_inside(oracle, reducer)
            notes = shrink(reducer)
        cases.insert(0, reducer.best)
        # What a worker has loaded before must have no part in the result. A failure has replaced it already.
        if not cut.symptom.failure:
            cut.problem.suspect.runner.restart()
    if weight_files(start.problem.graph.proto) and start.weight_bytes < MAXIMUM_PROTOBUF:
        cases.append(start.with_model(with_large_marked_external(start.problem.graph.proto, oracle.store)))
    if private and not (cases := [case for case in cases if case.anonymous and not their_values(case)]):
        return replace(finding, notes=(*finding.notes, _PRIVATE))
    folder = out / files.folder_name(number, _operators(cases[0], finding)[0])
    for case in cases:
        if case.weight_bytes >= MAXIMUM_PROTOBUF:
            return replace(finding, notes=(*finding.notes, _TOO_LARGE))
        try:
            if seen := _written_and_run(oracle, case, cut.symptom, folder):
                own_notes = notes if case is cases[0] else []
                facts = _finish(case, seen, cut.symptom, finding, folder, own_notes, private)
                return replace(finding, repro=folder.name, repro_facts=facts)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder)
    return replace(finding, notes=(*finding.notes, _NOT_SHOWN))


def _starting_point(oracle: Oracle, cut: CutResult) -> tuple[TestCase, Observation]:
    problem = cut.problem.with_suspect(enclosures=())
    seen = oracle.observe(problem, cut.symptom) if cut.problem.suspect.enclosures else cut.seen
    if seen.answer(cut.symptom) != "same":
        # The nodes show it only inside their If, Loop or Scan, so that goes into their model.
        problem, seen = problem.of(cut.problem.suspect.as_run), cut.seen
    start = without_remarks(tidy(TestCase(problem, oracle.store), seen.reference))
    whole = completed(start)
    if whole:
        seen_whole = oracle.observe(whole.problem, cut.symptom)
        if seen_whole.answer(cut.symptom) == "same":
            start, seen = whole, seen_whole
    if beyond_numpy(start):
        edged = with_float_edges(start)
        seen_edged = oracle.observe(edged.problem, cut.symptom)
        if seen_edged.answer(cut.symptom) == "same":
            return edged, seen_edged
    return start, seen


def _written_and_run(oracle: Oracle, case: TestCase, symptom: Symptom, folder: Path) -> Observation | None:
    files.write_model_and_inputs(folder, case.problem, oracle.store)
    problem = files.as_written(folder, case.problem, oracle.store)
    seen = oracle.observe(problem, symptom, attempt="repro")
    if seen.answer(symptom) != "same":
        return None
    files.write_outputs(folder, problem, seen.reference, oracle.store)
    return seen


def _finish(
    case: TestCase,
    seen: Observation,
    symptom: Symptom,
    finding: Finding,
    folder: Path,
    notes: Sequence[str],
    private: bool,
) -> ReproFacts:
    if names := beyond_numpy(case):
        notes = [
            *notes,
            f"The Python API can't pass the type of {', '.join(names)}: use onnx_test_runner, not repro.py.",
        ]
    operators = _operators(case, finding)
    title = title_of(finding.kind, operators, case.problem.suspect.runtime)
    suspect, held, command = case.problem.suspect, holds(case), ""
    setup = suspect.runner.setup_code(shareable(suspect.settings), file_name_only)
    page = suspect.runner.page_setup(shareable(suspect.settings))
    if setup:
        code = script(case, setup, seen, symptom, title, operators)
    elif page:
        code = write_page(case, page, seen, symptom, title, folder)
    else:
        code, command = write_program_files(case, seen, symptom, title, folder, private)
        held += () if private else (HOLDS_COMMAND,)
    (folder / files.SCRIPT).write_bytes(code.encode())
    if page or (setup and not beyond_numpy(case)):
        notes = [*notes, *_doubts_of_script(suspect, folder, symptom)]
    text = issue(case, seen, symptom, finding, title, code, notes, command)
    (folder / files.ISSUE).write_bytes(text.encode(errors="replace"))
    if not (archive := files.write_archive(folder)):
        notes = [*notes, "There is no archive to attach: it would pass GitHub's limit of 25 MB."]
    nodes = count_nodes(case.problem.graph.nodes.values())
    fed = sum(bytes_in(value) for feed in case.problem.runs.values() for value in feed.values())
    size = (folder / files.MODEL).stat().st_size + fed
    return ReproFacts(nodes, size, held, tuple(notes), archive.name if archive else None, text)


def _doubts_of_script(suspect: Target, folder: Path, symptom: Symptom) -> Iterator[str]:
    """The script is run as a user would run it. Not for a hang, nor without a library that it needs beside it."""
    if suspect.settings.custom_ops or (symptom.failure and symptom.failure.kind == "hang"):
        return
    code = suspect.runner.run_script(folder / files.SCRIPT, PATIENCE)
    if code not in (1, None):
        yield f"The model and its inputs showed the fault, but repro.py exited with {code} when it was tried."


def _operators(case: TestCase, finding: Finding) -> list[str]:
    """A local function's name is the user's."""
    own = {node.op_type for node in walk(case.problem.graph.nodes.values())}
    own -= {function.name for function in case.problem.graph.proto.functions}
    return [node.op_type if node.op_type in own else "Function" for node in finding.nodes]
