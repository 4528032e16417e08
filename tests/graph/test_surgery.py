"""The index of a graph, and the edits that must keep what a model computes."""

import numpy as np
import onnx.reference
import onnxruntime
import pytest
from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort import BisectError
from bisect_ort.graph.cut import apart, cut_out, pad
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import in_float32
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.protos import reads, renamed
from bisect_ort.graph.shapes import Knowledge, infer_types
from bisect_ort.graph.twins import twins
from bisect_ort.tensors.store import Store
from tests.models import X, chain, parse

DIAMOND = """g (float[N, 3] x) => (float[N, 3] y) <float k = {2}> {
    top = Sin(x) left = Mul(top, k) right = Neg(top) idle = Abs(right) y = Add(left, right) }"""
BRANCH = """g (float[N, 3] x, bool c) => (float[N, 3] y) { a = Sin(x) y = If(c) <
    then_branch = t () => (float[N, 3] p) { own = Neg(a) p = Abs(own) },
    else_branch = f () => (float[N, 3] q) { q = Cos(x) }> }"""


def outputs(graph, feed):
    session = onnxruntime.InferenceSession(graph.serialized)
    return dict(zip(graph.outputs, session.run(None, {name: feed[name] for name in graph.inputs}), strict=True))


def test_the_index():
    graph = Graph(parse(DIAMOND))
    assert (graph.needs(["left", "y"]), graph.results(["right", "idle", "y"])) == (["top", "k", "right"], ["y"])
    assert graph.ancestors(["y"], {"y", "left", "idle"}) == {"y", "left"}
    assert graph.descendants(["right"]) == {"idle", "y"}


def test_a_body_reads_what_it_captures_and_follows_a_renaming():
    node = Graph(parse(BRANCH)).nodes["y"]
    assert reads(node) == ("c", "a", "x")
    assert reads(renamed(node, {"a": "b", "own": "other"}, {})) == ("c", "b", "x")


@pytest.mark.parametrize("padded", [(), ("top", "y")])
def test_a_cut_computes_what_its_nodes_do_and_leaves_the_model_alone(tmp_path, padded):
    graph, store, top = Graph(parse(DIAMOND)), Store(tmp_path), np.sin(X["x"])
    before = graph.proto.SerializeToString()
    known, traces = Knowledge(infer_types(graph)), [{"top": store.put(top)}]
    cut = pad(cut_out(graph, ["left", "right", "y"], [graph.declared["y"]], known, traces, store), padded)
    assert (cut.inputs, len(cut.nodes), graph.proto.SerializeToString()) == (["top"], 3 + len(padded), before)
    np.testing.assert_array_equal(outputs(cut, {"top": top})["y"], top)


def test_nodes_apart_read_the_given_values_and_not_one_another(tmp_path):
    graph, store = Graph(parse(chain(2, ["Neg"]))), Store(tmp_path)
    feed = {"x": X["x"], "n1": X["x"] + 7}
    model, names = apart(graph, graph.nodes, Knowledge({}), {name: store.put(value) for name, value in feed.items()})
    np.testing.assert_array_equal(outputs(model, feed)[names["y"]], -feed["n1"])


def test_preparing_sorts_and_names_the_nodes_and_labels_keep_the_users_names():
    model = parse("g (float[N, 3] x) => (float[N, 3] y) { y = Neg(b) [same] b = Abs(a) [same] a = Sin(x) }")
    model.graph.node[0].name = ""
    graph, labels = prepare(model, None, inline=False)
    assert [(labels[name].name, labels[name].index) for name in graph.nodes] == [("same", 2), ("same", 1), ("", 0)]
    np.testing.assert_allclose(outputs(graph, X)["y"], -abs(np.sin(X["x"])), 1e-6)


def test_a_cycle_is_refused():
    with pytest.raises(BisectError, match="cycle through"):
        prepare(parse("g (float[N, 3] x) => (float[N, 3] y) { a = Add(x, y) y = Neg(a) }"), None, inline=False)


def test_twins_are_the_other_places_with_the_same_nodes():
    graph = Graph(parse(chain(10)))
    assert set(map(frozenset, twins(graph, ["n1", "n2"], set(graph.nodes) - {"n1", "n2"}))) == {
        frozenset({"n5", "n6"}),
        frozenset({"n9", "y"}),
    }


def test_nodes_in_float32_have_no_float16_between_them():
    graph = Graph(parse("g (float16[2] x) => (float16[2] y) { square = Mul(x, x) y = Sqrt(square) }"))
    types = dict.fromkeys(["x", "square", "y"], helper.make_tensor_type_proto(TensorProto.FLOAT16, [2]))
    wide = in_float32(graph, ["square", "y"], types)
    (result,) = onnx.reference.ReferenceEvaluator(wide.proto).run(None, {"x": np.float16([300, 400])})
    assert (result.dtype, result.tolist()) == (np.float16, [300, 400])


def test_a_rebuilt_graph_takes_only_the_constants_that_it_reads():
    graph = Graph(parse(DIAMOND))
    inputs = [helper.make_tensor_value_info("top", TensorProto.FLOAT, None)]
    left, right = (
        graph.rebuilt([graph.nodes[name]], inputs, [ValueInfoProto(name=name)]) for name in ("left", "right")
    )
    assert (left.constants, right.constants) == ({"k"}, set())
