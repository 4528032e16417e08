import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from bisect_ort import TargetSpec, diagnose
from bisect_ort.api import versions_job
from bisect_ort.cli.main import app
from bisect_ort.costs import fixes, ways_out
from bisect_ort.report.stored import load
from bisect_ort.report.terminal import summary
from tests.models import X, chain, parse, save
from tests.speed.clock import Clock, on, speed_with, ticking

FLAGS = ["--suspect", "cpu", "--suspect-config", "planted=1", "--quiet"]


@pytest.mark.parametrize("cost", ["run_seconds", "peak_bytes"])
def test_the_command_leaves_a_page_a_workaround_and_a_repro_that_measures_itself(tmp_path, cost):
    model = parse(chain(4))
    model.graph.node[2].name = "<b>secret</b>"
    np.savez(tmp_path / "feed.npz", x=np.linspace(-1, 1, 3000, dtype=np.float32).reshape(-1, 3))
    out = tmp_path / "out"
    words = ["speed", str(save(tmp_path, model)), "--input", str(tmp_path / "feed.npz"), "--out", str(out), "--private"]
    with ticking(Clock(on("Tanh", 9), cost)):
        result = CliRunner().invoke(app, [*words, *FLAGS])
    assert result.exit_code == 1, result.output
    diagnosis, page = load(out), (out / "report.html").read_text("utf-8")
    assert getattr(diagnosis.speed.suspect, cost) / getattr(diagnosis.speed.reference, cost) == pytest.approx(3.25, 0.1)
    assert diagnosis.workarounds[0].summary.startswith("Set planted as on the reference")
    assert "<b>secret" not in page and ("Time by node" in page) == (cost == "run_seconds")
    repro = out / diagnosis.findings[0].repro
    assert [node.op_type for node in onnx.load(repro / "model.onnx").graph.node] == ["Tanh"]
    assert not any(b"secret" in file.read_bytes() for file in repro.rglob("*.*"))
    issue = (repro / "issue.md").read_text("utf-8")
    assert issue.startswith("# [Performance] Tanh") and "### Is this a quantized model?\n\nNo" in issue
    for side in ([], ["reference"]):
        assert "best run" in subprocess.check_output([sys.executable, repro / "repro.py", *side], text=True)


def test_a_cost_that_needs_the_user_s_values_says_so_and_keeps_them_private(tmp_path):
    text = "g (float[2, 3] x) => (float[2, 3] y) <float[3] w = {0.123, 0.456, 0.789}> { a = Sin(x) y = Pow(w, a) }"

    def extra(node, graph):
        weights = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
        return 9 * (node.op_type == "Pow" and any(np.float32(0.123) in each for each in weights))

    (finding,) = speed_with(Clock(extra), save(tmp_path, text), X, out=tmp_path / "open").findings
    assert "only on these values" in finding.changes[0] and "holds values from your" in finding.repro_facts.holds[0]
    (finding,) = speed_with(Clock(extra), save(tmp_path, text), X, out=tmp_path / "private", private=True).findings
    assert finding.repro is None and not list((tmp_path / "private").glob("repro*"))


def test_a_faster_model_with_wrong_outputs_is_no_workaround(tmp_path, monkeypatch):
    def wrong_then_right(sides, *_):
        for operator in ("Cos", "Sin"):
            graph = type(sides.graphs[0])(parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ y = {operator}(x) }}"))
            yield ways_out.Fix("", operator, sides.problem.suspect.settings, (lambda _, graph=graph: graph,))

    monkeypatch.setattr(ways_out, "fixes_for", wrong_then_right)
    model = save(tmp_path, "g (float[2, 3] x) => (float[2, 3] y) { a = Tan(x) b = Cos(x) y = Mul(a, b) }")
    diagnosis = speed_with(Clock(on("Tan", 9)), model, X, quick=False, out=tmp_path / "out")
    assert [each.summary for each in diagnosis.workarounds] == ["Sin"]


def test_an_optimizer_that_makes_it_slower_is_disabled(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
        product = Gemm(x, w) y = Relu(product) }"""

    def fuses(target):
        settings = target.settings
        return settings.level != "basic" and "GemmActivationFusion" not in settings.disabled_optimizers

    clock = Clock(lambda node, graph: 9 * node.op_type.endswith("Gemm"), is_suspect=fuses)
    options = {"suspect": "cpu", "reference": TargetSpec("cpu", level="basic"), "quick": False}
    assert (
        speed_with(clock, save(tmp_path, text), X, **options).workarounds[0].summary == "Disable GemmActivationFusion"
    )


def test_versions_finds_the_release_from_a_repro(tmp_path, monkeypatch):
    out = tmp_path / "out"
    (finding,) = speed_with(Clock(on("Tanh", 9)), save(tmp_path, chain(4)), X, out=out).findings

    def start(context, release):
        suspect = context.partial.problem.suspect
        is_slow = release in ("1.2.1", "1.2.2", "1.3.0")
        return suspect if is_slow else replace(suspect, settings=replace(suspect.settings, config={}))

    monkeypatch.setattr(versions_job, "_published", lambda _: ["1.1.0", "1.2.0", "1.2.1", "1.2.2", "1.3.0", "1.4.0"])
    monkeypatch.setattr(versions_job, "_start", start)
    with ticking(Clock(on("Tanh", 9))):
        result = CliRunner().invoke(app, ["versions", str(out / finding.repro), *FLAGS])
    assert "last good 1.2.0, first bad 1.2.1, fixed in 1.4.0" in result.output
    assert "First bad: **1.2.1**" in (out / finding.repro / "issue.md").read_text("utf-8")
    assert load(out).speed.gaps


@pytest.mark.parametrize(("extra", "is_slower"), [(9, True), (-0.9, False)])
def test_a_converted_model_is_timed_beside_the_original(tmp_path, extra, is_slower):
    def in_float16(node, graph):
        return extra * any(each.op_type == "Cast" for each in graph.node)

    with ticking(Clock(in_float16, is_suspect=lambda target: True)):
        diagnosis = diagnose(save(tmp_path, chain(2)), X, suspect="cpu", convert="float16", out=tmp_path / "out")
    assert diagnosis.workarounds[0].slowdown == pytest.approx(4 * (1 + extra) / 2, 0.1)
    assert ("It is slower than the original" in " ".join(summary(diagnosis, None).plain.split())) == is_slower


def test_a_matmul_of_4_bits_gets_int8_arithmetic_where_the_tolerance_allows(tmp_path, monkeypatch):
    model = parse("""g (float[2, 32] x) => (float[2, 8] y) {
        y = com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(x, w, scales) }""")
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    weights = {"w": random.integers(0, 256, (8, 1, 16), np.uint8), "scales": np.ones(8, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())

    def extra(node, graph):
        levels = [attribute.i for attribute in node.attribute if attribute.name == "accuracy_level"]
        return 9 * (node.op_type == "MatMulNBits" and levels != [4])

    monkeypatch.setattr(fixes, "_as_on_the_reference", lambda sides: ())
    feed, out = random.standard_normal((2, 32), np.float32), tmp_path / "out"
    (found,) = speed_with(Clock(extra), save(tmp_path, model), feed, out=out, quick=False, rtol=0.1).workarounds
    attributes = {each.name: each.i for each in onnx.load(out / found.model).graph.node[0].attribute}
    assert attributes["accuracy_level"] == 4
