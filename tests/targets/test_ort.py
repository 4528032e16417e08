"""The life of a worker, on real runtimes."""

import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from bisect_ort.errors import BisectError
from bisect_ort.targets import trial
from tests.targets.runtimes import compiled, evaluate, interpreter, linux_only, native_library, saved, workers

TWICE = "g (float[2] x) => (float[2] y) { y = test.Twice(x) }"


def works(target, store):
    result, _ = evaluate(target, trial.trial_model(store.folder), {"x": store.put(trial.INPUT)})
    return result == {"y": store.put(trial.EXPECTED)}


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    return {"custom_ops_library": str(compiled("operators.c", tmp_path_factory.mktemp("operators")))}


@pytest.fixture(params=["python", "native"])
def backend(request):
    return "cpu" if request.param == "python" else f"cpu@{native_library('1.22.1')}"


@linux_only
@pytest.mark.parametrize("release", ["1.10.0", "1.12.1", "1.15.1"])
def test_an_old_release_runs_and_says_which_it_is(start, store, release):
    interpreter(f"cpu@{release}")
    target = start(f"CPU@{release}")
    assert target.runtime.release == release
    assert os.path.isfile(target.runtime.library)
    assert works(target, store)


def test_a_worker_on_the_cpu_is_reused_after_an_error_too(start, store):
    target = start("cpu")
    first = set(workers(store))
    assert works(target, store)
    assert set(workers(store)) == first
    model = saved(store, "g (float[n] x) => (float[m] y) <int64[1] three = {3}> { y = Reshape(x, three) }")
    failure, _ = evaluate(target, model, {"x": store.put(np.ones(2, np.float32))})
    assert failure.kind == "run-error"
    assert "node_y" in failure.message
    assert works(target, store)
    assert set(workers(store)) == first
    target.runner.close()
    assert not workers(store)


def test_a_load_error_carries_the_runtimes_message(start, store):
    failure, placement = evaluate(start("cpu"), saved(store, TWICE), {})
    assert (failure.kind, placement) == ("load-error", None)
    assert "Twice" in failure.message


@linux_only
def test_a_custom_operator_runs_and_its_crash_and_hang_leave_the_tool_alive(start, store, operators, backend):
    target, model = start(backend, timeout=3, config=operators), saved(store, TWICE)

    def given(first):
        return evaluate(target, model, {"x": store.put(np.array([first, 1], np.float32))})[0]

    crash, hang = given(-1), given(-2)
    assert (crash.kind, crash.phase, crash.message) == ("crash", "run", "the process died of SIGSEGV")
    assert (hang.kind, hang.phase) == ("hang", "run")
    assert store.get(given(4)["y"]).tolist() == [8, 2]
    assert len(workers(store)) == 2, "the one at work, and the one that stands by"


def test_a_custom_operator_library_that_is_none(start, store):
    with pytest.raises(BisectError, match="does not exist"):
        start("cpu", config={"custom_ops_library": "absent.so"})
    with pytest.raises(BisectError, match="did not start"):
        start("cpu", config={"custom_ops_library": __file__})
    assert not workers(store)


@linux_only
def test_a_worker_killed_for_memory_is_no_crash(start, store):
    target = start("cpu")
    [worker] = workers(store)
    worker.kill()
    with pytest.raises(BisectError, match="memory"):
        works(target, store)


def test_a_worker_outlives_the_thread_that_started_it(start, store):
    targets = []
    thread = threading.Thread(target=lambda: targets.append(start("cpu")))
    thread.start()
    thread.join()
    time.sleep(0.1)
    assert works(targets[0], store)


def test_no_worker_outlives_a_killed_tool(store, tmp_path):
    """Not even one that is stuck in native code, which holds the interpreter's lock."""
    (tmp_path / "stuck").mkdir()
    marker = tmp_path / "stuck" / "reached"
    (tmp_path / "stuck" / "onnxruntime.py").write_text(
        f"import itertools\nopen({str(marker)!r}, 'w').close()\nsum(itertools.repeat(0))"
    )
    if sys.platform == "darwin":
        pytest.skip("on macOS such a worker ends only with its time limit")
    script = f"""
import pathlib, sys
from bisect_ort.targets.process import Worker
folder = pathlib.Path(sys.argv[1]).parent / {store.folder.name!a}
worker = Worker(sys.executable, "ort_python", folder, folder / "log", environ={{"PYTHONPATH": sys.argv[1]}})
worker.call("describe", 600, plugins=False)"""
    tool = subprocess.Popen([sys.executable, "-c", script, marker.parent])
    while not marker.exists() and tool.poll() is None:
        time.sleep(0.05)
    found = workers(store)
    assert found
    tool.kill()
    tool.wait()
    try:
        deadline = time.monotonic() + 30
        while workers(store) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not workers(store)
    finally:
        for process in set(found) & set(workers(store)):
            process.kill()


@linux_only
def test_no_session_outlives_unload(start, store, backend):
    """A session has a pool of threads."""
    if psutil.cpu_count(logical=False) < 2:
        pytest.skip("one core makes no pool")
    target = start(backend)
    [worker] = workers(store)

    def threads():
        """The watchdog of the last call may still be on its way out."""
        return min(time.sleep(0.05) or worker.num_threads() for _ in range(10))

    assert works(target, store)
    idle = threads()
    target.runner.load(trial.trial_model(store.folder), target.settings)
    assert threads() > idle
    assert target.runner.unload() == {}
    assert threads() == idle


@linux_only
def test_optimizers_are_listed_and_can_be_disabled(start, store, backend):
    target = start(backend)
    graph = """g (float[1,1] x) => (float[1,1] y) <float[1,1] w = {2}, float[1] b = {1}>
        { product = MatMul(x, w) y = Add(product, b) }"""
    model = saved(store, graph)
    assert "MatMulAddFusion" in target.runner.optimizers(model, target.settings)
    target.runner.optimizers(model, replace(target.settings, disabled_optimizers=("MatMulAddFusion",)))
    assert (store.folder / "suspect.log").read_text().count("MatMulAddFusion modified: 1") == 1


@linux_only
def test_an_optimizer_that_the_user_disabled_stays_so_beside_ours(start, store, backend):
    target = start(backend)
    graph = """g (float[1,1] x) => (float[1,1] y) <float[1,1] w = {2}, float[1] b = {1}>
        { product = MatMul(x, w) two = Add(b, b) y = Add(product, two) }"""
    model, log = saved(store, graph), store.folder / "suspect.log"
    users = {"optimization.disable_specified_optimizers": "MatMulAddFusion"}
    target.runner.optimizers(model, replace(target.settings, config=users, disabled_optimizers=("ConstantFolding",)))
    assert not re.search("(MatMulAddFusion|ConstantFolding) modified: 1", log.read_text())
    target.runner.optimizers(model, target.settings)
    assert all(f"{name} modified: 1" in log.read_text() for name in ("MatMulAddFusion", "ConstantFolding"))
