"""The user's own function, which decides whether the outputs of a run agree."""

import contextlib
import inspect
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bisect_ort.errors import BisectError
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import Feed, Store, Tensor, Value

# It gets the reference's outputs and the suspect's, by name. A third parameter gets the inputs.
JudgeFunction: TypeAlias = Callable[..., object]


@dataclass(frozen=True)
class Judge:
    """`feeds` are the inputs of each run."""

    function: JudgeFunction
    feeds: Mapping[int, Feed] = field(default_factory=dict)
    # Where the first side is a suspect too, the function may refuse it, as for a NaN. Then the limits decide.
    has_reference: bool = True

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function")

    def overrule(
        self, store: Store, run: int, want: Feed, got: Feed, found: Mapping[str, Difference]
    ) -> dict[str, Difference]:
        """It rules on the run as a whole. The outputs that differ the most plainly bear a refusal."""
        # It is written for outputs of the right shape, and may broadcast or raise on others.
        if any(difference.mismatch == "shape" for difference in found.values()):
            return dict(found)
        wrong: list[str] = []
        if not self._accepts(store, run, want, got):
            if not self._accepts(store, run, want, want):
                if not self.has_reference:
                    return dict(found)
                raise BisectError(f"The judge {self.name} refuses the reference's own outputs. It must accept those.")
            beyond_limit = [name for name in found if not found[name].agrees]
            wrong = beyond_limit or [name for name in found if want[name] != got[name]]
        return {name: replace(difference, agrees=name not in wrong) for name, difference in found.items()}

    def _accepts(self, store: Store, run: int, want: Feed, got: Feed) -> bool:
        reference = {name: as_numpy(store, want[name]) for name in got}
        suspect = {name: as_numpy(store, got[name]) for name in got}
        arguments = [reference, suspect]
        if needs_more_than(self.function, 2):
            arguments.append({name: as_numpy(store, value) for name, value in self.feeds[run].items()})
        with users_code(f"The judge {self.name}"):
            answer = self.function(*arguments)
        if not isinstance(answer, bool | np.bool_):
            raise BisectError(f"The judge {self.name} returned {type(answer).__name__}. It must return True or False.")
        return bool(answer)


def needs_more_than(function: Callable[..., object], arguments: int) -> bool:
    """A parameter with a default is the function's own matter."""
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return True
    except ValueError:
        # Some built-in functions have no signature.
        return False
    return False


def load_function(flag: str, place: str, parameters: str) -> Callable[..., object]:
    file, _, name = place.rpartition(":")
    if not (name.isidentifier() and Path(file).is_file()):
        raise BisectError(f"--{flag} {place} names no file and function. Write it as in {flag}.py:FUNCTION.")
    # As for a script, the modules beside it can be imported.
    sys.path.append(str(Path(file).absolute().parent))
    with users_code(file):
        function: object = runpy.run_path(file).get(name)
    if not callable(function):
        raise BisectError(f"{file} has no function {name}. Define {name}({parameters}) there.")
    return function


@contextlib.contextmanager
def users_code(name: str) -> Iterator[None]:
    try:
        # What it prints must stay out of --json.
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise BisectError(f"{name} raised {type(error).__name__}: {error}. Mend it, and run again.") from error


def as_numpy(store: Store, value: Value) -> Any:
    if isinstance(value, Tensor):
        return np.array(store.get(value))
    return value and [as_numpy(store, item) for item in value]
