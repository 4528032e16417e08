"""Why the search between two models blames no region, in sentences."""

from collections.abc import Collection

from onnx import TensorProto

from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.graph.shapes import describe_type
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.method.flakiness import random_nodes
from bisect_ort.notes import Note
from bisect_ort.probe import Observation, Ports

_MOST_NAMED = 3
_BY_ITSELF = "Run the rewritten model by itself, without --suspect-model, to examine the runtime."
STALE = Note(
    "The symptom goes once the shapes and types that the rewritten model declares inside (value_info) "
    "and its unused nodes are left out. Those are the likely cause, unless the symptom comes and goes."
)
UNMEASURED = Note("Restoring these nodes heals the model, but their results could not be traced and compared.")
HIDDEN = Note(f"The symptom goes when inner tensors are exposed, which stops optimizations. {_BY_ITSELF}")


def unhealed(alignment: Alignment, ports: Ports, restored: Observation, unchanged: Observation, labels: Labels) -> Note:
    """`restored` is the run with every region restored, and `unchanged` that of the original on the suspect."""
    original = ports.original
    if unchanged.symptoms:
        random = random_nodes(alignment.traced, original.nodes)
        wrong_too = Note("The original goes wrong on the suspect too. Run it without --suspect-model first.")
        return by_chance(random, labels) if random else wrong_too
    fixed = [name for name in restored.wrong() if name not in original.producer]
    if fixed:
        sentence = "No node of the original makes {names}: it is a constant or an input there. Compare those."
        return Note(sentence, names=", ".join(fixed))
    redeclared, is_narrowed = [], False
    for own, name in (*ports.inputs.items(), *ports.outputs.items()):
        old, new = original.declared[name].type, ports.rewritten.declared[own].type
        if describe_type(old) != describe_type(new):
            redeclared.append(f"{name} was {describe_type(old)}, and is {describe_type(new)}")
            is_narrowed |= new.tensor_type.elem_type == TensorProto.FLOAT16 != old.tensor_type.elem_type
    return Note(
        "{symptom} even with every region restored, which leaves the inputs, the outputs and the opsets."
        + " Declared otherwise: {redeclared}." * bool(redeclared)
        + " Keep those in float32 (keep_io_types=True)." * is_narrowed,
        symptom="It fails" if restored.suspect.failure else "The outputs differ",
        redeclared="; ".join(redeclared[:_MOST_NAMED]),
    )


def by_chance(nodes: Collection[str], labels: Labels) -> Note:
    return Note(
        "Nodes that are random by design differ between sessions: {nodes}. Give them one seed in both models.",
        nodes=", ".join(node.title for node in labelled(nodes, labels)[:_MOST_NAMED]),
    )
