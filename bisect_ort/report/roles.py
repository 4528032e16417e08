"""The part that a node plays in a diagnosis."""

from bisect_ort.result import Diagnosis, Row

TITLES = {
    "culprit": "culprit",
    "source": "source of rounding",
    "amplifier": "amplifier",
    "harmless": "harmless",
    "narrowed": "not ruled out",
    "encloses": "encloses a culprit",
    "first": "first to differ",
}


def of(diagnosis: Diagnosis) -> dict[int, str]:
    """By node id, the weightiest first. A node with several parts gets the weightiest of them."""
    culprits = [node for each in diagnosis.findings for group in (each.nodes, *each.repeats) for node in group]
    enclosing = {(node.scope[:depth], scope.index) for node in culprits for depth, scope in enumerate(node.scope)}
    groups = {
        "culprit": culprits,
        "source": diagnosis.sources,
        "amplifier": diagnosis.amplifiers,
        "harmless": diagnosis.harmless,
        "narrowed": diagnosis.narrowed,
        "encloses": [row.node for row in diagnosis.nodes if (row.node.scope, row.node.index) in enclosing],
        "first": [diagnosis.first_divergence] if diagnosis.first_divergence else [],
    }
    found: dict[int, str] = {}
    for role, nodes in groups.items():
        for node in nodes:
            found.setdefault(node.id, role)
    return found


def ran_elsewhere(diagnosis: Diagnosis, row: Row) -> bool:
    return row.provider not in (None, diagnosis.suspect.runtime.provider)
