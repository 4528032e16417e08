"""A fault that spares the first sessions. No real one does so on demand, so it is planted."""

import numpy as np
import pytest

from bisect_ort import BisectError, diagnose
from tests.method.test_loops import FEEDBACK, RECURRENT, frames
from tests.models import X, chain, parse, save
from tests.planted import Fault, Planted, blamed, connected
from tests.two_models.rewrites import compared

pytestmark = pytest.mark.usefixtures("all_sessions")


class Resting(Planted):
    """Its fault strikes only in the sessions whose number, from 1, it `wakes_in`."""

    def __init__(self, folder, fault, wakes_in):
        super().__init__(folder, [fault])
        self.wakes_in, self.loads = wakes_in, 0

    def load(self, model, settings):
        failure = super().load(model, settings)
        self.loads += 1
        if not self.wakes_in(self.loads):
            self.present = []
        return failure


def resting(fault, wakes_in):
    return connected(Planted, lambda folder: Resting(folder, fault, wakes_in))


@pytest.mark.parametrize("kind", ["wrong-result", "run-error", "crash"])
@pytest.mark.parametrize("wakes_in", [lambda n: n > 1, lambda n: n > 8, lambda n: n % 3 == 0], ids=["2", "9", "thirds"])
def test_it_is_found_and_said_to_come_and_go(tmp_path, kind, wakes_in):
    with resting(Fault(("n5",), kind), wakes_in):
        found = diagnose(save(tmp_path, chain(9)), X, quick=True)
    assert (found.verdict, blamed(found)) == ("fault", [["n5"]])
    assert (found.rate.shown, found.rate.tried) == (sum(map(wakes_in, range(1, 13))), 12)


@pytest.mark.parametrize("kind", ["wrong-result", "crash"])
def test_one_that_shows_only_once_neither_passes_nor_is_blamed(tmp_path, kind):
    with resting(Fault(("n5",), kind), lambda n: n == 7):
        found = diagnose(save(tmp_path, chain(9)), X, quick=True)
    assert (found.verdict, blamed(found)) == ("inconclusive", [])


def test_a_slow_model_still_gets_a_second_session(tmp_path, monkeypatch):
    monkeypatch.setattr("bisect_ort.method.flakiness._SECONDS_OF_DOUBT", -1)
    model = save(tmp_path, chain(9))
    with resting(Fault(("n5",)), lambda n: n > 1):
        assert blamed(diagnose(model, X, quick=True)) == [["n5"]]
    with resting(Fault(("n5",)), lambda n: False):
        assert diagnose(model, X, quick=True).cost.probes == 2


def test_in_a_loop(tmp_path):
    with resting(Fault(("drive",)), lambda n: n % 2 == 0):
        found = diagnose(save(tmp_path, RECURRENT), frames(10), quick=True, **FEEDBACK)
    assert blamed(found) == [["drive"]]


@pytest.mark.parametrize(
    ("outputs", "spoilt", "culprits"),
    [("float[1] y,", [0, 9], []), ("float[1] y,", [9, 0], [["next"]]), ("", [9, 0], [["next"]])],
    ids=["a slot that nothing reads", "one that is read", "the only output"],
)
def test_in_the_state_of_a_loop(tmp_path, outputs, spoilt, culprits):
    text = f"""g (float[1] x, float[2] state) => ({outputs} float[2] next) <int64[1] first = {{0}}> {{
        y = Gather(state, first) wide = Concat<axis = 0>(x, x) next = Add(y, wide) }}"""
    x = {"x": np.float32([1])}
    with resting(Fault(("next",), operand=np.float32(spoilt)), lambda n: n > 1):
        steps = [{**x, "state": np.float32([1, 1])}, x, x]
        found = diagnose(save(tmp_path, text), steps, quick=True, **FEEDBACK)
    assert (found.verdict, blamed(found)) == ("fault" if culprits else "agree", culprits)


def test_between_two_models_it_does_not_pass(tmp_path):
    with resting(Fault(("n5",)), lambda n: n % 2 == 0):
        found = compared(tmp_path, parse(chain(9)), parse(chain(9)), X)
    assert found.verdict in ("fault", "inconclusive") and blamed(found) in ([], [["n5"]])


def test_no_node_is_blamed_where_every_later_session_fails(tmp_path):
    with resting(Fault((), "run-error"), lambda n: n > 1), pytest.raises(BisectError, match="alike on a tiny model"):
        diagnose(save(tmp_path, chain(9)), X, quick=True)
