"""The backend for ONNX Runtime's Python package."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

from . import clock, nvidia
from .files import Files
from .ort_backend import (
    CPU,
    CUDA,
    OPENVINO,
    TENSORRT,
    FellBack,
    OrtBackend,
    ProviderError,
    UnsupportedValue,
    placement_from_profile,
    platform_facts,
    variables,
)

nvidia.preload_for_old_wheel()

import onnxruntime as ort  # noqa: E402

from . import ort_values  # noqa: E402
from .binding import Bound, Sharing  # noqa: E402

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_FOLDER_OF_WEIGHTS = "session.model_external_initializers_file_folder_path"
_OVERRIDES = {
    "dimension": "add_free_dimension_override_by_name",
    "denotation": "add_free_dimension_override_by_denotation",
}


class _Session(ort.InferenceSession):  # type: ignore[misc]
    # Every release retries on the CPU while this is true, and only the newer ones have a switch for it.
    _enable_fallback = property(lambda self: False, lambda self, value: None)


_HAS_RECORD = hasattr(_Session, "get_provider_graph_assignment_info")


class Backend(OrtBackend):
    def __init__(self, folder: str, plugin_library: str = "", plugin_name: str = "") -> None:
        self.files = Files(folder)
        self.session: Any = None
        self.profiling = False
        self.plugin_library = plugin_library and os.path.abspath(plugin_library)
        self.plugin_name = plugin_name
        self.built_in = ort.get_available_providers()
        # The package or the library of each plugin provider, and why a plugin did not register.
        self.plugins: dict[str, str] | None = None
        self.problems: list[str] = []
        self.plugin_devices: list[Any] = []
        self.prepared: set[str] = set()

    def describe(self, plugins: bool) -> dict[str, Any]:
        site = os.path.dirname(os.path.dirname(ort.__file__))
        installed = glob.glob(os.path.join(glob.escape(site), "*.dist-info", "RECORD"))
        owners = sorted(Path(path).parent.stem for path in installed if _owns_runtime(path))
        # Old releases don't know their package's name, and onnxruntime-windowsml gives another's.
        package = getattr(ort, "package_name", None) or "onnxruntime"
        if len(owners) == 1:
            package = owners[0].partition("-")[0].replace("_", "-")
        return {
            **platform_facts(),
            "variables": variables(),
            "package": package,
            "release": ort.__version__,
            "library": sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"].__file__,
            "providers": self.built_in,
            "plugins": self._plugins() if plugins else {},
            "problems": self.problems,
            "owners": owners,
        }

    def devices(self, provider: str, options: dict[str, str]) -> dict[str, Any]:
        facts = super().devices(provider, options)
        if provider in (self.plugins or ()):
            device = self._device(provider, options)
            facts["details"].setdefault("adapter", f"{device.device.vendor} {device.device.type.name}".strip())
            if "version" in device.ep_metadata:
                facts["details"]["plugin version"] = device.ep_metadata["version"]
        return facts

    def load(
        self,
        model: str,
        providers: list[tuple[str, dict[str, str]]],
        level: str,
        config: dict[str, str],
        attributes: dict[str, Any],
        disabled_optimizers: list[str],
        custom_ops: list[str],
        profile: bool,
        binding: tuple[str, Any] | None,
        appended: str = "",
    ) -> None:
        self.session = None
        provider, provider_options = providers[0]
        self._prepare(provider)
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, "ORT_" + _LEVELS[level])
        for name, value in attributes.items():
            kind, _, dimension = name.partition(":")
            if dimension:
                getattr(options, _OVERRIDES[kind])(dimension, value)
            else:
                setattr(options, name, type(getattr(options, name))(value))
        for key, entry in config.items():
            options.add_session_config_entry(key, entry)
        for library in custom_ops:
            options.register_custom_ops_library(os.path.abspath(library))
        self.profiling = provider != CPU and (profile or not _HAS_RECORD)
        if self.profiling:
            options.enable_profiling, options.profile_file_prefix = True, self.files.path(f"profile-{os.getpid()}")
        if provider != CPU and _HAS_RECORD:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        arguments: dict[str, Any] = {"disabled_optimizers": set(disabled_optimizers)}
        if provider != CPU and provider in self._plugins():
            others = {key: value for key, value in provider_options.items() if key != "device_type"}
            options.add_provider_for_devices([self._device(provider, provider_options)], others)
        else:
            arguments["providers"] = [(name, given) if given else name for name, given in providers]
        if appended:
            options.add_session_config_entry(_FOLDER_OF_WEIGHTS, os.path.dirname(os.path.abspath(model)))
        source = Path(model).read_bytes() + bytes.fromhex(appended) if appended else model
        session = _Session(source, options, **arguments)
        if provider not in session.get_providers():
            raise FellBack("ONNX Runtime fell back to " + session.get_providers()[0])
        edges = (each.type for each in (*session.get_inputs(), *session.get_outputs()))
        can_bind = all(kind.startswith("tensor") and "string" not in kind for kind in edges)
        self.session, self.provider = session, provider
        if binding and can_bind:
            wrapper, device = binding
            self.session = {"Bound": Bound, "Sharing": Sharing}[wrapper](session, device)

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in feed.items() if value is not None}
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        if any(map(ort_values.beyond_numpy, (*inputs, *outputs))):
            return ort_values.run(self.session, given, self.files)
        arrays = self.arrays_of(feed)
        buffers = self.session.buffers if isinstance(self.session, Bound) else None
        if buffers and any(tuple(buffers[name].shape()) != array.shape for name, array in arrays.items()):
            raise UnsupportedValue("inputs whose shapes change, while a graph is captured,")
        results, self.run_seconds = clock.timed(lambda: self.session.run(None, arrays))
        return dict(zip((output.name for output in outputs), self.files.write_all(results)))

    def arrays_of(self, feed: dict[str, Any]) -> dict[str, Any]:
        arrays = {name: self.files.read(value) for name, value in feed.items() if value is not None}
        for name in (argument.name for argument in self.session.get_inputs() if argument.type.startswith("map")):
            arrays[name] = dict(zip(*(array.tolist() for array in arrays[name])))
        return arrays

    def unload(self) -> dict[str, str] | None:
        try:
            return self._placement() if self.session else None
        finally:
            # A session that is still alive shares caches with the next one, and can change its result.
            self.session = None

    def _placement(self) -> dict[str, str] | None:
        if self.provider == CPU:
            return {}
        profiled = placement_from_profile(self.session.end_profiling()) if self.profiling else None
        parts = self.session.get_provider_graph_assignment_info() if _HAS_RECORD else []
        recorded = {node.name: part.ep_name for part in parts for node in part.get_nodes()}
        if not self.profiling:
            return recorded
        # Only the record names the members of a compiled partition.
        return profiled and {**recorded, **profiled}

    def _prepare(self, provider: str) -> None:
        """Put the libraries that pip installed for a provider within its reach."""
        if provider in self.prepared:
            return
        self.prepared.add(provider)
        if provider in (CUDA, TENSORRT):
            ort.preload_dlls() if hasattr(ort, "preload_dlls") else nvidia.preload("nvidia/*")
        if provider == TENSORRT:
            nvidia.preload("tensorrt_libs")
        if provider == OPENVINO and provider in self.built_in and os.name == "nt":
            with contextlib.suppress(ImportError, SystemExit):
                importlib.import_module("onnxruntime.tools.add_openvino_win_libs").add_openvino_libs_to_path()

    def _plugins(self) -> dict[str, str]:
        """The library that was named, or else every installed plugin package, unless the build has its provider."""
        if self.plugins is None:
            self.plugins = {}
            packages = (module.name for module in pkgutil.iter_modules() if _is_plugin(module.name))
            for source in [self.plugin_library] if self.plugin_library else packages:
                try:
                    names = self._register(source)
                except Exception as error:
                    self.problems.append(f"The plugin {source} did not load: {str(error).rstrip('. ')}.")
                    continue
                if not names:
                    self.problems.append(f"The plugin {source} found no device that it supports.")
                if self.plugin_library:
                    self.plugins.update(dict.fromkeys(names, source))
                else:
                    self.plugins.update({name: source.replace("_", "-") for name in names if name not in self.built_in})
        return self.plugins

    def _register(self, source: str) -> list[str]:
        if not hasattr(ort, "register_execution_provider_library"):
            raise ProviderError(f"release {ort.__version__} takes no plugins")
        library, name = self.plugin_library, self.plugin_name or os.path.basename(source)
        if not library:
            package = importlib.import_module(source)
            # Some plugins give their provider the name that they are registered under.
            library, name = package.get_library_path(), getattr(package, "get_ep_name", lambda: name)()
        known = len(ort.get_ep_devices())
        ort.register_execution_provider_library(name, library)
        added = ort.get_ep_devices()[known:]
        self.plugin_devices += added
        return [device.ep_name for device in added]

    def _device(self, provider: str, options: dict[str, str]) -> Any:
        devices = [device for device in self.plugin_devices if device.ep_name == provider]
        kind = options.get("device_type", "CPU" if provider == OPENVINO else "")[:3].upper()
        matches = [device for device in devices if not kind or device.device.type.name == kind]
        if not matches:
            raise ProviderError(f"it has no {kind} device, only " + ", ".join(d.device.type.name for d in devices))
        if "device_id" not in options:
            return matches[0]
        # A plugin that numbers its devices need not list them in that order.
        by_id = {device.ep_options.get("device_id", str(place)): device for place, device in enumerate(matches)}
        if options["device_id"] not in by_id:
            raise ProviderError(f"it has no device_id {options['device_id']}, only " + ", ".join(by_id))
        return by_id[options["device_id"]]


def _is_plugin(module: str) -> bool:
    return module.startswith("onnxruntime_ep_") or module == "onnxruntime_qnn"


def _owns_runtime(record: str) -> bool:
    if not os.path.basename(os.path.dirname(record)).lower().startswith(("onnxruntime", "ort")):
        return False
    with open(record, "rb") as file:
        return any(line.startswith(b"onnxruntime/__init__.py") for line in file)
