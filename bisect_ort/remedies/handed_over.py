"""A model that a search hands over, converted, mixed or mended, is run once more from its file and by its lines."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.graph.operators import may_be_random
from bisect_ort.graph.read import read_model
from bisect_ort.method.partial import PartialResult
from bisect_ort.notes import Note
from bisect_ort.probe import LoadedModel, Oracle, OutOfTime, Ports, Problem
from bisect_ort.result import Diagnosis, Workaround
from bisect_ort.targets.pasted_runner import Lines, PastedRunner

_NOT_RUN = "The job ended before these lines were run. The model itself was."


def with_working_lines(diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
    """The files are in `out`. The workarounds in `partial` have been run in that way already."""
    if not (out and partial.confirmed and partial.problem.suspect.runner.capabilities.pasting):
        return diagnosis
    verified = {each.python for each in partial.found.workarounds}
    for fix in diagnosis.workarounds:
        if fix.python in verified or not fix.model:
            continue
        try:
            works = _works(oracle, partial.confirmed.problem, fix, out / fix.model)
        except OutOfTime:
            diagnosis = _replaced(diagnosis, fix, [replace(fix, condition=f"{fix.condition} {_NOT_RUN}".strip())])
            continue
        if not works:
            note = Note("{file} is no workaround: in a fresh process it fails, or gives other outputs.", file=fix.model)
            diagnosis = replace(_replaced(diagnosis, fix, []), warnings=(*diagnosis.warnings, note))
    return diagnosis


def _works(oracle: Oracle, problem: Problem, fix: Workaround, file: Path) -> bool:
    if oracle.expired.is_set():
        raise OutOfTime
    graph = LoadedModel.of(read_model(file), oracle.store).graph
    runner = PastedRunner(problem.suspect.runner, Lines(fix.python, file.name, {file.name: file}), oracle.store)
    ports = Ports.of(graph, problem.graph) if problem.has_two_models else None
    seen = oracle.observe(problem.with_suspect(runner=runner, graph=graph, ports=ports))
    symptoms = oracle.compare_at(seen, "whole").symptoms
    # The file has its random nodes again, so it can only be seen to run.
    if any(map(may_be_random, graph.nodes.values())):
        return not any(symptom.failure for symptom in symptoms)
    return not symptoms


def _replaced(diagnosis: Diagnosis, old: Workaround, new: list[Workaround]) -> Diagnosis:
    def among(fixes: tuple[Workaround, ...]) -> tuple[Workaround, ...]:
        return tuple(kept for fix in fixes for kept in (new if fix.python == old.python else [fix]))

    findings = tuple(replace(each, workarounds=among(each.workarounds)) for each in diagnosis.findings)
    return replace(diagnosis, findings=findings, workarounds=among(diagnosis.workarounds))
