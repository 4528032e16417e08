"""trtexec, which needs a GPU, through a stand-in that follows its source."""

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from tests.models import save
from tests.targets.programs.support import X, culprits, repro_exit, target
from tests.targets.runtimes import evaluate, saved

EDGES = """g (float[N, 3] "in:x", int64[2] size, int64[3] counts, float half)
    => (float[?, ?] "/a/y", int64[3] twice, float third) {
    "/a/y" = Reshape("in:x", size)  twice = Add(counts, counts)  third = Neg(half) }"""


def trtexec(*flags, release="10.3.0"):
    return target("trtexec", "trtexec_stand_in.py", release, *flags)


def edges(start, store, release, size):
    feed = {"in:x": X["x"] / 7, "size": np.array(size), "counts": np.array([1, 2, 3]), "half": np.array(0.5, "f")}
    suspect = start(trtexec(release=release))
    assert (suspect.runtime.label, suspect.runtime.release) == ("TensorRT", release)
    return evaluate(suspect, saved(store, EDGES), {name: store.put(values) for name, values in feed.items()})[0]


@pytest.mark.parametrize("release", ["8.6.1", "10.3.0"])
def test_names_sizes_scalars_and_int64_cross_exactly(start, store, release):
    expected = {"/a/y": X["x"].reshape(3, 2) / 7, "twice": np.array([2, 4, 6]), "third": np.array(-0.5, "f")}
    assert edges(start, store, release, [3, -1]) == {name: store.put(values) for name, values in expected.items()}


def test_a_failure_in_a_run_is_not_the_builders_harmless_error(start, store):
    failure = edges(start, store, "10.3.0", [5, 5])
    assert failure.kind == "run-error"
    assert "reshape would change volume" in failure.message


def test_a_node_that_does_not_parse_is_named_even_in_a_branch_that_is_not_taken(tmp_path):
    model = """g (float[2, 3] x) => (float[2, 3] y) <bool no = {0}> { y = If(no) <
        then_branch = t () => (float[2, 3] a) { root = Erf(x) a = Neg(root) },
        else_branch = e () => (float[2, 3] b) { b = Abs(x) }> }"""
    found = diagnose(save(tmp_path, model), X, suspect=trtexec(), quick=True)
    assert culprits(found) == [("load-error", "root")]
    assert found.failure.message.endswith('"Plugin not found"')
    assert found.suspect.precision == "tf32"


def test_the_users_flags_pass_through_and_are_varied(tmp_path):
    found = diagnose(
        save(tmp_path, "g (float[2] x) => (float[2] y) { y = Sqrt(x) }"),
        {"x": np.float32([4, 9])},
        suspect=trtexec("--fp16"),
        out=tmp_path / "out",
    )
    assert (culprits(found), found.suspect.precision) == ([("wrong-result", "y")], "float16")
    assert "Run with --fp16 removed" in [workaround.summary for workaround in found.findings[0].workarounds]
    assert "--fp16 --onnx=model.onnx --loadInputs=x0:input_0.bin" in found.findings[0].repro_facts.issue
    assert repro_exit(tmp_path / "out") == 1


FOUND = """g (float[2, 3] x) => (int64[2, n] y) <float limit = {3.5}> {
    root = Sqrt(x)  large = Greater(root, limit)  y = NonZero(large) }"""
SQUARES = {"x": np.float32([[1, 4, 16], [25, 9, 36]])}


@pytest.mark.parametrize(("flags", "nodes"), [((), []), (("--fp16",), [("wrong-result", "root")])])
def test_a_size_that_depends_on_the_data_is_read_and_a_trace_has_types(tmp_path, flags, nodes):
    found = diagnose(save(tmp_path, FOUND), SQUARES, suspect=trtexec(*flags), quick=True)
    assert (found.verdict == "agree", culprits(found)) == (not nodes, nodes)
    assert not nodes or found.first_divergence.name == "root"


@pytest.mark.parametrize("release", ["8.6.1", "10.0.1", "10.3.0"])
def test_an_int8_input_is_written_as_the_release_binds_it(start, store, release):
    model = saved(store, "g (int8[4] x) => (float[4] y) { y = Cast <to = 1> (x) }")
    outputs, _ = evaluate(start(trtexec(release=release)), model, {"x": store.put(np.int8([1, -2, 3, 127]))})
    assert store.get(outputs["y"]).tolist() == [1, -2, 3, 127]


def test_int8_without_ranges_is_refused(tmp_path):
    with pytest.raises(BisectError, match="makes up the range"):
        diagnose(save(tmp_path, FOUND), SQUARES, suspect=trtexec("--int8"), quick=True)
