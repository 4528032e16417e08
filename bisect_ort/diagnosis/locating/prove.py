"""From leads to culprits: keep those that matter to the outputs, and run their controls."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.diagnosis.locating.effects import brings_back, effect, symptoms_in
from bisect_ort.diagnosis.locating.heal import Healed, heal
from bisect_ort.diagnosis.locating.leads import Culprit, Lead, nodes_of
from bisect_ort.diagnosis.locating.rounding import only_inherits
from bisect_ort.diagnosis.probing.criterion import Strictness
from bisect_ort.diagnosis.probing.problem import Observation, Runs
from bisect_ort.diagnosis.probing.scene import Scene, Trial
from bisect_ort.diagnosis.result import SideName
from bisect_ort.search.answer import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import Value

# Where a fault comes and goes, a search can keep innocent nodes or runs, so a larger finding must repeat more often.
_REPEATS_OF_ONE, _REPEATS_OF_SEVERAL = 1, 4

Story = list[Lead]


class Unsteady(Exception):
    """A cut that showed the symptom did not show it again in a fresh worker."""


@dataclass
class Proof:
    """`healed` is the model of `scene` with the `kept` leads set aside. It is clean if it passes by `settled`.

    `refuted` leads cure the model, but not by their values. `rounding` are the leads that are proven to be noise.
    """

    scene: Scene
    kept: list[Lead]
    healed: Healed
    settled: Strictness
    culprits: list[Culprit] = field(default_factory=list)
    rounding: list[Lead] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    refuted: list[Lead] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.scene.oracle.rejudge(self.healed.seen, self.settled).symptoms

    def without(self, leads: Iterable[Lead]) -> list[Lead]:
        left_in = set(leads)
        return [lead for lead in self.kept if lead not in left_in]

    def apart_from(self, leads: Iterable[Lead]) -> list[Lead]:
        """Also without the leads that hold the same nodes for another symptom."""
        left_in = {lead.nodes for lead in leads}
        return [lead for lead in self.kept if lead.nodes not in left_in]

    def left_in(self, leads: Iterable[Lead]) -> Observation:
        """The model with these leads computed by the suspect, and all others by the reference."""
        return heal(self.scene, self.apart_from(leads)).seen

    def keep(self, leads: list[Lead]) -> None:
        self.kept, self.healed = leads, heal(self.scene, leads)


def prove(scene: Scene, leads: Sequence[Lead], settled: Strictness) -> Proof:
    scene.oracle.step("Proving", 3 * len({lead.story for lead in leads}))
    proof = Proof(scene, list(leads), heal(scene, leads), settled)
    _drop_those_without_effect(proof)
    _control_rounding(proof)
    stories = _stories(lead for lead in proof.kept if lead.is_blamed)
    unsteady = {story[0]: _repeat_afresh(scene, story[0]) for story in stories}
    audited = [story for story in stories if _is_wrong_result(story[0]) and not story[0].bisected]
    controlled = _controlled_together(proof, audited)
    for story in stories:
        lead = story[0] if story in audited else _one_that_matters(proof, story)
        sides = unsteady[lead] if lead in unsteady else _repeat_afresh(scene, lead)
        substitutes = story in controlled if story in audited else _passes_control(proof, [lead])
        # A failure has no values to feed, and values that vary can't be brought back.
        exempt = not lead.values or bool(sides)
        if substitutes or (exempt and _matters(proof, story) == "same"):
            proof.culprits += _culprits(proof, story, lead, "substitution" if substitutes else "separation", sides)
        else:
            proof.refuted += story
    return proof


def _drop_those_without_effect(proof: Proof) -> None:
    """Wrong values count if feeding them in moves the outputs, or else if the model does not agree without them."""
    quiet: list[Story] = []
    for story in reversed(_stories(lead for lead in proof.kept if lead.is_blamed or lead.is_rounding)):
        if _is_wrong_result(story[0]):
            fed = heal(proof.scene, proof.kept, _values_of(story)).seen
            if effect(proof.scene, fed, proof.healed.seen, "audit") == "gone":
                quiet.append(story)
        elif _matters(proof, story) == "gone":
            proof.keep(proof.without(story))

    def without_all_but(needed: list[int]) -> list[Lead]:
        return proof.without(lead for number, story in enumerate(quiet) if number not in needed for lead in story)

    def suffices(needed: list[int]) -> Answer:
        seen = heal(proof.scene, without_all_but(needed)).seen
        return "same" if effect(proof.scene, seen, proof.healed.seen, "slices") == "gone" else "gone"

    if quiet:
        needed = [] if suffices([]) == "same" else minimal(range(len(quiet)), suffices)
        kept = without_all_but(needed)
        proof.harmless += nodes_of(proof.without(kept))
        proof.keep(kept)


def _control_rounding(proof: Proof) -> None:
    """Fed the suspect's values for the sources and the amplifiers, the healed model must differ again."""
    leads = [lead for lead in proof.kept if lead.is_rounding]
    if not leads:
        return
    fed = heal(proof.scene, proof.kept, _values_of(leads)).seen
    if effect(proof.scene, fed, proof.healed.seen, "slices", leads[0].signature) != "same":
        proof.refuted += leads
        return
    amplifiers = [lead for lead in leads if lead.role == "amplifier" and not lead.inner_leads]
    followers = only_inherits(proof.scene, amplifiers, proof.healed.computed)
    if followers and len(followers) < len(leads) and _matters(proof, followers) == "gone":
        proof.keep(proof.without(followers))
    for lead in leads:
        was_given_more_than_rounding = not proof.healed.recomputed.isdisjoint(lead.nodes)
        if lead in proof.kept and not (lead.role == "amplifier" and was_given_more_than_rounding):
            proof.rounding.append(lead)


def _controlled_together(proof: Proof, stories: list[Story]) -> list[Story]:
    """Those that pass their control. One control serves any number that do."""
    if not stories or _passes_control(proof, [lead for story in stories for lead in story]):
        return stories
    half = len(stories) // 2
    return _controlled_together(proof, stories[:half]) + _controlled_together(proof, stories[half:]) if half else []


def _passes_control(proof: Proof, leads: list[Lead]) -> bool:
    """Fed the suspect's values for these nodes, the healed model must give what it gives with the nodes left in."""
    if not leads[0].values:
        return False
    wrong, healed = proof.left_in(leads), proof.healed.seen
    for values in _values_to_feed(proof, leads):
        if brings_back(proof.scene, heal(proof.scene, proof.kept, values).seen, wrong, healed):
            return True
    return False


def _values_to_feed(proof: Proof, leads: list[Lead]) -> Iterator[Runs]:
    """Those of a lone cut, and then those that the nodes give in the model, where one's error reaches the next."""
    scene, graph = proof.scene, proof.scene.graph
    if len(leads) == 1:
        yield leads[0].values
    results = {value for lead in leads for value in graph.results(lead.nodes)}
    # The audit has shown its nodes to be wrong in place. Others might only pass on an error that they are given.
    needed = {value for lead in leads if lead.bisected for value in graph.needs(lead.nodes)}
    downstream = graph.descendants(nodes_of(leads))
    inputs = {value for value in needed if value in graph.producer and graph.producer[value] not in downstream}
    computed = heal(scene, proof.apart_from(leads), exposed=results | inputs).computed
    criterion = scene.problem.criterion.at("whole")
    for run, values in computed.items():
        given = {name: values[name] for name in inputs if name in values and name in scene.trace.values[run]}
        if not all(found.agrees for found in criterion.compare(scene.store, scene.trace.values[run], given).values()):
            return
    yield {run: {name: values[name] for name in results if name in values} for run, values in computed.items()}


def _matters(proof: Proof, leads: list[Lead]) -> Answer:
    strictness: Strictness = "slices" if leads[0].is_rounding else "audit"
    return effect(proof.scene, proof.left_in(leads), proof.healed.seen, strictness, leads[0].signature)


def _one_that_matters(proof: Proof, story: Story) -> Lead:
    return minimal(story, lambda leads: _matters(proof, leads), [story[:1]])[0]


def _culprits(
    proof: Proof, story: Story, lead: Lead, kind: Literal["substitution", "separation"], unsteady: tuple[SideName, ...]
) -> list[Culprit]:
    assert lead.trial
    scene = proof.scene
    still_wrong = symptoms_in(scene.oracle.rejudge(proof.healed.seen, proof.settled))
    heals = proof.complete or bool(symptoms_in(proof.left_in(story)) - still_wrong)
    own = Culprit(
        scene,
        lead.trial,
        lead.trial,
        nodes_of(story),
        heals,
        kind if heals else None,
        repeats=tuple(other.nodes for other in story if other is not lead),
        notes=(*lead.notes, *_doubts(scene, lead)),
        overflows=lead.role == "overflow",
        unsteady=unsteady,
    )
    inner = [replace(found, outer=own.outer, aside=own.aside, heals=heals and found.heals) for found in lead.inner]
    return inner or [own]


def _doubts(scene: Scene, lead: Lead) -> Iterator[str]:
    """A node also stays in a set if the cut without it goes wrong in another way, which shows nothing about it."""
    assert lead.trial
    plan = lead.trial.plan
    for node in scene.graph.ordered(plan.nodes) if lead.bisected and len(plan.nodes) > 1 else ():
        if scene.attempt(plan.of(plan.nodes - {node}), lead.trial.symptom).answer == "other":
            yield f"{node} was not shown to be needed: without it, the other nodes go wrong in another way."


def _repeat_afresh(scene: Scene, lead: Lead) -> tuple[SideName, ...]:
    """Runs the cut again in a fresh process. Returns the sides that then give other values than before."""
    trial, oracle = lead.trial, scene.oracle
    assert trial
    scene.problem.suspect.runner.restart()
    alone = len(trial.plan.nodes) == len(trial.plan.runs) == 1
    unsteady: set[SideName] = set()
    for attempt in range(1, 1 + (_REPEATS_OF_ONE if alone else _REPEATS_OF_SEVERAL)):
        seen = oracle.observe(trial.problem, trial.symptom, attempt=attempt)
        if seen.answer(trial.symptom) != "same":
            raise Unsteady
        if not trial.symptom.failure:
            unsteady.update(_sides_that_vary(scene, trial, seen, attempt))
    return tuple(sorted(unsteady))


def _sides_that_vary(scene: Scene, trial: Trial, again: Observation, attempt: int) -> Iterator[SideName]:
    oracle, problem = scene.oracle, trial.problem
    reference = oracle.execute(problem.reference, problem.graph, problem.runs, attempt)
    if oracle.judge(trial.seen.reference, reference, problem.criterion).wrong():
        yield "reference"
    if oracle.judge(trial.seen.suspect, again.suspect, problem.criterion).wrong():
        yield "suspect"


def _is_wrong_result(lead: Lead) -> bool:
    """Its values are wrong, and so are those of the model, which runs."""
    return lead.is_blamed and bool(lead.values) and lead.signature is None


def _stories(leads: Iterable[Lead]) -> list[Story]:
    stories: dict[Hashable, Story] = {}
    for lead in leads:
        stories.setdefault(lead.story, []).append(lead)
    return list(stories.values())


def _values_of(leads: Iterable[Lead]) -> Runs:
    merged: dict[int, dict[str, Value]] = {}
    for lead in leads:
        for run, values in lead.values.items():
            merged.setdefault(run, {}).update(values)
    return merged
