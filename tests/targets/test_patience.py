"""Whole jobs on a provider whose builds take a time that we set. No real time passes."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from bisect_ort import diagnose
from bisect_ort.report.advice import next_step
from bisect_ort.targets.patience import CompilerPatience
from bisect_ort.targets.process import Worker, WorkerHung
from tests.models import save
from tests.planted import blamed

OPERATORS = ("Abs", "Tanh", "Neg", "Sin", "Cos", "Exp")
CHAIN = " ".join(f"t{place + 1} = {operator}(t{place})" for place, operator in enumerate(OPERATORS))


@pytest.fixture
def with_builds(stand_in, tmp_path, monkeypatch):
    def job(seconds_of):
        clock, call = SimpleNamespace(now=0), Worker.call

        def slow_call(worker, name, timeout, **arguments):
            if name == "load" and arguments["providers"][0][0] == "TensorrtExecutionProvider":
                nodes = onnx.load(arguments["model"], load_external_data=False).graph.node
                seconds = sum(seconds_of(node.op_type) for node in nodes if node.op_type in OPERATORS)
                clock.now += min(seconds, timeout)
                if seconds > timeout:
                    worker.close()
                    raise WorkerHung(timeout)
            return call(worker, name, timeout, **arguments)

        stand_in("as_tensorrt")
        monkeypatch.setattr(Worker, "call", slow_call)
        monkeypatch.setattr("bisect_ort.targets.patience.time", SimpleNamespace(monotonic=lambda: clock.now))
        model = save(tmp_path, f"g (float[4] t0) => (float[4] t6) {{ {CHAIN} }}")
        return diagnose(model, {"t0": np.float32([1, 2, 3, 4])}, suspect="tensorrt", quick=True, scratch=tmp_path)

    return job


def test_a_build_may_take_longer_than_the_timeout(with_builds):
    assert with_builds(lambda operator: 384 / len(OPERATORS)).verdict == "agree"


def test_one_that_outlasts_all_patience_is_no_hang_of_some_nodes(with_builds):
    found = with_builds(lambda operator: 800)
    assert (found.verdict, found.findings, found.too_slow) == ("inconclusive", (), True)
    assert "--timeout" in found.reason
    assert "--timeout" in next_step(found).text


def test_a_node_that_never_builds_among_quick_ones_hangs(with_builds):
    found = with_builds(lambda operator: np.inf if operator == "Sin" else 10)
    assert (blamed(found), found.findings[0].kind) == ([["t4"]], "hang")


def test_it_says_what_it_waits_for_while_it_waits():
    told, has_told = [], Event()
    with CompilerPatience(0.1, "TensorRT", lambda text: (told.append(text), has_told.set())).waiting():
        assert has_told.wait(60)
    assert "Waiting for TensorRT to build" in told[0]
    assert "builds for a fault" in told[0]
