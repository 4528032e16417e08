"""Which module an exporter says a node came from. Fusions make that untrue, so it only orders the guesses."""

import re
from collections import defaultdict
from collections.abc import Iterable

from onnx import NodeProto

from bisect_ort.targets.pytorch import Crossing


class Scopes:
    """Exporters name the calls that led to a node, so containers that are never called, as a ModuleDict, are absent."""

    def __init__(self, crossings: Iterable[Crossing]) -> None:
        self._called: set[str] = set()
        # As TorchScript writes a stack of calls, with the modules that it may end in.
        self._paths: dict[str, set[str]] = defaultdict(set)
        for crossing in crossings:
            names = [name for name, _ in crossing.stack]
            self._called.add(names[-1])
            self._paths["".join(f"/{_short(name)}" for name in names[1:])].add(names[-1])

    def of(self, node: NodeProto) -> str | None:
        """The qualified name. None if the node tells none, or one that fits several modules."""
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                # The last name is the node's own.
                names = re.findall(r"'(.*?)'", entry.value)[:-1]
                return names[-1] if names and names[-1] in self._called else None
        if not node.name.startswith("/"):
            return None
        path = node.name.rpartition("/")[0]
        # /layer1/layer1.0/relu_1/Relu is of a module relu_1, or of the second call of one that is named relu.
        modules = self._ending_in(path) | self._ending_in(re.sub(r"_\d+$", "", path))
        return modules.pop() if len(modules) == 1 else None

    def _ending_in(self, path: str) -> set[str]:
        if path in self._paths:
            return self._paths[path]
        # The module that was exported may be wrapped in the one that is compared, or the other way round.
        found = set()
        for known, modules in self._paths.items():
            if known and (known.endswith(path) or path.endswith(known)):
                found |= modules
        return found


def _short(name: str) -> str:
    """TorchScript keeps a name from its last part that is no number."""
    parts = name.split(".")
    words = [index for index, part in enumerate(parts) if not part.isnumeric()]
    return ".".join(parts[max(words, default=0) :])


def is_within(scope: str | None, module: str) -> bool:
    return scope is not None and (not module or f"{scope}.".startswith(f"{module}."))
