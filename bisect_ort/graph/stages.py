"""A model as several that run one after the other, so that some of its nodes can run on the CPU."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace

from bisect_ort.graph.branches import resolved
from bisect_ort.graph.cut import cut_out, values_of, without_unread
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.shapes import Knowledge, declare, dimensions
from bisect_ort.tensors.store import Feed, Store


@dataclass(frozen=True)
class Stage:
    """One with `only_if` runs only where that value is true, or false."""

    graph: Graph
    on_cpu: bool
    only_if: tuple[str, bool] | None = None


def in_stages(
    graph: Graph, on_cpu: Collection[str], known: Knowledge, traces: Collection[Feed], store: Store
) -> list[Stage]:
    """As few as the order of the nodes allows. Each holds either nodes `on_cpu`, or others."""
    folding = {name for name in graph.nodes if known.folded.issuperset(graph.writes[name])}
    folding -= {graph.producer.get(value) for value in graph.outputs}
    needed = graph.ancestors(graph.outputs, graph.nodes.keys() - folding)
    # The odd stages are those of the CPU.
    stage_of: dict[str, int] = {}
    for name in graph.ordered(needed):
        earliest = max((stage_of[source] for source in graph.sources(name) if source in stage_of), default=0)
        stage_of[name] = earliest + (earliest % 2 != (name in on_cpu))
    stages: list[Stage] = []
    for number in sorted(set(stage_of.values())):
        nodes = [name for name, stage in stage_of.items() if stage == number]
        outputs = [
            graph.declared[value]
            if value in graph.outputs
            else declare(value, known.types.get(value), values_of(value, traces))
            for value in graph.results(nodes)
        ]
        if not stages:
            outputs += [graph.declared[value] for value in graph.outputs if value in graph.constants]
        stages.append(Stage(cut_out(graph, nodes, outputs, known, traces, store), bool(number % 2)))
    return stages


def with_open_ranks(stage: Stage, whole: Graph, known: Knowledge) -> Stage:
    """Without the ranks that only a trace gave. Other inputs may give others, as after a Squeeze without axes."""
    model = deepcopy(stage.graph.proto)
    for value in (*model.graph.input, *model.graph.output):
        is_inner = value.name not in whole.inputs and value.name not in whole.outputs
        declared, inferred = dimensions(value.type), dimensions(known.types.get(value.name))
        if is_inner and declared is not None and (inferred is None or len(inferred) != len(declared)):
            value.type.tensor_type.ClearField("shape")
    return replace(stage, graph=Graph(model))


def with_branches(stages: list[Stage], name: str) -> list[Stage]:
    """The stage that holds just the If `name` gives way to one for each branch, on the provider."""
    found = []
    for stage in stages:
        node = stage.graph.nodes.get(name)
        if node is None or len(stage.graph.nodes) > 1 or node.input[0] not in stage.graph.inputs:
            found.append(stage)
            continue
        for role, when in (("then_branch", True), ("else_branch", False)):
            found += _of_branch(resolved(stage.graph, {name: role}), (node.input[0], when))
    return found


def _of_branch(branch: Graph, only_if: tuple[str, bool]) -> list[Stage]:
    """A provider that compiles a model may refuse an output that is a constant, so the CPU hands those out."""
    outputs = branch.proto.graph.output
    computed = [value for value in outputs if value.name not in branch.constants]
    constant = [value for value in outputs if value.name in branch.constants]
    stages = []
    if computed:
        graph = branch.rebuilt(list(branch.nodes.values()), branch.declared_inputs, computed)
        stages.append(Stage(without_unread(graph), False, only_if))
    if constant:
        stages.append(Stage(branch.rebuilt([], [], constant), True, only_if))
    return stages
