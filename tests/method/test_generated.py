"""The whole method, and the surgery under it, on generated graphs with bodies."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bisect_ort.api.context import set_up
from bisect_ort.api.job import Job
from bisect_ort.method.confirm import confirm
from bisect_ort.probe.traced_model import CutSpec, TracedModel
from tests.models import X, generated_models, save
from tests.planted import Fault, Planted, blamed, diagnose_with, planted


def moves_an_output(path, fault):
    """By plain runs and numpy."""
    runner = Planted(path.parent)
    runner.load(path, None)
    right, wrong = (runner.session(faults).run(None, X) for faults in ([], [fault]))
    return not all(
        np.allclose(*sides, rtol=1e-3, atol=1e-3, equal_nan=True) for sides in zip(wrong, right, strict=True)
    )


@settings(max_examples=60)
@given(generated_models(), st.sampled_from(["wrong-result", "load-error", "run-error", "crash", "hang"]), st.data())
def test_the_answer_is_exactly_the_planted_set(generated, kind, data):
    model, scopes = generated
    assume(scopes)
    scope = data.draw(st.sampled_from(scopes))
    guilty = sorted(data.draw(st.sets(st.sampled_from(scope), min_size=1, max_size=3)), key=scope.index)
    with tempfile.TemporaryDirectory() as folder:
        path, fault = save(Path(folder), model), Fault(tuple(guilty), kind)
        # A wrong value that nothing reads, or that a Tanh flattens, never reaches an output.
        assume(kind != "wrong-result" or moves_an_output(path, fault))
        diagnosis = diagnose_with(path, X, fault)
    assert blamed(diagnosis) == [guilty]
    assert (diagnosis.findings[0].kind, diagnosis.findings[0].heals, diagnosis.complete) == (kind, True, True)


@settings(max_examples=30)
@given(generated_models(), st.sampled_from([1, 100, 1 << 20]), st.booleans(), st.data())
def test_any_cut_fed_from_the_trace_returns_the_traces_values(generated, memory, padded, data):
    with tempfile.TemporaryDirectory() as folder, planted():
        job = Job(model=save(Path(folder), generated[0]), inputs=[X], max_memory=memory)
        with set_up(job) as context:
            oracle = context.oracle
            confirmed = confirm(oracle, context.kind.original, context.partial.problem, context.attempts)
            traced = TracedModel(oracle, confirmed.problem)
            nodes = data.draw(st.frozensets(st.sampled_from(list(traced.graph.nodes)), min_size=1))
            cut = traced.problem_of(CutSpec(nodes, (0,), padded=traced.edges(nodes, nodes if padded else ())))
            results = oracle.run(cut.reference, cut.session).outputs[0]
            assert results
            assert confirmed.seen.reference.outputs[0].items() <= traced.trace.values[0].items()
            for name, value in results.items():
                np.testing.assert_array_equal(oracle.store.get(value), oracle.store.get(traced.trace.values[0][name]))
