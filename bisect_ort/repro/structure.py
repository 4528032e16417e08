"""Passes over the nodes of a draft. Each only proposes."""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from bisect_ort.diagnosis.problem import Outcome
from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import renamed, walk
from bisect_ort.graph.shapes import declare
from bisect_ort.repro.draft import Draft, scopes_in
from bisect_ort.repro.roles import formal_inputs, schema_of

_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_LISTED_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_BIASES = {"Conv": "B", "ConvTranspose": "B", "LayerNormalization": "B", "Gemm": "C"}


def tidy(draft: Draft, reference: Outcome) -> Draft:
    """The same computation, fit for the checker, with each constant a tensor and without what nothing uses."""
    model = draft.model()
    called = {(node.domain, node.op_type) for node in walk(model.graph.node)}
    for _ in model.functions:
        bodies = (function.node for function in model.functions if (function.domain, function.name) in called)
        called |= {(node.domain, node.op_type) for body in bodies for node in walk(body)}
    _keep(model.functions, [function for function in model.functions if (function.domain, function.name) in called])
    domains = {"", "ai.onnx", *(domain for domain, _ in called)}
    _keep(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
    for node in (node for scope in scopes_in(model) for node in scope.node if node.op_type == "Constant"):
        if (listed := node.attribute[0]).name in _LISTED_TYPES and not listed.ref_attr_name:
            values = np.array(helper.get_attribute_value(listed), _LISTED_TYPES[listed.name])
            listed.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
    for value in model.graph.output:
        if not value.type.tensor_type.HasField("shape"):
            seen = [outputs[value.name] for outputs in reference.outputs.values()]
            value.CopyFrom(declare(value.name, value.type, seen, "dynamic"))
    return draft.with_model(model)


def padding_of(draft: Draft) -> list[str]:
    return [name for name in draft.problem.graph.nodes if name.startswith(PADDING)]


def without_copies(draft: Draft, copies: Collection[str]) -> Draft:
    """`copies` are nodes that pass an input or an output of the graph on unchanged."""
    graph = draft.problem.graph
    ends = [(graph.nodes[name].input[0], graph.nodes[name].output[0]) for name in copies]
    names = dict((source, target) if target in graph.outputs else (target, source) for source, target in ends)
    model = draft.model()
    _keep(model.graph.node, [renamed(node, names, names) for node in model.graph.node if node.name not in copies])
    return draft.with_model(model)


def plainer_nodes(draft: Draft) -> Iterator[Draft]:
    """Without attributes that say what goes without saying, and without declared inner shapes; then without biases.

    Any other attribute stays: a node without it computes something else, and may meet another bug.
    """
    model = draft.model()
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    del model.graph.value_info[:]
    for node in walk(model.graph.node):
        _keep(node.attribute, [found for found in node.attribute if not _is_default(node, found, opsets[node.domain])])
    plain = Graph(model)
    unbiased = draft.with_model(model).model()
    for node in unbiased.graph.node:
        formal = formal_inputs(node, opsets[node.domain])
        if len(formal) == len(node.input) > 2 and formal[-1] == _BIASES.get(node.op_type):
            del node.input[-1]
    inputs = [plain.declared[name] for name in plain.inputs]
    yield draft.with_model(
        Graph(unbiased).rebuilt(list(Graph(unbiased).nodes.values()), inputs, list(model.graph.output)).proto
    )
    yield draft.with_model(model)


def _is_default(node: NodeProto, found: AttributeProto, opset: int) -> bool:
    schema = schema_of(node, opset)
    if not schema or found.name not in schema.attributes or schema.attributes[found.name].required:
        return False
    if found.name in _NEUTRAL:
        return set(found.ints) == {_NEUTRAL[found.name]}
    default = schema.attributes[found.name].default_value
    return bool(default.type and helper.get_attribute_value(default) == helper.get_attribute_value(found))


def _keep(field, kept) -> None:  # type: ignore[no-untyped-def]
    del field[:]
    field.extend(kept)
