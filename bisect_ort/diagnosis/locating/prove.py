"""From leads to culprits: keep those that matter to the outputs, and run the control of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.diagnosis.locating.heal import Healed, heal
from bisect_ort.diagnosis.locating.leads import Culprit, Lead, nodes_of
from bisect_ort.diagnosis.probing.problem import Observation, Runs
from bisect_ort.diagnosis.probing.scene import Scene, Trial
from bisect_ort.search.answer import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.compare import compare

# Where a fault comes and goes, a search can keep innocent nodes or runs, so a larger finding must repeat more often.
_REPEATS_OF_ONE, _REPEATS_OF_SEVERAL = 1, 4


class Unsteady(Exception):
    """A cut that showed the symptom did not show it again in a fresh worker."""


@dataclass
class Proof:
    """`healed` is the model with the `kept` leads set aside. `refuted` leads cure it, but not by their values."""

    kept: list[Lead]
    healed: Healed
    culprits: list[Culprit] = field(default_factory=list)
    amplifiers: list[str] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    refuted: list[Lead] = field(default_factory=list)


def prove(scene: Scene, leads: Sequence[Lead]) -> Proof:
    scene.oracle.step("Proving", 3 * len({lead.story for lead in leads}))
    proof = Proof(list(leads), heal(scene, nodes_of(leads)))
    stories: dict[object, list[Lead]] = {}
    for lead in leads:
        if lead.role in ("fault", "amplifier"):
            stories.setdefault(lead.story, []).append(lead)
    for key, story in reversed(list(stories.items())):
        rest = [lead for lead in proof.kept if lead.story != key]
        left_in = heal(scene, nodes_of(rest) - nodes_of(story))
        if _effect(scene, left_in.seen, proof.healed.seen, story[0]) == "gone":
            proof.kept, proof.healed = rest, heal(scene, nodes_of(rest))
            proof.harmless += [node for lead in story if _is_wrong_result(lead) for node in lead.nodes]
            del stories[key]
    for story in stories.values():
        _control(scene, story, proof)
    return proof


def _control(scene: Scene, story: list[Lead], proof: Proof) -> None:
    everything, healed = nodes_of(proof.kept), proof.healed.seen

    def left_in(leads: list[Lead]) -> Observation:
        return heal(scene, everything - nodes_of(leads)).seen

    def matters(leads: list[Lead]) -> Answer:
        return _effect(scene, left_in(leads), healed, leads[0])

    control: Answer = "other"
    if story[0].values:
        forced = heal(scene, everything, _merged(story)).seen
        control = _effect(scene, forced, healed, story[0])
        # Wrong values may make a later node fail, and then the control must fail as the model did.
        if control == "other" and _signatures(forced) == _signatures(left_in(story)):
            control = "same"
    if story[0].role == "amplifier":
        if control == "same":
            free = [lead for lead in story if proof.healed.recomputed.isdisjoint(lead.nodes)]
            proof.amplifiers += [node for lead in free for node in lead.inner_amplifiers or lead.nodes]
        else:
            proof.refuted += story
        return
    if control != "same" and (matters(story) != "same" or (control == "gone" and not story[0].bisected)):
        proof.refuted += story
        return
    lead = minimal(story, matters, [story[:1]])[0] if len(story) > 1 else story[0]
    assert lead.trial
    _repeat_afresh(scene, lead.trial)
    heals = symptoms_in(left_in(story)) - symptoms_in(healed) != set()
    kind: Literal["substitution", "separation"] = "substitution" if control == "same" else "separation"
    repeats = tuple(other.nodes for other in story if other is not lead)
    notes = (*lead.notes, *_doubts(scene, lead.trial))
    own = Culprit(scene, lead.trial, lead.trial, nodes_of(story), heals, kind if heals else None, repeats, (), notes)
    inner = [replace(c, outer=own.outer, aside=own.aside, heals=heals and c.heals) for c in lead.inner]
    proof.culprits += inner or [own]


def _effect(scene: Scene, seen: Observation, healed: Observation, lead: Lead) -> Answer:
    """Does `seen` show a symptom of the lead's kind that the healed model is free of?"""
    failures = _signatures(seen) - _signatures(healed)
    if lead.signature:
        return "same" if lead.signature in failures else "other" if failures else "gone"
    before, limit = healed.suspect.outputs, scene.problem.limit
    for (run, name), difference in seen.differences.items():
        if not difference.agrees and run in before:
            if healed.differences[run, name].agrees:
                return "same"
            if not compare(scene.store, before[run][name], seen.suspect.outputs[run][name], limit(name)).agrees:
                return "same"
    return "other" if failures or not before else "gone"


def _doubts(scene: Scene, trial: Trial) -> Iterator[str]:
    """A node also stays in a set if the cut without it goes wrong in another way, which shows nothing about it."""
    plan = trial.plan
    for node in scene.graph.ordered(plan.nodes) if len(plan.nodes) > 1 else ():
        if scene.attempt(plan.of(plan.nodes - {node}), trial.symptom).answer == "other":
            yield f"{node} was not shown to be needed: without it, the other nodes go wrong in another way."


def _repeat_afresh(scene: Scene, trial: Trial) -> None:
    scene.problem.suspect.runner.restart()
    alone = len(trial.plan.nodes) == len(trial.plan.runs) == 1
    for attempt in range(_REPEATS_OF_ONE if alone else _REPEATS_OF_SEVERAL):
        if scene.oracle.ask(trial.problem, trial.symptom, attempt + 1) != "same":
            raise Unsteady


def _is_wrong_result(lead: Lead) -> bool:
    return lead.role == "fault" and lead.trial is not None and lead.trial.symptom.failure is None


def _signatures(seen: Observation) -> set[str]:
    return {symptom.signature for symptom in seen.symptoms if symptom.signature}


def symptoms_in(seen: Observation) -> set[object]:
    return {*_signatures(seen), *(key for key, difference in seen.differences.items() if not difference.agrees)}


def _merged(story: list[Lead]) -> Runs:
    runs = {run for lead in story for run in lead.values}
    return {run: {name: value for lead in story for name, value in lead.values.get(run, {}).items()} for run in runs}
