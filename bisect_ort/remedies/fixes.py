"""Things that might get round some culprits. Nothing here is known to work until it has been run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from onnx import NodeProto, TensorProto, TypeProto

from bisect_ort.graph.cut import values_of
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import expanded, fenced, in_float32, patched, retyped, twin
from bisect_ort.method.parts import Culprit
from bisect_ort.probe import Problem
from bisect_ort.remedies.shape_tools import shape_tools
from bisect_ort.result import Finding
from bisect_ort.targets.target import LEVELS, Settings
from bisect_ort.tensors.store import Tensor

Patch: TypeAlias = Callable[[Graph], Graph]
Blamed: TypeAlias = tuple[Culprit, Finding]

_TO_FLOAT32: dict[int, int] = dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT)
_TO_FLOAT64: dict[int, int] = {TensorProto.FLOAT: TensorProto.DOUBLE}


@dataclass(frozen=True)
class Fix:
    """`kind` is the same for the same idea applied to other culprits. A `local` one can be tried on a cut first."""

    kind: object
    summary: str
    settings: Settings
    patches: tuple[Patch, ...] = ()
    local: bool = True

    def patch(self, graph: Graph) -> Graph:
        for patch in self.patches:
            graph = patch(graph)
        return graph

    def apply(self, problem: Problem) -> Problem:
        return problem.of(self.patch(problem.graph)).with_suspect(settings=self.settings)


def settings_for(blamed: Sequence[Blamed]) -> Iterator[Fix]:
    culprit = blamed[0][0]
    suspect = culprit.traced.problem.suspect
    settings = suspect.settings
    if all(finding.optimizers for _, finding in blamed):
        names = tuple(dict.fromkeys(name for _, finding in blamed for name in finding.optimizers))
        yield Fix("optimizers", f"Disable {' and '.join(names)}", replace(settings, disabled_optimizers=names))
    if lowest := min(LEVELS.index(finding.level or "disable") for _, finding in blamed):
        level = LEVELS[lowest - 1]
        yield Fix("level", f"Lower the optimization level to {level}", replace(settings, level=level))
    nodes = {node: c.traced.graph.nodes[node].op_type for c, _ in blamed for node in _all_nodes(c)}
    for variant in suspect.runner.variants(settings, nodes):
        changed = [_changed(getattr(variant.settings, part), getattr(settings, part)) for part in _PARTS]
        # A name that we gave to a node is found only in our copy of the model.
        ours = set(nodes).difference(node.name for _, f in blamed for group in (f.nodes, *f.repeats) for node in group)
        copy = any(name in value for part in changed for value in part.values() for name in ours)
        kind = tuple(key for part in changed for key in part)
        yield Fix(kind, f"Run with {variant.summary}", variant.settings, (lambda graph: graph,) if copy else ())


def patches_for(blamed: Sequence[Blamed]) -> Iterator[Fix]:
    """The least intrusive first."""
    problem = blamed[0][0].traced.problem
    first = blamed[0][1]
    several = len(blamed) > 1 or len(first.nodes) > 1 or first.repeats
    what = "the culprits" if several else first.nodes[0].title
    fence_off = partial(_fence, inner=False)
    ways: list[tuple[str, Callable[[Culprit, NodeProto], list[NodeProto] | None]]] = [
        (f"blocks the fusion of {what}", partial(_fence, inner=True)),
        (f"computes {what} in float32", lambda culprit, node: retyped(node, _types(culprit, node), _TO_FLOAT32)),
        (f"replaces {what} by the ONNX function body", lambda c, n: expanded(n, _types(c, n), c.traced.graph.opset)),
        (f"fences {what} off from fusions and from the provider's partitions", fence_off),
        (f"computes {what} in float64", lambda culprit, node: retyped(node, _types(culprit, node), _TO_FLOAT64)),
        (f"replaces {what} by the com.microsoft operator of the same name", lambda culprit, node: twin(node)),
    ]
    if all(culprit.role == "overflow" for culprit, _ in blamed):
        nodes = [node for culprit, _ in blamed for node in _all_nodes(culprit)]
        types = {value: known for c, _ in blamed for value, known in c.traced.types_at(_all_nodes(c)).items()}
        widened = partial(in_float32, nodes=nodes, types=types)
        yield Fix(-1, f"Use a copy of the model that computes {what} in float32", problem.suspect.settings, (widened,))
    for number, (summary, way) in enumerate(ways):
        rewritten = {name: way(c, c.traced.graph.nodes[name]) for c, _ in blamed for name in _all_nodes(c)}
        if replacements := {name: nodes for name, nodes in rewritten.items() if nodes}:
            patch = partial(patched, replacements=replacements)
            # A provider partitions a cut differently from the whole model.
            local = way is not fence_off
            yield Fix(number, f"Use a copy of the model that {summary}", problem.suspect.settings, (patch,), local)
    if any(finding.kind == "load-error" for _, finding in blamed):
        for summary, tool in shape_tools(problem, blamed[0][0].traced.oracle):
            yield Fix(summary, f"Use a copy of the model after {summary}", problem.suspect.settings, (tool,), False)


def combined(fixes: Sequence[Fix], base: Settings) -> Fix:
    parts = {
        part: dict(getattr(base, part))
        | {
            key: value
            for fix in fixes
            for key, value in _changed(getattr(fix.settings, part), getattr(base, part)).items()
        }
        for part in _PARTS
    }
    level = min((fix.settings.level for fix in fixes), key=LEVELS.index)
    names = tuple(dict.fromkeys(name for fix in fixes for name in fix.settings.disabled_optimizers))
    summary = "; ".join([fixes[0].summary, *(fix.summary[0].lower() + fix.summary[1:] for fix in fixes[1:])])
    # The patches of single nodes come before those that rewrite the whole model and its names.
    patches = tuple(patch for fix in sorted(fixes, key=lambda fix: isinstance(fix.kind, str)) for patch in fix.patches)
    return Fix("combined", summary, Settings(level, disabled_optimizers=names, **parts), patches, local=False)


_PARTS = ("options", "config", "environ")


def _changed(new: Mapping[str, str], old: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in new.items() if old.get(key) != value}


def _all_nodes(culprit: Culprit) -> list[str]:
    return culprit.traced.graph.ordered(culprit.cut.spec.nodes.union(*culprit.repeats))


def _types(culprit: Culprit, node: NodeProto) -> dict[str, TypeProto]:
    return culprit.traced.types_at([node.name])


def _fence(culprit: Culprit, node: NodeProto, inner: bool) -> list[NodeProto] | None:
    """The edges between the culprits, or all of their edges."""
    traced, nodes = culprit.traced, set(_all_nodes(culprit))
    edges = [v for v in node.input if traced.graph.producer.get(v) in nodes] if inner else [*node.input, *node.output]
    seen_at = {
        value: values_of(value, traced.trace.values.values()) for value in edges if value not in traced.known.folded
    }
    tensors = [value for value, seen in seen_at.items() if seen and isinstance(seen[0], Tensor)]
    return fenced(node, tensors, traced.graph.opset)
