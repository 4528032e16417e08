"""From candidates to culprits: keep those that matter to the outputs, and run their controls."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.method.effects import brings_back, effect, symptoms_in
from bisect_ort.method.parts import Candidate, Culprit, nodes_of
from bisect_ort.method.rounding import only_inherits
from bisect_ort.parts.nodes.heal import Healed, heal
from bisect_ort.probe.criterion import Strictness
from bisect_ort.probe.problem import Observation, Runs
from bisect_ort.probe.traced_model import CutResult, TracedModel
from bisect_ort.result import SideName
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.tensors.store import Value

# Where a fault comes and goes, a search can keep innocent nodes or runs, so a larger finding must repeat more often.
_REPEATS_OF_ONE, _REPEATS_OF_SEVERAL = 1, 4

Story = list[Candidate]


class Unsteady(Exception):
    """A cut that showed the symptom did not show it again in a fresh worker."""


@dataclass
class Proof:
    """`healed` is the model of `traced` with the `kept` candidates set aside. It is clean if it passes by `settled`.

    `refuted` candidates cure the model, but not by their values. `rounding` are the candidates that are proven to be noise.
    """

    traced: TracedModel
    kept: list[Candidate]
    healed: Healed
    settled: Strictness
    culprits: list[Culprit] = field(default_factory=list)
    rounding: list[Candidate] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    refuted: list[Candidate] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.traced.oracle.compare_at(self.healed.seen, self.settled).symptoms

    def without(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        left_in = set(candidates)
        return [candidate for candidate in self.kept if candidate not in left_in]

    def apart_from(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Also without the candidates that hold the same nodes for another symptom."""
        left_in = {candidate.nodes for candidate in candidates}
        return [candidate for candidate in self.kept if candidate.nodes not in left_in]

    def left_in(self, candidates: Iterable[Candidate]) -> Observation:
        """The model with these candidates computed by the suspect, and all others by the reference."""
        return heal(self.traced, self.apart_from(candidates)).seen

    def keep(self, candidates: list[Candidate]) -> None:
        self.kept, self.healed = candidates, heal(self.traced, candidates)


def prove(traced: TracedModel, candidates: Sequence[Candidate], settled: Strictness) -> Proof:
    traced.oracle.step("Proving", 3 * len({candidate.story for candidate in candidates}))
    proof = Proof(traced, list(candidates), heal(traced, candidates), settled)
    _drop_those_without_effect(proof)
    _control_rounding(proof)
    stories = _stories(candidate for candidate in proof.kept if candidate.is_blamed)
    unsteady = {story[0]: _repeat_afresh(traced, story[0]) for story in stories}
    audited = [story for story in stories if _is_wrong_result(story[0]) and not story[0].bisected]
    controlled = _controlled_together(proof, audited)
    for story in stories:
        candidate = story[0] if story in audited else _one_that_matters(proof, story)
        sides = unsteady[candidate] if candidate in unsteady else _repeat_afresh(traced, candidate)
        substitutes = story in controlled if story in audited else _passes_control(proof, [candidate])
        # A failure has no values to feed, and values that vary can't be brought back.
        exempt = not candidate.values or bool(sides)
        if substitutes or (exempt and _matters(proof, story) == "same"):
            proof.culprits += _culprits(proof, story, candidate, "substitution" if substitutes else "separation", sides)
        else:
            proof.refuted += story
    return proof


def _drop_those_without_effect(proof: Proof) -> None:
    """Wrong values count if feeding them in moves the outputs, or else if the model does not agree without them."""
    quiet: list[Story] = []
    for story in reversed(
        _stories(candidate for candidate in proof.kept if candidate.is_blamed or candidate.is_rounding)
    ):
        if _is_wrong_result(story[0]):
            fed = heal(proof.traced, proof.kept, _values_of(story)).seen
            if effect(proof.traced, fed, proof.healed.seen, "audit") == "gone":
                quiet.append(story)
        elif _matters(proof, story) == "gone":
            proof.keep(proof.without(story))

    def without_all_but(needed: list[int]) -> list[Candidate]:
        return proof.without(
            candidate for number, story in enumerate(quiet) if number not in needed for candidate in story
        )

    def suffices(needed: list[int]) -> Answer:
        seen = heal(proof.traced, without_all_but(needed)).seen
        return "same" if effect(proof.traced, seen, proof.healed.seen, "slices") == "gone" else "gone"

    if quiet:
        needed = [] if suffices([]) == "same" else minimal(range(len(quiet)), suffices)
        kept = without_all_but(needed)
        proof.harmless += nodes_of(proof.without(kept))
        proof.keep(kept)


def _control_rounding(proof: Proof) -> None:
    """Fed the suspect's values for the sources and the amplifiers, the healed model must differ again."""
    candidates = [candidate for candidate in proof.kept if candidate.is_rounding]
    if not candidates:
        return
    fed = heal(proof.traced, proof.kept, _values_of(candidates)).seen
    if effect(proof.traced, fed, proof.healed.seen, "slices", candidates[0].signature) != "same":
        proof.refuted += candidates
        return
    amplifiers = [
        candidate for candidate in candidates if candidate.role == "amplifier" and not candidate.inner_candidates
    ]
    followers = only_inherits(proof.traced, amplifiers, proof.healed.computed)
    if followers and len(followers) < len(candidates) and _matters(proof, followers) == "gone":
        proof.keep(proof.without(followers))
    for candidate in candidates:
        was_given_more_than_rounding = not proof.healed.recomputed.isdisjoint(candidate.nodes)
        if candidate in proof.kept and not (candidate.role == "amplifier" and was_given_more_than_rounding):
            proof.rounding.append(candidate)


def _controlled_together(proof: Proof, stories: list[Story]) -> list[Story]:
    """Those that pass their control. One control serves any number that do."""
    if not stories or _passes_control(proof, [candidate for story in stories for candidate in story]):
        return stories
    half = len(stories) // 2
    return _controlled_together(proof, stories[:half]) + _controlled_together(proof, stories[half:]) if half else []


def _passes_control(proof: Proof, candidates: list[Candidate]) -> bool:
    """Fed the suspect's values for these nodes, the healed model must give what it gives with the nodes left in."""
    if not candidates[0].values:
        return False
    wrong, healed = proof.left_in(candidates), proof.healed.seen
    for values in _values_to_feed(proof, candidates):
        if brings_back(proof.traced, heal(proof.traced, proof.kept, values).seen, wrong, healed):
            return True
    return False


def _values_to_feed(proof: Proof, candidates: list[Candidate]) -> Iterator[Runs]:
    """Those of a lone cut, and then those that the nodes give in the model, where one's error reaches the next."""
    traced, graph = proof.traced, proof.traced.graph
    if len(candidates) == 1:
        yield candidates[0].values
    results = {value for candidate in candidates for value in graph.results(candidate.nodes)}
    # The audit has shown its nodes to be wrong in place. Others might only pass on an error that they are given.
    needed = {value for candidate in candidates if candidate.bisected for value in graph.needs(candidate.nodes)}
    downstream = graph.descendants(nodes_of(candidates))
    inputs = {value for value in needed if value in graph.producer and graph.producer[value] not in downstream}
    computed = heal(traced, proof.apart_from(candidates), exposed=results | inputs).computed
    criterion = traced.problem.criterion.at("whole")
    for run, values in computed.items():
        given = {name: values[name] for name in inputs if name in values and name in traced.trace.values[run]}
        if not all(found.agrees for found in criterion.compare(traced.store, traced.trace.values[run], given).values()):
            return
    yield {run: {name: values[name] for name in results if name in values} for run, values in computed.items()}


def _matters(proof: Proof, candidates: list[Candidate]) -> Answer:
    strictness: Strictness = "slices" if candidates[0].is_rounding else "audit"
    return effect(proof.traced, proof.left_in(candidates), proof.healed.seen, strictness, candidates[0].signature)


def _one_that_matters(proof: Proof, story: Story) -> Candidate:
    return minimal(story, lambda candidates: _matters(proof, candidates), [story[:1]])[0]


def _culprits(
    proof: Proof,
    story: Story,
    candidate: Candidate,
    kind: Literal["substitution", "separation"],
    unsteady: tuple[SideName, ...],
) -> list[Culprit]:
    assert candidate.cut
    traced = proof.traced
    still_wrong = symptoms_in(traced.oracle.compare_at(proof.healed.seen, proof.settled))
    heals = proof.complete or bool(symptoms_in(proof.left_in(story)) - still_wrong)
    own = Culprit(
        traced,
        candidate.cut,
        candidate.cut,
        nodes_of(story),
        heals,
        kind if heals else None,
        repeats=tuple(other.nodes for other in story if other is not candidate),
        notes=(*candidate.notes, *_doubts(traced, candidate)),
        overflows=candidate.role == "overflow",
        unsteady=unsteady,
    )
    inner = [replace(found, outer=own.outer, aside=own.aside, heals=heals and found.heals) for found in candidate.inner]
    return inner or [own]


def _doubts(traced: TracedModel, candidate: Candidate) -> Iterator[str]:
    """A node also stays in a set if the cut without it goes wrong in another way, which shows nothing about it."""
    assert candidate.cut
    spec = candidate.cut.spec
    for node in traced.graph.ordered(spec.nodes) if candidate.bisected and len(spec.nodes) > 1 else ():
        if traced.attempt(spec.of(spec.nodes - {node}), candidate.cut.symptom).answer == "other":
            yield f"{node} was not shown to be needed: without it, the other nodes go wrong in another way."


def _repeat_afresh(traced: TracedModel, candidate: Candidate) -> tuple[SideName, ...]:
    """Runs the cut again in a fresh process. Returns the sides that then give other values than before."""
    cut, oracle = candidate.cut, traced.oracle
    assert cut
    traced.problem.suspect.runner.restart()
    alone = len(cut.spec.nodes) == len(cut.spec.runs) == 1
    unsteady: set[SideName] = set()
    for attempt in range(1, 1 + (_REPEATS_OF_ONE if alone else _REPEATS_OF_SEVERAL)):
        seen = oracle.observe(cut.problem, cut.symptom, attempt=attempt)
        if seen.answer(cut.symptom) != "same":
            raise Unsteady
        if not cut.symptom.failure:
            unsteady.update(_sides_that_vary(traced, cut, seen, attempt))
    return tuple(sorted(unsteady))


def _sides_that_vary(traced: TracedModel, cut: CutResult, again: Observation, attempt: int) -> Iterator[SideName]:
    oracle, problem = traced.oracle, cut.problem
    reference = oracle.execute(problem.reference, problem.graph, problem.runs, attempt)
    if oracle.compare(cut.seen.reference, reference, problem.criterion).wrong():
        yield "reference"
    if oracle.compare(cut.seen.suspect, again.suspect, problem.criterion).wrong():
        yield "suspect"


def _is_wrong_result(candidate: Candidate) -> bool:
    """Its values are wrong, and so are those of the model, which runs."""
    return candidate.is_blamed and bool(candidate.values) and candidate.signature is None


def _stories(candidates: Iterable[Candidate]) -> list[Story]:
    stories: dict[Hashable, Story] = {}
    for candidate in candidates:
        stories.setdefault(candidate.story, []).append(candidate)
    return list(stories.values())


def _values_of(candidates: Iterable[Candidate]) -> Runs:
    merged: dict[int, dict[str, Value]] = {}
    for candidate in candidates:
        for run, values in candidate.values.items():
            merged.setdefault(run, {}).update(values)
    return merged
