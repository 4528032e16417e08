"""ONNX Runtime in the test's own process, with a fault planted in it: for what no released runtime shows on demand."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from bisect_ort import diagnose
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched
from bisect_ort.graph.protos import renamed, walk
from bisect_ort.graph.weights import self_contained, stored_model
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.ort_errors import failure_of
from bisect_ort.targets.setup_code import in_python
from bisect_ort.targets.target import Runner, Runtime, Settings, Starting, Target
from bisect_ort.tensors.store import Store

LIBRARY = "planted.so"


@dataclass
class Fault:
    """Strikes where all of `nodes` are in the model. A wrong result is the last node's output passed through `op`."""

    nodes: tuple[str, ...]
    kind: str = "wrong-result"
    message: str = "planted"
    op: str = "Add"
    operand: object = np.float32(0.5)
    output: int = 0
    chance: float = 1.0
    # Given the model, and the feeds of the session so far, this run's last.
    when: Callable = lambda model, feeds: True


class Planted(Runner):
    def __init__(self, folder, faults=(), leaves_to_cpu=lambda model: ()):
        self.runtime = Runtime("Planted", "Planted", "planted", "1.32.0", LIBRARY, "3", "Test", "1", "test")
        self.store, self.faults, self.leaves_to_cpu = Store(folder), faults, leaves_to_cpu
        self.random = random.Random(0)

    def load(self, model, settings):
        # Unlike `onnx.load`, the runtime follows the links of a Hugging Face cache.
        self.model = self_contained(stored_model(model, self.store), self.store)
        self.feeds, self.sessions = [], {}
        self.names = {node.name for node in walk(self.model.graph.node)}
        taken = self.names.difference(self.leaves_to_cpu(self.model))
        self.present = [f for f in self.faults if taken.issuperset(f.nodes) and self.random.random() < f.chance]
        for fault in self.present:
            if fault.kind == "load-error" and fault.when(self.model, []):
                return failure_of("load", fault.message)
        try:
            self.session([])
        except Exception as error:
            return failure_of("load", str(error))

    def run(self, feed):
        self.feeds.append({name: self.read(value) for name, value in feed.items()})
        striking = [f for f in self.present if f.kind != "load-error" and f.when(self.model, self.feeds)]
        for fault in striking:
            if fault.kind != "wrong-result":
                return Failure(fault.kind, "run", fault.message)
        try:
            session = self.session(striking)
            values = session.run(None, self.feeds[-1])
        except Exception as error:
            return Failure("run-error", "run", str(error))
        return {output.name: self.write(value) for output, value in zip(session.get_outputs(), values, strict=True)}

    def unload(self):
        left = self.leaves_to_cpu(self.model)
        return {name: "CPUExecutionProvider" if name in left else "Planted" for name in self.names}

    def close(self):
        pass

    def setup_code(self, settings, path_of=str):
        return in_python(self.runtime, settings, path_of)

    def session(self, faults):
        key = tuple(map(id, faults))
        if key not in self.sessions:
            nodes = {node.name: node for node in walk(self.model.graph.node)}
            model = patched(Graph(self.model), {f.nodes[-1]: corrupted(nodes[f.nodes[-1]], f) for f in faults}).proto
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.log_severity_level, options.intra_op_num_threads = 4, 1
            self.sessions[key] = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return self.sessions[key]

    def read(self, value):
        return [self.read(item) for item in value] if isinstance(value, tuple) else np.array(self.store.get(value))

    def write(self, value):
        return tuple(map(self.write, value)) if isinstance(value, list) else self.store.put(value)


def corrupted(node, fault):
    output = node.output[fault.output]
    return [
        renamed(node, {}, {output: f"{output}_sound"}),
        helper.make_node("Constant", [], [f"{output}_by"], value=numpy_helper.from_array(np.array(fault.operand))),
        helper.make_node(
            fault.op, [f"{output}_sound", f"{output}_by"], [output], **{"axis": 0} if fault.op == "Concat" else {}
        ),
    ]


def planted(*faults, **behaviour):
    """While this is entered, the reference is sound and the suspect has the faults."""
    return connected(Planted, lambda folder: Planted(folder, faults, **behaviour))


def connected(reference, suspect):
    """While this is entered, these make each side's runner from its folder."""

    def connect(spec, side, workspace):
        runner = (suspect if side == "suspect" else reference)(workspace.folder)
        return Starting(lambda: Target(runner, Settings("disable")), runner.close)

    return mock.patch("bisect_ort.api.context.connect", connect)


def diagnose_with(model, inputs, *faults, leaves_to_cpu=lambda model: (), **options):
    with planted(*faults, leaves_to_cpu=leaves_to_cpu):
        return diagnose(model, inputs, **{"quick": True, **options})


def blamed(diagnosis):
    return [[node.name for node in finding.nodes] for finding in diagnosis.findings]
