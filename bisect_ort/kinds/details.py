"""A node as a person wants to read it: attributes, types, and where in the source it came from."""

import re

from onnx import AttributeProto, NodeProto, helper

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import describe_type, infer_types
from bisect_ort.probe import TracedModel
from bisect_ort.result import Detail, Port
from bisect_ort.tensors.store import describe

# As a Python traceback writes a frame, and as TorchScript does.
_FRAME = re.compile(r'File "(?:[^"]*[\\/])?([^"\\/]+)", line (\d+)|([^\s\\/]+\.py)\((\d+)\)')


def detail(traced: TracedModel, name: str, run: int, labels: Labels) -> Detail:
    graph, node, values = traced.graph, traced.graph.nodes[name], traced.trace.values.get(run, {})

    def port(value: str) -> Port:
        shown = describe(values[value]) if value in values else describe_type(traced.known.types.get(value))
        return Port(value, shown, value in graph.constants or value in traced.known.folded)

    attributes = {
        found.name: attribute_text(node, found) for found in node.attribute if found.type != AttributeProto.GRAPH
    }
    inputs, outputs = tuple(map(port, graph.reads[name])), tuple(map(port, graph.writes[name]))
    return Detail(labels[name], attributes, inputs, outputs, _source(node), _branches(traced, node))


def _source(node: NodeProto) -> str | None:
    """The innermost frame: last in a traceback, first in TorchScript's list. Without the user's folders."""
    frames = _FRAME.findall("\n".join([node.doc_string, *(entry.value for entry in node.metadata_props)]))
    if not frames:
        return None
    return ":".join(frames[-1][:2] if frames[-1][0] else frames[0][2:])


def _branches(traced: TracedModel, node: NodeProto) -> dict[str, tuple[str, ...]]:
    if node.op_type != "If":
        return {}
    graph, shown = traced.graph, {}
    outer = [
        helper.make_value_info(v, traced.known.types[v]) for v in graph.reads[node.name] if v in traced.known.types
    ]
    for role, body in bodies(node).items():
        inputs = [value for value in outer if value.name not in graph.constants]
        branch = graph.rebuilt(list(body.node), inputs, list(body.output), list(body.initializer))
        types = infer_types(branch)
        shown[role] = tuple(describe_type(types.get(value.name)) for value in body.output)
    return shown
