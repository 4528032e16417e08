"""Recordings of real scripts that loop, use several models, or bind their buffers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from bisect_ort.recording import read_recording, record_command
from tests.planted import Fault, blamed, diagnose_with, planted
from tests.targets.runtimes import interpreter, linux_only, webgpu
from tests.user_files import cli, save, write

OUT = Path("recording")
LOOP = """
session = ort.InferenceSession("loop.onnx")
state, table = np.ones(32, np.float32), np.arange(32, dtype=np.float32)
for step in range(300):
    state *= step != 100
    feed = {"frame": np.float32(np.sin(step + table) + 1), "state": state, "table": table}
    RUN
"""
BOUND = """binding = session.io_binding()
    for name in feed: binding.bind_cpu_input(name, feed[name])
    for name in ("level", "next"): binding.bind_output(name)
    session.run_with_iobinding(binding)
    state = binding.copy_outputs_to_cpu()[1]"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = "[kept] k = LeakyRelu(state) next = Add(k, frame) level = Mul(next, table)"
    save(
        f"g (float[32] frame, float[32] state, float[32] table) => (float[32] next, float[32] level) {{{body}}}",
        "loop.onnx",
    )
    for name, operator in [("first", "Neg"), ("second", "Sin")]:
        save(f"g (float[N] x) => (float[N] y) {{ [{name}] y = {operator}(x) }}", f"{name}.onnx")


def record(script, python=sys.executable):
    assert (
        record_command([str(python), write("infer.py", f"import numpy as np, onnxruntime as ort\n{script}")], OUT, None)
        == 0
    )


@pytest.mark.parametrize("run", ['_, state = session.run(["level", "next"], feed)', BOUND], ids=["run", "binding"])
def test_state_is_found_stored_once_and_replayed_by_each_side(run):
    record(LOOP.replace("RUN", run))
    recording = read_recording(OUT)
    assert [list(np.load(recording.inputs[at])) for at in (0, 5, 100)] == [
        [*["frame", "state", "table"]],
        ["frame"],
        [*["frame", "state", "table"]],
    ]
    assert (len(recording.inputs), recording.carried[5].state) == (256, {"state": (4, "next")})
    found = diagnose_with(OUT, (), Fault(("kept",), op="Mul", operand=np.float32(1 + 5e-5)))
    assert (blamed(found), found.loop.builds_up) == ([["kept"]], True)


def test_a_script_without_a_loop_keeps_twenty_runs():
    record('s = ort.InferenceSession("first.onnx")\nfor n in range(30): s.run(None, {"x": np.float32([n + 1])})')
    assert len(read_recording(OUT).inputs) == 20


def test_a_damaged_link_is_named(no_workers):
    record(LOOP.replace("RUN", "state, _ = session.run(None, feed)").replace("300", "3"))
    (OUT / "session-1/carried-2.json").write_text(json.dumps({"state": {"state": [7, "next"]}, "unchanged": ["table"]}))
    with pytest.raises(BisectError, match="comes from no earlier run"):
        diagnose(OUT)


def test_a_pipeline_gets_one_table_one_page_and_the_gravest_code():
    record("""
sessions = [ort.InferenceSession(f"{name}.onnx") for name in ("first", "loop", "second")]
sessions[2].run(None, {"x": sessions[0].run(None, {"x": np.float32([1, 2])})[0]})""")
    with planted(Fault(("second",))):
        code, printed = cli("run", str(OUT), "--out", "out", "--quick", "--quiet")
        assert (code, "session-1 first.onnx agree session-3 second.onnx fault" in printed) == (1, True), printed
        assert blamed(diagnose(OUT, quick=True)) == [["second"]]
        assert diagnose(OUT / "session-1").verdict == "agree"
    page = Path("out/report.html").read_text("utf-8")
    assert all(
        f'href="./{name}"' in page and Path("out", name).is_file()
        for name in ("session-1/report.html", "session-3/report.html")
    )
    assert "<em>second.onnx</em>: second (" in page
    assert cli("report", "out/session-3")[0] == 0
    assert 'href="../report.html"' in Path("out/session-3/report.html").read_text("utf-8")
    (OUT / "session-1/model/first.onnx").write_bytes(b"")
    with planted():
        code, printed = cli("run", str(OUT), "--out", "out", "--quiet")
        assert (code, "session-1 first.onnx error session-3 second.onnx agree" in printed) == (2, True), printed


def test_session_options_are_replayed_as_the_script_set_them():
    record("""
options = ort.SessionOptions()
options.intra_op_num_threads, options.enable_mem_reuse, options.use_deterministic_compute = 3, False, True
options.execution_mode, options.execution_order = ort.ExecutionMode.ORT_PARALLEL, ort.ExecutionOrder.PRIORITY_BASED
options.add_free_dimension_override_by_name("N", 2)
session = ort.InferenceSession("first.onnx", options)
try: session.run(None, {"x": np.float32([1, 2, 3])})
except Exception: pass""")
    found = diagnose(OUT, out="out", quick=True)
    assert len(found.suspect.settings.session) == 6 and "Got: 3 Expected: 2" in found.failure.message
    script = Path("out", found.findings[0].repro, "repro.py")
    assert (
        "ExecutionOrder.PRIORITY_BASED" in script.read_text()
        and subprocess.run([sys.executable, script]).returncode == 1
    )


@linux_only
def test_a_captured_graph_is_replayed_on_its_buffers():
    python = webgpu("1.32.0")
    script = """
import onnxruntime_ep_webgpu as plugin
ort.register_execution_provider_library("webgpu", plugin.get_library_path())
options = ort.SessionOptions()
options.enable_mem_pattern = False
devices = [device for device in ort.get_ep_devices() if "WebGpu" in device.ep_name]
options.add_provider_for_devices(devices[:1], {"enableGraphCapture": "1"})
session = ort.InferenceSession("fixed.onnx", options)
x, y = (session.create_ortvalue_from_shape_and_type([2, 2], np.float32, "webgpu") for _ in "xy")
binding = session.io_binding()
binding.bind_ortvalue_input("x", x)
binding.bind_ortvalue_output("y", y)
for n in range(3):
    x.update_inplace(np.float32([[n, 1], [2, -n]]))
    session.run_with_iobinding(binding)"""
    save("g (float[2, 2] x) => (float[2, 2] y) { a = Sin(x) y = Neg(a) }", "fixed.onnx")
    record(script, python)
    found = diagnose(OUT)
    assert (found.verdict, len(found.runs), found.suspect.settings.options) == ("agree", 3, {"enableGraphCapture": "1"})


@pytest.mark.parametrize("sessions", [1, 2])
def test_a_recording_without_runs_is_refused_unless_inputs_are_given(sessions):
    record(f'for _ in range({sessions}): ort.InferenceSession("first.onnx")')
    code, printed = cli("run", str(OUT), "--out", "out")
    assert (code, "holds no run" in printed) == (2, True), printed
    assert diagnose(OUT / "session-1", np.float32([1]), quick=True).verdict == "agree"


def test_a_load_that_failed_in_the_script_is_replayed_and_never_agrees():
    script = """
options = ort.SessionOptions()
options.optimized_model_filepath = "no/such/folder/model.onnx"
try: ort.InferenceSession("first.onnx", options)
except Exception: pass"""
    record(script)
    with pytest.raises(BisectError, match="did not load in the script"):
        diagnose(OUT, quick=True)
    assert blamed(diagnose_with(OUT, (), Fault(("first",), "load-error"))) == [["first"]]


@pytest.mark.parametrize("flags", [[], ["--private"]])
def test_a_pipeline_that_agrees_tells_what_was_not_recorded(no_workers, flags):
    record("""
for runs in [1, 30, 0] + [1] * 14:
    session = ort.InferenceSession("first.onnx")
    for n in range(runs): session.run(None, {"x": np.float32([n + 1])})""")
    code, printed = cli("run", str(OUT), "--out", "out", "--quick", "--quiet", *flags)
    assert code == 0
    for shown in (printed, Path("out/report.html").read_text("utf-8"), str(diagnose(OUT, quick=True).warnings)):
        assert all(told in shown for told in ("session-2: The recording stops before run 21", "session-3", "first 16"))


@linux_only
def test_a_session_whose_runs_were_lost_to_a_fork_is_not_passed_over(no_workers):
    record("""
import os
first, second = (ort.InferenceSession(f"{name}.onnx") for name in ("first", "second"))
first.run(None, {"x": np.float32([1])})
if not os.fork():
    second.run(None, {"x": np.float32([1])})
    os._exit(0)
os.wait()""")
    code, printed = cli("run", str(OUT), "--out", "out", "--quick", "--quiet")
    assert (code, "forked process" in printed) == (2, True), printed


@linux_only
@pytest.mark.parametrize("order", [("CPU", "OpenVINO"), ("OpenVINO", "CPU")])
def test_the_first_provider_takes_the_nodes_as_in_the_scripts_own_profile(order):
    script = f"""
options = ort.SessionOptions()
options.enable_profiling = True
session = ort.InferenceSession("second.onnx", options, [name + "ExecutionProvider" for name in {order}])
session.run(None, {{"x": np.float32([1, 2])}})
session.end_profiling()"""
    record(script, interpreter("openvino@1.24.1"))
    events = json.loads(next(Path().glob("onnxruntime_profile*")).read_text())
    ran_on = {event["args"]["provider"] for event in events if "provider" in event["args"]}
    found = diagnose(OUT, quick=True)
    assert (found.verdict, {found.suspect.runtime.provider}) == ("agree", ran_on)
