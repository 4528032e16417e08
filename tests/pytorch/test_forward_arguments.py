"""Which parameter gets which input. Each input's value is its own name, and Python itself makes the call."""

import inspect

import pytest

from bisect_ort.targets.worker.torch_arguments import arguments_for


@pytest.mark.parametrize(
    ("forward", "names", "received"),
    [
        (lambda a, b: (a, b), "b a", ("a", "b")),
        (lambda a, b: (a, b), "x y", ("x", "y")),
        (lambda a, b, /: (a, b), "b a", ("a", "b")),
        (lambda ids, past=None, mask=None: (ids, past, mask), "ids mask", ("ids", None, "mask")),
        (lambda ids, past=None, mask=None: (ids, past, mask), "tokens mask", ("tokens", None, "mask")),
        (lambda a, *, mask: (a, mask), "mask x", ("x", "mask")),
        (lambda a, **more: (a, more), "mask a", ("a", {"mask": "mask"})),
        (lambda a, b=None, **more: (a, b, more), "a mask", ("a", "mask", {})),
        (lambda *given, **more: (given, more), "given more", (("given", "more"), {})),
        (lambda x, y: (x, y), "x.1 x", ("x.1", "x")),
        (lambda x, y: (x, y), "onnx::Add_0 x", ("onnx::Add_0", "x")),
    ],
)
def test_an_input_goes_by_name_and_else_by_position(forward, names, received):
    arguments, keywords = arguments_for(inspect.signature(forward), {name: name for name in names.split()})
    assert forward(*arguments, **keywords) == received
