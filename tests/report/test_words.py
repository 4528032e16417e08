import pytest

from bisect_ort.report import words
from tests.report.examples import node


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (0.984, "0.98"), (123, "120"), (1e-4, "1e-4"), (2.34e-3, "2.3e-3"), (1e300, "1e300")]
)
def test_number(value, text):
    assert words.number(value) == text


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [words.share(part, 10_000) for part in (1, 200, 9_999, 10_000)]
    assert shares == ["1 of 10,000 values", "2% of values", "9,999 of 10,000 values", "all 10,000 values"]


def test_names():
    assert words.names([node(0), node(1, "act"), node(2, "")]) == "Conv_0, act (Relu) and GridSample #2"
    assert words.names(list(map(node, range(9))), 3) == "Conv_0, Relu_1 and 7 more"


def test_a_long_name_keeps_its_layer_and_its_end():
    name = "/text_model/encoder/layer.4/attention/output/LayerNorm/Add"
    assert words.short_name(name, 40) == "/.../layer.4/.../LayerNorm/Add"
    assert words.short_name(name, 64) == name


def test_a_message_keeps_its_cause_and_loses_the_nodes_that_passed_it_on():
    passed_on = "Non-zero status code returned while running If node. Name:'outer' Status Message: "
    assert words.cause(f"{passed_on * 2}index 7 is out of range") == "index 7 is out of range"
