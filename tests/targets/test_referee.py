import contextlib

import numpy as np

from bisect_ort.targets.referee import Referee
from bisect_ort.tensors.store import Store
from tests.models import save


def test_an_operator_that_it_has_only_in_a_later_opset(tmp_path):
    text = """g (int8[3] x) => (float[3] y) <float scale = {0.5}, int8 zero = {1}> {
        y = DequantizeLinear(x, scale, zero) }"""
    store = Store(tmp_path)
    with contextlib.closing(Referee(tmp_path)) as referee:
        opinion = referee.evaluate(save(tmp_path, text, opset=13), {"x": store.put(np.int8([-3, 1, 4]))})
    assert store.get(opinion["y"]).tolist() == [-2, 0, 1.5]
