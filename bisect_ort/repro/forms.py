"""The fields of an issue that describe a runtime, as the forms of its makers ask for them."""

from pathlib import PureWindowsPath

from bisect_ort.censor import without_paths
from bisect_ort.repro.markdown import escaped, span
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Runtime

# The choices that the form offers.
_PLATFORMS = {"Darwin": "Mac"}
_BACKENDS = {"webgpu": "'webgpu' (WebGPU)", "wasm": "'wasm'/'cpu' (WebAssembly CPU)", "webgl": "'webgl' (WebGL)"}
_ARCHITECTURES = {"x86_64": "X64", "amd64": "X64", "aarch64": "ARM64", "arm64": "ARM64", "x86": "X86", "i686": "X86"}


def bug_form(runtime: Runtime) -> dict[str, str]:
    details = ", ".join(span(without_paths(f"{key}: {value}")) for key, value in runtime.details.items())
    is_python = runtime.api == "Python"
    return {
        "Urgency": "",
        "Platform": _PLATFORMS.get(runtime.system, runtime.system),
        "OS Version": escaped(runtime.system_version),
        "ONNX Runtime Installation": "Released Package" if is_python else "A native library: say where it is from",
        "ONNX Runtime Version or Commit ID": release_of(runtime) + _plugin(runtime),
        "ONNX Runtime API": f"Python {runtime.python}" if is_python else runtime.api,
        "Architecture": _ARCHITECTURES.get(runtime.machine.lower(), "Other / Unknown"),
        "Execution Provider": "Default CPU" if runtime.provider == CPU.name else escaped(runtime.label),
        "Execution Provider Library Version": details,
    }


def web_form(runtime: Runtime) -> dict[str, str]:
    return {
        "Urgency": "",
        "ONNX Runtime Installation": "Released Package",
        "ONNX Runtime Version or Commit ID": escaped(runtime.release),
        "Execution Provider": _BACKENDS.get(runtime.provider, "Other / Unknown"),
    }


def _plugin(runtime: Runtime) -> str:
    """The script does not run without it."""
    if not runtime.plugin:
        return ""
    plugin = f"{PureWindowsPath(runtime.plugin).name} {runtime.details.get('plugin version', '')}"
    return f", with the plugin {escaped(plugin)}"


def environment(runtime: Runtime) -> dict[str, str]:
    system = f"{runtime.system} {runtime.system_version}, {runtime.machine}"
    return {"Version": release_of(runtime), "Platform": escaped(system)}


def release_of(runtime: Runtime) -> str:
    return escaped(f"{runtime.package} {runtime.release}")
