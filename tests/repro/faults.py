"""Planted faults that follow an operator, since a repro renames its nodes."""

from dataclasses import replace
from unittest import mock

import onnx

from bisect_ort import diagnose
from bisect_ort.graph.protos import walk
from bisect_ort.targets.target import Settings, Target
from tests.models import save
from tests.planted import Planted


class ByOperator(Planted):
    def __init__(self, folder, faults, **behaviour):
        super().__init__(folder, **behaviour)
        self.planted = faults

    def load(self, model, settings):
        names = {node.op_type: node.name for node in walk(onnx.load(model).graph.node)}
        found = (fault for fault in self.planted if names.keys() >= set(fault.nodes))
        self.faults = [replace(fault, nodes=tuple(names[operator] for operator in fault.nodes)) for fault in found]
        return super().load(model, settings)


def repro_of(folder, model, inputs, fault, settings=None, leaves_to_cpu=lambda model: (), **options):
    """The one finding, and its folder if it has one. The fault's `nodes` are operators."""

    def connect(spec, side, workspace):
        if side == "reference":
            return lambda: Target(Planted(workspace.folder), Settings("disable"))
        return lambda: Target(
            ByOperator(workspace.folder, [fault], leaves_to_cpu=leaves_to_cpu), settings or Settings("disable")
        )

    # The steps beside the repro start processes, and have tests of their own.
    without_opinion = mock.Mock(evaluate=lambda model, feed: None)
    beside = {
        "explain": lambda proof, culprit, finding: finding,
        "with_workarounds": lambda proof, culprits, findings, *rest: (findings, ()),
    }
    with (
        mock.patch.multiple("bisect_ort.api.context", connect=connect, Referee=lambda *_: without_opinion),
        mock.patch.multiple("bisect_ort.kinds.nodes.kind", **beside),
    ):
        (finding,) = diagnose(save(folder, model), inputs, out=folder / "out", **options).findings
    return finding, finding.repro and folder / "out" / finding.repro


def tensors_of(repro):
    """The weights and the inputs of the first run."""
    stored = [*onnx.load(repro / "model.onnx").graph.initializer]
    stored += map(onnx.load_tensor, repro.glob("test_data_set_0/input_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
