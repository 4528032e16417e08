import json
import tracemalloc

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.excerpt import Excerpt, excerpt
from bisect_ort.tensors.pair import Limit, Pair
from bisect_ort.tensors.planes import INF, LEVELS, NAN
from bisect_ort.tensors.store import Store
from bisect_ort.tensors.survey import Survey

LIMIT = Limit(1e-4)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


def taken(store, want, got, limit=LIMIT):
    """The excerpt, once it has been through strict JSON unchanged."""
    pair = [tuple(map(store.put, side)) if isinstance(side, list) else store.put(side) for side in (want, got)]
    found = excerpt(store, *pair, limit)
    text = msgspec.json.encode(found)
    json.loads(text, parse_constant=pytest.fail)
    assert msgspec.json.decode(text, type=Excerpt | None) == found
    return found


def cells(image):
    return np.frombuffer(image.cells, np.int8).reshape(image.rows, image.columns)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def changed(array, where, change):
    copy = array.copy()
    copy[where] = change(copy[where])
    return copy


def test_it_opens_on_the_worst_slice(store):
    want = noise(2, 5, 8, 9)
    got = want.copy()
    got[0, 1, 2, 2] += 1
    got[1, 3, 4, 5] += 3
    got[1, 3, 0, 0] += 2
    found = taken(store, want, got)
    assert [plane.reference.at for plane in found.planes] == ["[1, 3, :, :]", "[0, 1, :, :]"]
    assert found.planes[0].worst == (4, 5)
    assert [element.index for element in found.worst] == [(1, 3, 4, 5), (1, 3, 0, 0), (0, 1, 2, 2)]
    assert np.float32(found.worst[0].suspect) == got[1, 3, 4, 5]
    plane = found.planes[0]
    np.testing.assert_allclose(cells(plane.reference) / LEVELS * plane.scale, want[1, 3], atol=plane.scale / LEVELS)
    assert np.argwhere(cells(plane.difference)).tolist() == [[0, 0], [4, 5]]


def test_one_wrong_value_in_a_large_plane_stays_visible_and_gets_a_close_up(store):
    want = noise(1, 900, 700)
    overview, close = taken(store, want, changed(want, (0, 811, 333), lambda value: value + 0.01)).planes
    assert np.argwhere(cells(overview.difference)).tolist() == [[811 // 8, 333 // 6]]
    assert cells(overview.difference).max() > LEVELS / 3
    assert (close.close_up, close.reference.at, close.reference.block) == (True, "[0, 799:823, 321:345]", (1, 1))
    assert close.worst == (12, 12)


def test_an_image_with_channels_last_is_drawn_as_an_image(store):
    want = noise(1, 20, 30, 3)
    plane = taken(store, want, changed(want, (0, 5, 6, 2), lambda value: value + 1)).planes[0]
    assert (plane.reference.at, plane.worst) == ("[0, :, :, 2]", (5, 6))


def _border(array):
    wrong = array + np.abs(array[::-1]) + 1
    wrong[:, 1:-1, 1:-1] = array[:, 1:-1, 1:-1]
    return wrong


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda a: a * 2, ["Every wrong value is 2 times the reference's."]),
        (lambda a: a - 0.5, ["Every wrong value is off by -0.5."]),
        (np.zeros_like, ["Every wrong value is 0 on the suspect."]),
        (lambda a: np.where(a > 1, np.nan, a), ["Every wrong value is NaN on the suspect."]),
        (_border, ["Wrong values lie only on the border, 1 deep."]),
        (lambda a: changed(a, np.s_[:, -2:], np.exp), ["Wrong values lie only in the last 2 rows of axis 1."]),
        (lambda a: changed(a, 1, np.exp), ["Wrong values lie only in index 1 of axis 0."]),
        (lambda a: np.where(a < 0, np.exp(a), a), ["Values are wrong only where the reference is negative."]),
        (
            lambda a: np.roll(a, -1, 2),
            ["Around the worst value, the suspect is the reference shifted by -1 along axis 2."],
        ),
        (np.exp, []),
        (lambda a: changed(a, (0, 0, 0), np.exp), []),
        (lambda a: changed(a * 2, (1, 5, 5), lambda value: np.nan), []),
    ],
)
def test_patterns(store, spoil, told):
    want = noise(3, 12, 14)
    assert list(taken(store, want, spoil(want)).patterns) == told


def test_no_pattern_is_told_of_values_that_an_absolute_tolerance_lets_pass(store):
    want = noise(12, 14)
    assert taken(store, want, want * 2, Limit(0, atol=1)).patterns == ("Every wrong value is 2 times the reference's.",)
    assert taken(store, want, want * 2, Limit(0, atol=100)).patterns == ()


def test_nan_and_inf(store):
    want = np.array([[1, np.nan, 3, 4, np.inf]], np.float32)
    found = taken(store, want, np.array([[1, np.nan, np.nan, -np.inf, np.inf]], np.float32))
    assert [(each.reference, each.suspect) for each in found.worst] == [("3.0", "nan"), ("4.0", "-inf")]
    assert cells(found.planes[0].difference).tolist() == [[0, 0, NAN, -INF, 0]]
    assert (found.suspect.nan, found.suspect.inf, found.suspect.high, sum(found.suspect.counts)) == (2, 2, 1, 1)


@pytest.mark.parametrize(
    ("want", "got", "shown"),
    [
        (np.array(2**62), np.array(2**62 + 1), (str(2**62), str(2**62 + 1))),
        (np.array([True, False]), np.array([True, True]), ("False", "True")),
        (np.array(["a", "b"]), np.array(["a", "c" * 99]), ("'b'", f"'{'c' * 60}'...")),
        (np.array("a"), np.array("b"), ("'a'", "'b'")),
        (np.array([1j], np.complex64), np.array([2j], np.complex64), ("1j", "2j")),
        (np.array([0, 255], np.uint8), np.array([0, 0], np.uint8), ("255", "0")),
        (np.array([1.5], ml_dtypes.bfloat16), np.array([2.5], ml_dtypes.bfloat16), ("1.5", "2.5")),
        (np.array([1, -8], ml_dtypes.int4), np.array([1, 7], ml_dtypes.int4), ("-8", "7")),
    ],
)
def test_other_types(store, want, got, shown):
    assert [(each.reference, each.suspect) for each in taken(store, want, got).worst] == [shown]


def test_unequal_shapes_stand_side_by_side(store):
    (plane,) = taken(store, noise(2, 4, 6), noise(2, 5, 6)).planes
    assert (cells(plane.reference).shape, cells(plane.suspect).shape, plane.difference) == ((4, 6), (5, 6), None)
    assert taken(store, noise(3, 4), noise(0, 4)).planes[0].suspect is None


def test_nothing_to_show(store):
    assert taken(store, noise(0, 4), noise(0, 5)) is None
    assert taken(store, [noise(2)], [noise(2), noise(2)]) is None


def test_a_sequence_shows_its_worst_item(store):
    assert taken(store, [noise(3), noise(4)], [noise(3), noise(4) + 1]).item == (1,)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4), st.sampled_from(["f2", "f4", "f8", "i8", "u1", "?"]))
def test_any_two_arrays_give_json_and_the_count_that_compare_gives(store, data, shape, dtype):
    want, got = (data.draw(arrays.arrays(dtype, shape)) for _ in range(2))
    difference = compare(store, store.put(want), store.put(got), LIMIT)
    assert len(taken(store, want, got).worst) == min(difference.wrong, 8)
    with np.errstate(all="ignore"):
        assert Survey(Pair.of(want, got, store.put(want).type, LIMIT)).wrong == difference.wrong


@pytest.mark.parametrize("shape", [(8, 1024, 1024), (1 << 23,), (1 << 22, 2)])
def test_large_tensors_are_never_held_whole(tmp_path, shape):
    store = Store(tmp_path)
    want, got = store.put(noise(*shape)), store.put(noise(*shape) * 2)
    tracemalloc.start()
    found = excerpt(store, want, got, LIMIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < want.nbytes
    assert len(msgspec.json.encode(found)) < 210_000
