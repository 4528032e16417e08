import numpy as np
import pytest
from PIL import Image

from bisect_ort.tensors.inputs import InputOptions, read_inputs
from tests.user_files import graph_taking, new_store, write

PIXELS = np.arange(2 * 5 * 3, dtype=np.uint8).reshape(2, 5, 3) * 8


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = new_store(tmp_path)
    Image.fromarray(PIXELS).save("a.png")

    def read(declared, *given, **options):
        inputs = read_inputs(given or ["a.png"], graph_taking(declared), InputOptions(**options), store)
        return [store.get(feed["x"]) for feed in inputs.feeds], inputs

    return read


@pytest.mark.parametrize(
    ("declared", "wanted"),
    [
        ("float[N, 3, H, W] x", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[N, C, H, W] x", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[3, H, W] x", PIXELS.transpose(2, 0, 1) / 255),
        ("float[2, 2, 5, 3] x", np.stack([PIXELS, PIXELS]) / 255),
        ("uint8[1, H, W, 3] x", PIXELS[None]),
    ],
)
def test_the_layout_comes_from_the_model(read, declared, wanted):
    (array,), _ = read(declared)
    assert array.shape == wanted.shape
    np.testing.assert_allclose(array, wanted, rtol=1e-6)


def test_scaling_and_channel_order_are_done_and_told(read):
    (array,), inputs = read("float[H, W, 3] x", image_scale=255, image_mean="1,2,3", image_std="2", image_bgr=True)
    np.testing.assert_array_equal(array, (PIXELS[..., ::-1] - np.array([1, 2, 3])) / 2)
    assert "HWC, BGR, values 0 to 255, minus 1,2,3, divided by 2" in inputs.notes[0]


def test_resizing_to_the_model_or_to_shape(read):
    assert read("float[1, 1, 6, 8] x")[0][0].shape == (1, 1, 6, 8)
    assert read("float[N, 3, H, W] x", shapes=["x=1x3x6x8"])[0][0].shape == (1, 3, 6, 8)


def test_sixteen_bits_are_scaled_and_a_cameras_rotation_is_applied(read):
    Image.fromarray(np.full((2, 5), 0x8080, np.uint16)).save("deep.png")
    assert (read("uint8[1, 1, H, W] x", "deep.png")[0][0] == 0x80).all()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save("turned.png", exif=exif)
    np.testing.assert_array_equal(read("uint8[H, W, 3] x", "turned.png")[0][0], np.rot90(PIXELS, -1))


def test_a_folder_is_a_run_an_image_in_number_order_and_shares_the_other_inputs(read):
    write("frames/._frame1.png", "what macOS leaves behind")
    for number in (10, 2):
        Image.new("RGB", (5, 2), (number,) * 3).save(f"frames/frame{number}.PNG")
    arrays, inputs = read("uint8[H, W, 3] x, float k", "x=frames", f"k={write('k.json', '0.5')}")
    assert [array.max() for array in arrays] == [2, 10]
    assert inputs.sources == ("frame2.PNG, k.json", "frame10.PNG, k.json")
