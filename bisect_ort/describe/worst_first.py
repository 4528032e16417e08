"""The one order of wrong outputs, for the sentence on the worst, the list of samples and the pictures."""

from collections.abc import Iterable

from bisect_ort.result import Comparison


def worst_first(outputs: Iterable[Comparison]) -> list[Comparison]:
    """The output that is furthest off leads, and its runs go by their largest gap.

    Relative errors can't order those: they often tie at 1, and the largest of them need not have the largest gap.
    """
    wrong = [each for each in outputs if not each.difference.agrees]
    wrong.sort(key=lambda each: (each.only_in_padding, -each.difference.severity))
    places = {name: place for place, name in enumerate(dict.fromkeys(each.name for each in wrong))}

    def rank(each: Comparison) -> tuple[bool, int, bool, float]:
        has_a_gap = each.difference.mismatch not in ("shape", "nonfinite")
        return each.only_in_padding, places[each.name], has_a_gap, -each.difference.worst

    return sorted(wrong, key=rank)
