"""Why a verdict is noise or inconclusive, in a sentence or two."""

from bisect_ort.diagnosis.confirming.expected import Misses
from bisect_ort.diagnosis.verdict import Reason

_SENTENCES: dict[Reason, str] = {
    "rounding": "No node is wrong beyond rounding. With those named computed by the reference, every output agrees.",
    "unsteady": "The nodes that showed the symptom did not show it again in a fresh process.",
    "unexplained": "No set of nodes that shows the symptom by itself could be shown to cause it in the model.",
    "unexamined": "The model agrees only with some nodes set aside that could not be examined.",
    "went away": "The first session showed this, and later ones did not. Pass the input several times to catch it.",
    "differs from itself": "A side gives other outputs in another session, and no node was shown to cause that.",
    "not compared": "The outputs agree in the runs that the reference finished, but it fails on others.",
}


def in_words(reason: Reason, misses: Misses) -> str:
    if reason != "expected missed":
        return _SENTENCES[reason]
    name, worst = max((misses["reference"] or {}).items(), key=lambda entry: entry[1].severity)
    if worst.mismatch == "shape":
        size = f"{name} is {worst.suspect}, and {worst.reference} was expected"
    elif worst.mismatch == "nonfinite":
        size = f"{name} has NaN or Inf in other places"
    else:
        size = f"{worst.wrong:,} of {worst.total:,} values of {name} are off, by up to {worst.worst:.2g}"
    return (
        f"The two sides agree with each other, and both miss the expected outputs: {size}. "
        "The export is the likely cause, unless the expected outputs come from other inputs."
    )
