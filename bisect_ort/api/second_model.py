"""The model that the suspect runs, where that is another: the user's rewritten one, or a converter's."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from onnx import ModelProto

from bisect_ort.api.job import Job
from bisect_ort.api.time_limit import TimeLimit
from bisect_ort.errors import BisectError
from bisect_ort.graph.noise import random_names, with_fixed_noise
from bisect_ort.graph.prepare import prepare
from bisect_ort.graph.read import read_model
from bisect_ort.method.partial import PartialResult
from bisect_ort.notes import Note
from bisect_ort.parts.conversion.converting import Converting
from bisect_ort.parts.conversion.keep_search import KeepSearch
from bisect_ort.parts.regions.two_models import TwoModels
from bisect_ort.probe import LoadedModel, Observation
from bisect_ort.probe.events import Step
from bisect_ort.probe.metric import held_back
from bisect_ort.targets.converter import Converter
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Store

_LARGEST = 2e9


@dataclass(frozen=True)
class SecondModel:
    """`original` is the first model as it is compared. With `--convert` there is a `search`."""

    original: LoadedModel
    models: TwoModels
    search: KeepSearch | None
    notes: tuple[Note, ...]

    def cure(self, partial: PartialResult) -> tuple[Observation | None, bool]:
        """The model that is handed over, and whether the samples that were held back had no part in choosing it."""
        parts = self.models.parts
        if self.search:
            return self.search.best.seen if self.search.best else None, self.search.is_blind
        seen = partial.proof.healed.seen if partial.proof else parts and parts.best and parts.best[1]
        return seen or None, bool(parts and parts.is_blind)


def second_model(
    job: Job,
    loaded: LoadedModel,
    inputs: Inputs | None,
    store: Store,
    on_cpu: Callable[[], Target],
    cleanup: ExitStack,
    limit: TimeLimit,
) -> SecondModel | None:
    """None if the job has none, or if the time ran out while it was made. The job then stops at its first probe."""
    if not (job.suspect_model or job.convert):
        return None
    names = random_names(loaded.graph.proto if job.convert else loaded.source)

    def comparable(model: LoadedModel) -> LoadedModel:
        # A converter's list needs the names that we gave to the nodes.
        source: ModelProto = model.graph.proto if job.convert else model.source
        if not (names and random_names(source)):
            return model
        fixed = with_fixed_noise(source, names)
        return LoadedModel(model.name, fixed, *prepare(fixed, None, False))

    notes = (Note("Each random node got the same fixed values in both models."),) * bool(names)
    if job.suspect_model:
        models = TwoModels(comparable(LoadedModel.of(read_model(job.suspect_model), store)), on_cpu)
        return SecondModel(comparable(loaded), models, None, notes)
    converting = _converting(job, loaded, inputs, store, comparable, cleanup)
    limit.ends(converting.converter.close)
    job.progress(Step("Converting", None))
    try:
        plain = converting.without(())
    except BisectError:
        if limit.expired.is_set():
            return None
        raise
    models = TwoModels(LoadedModel(f"as {job.convert}", plain.source, plain.graph, plain.labels), on_cpu)
    return SecondModel(comparable(loaded), models, KeepSearch(converting, models, job.quick), notes)


def _converting(
    job: Job,
    loaded: LoadedModel,
    inputs: Inputs | None,
    store: Store,
    comparable: Callable[[LoadedModel], LoadedModel],
    cleanup: ExitStack,
) -> Converting:
    assert job.convert
    if loaded.size(store) > _LARGEST or loaded.source.functions:
        raise BisectError(
            "--convert takes a model of up to 2 GB without local functions. "
            "Convert this one yourself, and use --suspect-model."
        )
    feeds = []
    if job.convert == "int8-static":
        if inputs is None or inputs.links:
            raise BisectError("int8-static is calibrated on real samples that stand alone. Give them as --dataset.")
        feeds = [feed for run, feed in enumerate(inputs.feeds) if run not in held_back(len(inputs.samples))]
    return Converting(
        job.convert, loaded, feeds, cleanup.enter_context(closing(Converter(store.folder))), store, comparable
    )
