import contextlib
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import TargetSpec
from bisect_ort.costs.gap import Estimate
from bisect_ort.costs.profiles import owners_of
from bisect_ort.graph.graph import Graph
from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.stopwatch import Sample, Stopwatch
from bisect_ort.targets.worker import clock
from bisect_ort.tensors.store import Store
from tests.models import parse, save
from tests.speed.clock import Clock, speed_with


@pytest.mark.parametrize(
    ("waits", "own_cpu", "seconds"),
    [([], 1, 10), ([0], 1, 10), ([6], 4, 4), ([2], 1, 8), ([1, 9], 5, 5)],
    ids=["no counters", "waiting for a GPU", "preempted", "both", "an idle helper"],
)
def test_the_wait_for_a_core_is_taken_out(monkeypatch, waits, own_cpu, seconds):
    def counter(end):
        return iter([0, end]).__next__

    fake = SimpleNamespace(perf_counter=counter(10), thread_time=counter(own_cpu), process_time=counter(own_cpu))
    monkeypatch.setattr(clock, "time", fake)
    monkeypatch.setattr(clock, "threads", iter([{}, {n: (0, wait) for n, wait in enumerate(waits)}]).__next__)
    assert clock.timed(lambda: "result") == ("result", seconds)


@pytest.mark.parametrize(
    ("threads", "is_crowded"),
    [([(3, 7)], False), ([(3, 7), (0, 0)], False), ([(10, 0), (9, 0.1)], False), ([(6, 4), (5, 5)], True)],
)
def test_only_several_threads_can_be_crowded(threads, is_crowded):
    assert clock.was_crowded(threads, 10) == is_crowded


@pytest.mark.parametrize(
    ("kind", "reference", "suspect", "is_higher"),
    [
        ("slow-run", 1e-4, 1.25e-4, True),
        ("slow-run", 1, 1.15, False),
        ("slow-load", 1e-3, 5e-3, False),
        ("slow-load", 1e-3, 7e-3, True),
        ("memory", 1e6, 15e6, False),
        ("memory", 1e6, 18e6, True),
    ],
)
def test_a_cost_is_higher_from_a_fifth_more_and_a_least_amount(kind, reference, suspect, is_higher):
    pair = Sample(*[reference] * 3), Sample(*[suspect] * 3)
    assert Estimate.of(kind, [pair] * 3).is_higher is is_higher
    assert Estimate.of(kind, [pair] * 2).is_higher is None


def test_the_real_peak_holds_a_large_tensor(tmp_path):
    text = """g (int64[1] size) => (float y) <float one = {1}> {
        wide = Expand(one, size) y = ReduceMax<keepdims = 0>(wide) }"""
    store, target = Store(tmp_path), connect(TargetSpec("cpu"), "suspect", Workspace(tmp_path, 60, print))()
    with contextlib.closing(target.runner):
        feeds = [{"size": store.put(np.array([size]))} for size in (1, 10_000_000)]
        small, large = (Stopwatch(target).sample(save(tmp_path, text), [feed], fresh=True) for feed in feeds)
    # The arena may hold the 40 MB a second time, for its memory pattern.
    assert 35e6 < large.peak_bytes - small.peak_bytes < 100e6


def test_every_kernel_of_a_real_profile_goes_to_the_nodes_that_it_computes(tmp_path):
    model = parse("""g (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) {
        first = Conv(x, w) act = Relu(first) second = Conv(act, v) sum = Add(second, act) out = Relu(sum)
        y = Softmax(out) }""")
    for name, value in (("w", 1), ("v", 2)):
        model.graph.initializer.append(numpy_helper.from_array(np.full((16, 16, 1, 1), value, np.float32), name))
    clock = Clock(lambda node, graph: 50 * (node.op_type == "Softmax"))
    times = speed_with(clock, save(tmp_path, model), np.ones((1, 16, 8, 8), np.float32)).speed.times
    assert [[node.name for node in row.nodes] for row in times] == [["first", "act"], ["second", "sum", "out"], ["y"]]
    assert [row.suspect > row.reference > 0 for row in times] == [False, False, True]


def test_the_function_keeps_its_name_once_the_folder_is_imported():
    code = "import bisect_ort.costs.gap; from bisect_ort import speed; assert callable(speed)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_copies_are_the_cost_of_the_node_that_is_left_to_the_cpu():
    """The optimized graph is as the runtime writes it for WebGPU, which has no Sin in opset 22."""
    user = parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = Sin(a) y = Abs(b) }")
    optimized = parse("""g (float[2] x) => (float[2] y) {
        [up] x_gpu = MemcpyFromHost(x) [fused] a_gpu = Neg(x_gpu) [down] a = MemcpyToHost(a_gpu) b = Sin(a)
        [back] b_gpu = MemcpyFromHost(b) [y] y_gpu = Abs(b_gpu) [out] y = MemcpyToHost(y_gpu) }""")
    owners = {kernel: nodes[0] for kernel, nodes in owners_of(optimized.graph, Graph(user)).items()}
    assert owners == {"up": "a", "fused": "a", "down": "b", "b": "b", "back": "b", "y": "y", "out": "y"}
