"""No workaround can give the outputs of a reference that differs from itself, so it gets settings that stop that."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.method.cure import cures_everything
from bisect_ort.method.flakiness import reference_sessions
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.parts import Culprit
from bisect_ort.method.prove import Proof
from bisect_ort.probe import CutResult, Problem
from bisect_ort.targets.target import Settings

_SESSIONS = 4


def with_steady_reference(proof: Proof, culprits: Sequence[Culprit], partial: PartialResult) -> Proof | None:
    """The same proof if the reference needs no such settings or has none. None if the suspect then needs no cure."""
    problem = proof.parts.problem
    cuts = [culprit.cut for culprit in culprits if "reference" in culprit.unsteady]
    if not cuts or proof.loop or problem.session.loop:
        return proof
    nodes = {name: cut.traced.graph.nodes[name].op_type for cut in cuts for name in cut.spec.nodes}
    for variant in problem.reference.runner.variants(problem.reference.settings, nodes):
        if all(_repeats_itself(cut, variant.settings) for cut in cuts):
            steady = replace(proof, parts=proof.parts.on_runs(_with_reference(problem, variant.settings)))
            steady.keep(proof.kept)
            if cures_everything(steady, lambda unchanged: unchanged):
                sentence = "With {setting}, the reference repeats itself, and every output of the suspect agrees."
                partial.warn(sentence, setting=variant.summary)
                return None
            sentence = "With {setting}, the reference repeats itself, so workarounds were compared with that."
            partial.warn(sentence, setting=variant.summary)
            return steady
    return proof


def _repeats_itself(cut: CutResult, settings: Settings) -> bool:
    oracle, problem = cut.traced.oracle, _with_reference(cut.problem, settings)
    first, *later = reference_sessions(oracle, problem, _SESSIONS)
    return not first.failure and not any(oracle.compare(first, each, problem.criterion).symptoms for each in later)


def _with_reference(problem: Problem, settings: Settings) -> Problem:
    return replace(problem, reference=replace(problem.reference, settings=settings))
