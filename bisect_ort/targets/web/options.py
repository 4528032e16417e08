"""From a target's settings to the script that a page loads, and the options of its InferenceSession."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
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
_OF_A_BACKEND = ("preferredLayout", "forceCpuNodeNames", "validationMode", "deviceType", "powerPreference")
_OF_A_SESSION = (CAPTURE, "enableCpuMemArena", "enableMemPattern", "executionMode", "freeDimensionOverrides")


def completed(settings: Settings) -> Settings:
    """With the backend and the build spelt out. Raises BisectError for what the runtime would ignore."""
    _check("The option", settings.options, (*_OURS, *_OF_A_BACKEND))
    _check("The session option", settings.session, _OF_A_SESSION)
    if settings.custom_ops:
        raise BisectError("A browser loads no custom operator library. Leave it out for that side.")
    backend, build = (settings.options.get(*each).lower() for each in (("backend", "webgpu"), ("build", "jsep")))
    _check("The backend", [backend], LABELS)
    _check("The build", [build], BUILDS)
    if captures_graph(settings) and backend != "webgpu":
        raise BisectError(f"{CAPTURE} is for the backend webgpu. Leave it out.")
    chosen = {"backend": backend, "build": build} if backend == "webgpu" else {"backend": backend}
    return replace(settings, options={**settings.options, **chosen})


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
    return PageSetup(script, f"onnxruntime-web/{module}", options)


def variants(settings: Settings, release: NpmRelease) -> Iterator[Variant]:
    if settings.options["backend"] == "wasm":
        return
    uncaptured = replace(settings, session={key: text for key, text in settings.session.items() if key != CAPTURE})
    if captures_graph(settings):
        yield Variant("graph capture off", uncaptured)
    if settings.options["backend"] == "webgpu":
        (other,) = BUILDS.keys() - {settings.options["build"]}
        if release.minor >= _NATIVE_SINCE:
            yield Variant(f"the {BUILDS[other]} build", replace(settings, options={**settings.options, "build": other}))
        if "preferredLayout" not in settings.options:
            yield Variant("NCHW layout", replace(settings, options={**settings.options, "preferredLayout": "NCHW"}))
    yield Variant("the wasm backend", replace(uncaptured, options={"backend": "wasm"}), is_on_cpu=True)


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
