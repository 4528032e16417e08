"""Telling rounding from a fault: the nodes that make a difference out of nothing, and those that multiply it."""

from collections.abc import Collection, Sequence

import numpy as np

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.operators import ILL_CONDITIONED, STEPPING
from bisect_ort.graph.patch import with_full_accuracy
from bisect_ort.graph.protos import bodies
from bisect_ort.method.allowed_differences import is_free_choice
from bisect_ort.method.audit import Audit
from bisect_ort.method.parts import Candidate
from bisect_ort.probe import CutResult, Observation, Oracle, Problem, RunValues, Session, TracedModel
from bisect_ort.probe.limits import is_coarse
from bisect_ort.tensors.compare import compare, distance, has_nonfinite, pair_of
from bisect_ort.tensors.store import Tensor, Value, is_float, tensors_in

# An amplifier multiplies the error by this much at least, and brings it within this factor of the limit.
_GAIN = 8
# The sources that are named together are within this factor of the strongest.
_ALIKE = 3
_JITTER_TRIALS = 3
_JITTER_MARGIN, _JITTER_MARGIN_OF_THE_WORST = 2, 10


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
    return audit.graph.ordered(node for node, error in errors.items() if error * _ALIKE >= strongest)


def only_inherits(traced: TracedModel, amplifiers: Sequence[Candidate], computed: RunValues) -> list[Candidate]:
    """Those that give the reference's results from the inputs that they get in the healed model."""
    if len(amplifiers) < 2:
        return []
    graph, criterion = traced.graph, traced.problem.criterion.at("whole")
    differing: set[str] = set()
    for run in {run for candidate in amplifiers for run in candidate.values if run in computed}:
        trace = traced.trace.values[run]
        results = traced.replay(
            [node for candidate in amplifiers for node in candidate.nodes], {**trace, **computed[run]}
        )
        for value in results.keys() & trace.keys():
            found = compare(traced.store, trace[value], results[value], criterion.limit(value))
            if found.severity >= found.limit / _GAIN:
                differing.add(graph.producer[value])
    return [candidate for candidate in amplifiers if differing.isdisjoint(candidate.nodes)]


def as_rounding(cut: CutResult, bisected: bool) -> Candidate | None:
    """The last nodes of a cut with wrong outputs, as a source or an amplifier, if rounding explains those outputs."""
    traced, graph, run, nodes = cut.traced, cut.traced.graph, cut.symptom.run, cut.spec.nodes
    assert run is not None
    wrong = cut.seen.wrong(run)
    last = graph.ordered({graph.producer[value] for value in wrong})
    fed_alike = all(nodes.isdisjoint(graph.sources(node)) for node in last)
    made = {value for node in last for value in graph.writes[node]}
    values = {at: {name: feed[name] for name in made & feed.keys()} for at, feed in cut.seen.suspect.outputs.items()}
    found = Candidate(frozenset(last), "source" if fed_alike else "amplifier", "noise", values, cut, bisected)
    expected, actual = cut.seen.reference.outputs[run], cut.seen.suspect.outputs[run]
    if all(is_free_choice(traced, node, traced.trace.values[run], expected, actual) for node in last):
        return found
    if len(nodes) > 1:
        audit = Audit(traced, nodes, cut.spec.runs, {value for node in last for value in graph.reads[node]})
        if set(last) <= set(amplifiers_in(audit, wrong)) and all(_amplifies(audit, node) for node in last):
            return found
    elif is_coarse(graph.nodes[last[0]]) and _reference_is_as_coarse(cut, last[0]):
        return found
    elif not _may_be_excused(traced, cut, last[0]):
        return None
    return found if rounding_moves_as_far(traced.oracle, cut.problem, cut.seen, run) else None


def _reference_is_as_coarse(cut: CutResult, name: str) -> bool:
    """An outlier can take a node that may round coarsely beyond any limit, on the reference too.

    So both sides are held against the reference's result at full accuracy.
    """
    oracle, problem, run = cut.traced.oracle, cut.problem, cut.symptom.run
    assert run is not None
    exact = oracle.run(problem.reference.of(with_full_accuracy(problem.graph, [name])), problem.session).outputs.get(
        run
    )
    if exact is None:
        return False
    sides = (side.outputs[run] for side in (cut.seen.reference, cut.seen.suspect))
    ours, theirs = (problem.criterion.compare(oracle.store, exact, outputs) for outputs in sides)
    return all(theirs[value].severity <= _JITTER_MARGIN * ours[value].error for value in theirs)


def _may_be_excused(traced: TracedModel, cut: CutResult, name: str) -> bool:
    """Most single nodes are held to their limit: disturbed inputs would excuse a weak algorithm too."""
    run, node = cut.symptom.run, traced.graph.nodes[name]
    assert run is not None
    for value in cut.seen.wrong(run):
        sides = (side.outputs[run][value] for side in (cut.seen.reference, cut.seen.suspect))
        pair = pair_of(traced.store, next(sides), next(sides), cut.problem.criterion.limit(value))
        if pair and pair.biased:
            return False
    only_in_a_slice = not traced.oracle.compare_at(cut.seen, "whole").wrong(run)
    return only_in_a_slice or node.op_type in ILL_CONDITIONED or bool(bodies(node))


def rounding_moves_as_far(oracle: Oracle, problem: Problem, seen: Observation, run: int) -> bool:
    """Do inputs that are disturbed by rounding move the reference's own outputs as far as the suspect's are off?"""
    store, random, wrong = oracle.store, np.random.default_rng(0), seen.wrong(run)
    step = max(seen.criterion.rounding(name).step for name in wrong)

    def disturbed(value: Value) -> Value:
        if not (isinstance(value, Tensor) and is_float(value.type)):
            return value
        array = store.get(value)
        return store.put(np.asarray(array * (1 + step * random.uniform(-1, 1, array.shape))).astype(array.dtype))

    feeds = [{name: disturbed(value) for name, value in problem.runs[run].items()} for _ in range(_JITTER_TRIALS)]
    # The last run is the control: a reference that moves without being disturbed shows nothing.
    moved = oracle.run(problem.reference, Session(dict(enumerate([*feeds, problem.runs[run]])))).outputs
    undisturbed = moved.pop(_JITTER_TRIALS, None)
    expected, actual = seen.reference.outputs[run], seen.suspect.outputs[run]
    for name in wrong:
        limit = seen.criterion.limit(name)
        if undisturbed is None or not compare(store, expected[name], undisturbed[name], limit).agrees:
            return False
        pair = pair_of(store, expected[name], actual[name], limit)
        if pair is None or seen.differences[run, name].mismatch == "nonfinite":
            return False
        others = (pair_of(store, expected[name], outputs[name], limit) for outputs in moved.values())
        farthest = max((pair.distance_to(other.got) for other in others if other), default=0)
        if distance(store, expected[name], actual[name], limit) > _JITTER_MARGIN * farthest:
            return False
        # A distance counts no value as more than wholly wrong, so a flipped step would excuse an error of any size.
        largest = max(compare(store, expected[name], outputs[name], limit).error for outputs in moved.values())
        if pair.floats and seen.differences[run, name].error > _JITTER_MARGIN_OF_THE_WORST * largest:
            return False
    return True


def _amplifies(audit: Audit, node: str) -> bool:
    made, inherited, own = audit.accumulated(node), audit.inherited(node), audit.own.get(node)
    assert made is not None
    if not (inherited and inherited.agrees and inherited.error) or made.severity < made.limit / _GAIN:
        return False
    makes_most_itself = own is not None and not made.mismatch and 2 * own.severity > made.severity
    return not makes_most_itself and made.severity >= _GAIN * inherited.error and not _reads_nonfinite(audit, node)


def _reads_nonfinite(audit: Audit, node: str) -> bool:
    """An Inf that both sides hold, and that makes a NaN on one, is an overflow and no rounding."""
    made = audit.accumulated(node)
    inputs = (tensor for value in audit.graph.reads[node] for tensor in tensors_in(audit.actual.get(value)))
    return bool(made and made.mismatch == "nonfinite") and any(has_nonfinite(audit.traced.store, t) for t in inputs)


def _differs_in_and_out(audit: Audit, node: str) -> bool:
    made, inherited = audit.accumulated(node), audit.inherited(node)
    return bool(made and not made.agrees and inherited and inherited.severity)
