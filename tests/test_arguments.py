"""The forms of the arguments of `diagnose`."""

import inspect
import multiprocessing
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main
from PIL import Image

from bisect_ort import BisectError, TargetSpec, diagnose, speed
from bisect_ort.cli.main import app
from bisect_ort.testing import assert_agree
from tests.planted import Fault, blamed, diagnose_with
from tests.targets.runtimes import linux_only
from tests.user_files import parse, save, write

NEG = "g (float[N] x) => (float[N] y) { [neg] y = Neg (x) }"
ADD = "g (float[N] x, float[N] k) => (float[N] y) { y = Add (x, k) }"
X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("feed.npz", x=X)


class ForeignTensor:
    def __array__(self, dtype=None, copy=None):
        return X


@pytest.mark.parametrize(
    ("command", "call", "refused"), [("run", diagnose, set()), ("speed", speed, {"metric", "max_drop"})]
)
def test_each_flag_has_an_argument(command, call, refused):
    flags = {parameter.name for parameter in typer.main.get_command(app).commands[command].params} - refused
    of_targets = {f"{side}_{name}" for side in ("suspect", "reference") for name in TargetSpec.__annotations__}
    of_targets |= {"suspect_option", "reference_option"}
    of_the_terminal = {"as_json", "open_page", "quiet", "verbose"}
    assert flags - of_targets - of_the_terminal - {"input"} == set(inspect.signature(call).parameters) - {"inputs"}


@pytest.mark.parametrize(
    ("make", "runs"),
    [
        (lambda: X, 1),
        (ForeignTensor, 1),
        (lambda: [X * 2, X], 2),
        (lambda: Path().glob("*.npz"), 1),
        (lambda: ({"x": X * factor} for factor in (3, 2, 1)), 3),
    ],
    ids=["array", "another library's", "arrays", "glob", "generator"],
)
def test_forms_of_inputs(make, runs):
    found = diagnose_with(save(NEG), make(), expected=-X)
    assert (found.verdict, len(found.runs)) == ("agree", runs)


@pytest.mark.parametrize("expected", [X, {"y": X}, "y=feed.npz"], ids=["array", "mapping", "file"])
def test_expected_outputs_can_be_missed(expected):
    assert "both miss the expected outputs" in diagnose_with(save(NEG), X, expected=expected).reason


def test_a_model_proto_is_examined_and_leaves_nothing(own_scratch):
    model = parse(NEG)
    assert blamed(diagnose_with(model, X, Fault(("neg",)))) == [["neg"]]
    assert diagnose_with(model, X, suspect_model=parse(NEG.replace("Neg", "Abs"))).verdict == "fault"
    assert (model, list(own_scratch.iterdir())) == (parse(NEG), [])


@pytest.mark.usefixtures("no_workers")
def test_the_options_of_generated_inputs():
    assert_agree(parse(NEG), shape=(2,), range=-0.5, expected=np.float32([0.5, 0.5]))
    found = assert_agree(
        parse(ADD), shape={"x": [1], "k": [1]}, range={"x": (2, 2), "k": 3}, seed=7, expected={"y": [5]}
    )
    assert "seed 7" in " ".join(found.warnings)


@pytest.mark.usefixtures("no_workers")
def test_the_options_of_images():
    Image.new("RGB", (1, 1), (10, 20, 30)).save("a.png")
    model = parse("g (float[1, 1, 1, 3] x) => (float[1, 1, 1, 3] y) { y = Neg (x) }")
    options = {"image_scale": 255, "image_mean": (2, 4, 6), "image_std": 2, "image_bgr": True}
    assert assert_agree(model, "a.png", expected={"y": [[[[-14, -8, -2]]]]}, **options).verdict == "agree"


def test_a_judge_in_a_file_a_scratch_folder_and_a_size(monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    write("judge.py", "import os\ndef lenient(reference, suspect): return bool(os.listdir('room'))")
    found = diagnose_with(save(NEG), X, Fault(("neg",)), judge="judge.py:lenient", scratch="room", max_memory="1M")
    assert (found.verdict, found.judge) == ("agree", "lenient")


def without_its_weights():
    model = parse(NEG)
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, "large.onnx", save_as_external_data=True, size_threshold=0)
    return onnx.load("large.onnx", load_external_data=False)


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: diagnose(b"\x08\x09"), "a path or an onnx.ModelProto, and not bytes"),
        (lambda: diagnose(without_its_weights()), "Pass the model's path"),
        (lambda: diagnose(parse(ADD), X), "does not say which input"),
        (lambda: diagnose(parse(NEG), [1.0, 2.0]), "and not float"),
        (lambda: diagnose(parse(NEG), 3), "and not int"),
        (lambda: diagnose(parse(NEG), Path().glob("*.png")), "yields nothing"),
        (lambda: diagnose(parse(NEG), sorted(Path().glob("*.png"))), "yields nothing"),
        (lambda: diagnose(parse(NEG), dataset=[]), "holds no sample"),
        (lambda: diagnose(parse(NEG), dataset={"x": X}), "a folder or a list of feeds, and not dict"),
        (lambda: diagnose(parse(NEG), dataset=[X, {"z": X}]), r"dataset\[1\] holds z"),
        (lambda: diagnose(parse(NEG), dataset=[X], metric=len, reference="none"), "scores of two sides"),
        (lambda: diagnose(parse(NEG), reference=np.negative), "torch@FILE.py:FUNCTION"),
        (lambda: diagnose(parse(NEG), suspect=parse(NEG)), "not ModelProto.*suspect_model"),
        (lambda: diagnose(parse(NEG), suspect=TargetSpec(3)), "and not int"),
        (lambda: diagnose(parse(NEG), shape=(2, 2)), "does not fit"),
        (lambda: diagnose(parse(NEG), timeout=0), "above 0"),
        (lambda: TargetSpec("cpu", level="off"), "one of disable, basic"),
    ],
)
def test_a_mistake_is_named(call, said):
    with pytest.raises(BisectError, match=said):
        call()


@linux_only
@pytest.mark.parametrize("argument", ["model", "inputs", "suspect_model", "dataset"])
def test_a_name_that_no_file_can_have_is_a_mistake(argument):
    save(NEG)
    with pytest.raises(BisectError, match="aaaa"):
        diagnose(**{"model": "model.onnx", "suspect": "cpu", argument: "a" * 300})


def test_a_data_set_in_memory_is_scored_by_position():
    def metric(outputs):
        return float(outputs["0"]["y"].sum() + 10 * outputs["2"]["y"].sum())

    feeds = ({"x": X * factor} for factor in (1, 2, 3))
    tally = diagnose(parse(NEG), dataset=feeds, metric=metric, suspect="cpu", quick=True).dataset.all
    assert (tally.samples, tally.agreeing, tally.reference, tally.suspect) == (3, 3, -186, -186)


def verdict():
    return diagnose("model.onnx", X, suspect="cpu", quick=True).verdict


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_answer_after_its_parent():
    save(NEG)
    assert verdict() == "agree"
    child = multiprocessing.get_context("fork").Process(target=lambda: write("verdict", verdict()))
    child.start()
    child.join(300)
    child.kill()
    assert Path("verdict").read_text() == "agree"
