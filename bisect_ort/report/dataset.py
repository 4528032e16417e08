"""A data set and a conversion, in sentences."""

from collections.abc import Iterator

from bisect_ort.report import words
from bisect_ort.result import Converted, Dataset, Diagnosis, Sizes, Tally

# Below this share of what a conversion saves, the original may be the better choice.
_LITTLE = 1 / 3


def sentences(diagnosis: Diagnosis) -> Iterator[str]:
    dataset = diagnosis.dataset
    if dataset is None:
        return
    told = f"{_tally(diagnosis, dataset, dataset.all)}."
    wrong = [each for each in diagnosis.outputs if not (each.difference.agrees or each.only_in_padding)]
    if wrong and not diagnosis.loop:
        told += f" The worst is {diagnosis.runs[max(wrong, key=lambda each: each.difference.severity).run].source}."
    yield told[0].upper() + told[1:]


def of_cure(diagnosis: Diagnosis) -> str:
    """What the model that is handed over is worth."""
    dataset, converted = diagnosis.dataset, diagnosis.rewrite and diagnosis.rewrite.converted
    told = [_of_converted(converted)] if converted else []
    if diagnosis.rewrite and diagnosis.rewrite.sizes:
        told.append(_of_sizes(diagnosis.rewrite.sizes))
    if dataset and dataset.cured:
        told.append(f"With it, {_tally(diagnosis, dataset, dataset.cured)}.")
    if dataset and dataset.held_back:
        told.append(f"Of those that the search never saw, {_tally(diagnosis, dataset, dataset.held_back)}.")
    return " ".join(told)


def _of_converted(converted: Converted) -> str:
    told = (
        f"It has {words.size(converted.bytes)} against {words.size(converted.original_bytes)}, "
        f"and {words.count(converted.kept, 'node')} kept in float32."
    )
    if not converted.narrow and not converted.kept:
        told += " The converter found no weight to convert."
    elif not converted.narrow:
        told += " No weight could be converted within the limit."
    elif converted.kept and _saves_little(converted):
        told += " Little of the saving is left."
    return told + " A shorter list may do." * (not converted.is_smallest)


def _saves_little(converted: Converted) -> bool:
    """float16 can save half of the size, and int8 three quarters."""
    at_most = 0.5 if converted.conversion == "float16" else 0.75
    return converted.original_bytes - converted.bytes < _LITTLE * at_most * converted.original_bytes


def _of_sizes(sizes: Sizes) -> str:
    told = (
        f"It has {words.size(sizes.mixed)}, against {words.size(sizes.rewritten)} for the rewritten model "
        f"and {words.size(sizes.original)} for the original."
    )
    saved, left = sizes.original - sizes.rewritten, sizes.original - sizes.mixed
    # A simplifier saves a few bytes too, but that is not what it is for.
    if saved < 0.2 * sizes.original or left >= _LITTLE * saved:
        return told
    return f"{told} {'Little' if left > 0 else 'None'} of the saving is left."


def _tally(diagnosis: Diagnosis, dataset: Dataset, tally: Tally) -> str:
    told = f"{tally.agreeing:,} of {words.count(tally.samples, 'step' if diagnosis.loop else 'sample')} agree"
    if tally.reference is None:
        return told
    digits = _digits(tally.reference, tally.suspect)
    score = "no number" if tally.suspect is None else f"{tally.suspect:.{digits}g}"
    allowed = f" and may drop by {dataset.max_drop:g}" * (tally is dataset.all)
    reference = f"where the reference has {tally.reference:.{digits}g}{allowed}"
    return f"{told} value by value, and {dataset.metric} is {score}, {reference}"


def _digits(reference: float, suspect: float | None) -> int:
    """Enough to tell two scores apart."""
    for digits in range(4, 10):
        if suspect is None or f"{reference:.{digits}g}" != f"{suspect:.{digits}g}":
            return digits
    return 4
