"""The traces as a table of nodes, and the first places in it where something goes wrong."""

from collections.abc import Iterable, Mapping

from onnx import NodeProto

from bisect_ort.graph.labels import Labels
from bisect_ort.graph.protos import bodies, reads
from bisect_ort.graph.shapes import describe_type, infer_types
from bisect_ort.method.audit import Audit
from bisect_ort.probe import LoadedModel
from bisect_ort.result import Deviation, Nonfinite, Row
from bisect_ort.tensors.compare import Difference
from bisect_ort.tensors.store import describe


def rows(
    loaded: LoadedModel, audits: list[Audit], placement: Mapping[str, str], default: str | None
) -> tuple[Row, ...]:
    """Each node's figures come from the first trace that holds it. `default` ran the nodes that `placement` lacks."""
    labels, types = loaded.labels, infer_types(loaded.graph)
    audit_of = {node: audit for audit in reversed(audits) for node in audit.nodes}

    def visit(nodes: Iterable[NodeProto], outer: Mapping[str, int]) -> Iterable[Row]:
        producers = dict(outer)
        for node in nodes:
            if node.op_type == "Constant":
                continue
            name, first, audit = node.name, next(filter(None, node.output), ""), audit_of.get(node.name)
            shown = (
                describe(audit.expected[first])
                if audit and first in audit.expected
                else describe_type(types.get(first))
            )
            sources = tuple(dict.fromkeys(producers[value] for value in reads(node) if value in producers))
            own, accumulated = (audit.own.get(name), audit.accumulated(name)) if audit else (None, None)
            provider, cleared = placement.get(name, default), audit.cleared.get(name) if audit else None
            writes = tuple(filter(None, node.output))
            yield Row(labels[name], sources, shown, provider, brief(own), brief(accumulated), cleared, writes)
            for body in bodies(node).values():
                yield from visit(body.node, producers)
            producers |= dict.fromkeys(node.output, labels[name].id)

    return tuple(visit(loaded.graph.nodes.values(), {}))


def first_divergence(table: Iterable[Row]) -> Row | None:
    return next((row for row in table if any(d and not d.agrees for d in (row.accumulated, row.own))), None)


def first_nonfinite(audits: list[Audit], labels: Labels) -> Nonfinite | None:
    for audit in audits:
        for node in filter(labels.__contains__, audit.nodes):
            if not audit.newly_nonfinite.isdisjoint(audit.graph.writes[node]):
                return Nonfinite(labels[node], _overflow(audit, node))
    return None


def _overflow(audit: Audit, node: str) -> str | None:
    values = (*audit.graph.reads[node], *audit.graph.writes[node])
    return "float16" if any(map(audit.is_beyond_float16, values)) else None


def brief(difference: Difference | None) -> Deviation | None:
    if difference is None:
        return None
    return Deviation(difference.agrees, difference.error, difference.limit, difference.mismatch, difference.units)
