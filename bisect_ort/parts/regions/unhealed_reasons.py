"""Why a rewritten model stays wrong with all of its regions restored."""

from collections.abc import Iterator

from bisect_ort.graph.labels import Labels
from bisect_ort.graph.shapes import describe_type
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.probe.ports import Counterpart
from bisect_ort.probe.problem import Observation
from bisect_ort.probe.traced_model import TracedModel

_MOST_NAMED = 3


def unhealed(
    traced: TracedModel, other: Counterpart, restored: Observation, unchanged: Observation, labels: Labels
) -> str:
    """`restored` is the run with every region restored, and `unchanged` that of the original on the suspect."""
    original = traced.graph
    if unchanged.symptoms:
        if nodes := original.ordered(random_nodes(traced, original.nodes)):
            return by_chance([labels[node].title for node in nodes])
        return "The original goes wrong on the suspect too. Run it without --suspect-model first."
    if fixed := [name for name in restored.wrong() if name not in original.producer]:
        return f"No node of the original makes {', '.join(fixed)}: it is a constant or an input there. Compare those."
    failure = restored.suspect.failure
    symptom = "It fails" if failure else "The outputs differ"
    told = f"{symptom} even with every region restored, which leaves the inputs, the outputs and the opsets."
    if declared := [*_redeclared(other)][:_MOST_NAMED]:
        told += f" Declared otherwise: {'; '.join(declared)}."
    narrowed = any("float16" in each for each in declared) and other.narrow
    return told + " Keep those in float32 (keep_io_types=True)." * narrowed


def by_chance(titles: list[str]) -> str:
    named = ", ".join(titles[:_MOST_NAMED])
    return f"Nodes that are random by design differ between sessions: {named}. Give them one seed in both models."


def _redeclared(other: Counterpart) -> Iterator[str]:
    for own, name in (*other.inputs.items(), *other.outputs.items()):
        old, new = describe_type(other.original.declared[name].type), describe_type(other.graph.declared[own].type)
        if old != new:
            yield f"{name} was {old}, and is {new}"
