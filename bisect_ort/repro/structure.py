"""Passes over the nodes of a case. Each only proposes."""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, defs, helper, numpy_helper

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.cut import PADDING
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.protos import keep_only, renamed, walk
from bisect_ort.graph.shapes import declare
from bisect_ort.probe import Outcome
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.input_roles import formal_inputs, schema_in

_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_LISTED_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_BIASES = {"Conv": "B", "ConvTranspose": "B", "LayerNormalization": "B", "Gemm": "C"}


def tidy(case: TestCase, reference: Outcome) -> TestCase:
    """The same computation, fit for the checker, with each constant a tensor and without what nothing uses."""
    model = case.model()
    called = {(node.domain, node.op_type) for node in walk(model.graph.node)}
    for _ in model.functions:
        bodies = (function.node for function in model.functions if (function.domain, function.name) in called)
        called |= {(node.domain, node.op_type) for body in bodies for node in walk(body)}
    keep_only(model.functions, [function for function in model.functions if (function.domain, function.name) in called])
    domains = {"", "ai.onnx", *(domain for domain, _ in called)}
    keep_only(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
    for node in (node for node in Contents(model).nodes() if node.op_type == "Constant"):
        if (listed := node.attribute[0]).name in _LISTED_TYPES and not listed.ref_attr_name:
            values = np.array(helper.get_attribute_value(listed), _LISTED_TYPES[listed.name])
            listed.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
    for value in model.graph.output:
        if not value.type.tensor_type.HasField("shape"):
            seen = [outputs[value.name] for outputs in reference.outputs.values() if outputs]
            value.CopyFrom(declare(value.name, value.type, seen, "dynamic"))
    return case.with_model(model)


def beyond_numpy(case: TestCase) -> list[str]:
    """The inputs and outputs of a type that the runtime's Python API can't take or give, such as bfloat16."""
    graph = case.problem.graph
    types = {name: graph.declared_type(name) for name in (*graph.inputs, *graph.outputs)}
    return [name for name, known in types.items() if known and helper.tensor_dtype_to_np_dtype(known).isbuiltin != 1]


def with_float_edges(case: TestCase) -> TestCase:
    """Those values cross as float32, which holds each of them exactly."""
    graph, model, store = case.problem.graph, case.model(), case.store
    inner = {name: f"{name}_narrow_0" for name in beyond_numpy(case)}

    def cast(source: str, target: str, to: int) -> NodeProto:
        return helper.make_node("Cast", [source], [target], f"{target}_cast_0", to=to)

    fed = (name for name in graph.inputs if name in inner)
    nodes = [cast(name, inner[name], graph.declared_type(name)) for name in fed]
    nodes += [renamed(node, inner, inner) for node in model.graph.node]
    nodes += [cast(inner[name], name, TensorProto.FLOAT) for name in graph.outputs if name in inner]
    keep_only(model.graph.node, nodes)
    for value in (*model.graph.input, *model.graph.output):
        if value.name in inner:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return case.with_model(model).with_tensors(
        lambda slot: (store.get(slot.tensor).astype(np.float32), None) if slot.name in inner else None
    )


def padding_of(case: TestCase) -> list[str]:
    return [name for name in case.problem.graph.nodes if name.startswith(PADDING)]


def without_copies(case: TestCase, copies: Collection[str]) -> TestCase:
    """`copies` are nodes that pass an input or an output of the graph on unchanged."""
    graph = case.problem.graph
    ends = [(graph.nodes[name].input[0], graph.nodes[name].output[0]) for name in copies]
    names = dict((source, target) if target in graph.outputs else (target, source) for source, target in ends)
    model = case.model()
    keep_only(model.graph.node, [renamed(node, names, names) for node in model.graph.node if node.name not in copies])
    return case.with_model(model)


def plainer_nodes(case: TestCase) -> Iterator[TestCase]:
    """Without default attributes and declared inner shapes: first without biases too, and then with them.

    Any other attribute stays: a node without it computes something else, and may meet another bug.
    """
    model = case.model()
    del model.graph.value_info[:]
    for node in walk(model.graph.node):
        schema = schema_in(model, node)
        keep_only(node.attribute, [found for found in node.attribute if not _is_default(found, schema)])
    plain = case.with_model(model)
    yield _without_biases(plain)
    yield plain


def _without_biases(case: TestCase) -> TestCase:
    model = case.model()
    for node in model.graph.node:
        formal = formal_inputs(model, node)
        if len(formal) == len(node.input) > 2 and formal[-1].name == _BIASES.get(node.op_type):
            del node.input[-1]
    graph = Graph(model)
    used = graph.with_nodes(graph.nodes.values()).proto
    used.graph.name = model.graph.name
    return case.with_model(used)


def _is_default(found: AttributeProto, schema: defs.OpSchema | None) -> bool:
    if not schema or found.name not in schema.attributes or schema.attributes[found.name].required:
        return False
    if found.name in _NEUTRAL:
        return set(found.ints) == {_NEUTRAL[found.name]}
    default = schema.attributes[found.name].default_value
    return bool(default.type and helper.get_attribute_value(default) == helper.get_attribute_value(found))
