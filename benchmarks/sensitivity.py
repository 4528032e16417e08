"""Plant a scale error in one random node of a pretrained model, and see which nodes are named.

Exits 1 if another node is named, or if too few of the errors that move an output are found. See docs/sweeps.md.
"""

import argparse
import contextlib
import itertools
import random
import sys
import time
from collections import Counter
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from sweep_models import CONVERTED, export
from sweeps import CPU, HOME, SUSPECTS, Results, spec_of

from bisect_ort import diagnose
from bisect_ort.targets.connect import connect

# For each type: the errors that are planted, and how far one must move a slice of an output to count.
TYPES = {"float32": ((0.001, 0.01, 0.1), 5e-4), "float16": ((0.02, 0.05, 0.2), 1e-2)}
TARGET = 0.95
LONGEST_AXIS = 256
# A slice counts as no smaller than this share of its tensor, or the tail of a softmax would count for every error.
SMALLEST_SLICE = 1e-3


def candidates(model, dtype):
    """The nodes that compute a result of this type from the model's inputs."""
    wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*inferred.value_info, *inferred.output)}
    live, names = {value.name for value in model.graph.input}, Counter(node.name for node in model.graph.node)
    for node in model.graph.node:
        if node.op_type != "Shape" and live.intersection(node.input):
            live.update(node.output)
            if node.name and names[node.name] == 1 and types.get(node.output[0], TensorProto.UNDEFINED) == wanted:
                yield node


def with_error(model, name, factor):
    """The first result of the node of this name, if the model has it, is multiplied by the factor."""
    for index, node in enumerate(model.graph.node):
        if node.name == name:
            result = node.output[0]
            node.output[0] = "planted_sound"
            constant = helper.make_node("Constant", [], ["planted_factor"], value=numpy_helper.from_array(factor))
            model.graph.node.insert(index + 1, helper.make_node("Mul", ["planted_sound", "planted_factor"], [result]))
            model.graph.node.insert(index + 1, constant)
            break
    return model


@contextlib.contextmanager
def planted(name, factor):
    """Each model that the real suspect loads gets the error."""
    copies = set()

    def connect_with_error(spec, side, workspace):
        target = connect(spec, side, workspace)()
        load = target.runner.load

        def load_with_error(path, settings):
            # Beside the model, whose weights may be in files of their own.
            copies.add(copy := path.with_name("planted.onnx"))
            copy.write_bytes(with_error(onnx.load(path, load_external_data=False), name, factor).SerializeToString())
            return load(copy, settings)

        if side == "suspect":
            target.runner.load = load_with_error
        return lambda: target

    try:
        with mock.patch("bisect_ort.api.context.connect", connect_with_error):
            yield
    finally:
        for copy in copies:
            copy.unlink(missing_ok=True)


def outputs_of(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def movement(want, got):
    """The largest gap in a slice over the slice's largest value. It shares no code with the product."""
    if want.shape != got.shape or not np.isfinite(got).all():
        return np.inf
    gaps, sizes = np.abs(got.astype(float) - want), np.abs(want.astype(float))
    found = [gaps.max() / (sizes.max() or 1)]
    for axis in (axis for axis, length in enumerate(want.shape) if 1 < length <= LONGEST_AXIS):
        others = tuple(other for other in range(want.ndim) if other != axis)
        found.append((gaps.max(others) / np.maximum(sizes.max(others), SMALLEST_SLICE * (sizes.max() or 1))).max())
    return float(max(found))


def trials(folder, dtype, count):
    nodes = list(candidates(onnx.load(folder / "model.onnx"), dtype))
    random.Random(folder.name).shuffle(nodes)
    drawn = zip(itertools.cycle(nodes), itertools.cycle(TYPES[dtype][0]))
    return [(node.name, node.op_type, error) for node, error in itertools.islice(drawn, count)]


def attempt(folder, suspect, name, factor, sound):
    feed = dict(np.load(folder / "run0.npz"))
    moved = max(map(movement, sound, outputs_of(with_error(onnx.load(folder / "model.onnx"), name, factor), feed)))
    started = time.monotonic()
    with planted(name, factor):
        found = diagnose(folder / "model.onnx", feed, reference=spec_of(CPU), suspect=spec_of(suspect), quick=True)
    groups = (group for finding in found.findings for group in (finding.nodes, *finding.repeats))
    named = sorted(node.name for group in groups for node in group)
    outcome = "named" if named == [name] else "another named" if named else found.verdict
    seconds = round(time.monotonic() - started, 1)
    return {"moved": moved, "outcome": outcome, "named": named, "probes": found.cost.probes, "seconds": seconds}


def summarize(dtype, rows):
    errors, visible = TYPES[dtype]
    counted = [row for row in rows if row["moved"] > visible]
    for error in errors:
        outcomes = Counter(row["outcome"] for row in counted if row["error"] == error)
        print(f"{dtype}, an error of {error:.1%} that moves an output: {dict(outcomes)}")
    print(f"{dtype}, errors that move none: {dict(Counter(row['outcome'] for row in rows if row not in counted))}")
    found = sum(row["outcome"] == "named" for row in counted)
    print(f"{dtype}: {found} of {len(counted)} named, in {len(rows)} trials")
    return found >= TARGET * len(counted) and all(row["outcome"] != "another named" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=CONVERTED)
    parser.add_argument("--type", action="append", choices=TYPES)
    parser.add_argument("--suspect", choices=SUSPECTS, default="cpu")
    parser.add_argument("--trials", type=int, default=18, help="for each model and type")
    parser.add_argument("--again", action="store_true", help="repeat those that have a stored result")
    asked, sound = parser.parse_args(), True
    results, suspect = Results(f"sensitivity-{asked.suspect}"), SUSPECTS[asked.suspect] | {"opt": "all"}
    for dtype in asked.type or TYPES:
        models = [model if dtype == "float32" else f"{model}-{dtype}" for model in asked.model or CONVERTED]
        export(models)
        rows = []
        for folder in (HOME / model for model in models):
            outputs = outputs_of(onnx.load(folder / "model.onnx"), dict(np.load(folder / "run0.npz")))
            for name, operator, error in trials(folder, dtype, asked.trials):
                if (case := f"{folder.name} {name} {error}") not in results or asked.again:
                    row = attempt(folder, suspect, name, np.array(1 + error, dtype), outputs)
                    results.add(case, row | {"operator": operator, "error": error})
                print(case, results[case], flush=True)
                rows.append(results[case])
        sound &= summarize(dtype, rows)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
