"""ONNX's test data needs inputs and typed outputs, which nodes that no side can run may lack."""

from dataclasses import replace

from onnx import helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.shapes import dimensions
from bisect_ort.repro.case import TestCase
from bisect_ort.tensors.inputs import InputOptions, generate_inputs


def completed(case: TestCase) -> TestCase | None:
    """None if nothing is lacking. What is added is a guess, so the case must be tried again."""
    whole = _with_inputs(_with_output_types(case))
    return None if whole is case else whole


def _with_output_types(case: TestCase) -> TestCase:
    """Like the first input's, as most operators have them."""
    model = case.model()
    lacking = [value for value in model.graph.output if value.type.WhichOneof("value") is None]
    if not lacking or not model.graph.input:
        return case
    like = model.graph.input[0].type
    for value in lacking:
        shape = [None] * len(dimensions(like) or ())
        value.type.CopyFrom(helper.make_tensor_type_proto(like.tensor_type.elem_type, shape))
    return case.with_model(model)


def _with_inputs(case: TestCase) -> TestCase:
    if case.problem.runs:
        return case
    try:
        inputs = next(generate_inputs(case.problem.graph.proto.graph, InputOptions(), case.store))
    except BisectError:
        return case
    return replace(case, problem=case.problem.fed({0: inputs.feeds[0]}))
