"""The user's model through a converter, with some nodes left as they are."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.graph.noise import random_names
from bisect_ort.graph.read import read_model
from bisect_ort.graph.weights import file_of
from bisect_ort.kinds.rewrite.converter_lists import list_for, needs_symbolic_shapes
from bisect_ort.kinds.rewrite.two_models import with_fixed_values
from bisect_ort.probe import LoadedModel
from bisect_ort.probe.metric import held_back
from bisect_ort.targets.converter import Conversion, Converter, argument_of, lines_of
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Feed, Store

CONVERTED, NAMED = "converted.onnx", "named.onnx"
_LARGEST = 2e9


class Converting:
    """`original` has its random nodes, and so has each file that the converter makes."""

    def __init__(self, conversion: Conversion, original: LoadedModel, inputs: Inputs | None, store: Store) -> None:
        if original.size(store) > _LARGEST or original.source.functions:
            raise BisectError(
                "--convert takes a model of up to 2 GB without local functions. "
                "Convert this one yourself, and use --suspect-model."
            )
        self.conversion, self.original, self.store = conversion, original, store
        self._calibration = _calibration(inputs) if conversion == "int8-static" else []
        self.random_names = random_names(original.graph.proto)
        self.best_file, self._last_file = store.folder / f"best-{CONVERTED}", store.folder / CONVERTED
        self._made: dict[frozenset[str], LoadedModel] = {}
        # The list that the last file was made with.
        self._last: frozenset[str] | None = None
        self._converter = Converter(store.folder)

    def close(self) -> None:
        self._converter.close()

    @property
    def needs_names(self) -> bool:
        """A converter knows nodes by name, so a model whose nodes lack names of their own is handed over with ours."""
        return any(name != node.name for name, node in self.original.labels.items())

    def comparable(self, model: LoadedModel) -> LoadedModel:
        """With fixed values for its random nodes, and the names that the list needs."""
        if not self.random_names:
            return model
        return with_fixed_values(replace(model, source=model.graph.proto), self.random_names)

    def without(self, kept: Collection[str]) -> LoadedModel:
        """The converter's result."""
        key = frozenset(kept)
        if key not in self._made:
            self._convert(key)
            # The file stays only until the next is made.
            loaded = LoadedModel.of(replace(read_model(self._last_file), loadable=False), self.store)
            self._made[key] = self.comparable(replace(loaded, file=None))
        return self._made[key]

    def keep_as_best(self, kept: Collection[str]) -> None:
        if self._last != frozenset(kept):
            self._convert(frozenset(kept))
        self._last_file.replace(self.best_file)
        self._last = None

    def lines(self, kept: Collection[str], model: str, out: str) -> str:
        return lines_of(self.conversion, model, out, self._listed(kept), needs_symbolic_shapes(self.original.graph))

    def argument(self, kept: Collection[str]) -> str:
        return argument_of(self.conversion, self._listed(kept))

    def _convert(self, kept: frozenset[str]) -> None:
        # The lines would leave an earlier result alone, and choose another name.
        self._last_file.unlink(missing_ok=True)
        self._last = None
        lines = self.lines(kept, str(self._original_file.absolute()), str(self._last_file.absolute()))
        self._converter.run(lines, self._calibration)
        self._last = kept

    def _listed(self, kept: Collection[str]) -> list[str]:
        """Namesakes in other bodies stay too: in a merged decoder they are the same layer, with the same weight."""
        labels = self.original.labels
        in_bodies = {labels[node].name for node in kept if labels[node].scope} - {""}
        nodes = [node for node, label in labels.items() if node in kept or (label.scope and label.name in in_bodies)]
        return list_for(self.conversion, self.original.graph, {node: node for node in nodes})

    @cached_property
    def _original_file(self) -> Path:
        return file_of(self.original.graph, self.store)


def _calibration(inputs: Inputs | None) -> Sequence[Feed]:
    if inputs is None or inputs.links:
        raise BisectError("int8-static is calibrated on real samples that stand alone. Give them as --dataset.")
    hidden = held_back(len(inputs.samples))
    return [feed for run, feed in enumerate(inputs.feeds) if run not in hidden]
