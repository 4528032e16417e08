"""What differs from one kind of comparison to the next. Each kind is a folder of `kinds/`."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.method.events import Confirmed
from bisect_ort.method.partial import PartialResult
from bisect_ort.method.proof import SearchResult
from bisect_ort.notes import Note, Quoted
from bisect_ort.probe import LoadedModel, Oracle, Problem
from bisect_ort.result import Diagnosis
from bisect_ort.tensors.inputs.sizes import SIZES, Size


@dataclass(frozen=True)
class Wanted:
    """Of what follows the verdict. Files go into `out`, and none are written without one."""

    out: Path | None
    quick: bool
    private: bool


class Kind(ABC):
    """It is chosen once for a job. The methods stand in the order in which they are called."""

    # For the user, on how the models were set up.
    notes: tuple[Note, ...] = ()
    # Of generated inputs.
    sizes: tuple[Size, ...] = SIZES

    def __init__(self, original: LoadedModel) -> None:
        self.original = original

    @property
    def of_suspect(self) -> LoadedModel:
        """The model that the suspect runs."""
        return self.original

    def problem(self, one_model: Problem) -> Problem:
        """What is compared, given the `original` on both targets."""
        return one_model

    def prepare(self, oracle: Oracle, confirmed: Confirmed) -> Confirmed:
        """The comparison in the form that is searched. Called only if it shows a symptom."""
        return confirmed

    @abstractmethod
    def search(self, oracle: Oracle, confirmed: Confirmed) -> SearchResult:
        """Finds candidates for the symptoms, and hands them to `prove` with a `Healer`."""

    def left_out(self, oracle: Oracle, confirmed: Confirmed) -> Note | None:
        """What the comparison could not look at, so that the model must not be said to agree."""
        return None

    @abstractmethod
    def follow_up(self, oracle: Oracle, partial: PartialResult, wanted: Wanted) -> None:
        """After any verdict: announces the findings as `Found`, and again with each explanation or workaround."""

    def describe(self, diagnosis: Diagnosis, oracle: Oracle, partial: PartialResult, out: Path | None) -> Diagnosis:
        """Adds what only this kind knows. It runs nothing, since the job may have been cut short."""
        return diagnosis


@contextlib.contextmanager
def optional_step(name: str, oracle: Oracle) -> Iterator[None]:
    """A step after the verdict must not lose it. A job that ran out of time or lost its connection can go on later."""
    try:
        yield
    except BisectError as error:
        if oracle.expired.is_set() or isinstance(error, ConnectionLost):
            raise
        oracle.warn("{step} was given up: {error}", step=name, error=Quoted(error))
