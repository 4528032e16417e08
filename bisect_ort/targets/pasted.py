"""Code for a user to paste, which defines `session`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.stages import Stage
from bisect_ort.targets.worker.files import DTYPES

_ON_THE_CPU = (
    "plain = onnxruntime.SessionOptions()",
    "plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL",
)
_CPU_ARGUMENTS = "plain, providers=['CPUExecutionProvider']"
_STAGES = """
{helper}
class Stages:
    def run(self, names, feed):
        values = dict(feed)
        for stage, only_if in stages:
            if only_if and values[only_if[0]].item() != only_if[1]:
                continue
            inputs = [each.name for each in stage.get_inputs() + stage.get_overridable_initializers()]
            results = {run}{{name: values[name] for name in inputs if name in values}})
            values.update(zip([each.name for each in stage.get_outputs()], results))
        return [values[name] for name in names or {outputs!a}]


session = Stages()"""
_THROUGH_ORT_VALUES = """
def run_stage(stage, feed):
    # numpy lacks the types of these, so they stay OrtValues.
    kept = {kept!a}
    names = [each.name for each in stage.get_outputs()]
    if not any(name in kept for name in names):
        return stage.run(None, feed)
    for name, value in feed.items():
        if not isinstance(value, onnxruntime.OrtValue):
            feed[name] = onnxruntime.OrtValue.ortvalue_from_numpy(value.copy(order="C"))
    results = stage.run_with_ort_values(names, feed)
    return [value if name in kept else value.numpy().copy() for name, value in zip(names, results)]

"""


@dataclass(frozen=True)
class SetupCode:
    """Python that sets a session up, given `os`.

    `once` runs once in a process, `options` defines that name, and `arguments` follow the model.
    `wrapped` is what runs in place of `session`, and `wrapper` defines what that needs.
    """

    imports: Sequence[str]
    once: Sequence[str]
    options: Sequence[str]
    arguments: str
    wrapper: str = ""
    wrapped: str = "session"

    def script(self, model: str) -> str:
        """All that it takes to define `session` in an empty file."""
        session = f"session = onnxruntime.InferenceSession(\n    {model!r}, {self.arguments}\n)"
        wrapping = [self.wrapper, "", f"session = {self.wrapped}"] if self.wrapper else []
        return self._with_imports([*self.options, session, *wrapping])

    def in_stages(self, stages: Mapping[str, Stage], outputs: Sequence[str]) -> str:
        """The same for a model in several files, each of which runs on the CPU or as this says."""
        libraries = [line for line in self.options if "register_custom_ops_library" in line]
        cpu = [*_ON_THE_CPU, *(line.replace("options.", "plain.", 1) for line in libraries)]
        loads = []
        for file, stage in stages.items():
            session = f"onnxruntime.InferenceSession({file!r}, {_CPU_ARGUMENTS if stage.on_cpu else self.arguments})"
            if not stage.on_cpu:
                session = self.wrapped.replace("session", session, 1)
            loads.append(f"    ({session}, {stage.only_if!a}),")
        kept = [name for stage in stages.values() for name in _beyond_numpy(stage.graph)]
        helper = _THROUGH_ORT_VALUES.format(kept=kept) if kept else ""
        run = "run_stage(stage, " if kept else "stage.run(None, "
        wrapping = [self.wrapper, ""] if self.wrapper else []
        running = _STAGES.format(helper=helper, run=run, outputs=list(outputs))
        return self._with_imports([*self.options, *cpu, *wrapping, "stages = [", *loads, "]", running])

    def _with_imports(self, lines: Sequence[str]) -> str:
        text = "\n".join([*self.imports, *self.once, "", *lines])
        return "import os\n" * ("os." in text) + text


def _beyond_numpy(graph: Graph) -> list[str]:
    """The outputs of a type such as bfloat16 or float8."""
    plain = (TensorProto.UNDEFINED, TensorProto.STRING, *DTYPES)
    return [name for name in graph.outputs if graph.declared[name].type.tensor_type.elem_type not in plain]


def named_unlike(file: str, *users: str) -> str:
    """The name for a file of ours, which the user will put beside these. Some file systems ignore case."""
    taken = {name.lower() for name in users}
    while file in taken:
        file = f"{file.removesuffix('.onnx')}-new.onnx"
    return file


@dataclass(frozen=True)
class PageSetup:
    """A page loads a `script` of the release, and a bundler imports the `module`. `options` are the session's.

    `webgpu` goes into `ort.env.webgpu`.
    """

    script: str
    module: str
    options: Mapping[str, Any]
    webgpu: Mapping[str, str]

    @property
    def settings_of_webgpu(self) -> list[str]:
        return [f"ort.env.webgpu.{key} = {json.dumps(value)};" for key, value in self.webgpu.items()]

    def javascript(self, model: str) -> str:
        lines = [
            f'import * as ort from "{self.module}"; // or the script {self.script}',
            "",
            *self.settings_of_webgpu,
            f"const session = await ort.InferenceSession.create({json.dumps(model)}, {{",
            "  // Keep your other options, such as externalData.",
            *(f"  {key}: {json.dumps(value)}," for key, value in self.options.items()),
            "});",
        ]
        return "\n".join(lines)
