"""Which side agrees with outputs that the user saved elsewhere."""

from bisect_ort.diagnosis.confirming.confirm import Confirmed
from bisect_ort.tensors.store import Feed, Store


def against_expected(store: Store, confirmed: Confirmed, expected: Feed) -> str:
    """A sentence on the last run."""
    run = len(confirmed.inputs.feeds) - 1
    told = []
    for side, outcome in (("reference", confirmed.seen.reference), ("suspect", confirmed.seen.suspect)):
        if (outputs := outcome.outputs.get(run)) is None:
            told.append(f"the {side} gives no outputs")
            continue
        found = confirmed.problem.compare(
            store, expected, {name: outputs[name] for name in expected if name in outputs}
        )
        wrong = [name for name, difference in found.items() if not difference.agrees]
        told.append(f"the {side} differs in {', '.join(wrong)}" if wrong else f"the {side} agrees")
    return f"Compared with the expected outputs, {told[0]} and {told[1]}."
