"""One round of the search: from a symptom to the nodes that should be set aside for it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnosis.locating.audit import Audit
from bisect_ort.diagnosis.locating.bisect import bisect, named_by
from bisect_ort.diagnosis.locating.leads import Lead, Role, story_of
from bisect_ort.diagnosis.locating.notebook import Notebook
from bisect_ort.diagnosis.locating.overflow import is_right_in_float32, out_of_range, overflows_inside
from bisect_ort.diagnosis.locating.rounding import amplifiers_in, rounding_in, sources_in, stepping_nodes
from bisect_ort.diagnosis.probing.problem import Symptom
from bisect_ort.diagnosis.probing.scene import Plan, Scene, Trial
from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.patterns import twins
from bisect_ort.search.minimal import each_that_shows

# Searching only the ancestors of the wrong outputs costs a probe, which pays if it leaves out this share.
_WORTH_LEAVING_OUT = 0.3
_MOST_FOLDED = 8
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
                if any(lead.is_blamed for lead in leads):
                    return [replace(lead, signature=self.symptom.signature) for lead in leads if lead.is_blamed]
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
        """For `wrong` values that are beyond their limit."""
        audit = self.audit()
        return self.wrong_nodes(audit, wrong) or self.rounding(audit, wrong) or self.bisected(wrong)

    def audit(self) -> Audit:
        self.scene.oracle.step("Tracing", 1)
        audit = Audit(self.scene, self.plan.nodes, self.plan.runs)
        self.notebook.audits.append(audit)
        self.scene.oracle.step("Auditing")
        return audit

    def wrong_nodes(self, audit: Audit, wrong: Collection[str]) -> list[Lead]:
        """The audit only nominates: the cut of the nodes must show the symptom."""
        leads = list(self._overflows(audit, wrong))
        taken = {node for lead in leads for node in lead.nodes}
        # A small slice can be wrong in a tensor that seems right, so if nothing plain is found, all nodes are replayed.
        for suspects in (audit.diverging, audit.differing):
            for node in suspects():
                if node not in taken and self._is_nominee(audit, node):
                    taken.add(node)
                    leads += self._confirmed(audit, node)
            if leads:
                break
        return leads

    def rounding(self, audit: Audit, wrong: Collection[str]) -> list[Lead]:
        graph, plan = self.scene.graph, self.plan
        explained = audit.shows(wrong) and audit.is_all_sound(wrong)
        if not audit.shows(wrong) and (stepping := stepping_nodes(graph, plan.nodes)):
            # Exposing everything switched off the fusions whose rounding differs.
            exposed = {value for node in stepping for value in graph.reads[node] + graph.writes[node]}
            audit = Audit(self.scene, plan.nodes, plan.runs, exposed)
        if not audit.shows(wrong):
            return []
        roles: dict[str, Role] = dict.fromkeys(amplifiers_in(audit, wrong), "amplifier")
        if explained:
            roles = {**dict.fromkeys(sources_in(audit, wrong, visible_only=bool(roles)), "source"), **roles}
        leads = []
        for node in graph.ordered(roles.keys() - self.cleared):
            values = {value: audit.actual[value] for value in graph.writes[node] if value in audit.actual}
            leads.append(Lead(frozenset([node]), roles[node], "noise", {audit.run: values}))
        return leads

    def bisected(self, wrong: Collection[str]) -> list[Lead]:
        upstream = list(self.scene.graph.ancestors(wrong, self.plan.nodes))
        guesses = [upstream] if len(upstream) <= (1 - _WORTH_LEAVING_OUT) * len(self.plan.nodes) else []
        trial = bisect(self.scene, self.plan, self.symptom, guesses, self.notebook)
        lead = trial and self._lead(trial, bisected=True)
        return [lead] if lead else []

    def _overflows(self, audit: Audit, wrong: Collection[str]) -> Iterator[Lead]:
        for nodes in out_of_range(audit, wrong):
            if nodes <= set(self.cleared):
                continue
            trial = self._attempt(nodes)
            if trial.answer == "same" and is_right_in_float32(self.scene, trial):
                yield Lead(
                    nodes, "overflow", story_of(self.scene.graph, "overflow", nodes), trial.seen.suspect.outputs, trial
                )

    def _is_nominee(self, audit: Audit, node: str) -> bool:
        if node in self.cleared or audit.own.get(node) is None or audit.is_sound(node):
            return False
        # Runtimes treat a NaN in different ways, and the one that made it is to blame.
        inputs = (audit.differences[value] for value in audit.graph.reads[node] if value in audit.differences)
        return all(difference.mismatch != "nonfinite" for difference in inputs)

    def _confirmed(self, audit: Audit, node: str) -> list[Lead]:
        """The nominee, or else a node that folds into it, whose result no trace shows."""
        graph = self.scene.graph
        folding = {name for name in self.plan.nodes if self.scene.known.folded.issuperset(graph.writes[name])}
        floats = (value for value in graph.reads[node] if self.scene.holds_floats(value))
        for name in [node, *graph.ordered(graph.ancestors(floats, folding) - set(self.cleared))[-_MOST_FOLDED:]]:
            trial = self._attempt([name])
            lead = self._lead(trial, bisected=name != node) if trial.answer == "same" else None
            if lead and lead.is_rounding and not lead.inner_leads:
                audit.excused.add(node)
                return []
            if lead:
                return [lead]
        audit.right_alone.add(node)
        return []

    def _attempt(self, nodes: Collection[str]) -> Trial:
        return self.scene.attempt(self.plan.of(nodes), self.symptom)

    def _lead(self, trial: Trial, bisected: bool) -> Lead | None:
        scene, nodes = self.scene, trial.plan.nodes
        if all(node.startswith(PADDING) for node in nodes):
            return None
        if trial.symptom.failure:
            story = story_of(self.scene.graph, self.symptom.signature, nodes)
            return self.descend(Lead(nodes, "fault", story, {}, trial, bisected, signature=self.symptom.signature))
        values = trial.seen.suspect.outputs
        if overflows_inside(scene, trial):
            return Lead(nodes, "overflow", story_of(self.scene.graph, "overflow", nodes), values, trial, bisected)
        lead = self.descend(Lead(nodes, "fault", story_of(self.scene.graph, None, nodes), values, trial, bisected))
        if lead and (lead.inner or lead.role != "fault"):
            return lead
        if not scene.oracle.rejudge(trial.seen, "slices").wrong():
            # It was only a reason to look inside its bodies.
            return None
        if found := rounding_in(scene, trial):
            last, role = found
            made = {value for node in last for value in scene.graph.writes[node]}
            values = {run: {name: feed[name] for name in made.intersection(feed)} for run, feed in values.items()}
            return Lead(frozenset(last), role, "noise", values, trial, bisected)
        return lead


def _is_error(symptom: Symptom) -> bool:
    return symptom.failure is not None and symptom.failure.kind in ("load-error", "run-error")
