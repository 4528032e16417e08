"""Which parameter of `forward` each of the model's inputs goes to."""

from __future__ import annotations

import inspect
import re
from typing import Any

# Without `input_names`, the tracer calls an input after any variable that held it, as in `x`, `x.1` or `onnx::Add_0`.
_OF_THE_TRACER = re.compile(r"onnx::.*|(\w+\.)?\d+")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def arguments_for(signature: inspect.Signature, inputs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An input goes to the parameter of its name. The others fill, in order, the parameters that are left.

    What then remains goes to `*args`, or else by its name to `**kwargs`.
    """
    parameters = signature.parameters.values()
    positional = [each.name for each in parameters if each.kind in _BY_POSITION]
    keyword_only = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    if any(_OF_THE_TRACER.fullmatch(name) for name in inputs):
        named = {}
    else:
        named = {name: value for name, value in inputs.items() if name in positional or name in keyword_only}
    others = [name for name in inputs if name not in named]
    for parameter in positional:
        if others and parameter not in named:
            named[parameter] = inputs[others.pop(0)]
    arguments = []
    for parameter in positional:
        if parameter not in named:
            break
        arguments.append(named.pop(parameter))
    kinds = {each.kind for each in parameters}
    if inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        return tuple(arguments), {**named, **{name: inputs[name] for name in others}}
    return (*arguments, *(inputs[name] for name in others)), named
