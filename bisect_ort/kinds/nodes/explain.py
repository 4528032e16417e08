"""What else can be said of a fault: the level and the optimizers behind it, and a third opinion."""

from dataclasses import replace

from bisect_ort.kinds.nodes.third_opinion import with_third_opinion
from bisect_ort.method.candidates import Culprit
from bisect_ort.method.cure import cures
from bisect_ort.method.proof import Proof
from bisect_ort.probe import CutResult
from bisect_ort.result import Finding
from bisect_ort.search import Answer
from bisect_ort.search.minimal import minimal
from bisect_ort.targets.target import LEVELS, Level


def explain(proof: Proof, culprit: Culprit, finding: Finding) -> Finding:
    level = _lowest_level(culprit.cut) if culprit.cut.problem.suspect.runner.capabilities.levels else None
    optimizers = _optimizers(proof, culprit) if level != "disable" else ()
    finding = replace(finding, level=level, optimizers=optimizers)
    return with_third_opinion(culprit, finding)


def _lowest_level(cut: CutResult) -> Level:
    own = cut.problem.suspect.settings.level
    for level in LEVELS[: LEVELS.index(own)]:
        if cut.traced.oracle.ask(cut.problem.with_settings(level=level), cut.symptom) == "same":
            return level
    return own


def _optimizers(proof: Proof, culprit: Culprit) -> tuple[str, ...]:
    """Searched on the cut, which is cheap, and on the whole model if that answer does not hold there."""
    oracle, cut, suspect = culprit.traced.oracle, culprit.cut, culprit.cut.problem.suspect
    names = suspect.runner.optimizers(oracle.file_of(cut.problem.graph), suspect.settings)
    if not names:
        return ()

    def cures_cut(off: list[str]) -> Answer:
        answer = oracle.ask(cut.problem.with_settings(disabled_optimizers=tuple(off)), cut.symptom)
        return "same" if answer == "gone" else "gone"

    def cures_model(off: list[str]) -> Answer:
        cured = cures(proof, [culprit], lambda problem: problem.with_settings(disabled_optimizers=tuple(off)))
        return "same" if cured else "gone"

    # The search drops from the front first, and the most specific names should stay.
    candidates = list(reversed(names))
    for ask in (cures_cut, cures_model):
        if ask(candidates) != "same":
            continue
        found = minimal(candidates, ask)
        others = [name for name in candidates if name not in found]
        if len(found) > 1 and others and ask(others) == "same":
            found = min(found, minimal(others, ask), key=len)
        if cures_model(found) == "same":
            # A cut may meet an optimizer that the model does not.
            return tuple(minimal(found, cures_model))
    return ()
