"""Binary search over cuts, down to the smallest set of nodes that shows a symptom."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.diagnosis.locating.notebook import Notebook
from bisect_ort.diagnosis.probing.events import Narrowed
from bisect_ort.diagnosis.probing.problem import Symptom
from bisect_ort.diagnosis.probing.scene import Plan, Scene, Trial
from bisect_ort.graph.protos import walk
from bisect_ort.search.answer import Answer
from bisect_ort.search.minimal import minimal

_MOST_HINTS = 2
# A symptom that takes more is a matter of size, such as memory or time, and these nodes are not to blame for it.
_MOST_CULPRITS = 64


def bisect(scene: Scene, plan: Plan, symptom: Symptom, guesses: list[list[str]], notebook: Notebook) -> Trial | None:
    """`plan` shows the symptom. Returns the trial of the smallest set, or None if no few nodes show it."""
    nodes = scene.graph.ordered(plan.nodes)
    scene.oracle.step("Bisecting", len(nodes).bit_length() + 3)
    notebook.window = nodes

    def ask(kept: list[str]) -> Answer:
        answer = scene.attempt(plan.of(kept), symptom).answer
        if answer == "same" and len(kept) < len(notebook.window):
            notebook.window = kept
            scene.oracle.progress(Narrowed(len(kept), len(nodes)))
        return answer

    found = minimal(nodes, ask, guesses, _MOST_CULPRITS)
    if len(found) > _MOST_CULPRITS or (trial := scene.attempt(plan.of(found), symptom)).answer != "same":
        return None
    while smaller := _without_bystander(scene, trial):
        trial = smaller
    return trial


def named_by(scene: Scene, plan: Plan, symptom: Symptom) -> list[list[str]]:
    """The nodes that a failure names, to be tried first. A node in a body stands for the one that encloses it."""
    graph = scene.graph
    owner = {value: name for name in plan.nodes for value in graph.writes[name]}
    owner |= {inner.name: name for name in plan.nodes for inner in walk([graph.nodes[name]])}
    named = dict.fromkeys(owner[name] for name in symptom.failure.mentioned(owner)) if symptom.failure else {}
    return [[node] for node in named][:_MOST_HINTS]


def _without_bystander(scene: Scene, trial: Trial) -> Trial | None:
    """A node at the edge may be needed only to be a neighbour, or to make a shape known or unknown."""
    trials = (scene.attempt(plan, trial.symptom) for plan in _stand_ins(scene, trial.plan))
    return next((found for found in trials if found.answer == "same"), None)


def _stand_ins(scene: Scene, plan: Plan) -> Iterator[Plan]:
    graph = scene.graph
    for node in graph.ordered(plan.nodes):
        rest = plan.nodes - {node}
        first, last = rest.isdisjoint(graph.sources(node)), rest.isdisjoint(graph.sinks(node))
        if rest and first != last:
            shared = scene.edges(rest, rest).intersection((*graph.reads[node], *graph.writes[node]))
            yield replace(plan, nodes=rest, padded=plan.padded | shared)
            if first:
                yield replace(plan, nodes=rest, shapes="static")
                yield replace(plan, nodes=rest, shapes="dynamic")
