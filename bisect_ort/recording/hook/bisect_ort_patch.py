"""Wraps the runtime's Python classes, so that each InferenceSession and each run is saved before it happens."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import inspect
import sys
import weakref
from typing import Any, Callable

# By name: in the user's script this folder is no package.
_files: Any = importlib.import_module("bisect_ort_files" if not __package__ else f"{__package__}.bisect_ort_files")

# What we know of each object of the runtime, for as long as it lives.
_known: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_NOT_REPLAYED = (
    "register_custom_ops_library",
    "add_initializer",
    "add_external_initializers",
    "add_free_dimension_override_by_name",
    "add_free_dimension_override_by_denotation",
    "set_provider_selection_policy",
)


def patch(runtime: Any) -> None:
    options, session, binding = runtime.C.SessionOptions, runtime.InferenceSession, runtime.IOBinding
    # SessionOptions can't list what it was given, so we listen.
    _watch(options, "add_session_config_entry", lambda self, key, value: _facts(self, "config").update({key: value}))
    _watch(options, "add_provider_for_devices", lambda self, devices, given: _plugin(self, devices[0].ep_name, given))
    _watch(options, "add_provider", _plugin)
    for name in _NOT_REPLAYED:
        _watch(options, name, functools.partial(_unsupported, name))

    _watch(session, "__init__", _created, after=_started)
    _watch(session, "set_providers", _providers_set, after=_started)
    for name in ("run", "run_async", "run_with_ort_values"):
        _watch(session, name, lambda self, outputs, feed, *rest: _ran(self, feed))
    _watch(session, "run_with_iobinding", lambda self, bound, *rest: _ran(self, _facts(bound, "inputs")))

    for name in ("bind_cpu_input", "bind_ortvalue_input"):
        _watch(binding, name, lambda self, name, value: _facts(self, "inputs").update({name: value}))
    _watch(binding, "bind_input", _bound_by_address)
    _watch(binding, "clear_binding_inputs", lambda self: _facts(self, "inputs").clear())


def _watch(owner: Any, name: str, before: Callable[..., None], after: Callable[[Any], None] | None = None) -> None:
    """`before` gets the call's arguments, by position however the script passed them."""
    original = getattr(owner, name, None)
    if original is None:
        return
    signature = inspect.signature(original) if inspect.isfunction(original) else None

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        with _harmless():
            if signature is None:
                before(*args, *kwargs.values())
            else:
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                before(*bound.args, **bound.kwargs)
        result = original(*args, **kwargs)
        if after:
            with _harmless():
                after(args[0])
        return result

    setattr(owner, name, watched)


@contextlib.contextmanager
def _harmless() -> Any:
    """Trouble with the recording must never change what the script does."""
    try:
        yield
    except Exception as error:
        print(f"bisect-ort could not record a call: {error}", file=sys.stderr)


def _facts(owner: Any, topic: str) -> dict[str, Any]:
    facts: dict[str, Any] = _known.setdefault(owner, {}).setdefault(topic, {})
    return facts


def _plugin(options: Any, provider: str, given: Any) -> None:
    _facts(options, "plugins")[provider] = dict(given)


def _unsupported(name: str, options: Any, *args: Any) -> None:
    _facts(options, "unsupported")[name] = True


def _created(
    session: Any, model: Any, options: Any = None, providers: Any = None, given: Any = None, **more: Any
) -> None:
    config, plugins, unsupported = (
        _facts(options, topic) if options else {} for topic in ("config", "plugins", "unsupported")
    )
    config = dict(config)
    if more.get("disabled_optimizers"):
        config["optimization.disable_specified_optimizers"] = ";".join(more["disabled_optimizers"])
    level = {0: "disable", 1: "basic", 2: "extended"}.get(
        int(options.graph_optimization_level) if options else 99, "all"
    )
    notes = [f"The script called SessionOptions.{name}, which is not replayed." for name in unsupported]
    _known[session] = {"origin": (model, level, config, notes)}
    _open(session, _providers(providers, given) or dict(plugins))


def _providers_set(session: Any, providers: Any = None, given: Any = None) -> None:
    """The runtime builds the InferenceSession anew, so a new recording starts."""
    if session in _known:
        _open(session, _providers(providers, given))


def _providers(providers: Any, given: Any) -> dict[str, Any]:
    found = {}
    for index, provider in enumerate(providers or ()):
        name, options = (provider, given[index] if given else {}) if isinstance(provider, str) else provider
        found[name] = options
    return found


def _open(session: Any, providers: dict[str, Any]) -> None:
    _known[session]["writer"] = _files.start(*_known[session]["origin"], providers)


def _started(session: Any) -> None:
    writer = _known.get(session, {}).get("writer")
    if writer:
        writer.started(session.get_providers())


def _ran(session: Any, feed: Any) -> None:
    writer = _known.get(session, {}).get("writer")
    if writer:
        writer.add_run(feed)


def _bound_by_address(binding: Any, name: str, device: str, index: int, dtype: Any, shape: Any, address: int) -> None:
    def read() -> Any:
        if device != "cpu":
            raise ValueError(f"{name} is bound by its address on {device}; bind it with bind_ortvalue_input")
        numpy = sys.modules["numpy"]
        size = int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize
        return numpy.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape)

    # Read at the run: a script may fill the buffer after binding it.
    _facts(binding, "inputs")[name] = read
