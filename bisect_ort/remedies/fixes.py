"""A change that might get round a fault. Nothing here is known to work until it has been run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.stages import Stage
from bisect_ort.graph.weights import with_small_inline
from bisect_ort.method.candidates import Culprit
from bisect_ort.probe import Deployment, Problem
from bisect_ort.result import Finding
from bisect_ort.targets.target import LEVELS, Level, Runner, Settings

Patch: TypeAlias = Callable[[Graph], Graph]
Accused: TypeAlias = tuple[Culprit, Finding]

_PARTS = ("options", "config", "environ", "session")


@dataclass(frozen=True)
class Fix:
    """`kind` is the same for the same idea applied to other culprits. A `local` one can be tried on a cut first.

    It may `split` the model into stages, or take the `runner` of another release. It holds only on its `condition`.
    """

    kind: object
    summary: str
    settings: Settings
    patches: tuple[Patch, ...] = ()
    local: bool = True
    split: Callable[[Graph], list[Stage]] | None = None
    runner: Runner | None = None
    condition: str = ""
    is_mostly_on_cpu: bool = False

    def patch(self, graph: Graph) -> Graph:
        for patch in self.patches:
            graph = patch(with_small_inline(graph))
        return graph

    def apply(self, problem: Problem) -> Problem:
        """Only the suspect changes."""
        graph = self.patch(problem.graph)
        stages = tuple(self.split(with_small_inline(graph))) if self.split else ()
        runner = self.runner or problem.suspect.runner
        return problem.with_suspect(graph=graph, settings=self.settings, stages=stages, runner=runner)


def settings_for(blamed: Sequence[Accused]) -> Iterator[Fix]:
    suspect = blamed[0][0].traced.problem.suspect
    if all(finding.optimizers for _, finding in blamed):
        names = tuple(dict.fromkeys(name for _, finding in blamed for name in finding.optimizers))
        yield Fix("optimizers", f"Disable {' and '.join(names)}", replace(suspect.settings, disabled_optimizers=names))
    lowest = min(LEVELS.index(finding.level or "disable") for _, finding in blamed)
    if lowest:
        yield at_level(suspect.settings, LEVELS[lowest - 1])
    nodes = {name: each.traced.graph.nodes[name].op_type for each in places(blamed) for name in all_nodes(each)}
    named = {node.name for _, finding in blamed for group in (finding.nodes, *finding.repeats) for node in group}
    yield from variants_of(suspect, nodes, nodes.keys() - named)


def at_level(settings: Settings, level: Level) -> Fix:
    summary = "Turn the graph optimizations off" if level == "disable" else f"Use only the {level} graph optimizations"
    return Fix("level", summary, replace(settings, level=level))


def variants_of(suspect: Deployment, nodes: Mapping[str, str], named_by_us: set[str]) -> Iterator[Fix]:
    for variant in suspect.runner.variants(suspect.settings, nodes):
        changed = [_changed(variant.settings, suspect.settings, part) for part in _PARTS]
        # A name that we gave to a node is found only in our copy of the model.
        needs_copy = any(name in value for part in changed for value in part.values() for name in named_by_us)
        kind = tuple(key for part in changed for key in part)
        patches = (lambda graph: graph,) if needs_copy else ()
        yield Fix(kind, f"Run with {variant.summary}", variant.settings, patches, is_mostly_on_cpu=variant.is_on_cpu)


def on_a_copy(fix: Fix) -> Fix:
    return replace(fix, summary=f"{fix.summary}, on a copy of the model", patches=(lambda graph: graph,))


def combined(fixes: Sequence[Fix], base: Settings) -> Fix:
    parts = {part: dict(getattr(base, part)) for part in _PARTS}
    for fix in fixes:
        for part in _PARTS:
            parts[part] |= _changed(fix.settings, base, part)
    level = min((fix.settings.level for fix in fixes), key=LEVELS.index)
    names = tuple(dict.fromkeys(name for fix in fixes for name in fix.settings.disabled_optimizers))
    summary = "; ".join([fixes[0].summary, *(fix.summary[0].lower() + fix.summary[1:] for fix in fixes[1:])])
    # The patches of single nodes come before those that rewrite the whole model and its names.
    patches = tuple(patch for fix in sorted(fixes, key=lambda fix: not fix.local) for patch in fix.patches)
    condition = " ".join(fix.condition for fix in fixes if fix.condition)
    settings = Settings(level, disabled_optimizers=names, **parts)
    return Fix("combined", summary, settings, patches, local=False, condition=condition)


def places(blamed: Sequence[Accused]) -> list[Culprit]:
    """One for each graph that holds some of the nodes."""
    return [each for culprit, _ in blamed for each in culprit.with_elsewhere]


def all_nodes(culprit: Culprit) -> list[str]:
    return culprit.traced.graph.ordered(culprit.cut.spec.nodes.union(*culprit.repeats))


def _changed(new: Settings, old: Settings, part: str) -> dict[str, str]:
    return {key: value for key, value in getattr(new, part).items() if getattr(old, part).get(key) != value}
