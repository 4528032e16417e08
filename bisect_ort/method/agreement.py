"""What an agreement is worth: expected outputs that both sides miss, empty outputs, and nodes that saw no data."""

from dataclasses import replace

from onnx import TensorProto, ValueInfoProto, helper

from bisect_ort.errors import BisectError
from bisect_ort.graph.operators import SELECTING
from bisect_ort.graph.protos import bodies, walk
from bisect_ort.graph.shapes import infer_types
from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.probe import Oracle, Problem, TracedModel
from bisect_ort.tensors.compare import Difference, compare
from bisect_ort.tensors.inputs.slots import listed
from bisect_ort.tensors.store import Feed, Store, Tensor, Value, tensors_in

# No trace of the side that gave them can show a small slice to be rounding, so it gets this much more room.
_SLICE_LEEWAY = 30


def warn_of_idle_parts(oracle: Oracle, confirmed: Confirmed, partial: PartialResult) -> None:
    for name in confirmed.problem.graph.outputs:
        values = [outputs[name] for outputs in confirmed.seen.reference.outputs.values() if name in outputs]
        if all(map(_is_empty, values)):
            sentence = "Output {name} is empty, so its agreement shows little. Try an input that gives results."
            partial.warn(sentence, name=name)
        elif all(_is_empty(value) or _is_constant(oracle.store, value) for value in values):
            partial.warn("Output {name} holds one value throughout, so its agreement shows little.", name=name)
    idle = _idle_nodes(oracle, confirmed.problem) if confirmed.problem.graph.can_be_cut else 0
    if idle:
        sentence = "{idle} of {all} nodes saw no data: their tensors were empty, or their branch was not taken."
        partial.warn(sentence, idle=idle, all=len(partial.loaded.labels))


def _idle_nodes(oracle: Oracle, problem: Problem) -> int:
    """How many nodes made only empty tensors, or stand in a branch that no run took."""
    graph, store, loop = problem.graph, oracle.store, problem.session.loop
    # A cache starts empty.
    empty_input = not loop and any(_is_empty(value) for feed in problem.runs.values() for value in feed.values())
    if not empty_input and SELECTING.isdisjoint(node.op_type for node in graph.nodes.values()):
        return 0
    types = infer_types(graph)
    tensors = (v for v in graph.producer if v not in types or types[v].HasField("tensor_type"))
    # Only sizes leave the runtime, so this costs one plain run.
    watchers = {
        v: helper.make_node("Size", [v], [f"{v}_size_0"]) for v in tensors if v in graph.readers or v in graph.outputs
    }
    branching = {name: node for name, node in graph.nodes.items() if node.op_type == "If"}
    conditions = {
        n: helper.make_node("Cast", branching[n].input, [f"{n}_taken_0"], to=TensorProto.INT64) for n in branching
    }
    added = [*watchers.values(), *conditions.values()]
    inputs = [graph.declared[value] for value in dict.fromkeys(n for feed in problem.runs.values() for n in feed)]
    outputs = [
        ValueInfoProto(name=name) for name in (*(node.output[0] for node in added), *(loop.state if loop else ()))
    ]
    watched = graph.rebuilt([*graph.nodes.values(), *added], inputs, outputs)
    side = problem.reference if problem.reference.runner.capabilities.cuts else problem.suspect
    runs = oracle.run(side.of(watched), problem.session).outputs.values()

    def seen(name: str) -> set[bool]:
        return {bool(store.get(tensor).any()) for run in runs for tensor in tensors_in(run[name])}

    idle = 0
    for name, node in graph.nodes.items():
        made = [seen(watchers[value].output[0]) for value in graph.writes[name] if value in watchers]
        idle += bool(made) and all(sizes == {False} for sizes in made)
        for role, body in bodies(node).items() if name in branching else ():
            if seen(conditions[name].output[0]) == {role != "then_branch"}:
                idle += sum(inner.op_type != "Constant" for inner in walk(body.node))
    return idle


def _is_empty(value: Value) -> bool:
    return all(tensor.size == 0 for tensor in tensors_in(value))


def _is_constant(store: Store, value: Value) -> bool:
    if not isinstance(value, Tensor) or value.size < 2:
        return False
    flat = store.get(value).reshape(-1)
    return bool((flat == flat[0]).all() or (flat != flat).all())


def compare_with_expected(oracle: Oracle, confirmed: Confirmed, expected: Feed, partial: PartialResult) -> None:
    """In the last run."""
    run, criterion = len(confirmed.inputs.feeds) - 1, confirmed.problem.criterion.at("slices")
    store, graph = oracle.store, confirmed.problem.graph
    inner = [name for name in graph.producer if name in expected and name not in graph.outputs]

    def missed(outputs: Feed) -> dict[str, Difference]:
        found = {}
        for name in filter(outputs.__contains__, expected):
            limit = criterion.limit(name)
            limit = replace(limit, slice_leeway=limit.slice_leeway and _SLICE_LEEWAY)
            found[name] = compare(store, expected[name], outputs[name], limit)
        if criterion.tolerance.judge:
            found |= criterion.compare(store, expected, {name: outputs[name] for name in found if name not in inner})
        return {name: difference for name, difference in found.items() if not difference.agrees}

    reference, suspect = (side.outputs.get(run) for side in (confirmed.seen.reference, confirmed.seen.suspect))
    if inner and reference is not None:
        values = _with_inner_values(oracle, confirmed.problem, run, inner)
        # Only the reference is traced. Where the suspect has other values, the search tells of that.
        reference = {**values, **reference}
        wrong = missed(reference)
        if first := next((name for name in graph.producer if name in wrong), None):
            sentence = "The first expected tensor that the reference misses is {name}, the result of {node}."
            partial.warn(sentence, name=first, node=partial.loaded.labels[graph.producer[first]].title)
    partial.misses = {
        "reference": None if reference is None else missed(reference),
        "suspect": None if suspect is None else missed(suspect),
    }
    told = {}
    for side, names in partial.misses.items():
        told[side] = "gives no outputs" if names is None else f"differs in {listed(names)}" if names else "agrees"
    sentence = "Compared with the expected outputs, the reference {reference} and the suspect {suspect}.{only}"
    partial.warn(sentence, only=" Inner tensors were compared on the reference only." * bool(inner), **told)


def _with_inner_values(oracle: Oracle, problem: Problem, run: int, names: list[str]) -> Feed:
    if problem.session.loop or not (problem.reference.runner.capabilities.cuts and problem.graph.can_be_cut):
        raise BisectError("Here --expected takes only outputs. Leave the other tensors out.")
    values = TracedModel(oracle, problem.only([run]), exposed=names).trace.values[run]
    return {name: values[name] for name in names if name in values}
