"""Texts that are generated: by an encoder and its decoder, by two models side by side, and with today's caches."""

import json
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.report.page import render
from bisect_ort.report.stored import to_json
from tests.hub.exports import TRANSLATOR, WORDS, export, ids, text_file, told, translation, weights
from tests.planted import Fault, blamed, diagnose_with
from tests.support import needs
from tests.targets.runtimes import interpreter, linux_only

LINES = ["a b c", "h g"]
UNMERGED = {stem: text for stem, text in TRANSLATOR.items() if "merged" not in stem}


def written(found, side="reference"):
    return [getattr(text, side).split() for text in found.loop.texts]


def test_each_text_goes_through_the_encoder_and_ends_at_its_end_token(tmp_path):
    folder = export(tmp_path / "export", TRANSLATOR)
    texts = [translation(folder, line, 7) for line in LINES]
    end = next(word for word in texts[0][1:-1] if word != texts[0][0])
    export(folder, TRANSLATOR, config={"eos_token_id": WORDS.index(end)})
    found = diagnose_with(folder, (), text=text_file(tmp_path, *LINES), generate=6)
    expected = [text[: max(text.index(end), 1) + 1] if end in text else text for text in texts]
    assert (found.verdict, written(found)) == ("agree", expected)
    assert found.model.name == "decoder_model_merged.onnx" and found.runs[len(expected[0])].source == "line 2"
    assert any("decoder_model.onnx, decoder_with_past_model.onnx" in each for each in found.warnings)


def test_a_decoder_with_past_starts_from_the_cache_of_the_other(tmp_path):
    folder = export(tmp_path / "export", UNMERGED)
    found = diagnose_with(folder / "decoder_with_past_model.onnx", (), text=text_file(tmp_path, *LINES), generate=4)
    assert (found.verdict, written(found)) == ("agree", [translation(folder, line, 6)[1:] for line in LINES])


@pytest.mark.parametrize(("node", "model"), [("mixed", "encoder_model.onnx"), ("state1", "decoder_model_merged.onnx")])
def test_a_fault_is_blamed_on_the_model_that_holds_it(tmp_path, node, model):
    folder = export(tmp_path / "export", TRANSLATOR)
    found = diagnose_with(folder, (), Fault((node,)), text=text_file(tmp_path, *LINES), generate=3)
    assert (found.model.name, blamed(found)) == (model, [[node]])


def test_a_decoder_that_is_right_by_itself_does_not_agree_after_a_wrong_encoder(tmp_path):
    model = export(tmp_path / "export", TRANSLATOR) / "decoder_model_merged.onnx"
    found = diagnose_with(model, (), Fault(("mixed",)), text=text_file(tmp_path, *LINES), generate=3)
    assert (found.verdict, found.findings) == ("inconclusive", ()) and "a model that runs before it" in found.reason


@linux_only
def test_the_branches_of_a_merged_decoder_are_offered_as_models_of_their_own_in_a_loop(tmp_path):
    """OpenVINO keeps the If's first branch, and refuses the empty constant that optimum's other branch returns."""
    model = export(tmp_path / "export", TRANSLATOR) / "decoder_model_merged.onnx"
    suspect = TargetSpec("openvino", python=interpreter("openvino@1.24.1"))
    found = diagnose(model, text=text_file(tmp_path, *LINES), generate=3, suspect=suspect, out=tmp_path / "out")
    assert (blamed(found), found.findings[0].kind) == ([["logits"]], "stateful")
    assert found.workarounds[0].summary.startswith("Run each branch") and not found.workarounds[0].condition


def test_two_folders_write_side_by_side_each_with_its_own_encoder(tmp_path):
    one = export(tmp_path / "one", TRANSLATOR)
    other = export(tmp_path / "other", TRANSLATOR, w=weights()["w"] * np.float32(-1))
    ours, theirs = (translation(folder, LINES[0], 8) for folder in (one, other))
    parting = next(step for step in range(8) if ours[step] != theirs[step])
    for file in other.glob("*.onnx"):
        file.rename(file.with_stem(f"{file.stem}_quantized"))
    text_file(tmp_path, LINES[0])
    words = ["run", "one", "--suspect-model", "other", "--text", "lines.txt", "--generate", "7", "--quick"]
    done = subprocess.run([sys.executable, "-m", "bisect_ort", *words], cwd=tmp_path, capture_output=True, text=True)
    printed = " ".join(done.stdout.split())
    assert done.returncode == 1 and "encoder encoder_model.onnx fault" in printed
    assert f'The original writes "{" ".join(ours)}" The rewritten model writes "{" ".join(theirs)}"' in printed
    assert f"t step {parting + 1} the original picks" in printed
    assert " ".join(theirs) in (tmp_path / "bisect-out/report.html").read_text("utf-8")
    options = {"suspect_model": other, "text": tmp_path / "lines.txt", "generate": 7, "metric": "top1"}
    assert diagnose_with(one, (), **options, max_drop=1).verdict == "agree"
    assert diagnose_with(one, (), **options).model.name == "encoder_model.onnx"
    next(other.glob("encoder*")).unlink()
    with pytest.raises(BisectError, match="don't pair by their roles"):
        diagnose(one, **options)


def test_the_mixed_encoder_and_decoder_together_write_the_originals_text(tmp_path):
    """The encoder's change is within the limit of its outputs, and moves a token all the same."""
    one, text = export(tmp_path / "one", TRANSLATOR, head=near_tie()), text_file(tmp_path, LINES[0])
    other = export(tmp_path / "other", TRANSLATOR, w=weights()["w"] * np.float32(1.0001), head=-near_tie())
    nudged = export(tmp_path / "nudged", TRANSLATOR, w=weights()["w"] * np.float32(1.0001), head=near_tie())
    assert translation(nudged, LINES[0], 3) != translation(one, LINES[0], 3)
    assert diagnose_with(one / "encoder_model.onnx", (), suspect_model=other, text=text).verdict == "agree"
    diagnose_with(one, (), suspect_model=other, text=text, generate=2, metric="top1", out=tmp_path / "out")
    for part, stem in (("encoder", "encoder_model"), ("decoder-merged", "decoder_model_merged")):
        (tmp_path / "out" / part / "mixed.onnx").replace(other / f"{stem}.onnx")
    assert diagnose_with(one, (), suspect_model=other, text=text, generate=2, metric="top1").verdict == "agree"


def near_tie():
    """Scores by which the first step's token is 3 after the usual encoder, and 4 after one whose weights are larger."""
    words, w = weights()["words"].astype(float), weights()["w"]
    states = [np.sin(words[0] + np.tanh(words[ids(LINES[0])[0]] @ w * by).mean(0)) for by in (1, 1.0001)]
    head = np.zeros((8, 12), np.float32)
    head[:, 3:5] = np.linalg.pinv(states) @ [[1e-3, 0], [0, 1e-3]]
    return head


def test_a_quantized_merged_decoder_is_searched_in_both_branches(tmp_path):
    head = weights()["head"]
    head[0, 0] = -300
    one = export(tmp_path / "one", TRANSLATOR, head=head) / "decoder_model_merged.onnx"
    other = export(tmp_path / "other", TRANSLATOR) / one.name
    quantize_dynamic(one, other, op_types_to_quantize=["MatMul"], extra_options={"EnableSubgraph": True})
    found = diagnose_with(one, (), suspect_model=other, text=text_file(tmp_path, *LINES), generate=3)
    assert sorted(blamed(found)) == [["scores0"], ["scores1"]]


BIGRAM = """g (int64[B, L] input_ids) => (float[B, L, 12] logits) {
    word = Gather(words, input_ids)  logits = MatMul(word, head) }"""


def test_the_share_of_equal_tokens_and_the_divergence_are_those_on_the_same_text(tmp_path):
    head = weights()["head"] + np.random.default_rng(1).normal(0, 0.7, (8, 12)).astype(np.float32)
    one, other = export(tmp_path / "one", BIGRAM), export(tmp_path / "other", BIGRAM, head=head)
    p, q = (np.exp(weights()["words"].astype(float) @ each) for each in (weights()["head"], head))
    p, q = p / p.sum(1, keepdims=True), q / q.sum(1, keepdims=True)
    fed = []
    for line in LINES:
        fed.append(ids(line)[0, -1])
        for _ in range(4):
            fed.append(p[fed[-1]].argmax())
    same = int((p[fed].argmax(1) == q[fed].argmax(1)).sum())
    options = {"suspect_model": other, "text": text_file(tmp_path, *LINES), "generate": 4}
    found = diagnose_with(one, (), **options)
    assert found.loop.divergence == pytest.approx((p * np.log(p / q))[fed].sum(1).mean(), rel=1e-4)
    assert same < 10 and f"the top token is the same in {same} of 10 steps" in told(found)
    assert "The suspect writes" in render(found)
    private = diagnose_with(one, (), **options, private=True)
    assert {(text.reference, text.suspect) for text in private.loop.texts} == {("", "")}
    assert b"lines.txt" not in to_json(private) and "picks another" in told(private)


def test_a_prompt_that_the_reference_cannot_take_is_not_passed_over(tmp_path, no_workers):
    folder = export(tmp_path / "export", BIGRAM, words=weights()["words"][:11], head=weights()["head"][:, :11])
    with pytest.raises(BisectError, match="fails in the text of line 2"):
        diagnose(folder, text=text_file(tmp_path, "a", "ü", "b"), generate=2)


HYBRID = """g (int64[B, L] input_ids, int64[3, B, L] position_ids, int64 num_logits_to_keep,
    float[B, 1, 8] "past.0.recurrent") => (float[B, K, 12] logits, float[B, 1, 8] "present.0.recurrent") {
    word = Gather(words, input_ids)  total = ReduceSum(word, one)
    "present.0.recurrent" = Add("past.0.recurrent", total)
    place = ReduceMax <keepdims = 0> (position_ids)  by = Mul(place, num_logits_to_keep)  turn = Cast <to = 1> (by)
    turned = Add("present.0.recurrent", turn)  state = Sin(turned)  logits = MatMul(state, head) }"""


def test_a_recurrent_state_starts_as_zeros_and_positions_may_have_three_axes(tmp_path):
    found = diagnose_with(export(tmp_path, HYBRID), (), text=text_file(tmp_path, "a b c"), generate=5)
    tokens = list(ids("a b c")[0])
    for _ in range(6):
        tokens.append((np.sin(weights()["words"][tokens].sum(0) + len(tokens) - 1) @ weights()["head"]).argmax())
    assert (found.verdict, written(found)) == ("agree", [[WORDS[token] for token in tokens[3:]]])


ATTENTION = """g (int64[B, L] input_ids, int64[B, T] attention_mask,
        float[B, 1, P, 16] "past_key_values.0.key", float[B, 1, P, 16] "past_key_values.0.value")
    => (float[B, L, 12] logits, float[B, 1, N, 16] "present.0.key", float[B, 1, N, 16] "present.0.value") {{
    lengths = ReduceSum <keepdims = 0> (attention_mask, one)  less = Sub(lengths, one)  last = Cast <to = 6> (less)
    longest = ReduceMax <keepdims = 0> (lengths)  total = Cast <to = 6> (longest)
    word = Gather(words, input_ids)  q = MatMul(word, wq)  k = MatMul(word, wk)  v = Sin(k)
    seen, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1 {}>
        (q, k, v, "past_key_values.0.key", "past_key_values.0.value", last, total)
    logits = MatMul(seen, out) }}"""


def sharing(folder, attributes=""):
    export(folder, ATTENTION.format(attributes))
    (folder / "genai_config.json").write_text(json.dumps({"search": {"past_present_share_buffer": True}}))
    return folder


@pytest.mark.parametrize(("window", "length"), [("", 9), (", local_window_size = 4", 4)])
def test_a_shared_or_windowed_buffer_gives_the_text_of_a_model_without_a_cache(tmp_path, window, length):
    plain = onnxruntime.InferenceSession(export(tmp_path / "plain", ATTENTION.format(window)) / "model.onnx")
    if window:
        needs(tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32), "needs a windowed cache")
    tokens, empty = ids("a b c"), {each.name: np.zeros((1, 1, 0, 16), np.float32) for each in plain.get_inputs()[2:]}
    for _ in range(7):
        scores = plain.run(["logits"], {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **empty})[0]
        tokens = np.append(tokens, scores[:, -1:].argmax(-1), 1)
    folder = sharing(tmp_path / "genai", window and f"{window}, sliding_window_cache = 1")
    found = diagnose(folder, text=text_file(tmp_path, "a b c"), generate=6, suspect="cpu")
    assert (found.verdict, written(found)) == ("agree", [[WORDS[token] for token in tokens[0, 3:]]])
    assert found.runs[0].inputs["past_key_values.0.key"] == f"float32[1, 1, {length}, 16]"


def test_directml_is_right_with_the_buffers_that_genai_gives_it(tmp_path):
    python = os.environ.get("BISECT_ORT_TEST_DIRECTML")
    needs(python, "needs an interpreter with DirectML in BISECT_ORT_TEST_DIRECTML")
    suspect, text = TargetSpec("directml", python=python), text_file(tmp_path, *LINES)
    assert diagnose(sharing(tmp_path / "genai"), text=text, generate=3, suspect=suspect, quick=True).verdict == "agree"
