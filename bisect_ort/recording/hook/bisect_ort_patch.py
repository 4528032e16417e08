"""Wraps the runtime's Python classes, so that each InferenceSession and each run is saved before it happens."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import inspect
import sys
import types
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
    "set_provider_selection_policy",
)
_ATTRIBUTES = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_cpu_mem_arena",
    "use_deterministic_compute",
    "execution_mode",
    "execution_order",
)


def patch(runtime: Any) -> None:
    options, session, binding = runtime.C.SessionOptions, runtime.InferenceSession, runtime.IOBinding
    # SessionOptions can't list what it was given, so we listen.
    _watch(options, "add_session_config_entry", lambda self, key, value: _facts(self, "config").update({key: value}))
    _watch(options, "add_provider_for_devices", _plugin_on_devices)
    _watch(options, "add_provider", _plugin)
    _watch(options, "add_free_dimension_override_by_name", functools.partial(_fixed, "dimension"))
    _watch(options, "add_free_dimension_override_by_denotation", functools.partial(_fixed, "denotation"))
    for name in _NOT_REPLAYED:
        _watch(options, name, functools.partial(_unsupported, name))

    _watch(session, "__init__", _created, after=_started)
    _watch(session, "set_providers", _providers_set, after=_started)
    for name in ("run", "run_with_ort_values"):
        _watch(session, name, _asked, after=_returned)
    _watch(session, "run_async", _asked)
    _watch(session, "run_with_iobinding", _asked_through_binding, after=_returned_through_binding)

    for name in ("bind_cpu_input", "bind_ortvalue_input"):
        _watch(binding, name, lambda self, name, value: _facts(self, "inputs").update({name: value}))
    for name in ("bind_output", "bind_ortvalue_output"):
        _watch(binding, name, lambda self, name, *rest: _facts(self, "outputs").update({name: True}))
    _watch(binding, "clear_binding_outputs", lambda self: _facts(self, "outputs").clear())
    _watch(binding, "bind_input", _bound_by_address)
    _watch(binding, "clear_binding_inputs", lambda self: _facts(self, "inputs").clear())


def _watch(owner: Any, name: str, before: Callable[..., None], after: Callable[..., None] | None = None) -> None:
    """`before` gets the call's arguments, by position however the script passed them. `after` gets its result first."""
    original = getattr(owner, name, None)
    if original is None:
        return
    signature = inspect.signature(original) if inspect.isfunction(original) else None

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        in_order, more = (*args, *kwargs.values()), {}
        with _harmless():
            if signature:
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                in_order, more = bound.args, bound.kwargs
            before(*in_order, **more)
        result = original(*args, **kwargs)
        if after:
            with _harmless():
                after(result, *in_order)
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


def _plugin_on_devices(options: Any, devices: Any, given: Any) -> None:
    """Where the provider has several, the script's choice becomes the options with which a target makes it."""
    device, chosen = devices[0], {}
    offered = [each for each in sys.modules["onnxruntime"].get_ep_devices() if each.ep_name == device.ep_name]
    alike = [each for each in offered if each.device.type == device.device.type]
    if len(alike) < len(offered):
        chosen["device_type"] = device.device.type.name
    if len(alike) > 1:
        chosen["device_id"] = device.ep_options.get("device_id", str(alike.index(device)))
    _plugin(options, device.ep_name, {**chosen, **given})


def _fixed(kind: str, options: Any, name: str, size: int) -> None:
    _facts(options, "sizes")[f"{kind}:{name}"] = str(size)


def _changed_attributes(options: Any) -> dict[str, str]:
    """As `--suspect-session` takes them."""
    usual = sys.modules["onnxruntime"].SessionOptions()
    changed = (name for name in _ATTRIBUTES if getattr(options, name, None) != getattr(usual, name, None))
    return {name: str(getattr(options, name)).rpartition(".")[2] for name in changed}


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
    attributes = {**_changed_attributes(options), **_facts(options, "sizes")} if options else {}
    _known[session] = {"origin": (model, {"level": level, "config": config, "session": attributes, "notes": notes})}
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


def _started(result: None, session: Any, *rest: Any) -> None:
    writer = _known.get(session, {}).get("writer")
    if writer:
        writer.started(session.get_providers())


def _asked(session: Any, outputs: Any, feed: Any, *rest: Any, **how: str) -> None:
    writer = _known.get(session, {}).get("writer")
    if writer:
        writer.add_run(feed, how)


def _asked_through_binding(session: Any, binding: Any, *rest: Any) -> None:
    _asked(session, None, _facts(binding, "inputs"), io_binding="true")


def _returned(values: Any, session: Any, names: Any, *rest: Any) -> None:
    def read() -> dict[str, Any]:
        found = zip(names or [each.name for each in session.get_outputs()], values() if callable(values) else values)
        return {name: value.numpy() if _is_float_value(value) else value for name, value in found}

    writer = _known.get(session, {}).get("writer")
    if writer:
        writer.add_outputs(read)


def _returned_through_binding(result: None, session: Any, binding: Any, *rest: Any) -> None:
    _returned(binding.copy_outputs_to_cpu, session, list(_facts(binding, "outputs")))


def _is_float_value(value: Any) -> bool:
    return type(value).__name__ == "OrtValue" and value.data_type() in (
        "tensor(float)",
        "tensor(float16)",
        "tensor(double)",
    )


def _bound_by_address(binding: Any, name: str, device: str, index: int, dtype: Any, shape: Any, address: int) -> None:
    def read() -> Any:
        numpy = sys.modules["numpy"]
        size = int(numpy.prod(shape)) * numpy.dtype(dtype).itemsize
        if not size:
            return numpy.zeros(shape, dtype)
        data = ctypes.string_at(address, size) if device == "cpu" else _from_the_card(device, index, address, size)
        if data is None:
            raise ValueError(
                f"{name} is bound by its address on {device}; bind it with bind_ortvalue_input, "
                "or give optimum use_io_binding=False"
            )
        return numpy.frombuffer(data, dtype).reshape(shape)

    # Read at the run: a script may fill the buffer after binding it.
    _facts(binding, "inputs")[name] = read


def _from_the_card(device: str, index: int, address: int, size: int) -> Any:
    """The bytes there, through the library that the script has on the card. None if it has none that we know."""
    if device != "cuda":
        return None
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    memory = types.SimpleNamespace(__cuda_array_interface__=interface)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return torch.as_tensor(memory, device=f"cuda:{index}").cpu().numpy()
    if cupy:
        with cupy.cuda.Device(index):
            return cupy.asarray(memory).get()
    return None
