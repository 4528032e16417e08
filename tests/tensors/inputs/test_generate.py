import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import InputOptions, generate_inputs
from tests.user_files import graph_taking, new_store, parse


@pytest.fixture
def generate(tmp_path):
    store = new_store(tmp_path)

    def generate(graph, **options):
        graph = graph_taking(graph) if isinstance(graph, str) else graph
        sizes = generate_inputs(graph, InputOptions(**options), store)
        return [{name: store.get(value) for name, value in inputs.feeds[0].items()} for inputs in sizes]

    return generate


def test_fixed_shapes_give_one_run_that_follows_the_seed(generate):
    (first,), (again,), (other,) = (generate("float[2, 3] x", seed=seed) for seed in (1, 1, 2))
    assert (first["x"] == again["x"]).all()
    assert (first["x"] != other["x"]).all()


@pytest.mark.parametrize("declared", ["float[N, 3, H, W] x", "float[?, 3, ?, ?] x", "float[b, num_channels, h, w] x"])
def test_images_grow_to_800_and_vary_the_batch(generate, declared):
    shapes = [feed["x"].shape for feed in generate(declared)]
    assert shapes == [(1, 3, 64, 64), (3, 3, 96, 96), (1, 3, 224, 224), (1, 3, 800, 800)]


def test_a_given_shape_settles_the_axes_of_the_same_name(generate):
    feeds = generate("int64[b, n] attention_mask, int64[b, n] input_ids", shapes=["input_ids=2x5"])
    full, right, left = [1, 1, 1, 1, 1], [1, 1, 1, 1, 0], [0, 1, 1, 1, 1]
    assert [feed["attention_mask"].tolist() for feed in feeds] == [[full, full], [right, left], [left, full]]


def test_a_language_model_with_a_cache(generate):
    graph = parse("""g (int64[batch, sequence] input_ids, int64[batch, total] attention_mask,
        int64[batch, sequence] position_ids, int64[batch, sequence] token_type_ids,
        float[batch, 2, past_sequence, 4] past_key) => (float y) { y = Gather (table, input_ids) }""").graph
    graph.initializer.append(numpy_helper.from_array(np.zeros((11, 4), np.float32), "table"))
    *_, feed = generate(graph)
    length = feed["input_ids"].shape[1]
    assert set(feed["input_ids"].flat) == set(range(11))
    assert feed["attention_mask"].shape == (1, length + feed["past_key"].shape[2])
    assert feed["position_ids"].tolist() == [list(range(length))]
    assert not feed["token_type_ids"].any()


def test_sizes_and_lengths_describe_the_main_input(generate):
    (feed,) = generate("float[1, 3, 20, 30] image, int64[1, 2] orig_target_sizes, float[1, 2] scale_factor")
    assert (feed["orig_target_sizes"].tolist(), feed["scale_factor"].tolist()) == ([[20, 30]], [[1, 1]])
    for feed in generate("int64[batch, phonemes] input, int64[batch] input_lengths"):
        assert feed["input_lengths"].tolist() == [feed["input"].shape[1]] * len(feed["input"])


def test_weights_settle_an_axis_declared_dynamic(generate):
    graph = parse("g (float[b, features, t] x) => (float y) { y = Conv (x, w) }").graph
    graph.initializer.append(numpy_helper.from_array(np.zeros((4, 80, 3), np.float32), "w"))
    assert {feed["x"].shape[1] for feed in generate(graph)} == {80}


def test_ranges_include_both_ends(generate):
    (feed,) = generate("int32[99] a, float[99] b, float c", ranges=["a=-2:1", "b=10,20", "c=0.5"])
    assert set(feed["a"]) == {-2, -1, 0, 1}
    assert 10 <= feed["b"].min() < 12 < 18 < feed["b"].max() <= 20
    assert feed["c"] == 0.5


@pytest.mark.parametrize("number", sorted(helper.get_all_tensor_dtypes()))
@pytest.mark.parametrize("shape", [(), (0,), (5,)])
def test_every_type(generate, number, shape):
    (feed,) = generate(helper.make_graph([], "g", [helper.make_tensor_value_info("x", number, shape)], []))
    assert (feed["x"].dtype, feed["x"].shape) == (helper.tensor_dtype_to_np_dtype(number), shape)
    assert number == TensorProto.STRING or np.isfinite(feed["x"].astype(np.complex128)).all()


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        ("float[] x", {}, "declares no shape"),
        ("float[N] x", {"shapes": ["x=99999999999"]}, "at most"),
        ("float[N] x", {"shapes": ["x=-1"]}, "is no shape"),
        ("float[N, 3] x", {"shapes": ["x=1x4"]}, "does not fit"),
        ("float[N] x", {"shapes": ["y=1"]}, "must start with an input's name"),
        ("uint8[1] x", {"ranges": ["x=0:256"]}, "does not fit the type"),
        ("float[1] x", {"ranges": ["x=1:0"]}, "is no range"),
        ("float[1] x", {"seed": -1}, "negative"),
        ("map(string, float) x", {}, "is a map"),
    ],
)
def test_what_cannot_be_generated(generate, declared, options, message):
    with pytest.raises(BisectError, match=message):
        generate(declared, **options)
