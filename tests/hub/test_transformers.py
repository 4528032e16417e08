"""Real exports of tiny models, held against what transformers loads from their folders."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper

from bisect_ort import BisectError, TargetSpec, diagnose
from tests.hub.exports import export, text_file
from tests.support import needs

PYTHON = os.environ.get("BISECT_ORT_TEST_TRANSFORMERS") or (importlib.util.find_spec("transformers") and sys.executable)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    needs(PYTHON, "needs transformers, here or in the interpreter that BISECT_ORT_TEST_TRANSFORMERS names")
    folder = tmp_path_factory.mktemp("pretrained")
    subprocess.run([PYTHON, Path(__file__).with_name("pretrained.py")], cwd=folder, check=True)
    export(folder, {})
    text_file(folder, "a b c d e", "h g")
    return folder


def compared(saved, model, name, **options):
    reference = TargetSpec(f"transformers@{saved / name}", python=PYTHON)
    return diagnose(saved / model, text=saved / "lines.txt", reference=reference, suspect="cpu", quick=True, **options)


@pytest.mark.parametrize(
    ("name", "steps", "module"),
    [
        ("embedder", None, "encoder.layer.1.output.dense"),
        ("classifier", None, "bert.pooler.dense"),
        ("decoder", 3, "model.layers.0.mlp.up_proj"),
    ],
)
def test_a_sound_export_agrees_and_a_mistake_is_traced_to_its_module(saved, name, steps, module):
    assert compared(saved, f"{name}/model.onnx", name, generate=steps).verdict == "agree"
    found = compared(saved, f"{name}/wrong.onnx", name, generate=steps)
    assert [(finding.kind, finding.module) for finding in found.findings] == [("export", module)]


def test_a_mistake_in_one_branch_of_a_merged_decoder_is_traced_to_its_module(saved):
    sound, wrong = (onnx.load(saved / f"decoder/{name}.onnx") for name in ("model", "wrong"))
    inputs, outputs, branches = list(sound.graph.input), list(sound.graph.output), {}
    for role, model in (("else_branch", sound), ("then_branch", wrong)):
        body = onnx.compose.add_prefix_graph(model.graph, role, rename_inputs=False)
        branches[role] = helper.make_graph(body.node, role, [], body.output, body.initializer)
    choice = helper.make_node("If", ["use_cache_branch"], [each.name for each in outputs], "choice", **branches)
    inputs.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    sound.graph.CopyFrom(helper.make_graph([choice], "merged", inputs, outputs))
    onnx.save(sound, saved / "decoder/merged.onnx")
    found = compared(saved, "decoder/merged.onnx", "decoder", generate=3)
    assert ([each.module for each in found.findings], found.first_wrong_run) == (["model.layers.0.mlp.up_proj"], 1)
    assert {node.scope[0].body for node in found.findings[0].nodes} == {"then_branch"} and not found.complete


def test_a_checkpoint_without_the_head_is_refused_and_not_filled_with_random_weights(saved):
    with pytest.raises(BisectError, match="needs a BertForSequenceClassification, and the checkpoint has no"):
        compared(saved, "classifier/model.onnx", "embedder")
