"""Which kind of comparison a job is. A new kind gets its lines here.

Only the chosen kind is imported, and that happens while the workers start.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from bisect_ort.api.job import Job
from bisect_ort.api.time_limit import TimeLimit
from bisect_ort.errors import BisectError
from bisect_ort.graph.read import read_model
from bisect_ort.method.kind import Kind
from bisect_ort.probe import LoadedModel
from bisect_ort.probe.events import StepBegun
from bisect_ort.targets.target import Target
from bisect_ort.tensors.inputs import Inputs
from bisect_ort.tensors.store import Store

if TYPE_CHECKING:
    from bisect_ort.kinds.conversion.converting import Converting
    from bisect_ort.kinds.nodes.kind import NodesKind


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
        from bisect_ort.kinds.rewrite.kind import RewriteKind

        return RewriteKind.of(loaded, LoadedModel.of(read_model(job.suspect_model), store), on_cpu)
    if job.convert:
        from bisect_ort.kinds.conversion.converting import Converting

        converting = cleanup.enter_context(closing(Converting(job.convert, loaded, inputs, store)))
        return _conversion(job, converting, on_cpu, limit)
    # With no reference, the steps of a loop are searched as plain runs.
    if job.unbatched or job.alone:
        from bisect_ort.kinds.unbatched.kind import FrozenKind, UnbatchedKind

        return UnbatchedKind(loaded, inputs, store) if job.unbatched else FrozenKind(loaded)
    of_runtime = _of_runtime(loaded, is_loop=inputs is not None and bool(inputs.links))
    if job.has_pytorch:
        from bisect_ort.kinds.export.kind import ExportKind

        return ExportKind(of_runtime, on_cpu)
    return of_runtime


def _of_runtime(loaded: LoadedModel, is_loop: bool) -> "NodesKind":
    if is_loop:
        from bisect_ort.kinds.loop.kind import LoopKind

        return LoopKind(loaded)
    from bisect_ort.kinds.nodes.kind import NodesKind

    return NodesKind(loaded)


def _conversion(job: Job, converting: "Converting", on_cpu: Callable[[], Target], limit: TimeLimit) -> Kind:
    from bisect_ort.kinds.conversion.kind import ConversionKind

    limit.ends(converting.close)
    job.progress(StepBegun("Converting"))
    try:
        return ConversionKind(converting, on_cpu, job.quick)
    except BisectError:
        if not limit.expired.is_set():
            raise
    # The job stops at its first probe, and reports that the time ran out.
    return _of_runtime(converting.original, is_loop=False)
