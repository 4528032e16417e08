"""Large tensors that need not stay on disk, since the session that made them can run again."""

import shutil
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bisect_ort.errors import BisectError
from bisect_ort.graph.operators import may_be_random
from bisect_ort.probe.oracle import Oracle
from bisect_ort.probe.problem import Deployment, Outcome, Session
from bisect_ort.tensors.store import Tensor, Value, describe

# A tensor that is smaller than this share of a window always stays.
_LARGE_SHARE = 1 / 256
_NOT_REPEATED = "Traced again, a part of the model failed or gave other shapes. Raise --max-memory, which keeps more."


@dataclass(frozen=True, eq=False)
class Remake:
    """Calling it brings back the files of the `first` outcome of a session."""

    oracle: Oracle
    deployment: Deployment
    session: Session
    first: Outcome

    def offer(self, before: Collection[str], staying: Collection[str] = ()) -> None:
        """Lets the store remove the results, but for those `staying`. The files that it had `before` are others'."""
        store = self.oracle.store
        is_random = any(map(may_be_random, self.deployment.graph.nodes.values()))
        for _, _, tensor in _results(self.first):
            if tensor.nbytes >= _LARGE_SHARE * self.oracle.trace_bytes and tensor.file not in before and not is_random:
                store.offer(tensor, self)
        store.keep(tensor for _, name, tensor in _results(self.first) if name in staying)

    def __call__(self) -> None:
        store = self.oracle.store
        store.need(self.session.values)
        known = store.files() | {tensor.file for _, _, tensor in _results(self.first)}
        again = self.oracle.run(self.deployment, self.session, attempt=uuid.uuid4().hex)
        # A GPU may add in another order each time, and either result is its own.
        for run, name, old in _results(self.first):
            if store.lacks(old):
                self._copy(again.outputs.get(run, {}).get(name), old)
        for file in {tensor.file for _, _, tensor in _results(again)} - known:
            store.remove(file)

    def _copy(self, new: Value, old: Tensor) -> None:
        if not isinstance(new, Tensor) or describe(new) != describe(old):
            raise BisectError(_NOT_REPEATED)
        folder = self.oracle.store.folder
        shutil.copyfile(folder / new.file, folder / old.file)


def _results(outcome: Outcome) -> Iterator[tuple[int, str, Tensor]]:
    for run, results in outcome.outputs.items():
        for name, value in results.items():
            if isinstance(value, Tensor):
                yield run, name, value
