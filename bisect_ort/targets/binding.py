"""Whether a session runs through an IOBinding, and where its buffers stay if it captures a graph."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.targets.session_options import IO_BINDING, attributes
from bisect_ort.targets.target import Settings, Variant

# The options and config entries with which a provider replays its first run on fixed buffers.
CAPTURES_A_GRAPH = re.compile(r"cuda_graph|graph_?capture", re.I)
_DEVICES = {"CUDA": "cuda", "Tensorrt": "cuda", "Dml": "dml", "WebGpu": "webgpu"}


def is_bound(settings: Settings) -> bool:
    return bool(attributes(settings.session).get(IO_BINDING))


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
    if not (kind and captures):
        return None
    if not (device := settings.options.get("device_id", "0")).isdecimal():
        raise BisectError(f"The option device_id is a card's number, and {device!r} is none. Try 0.")
    return kind, int(device)


def variants(settings: Settings) -> Iterator[Variant]:
    if is_bound(settings):
        options, config = _without_capture(settings.options), _without_capture(settings.config)
        if (options, config) != (settings.options, settings.config):
            yield Variant("graph capture off", replace(settings, options=options, config=config))
        else:
            yield Variant("no IOBinding", replace(settings, session={**settings.session, IO_BINDING: "false"}))


def source() -> str:
    """Of the class that the worker runs, for a script."""
    text = (Path(__file__).with_name("worker") / "binding.py").read_text("utf-8")
    return "from typing import Any\n\n\n" + text[text.index("class Bound") :]


def _without_capture(given: Mapping[str, str]) -> dict[str, str]:
    """In the user's spelling: TensorRT takes only True and False, and a config entry only 1 and 0."""
    return {**given, **{key: "0" if given[key] == "1" else "False" for key in _capturing(given)}}


def _capturing(given: Mapping[str, str]) -> list[str]:
    return [key for key, value in given.items() if CAPTURES_A_GRAPH.search(key) and value.lower() in ("1", "true")]
