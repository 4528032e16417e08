"""The backend whose sessions are made by the lines that a user would paste."""

from __future__ import annotations

from typing import Any

import onnxruntime as ort

from . import ort_python, ort_values
from .ort_backend import CUDA, TENSORRT, FellBack


class Backend(ort_python.Backend):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.paths: dict[str, str] = {}
        self.defined: dict[str, Any] = {}

    def place(self, file: str, model: str) -> None:
        """The file that the lines call `file` is here. The working folder stays the user's, as other paths need."""
        self.paths[file] = model

    def paste(self, lines: str, provider: str, outputs: list[str]) -> None:
        if provider in (CUDA, TENSORRT):
            # A user's program has its own way to find NVIDIA's libraries.
            self._prepare(provider)
        for name, path in self.paths.items():
            lines = lines.replace(repr(name), repr(path))
        exec(lines, self.defined)
        self.session, self.provider, self.outputs = self.defined["session"], provider, outputs
        self.stages_of_lines = [stage for stage, _ in self.defined.get("stages", ())]
        self.on_provider = self._count_on_provider()
        if not self.on_provider:
            raise FellBack("The lines did not start the provider")

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        results = self._through_stages(feed) if self.stages_of_lines else super().run(feed)
        # After some errors, ONNX Runtime repeats the run on the CPU.
        if self._count_on_provider() < self.on_provider:
            raise FellBack("The lines left the provider")
        return results

    def _through_stages(self, feed: dict[str, Any]) -> dict[str, Any]:
        inputs = [each for stage in self.stages_of_lines for each in stage.get_inputs() if each.name in feed]
        beyond_numpy = {each.name: feed[each.name] for each in inputs if ort_values.beyond_numpy(each)}
        # Each owns the memory of its value.
        makers = {name: ort_values.maker(value, self.files) for name, value in beyond_numpy.items()}
        values = {name: maker.run_with_ort_values(["value"], {})[0] for name, maker in makers.items()}
        for name, value in feed.items():
            if value is not None and name not in values:
                values[name] = self.files.read(value)
        return dict(zip(self.outputs, map(self._write, self.session.run(None, values))))

    def _write(self, value: Any) -> Any:
        return ort_values.write(value, self.files) if isinstance(value, ort.OrtValue) else self.files.write(value)

    def _count_on_provider(self) -> int:
        return sum(self.provider in each.get_providers() for each in self.stages_of_lines or [self.session])
