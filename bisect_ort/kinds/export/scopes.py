"""Which module an exporter says a node came from. Fusions make that untrue, so it only orders the guesses."""

import re
from collections.abc import Collection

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
        first_call, parents = re.sub(r"_\d+$", "", part), scope.split(".")
        names = (
            ".".join(filter(None, [*parents[:kept], name])) for name in (part, first_call) for kept in _up(parents)
        )
        scope = next((name for name in names if name in modules), scope)
    return scope


def is_within(scope: str | None, module: str) -> bool:
    return scope is not None and (not module or f"{scope}.".startswith(f"{module}."))


def _up(parents: list[str]) -> range:
    return range(len(parents), -1, -1)
