"""Models that run in a loop, with faults planted in one step, in the state, and in no node at all."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from bisect_ort import BisectError, diagnose
from bisect_ort.report.terminal import summary
from bisect_ort.tensors.store import Store
from tests.models import parse, save
from tests.planted import Fault, Planted, blamed, diagnose_with
from tests.samples import sample
from tests.targets.runtimes import linux_only

RECURRENT = """g (float[1, 8] frame, float[1, N] state) => (float[1, 1] level, float[1, N] next) {
    mean = ReduceMean(frame)
    drive = Sigmoid(mean)
    kept = LeakyRelu(state)
    next = Add(kept, drive)
    level = ReduceMean(next) }"""
FEEDBACK = {"feedback": {"next": "state"}}


def frames(steps, width=16):
    random = np.random.default_rng(0)
    first, *later = ({"frame": random.normal(size=(1, 8)).astype(np.float32)} for _ in range(steps))
    return [{**first, "state": random.uniform(1, 2, (1, width)).astype(np.float32)}, *later]


def scaled(node, by, **more):
    return Fault((node,), op="Mul", operand=np.float32(1 + by), **more)


def once_the_state_passes(value):
    return lambda model, feeds: "state" in feeds[-1] and feeds[-1]["state"].mean() > value


def told(diagnosis):
    return " ".join(summary(diagnosis, None).plain.split())


def test_a_bias_too_small_for_one_step_builds_up_and_only_its_node_is_blamed(tmp_path):
    found = diagnose_with(save(tmp_path, RECURRENT), frames(60), scaled("kept", 5e-5), **FEEDBACK)
    assert (blamed(found), found.findings[0].proof, found.complete) == ([["kept"]], "substitution", True)
    assert found.loop.builds_up and 5 < found.first_wrong_run < 40
    assert "the error builds up in the state" in told(found)


def test_rounding_that_builds_up_is_noise_with_its_source(tmp_path):
    found = diagnose_with(save(tmp_path, RECURRENT), frames(150), scaled("kept", 1.2e-5), **FEEDBACK)
    assert (found.verdict, [node.name for node in found.sources], found.loop.builds_up) == ("noise", ["kept"], True)


def test_a_small_bias_off_the_path_of_the_state_is_not_blamed_for_a_drift(tmp_path):
    faults = scaled("kept", 5e-5), scaled("drive", 5e-5)
    assert blamed(diagnose_with(save(tmp_path, RECURRENT), frames(60), *faults, **FEEDBACK)) == [["kept"]]


def test_a_drift_inside_an_if_is_never_noise(tmp_path):
    branch = "b () => (float[1, N] {0}) {{ {0} = LeakyRelu(state) }}".format
    inside = "yes = Constant <value = bool {1}> () "
    inside += f"kept = If(yes) <then_branch = {branch('a')}, else_branch = {branch('b')}>"
    model = save(tmp_path, RECURRENT.replace("kept = LeakyRelu(state)", inside))
    found = diagnose_with(model, frames(60), scaled("a", 5e-5), **FEEDBACK)
    assert found.verdict == "inconclusive" and any("comes from inside kept" in each for each in found.warnings)


@pytest.mark.parametrize("kind", ["wrong-result", "run-error", "crash"])
def test_a_fault_that_takes_a_late_state_is_found_in_its_step(tmp_path, kind):
    model, feeds = save(tmp_path, RECURRENT), frames(40)
    session, state, first = onnxruntime.InferenceSession(model), feeds[0]["state"], 0
    while state.mean() <= 12:
        state, first = session.run(["next"], {**feeds[first], "state": state})[0], first + 1
    found = diagnose_with(model, feeds, Fault(("kept",), kind, when=once_the_state_passes(12)), **FEEDBACK)
    assert (blamed(found), found.findings[0].kind, found.first_wrong_run) == ([["kept"]], kind, first)
    assert (found.complete, found.findings[0].earlier_runs, found.loop.builds_up) == (True, (), False)


def test_a_second_fault_in_a_later_step_is_found_too(tmp_path):
    late = Fault(("level",), when=lambda model, feeds: max(each.mean() for each in feeds[-1].values()) > 12)
    early = Fault(("drive",), operand=np.float32(0.01))
    found = diagnose_with(save(tmp_path, RECURRENT), frames(40), early, late, **FEEDBACK)
    assert (blamed(found), found.complete) == ([["drive"], ["level"]], True)


def test_a_large_state_is_kept_in_few_steps_and_its_first_wrong_step_is_still_found(tmp_path, monkeypatch):
    model, feeds, files = save(tmp_path, RECURRENT.replace("ReduceMean(next)", "Neg(drive)")), frames(70, 20_000), []
    run = Planted.run
    monkeypatch.setattr(Planted, "run", lambda self, feed: files.append(large(self.store)) or run(self, feed))

    def large(store: Store):
        return sum(path.stat().st_size > 60_000 for path in store.folder.iterdir())

    assert diagnose_with(model, feeds, **FEEDBACK).verdict == "agree"
    assert 5 < max(files) < 15
    session, state, first = onnxruntime.InferenceSession(model), feeds[0]["state"], 0
    while state.mean() <= 25:
        state, first = session.run(["next"], {**feeds[first], "state": state})[0], first + 1
    found = diagnose_with(model, feeds, Fault(("kept",), when=once_the_state_passes(25)), **FEEDBACK)
    assert (blamed(found), found.first_wrong_run) == ([["kept"]], first) and 33 < first < 64


def test_two_models_each_keep_their_own_state(tmp_path):
    (tmp_path / "other").mkdir()
    other = save(tmp_path / "other", RECURRENT.replace("Sigmoid", "Tanh"))
    found = diagnose_with(save(tmp_path, RECURRENT), frames(40), suspect_model=other, **FEEDBACK)
    assert (blamed(found), len(found.loop.steps), found.complete) == ([["drive"]], 40, True)


def decoder(folder, weights, inputs="", more=""):
    """It has no cache, and scores each token by the last one."""
    model = parse(
        f"g (int64[B, L] input_ids{inputs}) => (float[B, L, 3] logits) {{ {more} logits = Gather(w, input_ids) }}"
    )
    model.graph.initializer.append(numpy_helper.from_array(np.float32(weights), "w"))
    return save(folder, model)


def test_a_near_tie_that_rounding_flips_is_noise_and_private_keeps_no_token(tmp_path):
    model, prompt = decoder(tmp_path, [[0, 1, 0], [0, 0, 1], [1, 0.999999, 0]]), {"input_ids": np.int64([[0]])}
    nudge = Fault(("logits",), operand=np.float32([0, 3e-6, 0]))
    found = diagnose_with(model, prompt, nudge, generate=3)
    assert (found.verdict, found.first_wrong_run, found.findings) == ("noise", None, ())
    assert re.search(
        r"for 2 steps; at step 3 the reference picks token id 0 and the suspect token id 1, by a margin of 1e-6",
        told(found),
    )
    private = diagnose_with(model, prompt, nudge, generate=3, private=True)
    assert {step.reference for step in private.loop.steps} == {None} and "picks another" in told(private)
    assert diagnose_with(model, prompt, generate=3).verdict == "agree"


@pytest.mark.parametrize(
    ("inputs", "options", "says"),
    [
        (", float[B, 4] memory", {"generate": 2}, r"can't fill memory \(float32\[B, 4\]\)"),
        ("", {"generate": 0}, "from 1 on"),
        ("", {"feedback": {"logit": "input_ids"}}, "The outputs are: logits"),
        ("", {"feedback": {"logits": "input_ids"}}, "can't feed logits"),
    ],
)
def test_a_mistake_is_named(tmp_path, no_workers, inputs, options, says):
    with pytest.raises(BisectError, match=says):
        diagnose(decoder(tmp_path, np.eye(3), inputs), {"input_ids": np.int64([[0]])}, **options)


@linux_only
def test_generation_feeds_what_a_plain_loop_does_and_ends_where_the_model_does(tmp_path):
    model, prompt, _ = sample("language_model", tmp_path)
    proto = onnx.load(model)
    for value in proto.graph.input[3:]:
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(proto, model)
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": "16"}}}))
    with pytest.raises(BisectError, match="gives the head_size '16'"):
        diagnose(model, prompt, suspect="cpu", generate=100)
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": 16}}}))
    found = diagnose(model, prompt, suspect="cpu", generate=100)
    session, text = onnxruntime.InferenceSession(model), np.load(prompt)["input_ids"]
    empty = {each.name: np.zeros((1, 1, 0, 16), np.float32) for each in session.get_inputs()[3:]}
    while text.size <= 64:
        feed = {"input_ids": text, "attention_mask": np.ones_like(text), "position_ids": np.arange(text.size)[None]}
        text = np.append(text, session.run(["logits"], feed | empty)[0][:, -1:].argmax(-1), 1)
    assert (found.verdict, [step.reference.id for step in found.loop.steps]) == ("agree", text[0, 4:].tolist())
    assert any("The text ends after step 61" in each for each in found.warnings)
    assert "the state (4 outputs) yes" in told(found)


def test_steps_that_differ_by_rounding_alone_are_noise_that_is_not_called_complete(tmp_path):
    text = RECURRENT.replace("level = ReduceMean(next)", "one = Div(drive, drive) level = Floor(one)")
    found = diagnose_with(save(tmp_path, text), frames(10), scaled("one", -2e-7), **FEEDBACK)
    assert (found.verdict, [node.name for node in found.amplifiers], found.complete) == ("noise", ["level"], False)
