"""A data set and a conversion, in sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

from bisect_ort.describe.worst_first import furthest_first, worst_first
from bisect_ort.report import words
from bisect_ort.result import Comparison, Converted, Dataset, Diagnosis, Sizes, Tally, Top

# Below this share of what a conversion saves, the original may be the better choice.
_LITTLE = 1 / 3


@dataclass(frozen=True)
class Sample:
    """`worst` is that of its outputs, and `top` tells of the output that holds scores."""

    name: str
    worst: Comparison
    top: Top | None

    @property
    def is_changed(self) -> bool:
        return bool(self.top and self.top.changed)


def sentences(diagnosis: Diagnosis) -> Iterator[str]:
    dataset = diagnosis.dataset
    if dataset is None:
        return
    told = f"{_tally(diagnosis, dataset, dataset.all)}."
    samples = worst_samples(diagnosis)
    is_passed_by_all = diagnosis.verdict == "agree" and dataset.all.agreeing == dataset.all.samples
    if samples and not (is_passed_by_all or samples[0].worst.only_in_padding):
        told += f" The worst is {samples[0].name}."
    yield told[0].upper() + told[1:]


def worst_samples(diagnosis: Diagnosis) -> list[Sample]:
    """The worst first. A loop is told by its steps."""
    if diagnosis.dataset is None or diagnosis.loop:
        return []
    outputs = worst_first(diagnosis.outputs)
    if diagnosis.dataset.metric and not outputs:
        # A score that holds makes every output agree, however far off it is.
        outputs = furthest_first(each for each in diagnosis.outputs if each.difference.severity)
    scored = next((each.name for each in outputs if each.top), None)
    tops = {each.run: each.top for each in diagnosis.outputs if each.name == scored}
    samples: dict[int, Sample] = {}
    for each in outputs:
        samples.setdefault(each.run, Sample(diagnosis.runs[each.run].source, each, tops.get(each.run)))
    return list(samples.values())


def scores(diagnosis: Diagnosis) -> list[list[str]]:
    """What `of_cure` says in figures, as a table with its titles first. No column is empty."""
    dataset, rewrite = diagnosis.dataset, diagnosis.rewrite
    converted, sizes = rewrite and rewrite.converted, rewrite and rewrite.sizes
    if not (converted or sizes or (dataset and dataset.cured)):
        return []
    names, amounts = ["Reference", "Suspect", "With this"], [0, 0, 0]
    if converted:
        names, amounts = ["Original", "Plain conversion", "Converted"], [converted.original_bytes, 0, converted.bytes]
    elif rewrite:
        names = ["Original", "Rewritten", "Mixed"]
        amounts = [sizes.original, sizes.rewritten, sizes.mixed] if sizes else amounts
    columns = [["", *names], ["Size", *(words.size(amount) if amount else "" for amount in amounts)]]
    if dataset:
        tallies = dataset.all, dataset.cured
        agreeing = [f"{tally.agreeing:,} of {tally.samples:,}" if tally else "" for tally in tallies]
        columns.append([f"{'Steps' if diagnosis.loop else 'Samples'} that agree", "", *agreeing])
    if dataset and dataset.metric and dataset.all.reference is not None:
        scored = [_score(tally.suspect) if tally else "" for tally in (dataset.all, dataset.cured)]
        columns.append([dataset.metric, _score(dataset.all.reference), *scored])
    return [list(row) for row in zip(*(column for column in columns if any(column[1:])), strict=True)]


def beside_scores(diagnosis: Diagnosis) -> str:
    """What `of_cure` says, and the table of `scores` does not."""
    dataset, rewrite = diagnosis.dataset, diagnosis.rewrite
    told = []
    if rewrite and rewrite.converted:
        told.append(f"It keeps {words.count(rewrite.converted.kept, 'node')} in float32.")
        told.append(_remarks_on(rewrite.converted))
    if rewrite and rewrite.sizes:
        told.append(_saving_left(rewrite.sizes))
    return " ".join(filter(None, [*told, _of_held_back(diagnosis, dataset)]))


def of_cure(diagnosis: Diagnosis) -> str:
    """What the model that is handed over is worth."""
    dataset, converted = diagnosis.dataset, diagnosis.rewrite and diagnosis.rewrite.converted
    told = [_of_converted(converted)] if converted else []
    if diagnosis.rewrite and diagnosis.rewrite.sizes:
        told.append(_of_sizes(diagnosis.rewrite.sizes))
    if dataset and dataset.cured:
        told.append(f"With it, {_tally(diagnosis, dataset, dataset.cured)}.")
    return " ".join(filter(None, [*told, _of_held_back(diagnosis, dataset)]))


def _of_held_back(diagnosis: Diagnosis, dataset: Dataset | None) -> str:
    if dataset is None or dataset.held_back is None:
        return ""
    return f"Of those that the search never saw, {_tally(diagnosis, dataset, dataset.held_back)}."


def _of_converted(converted: Converted) -> str:
    told = (
        f"It has {words.size(converted.bytes)} against {words.size(converted.original_bytes)}, "
        f"and {words.count(converted.kept, 'node')} kept in float32."
    )
    return f"{told} {_remarks_on(converted)}".strip()


def _remarks_on(converted: Converted) -> str:
    told = ""
    if not converted.narrow and not converted.kept:
        told += " The converter found no weight to convert."
    elif not converted.narrow:
        told += " No weight could be converted within the limit."
    elif converted.kept and _saves_little(converted):
        told += " Little of the saving is left."
    return (told + " A shorter list may do." * (not converted.is_smallest)).strip()


def _saves_little(converted: Converted) -> bool:
    """float16 can save half of the size, and int8 three quarters."""
    at_most = 0.5 if converted.conversion == "float16" else 0.75
    return converted.original_bytes - converted.bytes < _LITTLE * at_most * converted.original_bytes


def _of_sizes(sizes: Sizes) -> str:
    told = (
        f"It has {words.size(sizes.mixed)}, against {words.size(sizes.rewritten)} for the rewritten model "
        f"and {words.size(sizes.original)} for the original."
    )
    return f"{told} {_saving_left(sizes)}".strip()


def _saving_left(sizes: Sizes) -> str:
    saved, left = sizes.original - sizes.rewritten, sizes.original - sizes.mixed
    # A simplifier saves a few bytes too, but that is not what it is for.
    if saved < 0.2 * sizes.original or left >= _LITTLE * saved:
        return ""
    return f"{'Little' if left > 0 else 'None'} of the saving is left."


def _score(score: float | None) -> str:
    return "no number" if score is None else f"{score:.4g}"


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
