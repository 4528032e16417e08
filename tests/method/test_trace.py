import numpy as np
import pytest

from bisect_ort.api.context import set_up
from bisect_ort.api.job import Job
from bisect_ort.method.confirm import confirm
from bisect_ort.probe import Oracle
from bisect_ort.probe.traced_model import TracedModel
from bisect_ort.tensors.store import bytes_in
from tests.models import save
from tests.planted import planted

SIZE = 1 << 12


def after_a_size_from_data(start, count):
    nodes = "\n".join(f"n{index + 1} = Sin(n{index})" for index in range(count))
    return f"""g (float[N] x, int64[1] size) => (float[M] y) {{
        shape = Abs(size)
        n0 = {start}(x, shape)
        {nodes}
        y = Neg(n{count}) }}"""


def traced_at_once(tmp_path, monkeypatch, model, x):
    """The bytes that each session of the reference's trace returned, as multiples of the budget."""
    inputs = {"x": x.astype(np.float32), "size": np.array([SIZE])}
    with planted(), set_up(Job(model=save(tmp_path, model), inputs=[inputs], max_memory=SIZE * 4 * 32)) as context:
        oracle, problem = (
            context.oracle,
            confirm(context.oracle, context.kind.original, context.partial.problem, context.attempts).problem,
        )
        run, held = Oracle.run, []

        def measuring(*arguments, **more):
            outcome = run(*arguments, **more)
            held.append(bytes_in(tuple(outcome.outputs[0].values())) / oracle.trace_bytes)
            return outcome

        monkeypatch.setattr(Oracle, "run", measuring)
        assert "y" in TracedModel(oracle, problem).trace.values[0]
    return held


def test_sizes_that_inference_cannot_tell_stay_within_the_budget(tmp_path, monkeypatch):
    held = traced_at_once(tmp_path, monkeypatch, after_a_size_from_data("Reshape", 100), np.arange(SIZE))
    assert max(held) == pytest.approx(1, abs=0.01)


def test_a_tensor_that_grows_unforeseen_overruns_one_window_only(tmp_path, monkeypatch):
    first, *later = traced_at_once(tmp_path, monkeypatch, after_a_size_from_data("Expand", 300), np.ones(1))
    assert first < sum(later) / 3 and max(later) <= 1
