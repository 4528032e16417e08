"""The nodes of a model that runs in a loop.

A node that is wrong within one step is found by the usual search, on a few steps that get the reference's state.
What is left once those are healed in every step has built up in the state.
"""

from dataclasses import replace
from pathlib import Path

from bisect_ort.kinds.loop.drift import DriftSearcher
from bisect_ort.kinds.loop.healer import LoopHealer
from bisect_ort.kinds.loop.single_steps import still_wrong_alone, telling_steps, worst_error
from bisect_ort.kinds.nodes.kind import NodesKind
from bisect_ort.kinds.nodes.rounds import Rounds
from bisect_ort.kinds.nodes.search import search_nodes
from bisect_ort.method.events import Confirmed
from bisect_ort.method.loops import unrolled
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import Proof
from bisect_ort.method.run_history import MOST_RUNS
from bisect_ort.probe import Oracle
from bisect_ort.result import Diagnosis

# A loop that adds less than this factor to the rounding of single steps is not searched for a drift.
_NO_DRIFT_WITHIN = 10


class LoopKind(NodesKind):
    # In the last search, no single step was beyond the limit.
    _builds_up = False

    def search(self, oracle: Oracle, confirmed: Confirmed) -> Proof:
        loop, seen = confirmed.problem, confirmed.seen
        telling = telling_steps(oracle, loop, seen)
        in_steps, are_all_steps_right = _search_steps(oracle, confirmed, telling.steps)
        whole = LoopHealer(loop, in_steps.healer.traced)
        self._builds_up = False

        has_no_drift = worst_error(oracle, seen) <= _NO_DRIFT_WITHIN * telling.worst_error
        if in_steps.rounding and in_steps.complete and has_no_drift:
            steps = ", ".join(str(step + 1) for step in in_steps.healer.problem.runs)
            sentence = "Single steps differ by rounding, so the proof covers steps {steps}, with the reference's state."
            oracle.warn(sentence, steps=steps)
            return replace(in_steps, whole_loop=whole)

        # Healing every node that rounds would hide a fault that the steps have left unexplained.
        if not are_all_steps_right or (telling.is_any_wrong and not in_steps.kept):
            oracle.step("Healing in every step", 1)
            return replace(in_steps, healer=whole, healed=whole.heal(in_steps.kept), settled="slices")

        drift = Rounds().search(DriftSearcher(loop, whole.traced, in_steps.kept, confirmed.loaded.labels))
        self._builds_up = bool(drift.kept) and not in_steps.kept
        return replace(in_steps.followed_by(drift), healer=whole)

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        if diagnosis.loop and self._builds_up and diagnosis.verdict in ("fault", "noise"):
            return replace(diagnosis, loop=replace(diagnosis.loop, builds_up=True))
        return diagnosis


def _search_steps(oracle: Oracle, confirmed: Confirmed, steps: set[int]) -> tuple[Proof, bool]:
    """With the reference's state. Also whether every step of the loop is then right, with what was found healed."""
    while True:
        alone = unrolled(oracle, confirmed.problem, steps)
        proof = search_nodes(oracle, alone, oracle.observe(alone), model_runs=not confirmed.seen.suspect.failure)
        if not proof.complete:
            return proof, False
        step = still_wrong_alone(confirmed.problem, proof)
        if step is None or step in steps:
            return proof, True
        if len(steps) >= MOST_RUNS:
            return proof, False
        steps = steps | {step}
