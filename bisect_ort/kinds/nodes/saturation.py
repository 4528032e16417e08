"""8-bit products that saturate: an x86 processor without VNNI adds each two of them up in 16 bits."""

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper, parser

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import self_contained
from bisect_ort.notes import Note
from bisect_ort.probe import CutResult, Deployment, Oracle, Session

_PRODUCTS = ("Conv", "Gemm", "MatMul", "Attention", "LSTM")
_LARGEST_PRODUCTS = """<ir_version: 7, opset_import: ["": 13]> largest (uint8[1, 4] x0) => (int32[1, 1] y0)
    <int8[4, 1] w0 = {127, 127, 127, 127}> { y0 = MatMulInteger(x0, w0) }"""
_SATURATES = (
    "The cause is the {side}'s processor, on which sums of 8-bit products saturate, as on x86 without VNNI. With "
    "7-bit weights these nodes agree: quantize with reduce_range=True, or with uint8 weights."
)


def saturation_in(cut: CutResult) -> tuple[Note, ...]:
    """A note if one side saturates on the largest products, and the cut agrees with its int8 weights halved."""
    oracle, problem = cut.traced.oracle, cut.problem
    has_product = any(kind in node.op_type for node in problem.graph.nodes.values() for kind in _PRODUCTS)
    if cut.symptom.failure or not has_product or not _int8_weights(problem.graph.proto):
        return ()
    saturating = [side for side in ("reference", "suspect") if _saturates(oracle, getattr(problem, side))]
    if len(saturating) != 1:
        return ()
    model = self_contained(problem.graph.proto, oracle.store)
    for tensor in _int8_weights(model):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) // 2, tensor.name))
    is_cured = oracle.ask(problem.of(Graph(model)), cut.symptom) == "gone"
    return (Note(_SATURATES, side=saturating[0]),) if is_cured else ()


def _int8_weights(model: ModelProto) -> list[TensorProto]:
    return [
        tensor for tensor in Contents(model).tensors if tensor.data_type == TensorProto.INT8 and len(tensor.dims) > 1
    ]


def _saturates(oracle: Oracle, side: Deployment) -> bool:
    model = parser.parse_model(_LARGEST_PRODUCTS)
    model.graph.node[0].name = "product0"
    feed = {"x0": oracle.store.put(np.full((1, 4), 255, np.uint8))}
    result = oracle.run(side.of(Graph(model)), Session({0: feed})).outputs.get(0, {}).get("y0")
    return result == oracle.store.put(np.array([[2 * np.iinfo(np.int16).max]], np.int32))
