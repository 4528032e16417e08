"""A repro in the making, and the two edits that passes are built from."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from onnx import ModelProto, TensorProto, TypeProto

from bisect_ort.graph.contents import Contents
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.weights import array_of, initializer
from bisect_ort.probe import Problem
from bisect_ort.repro.formula import Formula
from bisect_ort.repro.input_roles import InputRole, roles_in
from bisect_ort.tensors.store import Array, Store, Tensor

# How synthetic values came about. Ranks keep nothing of a tensor but its order and signs.
Synthesis: TypeAlias = Formula | Literal["ranks"]
Made: TypeAlias = tuple[Array, Synthesis | None]


@dataclass(frozen=True)
class HeldTensor:
    """A constant, or an input in one `run`."""

    name: str
    tensor: Tensor
    role: InputRole
    run: int | None = None


@dataclass(frozen=True)
class TestCase:
    """`origins` lists every synthetic tensor. `anonymous` is true once the user's names are gone."""

    problem: Problem
    store: Store
    origins: Mapping[Tensor, Synthesis] = field(default_factory=dict)
    anonymous: bool = False

    @cached_property
    def slots(self) -> list[HeldTensor]:
        model = self.problem.graph.proto
        roles = roles_in(model)
        fed = [
            HeldTensor(name, value, roles.get(name, "data"), run)
            for run, feed in self.problem.runs.items()
            for name, value in feed.items()
            if isinstance(value, Tensor)
        ]
        return fed + [
            HeldTensor(name, self._stored(proto), roles.get(name, "data"))
            for name, proto in Contents(model).constants()
        ]

    @property
    def nbytes(self) -> int:
        return sum(slot.tensor.nbytes for slot in self.slots)

    @property
    def weight_bytes(self) -> int:
        return sum(slot.tensor.nbytes for slot in self.slots if slot.run is None)

    def model(self) -> ModelProto:
        """A copy to edit."""
        return deepcopy(self.problem.graph.proto)

    def with_model(self, model: ModelProto) -> "TestCase":
        return replace(self, problem=self.problem.of(Graph(model)))

    def with_tensors(self, make: Callable[[HeldTensor], Made | None]) -> "TestCase":
        """Replaces the tensors that `make` has another for. Declared sizes follow, and open ones stay open."""
        origins, new = dict(self.origins), {}
        for slot in self.slots:
            if made := make(slot):
                tensor = new[slot.run, slot.name] = self.store.put(made[0])
                if made[1]:
                    origins[tensor] = made[1]
        model = self.model()
        for name, proto in Contents(model).constants():
            if (None, name) in new:
                _set_values(proto, initializer(self.store, new[None, name], proto.name))
        shapes = {name: tensor.shape for (_, name), tensor in new.items()}
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
                if dim.HasField("dim_value"):
                    dim.dim_value = size
        runs = {
            run: {name: new.get((run, name), value) for name, value in feed.items()}
            for run, feed in self.problem.runs.items()
        }
        return replace(self, problem=self.problem.of(Graph(model), runs), origins=origins)

    def _stored(self, proto: TensorProto) -> Tensor:
        if proto.data_location == TensorProto.EXTERNAL:
            return Tensor(proto.external_data[0].value, proto.data_type, tuple(proto.dims))
        return self.store.put(array_of(proto, self.store))


def _set_values(proto: TensorProto, new: TensorProto) -> None:
    """A tiny tensor that the user keeps in external data stays marked as such."""
    if proto.raw_data and new.raw_data:
        new.external_data.extend(proto.external_data)
    proto.CopyFrom(new)


def open_sizes(declared: TypeProto) -> None:
    for dim in declared.tensor_type.shape.dim:
        dim.Clear()
