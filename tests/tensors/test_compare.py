import ml_dtypes
import numpy as np
import pytest

from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.pair import Limit
from bisect_ort.tensors.store import Store


@pytest.fixture
def between(tmp_path):
    store = Store(tmp_path)
    return lambda a, b, limit=Limit(1e-4): compare(store, store.put(np.asarray(a)), store.put(np.asarray(b)), limit)  # noqa: B008


def test_one_wrong_value_in_a_million_is_found(between):
    reference = np.ones((1000, 1000), np.float32)
    suspect = reference.copy()
    suspect[900, 3] = 1.5
    found = between(reference, suspect)
    assert (found.agrees, found.wrong, found.index, found.worst, found.error) == (False, 1, (900, 3), 0.5, 0.5)


def test_the_error_of_a_large_tensor_is_that_of_the_formula(between):
    random = np.random.default_rng(0)
    reference = random.standard_normal(500_000, np.float32)
    suspect = reference + random.standard_normal(500_000, np.float32) * np.float32(1e-4)
    errors = np.abs(suspect - reference) / np.abs(reference).max()
    found = between(reference, suspect, Limit(6e-5))
    assert (found.index, found.wrong) == ((errors.argmax(),), np.count_nonzero(errors > 6e-5))
    assert found.judged == pytest.approx(errors.max())
    gaps, sizes = (np.abs(each).reshape(-1, 32).max(1) for each in (suspect - reference, reference))
    assert found.error == pytest.approx((gaps / sizes).max())
    suspect[-1] = np.nan
    assert between(reference, suspect).index == (499_999,)


def test_a_mask_value_hides_nothing_and_a_value_near_zero_alarms_nobody(between):
    assert not between([-1e9, 1.0, 1.0], [-1e9, 1.1, 1.0]).agrees
    assert between([1e-9, 1.0, 2.0], [1e-6, 1.0, 2.0]).agrees


def test_integers_shapes_types_and_the_places_of_nan_are_exact(between):
    assert between([2**60], [2**60 + 1]).mismatch == "exact"
    assert between(["a"], ["b"]).mismatch == "exact"
    assert between(np.zeros(0), np.zeros((0, 1))).mismatch == "shape"
    assert between([1], [1.0]).mismatch == "shape"
    assert between([np.inf, 1.0], [-np.inf, 1.0]).mismatch == "nonfinite"
    assert between([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.000001]).agrees


def test_an_absolute_tolerance(between):
    assert between([0.0, 100.0], [0.05, 100.0], Limit(0, 0.1)).agrees
    assert not between([0.0, 100.0], [0.2, 100.0], Limit(0.01, 0.1)).agrees


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, np.float16])
def test_narrow_types(between, dtype):
    assert between(np.array([1, 2, 3], dtype), np.array([1, 2, 4], dtype)).index == (2,)


def test_the_worst_value_is_that_with_the_largest_gap(between):
    found = between(np.float32([1, 1, 1, 1000]), np.float32([1, 31, 1, 1100]))
    assert (found.worst, found.index, found.error) == (100, (3,), 1)
