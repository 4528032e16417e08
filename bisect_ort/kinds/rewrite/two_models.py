"""What all kinds with a second model share: the problem, the limits, and what is told of the two."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from bisect_ort.describe import table
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.noise import random_names, with_fixed_noise
from bisect_ort.graph.prepare import prepare
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.conversions import Conversions
from bisect_ort.kinds.rewrite.ranking import Ranking, losses
from bisect_ort.method.kind import Kind
from bisect_ort.method.partial import PartialResult
from bisect_ort.notes import Note
from bisect_ort.probe import Criterion, LoadedModel, Observation, Ports, Problem
from bisect_ort.result import Deviation, Diagnosis, Rewrite, Row
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Target, coarsest
from bisect_ort.tensors.compare import worst_of
from bisect_ort.tensors.store import describe

FIXED_NOISE = Note("Each random node got the same fixed values in both models.")


def with_fixed_values(model: LoadedModel, names: Sequence[str]) -> LoadedModel:
    """For the results of its random nodes that have these `names`, so that two models can be compared."""
    if not (names and random_names(model.source)):
        return model
    fixed = with_fixed_noise(model.source, names)
    return LoadedModel(model.name, fixed, *prepare(fixed, None, False))


class TwoModels(Kind):
    """The suspect runs the `rewritten` model. `on_cpu` starts a CPU, if neither side is one."""

    def __init__(self, original: LoadedModel, rewritten: LoadedModel, on_cpu: Callable[[], Target]) -> None:
        super().__init__(original)
        self.rewritten, self.on_cpu = rewritten, on_cpu

    @property
    def of_suspect(self) -> LoadedModel:
        return self.rewritten

    def problem(self, one_model: Problem) -> Problem:
        graph, original = self.rewritten.graph, one_model.graph
        is_narrowed = bool(Conversions(graph, original).formats)
        precision = coarsest([one_model.precision, "float16" if is_narrowed else "float32"])
        criterion = Criterion.of_model(original, one_model.criterion.tolerance, precision, rewritten=True)
        ports = Ports.of(graph, original)
        criterion = replace(criterion, judged=frozenset(ports.outputs.values()))
        return replace(one_model.with_suspect(graph=graph, ports=ports), criterion=criterion)

    def with_both(self, diagnosis: Diagnosis, partial: PartialResult, rankings: Sequence[Ranking]) -> Diagnosis:
        """The second model, and what its `rankings` have measured, if it came to any."""
        ports = partial.problem.suspect.ports
        assert ports
        formats = Conversions(ports.rewritten, ports.original).formats
        rewrite = Rewrite(self.rewritten.summary(), format=" and ".join(sorted(formats)))
        rows = tuple(replace(row, provider=None) for row in diagnosis.nodes)
        if rankings:
            paired = sum(len(ranking.alignment.pairing.regions) for ranking in rankings)
            ranked = losses(rankings, partial.loaded.labels, self.rewritten.inlined().labels)
            rewrite = replace(rewrite, paired=paired, ranking=ranked)
        for ranking in rankings:
            rows = _measured(ranking.alignment, rows, partial.loaded.labels)
        return replace(
            diagnosis,
            rewrite=rewrite,
            nodes=rows,
            suspect=replace(diagnosis.suspect, nodes_run=None),
            warnings=(*diagnosis.warnings, *_warnings(partial, ports, formats)),
        )


def worst_output(seen: Observation) -> Deviation | None:
    return table.brief(max(seen.differences.values(), key=lambda each: each.severity, default=None))


def _warnings(partial: PartialResult, ports: Ports, formats: Collection[str]) -> Iterator[Note]:
    runtime = partial.problem.suspect.runtime
    placement = (partial.confirmed and partial.confirmed.seen.suspect.placement) or {}
    left = sum(provider != runtime.provider for node, provider in placement.items() if node in ports.rewritten.nodes)
    if left:
        yield Note("{it} left {left} nodes of the rewritten model to another provider.", it=runtime.label, left=left)
    if runtime.provider == CPU.name and "float16" in formats:
        yield Note(
            "The CPU computes chains of float16 nodes in float32, which hides overflow. "
            "Name the provider that you ship on with --suspect."
        )
    for own, name in (*ports.inputs.items(), *ports.outputs.items()):
        if own != name:
            yield Note("By its position, {own} of the rewritten model was taken to be {name}.", own=own, name=name)
    if ports.lacking:
        yield Note("Not compared, since the rewritten model lacks them: {names}.", names=", ".join(ports.lacking))


def _measured(alignment: Alignment, rows: Sequence[Row], labels: Labels) -> tuple[Row, ...]:
    """The errors of a region stand at its last node."""
    measured = list(rows)
    for region in alignment.pairing.regions:
        node, found = labels[region.original[-1]], alignment.differences(region, alignment.plain)
        measured[node.id] = replace(
            rows[node.id],
            output=describe(alignment.expected.get(alignment.pairing.pairs[region.made[0]])),
            own=table.brief(alignment.own(region)),
            accumulated=table.brief(worst_of(found.values()) if found else None),
        )
    return tuple(measured)
