"""Plant a fault in one random node of a pretrained model, and see which nodes are named.

Exits 1 if another node is named, or if a fault that moves an output passes or is too seldom named. See docs/sweeps.md.
"""

import argparse
import contextlib
import functools
import random
import sys
import time
from collections import Counter
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from fault_kinds import constants_of, kinds, with_fault
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from sweep_models import CONVERTED, export
from sweeps import CPU, HOME, SUSPECTS, Results, spec_of

from bisect_ort import diagnose
from bisect_ort.targets.connect import connect

# For each type: the models, and by what share a fault must move some value of an output to count.
TYPES = {
    "float32": ((*CONVERTED, "minilm-padded", "piper-without-noise"), 2e-3),
    "float16": (tuple(f"{model}-float16" for model in (*CONVERTED, "minilm-padded")), 4e-2),
}
TARGET = 0.95
NEIGHBOURS = 64
# No value counts as less than this share of its tensor's largest, or a softmax's tail would count for any fault.
SMALLEST = 1e-3


def candidates(model, feed, dtype):
    """The nodes that compute a result of this type, with more than a few values, from the model's inputs."""
    live, names = {value.name for value in model.graph.input}, Counter(node.name for node in model.graph.node)
    nodes = []
    for node in model.graph.node:
        if node.op_type != "Shape" and live.intersection(node.input):
            live.update(node.output)
            nodes += [node] if node.name and names[node.name] == 1 else []
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    del exposed.graph.output[:]
    exposed.graph.output.extend(helper.make_empty_tensor_value_info(node.output[0]) for node in nodes)
    results = zip(nodes, outputs_of(exposed, feed), strict=True)
    return [node for node, result in results if getattr(result, "dtype", None) == dtype and result.size > 4]


@contextlib.contextmanager
def planted(plant):
    """Each model that the real suspect loads gets the fault."""
    copies = set()

    def connect_with_fault(spec, side, workspace):
        target = connect(spec, side, workspace)()
        load = target.runner.load

        def load_with_fault(path, settings):
            # Beside the model, whose weights may be in files of their own.
            copies.add(copy := path.with_name("planted.onnx"))
            copy.write_bytes(plant(onnx.load(path, load_external_data=False)).SerializeToString())
            return load(copy, settings)

        if side == "suspect":
            target.runner.load = load_with_fault
        return lambda: target

    try:
        with mock.patch("bisect_ort.api.context.connect", connect_with_fault):
            yield
    finally:
        for copy in copies:
            copy.unlink(missing_ok=True)


def outputs_of(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def movement(want, got):
    """The largest gap over its value, or over the RMS of its neighbours. It shares no code with the product."""
    if want.shape != got.shape or not np.isfinite(got).all():
        return np.inf
    want = np.atleast_1d(want).astype(float)
    width = min(NEIGHBOURS, want.shape[-1])
    around = np.sqrt(sliding_window_view(want**2, width, -1).mean(-1))
    around = np.pad(around, [(0, 0)] * (want.ndim - 1) + [(width // 2, (width - 1) // 2)], "edge")
    sizes = np.maximum(np.maximum(np.abs(want), around), SMALLEST * (np.abs(want).max() or 1))
    return float((np.abs(got - want) / sizes).max())


def trials(folder, dtype, count, seed):
    """So many nodes for each kind of fault, as far as the model has nodes that it fits."""
    model = onnx.load(folder / "model.onnx")
    nodes, constants = candidates(model, dict(np.load(folder / "run0.npz")), dtype), constants_of(model)
    for label, kind in kinds(dtype).items():
        fitting = [node for node in nodes if kind.fits(node, constants)]
        random.Random(f"{folder.name} {label} {seed}").shuffle(fitting)
        yield from ((label, node.name, node.op_type) for node in fitting[:count])


def attempt(folder, suspect, name, plant, sound):
    feed = dict(np.load(folder / "run0.npz"))
    try:
        moved = max(map(movement, sound, outputs_of(plant(onnx.load(folder / "model.onnx")), feed)))
    except (Fail, InvalidArgument, RuntimeException):
        # A wrong value made a later node fail.
        moved = np.inf
    started = time.monotonic()
    with planted(plant):
        found = diagnose(folder / "model.onnx", feed, reference=spec_of(CPU), suspect=spec_of(suspect), quick=True)
    groups = (group for finding in found.findings for group in (finding.nodes, *finding.repeats))
    named = sorted(node.name for group in groups for node in group)
    outcome = "named" if named == [name] else "another named" if named else found.verdict
    seconds = round(time.monotonic() - started, 1)
    return {"moved": moved, "outcome": outcome, "named": named, "probes": found.cost.probes, "seconds": seconds}


def summarize(dtype, rows):
    counted = [row for row in rows if row["moved"] > TYPES[dtype][1]]
    for label in kinds(dtype):
        outcomes = Counter(row["outcome"] for row in counted if row["kind"] == label)
        print(f"{dtype}, {label}, where it moves an output: {dict(outcomes)}")
    print(f"{dtype}, faults that move none: {dict(Counter(row['outcome'] for row in rows if row not in counted))}")
    passed = max((row["moved"] for row in rows if row["outcome"] in ("agree", "noise")), default=0)
    found = sum(row["outcome"] == "named" for row in counted)
    print(f"{dtype}: {found} of {len(counted)} named, in {len(rows)} trials")
    print(f"{dtype}: no fault that passed moved a value by more than {passed:.2g}")
    is_innocent_named = any(row["outcome"] == "another named" for row in rows)
    return found >= TARGET * len(counted) and passed <= TYPES[dtype][1] and not is_innocent_named


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=[model for models, _ in TYPES.values() for model in models])
    parser.add_argument("--type", action="append", choices=TYPES)
    parser.add_argument("--suspect", choices=SUSPECTS, default="cpu")
    parser.add_argument("--trials", type=int, default=1, help="for each model and kind of fault")
    parser.add_argument("--seed", type=int, default=0, help="another one draws other nodes")
    parser.add_argument("--again", action="store_true", help="repeat those that have a stored result")
    asked, sound = parser.parse_args(), True
    results, suspect = Results(f"sensitivity-{asked.suspect}"), SUSPECTS[asked.suspect] | {"opt": "all"}
    for dtype in asked.type or TYPES:
        models = [model for model in TYPES[dtype][0] if model in (asked.model or [model])]
        export(models)
        rows = []
        for folder in (HOME / model for model in models):
            outputs = outputs_of(onnx.load(folder / "model.onnx"), dict(np.load(folder / "run0.npz")))
            for label, name, operator in trials(folder, dtype, asked.trials, asked.seed):
                if (case := f"{folder.name} {name} {label}") not in results or asked.again:
                    plant = functools.partial(with_fault, name=name, kind=kinds(dtype)[label], dtype=dtype)
                    row = attempt(folder, suspect, name, plant, outputs)
                    results.add(case, row | {"operator": operator, "kind": label})
                print(case, results[case], flush=True)
                rows.append(results[case])
        sound &= summarize(dtype, rows)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
