"""The search as a whole: set each cause aside and go on, until the model runs and agrees. Then prove each."""

from dataclasses import dataclass, replace

from bisect_ort.diagnosis.locating.descend import descend
from bisect_ort.diagnosis.locating.heal import heal
from bisect_ort.diagnosis.locating.history import runs_needed
from bisect_ort.diagnosis.locating.hunt import Hunt
from bisect_ort.diagnosis.locating.leads import Lead, nodes_of
from bisect_ort.diagnosis.locating.notebook import Notebook
from bisect_ort.diagnosis.locating.prove import Proof, prove
from bisect_ort.diagnosis.locating.randomness import random_nodes
from bisect_ort.diagnosis.locating.surgery import is_from_surgery
from bisect_ort.diagnosis.probing.problem import Observation, Symptom
from bisect_ort.diagnosis.probing.scene import Plan, Scene

_MOST_ROUNDS = 100


@dataclass
class Inquiry:
    """With `only_loading`, it ends once the model loads."""

    scene: Scene
    notebook: Notebook
    only_loading: bool = False

    def __post_init__(self) -> None:
        self._leads: list[Lead] = []
        self._cleared: set[str] = set()
        self._harmless: list[str] = []
        # The runs that have finished on the suspect, and None once the model has loaded there.
        self._passed: set[int | None] = set()

    def settle(self) -> Proof:
        while True:
            self._search()
            proof = prove(self.scene, self._leads)
            self._harmless += proof.harmless
            if not proof.refuted:
                if proof.healed.seen.symptoms:
                    self.notebook.window = self.notebook.window or list(self._cleared)
                return replace(proof, harmless=list(dict.fromkeys(self._harmless)))
            self._cleared |= nodes_of(proof.refuted)
            self._leads = [lead for lead in proof.kept if lead not in proof.refuted]

    def _search(self) -> None:
        scene = self.scene
        for _ in range(_MOST_ROUNDS):
            if self._leads:
                scene.oracle.step("Healing", 1)
            seen = heal(scene, nodes_of(self._leads)).seen
            self._note(seen)
            symptoms = {s.signature: s for s in reversed(seen.symptoms) if s.in_loading or not self.only_loading}
            found = [lead for symptom in reversed(symptoms.values()) for lead in self._hunt(symptom, seen)]
            if not found:
                return
            self._leads += found
            self.notebook.unproven |= nodes_of(lead for lead in found if lead.role == "fault")
            self.notebook.window = []

    def _note(self, seen: Observation) -> None:
        if not seen.suspect.load_failure:
            self._passed |= {None, *seen.suspect.outputs}
        if seen.suspect.placement is not None:
            self.scene.placement = {**seen.suspect.placement, **(self.scene.placement or {})}
            self.notebook.placement = {**self.scene.placement, **self.notebook.placement}

    def _hunt(self, symptom: Symptom, seen: Observation) -> list[Lead]:
        scene, aside = self.scene, nodes_of(self._leads)
        rest = frozenset(scene.graph.nodes) - aside
        if not rest:
            return []
        if not symptom.failure and (random := random_nodes(scene, rest)):
            return [Lead(random, "random", "random")]
        remaining = scene.problem_of(Plan(rest, scene.runs)) if aside else scene.problem
        plan = Plan(rest, runs_needed(scene.oracle, remaining, symptom))
        hunt = Hunt(scene, plan, symptom, self.notebook, self._cleared, self._descend)
        leads = hunt.more_of(self._leads)
        leads = leads or (hunt.failure() if symptom.failure else hunt.wrong_result(self._wrong(symptom, seen, rest)))
        leads = [lead for lead in leads if not lead.nodes <= self._cleared]
        return [
            replace(lead, role="surgery") if is_from_surgery(scene, lead, aside, self._passed) else lead
            for lead in leads
        ]

    def _wrong(self, symptom: Symptom, seen: Observation, rest: frozenset[str]) -> list[str]:
        """The results of `rest` that the wrong outputs come from."""
        graph, wrong = self.scene.graph, seen.wrong(symptom.run)
        upstream = graph.ancestors(wrong, graph.nodes)
        return [
            v for v in graph.results(rest) if v in wrong or not (upstream - rest).isdisjoint(graph.readers.get(v, ()))
        ]

    def _descend(self, lead: Lead) -> Lead | None:
        def settle(inside: Scene, only_loading: bool) -> Proof:
            return Inquiry(inside, self.notebook, self.only_loading or only_loading).settle()

        return descend(self.scene, lead, settle)
