"""Whether a change on the suspect's side cures some of the findings, on the whole model."""

from collections.abc import Iterable

from bisect_ort.diagnosis.locating.heal import Change, heal
from bisect_ort.diagnosis.locating.leads import Culprit, nodes_of
from bisect_ort.diagnosis.locating.prove import Proof, symptoms_in
from bisect_ort.diagnosis.probing.problem import Observation
from bisect_ort.diagnosis.probing.scene import Scene


def cures(scene: Scene, proof: Proof, culprits: Iterable[Culprit], change: Change) -> Observation | None:
    """What was seen, if with these culprits back in and all else healed, the changed model is as good as healed."""
    aside = nodes_of(proof.kept).difference(*(culprit.aside for culprit in culprits))
    seen = heal(scene, aside, change=change).seen
    return seen if symptoms_in(seen) <= symptoms_in(proof.healed.seen) else None
