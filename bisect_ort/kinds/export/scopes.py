"""Which module an exporter says a node came from. Fusions make that untrue, so it only orders the guesses."""

import re
from collections.abc import Collection, Iterator

from onnx import NodeProto


def scope_of(node: NodeProto, modules: Collection[str]) -> str | None:
    """The qualified name, or None if the node tells none."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return next((name for name in reversed(re.findall(r"'(.*?)'", entry.value)) if name in modules), None)
    if not node.name.startswith("/"):
        return None
    scope = ""
    # TorchScript writes /layer1/layer1.0/relu_1/Relu for the second call of layer1.0.relu.
    for part in node.name.split("/")[1:-1]:
        scope = next(filter(modules.__contains__, _readings(scope, part)), scope)
    return scope


def _readings(scope: str, part: str) -> Iterator[str]:
    """The names that a part may stand for: with or without the number of its call, below the scope or a parent."""
    parents = scope.split(".")
    for name in (part, re.sub(r"_\d+$", "", part)):
        for kept in range(len(parents), -1, -1):
            yield ".".join(filter(None, [*parents[:kept], name]))


def is_within(scope: str | None, module: str) -> bool:
    return scope is not None and (not module or f"{scope}.".startswith(f"{module}."))
