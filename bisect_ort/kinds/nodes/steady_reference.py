"""No workaround can give the outputs of a reference that differs from itself, so it gets settings that stop that."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.kinds.nodes.search import NodeSearcher
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.cure import cures_everything
from bisect_ort.method.flakiness import reference_sessions
from bisect_ort.method.proof import Proof, unchanged
from bisect_ort.probe import CutResult, Problem
from bisect_ort.targets.target import Settings

_SESSIONS = 4


def with_steady_reference(proof: Proof, culprits: Sequence[Culprit]) -> Proof | None:
    """The same proof if the reference needs no such settings or has none. None if the suspect then needs no cure."""
    healer, reference = proof.healer, proof.healer.problem.reference
    cuts = [culprit.cut for culprit in culprits if "reference" in culprit.unsteady]
    if not cuts or proof.whole_loop or not isinstance(healer, NodeSearcher):
        return proof
    operators = {name: cut.traced.graph.nodes[name].op_type for cut in cuts for name in cut.spec.nodes}
    for variant in reference.runner.variants(reference.settings, operators):
        if not all(_repeats_itself(cut, variant.settings) for cut in cuts):
            continue
        steady = replace(proof, healer=healer.on_runs(_with_reference(healer.problem, variant.settings)))
        steady = steady.keeping(proof.kept)
        if cures_everything(steady, unchanged):
            sentence = "With {setting}, the reference repeats itself, and every output of the suspect agrees."
            proof.oracle.warn(sentence, setting=variant.summary)
            return None
        sentence = "With {setting}, the reference repeats itself, so workarounds were compared with that."
        proof.oracle.warn(sentence, setting=variant.summary)
        return steady
    return proof


def _repeats_itself(cut: CutResult, settings: Settings) -> bool:
    oracle, problem = cut.traced.oracle, _with_reference(cut.problem, settings)
    first, *later = reference_sessions(oracle, problem, _SESSIONS)
    return not first.failure and not any(oracle.compare(first, each, problem.criterion).symptoms for each in later)


def _with_reference(problem: Problem, settings: Settings) -> Problem:
    return replace(problem, reference=replace(problem.reference, settings=settings))
