"""What must be known of a program to run a model with it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from onnx import ModelProto

from bisect_ort.targets.failure import Phase, without_colours
from bisect_ort.targets.programs.edges import Fitted
from bisect_ort.targets.target import Call, Precision
from bisect_ort.tensors.store import Array, Store

MODEL = "model.onnx"


@dataclass(frozen=True)
class Finished:
    """`exit` is a code, or the name of a signal."""

    exit: int | str
    stdout: str
    stderr: str
    files: Mapping[str, Path]

    @property
    def errors(self) -> list[str]:
        return [line.strip() for line in without_colours(self.stderr).splitlines() if line.strip()]


@dataclass(frozen=True)
class Flags:
    """A change of the user's flags that may avoid a fault."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class Dialect(ABC):
    """`name` stands before the @ of a target. `label` and `release` are known once the program has been identified."""

    name: ClassVar[str]
    # What to try when a tiny model does not run.
    advice: ClassVar[str]
    # It runs in the folder of its files, and makes file names of the model's names. Else the folder is an argument.
    inside: ClassVar[bool] = True
    results: ClassVar[str] = "*"
    # It refuses an output that has no type.
    typed_outputs: ClassVar[bool] = False
    # Each run builds an engine first.
    compiles: ClassVar[bool] = False
    # Flags that are set for each run, or that hold for one model only.
    reserved: ClassVar[tuple[str, ...]] = ()

    def __init__(self, store: Store) -> None:
        self.store = store
        self.label, self.release = self.name, ""

    @abstractmethod
    def identify(self, trial: Finished) -> None:
        """Sets `label` and `release` from a run that went well."""

    @abstractmethod
    def call(self, model: Fitted, earlier: Finished | None) -> Call:
        """It is asked again after a run, and run once more if what that `earlier` one printed changes the call."""

    @staticmethod
    @abstractmethod
    def read_outputs(files: Mapping[str, Path], stdout: str) -> dict[str, Array]:
        """From the files that a run left. Repros hold its source, so it uses only json, re and numpy."""

    @abstractmethod
    def cause(self, finished: Finished) -> tuple[Phase, str, Sequence[str]]:
        """Of a run that failed: how far it came, the fatal line if there is one, and the errors before that."""

    def precision(self, flags: Sequence[str]) -> Precision:
        return "float32"

    def variants(self, flags: Sequence[str]) -> Sequence[Flags]:
        return ()

    def flags_for(self, flags: Sequence[str], model: ModelProto, is_the_users: bool = False) -> Sequence[str]:
        """Without those that would spoil this model. For the user's own, that raises BisectError."""
        return flags
