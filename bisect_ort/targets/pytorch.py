"""A PyTorch module as the reference. It computes the whole model, and no cut of it."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from onnx import GraphProto

from bisect_ort.errors import BisectError
from bisect_ort.graph.graph import Graph
from bisect_ort.notes import Note, Quoted
from bisect_ort.targets.process import START_SECONDS, CallError, Worker, WorkerDied, WorkerHung, feed_from_wire
from bisect_ort.targets.target import Capabilities, Runner, Runtime, Settings
from bisect_ort.tensors.inputs.slots import Slot, input_slots, main_slots
from bisect_ort.tensors.store import Feed, Tensor, Value, type_name

TORCH, TRANSFORMERS = "torch", "transformers"
# A module's qualified name, and how often it was called before.
Call: TypeAlias = tuple[str, int]


@dataclass(frozen=True)
class Module:
    """`source` is the line of its `forward`, and `numbers` are those among its attributes."""

    type: str
    source: str | None
    is_training: bool
    numbers: tuple[int | float, ...]


@dataclass(frozen=True)
class Crossing:
    """The tensors that enter or leave the last call of the `stack`. Their keys are the same in every run."""

    stack: tuple[Call, ...]
    side: Literal["input", "output"]
    tensors: Mapping[str, Tensor]

    @property
    def makers(self) -> tuple[Call, ...]:
        """The calls in which a tensor that is new here was computed, the innermost last."""
        return self.stack if self.side == "output" else self.stack[:-1]


@dataclass(frozen=True)
class Forward:
    """One call of the root module. `conditions` are the lines that an experiment saw decide on a tensor or a size."""

    outputs: Mapping[str, Tensor]
    crossings: tuple[Crossing, ...]
    conditions: tuple[str, ...]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {key: tensor for crossing in self.crossings for key, tensor in crossing.tensors.items()}


def edges_of(graph: GraphProto) -> str:
    """What the worker for `transformers` chooses a class by, as JSON."""
    outputs = {value.name: Slot(value.name, value.type) for value in graph.output}
    edges = {
        "inputs": [slot.name for slot in main_slots(input_slots(graph).values())],
        "outputs": {name: slot.element_type and type_name(slot.element_type) for name, slot in outputs.items()},
        "logits": (outputs["logits"].axes or ()) if "logits" in outputs else (),
    }
    return json.dumps(edges)


class TorchRunner(Runner):
    capabilities = Capabilities(levels=False, placement=False, timing=False, releases=False, cuts=False)

    def __init__(self, start: Callable[[], Worker], worker: Worker, place: str, timeout: float) -> None:
        self._start, self._timeout = start, timeout
        self._worker: Worker | None = worker
        self._recalled: dict[str, Feed] = {}
        self._answer: Feed | None = None
        self._is_of_transformers = place.startswith(f"{TRANSFORMERS}@")
        try:
            facts = self._call("describe", START_SECONDS)
        except CallError as error:
            advice = "The function must take no arguments, and return the torch.nn.Module that was exported."
            if self._is_of_transformers:
                advice = "Name the model or folder that was exported, or load it with torch@FILE.py:FUNCTION."
            if error.type == "ModuleNotFoundError":
                advice = "Name the interpreter in which you export with --reference-python."
            raise BisectError(f"{place} gave no module: {error.type}: {str(error).rstrip('.')}. {advice}") from None
        self.runtime = Runtime(provider="PyTorch", label="PyTorch", package=TORCH, **facts["runtime"])
        self.modules = msgspec.convert(facts["modules"], dict[str, Module])
        self._parameters: list[str] = facts["parameters"]
        if facts["is_training"]:
            self.notes += (Note("The module is in training mode. Return it with .eval(), unless you mean that."),)

    def stand_for(self, graph: Graph) -> None:
        """The module gets this model's inputs, and its results take the names of the outputs."""
        self._inputs, self._outputs = graph.inputs, graph.outputs

    def recalling(self, values: Feed) -> Settings:
        """With these settings, any model gives `values`: what PyTorch computed in the place of a cut."""
        self._recalled[repr(values)] = values
        return Settings("disable", {"values": repr(values)})

    def load(self, model: Path, settings: Settings) -> None:
        self._answer = self._recalled.get(settings.options.get("values", ""))

    def run(self, feed: Feed) -> Feed:
        return self._answer or self._as_outputs(self.forward(feed, wanted=()).outputs)

    def unload(self) -> None:
        self._answer = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def forward(self, feed: Feed, wanted: Collection[str] | None = None) -> Forward:
        """With the `wanted` tensors of its submodules, or all."""
        try:
            return self._forward(feed, wanted, None, None)
        except CallError as error:
            if self._is_of_transformers:
                raise BisectError(
                    f"transformers fails on these inputs: {error.type}: {str(error).rstrip('.')}. Check that the "
                    "reference names the model that was exported, or wrap it yourself with torch@FILE.py:FUNCTION."
                ) from None
            raise BisectError(
                f"PyTorch fails on these inputs: {error.type}: {str(error).rstrip('.')}. The module gets "
                f"{', '.join(self._inputs)}, and its forward takes {', '.join(self._parameters)}. "
                "An input goes to the parameter of its name, and else by position. "
                "If those don't correspond, return a module that wraps it."
            ) from None

    def experiment(self, feed: Feed, wanted: Collection[str], within: str, branch: int | None = None) -> Forward | None:
        """A module takes the other way at one of its conditions, or else changes its mode. None if that fails."""
        try:
            return self._forward(feed, wanted, within, branch)
        except CallError:
            return None

    def weights(self, module: str) -> Feed:
        return feed_from_wire(self._call("weights", self._timeout, module=module))

    def folded(self, layer: str, norm: str) -> Feed:
        """The `weight` and the `bias` of the two as one layer. Empty unless they are a layer and a batch norm."""
        try:
            return feed_from_wire(self._call("folded", self._timeout, layer=layer, norm=norm))
        except CallError:
            return {}

    def inside(self, feed: Feed, call: Call) -> set[Value]:
        """The results of the functions that this call runs itself. Empty if they can't be had."""
        inputs = {name: feed[name] for name in self._inputs}
        try:
            return set(feed_from_wire(self._call("inside", self._timeout, inputs=inputs, call=call)).values())
        except CallError:
            return set()

    def _forward(self, feed: Feed, wanted: Collection[str] | None, within: str | None, branch: int | None) -> Forward:
        inputs = {name: feed[name] for name in self._inputs}
        keys = None if wanted is None else list(wanted)
        reply = self._call("run", self._timeout, inputs=inputs, wanted=keys, within=within, branch=branch)
        return msgspec.convert(reply, Forward)

    def _as_outputs(self, results: Feed) -> Feed:
        """By name if the module names them all, and else by position."""
        if results.keys() >= set(self._outputs):
            return {name: results[name] for name in self._outputs}
        if len(results) != len(self._outputs):
            raise BisectError(
                f"The module returns {len(results)} tensors, and the model has {len(self._outputs)} outputs: "
                f"{', '.join(self._outputs)}. Return a module that gives just those, in that order."
            )
        return dict(zip(self._outputs, results.values(), strict=True))

    def _call(self, name: str, timeout: float, **arguments: Any) -> Any:
        worker = self._worker = self._worker or self._start()
        try:
            return worker.call(name, timeout, **arguments)
        except (WorkerDied, WorkerHung) as error:
            cause = ". ".join([str(error), *worker.logged()[-1:]]).rstrip(". ")
            self.close()
            advice = "Raise --timeout." if isinstance(error, WorkerHung) else "Check that your file runs by itself."
            sentence = "PyTorch gave no result: {cause}. {advice}"
            raise BisectError(Note(sentence, cause=Quoted(cause), advice=advice)) from None
