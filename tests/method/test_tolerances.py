import json

import numpy as np
import pytest

from bisect_ort import BisectError
from tests.models import X, parse, save
from tests.planted import Fault, blamed, diagnose_with, planted
from tests.user_files import cli, write

TWO = """g (float[N, 3] x) => (float[N, 3] scores, float[N, 3] boxes) {
    a = Sin(x) scores = Neg(a) b = Cos(x) boxes = Neg(b) }"""
SHIFTS = Fault(("a",), operand=np.float32(0.01)), Fault(("b",), operand=np.float32(0.01))


def same_class(reference, suspect):
    return (reference["scores"].argmax(-1) == suspect["scores"].argmax(-1)).all()


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ({}, [["a"], ["b"]]),
        ({"rtol": {"boxes": 0.1}}, [["a"]]),
        ({"atol": {"scores": 0.02}}, [["b"]]),
        ({"judge": same_class}, []),
    ],
)
def test_only_what_the_user_minds_is_blamed(tmp_path, options, nodes):
    assert blamed(diagnose_with(save(tmp_path, TWO), X, *SHIFTS, **options)) == nodes


def test_a_judge_blames_the_node_that_changes_its_answer(tmp_path):
    flipped = Fault(("a",), op="Mul", operand=np.float32(-1))
    diagnosis = diagnose_with(save(tmp_path, TWO), X, flipped, SHIFTS[1], judge=same_class)
    assert (blamed(diagnosis), diagnosis.complete, diagnosis.judge) == ([["a"]], True, "same_class")


@pytest.mark.usefixtures("no_workers")
def test_a_judge_decides_between_two_models(tmp_path):
    other = tmp_path / "other.onnx"
    save(tmp_path, parse(TWO.replace("Cos", "Tan").replace("Sin", "Sigmoid"))).rename(other)
    assert blamed(diagnose_with(save(tmp_path, TWO), X, suspect_model=other)) == [["a"], ["b"]]
    assert diagnose_with(save(tmp_path, TWO), X, suspect_model=other, judge=same_class).verdict == "agree"


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    "function",
    [
        {"judge": lambda reference, suspect: np.allclose(reference["y"], suspect["y"])},
        {"metric": lambda outputs: float(sum(each["y"].sum() for each in outputs.values()))},
    ],
)
def test_a_suspects_nan_is_not_held_against_the_users_function(function):
    text, dataset = "g (float[2] x) => (float[2] y) {{ y = {}(x) }}", [{"x": np.float32([-1, 4])}]
    other = parse(text.format("Sqrt"))
    assert blamed(diagnose_with(parse(text.format("Abs")), (), suspect_model=other, dataset=dataset, **function)) == [
        ["y"]
    ]


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        (lambda reference, suspect: False, "refuses the reference's own outputs"),
        (lambda reference, suspect: 0.93, "returned float"),
        (lambda reference, suspect: reference["masks"], "raised KeyError: 'masks'"),
    ],
)
def test_a_judge_that_is_broken(tmp_path, judge, message):
    with pytest.raises(BisectError, match=message):
        diagnose_with(save(tmp_path, TWO), X, *SHIFTS, judge=judge)


def test_the_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = str(save(tmp_path, TWO))
    write("my checks/limits_of_mine.py", "LIMIT = 0.1")
    judge = write(
        "my checks/judge.py",
        "\ufefffrom limits_of_mine import LIMIT\r\ndef near(a, b): return abs(a['boxes'] - b['boxes']).max() < LIMIT",
    )
    with planted(*SHIFTS):
        code, output = cli("run", model, "--judge", f"{judge}:near", "--json", "--quiet")
        assert (code, json.loads(output)["judge"]) == (0, "near")
        assert cli("run", model, "--rtol", "0.1", "--rtol", "boxes=1e-4", "--quick")[0] == 1
        for words, message in [
            (["--judge", judge], "names no file and function"),
            (["--judge", f"{judge}:far"], "has no function far"),
            (["--rtol", "masks=1"], "masks, which is no output. There are: scores, boxes"),
            (["--rtol", "0,1"], "as in 1e-3 or masks=0.01"),
            (["--atol", "-1"], "must be 0 or more"),
        ]:
            code, output = cli("run", model, *words)
            assert code == 2 and message in output
