"""The one order of wrong outputs, for the sentence on the worst, the list of samples and the pictures."""

from collections.abc import Iterable

from bisect_ort.result import Comparison


def worst_first(outputs: Iterable[Comparison]) -> list[Comparison]:
    """Those that are wrong."""
    return furthest_first(each for each in outputs if not each.difference.agrees)


def furthest_first(outputs: Iterable[Comparison]) -> list[Comparison]:
    """The output that is furthest off leads, and its runs go by their largest gap.

    Relative errors can't order those: they often tie at 1, and the largest of them need not have the largest gap.
    """
    by_error = sorted(outputs, key=lambda each: (each.only_in_padding, -each.difference.severity))
    places = {name: place for place, name in enumerate(dict.fromkeys(each.name for each in by_error))}

    def rank(each: Comparison) -> tuple[bool, int, bool, float]:
        has_a_gap = each.difference.mismatch not in ("shape", "nonfinite")
        return each.only_in_padding, places[each.name], has_a_gap, -each.difference.worst

    return sorted(by_error, key=rank)
