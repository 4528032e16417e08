"""Fixes for the whole model that need no theory of a culprit: for rounding, in stages, and by release."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.patch import in_float32, with_accuracy_level
from bisect_ort.graph.protos import count_nodes
from bisect_ort.graph.stages import Stage, in_stages, with_branches, with_open_ranks
from bisect_ort.method.candidates import blamed_among, nodes_of, rounding_among
from bisect_ort.method.proof import Proof
from bisect_ort.probe import TracedModel
from bisect_ort.probe.limits import is_coarse
from bisect_ort.remedies.fixes import Fix, at_level, variants_of
from bisect_ort.targets.installs.releases import is_another_release
from bisect_ort.targets.target import LEVELS

# Nobody would ship more.
_MOST_STAGES = 32
_TRACED_RANKS = "The ranks between the stages are those that your inputs gave, so other sizes may fail."


def for_rounding(proof: Proof, traced: TracedModel) -> Iterator[Fix]:
    """`traced` has every tensor in its trace."""
    suspect, graph = traced.problem.suspect, traced.graph
    variants = variants_of(suspect, {}, set())
    yield from (fix for fix in variants if suspect.runner.precision(fix.settings) != suspect.precision)
    for precise in {each.precise.summary: each.precise for each in proof.rounding if each.precise}.values():
        yield Fix("precise", f"Run with {precise.summary}", precise.settings)
    coarse = [name for name, node in graph.nodes.items() if is_coarse(node)]
    if coarse:
        patch = partial(with_accuracy_level, nodes=coarse, level=0)
        yield Fix("accuracy", "Use a copy of the model with accuracy_level=0", suspect.settings, (patch,))
    for nodes in dict.fromkeys([nodes_of(proof.rounding), _with_feeders(proof, graph)]):
        if traced.precision_of(nodes) == "float16":
            patch = partial(in_float32, nodes=nodes, types=traced.types_at(nodes))
            summary = f"Use a copy of the model that computes {len(nodes)} of its nodes in float32"
            yield Fix("float32", summary, suspect.settings, (patch,))
    if suspect.runner.capabilities.levels:
        yield from (
            at_level(suspect.settings, level) for level in reversed(LEVELS[: LEVELS.index(suspect.settings.level)])
        )


def by_branches(proof: Proof, traced: TracedModel) -> Iterator[Fix]:
    """Where all that was healed is one If, its branches may still run on the provider."""
    suspect, healed = traced.problem.suspect, _healed(proof)
    node = traced.graph.nodes[min(healed)] if len(healed) == 1 else None
    if node is None or node.op_type != "If" or not suspect.runner.capabilities.stages:
        return

    def split(graph: Graph) -> list[Stage]:
        return with_branches(_split(traced, healed, graph), node.name)

    if not any(stage.on_cpu and not stage.only_if for stage in split(traced.graph)):
        taken = {traced.array_of(node.input[0], values).any() for values in traced.trace.values.values()}
        condition = "" if len(taken) > 1 else "Your inputs took only one of the branches, so the other is untried."
        summary = "Run each branch of the If as a model of its own, and pick one in Python"
        fix = Fix("branches", summary, suspect.settings, local=False, split=split, condition=condition)
        yield from _for_any_rank_first(fix, traced)


def staged(proof: Proof, traced: TracedModel) -> Iterator[Fix]:
    """All that was healed runs on the CPU. For nodes that only round, so does what feeds them, if it must."""
    suspect, healed = traced.problem.suspect, _healed(proof)
    for nodes in dict.fromkeys([healed, healed | _with_feeders(proof, traced.graph)]):
        stages = _split(traced, nodes, traced.graph)
        moved = sum(count_nodes(stage.graph.nodes.values()) for stage in stages if stage.on_cpu)
        kept = sum(count_nodes(stage.graph.nodes.values()) for stage in stages if not stage.on_cpu)
        if suspect.runner.capabilities.stages and kept and len(stages) <= _MOST_STAGES:
            summary = f"Run the model in {len(stages)} stages, with {moved} of its nodes on the CPU"
            split = partial(_split, traced, nodes)
            fix = Fix("stages", summary, suspect.settings, local=False, split=split, is_mostly_on_cpu=moved > kept)
            yield from _for_any_rank_first(fix, traced)


def _for_any_rank_first(fix: Fix, traced: TracedModel) -> Iterator[Fix]:
    """Some providers refuse a tensor without a rank. They get those of the trace, on that condition."""
    split = fix.split
    assert split

    def split_openly(graph: Graph) -> list[Stage]:
        return [with_open_ranks(stage, graph, traced.known) for stage in split(graph)]

    yield replace(fix, split=split_openly)
    pairs = zip(split(traced.graph), split_openly(traced.graph), strict=True)
    if any(one.graph.serialized != other.graph.serialized for one, other in pairs):
        yield replace(fix, condition=f"{fix.condition} {_TRACED_RANKS}".strip())


def _healed(proof: Proof) -> frozenset[str]:
    return nodes_of([*blamed_among(proof.kept), *rounding_among(proof.kept)])


def _split(traced: TracedModel, on_cpu: frozenset[str], graph: Graph) -> list[Stage]:
    return in_stages(graph, on_cpu, traced.known, traced.trace.values.values(), traced.store)


def by_release(proof: Proof) -> Iterator[Fix]:
    """The reference's release, with the suspect's settings."""
    reference, suspect = proof.healer.problem.reference, proof.healer.problem.suspect
    theirs, ours = reference.runtime, suspect.runtime
    if is_another_release(ours, theirs) and not proof.oracle.alone:
        for level in dict.fromkeys([suspect.settings.level, reference.settings.level]):
            at = f" at the optimization level {level}" * (level != suspect.settings.level)
            settings = replace(suspect.settings, level=level)
            yield Fix("release", f"Use release {theirs.release}{at}", settings, local=False, runner=reference.runner)


def _with_feeders(proof: Proof, graph: Graph) -> frozenset[str]:
    """The nodes that round, and all that they read from."""
    results = [value for name in nodes_of(proof.rounding) for value in graph.writes[name]]
    return frozenset(graph.ancestors(results, graph.nodes))
