import struct
import zlib

import numpy as np
import pytest
from onnx import numpy_helper
from PIL import Image

from bisect_ort import BisectError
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


RAMP = np.arange(10).reshape(2, 5)


@pytest.mark.parametrize(
    ("file", "stored", "declared", "wanted", "told"),
    [
        ("a.png", RAMP.astype("u2"), "float", RAMP / 65535, "from 16 bits"),
        ("a.tif", RAMP.astype(">u2"), "float", RAMP / 65535, "from 16 bits"),
        ("a.pgm", RAMP.astype("i4"), "float", RAMP / 65535, "from 16 bits"),
        ("a.png", RAMP.astype("u2"), "uint16", RAMP, "values 0 to 65535"),
        ("a.png", RAMP.astype("u2") * 1000, "uint8", (RAMP * 1000 / 257).round(), "rounded from 16 bits"),
        ("a.tif", RAMP.astype("f4") / 16, "float", RAMP / 16, "the stored values"),
        ("a.tif", RAMP.astype("i4") * 300 - 1000, "int16", RAMP * 300 - 1000, "the stored values"),
    ],
)
def test_deep_grey_keeps_its_levels(read, file, stored, declared, wanted, told):
    Image.fromarray(stored).save(file)
    for channels in (1, 3):
        (array,), inputs = read(f"{declared}[1, {channels}, H, W] x", file)
        np.testing.assert_allclose(array[0], [wanted] * channels, rtol=1e-6)
        assert told in inputs.notes[0]


def png_of_48_bits():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), zlib.compress(bytes(7))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", row) + chunk(b"IEND", b"")


def tiff_of_48_bits():
    tags = {256: 1, 257: 1, 258: 16, 262: 2, 273: 8, 277: 3, 279: 6}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I6xH", 14, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("file", "data"),
    [("a.png", png_of_48_bits()), ("a.tif", tiff_of_48_bits()), ("a.ppm", b"P6 1 1 1023\n" + bytes(6))],
    ids=["png", "tiff", "ppm"],
)
def test_deep_colour_is_refused_and_not_cut(read, file, data):
    with pytest.raises(BisectError, match="would be cut to 8"):
        read("float[1, 3, H, W] x", write(file, data))


@pytest.mark.parametrize("file", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_later_pages_are_named_as_left_out(read, file):
    first, second = (Image.new("RGB", (5, 2), (level,) * 3) for level in (10, 200))
    first.save(file, save_all=True, append_images=[second], lossless=True)
    (array,), inputs = read("uint8[H, W, 3] x", file)
    assert ((array == 10).all(), "but the first were left out" in inputs.notes[1]) == (True, True)
    first.copy().save(file)
    assert len(read("uint8[H, W, 3] x", file)[1].notes) == 1


def test_what_else_a_folder_holds_is_named_as_left_out(read):
    for name in ("input_0.pb", "output_0.pb", "input_mask.pb"):
        write(f"sets/test_data_set_0/{name}", numpy_helper.from_array(PIXELS).SerializeToString())
    write("sets/labels.txt", "cat")
    assert read("uint8[H, W, 3] x", "sets")[1].notes == (
        "Of sets, this was left out: labels.txt.",
        "Of test_data_set_0, this was left out: input_mask.pb.",
    )
