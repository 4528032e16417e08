"""What a target can set of ONNX Runtime's SessionOptions, and whether it runs through an IOBinding."""

import json
from collections.abc import Mapping

from bisect_ort.errors import BisectError

IO_BINDING = "io_binding"
# Set where onnxruntime-genai's config has it.
SHARED_BUFFER = "past_present_share_buffer"
_SWITCH = {"true": True, "false": False, "1": True, "0": False}
# Each with its call in C++, if it has one. A switch has one for off and one for on.
_COUNTS = {"intra_op_num_threads": "SetIntraOpNumThreads", "inter_op_num_threads": "SetInterOpNumThreads"}
_SWITCHES = {
    "enable_mem_pattern": "MemPattern",
    "enable_cpu_mem_arena": "CpuMemArena",
    "enable_mem_reuse": None,
    "use_deterministic_compute": None,
    IO_BINDING: None,
    SHARED_BUFFER: None,
}
_CHOICES = {
    "execution_mode": ("ExecutionMode", ("ORT_SEQUENTIAL", "ORT_PARALLEL")),
    "execution_order": ("ExecutionOrder", ("DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT")),
}
# The size of an open dimension, as in dimension:batch=1. Each with its call in Python and in C++.
_SIZES = {
    "dimension": ("add_free_dimension_override_by_name", "AddFreeDimensionOverrideByName"),
    "denotation": ("add_free_dimension_override_by_denotation", "AddFreeDimensionOverride"),
}


def attributes(session: Mapping[str, str]) -> dict[str, int]:
    """The values as the runtime takes them. Raises BisectError for what is no such attribute, or no value of it."""
    found: dict[str, int] = {}
    for name, text in session.items():
        text = text.strip()
        kind, _, dimension = name.partition(":")
        if (name in _COUNTS or (kind in _SIZES and dimension)) and text.isdecimal():
            found[name] = int(text)
        elif name in _SWITCHES and text.lower() in _SWITCH:
            found[name] = _SWITCH[text.lower()]
        elif name in _CHOICES and text.upper() in _CHOICES[name][1]:
            found[name] = _CHOICES[name][1].index(text.upper())
        else:
            choices = (f"{name} takes {' or '.join(values)}" for name, (_, values) in _CHOICES.items())
            raise BisectError(
                f"{name}={text} is no session option that can be set. {', '.join(_COUNTS)} and dimension:NAME take "
                f"a number; {', '.join(_SWITCHES)} take true or false; {'; '.join(choices)}."
            )
    return found


def of_the_runtime(session: Mapping[str, str]) -> dict[str, int]:
    return {name: value for name, value in attributes(session).items() if name not in (IO_BINDING, SHARED_BUFFER)}


def in_python(name: str, value: int) -> str:
    kind, _, dimension = name.partition(":")
    if dimension:
        return f"options.{_SIZES[kind][0]}({dimension!a}, {value})"
    if name in _CHOICES:
        return f"options.{name} = onnxruntime.{_CHOICES[name][0]}.{_CHOICES[name][1][value]}"
    return f"options.{name} = {value}"


def in_cpp(name: str, value: int) -> str:
    kind, _, dimension = name.partition(":")
    if dimension:
        return f"Ort::ThrowOnError(Ort::GetApi().{_SIZES[kind][1]}(options, {json.dumps(dimension)}, {value}));"
    if name == "execution_mode":
        return f"options.SetExecutionMode({_CHOICES[name][1][value]});"
    if name in _COUNTS:
        return f"options.{_COUNTS[name]}({value});"
    switch = _SWITCHES.get(name)
    return f"options.{'Enable' if value else 'Disable'}{switch}();" if switch else f"// C++ has no {name}."
