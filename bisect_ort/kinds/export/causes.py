"""The usual mistakes of an export. One is named only if undoing it makes the two sides agree."""

import math
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice, pairwise, product

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import patched
from bisect_ort.graph.protos import keep_only, schema_of
from bisect_ort.graph.weights import array_in, initializer
from bisect_ort.kinds.export.opsets import CHANGED_AT, with_newer_meaning
from bisect_ort.kinds.export.pairing import Parting
from bisect_ort.notes import Note, Values
from bisect_ort.probe import CutResult, Outcome
from bisect_ort.targets.pytorch import Forward, TorchRunner
from bisect_ort.tensors.store import Array, Feed, Tensor, tensors_in

_MOST_TRIES, _MOST_CONDITIONS = 40, 8
_LONGEST_LIST_OF_SIZES = 8
# Of its largest value: how far another order of the arithmetic may move a folded weight.
_ROUNDING_OF_A_FOLD = 1e-5


@dataclass(frozen=True)
class Cause:
    """`nodes` are those that had to change."""

    note: Note
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Causes:
    """`feed` is the whole model's, in the run of the `cut`."""

    torch: TorchRunner
    parting: Parting
    cut: CutResult
    feed: Feed

    def first(self) -> Cause | None:
        for patches in (self._weights(), self._folds(), self._sizes(), self._attributes()):
            cause = self._that_cures(patches)
            if cause:
                return cause
        note = self._mode() or self._branch()
        return Cause(note) if note else None

    def old_opset(self) -> Cause | None:
        return self._that_cures(self._opsets())

    def _that_cures(self, patches: Iterator[tuple[Cause, Graph]]) -> Cause | None:
        for cause, graph in islice(patches, _MOST_TRIES):
            problem = self.cut.problem.with_suspect(graph=graph)
            if not self.cut.traced.oracle.observe(problem, expected=self.cut.seen.reference).symptoms:
                return cause
        return None

    def _weights(self) -> Iterator[tuple[Cause, Graph]]:
        """An exporter may rename and transpose a weight, so each is held against the nearest of its shape."""
        store, changed, names = self.cut.traced.store, {}, []
        forms = []
        for key, tensor in self.torch.weights(self.parting.call[0]).items():
            if isinstance(tensor, Tensor):
                forms += [(key, store.get(tensor)), (key, store.get(tensor).T)]
        for name, array in self._constants().items():
            alike = [(key, form) for key, form in forms if form.shape == array.shape]
            if not alike or array.dtype.kind != "f":
                continue
            key, form = min(alike, key=lambda each: (each[0] != name, np.abs(each[1] - array).mean()))
            if not np.array_equal(form, array):
                changed[name] = form.astype(array.dtype)
                names.append(key)
        if changed:
            sentence = "The file holds other weights than the module: with its {names}, these nodes are right."
            note = Note(sentence, names=", ".join(dict.fromkeys(names[:4])))
            yield Cause(note, self._readers(changed)), self._with_constants(changed)

    def _folds(self) -> Iterator[tuple[Cause, Graph]]:
        """An exporter folds a batch norm into the layer before it, so that the file has the weights of neither."""
        sentence = (
            "{node} has a wrong {parts}: with {norm} folded into {layer} anew, these nodes are right. Export with "
            "optimize=False, or do_constant_folding=False for TorchScript, which keeps the two apart. "
            "If that differs too, the exported module had other weights."
        )
        for layer, norm in self.parting.chained:
            folded = self.torch.folded(layer, norm)
            for node in self.cut.problem.graph.nodes.values():
                wrong = self._unlike(node, folded)
                if wrong:
                    note = Note(sentence, node=node.name, parts=" and ".join(wrong), norm=norm, layer=layer)
                    yield Cause(note, (node.name,)), self._with_constants(dict(wrong.values()))

    def _unlike(self, node: NodeProto, folded: Feed) -> dict[str, tuple[str, Array]]:
        """Of a layer's weight and bias, those that are not the `folded` ones: each with its name and right values."""
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
            return {}
        store, wrong = self.cut.traced.store, {}
        for part, name in zip(("weight", "bias"), node.input[1:], strict=False):
            held, tensor = array_in(self.cut.problem.graph, {}, store, name), folded.get(part)
            if held is None or not isinstance(tensor, Tensor) or tensor.shape != held.shape:
                return {}
            right = store.get(tensor).astype(held.dtype)
            if not np.allclose(held, right, rtol=0, atol=_ROUNDING_OF_A_FOLD * np.abs(right).max()):
                wrong[part] = name, right
        return wrong

    def _opsets(self) -> Iterator[tuple[Cause, Graph]]:
        graph = self.cut.problem.graph
        sentence = (
            "{operator} means something else at opset {old} than from {new} on: with the newer meaning for {node}, "
            "these nodes are right. Export with opset_version={new} or later."
        )
        for name, node in graph.nodes.items():
            for newer in with_newer_meaning(graph, node):
                note = Note(sentence, operator=node.op_type, old=graph.opset, new=CHANGED_AT[node.op_type], node=name)
                yield Cause(note, (name,)), newer

    def _sizes(self) -> Iterator[tuple[Cause, Graph]]:
        """Each whole number in the constants gives way to each size of the input."""
        small = {name: array for name, array in self._constants().items() if array.size <= _LONGEST_LIST_OF_SIZES}
        frozen, actual = set[int](), set[int]()
        for array in small.values():
            frozen.update(int(size) for size in array.flat if 1 <= size < 2**31 and size % 1 == 0)
        for tensor in tensors_in(tuple(self.parting.given.values())):
            actual.update(tensor.shape)
            # A view may join neighbouring axes.
            actual.update(map(math.prod, pairwise(tensor.shape)))
        sentence = (
            "A size was frozen by tracing: the file has {old} where this input has {new}, and with that these "
            "nodes are right. Compute it from the tensor's shape, without int() or len(), and export it as dynamic."
        )
        for old, new in product(sorted(frozen, reverse=True), sorted(actual)):
            if old != new:
                changed = {name: np.where(each == old, new, each).astype(each.dtype) for name, each in small.items()}
                readers = self._readers(name for name, each in small.items() if old in each)
                yield Cause(Note(sentence, old=old, new=new), readers), self._with_constants(changed)

    def _attributes(self) -> Iterator[tuple[Cause, Graph]]:
        graph = self.cut.problem.graph
        for node in graph.nodes.values():
            if node.op_type == "Dropout" and len(node.input) > 2:
                plain = NodeProto(name=node.name, op_type=node.op_type, input=node.input[:1], output=node.output)
                yield Cause(self._in_mode(is_training=True), (node.name,)), patched(graph, {node.name: [plain]})
            for name, value in self._other_attributes(node):
                other = deepcopy(node)
                keep_only(other.attribute, [each for each in node.attribute if each.name != name])
                other.attribute.append(helper.make_attribute(name, value))
                sentence = "The exporter wrote a wrong attribute: with {name}={value} on {node}, these nodes are right."
                note = Note(sentence, name=name, value=Values(value), node=node.name)
                yield Cause(note, (node.name,)), patched(graph, {node.name: [other]})

    def _other_attributes(self, node: NodeProto) -> Iterator[tuple[str, int | float | str]]:
        """The module's own numbers, and the values that the operator's text names."""
        schema = schema_of(node, self.cut.problem.graph.opset)
        numbers = self.torch.modules[self.parting.call[0]].numbers
        if node.domain or node.op_type in ("Cast", "Shape") or schema is None:
            return
        for name, formal in schema.attributes.items():
            # Training has a test of its own.
            if name == "training_mode":
                continue
            written = next((each for each in node.attribute if each.name == name), formal.default_value)
            choices: dict[int, list[int | float | str]] = {
                AttributeProto.INT: [0, 1, -1, 2] if name == "axis" else [0, 1],
                AttributeProto.FLOAT: [number for number in numbers if isinstance(number, float)],
                AttributeProto.STRING: re.findall(r"[\"'`]([a-z_]+)[\"'`]", formal.description),
            }
            for value in dict.fromkeys(choices.get(written.type, [])):
                as_stored = helper.get_attribute_value(helper.make_attribute(name, value))
                if as_stored != helper.get_attribute_value(written):
                    yield name, value

    def _mode(self) -> Note | None:
        module = self.parting.call[0]
        switched = self.torch.experiment(self.feed, self.parting.results.values(), module)
        return self._in_mode(not self.torch.modules[module].is_training) if self._is_as_exported(switched) else None

    def _in_mode(self, is_training: bool) -> Note:
        if is_training:
            return Note("It was exported in training mode. Call .eval() on the model before you export it.")
        return Note("Your module is in training mode, and the export is not. Return it with .eval().")

    def _branch(self) -> Note | None:
        def with_other_way_at(branch: int) -> Forward | None:
            return self.torch.experiment(self.feed, self.parting.results.values(), self.parting.call[0], branch)

        as_traced = with_other_way_at(-1)
        if self._is_as_exported(as_traced):
            return Note("Its forward computes something else while it is traced, as torch.jit.trace shows.")
        for branch, line in enumerate(as_traced.conditions[:_MOST_CONDITIONS] if as_traced else ()):
            if self._is_as_exported(with_other_way_at(branch)):
                sentence = (
                    "A branch was frozen by tracing: PyTorch gives the export's values if it takes the other way at "
                    "{line}. Write it with torch.where or torch.cond."
                )
                return Note(sentence, line=line)
        return None

    def _is_as_exported(self, forward: Forward | None) -> bool:
        (run,), seen = self.cut.spec.runs, self.cut.seen
        if forward is None or run not in seen.suspect.outputs:
            return False
        values = {name: forward.tensors.get(key) for name, key in self.parting.results.items()}
        return not self.cut.traced.oracle.compare(Outcome(None, {run: values}), seen.suspect, seen.criterion).symptoms

    def _readers(self, constants: Iterable[str]) -> tuple[str, ...]:
        readers = self.cut.problem.graph.readers
        return tuple(node for name in constants for node in readers.get(name, ()))

    def _constants(self) -> dict[str, Array]:
        """Those that hold floats or signed integers."""
        graph, arrays = self.cut.problem.graph, {}
        for name in sorted(graph.constants):
            array = array_in(graph, {}, self.cut.traced.store, name)
            if array is not None and array.dtype.kind in "fi":
                arrays[name] = array
        return arrays

    def _with_constants(self, arrays: dict[str, Array]) -> Graph:
        graph, store = self.cut.problem.graph, self.cut.traced.store
        constants = [initializer(store, store.put(array), name) for name, array in arrays.items()]
        # What the file says of its shapes was frozen along with the sizes.
        outputs = [helper.make_empty_tensor_value_info(name) for name in graph.outputs]
        changed = graph.rebuilt(list(graph.nodes.values()), graph.declared_inputs, outputs, constants).proto
        del changed.graph.value_info[:]
        return Graph(changed)
