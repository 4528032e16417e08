"""onnxruntime-web in real Chromium."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx
import pytest

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.targets.failure import Failure
from tests.browsers import started_by, web
from tests.targets.runtimes import evaluate, linux_only, saved
from tests.user_files import cli, save

OLD, NEW = "1.22.0", "1.31.1"
WASM = {"backend": "wasm"}
NEG = "g (float[4] x) => (float[4] y) {y = Neg(x)}"
X = np.float32([1, -2, 3, -4])
ENDLESS = """g (float[4] x) => (float[4] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[4] v) => (bool more, float[4] w) {
        more = Identity(go) w = Neg(v) }> }"""


def negates(target, store):
    outputs, _ = evaluate(target, saved(store, NEG), {"x": store.put(X)})
    return np.array_equal(store.get(outputs["y"]), -X)


def test_values_of_every_type_and_external_weights_cross(start, store, tmp_path):
    target = start(web(NEW), options=WASM)
    arrays = {
        "float16": np.float16([1.5, np.nan]),
        "double": np.float64([1e-300, -np.inf]),
        "int64": np.int64([2**62 + 1, -1]),
        "bool": np.array([True, False]),
        "uint8": np.zeros(0, np.uint8),
        "string": np.array(["é", "</script>\n"], object),
    }
    inputs, outputs = (", ".join(f"{kind}[?] {side}_{kind}" for kind in arrays) for side in "xy")
    model = saved(store, f"g ({inputs}) => ({outputs}) {{{' '.join(f'y_{k} = Identity(x_{k})' for k in arrays)}}}")
    results, _ = evaluate(target, model, {f"x_{kind}": store.put(array) for kind, array in arrays.items()})
    for kind, array in arrays.items():
        np.testing.assert_array_equal(store.get(results[f"y_{kind}"]), array, strict=True)

    proto = onnx.load(saved(store, "g (float[4] x) => (float[4] y) {y = Add(x, w)}"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="my weights é.bin", size_threshold=0)
    results, _ = evaluate(target, tmp_path / "m.onnx", {"x": store.put(X)})
    np.testing.assert_array_equal(store.get(results["y"]), 2 * X)


def test_webgpu_tells_its_placement_its_shader_errors_and_its_lack_of_float16(start, store):
    target = start(web(OLD))
    assert target.runtime.details.keys() == {"build", "browser", "adapter"}
    model = saved(store, "g (float[4] x) => (float[4] y) {a = Neg(x) y = Softplus(a)}")
    placement = evaluate(target, model, {"x": store.put(X)})[1]
    assert (placement["node_a"], placement["node_y"]) == ("webgpu", "CPUExecutionProvider")

    wrap = 'g (float[4] x) => (float[6] y) <int64[2] pads = {1, 1}> {y = Pad <mode = "wrap"> (x, pads)}'
    target.runner.load(saved(store, wrap, opset=19), target.settings)
    first, second = (target.runner.run({"x": store.put(X)}) for _ in range(2))
    target.runner.unload()
    assert (first.kind, "WebGPU error: Error while parsing WGSL" in first.message) == ("run-error", True)
    assert second.message == first.message

    mismatch = saved(store, "g (float[N] x) => (float[3] y) <int64[1] to = {3}> {y = Reshape(x, to)}")
    assert isinstance(evaluate(target, mismatch, {"x": store.put(X)})[0], Failure)
    assert negates(target, store)

    if "without shader-f16" in target.runtime.details["adapter"]:
        with pytest.raises(BisectError, match="lacks shader-f16, so no node of yours is at fault"):
            evaluate(target, saved(store, NEG.replace("float", "float16")), {"x": store.put(np.float16(X))})


@linux_only
def test_a_hang_a_dead_tab_and_a_lost_device_are_told_apart_and_it_goes_on(start, store):
    target, feed = start(web(NEW), timeout=20), {"x": store.put(X)}
    for kind, message in [("renderer", "the browser's tab died"), ("gpu-process", "the WebGPU device was lost")]:
        assert target.runner.load(saved(store, NEG), target.settings) is None
        for process in started_by(os.getpid(), f"--type={kind}"):
            process.kill()
        failure = target.runner.run(feed)
        assert (failure.kind, failure.message) == ("crash", message)
        target.runner.unload()
    assert negates(target, store)


def test_a_hung_page_is_replaced(start, store):
    target = start(web(NEW), options=WASM, timeout=6)
    assert evaluate(target, saved(store, ENDLESS), {"x": store.put(X)})[0].kind == "hang"
    assert negates(target, store)


def test_the_users_own_tab_shows_progress_and_its_end_is_told(start, store, caplog, browser):
    name, page = web(NEW), browser.new_page()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start, name, options={**WASM, "browser": "manual"})
        while not (caplog.messages or starting.done()):
            page.wait_for_timeout(50)
        page.goto(caplog.messages[-1].split()[-1])
        target = starting.result(60)
    assert negates(target, store)
    assert page.inner_text("#status") == "Running model 1, of 1 node."
    page.goto("about:blank")
    with pytest.raises(ConnectionLost, match="The tab was closed"):
        negates(target, store)


def test_the_address_is_whole_for_a_quiet_and_private_job(tmp_path):
    words = ["run", save(NEG, tmp_path / "model.onnx"), "--suspect", web(OLD), "--suspect-option", "browser=manual"]
    command = [sys.executable, "-m", "bisect_ort", *words, "--quiet", "--private", "--scratch", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as job:
        try:
            address = next(line for line in job.stderr if line.startswith("http://127.0.0.1:"))
            with build_opener(ProxyHandler({})).open(address.strip()) as page:
                assert page.status == 200
        finally:
            job.terminate()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--suspect-option build=native", "came with release 1.23"),
        ("--suspect-option backend=cuda", "There are: webgpu, wasm"),
        ("--suspect-option preferedLayout=NCHW", "preferredLayout"),
        ("--suspect-option validationMode=full", "WebGPU/JSEP ignores validationMode"),
        ("--suspect-option backend=wasm --suspect-option powerPreference=low-power", "wasm ignores powerPreference"),
        ("--suspect-option powerPreference=fast", "There are: high-performance, low-power"),
        (
            "--suspect-option build=native --suspect-option powerPreference=low-power",
            "always asks for high-performance",
        ),
        ("--suspect-option browser=netscape", "The browser netscape was not found"),
        ("--suspect-session intra_op_num_threads=1", "unknown for a browser"),
        ("--suspect-python python3", "browser=manual and forward the port"),
        ("--suspect web@no/such/folder", "holds no onnxruntime-web"),
        ("--suspect-option browser=manual --input missing.npz", "missing.npz"),
    ],
)
def test_a_mistake_is_named_before_any_page_is_waited_for(tmp_path, monkeypatch, flags, says):
    monkeypatch.chdir(tmp_path)
    code, printed = cli("run", save(NEG), "--suspect", web(OLD), *flags.split())
    assert (code, says in printed, "127.0.0.1" in printed) == (2, True, False), printed
