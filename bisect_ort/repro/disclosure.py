"""What of the user's a repro still holds, and text without their paths."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, TensorProto

from bisect_ort.repro.case import Slot, TestCase, scopes_in
from bisect_ort.tensors.store import Tensor, describe, tensors_in

# Short lists of integers are axes, pads and shapes, whether a node has them as attributes or as constants.
_LONGEST_SETTING = 16
_COMMON_NUMBERS = (0, 1, -1, 2, 3, 6, 0.5)
# The order of more values than this says too much about them.
MOST_RANKED = 64
_MOST_LISTED = 6
_PATH = re.compile(r"(?<![\w.)\]>])(?:[A-Za-z]:|~|\\)?(?:[\\/]+[^\s\\/'\"`;,()]+)+[\\/]+(?=[^\s\\/'\"`;,()])")


def is_theirs(case: TestCase, slot: Slot) -> bool:
    """Does it hold values of the user's? Synthetic ones, settings, and one common number throughout do not count."""
    tensor, origin = slot.tensor, case.origins.get(slot.tensor)
    if origin:
        return origin == "ranks" and tensor.size > MOST_RANKED
    if not tensor.size or is_setting(slot):
        return False
    values = case.store.get(tensor).reshape(-1)
    return tensor.type == TensorProto.STRING or not (values[0] in _COMMON_NUMBERS and np.all(values == values[0]))


def is_setting(slot: Slot) -> bool:
    tensor = slot.tensor
    is_short_list = tensor.type in (TensorProto.INT64, TensorProto.INT32) and tensor.size <= _LONGEST_SETTING
    picks_one = slot.run is None and slot.role == "indices" and tensor.size == 1
    return is_short_list and (slot.role in ("sizes", "setting") or picks_one)


def their_values(case: TestCase) -> list[str]:
    """Each described by its name in the repro."""
    found = [f"{slot.name} ({describe(slot.tensor)})" for slot in case.slots if is_theirs(case, slot)]
    for feed in case.problem.runs.values():
        compound = (name for name, value in feed.items() if not isinstance(value, Tensor) and any(tensors_in(value)))
        found += [f"{name} ({describe(feed[name])})" for name in compound]
    return list(dict.fromkeys([*found, *_values_in_nodes(case)]))


def holds(case: TestCase) -> tuple[str, ...]:
    values = their_values(case)
    listed = ", ".join(values[:_MOST_LISTED])
    if len(values) > _MOST_LISTED:
        listed += f" and {len(values) - _MOST_LISTED} more"
    sentences = [
        f"The repro holds values from your model or inputs: {listed}."
        if values
        else "The repro holds none of your weights or activations."
    ]
    if ranked := dict.fromkeys(slot.name for slot in case.slots if case.origins.get(slot.tensor) == "ranks"):
        sentences.append(f"Of your values in {', '.join(ranked)}, only the order and the signs are left.")
    names = "but none of your names" if case.anonymous else "and your names, without which the fault did not show"
    return (*sentences, f"It has your operators with their attributes, axes and sizes, {names}.")


def without_paths(text: str, *folders: Path) -> str:
    """Each absolute path is cut down to its last part. `folders` are found even if they have spaces in their names."""
    for folder in sorted((*folders, Path.cwd(), Path.home()), key=lambda folder: -len(str(folder))):
        if len(folder.parts) > 1:
            spelt = r"[\\/]+".join(map(re.escape, folder.parts[1:]))
            text = re.sub(rf"(?:[A-Za-z]:)?[\\/]+{spelt}(?![\w-])([\\/]?)", lambda at: "/_/" if at[1] else ".", text)
    return _PATH.sub("", text)


def _values_in_nodes(case: TestCase) -> Iterator[str]:
    """Some operators keep what was learnt in attributes, as trees and vocabularies do."""
    for scope in scopes_in(case.problem.graph.proto):
        if isinstance(scope, GraphProto):
            yield from (f"{sparse.values.name} (sparse)" for sparse in scope.sparse_initializer)
        for node in scope.node:
            for found in node.attribute:
                if _holds_values(node.op_type, node.domain, found):
                    yield f"the attribute {found.name} of {node.op_type}"


def _holds_values(operator: str, domain: str, found: AttributeProto) -> bool:
    if operator == "Constant":
        return not found.HasField("t") and not found.ref_attr_name
    if found.HasField("t"):
        return operator != "ConstantOfShape"
    is_list = bool(found.floats or found.ints or found.strings)
    is_learnt = domain == "ai.onnx.ml" or (bool(found.strings) and found.name != "activations")
    return (is_list and is_learnt) or max(len(found.floats), len(found.ints), len(found.s) // 8) > _LONGEST_SETTING
