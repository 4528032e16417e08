"""Copies of the model that are changed beyond the culprits, as people patch one by hand."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from bisect_ort.graph.branches import resolved
from bisect_ort.graph.cut import values_of
from bisect_ort.graph.declarations import with_declared, with_distinct_sizes, with_own_constants
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.protos import walk
from bisect_ort.graph.shapes import declare, dimensions
from bisect_ort.graph.weights import has_small_external
from bisect_ort.probe import TracedModel
from bisect_ort.probe.bodies import traced_bodies
from bisect_ort.remedies.fixes import Accused, Fix, Patch, all_nodes, places
from bisect_ort.remedies.shape_tools import shape_tools
from bisect_ort.tensors.store import Tensor

_MOST_NAMED = 3


class ModelPatches:
    """`traced` is the whole model, with every tensor in its trace."""

    def __init__(self, traced: TracedModel, labels: Labels) -> None:
        self._traced, self._labels = traced, labels

    def first(self) -> Iterator[Fix]:
        """Every patched copy has its small tensors inline, so this must be tried before any other gets the credit."""
        if has_small_external(self._traced.graph):
            yield self._fix("keeps its small tensors out of external data", lambda graph: graph)

    def later(self, blamed: Sequence[Accused]) -> Iterator[Fix]:
        """The least intrusive first. One that would change nothing is left out."""
        graph = self._traced.graph
        tried = {graph.serialized}
        for fix in self._candidates(blamed):
            if (copy := fix.patch(graph).serialized) not in tried:
                tried.add(copy)
                yield fix
        if any(finding.kind == "load-error" for _, finding in blamed):
            for summary, tool in shape_tools(self._traced.problem, self._traced.oracle):
                settings = self._traced.problem.suspect.settings
                yield Fix(summary, f"Use a copy of the model after {summary}", settings, (tool,), local=False)

    def _candidates(self, blamed: Sequence[Accused]) -> Iterator[Fix]:
        nodes = {name for culprit in places(blamed) for name in all_nodes(culprit)}
        if self._traced.graph.proto.functions:
            yield self._fix("has its local functions written out", _inlined)
        yield self._fix("gives each culprit its own initializers", partial(with_own_constants, readers=nodes))
        yield self._fix("gives unequal dimensions different names", partial(with_distinct_sizes, sizes=self._shapes))
        if any(finding.failure for _, finding in blamed):
            yield self._with_ranks()
        enclosing = [name for name, inner in self._ifs.items() if not nodes.isdisjoint(inner)]
        for ifs in (nodes.intersection(self._ifs), enclosing, self._ifs) if enclosing else ():
            yield self._resolved({name: role for name, role in self._always_taken.items() if name in ifs})

    def _with_ranks(self) -> Fix:
        declarations = {}
        for traced in (self._traced, *(inside for *_, inside in self._bodies)):
            for value in traced.graph.producer:
                seen = values_of(value, traced.trace.values.values())
                if seen and isinstance(seen[0], Tensor) and dimensions(traced.known.types.get(value)) is None:
                    declarations[value] = declare(value, None, seen, "dynamic")
        condition = "The ranks are those that your inputs gave."
        patch = partial(with_declared, declarations=declarations)
        return self._fix("declares the ranks and types that inference leaves open", patch, condition)

    def _resolved(self, taken: dict[str, str]) -> Fix:
        told = [f"{self._labels[name].title} takes its {role}" for name, role in taken.items() if name in self._labels]
        rest = f", and {len(told) - _MOST_NAMED} more do as on your inputs" if len(told) > _MOST_NAMED else ""
        condition = f"It is right only for inputs on which {', '.join(told[:_MOST_NAMED])}{rest}."
        what = "an If" if len(taken) == 1 else f"{len(taken)} Ifs"
        return self._fix(
            f"replaces {what} by the branch that is always taken", partial(resolved, taken=taken), condition
        )

    def _fix(self, summary: str, patch: Patch, condition: str = "") -> Fix:
        settings = self._traced.problem.suspect.settings
        return Fix(summary, f"Use a copy of the model that {summary}", settings, (patch,), False, condition=condition)

    @cached_property
    def _bodies(self) -> list[tuple[str, str, TracedModel]]:
        return [(name, body.role, inside) for name, body, inside in traced_bodies(self._traced, only_taken=True)]

    @cached_property
    def _ifs(self) -> dict[str, set[str]]:
        """Each If at any depth, with its own name and those of all nodes in it."""
        ifs = (node for node in walk(self._traced.graph.proto.graph.node) if node.op_type == "If")
        return {node.name: {inner.name for inner in walk([node])} for node in ifs}

    @cached_property
    def _always_taken(self) -> dict[str, str]:
        roles: dict[str, list[str]] = {}
        for name, role, _ in self._bodies:
            roles.setdefault(name, []).append(role)
        return {name: taken[0] for name, taken in roles.items() if name in self._ifs and len(taken) == 1}

    @cached_property
    def _shapes(self) -> dict[str, list[tuple[int, ...]]]:
        traces = self._traced.trace.values.values()
        seen = {name: values_of(name, traces) for name in self._traced.graph.declared}
        return {name: [each.shape for each in values if isinstance(each, Tensor)] for name, values in seen.items()}


def _inlined(graph: Graph) -> Graph:
    return prepare(graph.proto, None, inline=True)[0]
