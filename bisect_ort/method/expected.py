"""Which side agrees with outputs that the user saved elsewhere."""

from collections.abc import Mapping
from dataclasses import replace

from bisect_ort.method.confirm import Confirmed
from bisect_ort.result import SideName
from bisect_ort.tensors.compare import Difference, compare
from bisect_ort.tensors.store import Feed, Store

# No trace of the side that gave them can show a small slice to be rounding, so it gets this much more room.
_SLICE_LEEWAY = 30

# For each side, how it differs in the outputs that it gets wrong. None if it gives no outputs.
Misses = Mapping[SideName, Mapping[str, Difference] | None]


def against_expected(store: Store, confirmed: Confirmed, expected: Feed) -> Misses:
    """Of the last run."""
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
    return {
        "reference": None if reference is None else missed(reference),
        "suspect": None if suspect is None else missed(suspect),
    }


def told(misses: Misses) -> str:
    parts = []
    for side, wrong in misses.items():
        if wrong is None:
            parts.append(f"the {side} gives no outputs")
        else:
            parts.append(f"the {side} differs in {', '.join(wrong)}" if wrong else f"the {side} agrees")
    return f"Compared with the expected outputs, {' and '.join(parts)}."
