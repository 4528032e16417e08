"""Real scripts on the real runtime."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import get_available_providers

from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.recording import read_recording, record_command
from bisect_ort.targets.providers import in_order
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.targets.target import Settings
from bisect_ort.tensors.inputs import InputOptions, read_inputs
from tests.user_files import AS_EXPECTED, cli, new_store, parse, save, write

START = """
import os, sys, numpy as np, onnxruntime as ort
def x(value): return np.full(2, value, np.float32)
"""
OUT = Path("recording")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    save("g (float[2] file) => (float[2] y) { y = Neg (file) }")


def record(script, max_runs=20):
    return record_command([sys.executable, write("infer.py", START + script)], OUT, max_runs)


def fed(recording):
    return [np.load(path)["file"][0] for path in recording.inputs]


def test_settings_and_every_way_to_run():
    code = record("""
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.add_session_config_entry("session.disable_prepacking", "1")
options.add_free_dimension_override_by_name("batch", 1)
provider = ("CPUExecutionProvider", {"use_arena": 0, "engine_cache_path": "cache"})
session = ort.InferenceSession("model.onnx", providers=[provider], sess_options=options, disabled_optimizers=["A"])
assert session.run(input_feed={"file": x(1)}, output_names=None)[0][0] == -1
session.run_with_ort_values(["y"], {"file": ort.OrtValue.ortvalue_from_numpy(x(2))})
binding, buffer = session.io_binding(), x(0)
binding.bind_output("y")
binding.bind_cpu_input("file", x(3))
session.run_with_iobinding(binding)
binding.bind_input("file", "cpu", 0, np.float32, [2], buffer.ctypes.data)
buffer[:] = 4
session.run_with_iobinding(binding)
""")
    recording = read_recording(OUT)
    assert (code, fed(recording)) == (0, [1, 2, 3, 4])
    config = {"session.disable_prepacking": "1", "optimization.disable_specified_optimizers": "A"}
    assert recording.suspect == TargetSpec(
        "CPUExecutionProvider",
        level="basic",
        python=sys.executable,
        options={"use_arena": "0"},
        config=config,
        session={"dimension:batch": "1", "io_binding": "true"},
    )
    assert "engine_cache_path" in recording.notes[0]


def test_record_then_run_from_the_command_line():
    script = 'session = ort.InferenceSession("model.onnx")\nfor v in sys.argv[2:]: session.run(None, {"file": x(v)})'
    code, output = cli("record", "--", sys.executable, write("infer.py", START + script), "--out", "1", "2")
    assert code == 0, output
    assert "2 runs. Next: bisect-ort run bisect-recording" in output
    Path("model.onnx").unlink()
    shutil.move("bisect-recording", "moved")
    code, output = cli("run", "moved", "--expected", write("y.json", "[-2, -2]"), "--quick")
    assert code == 0, output
    assert AS_EXPECTED in output


def test_the_cap_is_told_and_a_sudden_death_loses_nothing():
    script = """
session = ort.InferenceSession(open("model.onnx", "rb").read())
for value in range(5): session.run(None, {"file": x(value)})
os._exit(9)
"""
    assert record(script, max_runs=3) == 9
    assert fed(read_recording(OUT)) == [0, 1, 2]
    assert read_recording(OUT).notes == ("The recording stops before run 4: --max-runs was reached.",)


def test_external_data_and_odd_types_survive_a_move_to_another_machine(tmp_path):
    model = parse("""g (seq(float[N]) s, string[1] t) => (float[M] y, string[1] u) {
        c = ConcatFromSequence <axis = 0> (s)  y = Mul (c, w)  u = Identity (t) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1, 3, np.float32), "w"))
    Path("temporary").mkdir()
    onnx.save(model, "temporary/m.onnx", save_as_external_data=True, location="w" * 130, size_threshold=0)
    record("""
ort.InferenceSession("temporary/m.onnx").run(None, {"s": [x(1), x(2)[:0]], "t": np.array(["\\u732b"], object)})
import shutil; shutil.rmtree("temporary")
""")
    shutil.move(OUT, "moved")
    manifest = Path("moved/session-1/recording.json")
    facts = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(facts | {"fingerprint": "of another machine"}))

    recording, store = read_recording(Path("moved")), new_store(tmp_path)
    assert (recording.suspect.name, recording.suspect.python) == (f"CPUExecutionProvider@{facts['release']}", None)
    read = read_model(recording.model)
    assert np.fromfile(read.weights["w" * 130], np.float32) == 3
    (feed,) = read_inputs(recording.inputs, read.proto.graph, InputOptions(), store).feeds
    assert [store.get(item).tolist() for item in feed["s"]] == [[1, 1], []]
    assert store.get(feed["t"]).tolist() == ["猫"]


def test_several_sessions_a_child_process_and_a_silent_fallback():
    record("""
ort.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"]).run(None, {"file": x(len(sys.argv))})
if len(sys.argv) == 1:
    import subprocess; subprocess.run([sys.executable, "infer.py", "child"])
""")
    with pytest.raises(BisectError, match=r"several InferenceSessions.*session-1.*session-2"):
        read_recording(OUT)
    child = read_recording(OUT / "session-2")
    assert (fed(child), child.suspect.name) == ([2], "CPUExecutionProvider")
    assert "did not start" in child.notes[0]


def test_a_model_that_fails_to_load_is_kept():
    save("g (float[2] x) => (float[2] y) { y = NoSuchOp (x) }")
    assert record('ort.InferenceSession("model.onnx")') == 1
    assert read_recording(OUT).model.read_bytes() == Path("model.onnx").read_bytes()


def test_the_scripts_own_start_up_is_kept(monkeypatch):
    write("own/sitecustomize.py", "MARK = 7")
    monkeypatch.setenv("PYTHONPATH", str(Path("own").resolve()))
    assert record('import sitecustomize; ort.InferenceSession("model.onnx"); sys.exit(sitecustomize.MARK)') == 7


def test_what_cannot_be_recorded():
    with pytest.raises(BisectError, match="Nothing was recorded"):
        record_command([sys.executable, "-c", "pass"], OUT, 1)
    with pytest.raises(BisectError, match="Put `python` before"):
        record_command(["no_such_script.py"], OUT, 1)
    write(OUT / "notes.txt", "mine")
    with pytest.raises(BisectError, match="not empty"):
        record("")


def test_a_newer_format_is_refused():
    write(OUT / "recording.json", '{"format": 3}')
    with pytest.raises(BisectError, match="Upgrade bisect-ort"):
        read_recording(OUT)


def test_options_that_change_results_are_replayed_and_addresses_are_not():
    kept = {"trt_profile_min_shapes": "x:1", "do_copy_in_default_stream": "0", "backend_path": "QnnHtp.dll"}
    dropped = {"user_compute_stream": "1234", "trt_engine_cache_enable": "1", "trt_ep_context_file_path": "a"}
    record(f'ort.InferenceSession("model.onnx", None, ["CPUExecutionProvider"], [{kept | dropped}])')
    assert read_recording(OUT).suspect.options == kept


def test_the_providers_that_started_are_replayed_in_order_with_their_options():
    record('ort.InferenceSession("model.onnx", providers=ort.get_available_providers()).run(None, {"file": x(1)})')
    # On Windows the tests run in the DirectML build.
    first = "DmlExecutionProvider" if "DmlExecutionProvider" in get_available_providers() else "CPUExecutionProvider"
    assert read_recording(OUT).suspect.name == first

    manifest = OUT / "session-1" / "recording.json"
    asked = {"QNNExecutionProvider": {}, "TensorrtExecutionProvider": {}, "CUDAExecutionProvider": {"use_tf32": "0"}}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"providers": asked, "started": list(asked)[1:]}))
    suspect = read_recording(OUT).suspect
    assert in_order(suspect.name, Settings("all", suspect.options, suspect.config)) == list(asked.items())[1:]


def test_a_file_that_an_option_names_goes_along_and_a_library_stays_on_its_machine():
    write("vaip.json", "{}")
    write("timing.cache", "")
    given = {"config_file": "vaip.json", "trt_extra_plugin_lib_paths": "vaip.json", "cache_file": "timing.cache"}
    record(f'ort.InferenceSession("model.onnx", None, ["CPUExecutionProvider"], [{given}])')
    Path("vaip.json").unlink()
    options = read_recording(OUT).suspect.options
    assert (options.keys(), options["trt_extra_plugin_lib_paths"]) == (given.keys() - {"cache_file"}, "vaip.json")

    shutil.move(OUT, "moved")
    manifest = Path("moved/session-1/recording.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"fingerprint": "of another machine"}))
    options = read_recording(Path("moved")).suspect.options
    assert {key: Path(file).read_text() for key, file in options.items()} == {"config_file": "{}"}


# The card's memory is the CPU's, which is read as the CUDA Array Interface says. The runtime has no card, and raises.
ON_A_CARD = """
import contextlib, types
def read(memory, device=None):
    host = np.array(types.SimpleNamespace(__array_interface__={**memory.__cuda_array_interface__, "version": 3}))
    return types.SimpleNamespace(get=lambda: host, cpu=lambda: types.SimpleNamespace(numpy=lambda: host))
cuda = types.SimpleNamespace(is_initialized=lambda: True, Device=contextlib.nullcontext)
sys.modules[LIBRARY] = types.SimpleNamespace(cuda=cuda, as_tensor=read, asarray=read)
session, buffer = ort.InferenceSession("model.onnx"), x(7)
binding = session.io_binding()
with contextlib.suppress(Exception): binding.bind_input("file", "cuda", 0, np.float32, [2], buffer.ctypes.data)
with contextlib.suppress(Exception): session.run_with_iobinding(binding)
"""


@pytest.mark.parametrize(("library", "runs"), [("torch", [7]), ("cupy", [7]), ("another", [])])
def test_an_input_on_the_card_is_copied_by_the_scripts_own_library(library, runs):
    record(ON_A_CARD.replace("LIBRARY", repr(library)))
    recording = read_recording(OUT)
    assert fed(recording) == runs
    assert ("use_io_binding=False" in " ".join(recording.notes)) == (not runs)


def test_the_scripts_choice_among_a_plugins_devices_is_kept():
    record("""
import contextlib, types
card = types.SimpleNamespace(type=ort.OrtHardwareDeviceType.GPU)
devices = [types.SimpleNamespace(ep_name="Pair", device=card, ep_options={"device_id": number}) for number in "10"]
ort.get_ep_devices, options = lambda: devices, ort.SessionOptions()
with contextlib.suppress(TypeError): options.add_provider_for_devices(devices[:1], {})
ort.InferenceSession("model.onnx", options)
""")
    assert json.loads((OUT / "session-1/recording.json").read_text())["providers"] == {"Pair": {"device_id": "1"}}
