"""Each kind of repro.py, from its archive, on the release that has the bug and on one that does not."""

import functools
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

from bisect_ort import diagnose
from bisect_ort.targets.spec import TargetSpec
from tests.models import parse, save
from tests.planted import Fault
from tests.repro.faults import repro_of
from tests.samples import sample
from tests.targets.runtimes import interpreter, linux_only

SOUND = "cpu@1.32.0"
RANDOM = np.random.RandomState(0)


def run_script(script, target):
    """The environment of a target has numpy and the runtime, and no onnx."""
    done = subprocess.run([interpreter(target), script], capture_output=True, text=True, cwd=script.parents[1])
    return done.returncode, done.stdout + done.stderr


def edit_model(script, edit):
    """The script then runs an edited copy of the model beside it."""
    model = onnx.load(script.with_name("model.onnx"))
    edit(model.graph)
    line = f"model = {model.SerializeToString()!r}"
    script.write_text(script.read_text().replace("\nruns = [", f"\n{line}\nruns = ["))


def unpacked(folder, model, inputs, suspect, **options):
    interpreter(SOUND), interpreter(getattr(suspect, "name", suspect))
    (finding,) = diagnose(model, inputs, reference=SOUND, suspect=suspect, out=folder / "out", **options).findings
    with zipfile.ZipFile(folder / "out" / finding.repro_facts.archive) as archive:
        archive.extractall(folder / "unpacked")
    return finding, folder / "unpacked" / finding.repro / "repro.py"


def gives_both_answers(script, faulty, told, sound=SOUND):
    code, output = run_script(script, faulty)
    assert code == 1 and told in output, output
    code, output = run_script(script, sound)
    assert code == 0 and "RIGHT" in output, output


def pooling(folder, size=24):
    """Up to release 1.22, the padding at the end is left out of the divisor."""
    text = f"""g (float[1, 8, {size}, {size}] x) => (float[1, 8, {size}, {size}] y)
    {{y = AveragePool <auto_pad = "SAME_LOWER", count_include_pad = 1, kernel_shape = [5, 1]> (x)}}"""
    return save(folder, text, opset=19), {"x": RANDOM.rand(1, 8, size, size).astype(np.float32)}


@pytest.mark.parametrize(
    ("options", "holds"),
    [({}, "np.array("), ({"quick": True}, 'load("'), ({"quick": True, "private": True}, "pattern((")],
)
def test_a_wrong_result_from_literals_files_and_a_formula(tmp_path, options, holds):
    _, script = unpacked(tmp_path, *pooling(tmp_path), "cpu@1.22.1", **options)
    assert f'"x0": {holds}' in script.read_text() and "y0 = AveragePool <" in script.read_text()
    assert subprocess.run([interpreter("cpu@1.22.1"), "-c", "import onnx"], capture_output=True).returncode
    if "load" not in holds:
        script = script.rename(tmp_path / "unpacked" / "pasted.py")
    gives_both_answers(script, "cpu@1.22.1", "WRONG")


def test_a_repro_folder_runs_again(tmp_path):
    finding, _ = unpacked(tmp_path, *pooling(tmp_path), "cpu@1.22.1")
    again = functools.partial(diagnose, tmp_path / "out" / finding.repro, reference=SOUND, quick=True)
    assert (again(suspect="cpu@1.22.1").verdict, again(suspect=SOUND).verdict) == ("fault", "agree")


def test_an_earlier_run(tmp_path):
    model, _, targets = sample("run_history", tmp_path)
    finding, script = unpacked(tmp_path, model, [tmp_path / "first.npy", tmp_path / "second.npy"], targets["suspect"])
    assert finding.kind == "stateful" and (script.parent / "test_data_set_1").is_dir()
    gives_both_answers(script, targets["suspect"], "WRONG", sound="cpu@1.12.1")


def test_a_run_error(tmp_path):
    model, inputs, targets = sample("failure_in_if", tmp_path)
    finding, script = unpacked(tmp_path, model, inputs, targets["suspect"])
    assert finding.kind == "run-error"
    gives_both_answers(script, targets["suspect"], "ReduceMax")


def test_a_load_error(tmp_path):
    model = save(tmp_path, "g (double[40] x) => (double[40] y) {y = Cos(x)}")
    finding, script = unpacked(tmp_path, model, {"x": RANDOM.rand(40)}, "cpu@1.22.1")
    assert finding.kind == "load-error"
    gives_both_answers(script, "cpu@1.22.1", "NOT_IMPLEMENTED")


@linux_only
def test_a_crash(tmp_path):
    model = parse("""g (float16[N, 1, 16] x) => (float[1, N, 16] y)
    {t = Transpose <perm = [1, 0, 2]> (x) wide = Cast <to = 1> (t) y = MatMul(wide, w)}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.rand(16, 16).astype(np.float32), "w"))
    inputs = {"x": RANDOM.rand(5, 1, 16).astype(np.float16)}
    finding, script = unpacked(tmp_path, save(tmp_path, model), inputs, "cpu@1.25.1", quick=True)
    assert finding.kind == "crash"
    gives_both_answers(script, "cpu@1.25.1", "CRASH", sound="cpu@1.18.1")


@linux_only
def test_a_provider_that_is_absent_or_leaves_the_node_never_passes(tmp_path):
    """OpenVINO reads mode=max in another way than the CPU, and takes a RoiAlign only with a neighbour."""
    text = """g (float[1, 4, 16, 16] x) => (float[1, 4, 3, 3] y)
    <float[1, 4] box = {1, 2, 9, 12}, int64[1] batch = {0}> {
        features = Tanh(x)
        y = RoiAlign <mode = "max", output_height = 3, output_width = 3, sampling_ratio = 2> (features, box, batch)
    }"""
    name, inputs = "openvino@1.24.1", {"x": RANDOM.randn(1, 4, 16, 16).astype(np.float32)}
    suspect = TargetSpec(name, level="disable", options={"device_type": "CPU"})
    _, script = unpacked(tmp_path, save(tmp_path, text, opset=16), inputs, suspect)
    assert run_script(script, name)[0] == 1
    assert run_script(script, SOUND) == (2, "This build has no OpenVINOExecutionProvider.\n")

    def without_neighbour(graph):
        graph.node[1].input[0] = graph.node[0].input[0]
        del graph.node[0]

    edit_model(script, without_neighbour)
    code, output = run_script(script, name)
    assert code == 2 and "left ['RoiAlign'] to another provider" in output, output


def test_a_sequence(tmp_path):
    """No release has such a bug, so a planted one yields the script, which then runs on the CPU."""
    text = "g (float[4, 3] x) => (seq(float[?, 3]) y) {y = SplitToSequence(x)}"
    inputs = {"x": RANDOM.rand(4, 3).astype(np.float32)}
    _, repro = repro_of(tmp_path, text, inputs, Fault(("SplitToSequence",), "crash"))
    script = repro / "repro.py"
    script.write_text(script.read_text().replace("Planted", "CPUExecutionProvider"))
    code, output = run_script(script, SOUND)
    assert code == 0 and output.count("expected") > 1, output
    edit_model(script, lambda graph: graph.node[-1].attribute.append(onnx.helper.make_attribute("axis", 1)))
    assert run_script(script, SOUND)[0] == 1


def test_a_type_that_numpy_lacks_crosses_as_float32(tmp_path):
    text = """g (float[8] x) => (float[8] y)
    {narrow = Cast <to = 16> (x) missing = IsNaN(narrow) y = Cast <to = 1> (missing)}"""
    finding, script = unpacked(tmp_path, save(tmp_path, text, opset=20), {"x": np.ones(8, np.float32)}, "cpu@1.17.1")
    assert [node.op_type for node in finding.nodes] == ["IsNaN"]
    gives_both_answers(script, "cpu@1.17.1", "NOT_IMPLEMENTED")
