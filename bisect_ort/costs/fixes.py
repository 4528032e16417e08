"""Changes that might lower a cost, the likeliest first. Nothing here is known to work until it has been timed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from onnx import version_converter

from bisect_ort.costs.causes import is_left_to_the_cpu
from bisect_ort.costs.locate import Nominee
from bisect_ort.costs.sides import SUSPECT, Sides, together
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import with_accuracy_level
from bisect_ort.kinds.rewrite.splice import Splicer
from bisect_ort.remedies.fixes import Fix, at_level, variants_of
from bisect_ort.remedies.shape_tools import ToolFailed
from bisect_ort.result import CostKind
from bisect_ort.targets.installs.releases import is_another_release
from bisect_ort.targets.target import LEVELS, Settings

_PARTS = ("options", "config", "session")
# For each cost: what to call a setting, where it goes, its key and its value.
_SWITCHES: dict[CostKind, tuple[tuple[str, str, str, str], ...]] = {
    "slow-run": (("denormal numbers as zero", "config", "session.set_denormal_as_zero", "1"),),
    "slow-load": (("weight prepacking off", "config", "session.disable_prepacking", "1"),),
    "memory": (
        ("the memory arena off", "session", "enable_cpu_mem_arena", "false"),
        ("memory patterns off", "session", "enable_mem_pattern", "false"),
    ),
}
_LOWER_OPSETS = 3
_INT8_ARITHMETIC = 4


def fixes_for(sides: Sides, kind: CostKind, culprits: Sequence[Nominee]) -> Iterator[Fix]:
    suspect, graph = sides.problem.suspect, sides.graphs[SUSPECT]
    nodes = {name: graph.nodes[name].op_type for name in graph.ordered(together([c.part for c in culprits]).suspect)}
    yield from _as_on_the_reference(sides)
    if culprits and suspect.ports:
        yield _restored(sides, culprits)
    if "MatMulNBits" in nodes.values():
        products = [name for name in nodes if nodes[name] == "MatMulNBits"]
        patch = partial(with_accuracy_level, nodes=products, level=_INT8_ARITHMETIC)
        yield Fix(
            "accuracy", "Use a copy of the model with accuracy_level=4 at these nodes", suspect.settings, (patch,)
        )
    if any(each.timed and is_left_to_the_cpu(each.timed, suspect.runtime.provider) for each in culprits):
        for opset in range(graph.opset - 1, graph.opset - 1 - _LOWER_OPSETS, -1):
            yield Fix("opset", f"Use a copy of the model in opset {opset}", suspect.settings, (partial(_in, opset),))
    for summary, part, key, value in _SWITCHES[kind]:
        if getattr(suspect.settings, part).get(key) != value:
            yield Fix(key, f"Run with {summary}", _with(suspect.settings, part, key, value))
    for level in reversed(LEVELS[1 : LEVELS.index(suspect.settings.level)]):
        yield at_level(suspect.settings, level)
    unnamed = {name for name in nodes if sides.models[SUSPECT].labels[name].name != name}
    yield from variants_of(suspect, nodes, unnamed)


def by_release(sides: Sides) -> Iterator[Fix]:
    reference, suspect = sides.problem.reference, sides.problem.suspect
    theirs, ours = reference.runtime, suspect.runtime
    if is_another_release(ours, theirs):
        yield Fix("release", f"Use release {theirs.release}", suspect.settings, runner=reference.runner)


def _as_on_the_reference(sides: Sides) -> Iterator[Fix]:
    """Each setting in which the sides differ, by itself."""
    reference, suspect = sides.problem.reference, sides.problem.suspect
    theirs, ours = reference.settings, suspect.settings
    if theirs.level != ours.level:
        summary = f"Use the optimization level {theirs.level}, as the reference does"
        yield Fix("level", summary, replace(ours, level=theirs.level))
    is_one_provider = reference.runtime.provider == suspect.runtime.provider
    for part in _PARTS if is_one_provider else _PARTS[1:]:
        wanted, present = getattr(theirs, part), getattr(ours, part)
        for key in {**present, **wanted}:
            if wanted.get(key) != present.get(key):
                yield Fix(key, f"Set {key} as on the reference", _with(ours, part, key, wanted.get(key)))


def _with(settings: Settings, part: str, key: str, value: str | None) -> Settings:
    entries = {name: text for name, text in {**getattr(settings, part), key: value}.items() if text is not None}
    return replace(settings, **{part: entries})  # type: ignore[arg-type]


def _restored(sides: Sides, culprits: Sequence[Nominee]) -> Fix:
    suspect, nodes = sides.problem.suspect, together([each.part for each in culprits]).original
    assert suspect.ports
    regions = [region for region in sides.alignment.pairing.regions if nodes.intersection(region.original)]
    mixed = Splicer(sides.alignment, suspect.ports).restoring(regions).rewritten
    summary = "Use the rewritten model with these nodes as in the original"
    return Fix("mixed", summary, suspect.settings, (lambda graph: mixed,))


def _in(opset: int, graph: Graph) -> Graph:
    try:
        return Graph(version_converter.convert_version(graph.proto, opset))
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ToolFailed(str(error)) from None
