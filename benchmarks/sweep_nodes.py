"""Diagnose each of ONNX's own node test cases, and hold every fault against the case's expected outputs.

Exits 1 on a traceback, and on any verdict but `agree` where both sides are the CPU. See docs/sweeps.md.
"""

import argparse
import contextlib
import itertools
import json
import math
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sweeps import CPU, HOME, SUSPECTS, Results, spec_of

from bisect_ort.api.run_job import write_reports
from bisect_ort.describe.assemble import assemble, worded
from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.kinds.nodes.kind import NodesKind
from bisect_ort.method import examine as method
from bisect_ort.method.kind import Wanted
from bisect_ort.method.partial import PartialResult
from bisect_ort.probe.criterion import Tolerance
from bisect_ort.probe.journal import Journal
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Problem
from bisect_ort.report.terminal import summary
from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.ort import OrtRunner
from bisect_ort.targets.referee import Referee
from bisect_ort.tensors.inputs import InputOptions, read_expected, read_inputs
from bisect_ort.tensors.store import Store, tensors_in

CASES = HOME / f"nodes-{onnx.__version__}"
# Providers have few kernels for later opsets, most of which only add types.
COVERED_OPSET = 21
RENDERED_ONE_IN = 40
REFUSALS = {
    "loads no model with this IR version": "opset too new",
    "took no node": "provider took no node",
    "The reference fails": "reference fails",
}


def generate():
    """Each case as a folder in the layout of onnx_test_runner."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    stamps = {}
    for case in cases:
        data = CASES / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        model = lowered(case.model)
        onnx.save(model, data.with_name("model.onnx"))
        stamps[case.name] = [stamp_of(case.model), stamp_of(model)]
        for role, values in zip(("input", "output"), case.data_sets[0], strict=True):
            for number, (value, declared) in enumerate(zip(values, getattr(model.graph, role), strict=False)):
                (data / f"{role}_{number}.pb").write_bytes(as_proto(value, declared).SerializeToString())
    (CASES / "stamps.json").write_text(json.dumps(stamps))


def stamp_of(model):
    return model.ir_version, next((entry.version for entry in model.opset_import if not entry.domain), 0)


def lowered(model):
    """With the lowest opset from COVERED_OPSET on that its operators, attributes and types pass the checker in."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for entry in (entry for entry in copy.opset_import if not entry.domain):
        for version in range(min(COVERED_OPSET, entry.version), entry.version + 1):
            entry.version = version
            with contextlib.suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                onnx.checker.check_model(copy, full_check=True)
                break
    needed = helper.find_min_ir_version_for(list(copy.opset_import), ignore_unknown=True)
    copy.ir_version = min(model.ir_version, max(needed, 4))
    return copy


def as_proto(value, declared):
    if isinstance(value, onnx.TensorProto):
        return value
    convert = {"sequence_type": numpy_helper.from_list, "optional_type": numpy_helper.from_optional}
    if kind := convert.get(declared.type.WhichOneof("value")):
        return kind(value, declared.name)
    return numpy_helper.from_array(np.asarray(value), declared.name)


class KeptRunner(OrtRunner):
    """Keeps its worker after an error, which is most of a sweep's time. A finding is still proven in a fresh one."""

    def unload(self):
        self._spoiled = False
        return super().unload()


def examine(case, store, reference, suspect):
    """What `bisect-ort run CASE --quick` does, on targets that are already running."""
    for journal in store.folder.glob("journal-*"):
        journal.unlink()
    loaded, data = LoadedModel.of(read_model(case / "model.onnx"), store), case / "test_data_set_0"
    inputs = read_inputs([data], loaded.source.graph, InputOptions(), store)
    journal, referee = Journal(store.folder, 60), Referee(store.folder)
    kind, problem = NodesKind(loaded), Problem.of_model(loaded.graph, reference, suspect, Tolerance())
    partial = PartialResult(loaded, problem)
    oracle = Oracle(store, journal, {reference.runner}, referee, loaded.names(), partial.take, 1 << 28)
    with contextlib.closing(oracle):
        method.examine(oracle, kind, problem, [inputs], None)
        out = store.folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        rendered = partial.examination.verdict != "agree" or zlib.crc32(case.name.encode()) % RENDERED_ONE_IN == 0
        kind.follow_up(oracle, partial, Wanted(out if rendered else None, quick=True, private=False))
        diagnosis = worded(assemble(oracle, partial, 0.0))
    if rendered:
        write_reports(diagnosis, out)
        summary(diagnosis, out)
    seen, expected = partial.confirmed.seen, read_expected(data, loaded.source.graph, store, {}).feed
    row = {
        "outcome": diagnosis.verdict,
        "rendered": rendered,
        "findings": [[f.kind, *(node.op_type for node in f.nodes)] for f in diagnosis.findings],
        "detail": diagnosis.failure.message if diagnosis.failure else diagnosis.reason,
        "reference": standing(store, seen.reference, expected),
        "suspect": standing(store, seen.suspect, expected),
    }
    if diagnosis.verdict == "fault":
        confirmed = row["reference"] == "right" and row["suspect"] != "right"
        row["outcome"] = "fault, confirmed" if confirmed else "fault, not confirmed"
    return row


def standing(store, outcome, expected):
    """By the tolerance of ONNX's own test runner, and not by the product's comparison."""
    if outcome.failure:
        return "fails"
    for outputs in outcome.outputs.values():
        for name, value in expected.items():
            want, got = ([store.get(tensor) for tensor in tensors_in(each)] for each in (value, outputs[name]))
            if len(want) != len(got) or not all(map(is_close, want, got)):
                return "wrong"
    return "right"


def is_close(want, got):
    if want.shape != got.shape or "float" not in want.dtype.name:
        return np.array_equal(want, got)
    rtol = 2**-6 if want.dtype.name == "bfloat16" else 1e-3
    return np.allclose(got.astype(float), want.astype(float), rtol, 1e-7, equal_nan=True)


def sweep(suspect, names, results):
    with tempfile.TemporaryDirectory(dir=HOME) as folder, contextlib.ExitStack() as cleanup:
        workspace, targets = Workspace(Path(folder), 60, print), []
        for side, target in (("reference", CPU), ("suspect", SUSPECTS[suspect])):
            targets.append(connect(spec_of(target), side, workspace)())
            targets[-1].runner.__class__ = KeptRunner
            cleanup.callback(targets[-1].runner.close)
        for name in names:
            try:
                row = examine(CASES / name, Store(workspace.folder), *targets)
            except BisectError as error:
                outcome = next((outcome for text, outcome in REFUSALS.items() if text in str(error)), "refused")
                row = {"outcome": outcome, "detail": str(error)}
            except Exception:
                row = {"outcome": "traceback", "detail": traceback.format_exc()}
                for target in targets:
                    target.runner.close()
            results.add(name, row)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suspect", choices=SUSPECTS)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose name matches")
    parser.add_argument("--again", metavar="REGEX", help="repeat the stored cases whose outcome matches; . for all")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop then; the same command goes on")
    asked = parser.parse_args()
    if not (CASES / "stamps.json").exists():
        generate()
    stamps, results = json.loads((CASES / "stamps.json").read_text()), Results(f"{CASES.name}-{asked.suspect}")
    names = [name for name in sorted(stamps) if re.search(asked.only, name)]
    due = [n for n in names if n not in results or (asked.again and re.search(asked.again, results[n]["outcome"]))]
    # Shuffled, so that a sweep which is cut short is a fair sample. The expanded functions take far longer.
    due.sort(key=lambda name: ("_expanded" in name, zlib.crc32(name.encode()[::-1])))
    deadline = time.monotonic() + 60 * asked.minutes
    if due:
        sweep(asked.suspect, itertools.takewhile(lambda name: time.monotonic() < deadline, due), results)
    names = [name for name in names if name in results]
    for name in names:
        if (row := results[name])["outcome"] not in ("agree", "fault, confirmed", *REFUSALS.values()):
            print(name, *(f"{key}: {value}" for key, value in row.items()), sep="\n  ")
    counts = Counter(results[name]["outcome"] for name in names)
    restamped = sum(stamps[name][0] != stamps[name][1] for name in names)
    print(f"{len(names)} of {len(stamps)} cases, {restamped} with a lowered stamp")
    for outcome, count in counts.most_common():
        print(f"{count:6} {outcome}")
    alarms = asked.suspect == "cpu" and counts.keys() - {"agree", "refused", *REFUSALS.values()}
    return 1 if counts["traceback"] or alarms else 0


if __name__ == "__main__":
    sys.exit(main())
