"""A `Culprit` as a `Finding`, as far as all kinds tell it alike."""

import re
from collections.abc import Iterator
from dataclasses import replace

from onnx import AttributeProto, NodeProto, helper

from bisect_ort.describe.comparisons import comparisons
from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.enclosure import IN_OTHER_BRANCH
from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.graph.protos import bodies
from bisect_ort.graph.shapes import describe_type, infer_types
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.proof import Proof
from bisect_ort.notes import Note
from bisect_ort.probe import TracedModel
from bisect_ort.result import Detail, Finding, FindingKind, Port
from bisect_ort.targets.failure import Failure
from bisect_ort.tensors.store import describe

# As a Python traceback writes a frame, and as TorchScript does.
_FRAME = re.compile(r'File "(?:[^"]*[\\/])?([^"\\/]+)", line (\d+)|([^\s\\/]+\.py)\((\d+)\)')
_PADDED = Note("By itself it needs a neighbour to show this, so its cut is padded with a plain copy (Concat).")


def culprits_of(proof: Proof, labels: Labels) -> list[Culprit]:
    """In the order of the graph."""
    return sorted(proof.culprits, key=lambda culprit: labelled(culprit.cut.spec.nodes, labels)[0].id)


def finding_of(culprit: Culprit, labels: Labels) -> Finding:
    traced, cut, kind = culprit.traced, culprit.cut, _kind(culprit)
    # Behind a node that no side can run, a failure to load has no run.
    *earlier_runs, run = culprit.outer.spec.runs or (0,)
    run_of_the_cut = cut.spec.runs[-1] if cut.spec.runs else 0
    nodes = traced.graph.ordered((cut.spec.nodes - culprit.bystanders) & labels.keys())
    return Finding(
        kind,
        labelled(nodes, labels),
        culprit.heals,
        culprit.proof,
        run=run,
        earlier_runs=tuple(earlier_runs),
        iterations=culprit.iterations,
        repeats=tuple(labelled(others, labels) for others in _repeats(culprit)),
        failure=cut.symptom.failure and _in_the_users_names(cut.symptom.failure),
        tensors=tuple(each for each in comparisons(traced.store, cut.seen) if each.run == cut.symptom.run),
        details=tuple(detail(traced, node, run_of_the_cut, labels) for node in nodes),
        notes=(*culprit.notes, *_notes(culprit, earlier_runs)),
        unsteady=culprit.unsteady if kind in ("nondeterministic", "wrong-result") else (),
    )


def _in_the_users_names(failure: Failure) -> Failure:
    return replace(failure, message=failure.message.replace(IN_OTHER_BRANCH, "")).trimmed()


def _notes(culprit: Culprit, earlier_runs: list[int]) -> Iterator[Note]:
    if culprit.cut.spec.padded:
        yield _PADDED
    for run in earlier_runs:
        result = culprit.outer.seen.suspect.results.get(run)
        if isinstance(result, Failure):
            yield Note("The earlier run {run} fails: {message}", run=run + 1, message=result.quoted)


def _repeats(culprit: Culprit) -> Iterator[frozenset[str]]:
    yield from culprit.repeats
    for other in culprit.elsewhere:
        yield other.cut.spec.nodes - other.bystanders
        yield from other.repeats


def _kind(culprit: Culprit) -> FindingKind:
    failure = culprit.cut.symptom.failure
    if culprit.charge == "export":
        return "export"
    if culprit.charge in ("mixes-samples", "frozen-size"):
        return culprit.charge
    if failure:
        return failure.kind
    if culprit.charge == "overflow":
        return "overflow"
    if len(culprit.outer.spec.runs) > 1:
        return "stateful"
    return "nondeterministic" if culprit.unsteady and not culprit.is_steadily_wrong else "wrong-result"


def detail(traced: TracedModel, name: str, run: int, labels: Labels) -> Detail:
    graph, node, values = traced.graph, traced.graph.nodes[name], traced.trace.values.get(run, {})

    def port(value: str) -> Port:
        shown = describe(values[value]) if value in values else describe_type(traced.known.types.get(value))
        return Port(value, shown, value in graph.constants or value in traced.known.folded)

    attributes = {
        found.name: attribute_text(node, found) for found in node.attribute if found.type != AttributeProto.GRAPH
    }
    inputs, outputs = tuple(map(port, graph.reads[name])), tuple(map(port, graph.writes[name]))
    return Detail(labels[name], attributes, inputs, outputs, _source(node), _branches(traced, node))


def _source(node: NodeProto) -> str | None:
    """The innermost frame: last in a traceback, first in TorchScript's list. Without the user's folders."""
    frames = _FRAME.findall("\n".join([node.doc_string, *(entry.value for entry in node.metadata_props)]))
    if not frames:
        return None
    return ":".join(frames[-1][:2] if frames[-1][0] else frames[0][2:])


def _branches(traced: TracedModel, node: NodeProto) -> dict[str, tuple[str, ...]]:
    if node.op_type != "If":
        return {}
    graph, shown = traced.graph, {}
    outer = [
        helper.make_value_info(v, traced.known.types[v]) for v in graph.reads[node.name] if v in traced.known.types
    ]
    for role, body in bodies(node).items():
        inputs = [value for value in outer if value.name not in graph.constants]
        branch = graph.rebuilt(list(body.node), inputs, list(body.output), list(body.initializer))
        types = infer_types(branch)
        shown[role] = tuple(describe_type(types.get(value.name)) for value in body.output)
    return shown
