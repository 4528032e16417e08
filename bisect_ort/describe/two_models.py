"""What the comparison of two models adds to a diagnosis. Runs nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import isfinite
from pathlib import Path

from bisect_ort.describe import converters, table
from bisect_ort.describe.details import detail
from bisect_ort.graph.labels import Labels, Node
from bisect_ort.graph.weights import save
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.changes import ChangeReader
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.parts.regions.ranges import causes
from bisect_ort.parts.regions.region_parts import MOST_THINNED, Cure, RewriteExamination
from bisect_ort.result import Comparison, Diagnosis, Finding, Loss, Rewrite, Row, Workaround
from bisect_ort.tensors.compare import worst_of
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.store import describe

_MIXED = "mixed.onnx"
_MOST_DETAILS, _MOST_TENSORS, _MOST_NAMED = 12, 2, 8
# Values that don't fit are common and mostly harmless, so they are named only for regions near the top.
_NOTABLE = 0.1


def with_rewrite(diagnosis: Diagnosis, examination: RewriteExamination, out: Path | None) -> Diagnosis:
    alignment, cure = examination.alignment, examination.cure
    rewrite = Rewrite(examination.rewritten.summary())
    rows = tuple(replace(row, provider=None) for row in diagnosis.nodes)
    diagnosis = replace(diagnosis, rewrite=rewrite, nodes=rows, suspect=replace(diagnosis.suspect, nodes_run=None))
    if not alignment:
        return diagnosis
    teller = _Teller(examination, alignment, diagnosis.private)
    rewrite = replace(rewrite, paired=len(alignment.pairing.regions), ranking=tuple(teller.ranking()))
    diagnosis = replace(diagnosis, rewrite=rewrite, nodes=teller.measured(rows))
    if not cure:
        return diagnosis
    findings = [
        _Teller(examination, cure.changed[group[0]], diagnosis.private).of_change(group)
        for group in _adjoining(list(cure.changed))
    ]
    argument, notes, python = "", list[str](), ""
    if kept := [*cure.narrowed, *filter(teller.fails_in_its_format, cure.changed)]:
        argument, python, notes = converters.advice(alignment, kept, examination.loaded, cure.mixed)
    if cure.narrowed:
        findings.append(teller.of_narrowing(cure, notes))
    for regions, why in (
        (cure.reshaped, "They get inputs of another shape, so they could not be tried by themselves"),
        (cure.rounded, "They differ only by rounding in the runs that were traced"),
    ):
        if nodes := teller.nodes(regions):
            titles = ", ".join(node.title for node in nodes[:_MOST_NAMED]) + ", ..." * (len(nodes) > _MOST_NAMED)
            findings[0] = replace(findings[0], notes=(*findings[0].notes, f"Also restored: {titles}. {why}."))
    if out:
        save(cure.mixed.graph.proto, out / _MIXED, alignment.store)
        summary = f"Use {_MIXED}: the rewritten model, with these nodes as in the original"
        fix = Workaround(summary, python, "", tuple(range(len(findings))), _MIXED)
        findings = [replace(finding, workarounds=(fix,)) for finding in findings]
    healed = worst_of(list(cure.seen.differences.values()))
    rewrite = replace(rewrite, argument=argument, healed=table.brief(healed))
    return replace(diagnosis, rewrite=rewrite, findings=tuple(findings), complete=True)


class _Teller:
    def __init__(self, examination: RewriteExamination, alignment: Alignment, private: bool) -> None:
        self._alignment, self._effects, self._private = alignment, examination.effects, private
        self._labels, self._own_labels = examination.loaded.labels, examination.rewritten.labels
        self._reader = ChangeReader(alignment, self._labels, self._own_labels, private)
        (self._run,) = alignment.traced.runs

    def nodes(self, regions: Iterable[Region]) -> tuple[Node, ...]:
        return _labelled((node for region in regions for node in region.original), self._labels)

    def ranking(self) -> Iterator[Loss]:
        top = max(filter(isfinite, self._effects.values()), default=0)
        for region, effect in sorted(self._effects.items(), key=lambda entry: -entry[1]):
            yield Loss(
                self.nodes([region]),
                _labelled(region.rewritten, self._own_labels),
                effect if isfinite(effect) else None,
                tuple(self._causes(region)) if effect >= _NOTABLE * top else (),
            )

    def measured(self, rows: Sequence[Row]) -> tuple[Row, ...]:
        """The errors of a region stand at its last node."""
        alignment, measured = self._alignment, list(rows)
        for region in alignment.pairing.regions:
            node, found = self._labels[region.original[-1]], alignment.differences(region, alignment.plain)
            measured[node.id] = replace(
                rows[node.id],
                output=describe(alignment.expected.get(alignment.pairing.pairs[region.made[0]])),
                own=table.brief(alignment.own(region)),
                accumulated=table.brief(worst_of(list(found.values())) if found else None),
            )
        return tuple(measured)

    def fails_in_its_format(self, region: Region) -> bool:
        """It fails, and differs in nothing else."""
        change, alignment = self._reader.read([region]), self._alignment
        return bool(
            alignment.failure(region) and alignment.pairing.formats(region) and not change.edits + change.others
        )

    def of_change(self, regions: Sequence[Region]) -> Finding:
        change = self._reader.read(regions)
        failure = next(filter(None, map(self._alignment.failure, regions)), None)
        told = [*change.edits, *change.others]
        if all(map(self.fails_in_its_format, regions)):
            told = [f"It computes in {' and '.join(sorted(self._alignment.pairing.formats(regions[0])))} there."]
        finding = self._finding(regions, change.original, change.rewritten, told)
        return replace(finding, kind=failure.kind, failure=failure.trimmed()) if failure else finding

    def of_narrowing(self, cure: Cure, notes: list[str]) -> Finding:
        regions = sorted(cure.narrowed, key=lambda region: -self._effects.get(region, 0))
        told = [
            f"{self._labels[region.original[-1]].title}: {cause}."
            for region in regions
            for cause in self._causes(region)
        ]
        if len(cure.changed) + len(regions) + len(cure.reshaped) + len(cure.rounded) > MOST_THINNED:
            notes = [*notes, "With so many, it was not tried whether each one is needed."]
        original = self._alignment.arithmetic(regions)
        own = [node for region in regions for node in region.rewritten]
        return replace(self._finding(regions, original, own, told), kind="precision", notes=tuple(notes))

    def _causes(self, region: Region) -> list[str]:
        found = causes(self._alignment, region)
        return list(dict.fromkeys(cause.partition(":")[0] for cause in found)) if self._private else found

    def _finding(
        self, regions: Sequence[Region], original: Sequence[str], own: Sequence[str], changes: Sequence[str]
    ) -> Finding:
        traced = self._alignment.traced
        shown = traced.graph.ordered(set(original))[:_MOST_DETAILS]
        return Finding(
            "wrong-result",
            _labelled(original, self._labels),
            heals=True,
            proof="substitution",
            run=self._run,
            tensors=tuple(self._tensors(regions[:_MOST_TENSORS])),
            details=tuple(detail(traced, node, self._run, self._labels) for node in shown),
            rewritten=_labelled(own, self._own_labels),
            changes=tuple(changes),
        )

    def _tensors(self, regions: Iterable[Region]) -> Iterator[Comparison]:
        alignment = self._alignment
        for region in regions:
            for root, difference in alignment.differences(region, alignment.in_step).items():
                name = alignment.pairing.pairs[root]
                sides = alignment.expected[name], alignment.value(root, alignment.in_step)
                pictured = not (self._private or difference.agrees)
                picture = excerpt(alignment.store, *sides, alignment.limit(region, name)) if pictured else None
                yield Comparison(name, self._run, difference, picture)


def _labelled(names: Iterable[str], labels: Labels) -> tuple[Node, ...]:
    return tuple(sorted({labels[name] for name in names}, key=lambda node: node.id))


def _adjoining(regions: Sequence[Region]) -> list[list[Region]]:
    """Regions that share nodes are one change."""
    groups: list[list[Region]] = []
    for region in regions:
        nodes = set(region.original), set(region.rewritten)
        touching = [
            group
            for group in groups
            if any(nodes[0].intersection(each.original) or nodes[1].intersection(each.rewritten) for each in group)
        ]
        groups = [group for group in groups if group not in touching]
        groups.append([*(each for group in touching for each in group), region])
    return groups
