import numpy as np
import onnx
import onnx_graphsurgeon as surgeon
import pytest

from bisect_ort import BisectError
from bisect_ort.report import story
from bisect_ort.report.page import render
from bisect_ort.report.stored import load
from tests.models import parse
from tests.planted import Fault, blamed, planted
from tests.two_models.rewrites import IMAGE, anonymous, compared, edited, network, outputs, simplified
from tests.user_files import cli

pytestmark = pytest.mark.usefixtures("no_workers")


def attribute(name, **values):
    return lambda nodes, graph: nodes[name].attrs.update(values)


def weight(nodes, graph):
    stored = nodes["conv3"].inputs[1]
    stored.values = np.ascontiguousarray(stored.values.swapaxes(0, 1))


def without_relu(nodes, graph):
    nodes["conv3"].inputs[0] = nodes["relu"].inputs[0]


def swapped(nodes, graph):
    nodes["joined"].inputs = nodes["joined"].inputs[::-1]


def replaced(nodes, graph):
    nodes["relu"].op = "Softplus"


def added(nodes, graph):
    result = surgeon.Variable("extra")
    graph.nodes.append(surgeon.Node("Neg", "extra", inputs=[nodes["relu"].inputs[0]], outputs=[result]))
    nodes["relu"].inputs[0] = result


EDITS = {
    "attribute": (attribute("leaky", alpha=0.3), ["leaky"], "leaky: alpha was 0.1, and is 0.3."),
    "default": (attribute("pool", count_include_pad=1), ["pool"], "pool: count_include_pad was 0, and is 1."),
    "weight": (weight, ["conv3"], "conv3: w3 differs in 56 of 64 values."),
    "missing": (without_relu, ["relu"], "It lacks relu (Relu)."),
    "operands": (swapped, ["joined"], "joined: input 0 was scaled, and is leaky."),
    "operator": (replaced, ["relu"], "relu (Relu) became"),
    "extra": (added, ["relu"], "(Neg)."),
    "fused": (attribute("conv2", pads=[2, 2, 0, 0]), ["conv2", "norm2"], "conv2: pads was [1, 1, 1, 1], and is [2, 2"),
}


@pytest.mark.parametrize("after", [lambda model: model, simplified, lambda model: anonymous(simplified(model))])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_traced_to_its_node(tmp_path, name, after):
    edit, nodes, change = EDITS[name]
    rewritten = after(edited(network(), edit))
    diagnosis = compared(tmp_path, network(), rewritten, IMAGE, out=tmp_path / "out")
    fused = not any(node.op_type == "BatchNormalization" for node in rewritten.graph.node)
    assert blamed(diagnosis) == [nodes if fused else nodes[:1]]
    assert any(change in told for told in diagnosis.findings[0].changes), diagnosis.findings[0].changes
    healed = outputs(tmp_path / "out" / "mixed.onnx", IMAGE)
    np.testing.assert_allclose(healed, outputs(network(), IMAGE), atol=1e-4)
    assert load(tmp_path / "out") == diagnosis


def test_pads_of_zero_are_told_as_they_were_written(tmp_path):
    original = edited(network(), attribute("conv3", pads=[0, 0, 0, 0]))
    diagnosis = compared(tmp_path, original, edited(network(), attribute("conv3", pads=[1, 1, 0, 0])), IMAGE)
    assert "conv3: pads was [0, 0, 0, 0], and is [1, 1, 0, 0]." in diagnosis.findings[0].changes


def test_a_correct_simplification_agrees(tmp_path):
    rewritten = anonymous(simplified(network()))
    assert len(rewritten.graph.node) < len(network().graph.node) - 5
    assert compared(tmp_path, network(), rewritten, IMAGE).verdict == "agree"


def test_two_edits_are_two_findings_with_the_rewritten_nodes_beside_them(tmp_path):
    rewritten = anonymous(simplified(edited(edited(network(), weight), attribute("leaky", alpha=0.3))))
    diagnosis = compared(tmp_path, network(), rewritten, IMAGE)
    assert blamed(diagnosis) == [["leaky"], ["conv3"]]
    assert [[node.op_type for node in each.rewritten] for each in diagnosis.findings] == [["LeakyRelu"], ["Conv"]]
    assert diagnosis.rewrite.paired == len(rewritten.graph.node)


@pytest.mark.parametrize("edited_first", [True, False])
def test_a_scale_that_was_moved_between_layers_is_not_blamed(tmp_path, edited_first):
    text = """g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) <float up = {{{}}}, float down = {{{}}}> {{
        first = Elu <alpha = {}> (x) a = Mul(first, up) b = Neg(a) c = Mul(b, down) y = Elu <alpha = {}> (c) }}"""
    alphas = (2.0, 1.0) if edited_first else (1.0, 2.0)
    models = parse(text.format(2.0, 3.0, 1.0, 1.0)), parse(text.format(12.0, 0.5, *alphas))
    assert blamed(compared(tmp_path, *models, IMAGE)) == [["first" if edited_first else "y"]]


def test_an_edit_that_no_output_shows_is_not_blamed(tmp_path):
    text = """g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) {{
        leaky = LeakyRelu <alpha = {}> (x) relu = Relu(leaky) y = Elu <alpha = {}> (less) less = Neg(relu) }}"""
    assert blamed(compared(tmp_path, parse(text.format(0.1, 1.0)), parse(text.format(0.5, 2.0)), IMAGE)) == [["y"]]


@pytest.mark.parametrize("after", [lambda model: model, anonymous])
def test_an_edit_that_makes_a_later_node_fail_is_blamed_and_not_that_node(tmp_path, after):
    diagnosis = compared(tmp_path, network(), after(edited(network(), attribute("pool", strides=[2, 2]))), IMAGE)
    assert diagnosis.failure
    assert blamed(diagnosis) == [["pool"]]


def test_a_node_that_does_not_load(tmp_path):
    diagnosis = compared(tmp_path, network(), edited(network(), attribute("relu", beta=1.0)), IMAGE)
    assert (blamed(diagnosis), diagnosis.findings[0].kind) == ([["relu"]], "load-error")


def test_a_stale_declaration_is_blamed_on_no_node(tmp_path):
    rewritten = network()
    rewritten.graph.value_info.append(onnx.helper.make_tensor_value_info("relu", onnx.TensorProto.INT32, None))
    diagnosis = compared(tmp_path, network(), rewritten, IMAGE)
    assert diagnosis.verdict == "inconclusive" and "value_info" in diagnosis.reason


def test_another_opset_and_other_names_at_the_edges(tmp_path):
    old = """g (float[2, 3, 12, 12] x) => (float[2, 3, 12] y) {
        soft = Softmax <axis = 2> (x) mean = ReduceMean <axes = [3]> (soft) y = Squeeze <axes = [3]> (mean) }"""
    new = """g (float[2, 3, 12, 12] image) => (float[2, 3, 12] result) <int64[1] axes = {3}> {
        soft = Softmax <axis = 2> (image) mean = ReduceMean(soft, axes) result = Squeeze(mean, axes) }"""
    diagnosis = compared(tmp_path, parse(old, opset=11), parse(new), IMAGE)
    assert blamed(diagnosis) == [["soft"]]
    assert any("result of the rewritten model was taken to be y" in warning for warning in diagnosis.warnings)


def test_a_fault_of_the_runtime_is_not_blamed_on_the_rewrite(tmp_path):
    with planted(Fault(("n4",))):
        diagnosis = compared(tmp_path, network(), anonymous(network()), IMAGE)
    (finding,) = diagnosis.findings
    assert (finding.referee, finding.changes, [node.name for node in finding.rewritten]) == ("reference", (), ["n4"])
    assert "is rewritten rightly, and then computed wrongly by planted" in story.of_verdict(diagnosis).headline


def test_rounding_that_the_model_amplifies_is_noise(tmp_path):
    text = """g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) <float by = {{{}}}, float big = {{3e6}}> {{
        third = {}(x, by) large = Mul(third, big) y = Sin(large) }}"""
    models = parse(text.format("3.0", "Div")), parse(text.format("0.33333334", "Mul"))
    assert compared(tmp_path, *models, IMAGE).verdict == "noise"


def test_models_that_take_other_inputs_are_refused(tmp_path):
    other = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }")
    with pytest.raises(BisectError, match="takes a, b, and the original takes x"):
        compared(tmp_path, network(), other, IMAGE)


def test_the_command_line_and_names_that_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewritten = edited(network(), replaced)
    next(node for node in rewritten.graph.node if node.name == "relu").name = "<b>[red]x"
    onnx.save(network(), "a.onnx"), onnx.save(rewritten, "b.onnx")
    code, output = cli("run", "a.onnx", "--suspect-model", "b.onnx")
    assert code == 1 and "relu computes something else in the rewritten model." in output
    assert "has <b>[red]x" in " ".join(output.split())
    assert "<b>[red]x" not in render(load(tmp_path / "bisect-out"))
    # The mixed model is not replaced by its own result.
    assert cli("run", "a.onnx", "--suspect-model", "bisect-out/mixed.onnx")[0] == 0
    assert (tmp_path / "bisect-out" / "mixed.onnx").exists()


@pytest.mark.parametrize(
    ("edit", "proof"), [(attribute("leaky", alpha=0.3), "substitution"), (attribute("relu", beta=1.0), "separation")]
)
def test_a_change_gets_the_proof_that_its_runs_showed(tmp_path, edit, proof):
    (finding,) = compared(tmp_path, network(), edited(network(), edit), IMAGE).findings
    assert finding.proof == proof


def test_a_region_that_heals_without_its_values_explaining_it_is_not_blamed(tmp_path):
    """The runtime spoils a later node only while the edited one is in the model, and the edit itself is tiny."""
    text = "g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) {{ a = Elu <alpha = {}> (x) b = Neg(a) y = Sin(b) }}"
    whole = Fault(("a", "y"), when=lambda model, feeds: len(model.graph.input) == 1)
    with planted(whole):
        diagnosis = compared(tmp_path, parse(text.format(1.0)), parse(text.format(1.00001)), IMAGE)
    assert ["a"] not in blamed(diagnosis) and diagnosis.verdict == "inconclusive"


def test_two_models_get_a_rate_for_a_symptom_that_comes_and_goes(tmp_path):
    sessions = []

    def in_two_of_three(model, feeds):
        if not sessions or sessions[-1] is not model:
            sessions.append(model)
        return len(sessions) % 3 != 2

    with planted(Fault(("n4",), when=in_two_of_three)):
        diagnosis = compared(tmp_path, network(), anonymous(network()), IMAGE)
    assert (diagnosis.rate.shown, diagnosis.rate.tried) == (9, 12)
    assert [(finding.rewritten[0].name, finding.referee) for finding in diagnosis.findings] == [("n4", "reference")]


def test_siblings_that_swapped_their_work_are_blamed_and_not_their_reader(tmp_path):
    text = """g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) {{
        one = LeakyRelu <alpha = {}> (x) two = LeakyRelu <alpha = {}> (x) y = Sub(one, two) }}"""
    found = compared(tmp_path, parse(text.format(0.25, 0.5)), parse(text.format(0.5, 0.25)), IMAGE)
    assert sorted(name for names in blamed(found) for name in names) == ["one", "two"]


def test_nodes_of_one_operator_are_compared_with_their_namesakes(tmp_path):
    edges = "g (float[2, 3, 12, 12] x) => (float[2, 3, 12, 12] y) "
    original = parse(edges + "{ first = LeakyRelu <alpha = 0.5> (x) y = LeakyRelu <alpha = 0.25> (first) }")
    (finding,) = compared(tmp_path, original, parse(edges + "{ y = LeakyRelu <alpha = 0.75> (x) }"), IMAGE).findings
    assert finding.changes == ("y: alpha was 0.25, and is 0.75.", "It lacks first (LeakyRelu).")
