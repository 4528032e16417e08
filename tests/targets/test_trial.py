import ml_dtypes
import numpy as np
import pytest

from bisect_ort.targets import trial


def with_11_bits(x):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 2**11) / 2**11, exponent)


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize(
    ("rounded", "precision"),
    [
        (np.float32, "float32"),
        (with_11_bits, "tf32"),
        (np.float16, "float16"),
        (lambda x: x.astype(ml_dtypes.bfloat16), "bfloat16"),
        # A small fault must not pass for a narrow type.
        (lambda x: x * 1.001, None),
    ],
)
def test_the_precision_is_measured(rounded, precision):
    assert trial.measured_precision(lambda x: trial._exact(rounded(x))) == precision
