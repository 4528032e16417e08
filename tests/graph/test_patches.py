"""A patch that is offered as a workaround computes what the model did."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from packaging.version import Version

from bisect_ort.graph.branches import resolved
from bisect_ort.graph.declarations import with_distinct_sizes, with_own_constants
from bisect_ort.graph.enclosure import Enclosure, enclosed
from bisect_ort.graph.explicit_pads import depends_on_size, with_explicit_pads
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import as_comparison, patched, retyped
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import infer_types
from tests.models import X, chain, parse

RANDOM = np.random.default_rng(0)
NESTED = """g (float[N, 3] x, bool outer, bool inner) => (float[N, 3] y, float[N, 3] z) <float two = {2}> {
    a = Mul(x, two)
    y, z = If(outer) <
        then_branch = t () => (float[N, 3] p, float[N, 3] p) <float half = {0.5}> {
            p = If(inner) <
                then_branch = tt () => (float[N, 3] same) { [one] same = Mul(a, half) },
                else_branch = te () => (float[N, 3] same) { [other] same = Mul(a, two) }> },
        else_branch = e () => (float[N, 3] q, float[N, 3] r) { q = Neg(a) r = Add(q, two) }>
}"""


def run(graph, feed):
    return onnxruntime.InferenceSession(graph.serialized).run(None, feed)


@pytest.mark.parametrize(
    "node",
    [
        'AveragePool <auto_pad = "SAME_LOWER", kernel_shape = [4, 3], count_include_pad = 1> (x)',
        'AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [2, 2]> (x)',
        "AveragePool <pads = [1, 0, 1, 0], kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1> (x)",
        pytest.param(
            "AveragePool <pads = [1, 1, 0, 1], kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, "
            "count_include_pad = 1> (x)",
            marks=pytest.mark.skipif(
                Version(onnxruntime.__version__) < Version("1.26"), reason="this release gets the original wrong"
            ),
        ),
        "MaxPool <pads = [1, 2, 0, 1], kernel_shape = [3, 3], dilations = [2, 1]> (x)",
        "MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)",
        'Conv <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, w)',
        'Conv <auto_pad = "SAME_LOWER"> (x, w)',
        'ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, w)',
    ],
)
def test_explicit_pads(node):
    graph = Graph(parse(f"g (float[1, 2, 7, 9] x, float[2, 2, 3, 2] w) => (float[?, ?, ?, ?] y) {{ y = {node} }}", 19))
    shapes = {"x": (1, 2, 7, 9), "w": (2, 2, 3, 2)}
    feed = {name: RANDOM.normal(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    (want,) = run(graph, feed)
    given = [shapes["x"], want.shape, *[shapes["w"]] * ("w" in graph.nodes["y"].input)]
    copy = patched(graph, {"y": with_explicit_pads(graph.nodes["y"], TensorProto.FLOAT, given, 19)})
    assert not {"auto_pad", "ceil_mode"} & {each.name for node in copy.nodes.values() for each in node.attribute}
    np.testing.assert_allclose(run(copy, feed)[0], want, atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "is_sized"),
    [('auto_pad = "SAME_UPPER"', False), ('auto_pad = "SAME_UPPER", strides = [2]', True), ("strides = [2]", False)],
)
def test_which_pads_hold_for_one_size_only(attributes, is_sized):
    assert depends_on_size(onnx.parser.parse_node(f"y = MaxPool <kernel_shape = [3], {attributes}> (x)")) == is_sized


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
def test_an_if_makes_way_for_its_branch(outer, inner):
    graph, feed = Graph(parse(NESTED)), {**X, "outer": np.array(outer), "inner": np.array(inner)}
    roles = {name: "then_branch" if taken else "else_branch" for name, taken in (("y", outer), ("p", inner))}
    copy = resolved(graph, roles)
    onnx.checker.check_model(copy.proto, full_check=True)
    assert "If" not in {node.op_type for node in walk(copy.proto.graph.node)}
    np.testing.assert_array_equal(run(copy, feed), ReferenceEvaluator(graph.proto).run(None, feed))


def test_nodes_go_into_an_if_and_compute_the_same():
    graph = Graph(parse(chain(5)))
    copy = enclosed(graph, Enclosure("around", frozenset(["n2", "n3"])))
    assert list(copy.nodes) == ["n1", "around", "n4", "y"]
    np.testing.assert_array_equal(run(copy, X), run(graph, X))


def test_a_reader_gets_its_own_initializer():
    graph, feed = Graph(parse(NESTED)), {**X, "outer": np.array(True), "inner": np.array(False)}
    copy = with_own_constants(graph, ["other"])
    readers = [node.name for node in walk(copy.proto.graph.node) if "two" in node.input]
    assert readers == ["a", "r"]
    np.testing.assert_array_equal(*(ReferenceEvaluator(each.proto).run(None, feed) for each in (copy, graph)))


def test_only_unequal_dimensions_get_different_names():
    graph = Graph(parse("g (float[B, T] a, float[B, T] b) => (float[B, T] y) { y = Concat <axis = 1> (a, b) }"))
    copy = with_distinct_sizes(graph, {"a": [(2, 5)], "b": [(2, 1)], "y": [(2, 6)]})
    names = [[dim.dim_param for dim in copy.declared[name].type.tensor_type.shape.dim] for name in "aby"]
    assert names == [["B", "T"], ["B", "T_1"], ["B", "T_2"]]


def test_casts_leave_out_an_input_that_must_keep_its_type():
    graph = Graph(parse("g (bool[4] c, bool[4] a, bool[4] b) => (bool[4] y) { y = Where(c, a, b) }"))
    copy = patched(graph, {"y": retyped(graph.nodes["y"], infer_types(graph), {TensorProto.BOOL: 6}, 18)})
    feed = {name: RANDOM.random(4) < 0.5 for name in "cab"}
    np.testing.assert_array_equal(run(copy, feed)[0], np.where(*feed.values()))


@pytest.mark.parametrize("operator", ["Min", "Max"])
def test_a_comparison_stands_for_min_and_max(operator):
    graph = Graph(parse(f"g (int64[3] a, int64[1] b) => (int64[3] y) {{ y = {operator}(a, b) }}"))
    feed = {"a": np.array([-(2**40), 3, 2**40]), "b": np.array([3])}
    copy = patched(graph, {"y": as_comparison(graph.nodes["y"])})
    np.testing.assert_array_equal(run(copy, feed), ReferenceEvaluator(graph.proto).run(None, feed))
