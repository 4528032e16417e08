"""Conversions keep every value, or are refused."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import InputOptions, read_expected, read_inputs
from tests.user_files import graph_taking, new_store, parse, write


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_store(tmp_path)


def read(store, declared, *given, **options):
    return read_inputs(given, graph_taking(declared), InputOptions(**options), store)


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("int32", np.array([2**31])),
        ("uint64", np.array([-1])),
        ("int64", np.array([2**63], np.uint64)),
        ("int64", np.array([0.5])),
        ("int64", np.array([np.nan])),
        ("float", np.array([2**24 + 1])),
        ("float", np.array([1e39])),
        ("float16", np.array([70000], np.float32)),
        ("float8e4m3fn", np.array([500], np.float32)),
        ("int4", np.array([8])),
        ("bool", np.array([2])),
    ],
)
def test_a_lossy_cast_names_the_value(store, declared, given):
    with pytest.raises(BisectError, match="can't hold") as error:
        read(store, f"{declared}[1] x", {"x": given})
    assert str(given[0]) in str(error.value)


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ("bfloat16", np.array([16256], np.uint16), "numbers or bit patterns"),
        ("float", np.array([1j]), "complex128"),
        ("float", np.array(["1.5"]), "'1.5'"),
        ("float", [None], "None"),
        ("string", [7], "holds 7"),
        ("string", np.array([b"\xff"]), "not UTF-8"),
    ],
)
def test_unclear_values_are_refused(store, declared, given, message):
    with pytest.raises(BisectError, match=message):
        read(store, f"{declared}[1] x", {"x": given})


@pytest.mark.parametrize("number", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_every_type_reads_alike_from_each_file(store, number):
    array = np.array([1, 1, 1], np.float32).astype(helper.tensor_dtype_to_np_dtype(number))
    graph = helper.make_graph([], "g", [helper.make_tensor_value_info("x", number, [3])], [])
    wanted = store.put(array)
    np.save("x.npy", array)
    files = [
        "x.npy",
        write("x.json", "[1, 1, 1]"),
        write("x.pb", store.proto(wanted).SerializeToString()),
        write("x.bin", store.proto(wanted).raw_data),
    ]
    if array.dtype == ml_dtypes.float8_e5m2:  # numpy can't load what it saves for this type.
        files.remove("x.npy")
    assert read_inputs(files, graph, InputOptions(), store).feeds == ({"x": wanted},) * len(files)


def test_nan_and_infinity_survive_narrowing(store):
    (feed,) = read(store, "float[3] x", {"x": np.array([np.nan, -np.inf, 0.1])}).feeds
    np.testing.assert_array_equal(store.get(feed["x"]), np.array([np.nan, -np.inf, 0.1], np.float32))


def test_large_integers_in_json_stay_exact(store):
    (feed,) = read(store, "int64[2] x", write("x.json", "[9007199254740993, 1]")).feeds
    assert store.get(feed["x"]).tolist() == [9007199254740993, 1]


def test_maps_sequences_and_optionals(store):
    declared = "map(int64, float) m, seq(float[N]) s, optional(float[1]) o"
    (feed,) = read(store, declared, write("a.json", '{"m": {"7": 0.5}, "s": [[1], [2, 3]]}')).feeds
    assert [store.get(column).tolist() for column in feed["m"]] == [[7], [0.5]]
    assert [store.get(item).tolist() for item in feed["s"]] == [[1], [2, 3]]
    assert feed["o"] is None


def test_a_models_only_map_needs_no_name(store):
    (feed,) = read(store, "map(string, float) m", write("a.json", '{"age": 40, "height": 1.5}')).feeds
    assert [store.get(column).tolist() for column in feed["m"]] == [["age", "height"], [40, 1.5]]


def test_a_name_given_again_starts_the_next_run(store):
    a1, b1, b2, a2 = (write(f"{n}.json", f"[{n}]") for n in range(4))
    inputs = read(store, "float[1] a, float[1] b", f"a={a1}", f"b={b1}", f"b={b2}", f"a={a2}")
    assert [{k: store.get(v).item() for k, v in feed.items()} for feed in inputs.feeds] == [
        {"a": 0, "b": 1},
        {"a": 3, "b": 2},
    ]
    assert inputs.sources == ("0.json, 1.json", "2.json, 3.json")


def test_names_and_paths_may_hold_equals_signs(store):
    graph = helper.make_graph([], "g", [helper.make_tensor_value_info("a=b", TensorProto.FLOAT, [1])], [])
    path = write("lr=0.1/x.json", "[1]")
    first, second = read_inputs([path, f"a=b={path}"], graph, InputOptions(), store).feeds
    assert first == second == {"a=b": store.put(np.ones(1, np.float32))}


def test_expected_outputs_by_name_or_position(store):
    graph = parse("g (float[1] x) => (float[1] y, int64[1] n) { y = Neg (x) n = Shape (x) }").graph
    y, n = np.array([[0.5, 1]]), np.array([1], np.int32)
    np.savez("named.npz", n=n, y=y)
    np.savez("plain.npz", y, n)
    np.savez("other.npz", logits=y)
    wanted = {"y": store.put(y.astype(np.float32)), "n": store.put(n.astype(np.int64))}
    assert [read_expected(file, graph, store, {}).feed for file in ("named.npz", "plain.npz")] == [wanted, wanted]
    assert read_expected(f"n={write('one.json', '[1]')}", graph, store, {}).feed == {"n": wanted["n"]}
    with pytest.raises(BisectError, match="holds logits, but the model's outputs are: y, n"):
        read_expected("other.npz", graph, store, {})
