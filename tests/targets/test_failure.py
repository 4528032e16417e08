import pytest

from bisect_ort.targets.failure import Failure

NAMES = {"/head/Reduce", "outer", "rows", "other"}
INNER = (
    "Non-zero status code returned while running ReduceMax node. Name:'{node}' Status Message: "
    "/build/onnxruntime/core/reduce.cc:{line} void onnxruntime::Check(const Shape&) "
    "Can't reduce {value} of shape {shape} at {address}"
)
OUTER = (
    "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running If node. Name:'outer' Status Message: "
)


def failure(prefix="", node="/head/Reduce", line=12, value="rows", shape="{0,16}", address="0x7f00aa"):
    message = INNER.format(node=node, line=line, value=value, shape=shape, address=address)
    return Failure("run-error", "run", prefix + message)


def test_a_signature_leaves_out_what_a_cut_changes():
    cut = failure(node="n0", value="other", shape="{0,2,3}", address="0x55e1b0")
    assert failure(OUTER).signature(NAMES) == cut.signature(NAMES)


def test_another_check_is_another_signature_but_resembles_it_across_releases():
    assert failure(line=99).signature(NAMES) != failure().signature(NAMES)
    assert failure(line=99).resembles(failure(), NAMES)
    assert not Failure("run-error", "run", "Unsupported model IR version").resembles(failure(), NAMES)


def test_names_come_innermost_first_and_from_the_log_too():
    logged = Failure("run-error", "run", failure(OUTER).message, ("kernel for other failed",))
    assert logged.mentioned(NAMES) == ["rows", "/head/Reduce", "outer", "other"]


def test_trimming_keeps_the_cause():
    assert failure().trimmed().message.endswith("reduce.cc:12 Can't reduce rows of shape {0,16} at 0x7f00aa")


def test_a_signature_is_the_cause_and_not_the_nodes_that_it_reaches():
    def nested(readers):
        lines = [f"While validating node 'Conv_{index}': the rank must be known" for index in range(readers)]
        return Failure("load-error", "load", "\n".join([*lines, "pads have the wrong length, expect 4, got 2", ""]))

    assert nested(1).signature(NAMES) == nested(9).signature(NAMES)
    assert "pads have the wrong length" in nested(1).signature(NAMES)


@pytest.mark.parametrize("made", ["{}_new_reshape", "Inserted_{}", "{}/Fusion/", "Cast_{}_{}_token", "{}."])
@pytest.mark.parametrize("name", ["/head/Reduce", "rows"])
def test_a_name_that_the_runtime_derives_is_left_out_as_that_of_a_repro_is(made, name):
    theirs, anonymous = (failure(value=made.format(each, each)).signature(NAMES) for each in (name, "node0"))
    assert theirs == anonymous


def test_a_word_that_only_begins_like_a_name_stays():
    assert "otherwise" in failure(value="otherwise").signature(NAMES)
