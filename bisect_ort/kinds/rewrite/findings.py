"""The culprits of a rewrite as findings: what changed in their regions, or how their values miss the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from bisect_ort.graph.labels import Node, labelled
from bisect_ort.kinds.findings import culprits_of, finding_of
from bisect_ort.kinds.rewrite.blame import Blame
from bisect_ort.kinds.rewrite.converter_lists import Advice, advice_on
from bisect_ort.kinds.rewrite.misrun import Misrun, misrun_of
from bisect_ort.kinds.rewrite.pairing import Region
from bisect_ort.kinds.rewrite.ranges import causes
from bisect_ort.kinds.rewrite.search import MOST_THINNED, RegionSearch
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.events import Confirmed
from bisect_ort.method.proof import Proof
from bisect_ort.notes import Note
from bisect_ort.result import Comparison, Finding
from bisect_ort.tensors.excerpt import excerpt

MOST_DETAILS = 12
_MOST_TENSORS, _MOST_NAMED = 2, 8
_UNTHINNED = Note("With so many, it was not tried whether each one is needed.")
_FOLLOWERS: dict[Blame, str] = {
    "reshaped": "They get inputs of another shape, so they could not be tried by themselves",
    "rounded": "They differ only by rounding in the runs that were traced",
}


@dataclass(frozen=True)
class Told:
    """Each of the `culprits` has its finding. The changes come first, and then the lost precision."""

    culprits: Sequence[Culprit]
    findings: Sequence[Finding]
    advice: Advice
    # By the number of each finding that is the runtime's fault.
    misruns: Mapping[int, Misrun]


def told_of(search: RegionSearch, proof: Proof, confirmed: Confirmed) -> Told:
    culprits = sorted(culprits_of(proof, search.labels), key=lambda culprit: culprit.charge == "precision")
    to_keep = []
    for culprit in culprits:
        for region in chain(*search.regions_behind(culprit)):
            if culprit.charge == "precision" or _fails_in_its_format(search, region):
                to_keep.append(region)
    advice = advice_on({region: search.homes[region] for region in to_keep}, confirmed.loaded, search.healer.ports)
    findings, misruns = [], {}
    for number, culprit in enumerate(culprits):
        regions, finding = search.regions_behind(culprit)[0], finding_of(culprit, search.labels)
        is_misrun = search.blames[regions[0]] == "misrun"
        misrun = misrun_of(search.alignments[regions[0]], regions[0]) if is_misrun else None
        if misrun:
            misruns[number] = misrun
            finding = _of_change(search, regions, finding, confirmed)
            findings.append(replace(finding, changes=(), referee="reference", newer_release=misrun.newer_release))
        elif culprit.charge == "precision":
            findings.append(_of_narrowing(search, regions, replace(finding, notes=advice.notes + finding.notes)))
        else:
            findings.append(_of_change(search, regions, finding, confirmed))
    findings[0] = _with_followers(search, findings[0])
    return Told(culprits, findings, advice, misruns)


def _fails_in_its_format(search: RegionSearch, region: Region) -> bool:
    """It fails, and differs in nothing else."""
    alignment = search.alignments[region]
    if not (alignment.failure(region) and alignment.pairing.formats(region)):
        return False
    change = search.change_in([region])
    return not (change.edits or change.others)


def _of_change(search: RegionSearch, regions: Sequence[Region], finding: Finding, confirmed: Confirmed) -> Finding:
    change, alignment = search.change_in(regions), search.alignments[regions[0]]
    told = [*change.edits, *change.others]
    if all(_fails_in_its_format(search, region) for region in regions):
        formats = " and ".join(sorted(alignment.pairing.formats(regions[0])))
        told = [Note("It computes in {formats} there.", formats=formats)]
    # The kind is that of the regions' own symptom. A wrong shape may only make a later node fail.
    failure = next(filter(None, map(alignment.failure, regions)), None)
    if any(map(alignment.miswiring, regions)):
        failure = confirmed.seen.suspect.failure or failure
    if failure:
        finding = replace(finding, kind=failure.kind, failure=failure.trimmed())
    elif finding.failure:
        finding = replace(finding, kind="wrong-result", failure=None)
    return _with_regions(search, regions, finding, change.rewritten, told)


def _of_narrowing(search: RegionSearch, regions: Sequence[Region], finding: Finding) -> Finding:
    effects = {region: effect for ranking in search.rankings for region, effect in ranking.effects.items()}
    regions = sorted(regions, key=lambda region: -effects.get(region, 0))
    told, worst_first = [], list[Node]()
    for region in regions:
        title = search.labels[region.original[-1]].title
        for cause in causes(search.alignments[region], region):
            told.append(Note("{node}: {cause}.", node=title, cause=cause.note))
        worst_first += map(search.labels.__getitem__, reversed(region.original))
    nodes = tuple(node for node in dict.fromkeys(worst_first) if node in finding.nodes)
    notes = (*finding.notes, _UNTHINNED) if len(search.blames) > MOST_THINNED else finding.notes
    finding = replace(finding, kind="precision", nodes=nodes, failure=None, notes=notes)
    return _with_regions(search, regions, finding, [node for region in regions for node in region.rewritten], told)


def _with_regions(
    search: RegionSearch, regions: Sequence[Region], finding: Finding, own: Sequence[str], changes: Sequence[Note]
) -> Finding:
    """Its tensors are the regions' results on identical inputs."""
    tensors = []
    for region in regions[:_MOST_TENSORS]:
        alignment = search.alignments[region]
        for root, difference in alignment.differences(region, alignment.forced).items():
            name = alignment.pairing.pairs[root]
            want, got = alignment.expected[name], alignment.value(root, alignment.forced)
            picture = None if difference.agrees else excerpt(alignment.store, want, got, alignment.limit(region, name))
            tensors.append(Comparison(name, alignment.traced.runs[0], difference, picture))
    return replace(
        finding,
        tensors=tuple(tensors),
        details=tuple(each for each in finding.details if each.node in finding.nodes[:MOST_DETAILS]),
        rewritten=tuple(sorted(labelled(own, search.own_labels), key=lambda node: node.op_type == "Cast")),
        changes=tuple(changes),
    )


def _with_followers(search: RegionSearch, finding: Finding) -> Finding:
    for kind, why in _FOLLOWERS.items():
        nodes = labelled((node for region in search.blamed_as(kind) for node in region.original), search.labels)
        if nodes:
            titles = ", ".join(node.title for node in nodes[:_MOST_NAMED]) + ", ..." * (len(nodes) > _MOST_NAMED)
            note = Note("Also restored: {nodes}. {why}.", nodes=titles, why=why)
            finding = replace(finding, notes=(*finding.notes, note), followers=finding.followers + nodes)
    return finding
