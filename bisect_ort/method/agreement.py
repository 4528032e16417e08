"""What an agreement is worth: expected outputs that both sides miss, empty outputs, and nodes that saw no data."""

from collections.abc import Collection
from dataclasses import replace

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import SELECTING
from bisect_ort.graph.protos import bodies, count_nodes
from bisect_ort.graph.shapes import infer_types
from bisect_ort.method.events import Confirmed, Misses
from bisect_ort.probe import Criterion, Oracle, Problem, TracedModel
from bisect_ort.tensors.compare import Difference, compare
from bisect_ort.tensors.inputs.slots import Slot, listed
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, tensors_in

# No trace of the side that gave them can show a small slice to be rounding, so it gets this much more room.
_SLICE_LEEWAY = 30


def warn_of_idle_parts(oracle: Oracle, confirmed: Confirmed) -> None:
    runs = confirmed.seen.reference.outputs.values()
    for name in confirmed.problem.graph.outputs:
        values = [outputs[name] for outputs in runs if name in outputs]
        if all(map(_is_empty, values)):
            sentence = "Output {name} is empty, so its agreement shows little. Try an input that gives results."
            oracle.warn(sentence, name=name)
        elif all(_is_empty(value) or _is_constant(oracle.store, value) for value in values):
            oracle.warn("Output {name} holds one value throughout, so its agreement shows little.", name=name)
    idle = _count_idle_nodes(oracle, confirmed.problem) if _may_have_idle_nodes(confirmed.problem) else 0
    if idle:
        sentence = "{idle} of {all} nodes saw no data: their tensors were empty, or their branch was not taken."
        oracle.warn(sentence, idle=idle, all=len(confirmed.loaded.labels))


def warn_of_shared_scales(oracle: Oracle, confirmed: Confirmed) -> None:
    """Both sides have this fault, so their agreement says nothing of it."""
    problem = confirmed.problem
    is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in problem.suspect.graph.nodes.values())
    if problem.reference.view or not is_dynamic:
        return
    for name in problem.graph.inputs:
        axes = Slot(name, problem.graph.declared[name].type).axes
        given = tensors_in(tuple(feed.get(name) for feed in problem.runs.values()))
        if axes and isinstance(axes[0], str) and any(tensor.shape[:1] > (1,) for tensor in given):
            oracle.warn(
                "The model's quantizers take one scale from the whole batch, so a sample may change with the others. "
                "`--reference unbatched` measures that."
            )
            return


def _may_have_idle_nodes(problem: Problem) -> bool:
    if not problem.graph.can_be_cut:
        return False
    if any(node.op_type in SELECTING for node in problem.graph.nodes.values()):
        return True
    # The cache of a loop starts empty.
    if problem.session.loop:
        return False
    return any(_is_empty(value) for feed in problem.runs.values() for value in feed.values())


def _count_idle_nodes(oracle: Oracle, problem: Problem) -> int:
    """Those that made only empty tensors, or stand in a branch that no run took. It costs one plain run."""
    graph = problem.graph
    sizes, conditions = _size_watchers(graph), _condition_watchers(graph)
    runs = _watch(oracle, problem, [*sizes.values(), *conditions.values()])

    def was_nonzero(watcher: NodeProto) -> set[bool]:
        tensors = tensors_in(tuple(outputs[watcher.output[0]] for outputs in runs))
        return {bool(oracle.store.get(tensor).any()) for tensor in tensors}

    idle = 0
    for name in graph.nodes:
        watchers = [sizes[value] for value in graph.writes[name] if value in sizes]
        if watchers and all(was_nonzero(watcher) == {False} for watcher in watchers):
            idle += 1
    for name, watcher in conditions.items():
        for role, body in bodies(graph.nodes[name]).items():
            other_branch = role != "then_branch"
            if was_nonzero(watcher) == {other_branch}:
                idle += count_nodes(body.node)
    return idle


def _size_watchers(graph: Graph) -> dict[str, NodeProto]:
    types, watchers = infer_types(graph), {}
    for value in graph.producer:
        may_be_tensor = value not in types or types[value].HasField("tensor_type")
        if may_be_tensor and (value in graph.readers or value in graph.outputs):
            watchers[value] = helper.make_node("Size", [value], [f"{value}_size_0"])
    return watchers


def _condition_watchers(graph: Graph) -> dict[str, NodeProto]:
    watchers = {}
    for name, node in graph.nodes.items():
        if node.op_type == "If":
            watchers[name] = helper.make_node("Cast", node.input, [f"{name}_taken_0"], to=TensorProto.INT64)
    return watchers


def _watch(oracle: Oracle, problem: Problem, watchers: list[NodeProto]) -> Collection[Feed]:
    """Only the results of the watchers leave the runtime, and the state of a loop."""
    graph, loop = problem.graph, problem.session.loop
    fed = dict.fromkeys(name for feed in problem.runs.values() for name in feed)
    inputs = [graph.declared[name] for name in fed]
    returned = [node.output[0] for node in watchers] + (loop.state if loop else [])
    watched = graph.rebuilt([*graph.nodes.values(), *watchers], inputs, [ValueInfoProto(name=n) for n in returned])
    side = problem.reference if problem.reference.runner.capabilities.cuts else problem.suspect
    return oracle.run(side.of(watched), problem.session).outputs.values()


def _is_empty(value: Value) -> bool:
    return all(tensor.size == 0 for tensor in tensors_in(value))


def _is_constant(store: Store, value: Value) -> bool:
    if not isinstance(value, Tensor) or value.size < 2:
        return False
    flat = store.get(value).reshape(-1)
    return bool((flat == flat[0]).all() or (flat != flat).all())


def compare_with_expected(oracle: Oracle, confirmed: Confirmed, expected: Feed) -> Misses:
    """In the last run."""
    run, criterion = len(confirmed.inputs.feeds) - 1, confirmed.problem.criterion.at("slices")
    graph, store = confirmed.problem.graph, oracle.store
    inner = [name for name in graph.producer if name in expected and name not in graph.outputs]
    reference = confirmed.seen.reference.outputs.get(run)
    suspect = confirmed.seen.suspect.outputs.get(run)
    if inner and reference is not None:
        # Only the reference is traced. Where the suspect has other values, the search tells of that.
        reference = {**_inner_values(oracle, confirmed.problem, run, inner), **reference}
    misses: Misses = {
        "reference": None if reference is None else _missed(store, run, expected, reference, criterion, inner),
        "suspect": None if suspect is None else _missed(store, run, expected, suspect, criterion, inner),
    }
    missed_in_order = [name for name in graph.producer if name in (misses["reference"] or {})]
    if inner and missed_in_order:
        node = confirmed.loaded.labels[graph.producer[missed_in_order[0]]]
        sentence = "The first expected tensor that the reference misses is {name}, the result of {node}."
        oracle.warn(sentence, name=missed_in_order[0], node=node.title)
    oracle.warn(
        "Compared with the expected outputs, the reference {reference} and the suspect {suspect}.{only}",
        reference=_told(misses["reference"]),
        suspect=_told(misses["suspect"]),
        only=" Inner tensors were compared on the reference only." if inner else "",
    )
    return misses


def both_miss(misses: Misses, graph: Graph) -> bool:
    """A tensor inside the model is the same for both, unless the search finds a fault."""
    by_reference = misses.get("reference")
    if not by_reference:
        return False
    is_inside = not by_reference.keys() <= set(graph.outputs)
    return is_inside or bool(misses["suspect"])


def _missed(
    store: Store, run: int, expected: Feed, got: Feed, criterion: Criterion, inner: list[str]
) -> dict[str, Difference]:
    found = {}
    for name in filter(got.__contains__, expected):
        limit = criterion.limit(name)
        limit = replace(limit, slice_leeway=limit.slice_leeway and _SLICE_LEEWAY)
        found[name] = compare(store, expected[name], got[name], limit)
    if criterion.tolerance.judge:
        outputs = {name: got[name] for name in found if name not in inner}
        found |= criterion.compare(store, expected, outputs, run)
    return {name: difference for name, difference in found.items() if not difference.agrees}


def _told(missed: Collection[str] | None) -> str:
    if missed is None:
        return "gives no outputs"
    return f"differs in {listed(missed)}" if missed else "agrees"


def _inner_values(oracle: Oracle, problem: Problem, run: int, names: list[str]) -> Feed:
    if problem.session.loop or not (problem.reference.runner.capabilities.cuts and problem.graph.can_be_cut):
        raise BisectError("Here --expected takes only outputs. Leave the other tensors out.")
    values = TracedModel(oracle, problem.only([run]), exposed=names).trace.values[run]
    return {name: values[name] for name in names if name in values}
