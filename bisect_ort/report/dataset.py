"""A data set and a conversion, in sentences."""

from collections.abc import Iterator

from bisect_ort.report import words
from bisect_ort.result import Converted, Dataset, Diagnosis, Tally


def sentences(diagnosis: Diagnosis) -> Iterator[str]:
    dataset = diagnosis.dataset
    if dataset is None:
        return
    told = f"{_tally(dataset, dataset.all)}."
    wrong = [each for each in diagnosis.outputs if not each.difference.agrees]
    if wrong:
        told += f" The worst is {diagnosis.runs[max(wrong, key=lambda each: each.difference.severity).run].source}."
    yield told[0].upper() + told[1:]


def of_cure(diagnosis: Diagnosis) -> str:
    """What the model that is handed over is worth."""
    dataset, converted = diagnosis.dataset, diagnosis.rewrite and diagnosis.rewrite.converted
    told = [_of_converted(converted)] if converted else []
    if dataset and dataset.cured:
        told.append(f"With it, {_tally(dataset, dataset.cured)}.")
    if dataset and dataset.held_back:
        told.append(f"Of those that the search never saw, {_tally(dataset, dataset.held_back)}.")
    return " ".join(told)


def _of_converted(converted: Converted) -> str:
    told = (
        f"It has {words.size(converted.bytes)} against {words.size(converted.original_bytes)}, "
        f"and {words.count(converted.kept, 'node')} kept in float32."
    )
    told += " No weight could be converted within the limit." * (not converted.narrow)
    return told + " A shorter list may do." * (not converted.is_smallest)


def _tally(dataset: Dataset, tally: Tally) -> str:
    told = f"{tally.agreeing:,} of {words.count(tally.samples, 'sample')} agree"
    if tally.reference is None:
        return told
    score = "no number" if tally.suspect is None else f"{tally.suspect:.4g}"
    allowed = f" and may drop by {dataset.max_drop:g}" * (tally is dataset.all)
    reference = f"where the reference has {tally.reference:.4g}{allowed}"
    return f"{told} value by value, and {dataset.metric} is {score}, {reference}"
