"""The search runs a mended copy of the model. This finds out whether the suspect does worse with the user's file."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.graph.flaws import Flaw, flaws_in, without_flaws
from bisect_ort.graph.graph import Graph
from bisect_ort.probe import LoadedModel, Observation, Oracle, Problem, Symptom
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal


@dataclass(frozen=True)
class FileFault:
    """A symptom of the file that `model` was read from, which the copy lacks. It goes once the `flaws` are mended.

    There are none if it does not repeat, or if it goes with any copy, as where the runtime refuses a link.
    """

    model: LoadedModel
    symptom: Symptom
    flaws: tuple[Flaw, ...]


def fault_of_the_file(oracle: Oracle, model: LoadedModel, problem: Problem, by_copy: Observation) -> FileFault | None:
    """`model` is the one that the suspect runs."""
    if model.graph.file:
        return None
    flaws = flaws_in(model.source)
    # Text is no file for a runtime, and seldom names its nodes.
    if not model.file and all(flaw.kind == "no name" for flaw in flaws):
        return None
    own = problem.with_suspect(file=model.file or oracle.file_of(Graph(model.source)))
    seen = oracle.observe(own)
    # Not by signature: a runtime may word one failure in two ways, for a node with a name and one without.
    known = {symptom.kind for symptom in oracle.compare_at(by_copy, "slices").symptoms}
    new = [symptom for symptom in oracle.compare_at(seen, "whole").symptoms if symptom.kind not in known]
    if not new:
        return None
    symptom = new[0]

    def shows(some: Problem, attempt: str = "") -> bool:
        symptoms = oracle.compare_at(oracle.observe(some, symptom, attempt=attempt), "whole").symptoms
        return any(each.kind == symptom.kind for each in symptoms)

    def mending(some: Sequence[Flaw]) -> Problem:
        return problem.with_suspect(file=oracle.file_of(Graph(without_flaws(model.source, some))))

    def cures(some: Sequence[Flaw]) -> Answer:
        return "gone" if shows(mending(some)) else "same"

    oracle.step("Comparing the file with its copy")
    if cures([]) == "same" or cures(flaws) != "same":
        return FileFault(model, symptom, ())
    needed = minimal(flaws, cures)
    problem.suspect.runner.restart()
    repeats = shows(own, "afresh") and not shows(mending(needed), "afresh")
    return FileFault(model, symptom, tuple(needed) if repeats else ())
