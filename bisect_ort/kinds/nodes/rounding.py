"""Telling rounding from a fault: the nodes that make a difference out of nothing, and those that multiply it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import STEPPING
from bisect_ort.method.audit import Audit
from bisect_ort.method.candidates import Blamed, Cleared, WhyCleared, values_given_by
from bisect_ort.method.clearing import Computed, why_cleared
from bisect_ort.probe import CutResult, RunValues, TracedModel
from bisect_ort.probe.allowance import group_allowance, int8_allowance
from bisect_ort.targets.target import Variant
from bisect_ort.tensors.compare import compare, has_nonfinite
from bisect_ort.tensors.store import tensors_in

# An amplifier multiplies the error by this much at least, and brings it within this factor of the limit.
_GAIN = 8
# The sources that are named together are within this factor of the strongest.
_NAMED_TOGETHER_WITHIN = 3


def stepping_nodes(graph: Graph, nodes: Collection[str]) -> list[str]:
    return [name for name in graph.ordered(nodes) if graph.nodes[name].op_type in STEPPING]


def amplifiers_in(audit: Audit, wrong: Collection[str]) -> list[str]:
    """Sound nodes that turn rounding into a visible difference, and the stepping nodes that differ after them."""
    upstream = audit.graph.ancestors(wrong, set(audit.nodes))
    sound = [node for node in audit.diverging() if node in upstream and audit.is_sound(node)]
    origins = [node for node in sound if _amplifies(audit, node)]
    # With the first step healed, a later one may be taken by rounding of its own.
    later = [node for node in stepping_nodes(audit.graph, sound) if _differs_in_and_out(audit, node)]
    return audit.graph.ordered({*origins, *later}) if origins else []


def sources_in(audit: Audit, wrong: Collection[str], visible_only: bool) -> list[str]:
    """The sound nodes with the largest errors of their own. `visible_only` if those come near the outputs' limit."""
    upstream = audit.graph.ancestors(wrong, set(audit.nodes))
    errors = {}
    for node, own in audit.own.items():
        if own and own.severity and node in upstream and audit.is_within_its_limit(node):
            errors[node] = own.severity
    criterion = audit.traced.problem.criterion.at("whole")
    visible = min(criterion.limit(value).rtol for value in wrong) / _GAIN
    strongest = max(errors.values(), default=0)
    if visible_only and strongest < visible:
        return []
    return audit.graph.ordered(node for node, error in errors.items() if error * _NAMED_TOGETHER_WITHIN >= strongest)


def only_inheriting(traced: TracedModel, amplifiers: Sequence[Cleared], computed: RunValues) -> list[Cleared]:
    """Those that give the reference's results from the inputs that they get in the healed model."""
    if len(amplifiers) < 2:
        return []
    graph, criterion = traced.graph, traced.problem.criterion.at("whole")
    nodes = [node for candidate in amplifiers for node in candidate.nodes]
    differing: set[str] = set()
    for run in values_given_by(amplifiers).keys() & computed.keys():
        trace = traced.trace.values[run]
        results = traced.replay(nodes, {**trace, **computed[run]})
        for value in results.keys() & trace.keys():
            found = compare(traced.store, trace[value], results[value], criterion.limit(value))
            if found.severity >= found.limit / _GAIN:
                differing.add(graph.producer[value])
    return [candidate for candidate in amplifiers if differing.isdisjoint(candidate.nodes)]


def as_rounding(blamed: Blamed) -> Cleared | None:
    """The last nodes of a cut with wrong outputs, as a source or an amplifier, if the cut is cleared."""
    cut, nodes, run = blamed.cut, blamed.nodes, blamed.cut.symptom.run
    assert run is not None
    traced, graph = cut.traced, cut.traced.graph
    last = graph.ordered({graph.producer[value] for value in cut.seen.wrong(run)})
    expected, actual = cut.seen.reference.outputs[run], cut.seen.suspect.outputs[run]
    inputs = {**traced.trace.values[run], **cut.spec.given.get(run, {})}
    found = _last_nodes_of(blamed, last)

    # Each of the last nodes by itself. The cut of one node has been measured already.
    excuses = []
    for node in last:
        alone = Computed.by_node(traced, node, inputs, expected, actual)
        excuses.append(why_cleared(replace(alone, problem=cut.problem, run=run) if len(nodes) == 1 else alone))
    if all(excuses):
        return replace(found, excuse=excuses[0])

    # All nodes together.
    allowance = group_allowance([graph.nodes[node] for node in nodes], cut.problem.criterion.rounding(""))
    together = Computed(traced, nodes, cut.problem, run, inputs, expected, actual, allowance)
    was_measured = cut.problem.criterion.allowance is not None
    excuse = None if was_measured else why_cleared(together)
    if excuse:
        return replace(found, excuse=excuse)
    if len(nodes) > 1 and _only_amplify(cut, last):
        return replace(found, excuse="rounding")

    # As int8 arithmetic that the runtime brings in.
    precise = _setting_that_widens(cut)
    if precise and why_cleared(replace(together, allowance=int8_allowance())):
        return replace(found, why="source", excuse="rounding", precise=precise)
    return None


def _last_nodes_of(blamed: Blamed, last: Sequence[str]) -> Cleared:
    graph = blamed.cut.traced.graph
    get_identical_inputs = all(blamed.nodes.isdisjoint(graph.sources(node)) for node in last)
    why: WhyCleared = "source" if get_identical_inputs else "amplifier"
    values = {}
    for run, results in blamed.values.items():
        values[run] = {name: value for name, value in results.items() if graph.producer.get(name) in last}
    return Cleared(frozenset(last), why, values, was=blamed)


def _only_amplify(cut: CutResult, last: Sequence[str]) -> bool:
    """By a trace of just their inputs, which leaves the fusions before them as they are.

    Moved inputs miss the rounding inside a group where two of its paths cancel, since they move both alike.
    """
    exposed = {value for node in last for value in cut.traced.graph.reads[node]}
    audit = Audit(cut.traced, cut.spec.nodes, cut.spec.runs, exposed)
    amplifiers = amplifiers_in(audit, cut.seen.wrong(cut.symptom.run))
    return all(node in amplifiers and _amplifies(audit, node) for node in last)


def _setting_that_widens(cut: CutResult) -> Variant | None:
    """One that cures the cut by keeping the runtime from computing in int8, which it does by design."""
    suspect, graph = cut.problem.suspect, cut.traced.graph
    for variant in suspect.runner.variants(suspect.settings, {n: graph.nodes[n].op_type for n in cut.spec.nodes}):
        changed = cut.problem.with_suspect(settings=variant.settings)
        if variant.widens_fusions and cut.traced.oracle.ask(changed, cut.symptom) == "gone":
            return variant
    return None


def _amplifies(audit: Audit, node: str) -> bool:
    made, inherited, own = audit.accumulated(node), audit.inherited(node), audit.own.get(node)
    assert made is not None
    has_small_input_error = inherited and inherited.agrees and inherited.finite_severity
    if not (inherited and has_small_input_error) or made.severity < made.limit / _GAIN:
        return False
    makes_most_itself = own is not None and not made.mismatch and 2 * own.severity > made.severity
    if makes_most_itself or made.severity < _GAIN * inherited.finite_severity or _reads_nonfinite(audit, node):
        return False
    # The values that it amplifies may be small ones, which can be far off in a tensor that agrees.
    return inherited.error <= inherited.limit or audit.is_all_sound(audit.graph.reads[node])


def _reads_nonfinite(audit: Audit, node: str) -> bool:
    """An Inf that both sides hold, and that makes a NaN on one, is an overflow and no rounding."""
    made = audit.accumulated(node)
    inputs = (tensor for value in audit.graph.reads[node] for tensor in tensors_in(audit.actual.get(value)))
    return bool(made and made.mismatch == "nonfinite") and any(has_nonfinite(audit.traced.store, t) for t in inputs)


def _differs_in_and_out(audit: Audit, node: str) -> bool:
    made, inherited = audit.accumulated(node), audit.inherited(node)
    return bool(made and not made.agrees and inherited and inherited.severity)
