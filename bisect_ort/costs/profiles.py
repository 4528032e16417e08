"""The two profiles, matched to the user's own nodes across fusions, inserted casts and copies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from bisect_ort.costs.bench import Bench
from bisect_ort.costs.sides import REFERENCE, SUSPECT, Part, Place, Sides
from bisect_ort.graph.graph import Graph
from bisect_ort.targets.stopwatch import Kernel

COPIES = ("MemcpyToHost", "MemcpyFromHost")
# The layout optimizer renames every tensor, and names a kernel after the one that it replaces.
_LAYOUT_SUFFIXES = ("_bn_nchwc", "_nchwc")
# Of a float16 tensor that the CPU computes in float32.
_WIDENED_PREFIX = "InsertedPrecisionFreeCast_"
_SUMS = ("Add", "Sum")
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip")
# A convolution in that layout adds its fourth input to its result.
_INPUTS_WITH_A_SUM = 4


@dataclass(frozen=True)
class Ran:
    operator: str
    kernel: Kernel


@dataclass(frozen=True)
class Timed:
    """The kernels that ran for a part, on each side. `nodes` leaves out those that both sides fold into constants."""

    part: Part
    nodes: frozenset[str]
    kernels: tuple[list[Ran], list[Ran]]

    def seconds(self, side: int) -> float:
        return sum(each.kernel.seconds for each in self.kernels[side])

    @property
    def extra(self) -> float:
        return self.seconds(SUSPECT) - self.seconds(REFERENCE)


def profiled(bench: Bench, sides: Sides) -> list[Timed]:
    """Empty unless both sides tell what each kernel took."""
    ran: dict[Place, list[Ran]] = {}
    fused: list[tuple[Place, Place]] = []
    # Our copy of the model has a name for every node.
    for side, subject in enumerate(sides.pair_of(sides.problem)):
        profile = bench.profile(subject)
        if profile is None:
            return []
        optimized, kernels = profile
        owners = owners_of(optimized, sides.graphs[side])
        fused += [((side, one), (side, other)) for one, other in fusions(owners, sides.graphs[side])]
        for node in optimized.node:
            if node.name in kernels and owners[node.name]:
                ran.setdefault((side, owners[node.name][0]), []).append(Ran(node.op_type, kernels[node.name]))
    graph, data, timed = sides.graphs[REFERENCE], sides.graphs[REFERENCE].data_values, []
    for part in sides.parts(fused):
        on_sides: tuple[list[Ran], list[Ran]] = [], []
        for side in (REFERENCE, SUSPECT):
            for name in sides.graphs[side].ordered(part.on(side)):
                on_sides[side].extend(ran.get((side, name), ()))
        working = {name for name in part.original if (REFERENCE, name) in ran or (SUSPECT, name) in ran}
        working.update(name for name in part.original if not data.isdisjoint(graph.writes[name]))
        timed.append(Timed(part, frozenset(working or part.original), on_sides))
    return timed


def owners_of(optimized: GraphProto, graph: Graph) -> dict[str, list[str]]:
    """For each kernel, the user's nodes that it is known to compute. One that the runtime added serves a neighbour."""
    # A copy may have taken over the name of the tensor that it copies.
    copied = {node.input[0]: node.output[0] for node in optimized.node if node.op_type in COPIES}
    owners = {node.name: _by_names(node, graph, copied) for node in optimized.node}
    for node in optimized.node:
        if node.name.endswith(_LAYOUT_SUFFIXES) and owners[node.name]:
            _add_fused_followers(node, owners[node.name], graph)
    writer = {value: node.name for node in optimized.node for value in node.output}
    reader = {value: node.name for node in reversed(optimized.node) for value in node.input}
    for node in optimized.node:
        # A copy is the cost of the node on the CPU, which for this one is the writer.
        if node.op_type == "MemcpyFromHost" and node.input[0] in writer:
            owners[node.name] = owners[writer[node.input[0]]][-1:]
    for node in reversed(optimized.node):
        served = (owners[reader[value]] for value in node.output if value in reader)
        owners[node.name] = owners[node.name] or next(served, [])[:1]
    for node in optimized.node:
        serving = (owners[writer[value]] for value in node.input if value in writer)
        owners[node.name] = owners[node.name] or next(serving, [])[:1]
    return owners


def fusions(owners: Mapping[str, list[str]], graph: Graph) -> Iterator[tuple[str, str]]:
    """Pairs of nodes in one kernel. A fusion keeps its last result, so a node that has vanished lies before that."""
    owned = {name for names in owners.values() for name in names}
    folding = _folding(graph)
    for names in owners.values():
        yield from ((names[0], other) for other in names[1:])
    for name in graph.nodes:
        if name in owned:
            continue
        for neighbour in (graph.sinks(name) or graph.sources(name))[:1]:
            # A constant was folded, which is no work of its reader's.
            if (name in folding) == (neighbour in folding):
                yield name, neighbour


def _folding(graph: Graph) -> set[str]:
    """The nodes that need no input. Runtimes keep the DequantizeLinear of a weight, to fuse it with its reader."""
    fixed, found = set(graph.constants), set()
    for name, node in graph.nodes.items():
        if fixed.issuperset(graph.reads[name]) and node.op_type != "DequantizeLinear":
            fixed.update(graph.writes[name])
            found.add(name)
    return found


def _by_names(kernel: NodeProto, graph: Graph, copied: Mapping[str, str]) -> list[str]:
    """The node whose name it has, and those whose results it gives."""
    if kernel.op_type in COPIES:
        return []
    namesakes, values = [], [*kernel.output, *(copied[value] for value in kernel.output if value in copied)]
    if kernel.op_type != "Cast":
        values = [value.removeprefix(_WIDENED_PREFIX) for value in values]
    if kernel.name in graph.nodes:
        namesakes.append(kernel.name)
    else:
        values += [kernel.name.removesuffix(suffix) for suffix in _LAYOUT_SUFFIXES]
    return [*namesakes, *(graph.producer[value] for value in values if value in graph.producer)]


def _add_fused_followers(kernel: NodeProto, names: list[str], graph: Graph) -> None:
    """The layout optimizer takes a sum and an activation into a convolution, and leaves no name of theirs."""
    has_sum = len(kernel.input) == _INPUTS_WITH_A_SUM
    has_activation = any(attribute.name == "activation" for attribute in kernel.attribute)
    for operators in (_SUMS * has_sum, _ACTIVATIONS * has_activation):
        sinks = graph.sinks(names[-1])
        if len(sinks) == 1 and graph.nodes[sinks[0]].op_type in operators:
            names.append(sinks[0])
