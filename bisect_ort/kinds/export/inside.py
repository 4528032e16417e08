"""Which of a module's nodes differ, by the results of the functions that PyTorch calls inside it."""

from bisect_ort.kinds.export.pairing import Parting
from bisect_ort.probe import CutResult, Tracer
from bisect_ort.targets.pytorch import TorchRunner
from bisect_ort.tensors.compare import compare
from bisect_ort.tensors.store import Feed, describe


def first_to_differ(torch: TorchRunner, parting: Parting, cut: CutResult, feed: Feed) -> tuple[str, ...]:
    """The first node on floats from which no value comes that PyTorch has too, if there is one."""
    traced, graph, (run,) = cut.traced, cut.traced.graph, cut.spec.runs
    nodes = graph.ordered(parting.nodes)
    if len(nodes) == 1:
        return ()
    tensors = torch.inside(feed, parting.call)
    tracer = Tracer(traced.oracle, traced.problem.reference, traced.known, bool)
    values = tracer.trace(nodes, {run: parting.given}, traced.sizes).values[run]
    limit = cut.seen.criterion.at("whole").limit("")
    floats, right = [], []
    for node in nodes:
        floats += [name for name in graph.writes[node] if name in values and traced.holds_floats(name)]
    for name in floats:
        alike = [tensor for tensor in tensors if describe(tensor) == describe(values[name])]
        if any(compare(traced.store, tensor, values[name], limit).agrees for tensor in alike):
            right.append(name)
    sound = graph.ancestors(right, parting.nodes)
    # Sizes and constants may be floats too, which PyTorch holds as Python's numbers.
    wrong = [name for name in floats if graph.producer[name] not in sound and name not in traced.known.folded]
    return tuple(graph.producer[name] for name in wrong[:1])
