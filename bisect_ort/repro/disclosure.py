"""What of the user's a repro still holds."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from bisect_ort.censor import file_name_only
from bisect_ort.graph.attributes import LONGEST_SETTING, holds_values
from bisect_ort.graph.contents import Contents
from bisect_ort.repro.case import HeldTensor, TestCase
from bisect_ort.targets.target import CUSTOM_OPS, Settings
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Tensor, describe, tensors_in

_COMMON_NUMBERS = (0, 1, -1, 2, 3, 6, 0.5)
# The order of more values than this says too much about them.
MOST_KEPT_AS_RANKS = 64
_MOST_LISTED = 6
# They name the inputs or the files of the user's model, and the cuts ran without them.
_MODEL_BOUND = ("trt_profile_", "nv_profile_", "trt_engine_cache_", "trt_dump_ep_context_model")


def is_theirs(case: TestCase, slot: HeldTensor) -> bool:
    """Does it hold values of the user's? Synthetic ones, settings, and one common number throughout do not count."""
    tensor, origin = slot.tensor, case.origins.get(slot.tensor)
    if origin:
        return origin == "ranks" and tensor.size > MOST_KEPT_AS_RANKS
    if not tensor.size or is_setting(slot):
        return False
    values = case.store.get(tensor).reshape(-1)
    return tensor.type == TensorProto.STRING or not (values[0] in _COMMON_NUMBERS and np.all(values == values[0]))


def is_setting(slot: HeldTensor) -> bool:
    tensor = slot.tensor
    is_short_list = tensor.type in (TensorProto.INT64, TensorProto.INT32) and tensor.size <= LONGEST_SETTING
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
    sentences = [
        f"The repro holds values from your model or inputs: {listed(values, _MOST_LISTED)}."
        if values
        else "The repro holds none of your weights or activations."
    ]
    if ranked := dict.fromkeys(slot.name for slot in case.slots if case.origins.get(slot.tensor) == "ranks"):
        sentences.append(f"Of your values in {', '.join(ranked)}, only the order and the signs are left.")
    names = "but none of your names" if case.anonymous else "and your names, without which the fault did not show"
    return (*sentences, f"It has your operators with their attributes, axes and sizes, {names}.")


def shareable(settings: Settings) -> Settings:
    """A path is cut down to its last part, which the script then looks for in the working directory."""

    def short(entries: Mapping[str, str]) -> dict[str, str]:
        return {key: file_name_only(value) for key, value in entries.items() if not key.startswith(_MODEL_BOUND)}

    config = short(settings.config)
    if settings.custom_ops:
        config[CUSTOM_OPS] = os.pathsep.join(map(file_name_only, settings.custom_ops))
    return replace(settings, options=short(settings.options), config=config, environ=short(settings.environ))


def _values_in_nodes(case: TestCase) -> Iterator[str]:
    contents = Contents(case.problem.graph.proto)
    yield from (f"{sparse.values.name} (sparse)" for graph in contents.graphs for sparse in graph.sparse_initializer)
    for node in contents.nodes():
        yield from (
            f"the attribute {each.name} of {node.op_type}" for each in node.attribute if holds_values(node, each)
        )
