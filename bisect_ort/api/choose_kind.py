"""Which kind of comparison a job is. A new kind gets its line here."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from bisect_ort.api.job import Job
from bisect_ort.api.time_limit import TimeLimit
from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.kinds.conversion.converting import Converting
from bisect_ort.kinds.conversion.kind import ConversionKind
from bisect_ort.kinds.export.kind import ExportKind
from bisect_ort.kinds.loop.kind import LoopKind
from bisect_ort.kinds.nodes.kind import NodesKind
from bisect_ort.kinds.rewrite.kind import RewriteKind
from bisect_ort.kinds.unbatched.kind import FrozenKind, UnbatchedKind
from bisect_ort.method.kind import Kind
from bisect_ort.probe import LoadedModel
from bisect_ort.probe.events import StepBegun
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Store


def choose_kind(
    job: Job,
    loaded: LoadedModel,
    inputs: Inputs | None,
    store: Store,
    on_cpu: Callable[[], Target],
    cleanup: ExitStack,
    limit: TimeLimit,
) -> Kind:
    if job.suspect_model:
        return RewriteKind.of(loaded, LoadedModel.of(read_model(job.suspect_model), store), on_cpu)
    if job.convert:
        converting = cleanup.enter_context(closing(Converting(job.convert, loaded, inputs, store)))
        return _conversion(job, converting, on_cpu, limit)
    if job.unbatched:
        return UnbatchedKind(loaded, inputs, store)
    # With no reference, the steps of a loop are searched as plain runs.
    if job.alone:
        return FrozenKind(loaded)
    is_loop = inputs is not None and bool(inputs.links)
    of_runtime = LoopKind(loaded) if is_loop else NodesKind(loaded)
    return ExportKind(of_runtime, on_cpu) if job.has_pytorch else of_runtime


def _conversion(job: Job, converting: Converting, on_cpu: Callable[[], Target], limit: TimeLimit) -> Kind:
    limit.ends(converting.close)
    job.progress(StepBegun("Converting"))
    try:
        return ConversionKind(converting, on_cpu, job.quick)
    except BisectError:
        if not limit.expired.is_set():
            raise
    # The job stops at its first probe, and reports that the time ran out.
    return NodesKind(converting.original)
