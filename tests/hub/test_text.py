"""A folder as the model, lines of text as its inputs, and the metrics that are built in."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

from bisect_ort import BisectError, diagnose
from tests.hub.exports import EMBEDDER, export, ids, text_file, told, weights
from tests.planted import Fault, blamed, diagnose_with

LINES = ["a b ü", "h", "c d e f"]
CLASSIFIER = """g (int64[B, L] input_ids, int64[B, L] attention_mask) => (float[B, L, 12] logits) {
    word = Gather(words, input_ids)  logits = MatMul(word, head) }"""
MIXING = EMBEDDER.replace("mixed = MatMul(word, w)", "mean = ReduceMean(word, one)  mixed = Sub(word, mean)")
PADDED = {"input_ids": np.int64([[3, 4, 5], [6, 0, 0]]), "attention_mask": np.int64([[1, 1, 1], [1, 0, 0]])}


def feeds_of(model, text):
    seen = []
    watch = Fault(("word",), when=lambda model, feeds: seen.append(feeds[-1]["input_ids"].tolist()))
    return diagnose_with(model, (), watch, text=text), seen


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_is_a_sample_without_padding_however_the_file_was_saved(tmp_path, encoding):
    (tmp_path / "lines.txt").write_bytes(" \r\n\r\n".join(LINES).encode(encoding))
    found, seen = feeds_of(export(tmp_path / "export", EMBEDDER), tmp_path / "lines.txt")
    assert (found.verdict, seen[:3]) == ("agree", [ids(line).tolist() for line in LINES])
    assert [run.source for run in found.runs] == ["line 1", "line 3", "line 5"]


def test_the_models_may_lie_one_folder_below_and_a_line_is_cut_as_transformers_would(tmp_path):
    folder = export(tmp_path / "export", EMBEDDER)
    (folder / "onnx").mkdir()
    (folder / "model.onnx").rename(folder / "onnx/model.onnx")
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 3}))
    found, seen = feeds_of(folder, text_file(tmp_path, "a", "c d e f"))
    assert seen[1] == ids("c d e").tolist() and "were cut there: 2" in told(found)


def test_the_results_may_go_into_the_folder_again_and_again(tmp_path, no_workers):
    folder, text = export(tmp_path, EMBEDDER), text_file(tmp_path, "a")
    assert [diagnose(folder, text=text, out=folder / "out").verdict for _ in range(2)] == ["agree", "agree"]


def test_a_model_of_one_length_gets_its_lines_padded(tmp_path):
    _, seen = feeds_of(export(tmp_path, EMBEDDER.replace("L", "4")), text_file(tmp_path, "a b"))
    assert seen[0] == [[3, 4, 0, 0]]


def test_a_tab_parts_the_two_texts_of_a_cross_encoder(tmp_path):
    scorer = """g (int64[B, L] input_ids, int64[B, L] token_type_ids) => (float[B, 1] logits) {
        types = Cast <to = 1> (token_type_ids)  logits = ReduceSum(types, one) }"""
    folder, scores = export(tmp_path, scorer), []
    diagnose_with(folder, (), text=text_file(tmp_path, "a\tb c d"), judge=lambda r, s: not scores.append(s["logits"]))
    assert scores[0] == 3


def test_a_mistake_is_named(tmp_path, no_workers, monkeypatch):
    folder, text = export(tmp_path / "export", EMBEDDER), text_file(tmp_path, "a")
    (tmp_path / "old.txt").write_bytes("a ü".encode("cp1252"))
    (tmp_path / "blank.txt").write_text("\n \n")
    for options, says in [
        ({"text": tmp_path / "old.txt"}, "Save it as UTF-8"),
        ({"text": tmp_path / "blank.txt"}, "only blank lines"),
        ({"text": text, "inputs": PADDED}, "Leave out --input"),
        ({"text": text, "metric": "cosin"}, "takes cosine, top1 or"),
    ]:
        with pytest.raises(BisectError, match=says):
            diagnose(folder, **options)
    with monkeypatch.context() as patch, pytest.raises(BisectError, match="the extra `text`"):
        patch.setitem(sys.modules, "tokenizers", None)
        diagnose(folder, text=text)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(BisectError, match=r"needs the model's tokenizer\.json"):
        diagnose(folder, text=text)
    with pytest.raises(BisectError, match=r"variants: model\.onnx, model_q4\.onnx\. Pass the file of one"):
        diagnose(export(folder, EMBEDDER, "_q4"), text=text)


def outputs_of(folder, feed):
    return onnxruntime.InferenceSession(next(folder.glob("*.onnx"))).run(None, feed)[0]


def with_other_words(folder, text, rows, by):
    words = weights()["words"]
    words[rows] += np.float32(by) * np.arange(8, dtype=np.float32)
    return export(folder, text, "_quantized", words=words)


def test_cosine_is_the_mean_over_the_real_positions_of_each_sample(tmp_path):
    one, other = export(tmp_path / "a", EMBEDDER), with_other_words(tmp_path / "b", EMBEDDER, [0, 3, 6], 0.02)
    want, got = outputs_of(one, PADDED), outputs_of(other, PADDED)
    pairs = [(want[row, :length].ravel(), got[row, :length].ravel()) for row, length in enumerate((3, 1))]
    cosine = np.mean([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
    for share, verdict in ((1.01, "agree"), (0.99, "fault")):
        options = {"dataset": [PADDED], "metric": "cosine", "max_drop": share * (1 - cosine)}
        found = diagnose_with(one, (), suspect_model=other, **options)
        assert (found.verdict, found.dataset.all.reference) == (verdict, 1)
        assert found.dataset.all.suspect == pytest.approx(cosine, abs=1e-6)


def test_outputs_that_are_right_do_not_outvote_one_that_is_wrong(tmp_path):
    caches = [f"cache{number}" for number in range(20)]
    declared = "".join(f", float[B, L, 8] {name}" for name in caches)
    computed = "".join(f"{name} = Neg(word) " for name in caches)
    decoder = CLASSIFIER.replace(" logits)", f" logits{declared})").replace("}", computed + "}")
    one, other = export(tmp_path / "one", decoder), export(tmp_path / "other", decoder, head=-weights()["head"])
    found = diagnose_with(one, (), suspect_model=other, text=text_file(tmp_path, "a b"), metric="cosine", max_drop=0.1)
    assert (found.verdict, found.dataset.all.suspect) == ("fault", pytest.approx(-1))


@pytest.mark.parametrize("metric", ["cosine", "top1"])
def test_wrong_labels_do_not_pass_beside_right_scores(tmp_path, metric):
    labeller = CLASSIFIER.replace(" logits)", " logits, int64[B, L] label)")
    labeller = labeller.replace("}", "label = ArgMax <axis = 2, keepdims = 0> (logits) }")
    one, other = export(tmp_path / "one", labeller), export(tmp_path / "other", labeller.replace("ArgMax", "ArgMin"))
    found = diagnose_with(one, (), suspect_model=other, dataset=[PADDED], metric=metric, max_drop=0.1)
    assert (blamed(found), found.dataset.all.suspect) == ([["label"]], 0)


def test_a_wrong_sequence_does_not_pass_beside_right_scores(tmp_path):
    both = CLASSIFIER.replace(" logits)", " logits, seq(float[B, L, 8]) items)")
    both = both.replace("}", "item = Sin(word)  items = SequenceConstruct(word, item) }")
    one, other = export(tmp_path / "one", both), export(tmp_path / "other", both.replace("Sin", "Neg"))
    found = diagnose_with(one, (), suspect_model=other, dataset=[PADDED], metric="cosine", max_drop=0.1)
    assert blamed(found) == [["item"]]


def test_a_cosine_allows_the_last_bits_and_shows_a_small_drop(tmp_path):
    one, text = export(tmp_path / "one", EMBEDDER), text_file(tmp_path, *LINES)
    near = export(tmp_path / "near", EMBEDDER, w=weights()["w"] * np.float32(1.00001))
    assert diagnose_with(one, (), suspect_model=near, text=text, metric="cosine").verdict == "agree"
    off = export(tmp_path / "off", EMBEDDER, w=weights()["w"] + np.float32(0.003))
    assert "cosine is 0.9999" in told(diagnose_with(one, (), suspect_model=off, text=text, metric="cosine"))


def test_lines_are_not_padded_where_no_mask_can_take_that_off(tmp_path):
    folder = export(tmp_path, MIXING.replace(", int64[B, L] attention_mask", ""))
    with pytest.raises(BisectError, match="takes no attention_mask"):
        diagnose(folder, text=text_file(tmp_path, *LINES), reference="unbatched")
    assert diagnose(folder, text=text_file(tmp_path, "a b", "c d"), reference="unbatched").verdict == "agree"


def test_a_model_for_one_sample_gets_each_line_padded(tmp_path):
    folder = export(tmp_path, MIXING.replace("B,", "1,"))
    assert blamed(diagnose(folder, text=text_file(tmp_path, *LINES), reference="unbatched")) == [["mean"]]


def test_a_metric_scores_the_lines_as_one_batch_against_each_alone(tmp_path):
    options = {"text": text_file(tmp_path, *LINES), "reference": "unbatched", "max_drop": 1e-4}

    def size(outputs):
        return -float(sum(np.abs(each["last_hidden_state"]).sum() for each in outputs.values()))

    for metric in ("cosine", size):
        assert diagnose(export(tmp_path / "sound", EMBEDDER), metric=metric, **options).verdict == "agree"
        assert blamed(diagnose(export(tmp_path / "mixing", MIXING), metric=metric, **options)) == [["mean"]]


def test_top1_counts_real_positions_only(tmp_path):
    one, other = export(tmp_path / "a", CLASSIFIER), with_other_words(tmp_path / "b", CLASSIFIER, [0, 4], -3)
    same = outputs_of(one, PADDED).argmax(-1) == outputs_of(other, PADDED).argmax(-1)
    assert same.tolist() == [[True, False, True], [True, False, False]]
    found = diagnose_with(one, (), suspect_model=other, dataset=[PADDED], metric="top1", max_drop=0.25)
    assert (found.verdict, found.dataset.all.suspect) == ("agree", 0.75)


def test_figures_come_from_real_positions_and_a_difference_in_the_padding_alone_is_called_so(tmp_path):
    model, error = export(tmp_path, CLASSIFIER), np.zeros((2, 3, 12), np.float32)
    error[1, 1:, 5] = 99
    found = diagnose_with(model, PADDED, Fault(("logits",), operand=error))
    assert (blamed(found), found.outputs[0].only_in_padding) == ([["logits"]], True)
    assert "differ only in the padding" in told(found)
    error[0, 2, 7] = 0.25
    found = diagnose_with(model, PADDED, Fault(("logits",), operand=error))
    assert "differs in 1 of 48 values, by up to 0.25. The top class or token stays the same." in told(found)
    assert found.outputs[0].difference.index == (0, 2, 7)


def test_a_metric_or_a_judge_with_one_more_parameter_gets_the_inputs(tmp_path):
    model, error = export(tmp_path, EMBEDDER), np.zeros((2, 3, 1), np.float32)
    error[1, 1:] = 5

    def pooled(outputs, inputs):
        return (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum()

    def metric(outputs, inputs):
        return -abs(pooled(outputs["0"], inputs["0"]))

    def judge(reference, suspect, inputs):
        return pooled(reference, inputs) == pooled(suspect, inputs)

    def with_a_default(reference, suspect, tolerance=9):
        return np.allclose(reference["last_hidden_state"], suspect["last_hidden_state"], atol=tolerance)

    fault = Fault(("last_hidden_state",), operand=error)
    for options in ({"metric": metric}, {"judge": judge}, {"judge": with_a_default}):
        assert diagnose_with(model, (), fault, dataset=[PADDED], **options).verdict == "agree"
    assert diagnose_with(model, (), Fault(("last_hidden_state",)), dataset=[PADDED], judge=judge).verdict == "fault"


@pytest.mark.parametrize(("pooled", "culprits"), [("Identity(word)", []), ("ReduceMean(word, length)", [["pooled"]])])
def test_against_its_samples_the_lines_are_one_padded_batch(tmp_path, no_workers, pooled, culprits):
    model = f"""g (int64[B, L] input_ids, int64[B, L] attention_mask) => (float[B, L, 8] y) {{
        length = Constant<value_ints = [1]>()  word = Gather(words, input_ids)  pooled = {pooled}
        y = Sub(word, pooled) }}"""
    found = diagnose(export(tmp_path, model), text=text_file(tmp_path, *LINES), reference="unbatched", quick=True)
    assert (found.runs[0].inputs["input_ids"], blamed(found)) == ("int64[3, 4]", culprits)
