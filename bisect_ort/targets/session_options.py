"""The attributes of ONNX Runtime's SessionOptions that a target can set."""

from collections.abc import Mapping

from bisect_ort.errors import BisectError

_SWITCH = {"true": True, "false": False, "1": True, "0": False}
_MODES = ("ORT_SEQUENTIAL", "ORT_PARALLEL")
# Each with its line of C++, if it has one. A switch has one for off and one for on.
_COUNTS = {"intra_op_num_threads": "SetIntraOpNumThreads", "inter_op_num_threads": "SetInterOpNumThreads"}
_SWITCHES = {"enable_mem_pattern": "MemPattern", "enable_cpu_mem_arena": "CpuMemArena", "enable_mem_reuse": None}
_MODE = "execution_mode"


def attributes(session: Mapping[str, str]) -> dict[str, int]:
    """The values as the runtime takes them. Raises BisectError for what is no such attribute, or no value of it."""
    found: dict[str, int] = {}
    for name, text in session.items():
        text = text.strip()
        if name in _COUNTS and text.isdecimal():
            found[name] = int(text)
        elif name in _SWITCHES and text.lower() in _SWITCH:
            found[name] = _SWITCH[text.lower()]
        elif name == _MODE and text.upper() in _MODES:
            found[name] = _MODES.index(text.upper())
        else:
            raise BisectError(
                f"{name}={text} is no session option that can be set. {' and '.join(_COUNTS)} take a number, "
                f"{', '.join(_SWITCHES)} take true or false, and {_MODE} takes {' or '.join(_MODES)}."
            )
    return found


def in_python(name: str, value: int) -> str:
    return f"options.{name} = {f'onnxruntime.ExecutionMode.{_MODES[value]}' if name == _MODE else value}"


def in_cpp(name: str, value: int) -> str:
    if name == _MODE:
        return f"options.SetExecutionMode({_MODES[value]});"
    if name in _COUNTS:
        return f"options.{_COUNTS[name]}({value});"
    switch = _SWITCHES[name]
    return f"options.{'Enable' if value else 'Disable'}{switch}();" if switch else f"// C++ has no {name}."
