"""A trace that is many times --max-memory does not stay on disk, and gives the same diagnosis."""

import itertools

import numpy as np
import pytest

from bisect_ort import diagnose
from bisect_ort.tensors.store import Store
from tests.models import save
from tests.planted import Fault, Planted, blamed, connected, diagnose_with

NODES, SIZE = 120, 1 << 12
TENSOR = SIZE * 4
# A window holds ten tensors.
SMALL = 40 * TENSOR
X = {"x": np.random.default_rng(0).standard_normal(SIZE).astype(np.float32)}
ROUNDING = Fault(("n0",), op="Mul", operand=np.float32(1 + 2e-7))


def long_chain(last="Neg(n119)"):
    nodes = "\n".join(f"n{index + 1} = Add(n{index}, step)" for index in range(NODES - 1))
    return f"g (float[N] x) => (float[N] y) <float step = {{0.01}}> {{ n0 = Sin(x) {nodes} y = {last} }}"


@pytest.fixture
def largest_store(monkeypatch):
    """The most bytes that the scratch folder held after a run, as the one item of a list."""
    largest, run = [0], Planted.run

    def measuring(self, feed):
        result = run(self, feed)
        folder = self.store.folder
        largest[0] = max(largest[0], sum((folder / file).stat().st_size for file in Store(folder).files()))
        return result

    monkeypatch.setattr(Planted, "run", measuring)
    return largest


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("culprit", ["n4", "n64", "n115"])
def test_most_of_both_traces_is_never_on_disk_at_once(tmp_path, largest_store, culprit, quick):
    diagnosis = diagnose_with(
        save(tmp_path, long_chain()), X, ROUNDING, Fault((culprit,)), max_memory=SMALL, quick=quick
    )
    assert blamed(diagnosis) == [[culprit]]
    assert largest_store[0] < 0.45 * 2 * NODES * TENSOR


@pytest.mark.parametrize(
    ("faults", "last"),
    [
        ([ROUNDING, Fault(("n33",)), Fault(("n85",), op="Mul")], "Neg(n119)"),
        ([Fault(("n54", "n55"), when=lambda model, feeds: len(model.graph.output) == 1)], "Neg(n119)"),
        ([Fault(("n74", "n75"), "run-error")], "Neg(n119)"),
        ([ROUNDING, Fault(("n44",), op="Div", operand=np.float32(0))], "Neg(n119)"),
        ([Fault(("n0",), op="Mul", operand=np.float32(1 + 1e-5))], "Tan(n119)"),
    ],
    ids=["two faults", "a fusion", "an error", "Inf", "noise"],
)
def test_the_diagnosis_is_that_of_a_trace_that_stays(tmp_path, faults, last):
    model = save(tmp_path, long_chain(last))
    whole, spared = (diagnose_with(model, X, *faults, max_memory=size, quick=False) for size in (None, SMALL))
    assert whole.verdict in ("fault", "noise")
    assert (spared.verdict, blamed(spared)) == (whole.verdict, blamed(whole))
    assert (spared.amplifiers, spared.first_nonfinite) == (whole.amplifiers, whole.first_nonfinite)
    if len(faults[0].nodes) == 1:
        assert spared.nodes == whole.nodes


def test_a_suspect_that_rounds_otherwise_in_each_session_is_traced_again(tmp_path):
    sessions = itertools.count(1)

    class Unsteady(Planted):
        def load(self, model, settings):
            self.share = np.float32(1 + 1.2e-7 * (next(sessions) % 7))
            return super().load(model, settings)

        def write(self, value):
            return super().write(value * self.share)

    with connected(Planted, lambda folder: Unsteady(folder, [Fault(("n115",))])):
        diagnosis = diagnose(save(tmp_path, long_chain()), X, max_memory=SMALL)
    assert blamed(diagnosis) == [["n115"]]
    assert all(row.own for row in diagnosis.nodes)


def test_a_random_node_is_not_run_again(tmp_path):
    text = long_chain().replace("n55 = Add(n54, step)", "r = RandomUniformLike(n54) n55 = Add(n54, r)")
    diagnosis = diagnose_with(save(tmp_path, text), X, ROUNDING, Fault(("n57",)), max_memory=SMALL)
    assert blamed(diagnosis) == [["n57"]]
