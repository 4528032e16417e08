"""From a target's settings to the script that a page loads, and the options of its InferenceSession."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from bisect_ort.errors import BisectError
from bisect_ort.targets.pasted import PageSetup
from bisect_ort.targets.target import DISABLED_KEY, Settings, Variant
from bisect_ort.targets.web.npm import NpmRelease

LABELS = {"webgpu": "WebGPU", "wasm": "wasm", "webgl": "WebGL", "webnn": "WebNN"}
BUILDS = {"jsep": "JSEP", "native": "native"}
CAPTURE = "enableGraphCapture"
# Before it, the script of the native build held the JSEP one.
_NATIVE_SINCE = 23
_ALL_EXPORTED_SINCE = 19
# The runtime ignores an option that it does not know, so a misspelt one would test something else than was meant.
_OURS = ("backend", "build", "browser")
_POWER, _FASTEST = "powerPreference", "high-performance"
_FLOAT32_SUMS = "enableMatmulFp32Accumulation"
_CACHE_MODES = tuple(f"{kind}BufferCacheMode" for kind in ("storage", "uniform", "queryResolve", "default"))
# What each build of webgpu reads, and each other backend.
_READ_BY = {
    "jsep": ("preferredLayout", _POWER),
    "native": ("preferredLayout", _POWER, "forceCpuNodeNames", "validationMode", _FLOAT32_SUMS, *_CACHE_MODES),
    "webnn": ("deviceType", _POWER),
}
_OF_A_SESSION = (CAPTURE, "enableCpuMemArena", "enableMemPattern", "executionMode", "freeDimensionOverrides")


def completed(settings: Settings) -> Settings:
    """With the backend and the build spelt out. Raises BisectError for what the runtime would ignore."""
    _check("The option", settings.options, dict.fromkeys(chain(_OURS, *_READ_BY.values())))
    _check("The session option", settings.session, _OF_A_SESSION)
    if settings.custom_ops:
        raise BisectError("A browser loads no custom operator library. Leave it out for that side.")
    backend, build = (settings.options.get(*each).lower() for each in (("backend", "webgpu"), ("build", "jsep")))
    _check("The backend", [backend], LABELS)
    _check("The build", [build], BUILDS)
    if captures_graph(settings) and backend != "webgpu":
        raise BisectError(f"{CAPTURE} is for the backend webgpu. Leave it out.")
    chosen = {"backend": backend, "build": build} if backend == "webgpu" else {"backend": backend}
    settings = replace(settings, options={**settings.options, **chosen})
    _check_that_it_is_read(settings)
    return settings


def _check_that_it_is_read(settings: Settings) -> None:
    options = settings.options
    reader = options["build"] if options["backend"] == "webgpu" else options["backend"]
    for key in options.keys() - {*_OURS, *_READ_BY.get(reader, ())}:
        others = [f"{'build' if name in BUILDS else 'backend'}={name}" for name in _READ_BY if key in _READ_BY[name]]
        raise BisectError(f"{label_of(settings)} ignores {key}. Leave it out, or use {' or '.join(others)}.")
    if not isinstance(_value(options.get(_FLOAT32_SUMS, "false")), bool):
        raise BisectError(f"{_FLOAT32_SUMS} is true or false.")
    if reader == "jsep":
        _check(f"The {_POWER}", [options.get(_POWER, _FASTEST)], (_FASTEST, "low-power"))
    if reader == "native" and options.get(_POWER, _FASTEST) != _FASTEST:
        raise BisectError(f"The native build always asks for {_FASTEST}. Leave {_POWER} out, or use build=jsep.")


def power_preference(settings: Settings) -> str | None:
    """What the runtime asks the browser for. With two GPUs, that picks one."""
    if settings.options["backend"] != "webgpu":
        return None
    return _FASTEST if settings.options["build"] == "native" else settings.options.get(_POWER)


def label_of(settings: Settings) -> str:
    backend = settings.options["backend"]
    return f"WebGPU/{BUILDS[settings.options['build']]}" if backend == "webgpu" else LABELS[backend]


def captures_graph(settings: Settings) -> bool:
    return bool(_value(settings.session.get(CAPTURE, "false")))


def page_setup(settings: Settings, release: NpmRelease) -> PageSetup:
    backend = settings.options["backend"]
    bundle = backend if backend in ("wasm", "webgl") else "all"
    if backend == "webgpu" and settings.options["build"] == "native":
        bundle = "webgpu"
        if release.minor < _NATIVE_SINCE:
            raise BisectError(f"The native build came with release 1.{_NATIVE_SINCE}. Use build=jsep.")
    script = f"ort.{bundle}.min.js"
    if not (release.folder / script).is_file():
        raise BisectError(f"{release.folder} has no {script}. Name the whole package, or a newer release.")
    given = {key: _value(text) for key, text in settings.options.items() if key not in _OURS}
    # Options came with later releases. A script that reads one holds its name.
    for key in [*given, *[CAPTURE] * captures_graph(settings)]:
        if key.encode() not in (release.folder / script).read_bytes():
            raise BisectError(f"Release {release.version} ignores {key}. Leave it out, or name a newer release.")
    # Only WebNN takes it among the backend's options.
    webgpu = {_POWER: given.pop(_POWER)} if backend == "webgpu" and _POWER in given else {}
    options: dict[str, Any] = {
        # With a second backend, one that does not start would silently leave the model to that.
        "executionProviders": [{"name": backend, **given} if given else backend],
        "graphOptimizationLevel": "disabled" if settings.level == "disable" else settings.level,
        **{key: _value(text) for key, text in settings.session.items()},
    }
    entries = settings.entries
    if settings.disabled_optimizers:
        entries[DISABLED_KEY] = ";".join(settings.all_disabled_optimizers)
    if entries:
        options["extra"] = entries
    if captures_graph(settings):
        options["preferredOutputLocation"] = "gpu-buffer"
    module = "experimental" if bundle == "all" and release.minor < _ALL_EXPORTED_SINCE else bundle
    return PageSetup(script, f"onnxruntime-web/{module}", options, webgpu)


def variants(settings: Settings, release: NpmRelease) -> Iterator[Variant]:
    if settings.options["backend"] == "wasm":
        return
    uncaptured = replace(settings, session={key: text for key, text in settings.session.items() if key != CAPTURE})
    if captures_graph(settings):
        yield Variant("graph capture off", uncaptured)
    if settings.options["backend"] == "webgpu":
        (other,) = BUILDS.keys() - {settings.options["build"]}
        if release.minor >= _NATIVE_SINCE:
            yield Variant(f"the {BUILDS[other]} build", _in_build(other, settings))
        if "preferredLayout" not in settings.options:
            yield Variant("NCHW layout", replace(settings, options={**settings.options, "preferredLayout": "NCHW"}))
    yield Variant("the wasm backend", replace(uncaptured, options={"backend": "wasm"}), is_on_cpu=True)


def _in_build(build: str, settings: Settings) -> Settings:
    """With the options that it reads, and on the same GPU where it can be."""
    kept = {key: text for key, text in settings.options.items() if key in (*_OURS, *_READ_BY[build]) and key != _POWER}
    same_gpu = {_POWER: _FASTEST} if build == "jsep" else {}
    return replace(settings, options={**kept, **same_gpu, "build": build})


def _check(what: str, given: Collection[str], known: Collection[str]) -> None:
    for word in given:
        if word not in known:
            raise BisectError(f"{what} {word} is unknown for a browser. There are: {', '.join(known)}.")


def _value(text: str) -> Any:
    """JSON where it is that, in any letter case for a switch, and else the text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text
