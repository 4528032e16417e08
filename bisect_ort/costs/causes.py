"""What the profiles show of why some nodes are slower."""

from collections.abc import Iterator, Sequence

from bisect_ort.costs.profiles import COPIES, Ran, Timed
from bisect_ort.costs.sides import REFERENCE, SUSPECT
from bisect_ort.notes import Note
from bisect_ort.targets.providers import CPU

_INSERTED = (*COPIES, "Cast", "Transpose", "ReorderInput", "ReorderOutput")
_MOST_KERNELS = 4


def is_left_to_the_cpu(timed: Timed, provider: str) -> bool:
    return provider != CPU.name and any(ran.kernel.provider == CPU.name for ran in timed.kernels[SUSPECT])


def causes(timed: Timed, provider: str) -> Iterator[Note]:
    """`provider` is the suspect's."""
    reference, suspect = timed.kernels
    if is_left_to_the_cpu(timed, provider):
        copying = sum(ran.kernel.seconds for ran in suspect if ran.operator in COPIES) / timed.seconds(SUSPECT)
        yield Note("The provider leaves it to the CPU, and copies take {share:.0%} of its time.", share=copying)
    before, after = _listed(reference), _listed(suspect)
    if before == after:
        yield Note("Both sides run it as {kernels}.", kernels=after)
    elif not reference:
        yield Note("The reference needs no kernel for it, and the suspect runs {kernels}.", kernels=after)
    elif _has_lost_a_fusion(timed):
        yield Note("A fusion is lost: the reference runs {one}, and the suspect {many}.", one=before, many=after)
    else:
        yield Note("The reference runs it as {before}, and the suspect as {after}.", before=before, after=after)
    slowest = max(suspect, key=lambda ran: ran.kernel.seconds)
    if len(suspect) > 1 and slowest.kernel.seconds > timed.seconds(REFERENCE):
        share = slowest.kernel.seconds / timed.seconds(SUSPECT)
        yield Note("Of the suspect's time there, {kernel} takes {share:.0%}.", kernel=slowest.operator, share=share)


def _has_lost_a_fusion(timed: Timed) -> bool:
    reference, suspect = (sum(ran.operator not in _INSERTED for ran in side) for side in timed.kernels)
    are_the_same_nodes = timed.part.original == timed.part.suspect
    return are_the_same_nodes and reference == 1 and 1 < suspect <= len(timed.nodes)


def _listed(kernels: Sequence[Ran]) -> str:
    """The slowest first, each with the type of its first input."""
    slowest_first = sorted(kernels, key=lambda ran: -ran.kernel.seconds)
    names = list(dict.fromkeys(f"{ran.operator} ({ran.kernel.type})".removesuffix(" ()") for ran in slowest_first))
    return ", ".join(sorted(names[:_MOST_KERNELS])) + " and more" * (len(names) > _MOST_KERNELS)
