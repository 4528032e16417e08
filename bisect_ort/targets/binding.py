"""Whether a session runs through an IOBinding, and where its buffers stay if it captures a graph."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from bisect_ort.errors import BisectError
from bisect_ort.targets.session_options import IO_BINDING, SHARED_BUFFER, attributes
from bisect_ort.targets.target import Settings, Target, Variant
from bisect_ort.tensors.inputs.hub import present_of

# The options and config entries with which a provider replays its first run on fixed buffers.
CAPTURES_A_GRAPH = re.compile(r"cuda_graph|graph_?capture", re.I)
_DEVICES = {"CUDA": "cuda", "Tensorrt": "cuda", "Dml": "dml", "WebGpu": "webgpu"}
_LOADS_BYTES_WITH_WEIGHTS = 21
_SHARING = {"CPUExecutionProvider": "cpu", "CUDAExecutionProvider": "cuda", "DmlExecutionProvider": "dml"}


def is_bound(settings: Settings) -> bool:
    return bool(attributes(settings.session).get(IO_BINDING))


def can_share_buffers(*sides: Target) -> bool:
    """If not, the cache grows as usual, which only DirectML's attention does not bear."""
    if all(map(_can_share, sides)):
        return True
    if any(_SHARING.get(side.runtime.provider) == "dml" for side in sides):
        raise BisectError(
            "On DirectML this model needs one buffer for past and present, as its genai_config.json says. "
            "Use the package onnxruntime-directml from 1.21 on, without graph capture, against the CPU."
        )
    return False


def _can_share(side: Target) -> bool:
    device = _SHARING.get(side.runtime.provider)
    if device is None or side.runtime.api != "Python" or device_of(side.runtime.provider, side.settings):
        return False
    return device != "dml" or side.runtime.minor >= _LOADS_BYTES_WITH_WEIGHTS


def sharing_buffers(target: Target) -> Target:
    return replace(
        target, settings=replace(target.settings, session={SHARED_BUFFER: "true", **target.settings.session})
    )


def wrapper_of(provider: str, settings: Settings) -> tuple[str, tuple[str, int] | None] | None:
    """The worker's class that a session runs through, and its device."""
    if attributes(settings.session).get(SHARED_BUFFER) and provider in _SHARING:
        return "Sharing", (_SHARING[provider], _card(settings))
    return ("Bound", device_of(provider, settings)) if is_bound(settings) else None


def returning_pasts(provider: str, settings: Settings, model: Path) -> dict[str, str]:
    """The worker's argument with bytes that follow the file's, and make each shared past an output too.

    Python's own buffers for DirectML lie on the first adapter, in a device that need not be the session's.
    """
    if not (attributes(settings.session).get(SHARED_BUFFER) and _SHARING.get(provider) == "dml"):
        return {}
    graph, more = ModelProto.FromString(model.read_bytes()).graph, ModelProto()
    outputs = {value.name for value in graph.output}
    for value in graph.input:
        is_cache = value.name.startswith("past_key_values") and value.name.endswith((".key", ".value"))
        if is_cache and present_of(value.name) in outputs:
            more.graph.output.append(value)
    return {"appended": more.SerializeToString().hex()}


def check_capture(settings: Settings, side: str) -> None:
    for key in () if is_bound(settings) else _capturing({**settings.options, **settings.config}):
        raise BisectError(
            f"With {key}, every run after the first replays a captured graph and returns no outputs to compare. "
            f"Add --{side}-session {IO_BINDING}=true, which keeps the same buffers in every run, or leave it out."
        )


def device_of(provider: str, settings: Settings) -> tuple[str, int] | None:
    """None unless a graph is captured."""
    kind = _DEVICES.get(provider.removesuffix("ExecutionProvider"))
    captures = _capturing({**settings.options, **settings.config})
    return (kind, _card(settings)) if kind and captures else None


def _card(settings: Settings) -> int:
    device = settings.options.get("device_id", "0")
    if not device.isdecimal():
        raise BisectError(f"The option device_id is a card's number, and {device!r} is none. Try 0.")
    return int(device)


def variants(settings: Settings) -> Iterator[Variant]:
    if is_bound(settings):
        options, config = _without_capture(settings.options), _without_capture(settings.config)
        if (options, config) != (settings.options, settings.config):
            yield Variant("graph capture off", replace(settings, options=options, config=config))
        else:
            yield Variant("no IOBinding", replace(settings, session={**settings.session, IO_BINDING: "false"}))


def source(name: str) -> str:
    """Of a class that the worker runs, for a script."""
    text = (Path(__file__).with_name("worker") / "binding.py").read_text("utf-8")
    return "from typing import Any\n\n\n" + text[text.index(f"class {name}") :].partition("\n\n\n")[0].rstrip() + "\n"


def _without_capture(given: Mapping[str, str]) -> dict[str, str]:
    """In the user's spelling: TensorRT takes only True and False, and a config entry only 1 and 0."""
    return {**given, **{key: "0" if given[key] == "1" else "False" for key in _capturing(given)}}


def _capturing(given: Mapping[str, str]) -> list[str]:
    return [key for key, value in given.items() if CAPTURES_A_GRAPH.search(key) and value.lower() in ("1", "true")]
