"""What the comparison of two models adds to a diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import isfinite
from pathlib import Path

from bisect_ort.describe import converters, table
from bisect_ort.describe.assemble import culprits_of
from bisect_ort.describe.conversion import use_model
from bisect_ort.graph.labels import Labels, labelled
from bisect_ort.graph.noise import random_again
from bisect_ort.graph.weights import save
from bisect_ort.method.partial import PartialResult
from bisect_ort.notes import Note
from bisect_ort.parts.regions.alignment import Alignment
from bisect_ort.parts.regions.blame import Blame
from bisect_ort.parts.regions.conversions import Conversions
from bisect_ort.parts.regions.pairing import Region
from bisect_ort.parts.regions.ranges import causes
from bisect_ort.parts.regions.region_parts import MOST_THINNED, RegionParts
from bisect_ort.parts.regions.two_models import TwoModels
from bisect_ort.result import Comparison, Diagnosis, Finding, Loss, Rewrite, Row, Workaround
from bisect_ort.targets.pasted import named_unlike
from bisect_ort.targets.providers import CPU
from bisect_ort.tensors.compare import worst_of
from bisect_ort.tensors.excerpt import excerpt
from bisect_ort.tensors.store import describe

_MIXED = "mixed.onnx"
_MOST_DETAILS, _MOST_TENSORS, _MOST_NAMED = 12, 2, 8
# Values that don't fit are common and mostly harmless, so they are named only for regions near the top.
_NOTABLE = 0.1
_FOLLOWERS: dict[Blame, str] = {
    "reshaped": "They get inputs of another shape, so they could not be tried by themselves",
    "rounded": "They differ only by rounding in the runs that were traced",
}


def with_rewrite(diagnosis: Diagnosis, models: TwoModels, partial: PartialResult, out: Path | None) -> Diagnosis:
    """Writes the mixed model into `out`."""
    parts, proof, rewrite = models.parts, partial.proof, Rewrite(models.rewritten.summary(), format=_format(partial))
    diagnosis = replace(
        diagnosis,
        rewrite=rewrite,
        nodes=tuple(replace(row, provider=None) for row in diagnosis.nodes),
        suspect=replace(diagnosis.suspect, nodes_run=None),
        warnings=(*diagnosis.warnings, *_warnings(partial)),
    )
    if not (parts and parts.alignment):
        return diagnosis
    alignment = parts.alignment
    rewrite = replace(rewrite, paired=len(alignment.pairing.regions), ranking=tuple(_ranking(parts, alignment)))
    diagnosis = replace(diagnosis, rewrite=rewrite, nodes=_measured(alignment, diagnosis.nodes, partial.loaded.labels))
    if proof and proof.parts is not parts:
        return diagnosis
    if not (proof and diagnosis.findings):
        return _with_best_so_far(diagnosis, parts, out)
    findings, to_keep = [], []
    for culprit, finding in zip(culprits_of(partial), diagnosis.findings, strict=True):
        regions, *repeats = parts.regions_behind(culprit)
        describe_finding = _of_narrowing if culprit.role == "precision" else _of_change
        findings.append(describe_finding(parts, regions, finding))
        to_keep += [
            each
            for each in chain(regions, *repeats)
            if culprit.role == "precision" or _fails_in_its_format(parts, each)
        ]
    argument, code, notes = converters.advice(alignment, to_keep, partial.loaded, parts.ports)
    findings = [replace(each, notes=(*notes, *each.notes)) if each.kind == "precision" else each for each in findings]
    findings.sort(key=lambda finding: finding.kind == "precision")
    findings[0] = _with_followers(parts, findings[0])
    if out and proof.complete:
        fix = _mixed(parts, parts.regions_of(proof.kept), "these nodes", len(findings), out)
        findings = [replace(finding, workarounds=(fix,)) for finding in findings]
        diagnosis = replace(diagnosis, workarounds=(fix,))
    healed = max(proof.healed.seen.differences.values(), key=lambda each: each.severity, default=None)
    rewrite = replace(rewrite, argument=argument, code=code, healed=table.brief(healed))
    return replace(diagnosis, rewrite=rewrite, findings=tuple(findings))


def _with_best_so_far(diagnosis: Diagnosis, parts: RegionParts, out: Path | None) -> Diagnosis:
    """A search that was cut short hands over the smallest set that it had seen to heal the model."""
    regions, alignment = parts.best[0] if parts.best else (), parts.alignment
    if not (out and alignment and diagnosis.rewrite and parts.oracle.expired.is_set()):
        return diagnosis
    if not 0 < len(regions) < len(alignment.pairing.regions):
        return diagnosis
    fix = _mixed(parts, regions, f"{len(alignment.arithmetic(regions))} nodes", 0, out)
    narrow = [region for region in regions if parts.is_narrow(region)]
    argument, code, _ = converters.advice(alignment, narrow, parts.partial.loaded, parts.ports)
    fix = replace(fix, condition="The search was cut short, so fewer may do.")
    return replace(diagnosis, workarounds=(fix,), rewrite=replace(diagnosis.rewrite, argument=argument, code=code))


def _mixed(parts: RegionParts, regions: Sequence[Region], nodes: str, findings: int, out: Path) -> Workaround:
    file = named_unlike(_MIXED, parts.partial.loaded.name)
    save(random_again(parts.mixed(regions).suspect.graph).proto, out / file, parts.oracle.store)
    return use_model(parts.partial, f"Use {file}: the rewritten model, with {nodes} as in the original", file, findings)


def _format(partial: PartialResult) -> str:
    ports = partial.problem.suspect.ports
    assert ports
    return " and ".join(sorted(Conversions(ports.rewritten, ports.original).formats))


def _warnings(partial: PartialResult) -> Iterator[Note]:
    ports, runtime = partial.problem.suspect.ports, partial.problem.suspect.runtime
    assert ports
    placement = (partial.confirmed and partial.confirmed.seen.suspect.placement) or {}
    left = sum(provider != runtime.provider for node, provider in placement.items() if node in ports.rewritten.nodes)
    if left:
        yield Note("{it} left {left} nodes of the rewritten model to another provider.", it=runtime.label, left=left)
    if runtime.provider == CPU.name and "float16" in Conversions(ports.rewritten, ports.original).formats:
        yield Note(
            "The CPU computes chains of float16 nodes in float32, which hides overflow. "
            "Name the provider that you ship on with --suspect."
        )
    for own, name in (*ports.inputs.items(), *ports.outputs.items()):
        if own != name:
            yield Note("By its position, {own} of the rewritten model was taken to be {name}.", own=own, name=name)
    if ports.lacking:
        yield Note("Not compared, since the rewritten model lacks them: {names}.", names=", ".join(ports.lacking))


def _ranking(parts: RegionParts, alignment: Alignment) -> Iterator[Loss]:
    top = max(filter(isfinite, parts.effects.values()), default=0)
    for region, effect in sorted(parts.effects.items(), key=lambda entry: -entry[1]):
        found = causes(alignment, region) if effect >= _NOTABLE * top else []
        yield Loss(
            labelled(region.original, parts.partial.loaded.labels),
            labelled(region.rewritten, parts.own_labels),
            effect if isfinite(effect) else None,
            tuple(cause.note for cause in found),
            tuple(dict.fromkeys(cause.kind for cause in found)),
        )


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


def _fails_in_its_format(parts: RegionParts, region: Region) -> bool:
    """It fails, and differs in nothing else."""
    change, alignment = parts.change_in([region]), parts.blamed[region][1]
    return bool(alignment.failure(region) and alignment.pairing.formats(region) and not change.edits + change.others)


def _of_change(parts: RegionParts, regions: Sequence[Region], finding: Finding) -> Finding:
    change, alignment = parts.change_in(regions), parts.blamed[regions[0]][1]
    told = [*change.edits, *change.others]
    if all(_fails_in_its_format(parts, region) for region in regions):
        formats = " and ".join(sorted(alignment.pairing.formats(regions[0])))
        told = [Note("It computes in {formats} there.", formats=formats)]
    # The kind is that of the regions' own symptom. A wrong shape may only make a later node fail.
    failure = next(filter(None, map(alignment.failure, regions)), None)
    kind = failure.kind if failure else "wrong-result" if finding.failure else finding.kind
    if parts.partial.confirmed and any(map(alignment.miswiring, regions)):
        failure = parts.partial.confirmed.seen.suspect.failure or failure
        kind = failure.kind if failure else kind
    finding = replace(finding, kind=kind, failure=failure and failure.trimmed())
    return _with_regions(parts, regions, finding, change.rewritten, told)


def _of_narrowing(parts: RegionParts, regions: Sequence[Region], finding: Finding) -> Finding:
    regions, told = sorted(regions, key=lambda region: -parts.effects.get(region, 0)), []
    for region in regions:
        title = parts.partial.loaded.labels[region.original[-1]].title
        found = causes(parts.blamed[region][1], region)
        told += [Note("{node}: {cause}.", node=title, cause=cause.note) for cause in found]
    unthinned = [Note("With so many, it was not tried whether each one is needed.")] * (
        len(parts.blamed) > MOST_THINNED
    )
    labels = parts.partial.loaded.labels
    worst_first = dict.fromkeys(labels[node] for region in regions for node in reversed(region.original))
    nodes = tuple(node for node in worst_first if node in finding.nodes)
    finding = replace(finding, kind="precision", nodes=nodes, failure=None, notes=(*finding.notes, *unthinned))
    return _with_regions(parts, regions, finding, [node for region in regions for node in region.rewritten], told)


def _with_regions(
    parts: RegionParts, regions: Sequence[Region], finding: Finding, own: Sequence[str], changes: Sequence[Note]
) -> Finding:
    """Its tensors are the regions' results on identical inputs."""
    tensors = []
    for region in regions[:_MOST_TENSORS]:
        alignment = parts.blamed[region][1]
        for root, difference in alignment.differences(region, alignment.forced).items():
            name = alignment.pairing.pairs[root]
            sides = alignment.expected[name], alignment.value(root, alignment.forced)
            picture = None if difference.agrees else excerpt(alignment.store, *sides, alignment.limit(region, name))
            tensors.append(Comparison(name, alignment.traced.runs[0], difference, picture))
    return replace(
        finding,
        tensors=tuple(tensors),
        details=tuple(each for each in finding.details if each.node in finding.nodes[:_MOST_DETAILS]),
        rewritten=labelled(own, parts.own_labels),
        changes=tuple(changes),
    )


def _with_followers(parts: RegionParts, finding: Finding) -> Finding:
    for kind, why in _FOLLOWERS.items():
        regions = (region for region, (found, _) in parts.blamed.items() if found == kind)
        nodes = labelled((node for region in regions for node in region.original), parts.partial.loaded.labels)
        if nodes:
            titles = ", ".join(node.title for node in nodes[:_MOST_NAMED]) + ", ..." * (len(nodes) > _MOST_NAMED)
            note = Note("Also restored: {nodes}. {why}.", nodes=titles, why=why)
            finding = replace(finding, notes=(*finding.notes, note), followers=finding.followers + nodes)
    return finding
