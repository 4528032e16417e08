"""A suspect that a wrong size makes grow. The sizes here are harmless, and the machine is told to be small."""

from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, diagnose
from bisect_ort.targets import room
from tests.models import parse, save
from tests.planted import blamed
from tests.targets.runtimes import linux_only

# Release 1.24.4 divides by the wrong count at the edges, where the right results are 0.6 and 0.8.
GROWS = """g (float[1, 1, 8, 8] x) => (float[N] y) {
    pool = AveragePool <kernel_shape = [5, 1], pads = [2, 0, 2, 0], count_include_pad = 1> (x)
    off = Sub(pool, right)  size = Abs(off)  most = ReduceMax <keepdims = 0> (size)  more = Mul(most, gain)
    length = Add(more, least)  time = Range(zero, length, one)  y = Sin(time) }"""
ONES = {"x": np.ones((1, 1, 8, 8), np.float32)}
NEEDS_MUCH = """g (float[1] x) => (float y) {
    wide = Expand(x, shape)  bent = Sin(wide)  y = ReduceMax <keepdims = 0> (bent) }"""


def with_values(text, **values):
    model = parse(text, opset=19)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
    return model


def growing(folder, length):
    numbers = {"gain": length / 0.4, "least": 10.5, "zero": 0, "one": 1}
    right = np.float32([0.6, 0.8, 1, 1, 1, 1, 0.8, 0.6]).reshape(8, 1)
    return save(folder, with_values(GROWS, right=right, **{name: np.float32(each) for name, each in numbers.items()}))


def with_free_memory(monkeypatch, size):
    real = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(available=size))


@linux_only
def test_a_huge_result_of_the_wrong_shape_is_not_stored_and_its_cause_is_named(tmp_path, monkeypatch):
    largest, check_disk = [0], room.Room.check_disk

    def look(self):
        files = (tmp_path / "scratch").glob("*/" + "?" * 40)
        largest.extend(file.stat().st_size for file in files)
        check_disk(self)

    monkeypatch.setattr(room.Room, "check_disk", look)
    found = diagnose(growing(tmp_path, 2e7), ONES, suspect="cpu@1.24.4", quick=True, scratch=tmp_path / "scratch")
    assert (blamed(found), found.failure.stopped) == ([["pool"]], "size")
    assert 0 < max(largest) < 1e6


@linux_only
def test_a_suspect_that_outgrows_the_free_memory_is_stopped_and_the_cause_is_named(tmp_path, monkeypatch):
    with_free_memory(monkeypatch, 200_000_000)
    found = diagnose(growing(tmp_path, 1e8), ONES, suspect="cpu@1.24.4", quick=True)
    assert (blamed(found), found.failure.stopped) == ([["pool"]], "memory")


def test_a_sound_model_that_needs_more_than_is_free_blames_no_node_and_runs_if_allowed(tmp_path, monkeypatch):
    # Under Wine, a worker that holds no model takes over 150 MB.
    with_free_memory(monkeypatch, 500_000_000)
    model, x = save(tmp_path, with_values(NEEDS_MUCH, shape=np.int64([120_000_000]))), np.ones(1, np.float32)
    with pytest.raises(BisectError, match=r"about to fill the machine's memory.*--max-memory"):
        diagnose(model, x, suspect="cpu")
    assert diagnose(model, x, suspect="cpu", max_memory="3G").verdict == "agree"


def test_a_runtime_with_no_room_to_start_is_not_taken_for_a_missing_one(tmp_path, monkeypatch):
    with_free_memory(monkeypatch, 1_000_000)
    monkeypatch.setattr("bisect_ort.targets.process.LOOK_EVERY_SECONDS", 0.001)
    with pytest.raises(BisectError, match=r"Can't start onnxruntime.*Free some memory"):
        diagnose(growing(tmp_path, 10), ONES, suspect="cpu")


def test_a_disk_that_fills_up_ends_the_job_before_it_is_full(tmp_path, monkeypatch):
    usage, free = room.shutil.disk_usage(Path.cwd()), iter([10**9] * 2)
    monkeypatch.setattr(room.shutil, "disk_usage", lambda folder: usage._replace(free=next(free, 10**7)))
    with pytest.raises(BisectError, match="nearly full"):
        diagnose(growing(tmp_path, 10), ONES, suspect="cpu")
