"""onnxruntime-web in a tab, whose runtime is replaced wherever it may have kept something."""

import contextlib
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.protos import walk
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import self_contained, stored_model, weight_files
from bisect_ort.notes import Note
from bisect_ort.targets import optimizers
from bisect_ort.targets.failure import Failure, Phase
from bisect_ort.targets.pasted import PageSetup
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Capabilities, Precision, Runner, Settings, Variant
from bisect_ort.targets.web import options
from bisect_ort.targets.web.browsers import UNSAFE, end
from bisect_ort.targets.web.facts import runtime_of
from bisect_ort.targets.web.npm import PACKAGE, NpmRelease
from bisect_ort.targets.web.replies import failure_in, placement_in, plain
from bisect_ort.targets.web.tab import NoAnswer, Output, Reply, Tab, TabGone
from bisect_ort.tensors.store import Feed, Tensor, Value, describe, type_name

_NAMES = "FLOAT16 FLOAT DOUBLE BOOL STRING INT4 INT8 INT16 INT32 INT64 UINT4 UINT8 UINT16 UINT32 UINT64"
_TYPES = {type_name(number): number for number in map(TensorProto.DataType.Value, _NAMES.split())}
_EXTERNAL_DATA_SINCE = 18
# For what the page does itself, without the runtime.
_PAGE_SECONDS = 30
_ON_SOFTWARE = "The browser computed on a software device, not on a GPU. To test yours, use browser=manual."
_ONLY_UNSAFE = (
    "The browser had an adapter only with {flag}, which can switch on kernels that a stock browser lacks. "
    "To test yours, use browser=manual."
)
_GO_ON = "The same command goes on from here."


class WebRunner(Runner):
    """A tab that the user has opened can't be replaced. One of our own browser can."""

    def __init__(self, release: NpmRelease, tab: Tab, settings: Settings, timeout: float) -> None:
        self._release, self._timeout, self._place, self._facts = release, timeout, tab.place, tab.facts
        self._browser, self._store = tab.place.browser, tab.place.store
        self._tab: Tab | None = tab
        self.runtime = runtime_of(release, settings, tab)
        if self._browser and settings.options["backend"] == "webgpu":
            if tab.facts.is_software:
                self.notes = (Note(_ON_SOFTWARE),)
            elif self._browser.is_unsafe:
                self.notes = (Note(_ONLY_UNSAFE, flag=UNSAFE),)
        self._precision: Precision = "float32"
        self._placement: Mapping[str, str] | None = None
        self._lines: list[str] = []
        # With graph capture, what the first run of each stage was fed.
        self._captured: dict[int, dict[str, str]] = {}
        self._captures = False
        # What is loaded, and whether the runtime has thrown since, after which it may hang or fail at anything.
        self._loaded: list[tuple[Path, Settings]] = []
        self._is_broken = False
        # The WebGPU shading language allows Sin and Cos an error of 5e-4.
        self.capabilities = Capabilities(
            timing=False, several_models=True, releases=self._browser is not None, approximated=("Sin", "Cos")
        )

    def computes_in(self, precision: Precision) -> None:
        self._precision = precision

    def precision(self, settings: Settings) -> Precision:
        return "float32" if settings.options["backend"] == "wasm" else self._precision

    def load(self, model: Path, settings: Settings) -> Failure | None:
        setup, backend = self.page_setup(settings), settings.options["backend"]
        if self._tab is None:
            self._open_again()
        proto, files = self._files_of(model, inline=backend == "webgl" or self._release.minor < _EXTERNAL_DATA_SINCE)
        nodes = [node.name for node in walk(proto.graph.node)]
        numbered = {str(number): path for number, path in enumerate(files.values())}
        weights = list(zip(files, numbered, strict=True))[1:]
        arguments = {
            "script": setup.script,
            "options": setup.options,
            "webgpu": setup.webgpu,
            "model": "0",
            "weights": weights,
        }
        self._captures, self._captured, self._placement = options.captures_graph(settings), {}, None
        reply = self._call("load", numbered, nodes=len(nodes), **arguments)
        if isinstance(reply, Failure):
            return reply
        self._loaded.append((model, settings))
        self._lines = plain(reply.log)
        ours = self.runtime.provider
        placed = placement_in(reply.log, nodes) or {}
        self._placement = {
            name: CPU.name if provider == CPU.name and ours != "wasm" else ours for name, provider in placed.items()
        } or None
        return None

    def load_stage(self, model: Path, settings: Settings, on_cpu: bool) -> Failure | None:
        return self.load(model, settings)

    def run(self, feed: Feed) -> Feed | Failure:
        return self.run_stage(0, feed)

    def run_stage(self, number: int, feed: Feed) -> Feed | Failure:
        if self._is_broken:
            loaded = self._loaded
            self.restart()
            if failure := next(filter(None, (self.load(*each) for each in loaded)), None):
                return failure
        tensors = {name: _tensor(name, value) for name, value in feed.items() if value is not None}
        self._check_shapes(number, tensors)
        inputs = [
            {"name": name, "type": type_name(tensor.type), "dims": tensor.shape, "file": tensor.file}
            for name, tensor in tensors.items()
        ]
        files = {tensor.file: self._store.folder / tensor.file for tensor in tensors.values()}
        reply = self._call("run", files, number=number, inputs=inputs)
        return reply if isinstance(reply, Failure) else {each.name: self._stored(each) for each in reply.outputs}

    def unload(self) -> Mapping[str, str] | None:
        """The runtime goes with its session: its shader cache would outlive that, and some errors break it."""
        self.restart()
        return self._placement

    def restart(self) -> None:
        self._loaded, self._is_broken = [], False
        if self._tab:
            self._exchange("run", "reset", _PAGE_SECONDS)

    def close(self) -> None:
        tab, self._tab = self._tab, None
        if tab:
            tab.close()

    def optimizers(self, model: Path, settings: Settings) -> tuple[str, ...]:
        self._lines = []
        self.load(model, settings)
        self.unload()
        return optimizers.names(self._lines)

    def variants(self, settings: Settings, nodes: Mapping[str, str]) -> tuple[Variant, ...]:
        return tuple(options.variants(settings, self._release)) if nodes else ()

    def page_setup(self, settings: Settings) -> PageSetup:
        return options.page_setup(settings, self._release)

    def run_script(self, script: Path, seconds: float) -> int | None:
        """The script serves its page, and prints that address as its last word before it waits."""
        if self._browser is None:
            return None
        command = [sys.executable, str(script), str(self._release.folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            assert server.stdout
            with contextlib.ExitStack() as cleanup, contextlib.suppress(subprocess.TimeoutExpired):
                cleanup.callback(server.kill)
                for url in server.stdout.readline().split()[-1:]:
                    cleanup.callback(end, self._browser.open(url.decode(), self._place.log))
                server.communicate(timeout=seconds)
                return server.returncode
        return None

    def _open_again(self) -> None:
        if self._browser is None:
            raise ConnectionLost(f"The tab has gone. {_GO_ON}")
        self._tab = Tab(self._place)
        if self._tab.facts != self._facts:
            raise ConnectionLost(f"The browser came back with another adapter. {_GO_ON}")

    def _files_of(self, model: Path, inline: bool) -> tuple[ModelProto, dict[str, Path]]:
        """The model's file first, and then its weights by the locations that it names."""
        store = self._store
        if inline:
            proto = self_contained(stored_model(model, store), store)
            return proto, {"": store.folder / store.put_bytes(proto.SerializeToString(), ".onnx")}
        if model.parent == store.folder:
            proto = stored_model(model, store)
            return proto, {"": model, **{name: store.folder / name for name in weight_files(proto)}}
        file = read_model(model)
        return file.proto, {"": model, **file.weights}

    def _check_shapes(self, stage: int, tensors: Mapping[str, Tensor]) -> None:
        shapes = {name: describe(tensor) for name, tensor in tensors.items()}
        if self._captures and shapes != self._captured.setdefault(stage, shapes):
            raise BisectError(
                f"With {options.CAPTURE}, all runs must have inputs of the same shapes. Give such inputs."
            )

    def _stored(self, output: Output) -> Tensor:
        if output.type == "string":
            return self._store.put(np.array(output.strings, object).reshape(output.dims))
        return Tensor(output.file, _TYPES[output.type], output.dims)

    def _call(self, phase: Phase, files: Mapping[str, Path], **arguments: Any) -> Reply | Failure:
        reply = self._exchange(phase, phase, self._timeout, files, **arguments)
        if isinstance(reply, Failure):
            return reply
        failure = failure_in(reply, phase, self._facts)
        if failure:
            self._is_broken = reply.error is not None or reply.threw_number
            with self._place.log.open("a", encoding="utf-8", errors="replace") as log:
                print(reply.error or failure.message, *reply.gpu_errors, sep="\n", file=log)
        if failure and failure.kind == "crash" and self._browser:
            # A browser stops offering a device that it has lost a few times.
            self.close()
        return failure or reply

    def _exchange(
        self, phase: Phase, call: str, seconds: float, files: Mapping[str, Path] | None = None, **arguments: Any
    ) -> Reply | Failure:
        """Our own browser is replaced after a crash or a hang. The user's tab can only replace its runtime."""
        tab = self._tab
        try:
            if tab is None:
                raise TabGone(was_closed=False)
            return tab.call(call, seconds, files, **arguments)
        except TabGone as gone:
            self.close()
            if gone.was_closed:
                raise ConnectionLost(f"The tab was closed or reloaded. {_GO_ON}") from None
            if self._browser is None:
                raise ConnectionLost(f"The tab crashed, or lost its connection. {_GO_ON}") from None
            return Failure("crash", phase, "the browser's tab died")
        except NoAnswer:
            if self._browser:
                self.close()
            elif call != phase:
                raise ConnectionLost(f"The page stopped answering. Keep its tab in front. {_GO_ON}") from None
            else:
                self.restart()
            return Failure("hang", phase, f"no answer in {seconds:g} s")


def _tensor(name: str, value: Value) -> Tensor:
    if not isinstance(value, Tensor) or type_name(value.type) not in _TYPES:
        raise BisectError(f"{PACKAGE} takes no {describe(value)} as an input, which {name} is.")
    return value
