"""The backend for a PyTorch module. Hooks note the tensors that enter and leave each call of a submodule."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights

from .files import Files
from .ort_backend import platform_facts
from .torch_arguments import arguments_for


class Backend:
    def __init__(self, folder: str, file: str, function: str) -> None:
        self.files = Files(folder)
        # As for a script, the modules beside it can be imported.
        sys.path.insert(0, os.path.dirname(file))
        sys.argv = [file]
        spec = importlib.util.spec_from_file_location("bisect_ort_users_file", file)
        assert spec and spec.loader
        script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(script)
        self.root = getattr(script, function)()
        if not isinstance(self.root, torch.nn.Module):
            raise TypeError(f"it returns {type(self.root).__name__}")
        self.modules = dict(self.root.named_modules())
        for parameter in self.root.parameters():
            parameter.requires_grad_(False)
        # Only now, since the user's file may have asked for less.
        _compute_in_float32()

    def describe(self) -> dict[str, Any]:
        return {
            "runtime": {**platform_facts(), "release": str(torch.__version__), "library": torch.__file__},
            "parameters": list(inspect.signature(self.root.forward).parameters),
            "is_training": any(module.training for module in self.modules.values()),
            "modules": {name: _facts(module) for name, module in self.modules.items()},
        }

    def weights(self, module: str) -> dict[str, Any]:
        found = self.modules[module]
        named = [*found.named_parameters(module), *found.named_buffers(module)]
        return {name: self._write(tensor) for name, tensor in named if tensor.is_floating_point()}

    def folded(self, layer: str, norm: str) -> dict[str, Any]:
        """The weight and the bias of a layer that does the work of the batch norm after it too."""
        first, second = self.modules[layer], self.modules[norm]
        is_conv = isinstance(first, torch.nn.modules.conv._ConvNd)
        is_norm = isinstance(second, torch.nn.modules.batchnorm._BatchNorm) and second.running_mean is not None
        if not (is_norm and (is_conv or isinstance(first, torch.nn.Linear))):
            return {}
        statistics = second.running_mean, second.running_var, second.eps, second.weight, second.bias
        weight, bias = fuse_conv_bn_weights(first.weight, first.bias, *statistics, is_conv and first.transposed)
        return {"weight": self._write(weight), "bias": self._write(bias)}

    def inside(self, inputs: dict[str, Any], call: list[Any]) -> dict[str, Any]:
        """The results of the functions that one call of a module runs itself."""
        notes, write = _Notes(self._write, []), self._write
        results: list[Any] = []

        class Noting(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
                result = function(*arguments, **(keywords or {}))
                if notes.is_in(tuple(call)):
                    results.extend(write(tensor) for _, tensor in _tensors(result) if tensor.is_floating_point())
                return result

        with Noting():
            self._run(inputs, notes, None, None)
        return {str(number): tensor for number, tensor in enumerate(results)}

    def run(self, inputs: dict[str, Any], wanted: list[str] | None, within: str | None, branch: int | None) -> Any:
        """Notes the `wanted` tensors, or all. An experiment changes the module named by `within`: it takes the other
        way at its condition number `branch`, or else switches between training and evaluation.
        """
        notes = _Notes(self._write, wanted)
        self._run(inputs, notes, within, branch)
        return {"outputs": notes.outputs, "crossings": notes.crossings, "conditions": notes.conditions}

    def _run(self, inputs: dict[str, Any], notes: _Notes, within: str | None, branch: int | None) -> None:
        device = next(self.root.parameters(), torch.zeros(0)).device
        tensors = tuple(torch.from_numpy(self.files.read(value)).to(device) for value in inputs.values())
        torch.manual_seed(0)
        with torch.no_grad(), contextlib.ExitStack() as undo:
            for name, module in self.modules.items():
                if name and not isinstance(module, torch.jit.ScriptModule):
                    enter, leave = functools.partial(notes.enter, name), notes.leave
                    undo.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                    undo.enter_context(module.register_forward_hook(leave))
            # Training moves a module's running statistics.
            for buffer in self.root.buffers():
                undo.callback(buffer.copy_, buffer.clone())

            def forward(*tensors: Any) -> Any:
                arguments, keywords = arguments_for(inspect.signature(self.root.forward), dict(zip(inputs, tensors)))
                notes.enter("", self.root, arguments, keywords)
                outputs = self.root(*arguments, **keywords)
                notes.leave(self.root, arguments, outputs)
                notes.outputs = {name: self._write(tensor) for name, tensor in _tensors(outputs)}
                return tensors[0]

            if within is not None and branch is not None:
                undo.enter_context(mock.patch.object(torch.Tensor, "__bool__", notes.deciding(within, branch)))
                # Under the tracer a size is a tensor, so a condition on it is seen too.
                torch.jit.trace(forward, tensors, check_trace=False)
            else:
                for module in self.modules[within].modules() if within is not None else ():
                    undo.enter_context(mock.patch.object(module, "training", not module.training))
                forward(*tensors)

    def _write(self, tensor: Any) -> Any:
        tensor = tensor.detach().cpu()
        return self.files.write((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())


class _Notes:
    """A tensor is written when it is seen, since a later module may work on it in place."""

    def __init__(self, write: Any, wanted: list[str] | None) -> None:
        self.outputs: dict[str, Any] = {}
        self.crossings: list[dict[str, Any]] = []
        self.conditions: list[str] = []
        self._write, self._wanted = write, wanted
        self._stack: list[tuple[str, int]] = []
        self._calls: Counter[str] = Counter()

    def enter(self, name: str, module: Any, arguments: Any, keywords: Any) -> None:
        self._stack.append((name, self._calls[name]))
        self._calls[name] += 1
        self._note("input", [arguments, keywords])

    def leave(self, module: Any, arguments: Any, outputs: Any) -> None:
        self._note("output", outputs)
        self._stack.pop()

    def is_in(self, call: tuple[Any, ...]) -> bool:
        return self._stack[-1:] == [call]

    def deciding(self, within: str, branch: int) -> Any:
        as_it_is = torch.Tensor.__bool__

        def decide(tensor: Any) -> bool:
            if all(name != within for name, _ in self._stack):
                return bool(as_it_is(tensor))
            caller = sys._getframe(1)
            self.conditions.append(f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}")
            return bool(as_it_is(tensor)) != (len(self.conditions) - 1 == branch)

        return decide

    def _note(self, side: str, values: Any) -> None:
        keyed = ((f"{self._stack[-1]} {side} {path}", tensor) for path, tensor in _tensors(values))
        tensors = {key: self._write(tensor) for key, tensor in keyed if self._wanted is None or key in self._wanted}
        self.crossings.append({"stack": list(self._stack), "side": side, "tensors": tensors})


def _compute_in_float32() -> None:
    """On a GPU, cuDNN takes TF32 by default, and many scripts allow it for matrix products."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    # From 2.9 on, that only makes cuDNN's operators inherit from these. PyTorch wants both kinds of switch to agree.
    for backend in (torch.backends, torch.backends.cudnn):
        if hasattr(backend, "fp32_precision"):
            backend.fp32_precision = "ieee"


def _tensors(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """In the order in which the exporters list them."""
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not (value.is_nested or value.is_quantized):
            yield path, value
    elif isinstance(value, (Mapping, tuple, list)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{path}.{key}" if path else str(key))
    elif hasattr(value, "__dataclass_fields__"):
        yield from _tensors(vars(value), path)


def _facts(module: Any) -> dict[str, Any]:
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    return {
        "type": type(module).__name__,
        "source": code and f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}",
        "is_training": module.training,
        "numbers": [value for value in vars(module).values() if type(value) in (int, float)],
    }
