"""One round of the search: from a symptom to the nodes that should be set aside for it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnosis.locating.audit import Audit
from bisect_ort.diagnosis.locating.bisect import bisect, named_by
from bisect_ort.diagnosis.locating.leads import Lead
from bisect_ort.diagnosis.locating.notebook import Notebook
from bisect_ort.diagnosis.locating.rounding import amplifiers_in, amplifiers_of, is_sound, stepping_nodes
from bisect_ort.diagnosis.probing.problem import Symptom
from bisect_ort.diagnosis.probing.scene import Plan, Scene, Trial
from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.patterns import kind_of, twins
from bisect_ort.search.minimal import each_that_shows

# Searching only the ancestors of the wrong outputs costs a probe, which pays if it leaves out this share.
_WORTH_LEAVING_OUT = 0.3
_REWORDED = "The whole model fails with another message, which takes the nodes that follow as well."


@dataclass(frozen=True)
class Hunt:
    """`plan` holds the nodes that are not set aside, and the runs that the symptom takes.

    `cleared` nodes were tried and are no culprits. `descend` looks inside a lead that has bodies.
    """

    scene: Scene
    plan: Plan
    symptom: Symptom
    notebook: Notebook
    cleared: Collection[str]
    descend: Callable[[Lead], Lead | None]

    def more_of(self, leads: Sequence[Lead]) -> list[Lead]:
        """Other places where the nodes of a lead that took a search stand in the same way, and show the symptom."""
        graph, found = self.scene.graph, []
        for lead in {lead.story: lead for lead in leads if lead.bisected}.values():
            assert lead.trial
            if lead.signature == self.symptom.signature:
                others = twins(graph, graph.ordered(lead.trial.plan.nodes), self.plan.nodes)
                shown = each_that_shows(others, lambda groups: self._attempt(frozenset().union(*groups)).answer)
                found += [twin for nodes in shown if (twin := self._lead(self._attempt(nodes), bisected=True))]
            if found:
                break
        return found

    def failure(self) -> list[Lead]:
        trial = bisect(
            self.scene, self.plan, self.symptom, named_by(self.scene, self.plan, self.symptom), self.notebook
        )
        if trial is None:
            return []
        # A sound node fails too when an earlier one hands it a wrong shape or index.
        if self.symptom.run is not None and (before := self.scene.graph.ordered(trial.plan.nodes)[:-1]):
            earlier = replace(self, plan=trial.plan.of(before), symptom=Symptom(self.symptom.run))
            if earlier._attempt(before).answer == "same":
                leads = earlier.wrong_result(self.scene.graph.results(before))
                if any(lead.role == "fault" for lead in leads):
                    return leads
        core = self._without_reporters(trial)
        lead = self._lead(core, bisected=True)
        return [lead if core is trial else replace(lead, notes=(*lead.notes, _REWORDED))] if lead else []

    def _without_reporters(self, trial: Trial) -> Trial:
        """Where the first nodes of a set fail by themselves, the later ones only change how the error is told."""
        nodes = self.scene.graph.ordered(trial.plan.nodes)
        if len(nodes) == 1 or not _is_error(trial.symptom):
            return trial
        front = self.scene.attempt(trial.plan.of(nodes[:-1]), trial.symptom)
        own = next(filter(_is_error, front.seen.symptoms), None)
        core = own and bisect(self.scene, front.plan, own, [], self.notebook)
        return self._without_reporters(core) if core else trial

    def wrong_result(self, wrong: Collection[str]) -> list[Lead]:
        scene, graph, plan = self.scene, self.scene.graph, self.plan
        scene.oracle.step("Tracing", 1)
        audit = Audit(scene, plan.nodes, plan.runs)
        self.notebook.audits.append(audit)
        scene.oracle.step("Auditing")
        nominees = [node for node in audit.diverging() if self._is_nominee(audit, node)]
        if leads := [lead for node in nominees if (lead := self._confirmed(node))]:
            return leads
        if not audit.shows(wrong) and (stepping := stepping_nodes(graph, plan.nodes)):
            # Exposing everything switched off the fusions whose rounding differs.
            audit = Audit(scene, plan.nodes, plan.runs, {v for n in stepping for v in graph.reads[n] + graph.writes[n]})
        if audit.shows(wrong) and (found := [n for n in amplifiers_in(audit, wrong) if n not in self.cleared]):
            return [self._amplifier(audit, node) for node in found]
        upstream = list(graph.ancestors(wrong, plan.nodes))
        guesses = [upstream] if len(upstream) <= (1 - _WORTH_LEAVING_OUT) * len(plan.nodes) else []
        trial = bisect(scene, plan, self.symptom, guesses, self.notebook)
        if trial is None:
            return []
        return list(filter(None, [self._lead(trial, bisected=True)]))

    def _is_nominee(self, audit: Audit, node: str) -> bool:
        if node in self.cleared or audit.own.get(node) is None or is_sound(audit, node):
            return False
        # Runtimes treat a NaN in different ways, and the one that made it is to blame.
        return not any(
            audit.differences[v].mismatch == "nonfinite" for v in audit.graph.reads[node] if v in audit.differences
        )

    def _confirmed(self, node: str) -> Lead | None:
        """The audit only nominates: the node's own cut must show the symptom."""
        trial = self._attempt([node])
        return self._lead(trial, bisected=False) if trial.answer == "same" else None

    def _attempt(self, nodes: Collection[str]) -> Trial:
        return self.scene.attempt(self.plan.of(nodes), self.symptom)

    def _amplifier(self, audit: Audit, node: str) -> Lead:
        made = [value for value in audit.graph.writes[node] if value in audit.actual]
        return Lead(
            frozenset([node]), "amplifier", "noise", {audit.run: {value: audit.actual[value] for value in made}}
        )

    def _lead(self, trial: Trial, bisected: bool) -> Lead | None:
        graph, nodes = self.scene.graph, trial.plan.nodes
        if all(node.startswith(PADDING) for node in nodes):
            return None
        values = {} if trial.symptom.failure else trial.seen.suspect.outputs
        if not trial.symptom.failure and (amplifiers := amplifiers_of(self.scene, trial)):
            made = {value for node in amplifiers for value in graph.writes[node]}
            values = {run: {name: feed[name] for name in made.intersection(feed)} for run, feed in values.items()}
            return Lead(frozenset(amplifiers), "amplifier", "noise", values, trial, bisected)
        story = (self.symptom.signature, *(kind_of(graph.nodes[node]) for node in graph.ordered(nodes)))
        return self.descend(Lead(nodes, "fault", story, values, trial, bisected, signature=self.symptom.signature))


def _is_error(symptom: Symptom) -> bool:
    return symptom.failure is not None and symptom.failure.kind in ("load-error", "run-error")
