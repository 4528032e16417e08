"""The verdict is about the user's own file, which a runtime may refuse although it runs our mended copy."""

import onnx
import onnxruntime
import pytest

from bisect_ort import diagnose
from bisect_ort.report.terminal import summary
from tests.cli.test_model_files import hugging_face_cache
from tests.models import X, chain, parse, save
from tests.planted import Fault, blamed, diagnose_with

UNSORTED = """g (float[N, 3] x) => (float[N, 3] y) {
    y = Neg(chosen)
    yes = Constant <value = bool {1}> ()
    chosen = If(yes) <
        then_branch = t () => (float[N, 3] late) { late = Exp(early)  early = Tanh(x) },
        else_branch = e () => (float[N, 3] other) { other = Abs(x) }> }"""


def loads(path):
    try:
        onnxruntime.InferenceSession(path)
    except Exception:
        return False
    return True


def with_names(*names):
    model = parse(chain(len(names)))
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return model


@pytest.mark.parametrize(
    ("model", "nodes", "flaw"),
    [
        (with_names("a", "", "twice", "twice"), ["twice", "twice"], "same name"),
        # The runtime sorts the top-level graph by itself.
        (parse(UNSORTED), ["late"], "out of order"),
    ],
)
def test_a_file_that_does_not_load_is_a_fault_of_just_the_nodes_that_the_runtime_minds(tmp_path, model, nodes, flaw):
    path = save(tmp_path, model)
    assert not loads(path)
    found = diagnose(path, X, suspect="cpu", out=tmp_path / "out")
    assert (found.verdict, blamed(found), found.findings[0].flaws) == ("fault", [nodes], (flaw,))
    assert found.failure.kind == "load-error" and found.complete
    assert loads(tmp_path / "out" / found.workarounds[0].model)
    assert "so the model fails to load on CPU" in " ".join(summary(found, None).plain.split())


def test_a_rewritten_file_that_does_not_load_is_a_fault_too(tmp_path):
    onnx.save(with_names("a", "a"), tmp_path / "twice.onnx")
    found = diagnose(save(tmp_path, chain(2)), X, suspect_model=tmp_path / "twice.onnx", out=tmp_path / "out")
    assert (found.verdict, blamed(found)) == ("fault", [["a", "a"]])
    assert loads(tmp_path / "out" / found.workarounds[0].model)


def test_with_no_reference_it_is_not_said_to_run(tmp_path):
    assert diagnose(save(tmp_path, with_names("a", "a")), X, suspect="cpu", reference="none").verdict == "fault"


def test_flaws_that_the_runtime_does_not_mind_are_no_fault(tmp_path):
    model = with_names("", "", "c")
    model.graph.node.reverse()
    assert loads(save(tmp_path, model))
    assert diagnose(tmp_path / "model.onnx", X, suspect="cpu").verdict == "agree"


def test_wrong_values_that_take_a_node_without_a_name_are_found(tmp_path):
    def has_no_name(model, feeds):
        return any(not node.name and node.op_type == "Neg" for node in model.graph.node)

    found = diagnose_with(save(tmp_path, with_names("", "", "c")), X, Fault(("c",), when=has_no_name))
    (finding,) = found.findings
    assert (finding.kind, finding.flaws, [node.op_type for node in finding.nodes]) == (
        "wrong-result",
        ("no name",),
        ["Neg"],
    )


def test_a_fault_behind_the_flaw_is_found_as_well(tmp_path):
    found = diagnose_with(save(tmp_path, with_names("a", "a", "c")), X, Fault(("c",)), out=tmp_path / "out")
    assert blamed(found) == [["c"], ["a", "a"]]
    assert not found.workarounds


def test_a_file_that_is_refused_for_its_name_is_not_cleared(tmp_path):
    path = save(tmp_path, chain(2)).rename(tmp_path / "model.ort")
    assert not loads(path)
    found = diagnose(path, X, suspect="cpu")
    assert (found.verdict, found.findings, found.failure.kind) == ("inconclusive", (), "load-error")


def test_links_that_the_runtime_follows_are_no_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = hugging_face_cache()
    assert loads(path)
    assert diagnose(path, suspect="cpu").verdict == "agree"
