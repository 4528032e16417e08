"""Generated inputs: every size counts, and masks hold padding."""

import numpy as np
import pytest

from tests.models import chain, save
from tests.planted import Fault, blamed, diagnose_with

FLIPS = """g (float[N, L] x) => (float[N, L] y, float[N, L] z) {
    size = Abs(x)  negated = Neg(x)  again = Max(x, negated)  more = Greater(size, again)  y = Where(more, x, negated)
    late = Sin(x)  z = Neg(late) }"""
ROUNDS = Fault(("size",), op="Mul", operand=np.float32(1.0000001))
MASKED = """g (float[{0}] x, int64[{0}] attention_mask) => (float[{0}] y) {{
    keep = Cast <to = 1> (attention_mask)  y = Mul(x, keep) }}"""


def from_size(least):
    return lambda model, feeds: any(value.size >= least for value in feeds[-1].values())


def test_rounding_at_every_size_is_noise(tmp_path):
    assert diagnose_with(save(tmp_path, FLIPS), (), ROUNDS).verdict == "noise"


@pytest.mark.parametrize("least", [17, 300])
def test_rounding_at_the_first_size_does_not_hide_a_fault_at_a_later_one(tmp_path, least):
    late = Fault(("late",), when=from_size(least))
    assert blamed(diagnose_with(save(tmp_path, FLIPS), (), ROUNDS, late)) == [["late"]]


def test_a_fault_at_the_first_size_does_not_hide_another_at_the_last(tmp_path):
    late = Fault(("late",), when=from_size(300))
    found = diagnose_with(save(tmp_path, FLIPS), (), Fault(("y",)), late)
    assert (blamed(found), found.complete) == ([["y"], ["late"]], True)


def test_large_runs_are_not_traced_where_a_small_one_shows_all(tmp_path):
    runs = [{"x": np.ones((rows, 3), np.float32)} for rows in (1, 1000)]
    found = diagnose_with(save(tmp_path, chain(3)), runs, Fault(("n1",)))
    assert (blamed(found), found.complete) == ([["n1"]], True)
    assert "The search used runs 1, and its result was tried on all 2." in found.warnings


@pytest.mark.parametrize("shape", ["N, L", "1, L", "1, 12", "4, 12"])
@pytest.mark.parametrize("edge", [0, -1])
def test_a_fault_that_takes_padding_on_one_side_is_found(tmp_path, shape, edge):
    def is_padded(model, feeds):
        return "attention_mask" in feeds[-1] and not feeds[-1]["attention_mask"][:, edge].all()

    found = diagnose_with(save(tmp_path, MASKED.format(shape)), (), Fault(("keep",), when=is_padded))
    assert blamed(found) == [["keep"]]
