"""In a loop, every step counts, and each side keeps its own state, whatever the sides are."""

import time

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, diagnose
from tests.method.test_loops import FEEDBACK, RECURRENT, frames, scaled
from tests.models import parse, save
from tests.planted import Fault, Planted, blamed, connected, diagnose_with

FLIPS = """g (float[1, 8] frame, float[1, 8] state) => (float[1, 8] y, float[1, 8] next) {
    size = Abs(frame)  negated = Neg(frame)  again = Max(frame, negated)  more = Greater(size, again)
    signed = Where(more, frame, negated)  level = Softsign(frame)  y = Add(signed, level)  next = Tanh(state) }"""
TURNS = """g (float[1, 16] frame, float[1, 16] state) => (float[1, 16] next) {
    kept = MatMul(state, w)  next = Add(kept, frame) }"""


def test_rounding_in_every_step_does_not_hide_a_smaller_fault_of_the_same_output_in_one(tmp_path):
    feeds = frames(12, 8)
    feeds[0]["frame"][0, 0], feeds[7]["frame"][0, 1] = 2, -77
    rounds = scaled("size", 1e-7)
    in_step_8 = Fault(("level",), when=lambda model, given: any((each == -77).any() for each in given[-1].values()))
    model = save(tmp_path, FLIPS)
    assert diagnose_with(model, feeds, rounds, **FEEDBACK).verdict == "noise"
    found = diagnose_with(model, feeds, rounds, in_step_8, **FEEDBACK)
    assert (blamed(found), found.findings[0].run) == ([["level"]], 7)


def test_the_judge_rules_on_every_step_where_the_state_is_large(tmp_path):
    model, feeds, seen = save(tmp_path, RECURRENT), frames(12, 20_000), set()

    def near(reference, suspect):
        seen.add(reference["next"].tobytes())
        return np.allclose(reference["level"], suspect["level"], 0.1)

    assert diagnose_with(model, feeds, scaled("level", 0.01), judge=near, **FEEDBACK).verdict == "agree"
    assert len(seen) == 12


def turning(folder, name, gain=1):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)))[0]
    model = parse(TURNS)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(gain * turn), "w"))
    onnx.save(model, folder / name)
    return folder / name


def turns(steps):
    start, *given = np.random.default_rng(1).normal(size=(steps + 1, 1, 16)).astype(np.float32)
    return [{"frame": given[0], "state": start}, *({"frame": frame} for frame in given[1:])]


def drift(first, second, feeds):
    """By plain sessions."""
    states = []
    for session in map(onnxruntime.InferenceSession, (first, second)):
        state = feeds[0]["state"]
        for feed in feeds:
            (state,) = session.run(None, {**feed, "state": state})
        states.append(state)
    return np.abs(states[0] - states[1]).max() / np.abs(states[0]).max()


def test_a_rewritten_model_that_drifts_is_a_fault_and_the_mixed_one_does_not_drift(tmp_path):
    model, edited, feeds = turning(tmp_path, "model.onnx"), turning(tmp_path, "edited.onnx", 1.0002), turns(200)
    assert drift(model, edited, feeds[:1]) < 5e-4 < 1e-2 < drift(model, edited, feeds)
    found = diagnose(model, feeds, suspect_model=edited, out=tmp_path / "out", **FEEDBACK)
    assert blamed(found) == [["kept"]]
    assert drift(model, tmp_path / "out" / found.workarounds[0].model, feeds) < 5e-4


@pytest.mark.parametrize(("conversion", "gain", "verdict"), [("int8-dynamic", 1, "fault"), ("float16", 0.5, "agree")])
def test_the_converted_model_that_is_handed_over_does_not_drift(tmp_path, conversion, gain, verdict):
    model, feeds = turning(tmp_path, "model.onnx", gain), turns(200)
    found = diagnose(model, feeds, convert=conversion, suspect="cpu", quick=True, out=tmp_path / "out", **FEEDBACK)
    assert (found.verdict, len(found.loop.steps)) == (verdict, 200)
    assert drift(model, tmp_path / "out" / "converted.onnx", feeds) < 0.04


def test_a_rewritten_model_without_the_state_is_refused(tmp_path):
    model = parse(RECURRENT)
    del model.graph.output[1]
    onnx.save(model, tmp_path / "cut.onnx")
    with pytest.raises(BisectError, match="lacks next, so it can't keep its own state"):
        diagnose(save(tmp_path, RECURRENT), frames(3), suspect_model=tmp_path / "cut.onnx", **FEEDBACK)


@pytest.mark.parametrize("session", [1, 2, 3])
def test_time_that_runs_out_between_two_steps_ends_the_job_cleanly(tmp_path, session):
    class Closing(Planted):
        """As a runner with a worker, it can't run once it is closed."""

        sessions_begun, is_closed = 0, False

        def load(self, model, settings):
            self.sessions_begun += 1
            return super().load(model, settings)

        def run(self, feed):
            while self.sessions_begun == session and len(self.feeds) == 2 and not self.is_closed:
                time.sleep(0.01)
            assert not self.is_closed
            return super().run(feed)

        def close(self):
            self.is_closed = True

    with connected(Planted, lambda folder: Closing(folder, [Fault(("kept",))])):
        found = diagnose(save(tmp_path, RECURRENT), frames(8), max_time=1, scratch=tmp_path, **FEEDBACK)
    assert (found.verdict, found.interrupted) == ("inconclusive", True)


def test_a_large_state_that_is_the_only_output_is_compared_in_every_step(tmp_path):
    model = save(
        tmp_path,
        """g (float[1, 8] frame, float[1, N] state) => (float[1, N] next) {
        mean = ReduceMean(frame)  faded = Sub(state, state)  next = Add(faded, mean) }""",
    )
    feeds = frames(12, 20_000)
    feeds[6]["frame"][:] = 7
    in_step_7 = Fault(("mean",), when=lambda model, given: any((each == 7).all() for each in given[-1].values()))
    assert blamed(diagnose_with(model, feeds, in_step_7, **FEEDBACK)) == [["mean"]]


def test_a_rewritten_model_that_lost_an_output_is_not_cleared(tmp_path):
    model = parse(RECURRENT)
    del model.graph.output[0]
    onnx.save(model, tmp_path / "cut.onnx")
    found = diagnose(save(tmp_path, RECURRENT), frames(1), suspect_model=tmp_path / "cut.onnx")
    assert found.verdict == "inconclusive" and "lacks some outputs" in found.reason
