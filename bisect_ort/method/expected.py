"""Which side agrees with outputs that the user saved elsewhere."""

from dataclasses import replace

from bisect_ort.method.partial import Confirmed, PartialResult
from bisect_ort.tensors.compare import Difference, compare
from bisect_ort.tensors.store import Feed, Store

# No trace of the side that gave them can show a small slice to be rounding, so it gets this much more room.
_SLICE_LEEWAY = 30


def compare_with_expected(store: Store, confirmed: Confirmed, expected: Feed, partial: PartialResult) -> None:
    """In the last run."""
    run, criterion = len(confirmed.inputs.feeds) - 1, confirmed.problem.criterion.at("slices")

    def missed(outputs: Feed) -> dict[str, Difference]:
        found = {}
        for name in filter(outputs.__contains__, expected):
            limit = criterion.limit(name)
            limit = replace(limit, slice_leeway=limit.slice_leeway and _SLICE_LEEWAY)
            found[name] = compare(store, expected[name], outputs[name], limit)
        if criterion.tolerance.judge:
            found = criterion.compare(store, expected, {name: outputs[name] for name in found})
        return {name: difference for name, difference in found.items() if not difference.agrees}

    reference, suspect = (side.outputs.get(run) for side in (confirmed.seen.reference, confirmed.seen.suspect))
    partial.misses = {
        "reference": None if reference is None else missed(reference),
        "suspect": None if suspect is None else missed(suspect),
    }
    told = {}
    for side, wrong in partial.misses.items():
        told[side] = "gives no outputs" if wrong is None else f"differs in {', '.join(wrong)}" if wrong else "agrees"
    partial.warn("Compared with the expected outputs, the reference {reference} and the suspect {suspect}.", **told)
