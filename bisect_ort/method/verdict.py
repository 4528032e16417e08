"""From the evidence to the verdict. Nothing else says "agree"."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from bisect_ort.method.events import Misses
from bisect_ort.notes import Note, Values
from bisect_ort.result import Verdict

Reason: TypeAlias = Literal[
    "only the copy",
    "not searched",
    "unsteady",
    "unexplained",
    "unexamined",
    "went away",
    "differs from itself",
    "not compared",
    "outputs lost",
    "no reference",
    "earlier model",
    "expected missed",
    "rounding",
    "near tie",
]
_SENTENCES: dict[Reason, str] = {
    "rounding": "No node is wrong beyond rounding. If the reference computes those named, every output agrees.",
    "near tie": "Every output is within its limit. Two tokens score so nearly alike that rounding picks one.",
    "only the copy": "Only the file itself shows this, and a copy with the same nodes does not. Either it comes and "
    "goes, or the runtime minds the file's name, or that it or its weights are links: copy them into one folder.",
    "not searched": "A .ort file can't be cut apart. To find the node, pass the .onnx file that it was made from.",
    "unsteady": "The nodes that showed the symptom did not show it again in a fresh process.",
    "unexplained": "No set of nodes that shows the symptom by itself could be shown to cause it in the model.",
    "unexamined": "The model agrees only with some nodes set aside that could not be examined.",
    "went away": "One session showed this, and others did not. Pass the input several times to catch it.",
    "differs from itself": "A side gives other outputs in another session, and no node was shown to cause that.",
    "not compared": "The outputs agree in the runs that the reference finished, but it fails on others.",
    "outputs lost": "The rewritten model lacks some outputs. If that is meant, cut them from the original too.",
    "earlier model": "The decoder agrees where both sides get the same results of the encoder, and differs where each "
    "has its own. So the cause lies in a model that runs before it.",
    "no reference": "With no reference, only failures can be found. Name one to compare the outputs.",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the runs showed, with no opinion on it."""

    # The untouched model, in every session that was seen. Both sides share the values of random nodes.
    failed: bool = False
    beyond_limit: bool = False
    runs_not_compared: bool = False
    lacks_outputs: bool = False
    has_no_reference: bool = False
    misses_expected: bool = False
    picks_another_token: bool = False
    differs_only_together: bool = False
    only_the_copy_works: bool = False
    # The search: nodes that passed their proof, and what else was healed.
    culprits: bool = False
    rounding: bool = False
    unexamined: bool = False
    did_not_repeat: bool = False
    could_not_search: bool = False
    # With all that healed, the model runs and agrees in every run.
    complete: bool = True
    # Each side gave the same outputs in a second session. It is only tried before noise is claimed.
    repeats_itself: bool = True


def decide(evidence: Evidence) -> tuple[Verdict, Reason | None]:
    if evidence.culprits:
        return "fault", None
    doubt = _doubt(evidence)
    if doubt:
        return "inconclusive", doubt
    # Outputs within their limit agree, whatever rounding was found on the way.
    if evidence.beyond_limit and evidence.rounding:
        return ("noise", "rounding") if evidence.repeats_itself else ("inconclusive", "differs from itself")
    if evidence.misses_expected:
        return "inconclusive", "expected missed"
    return ("noise", "near tie") if evidence.picks_another_token else ("agree", None)


def _doubt(evidence: Evidence) -> Reason | None:
    """What was seen and is not accounted for."""
    if evidence.only_the_copy_works:
        return "only the copy"
    if evidence.could_not_search:
        return "not searched"
    if evidence.did_not_repeat:
        return "unsteady"
    if not evidence.complete:
        return "unexplained"
    if evidence.unexamined:
        return "unexamined"
    if evidence.failed or (evidence.beyond_limit and not evidence.rounding):
        return "went away"
    if evidence.runs_not_compared:
        return "not compared"
    if evidence.lacks_outputs:
        return "outputs lost"
    if evidence.differs_only_together:
        return "earlier model"
    if evidence.has_no_reference:
        return "no reference"
    return None


def in_words(reason: Reason, misses: Misses) -> Note:
    if reason != "expected missed":
        return Note(_SENTENCES[reason])
    name, worst = max((misses["reference"] or {}).items(), key=lambda entry: entry[1].severity)
    if worst.mismatch == "shape":
        size = "{name} is {worst.suspect}, and {worst.reference} was expected"
    elif worst.mismatch == "nonfinite":
        size = "{name} has NaN or Inf in other places"
    else:
        size = "{worst.wrong:,} of {worst.total:,} values of {name} are off, by up to {gap}"
    return Note(
        "The two sides agree with each other, and both miss the expected outputs: {size}. "
        "The export is the likely cause, unless the expected outputs come from other inputs.",
        size=Note(size, name=name, worst=worst, gap=Values(f"{worst.worst:.2g}")),
    )
