"""ONNX Runtime, in a worker process that is reused until something may have broken it."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from bisect_ort.errors import BisectError, TooSlow
from bisect_ort.graph.graph import Graph
from bisect_ort.notes import Note
from bisect_ort.targets import binding, optimizers, session_options
from bisect_ort.targets.assignments import record_may_lack_nodes
from bisect_ort.targets.caches import switched_off_variables
from bisect_ort.targets.failure import Failure, Phase
from bisect_ort.targets.ort_errors import cure_of, failure_of, logged_errors, without_tokens
from bisect_ort.targets.pasted import SetupCode
from bisect_ort.targets.patience import Patience
from bisect_ort.targets.process import (
    START_SECONDS,
    CallError,
    Worker,
    WorkerDied,
    WorkerHung,
    WorkerTooLarge,
    feed_from_wire,
    out_of_memory,
    run_script,
)
from bisect_ort.targets.providers import CPU, TENSORRT, TENSORRT_RTX, Provider, in_order
from bisect_ort.targets.room import ADVICE_ON_MEMORY
from bisect_ort.targets.setup_code import in_cpp, in_python
from bisect_ort.targets.target import (
    DISABLED_KEY,
    DISABLED_KEY_SINCE,
    Capabilities,
    Precision,
    Runner,
    Runtime,
    Settings,
    Variant,
    coarsest,
)
from bisect_ort.targets.tensorrt import TIMING_CACHE_SINCE, TensorrtOptions
from bisect_ort.targets.trial import NODES, measured_precision, trial_model
from bisect_ort.targets.worker.nvidia import missing_driver
from bisect_ort.tensors.store import Array, Feed, Store, Tensor

_TF32_FROM_CAPABILITY = 8
# Each session has a thread for every core, and they spin while they wait.
_MOST_THREAD_POOLS = 8
_ON_THE_CPU: dict[str, Any] = {
    "providers": [(CPU.name, {})],
    "level": "disable",
    "config": {},
    "attributes": {},
    "binding": None,
    "disabled_optimizers": [],
}


class OrtRunner(Runner):
    """`start` makes a worker with the given environment variables."""

    def __init__(
        self,
        runtime: Runtime,
        provider: Provider,
        worker: Worker,
        start: Callable[[Mapping[str, str]], Worker],
        patience: Patience,
    ) -> None:
        self.runtime, self._provider, self._start, self._patience = runtime, provider, start, patience
        self._worker: Worker | None = worker
        self._spare: Worker | None = None
        self._beside: Worker | None = None
        self._environ: Mapping[str, str] = {}
        self._folder = worker.folder
        has_timing_cache = provider is TENSORRT and self.runtime.minor >= TIMING_CACHE_SINCE
        is_tensorrt = provider in (TENSORRT, TENSORRT_RTX)
        self._tensorrt = TensorrtOptions(self._folder if has_timing_cache else None) if is_tensorrt else None
        self._trial = trial_model(self._folder)
        self._loaded = self._spoiled = self._profile = self._record_lacks_nodes = False
        self._errors_stick = True
        self._stages = 0
        self._most_bytes: int | None = None
        self._python = None if worker.host or runtime.api != "Python" else worker.python
        self.capabilities = Capabilities(
            timing=not worker.host,
            releases=not worker.host,
            several_models=True,
            stages=provider is not CPU,
            pasting=runtime.api == "Python",
            approximated=provider.approximated,
        )
        # What it really computes in, by what its options say.
        self._precisions: dict[Precision, Precision] = {}

    def try_out(self, settings: Settings) -> None:
        """Start the provider on a tiny model, measure its precision, and add its hardware and libraries to `runtime`.

        A tiny model that loads and does not run ends nothing yet: the user's may not need what is missing.
        """
        assert self._worker
        try:
            self._worker.call("load", START_SECONDS, **self._arguments(self._trial, settings))
            measured = measured_precision(self._run_trial)
            self._add_devices(settings)
            placement = self._worker.call("unload", START_SECONDS)
            # Some builds leave a provider's nodes out of their record of assignments, as WebGPU 1.27 does.
            self._profile = self._provider.name not in map((placement or {}).get, NODES)
        except (CallError, WorkerDied, WorkerHung) as error:
            raise self._did_not_start(error, settings) from None
        # A tiny model may miss the units that compute in a narrow type, so it can only add to what the options say.
        if measured and coarsest([self.precision(settings), measured]) != self.precision(settings):
            self.computes_in(measured, settings)
            sentence = "{it} computed a tiny float32 model in {type}, so the limits are those of {type}."
            self.notes = (Note(sentence, it=self.runtime.label, type=measured),)

    def computes_in(self, precision: Precision, settings: Settings) -> None:
        """With these settings, and any others that don't change the precision."""
        self._precisions[self._provider.tuning.precision(settings)], self.notes = precision, ()

    def cure_of(self, failure: Failure) -> str:
        return cure_of(failure, self.runtime.details)

    def took_no_node(self, placement: Mapping[str, str]) -> bool:
        """An empty record counts too: a session names the nodes that a provider compiles."""
        return self._provider is not CPU and self.runtime.provider not in placement.values()

    def advice_on_refusal(self, settings: Settings) -> str:
        return self._provider.tuning.advice_on_refusal(settings)

    def _run_trial(self, x: Array) -> Array | None:
        assert self._worker
        store = Store(self._folder)
        try:
            result = feed_from_wire(self._worker.call("run", START_SECONDS, feed={"x": store.put(x)})).get("y")
        except CallError:
            self._spoiled = True
            return None
        return store.get(result) if isinstance(result, Tensor) else None

    def watch_placement(self, graph: Graph) -> None:
        self._record_lacks_nodes = self._provider is not CPU and record_may_lack_nodes(self.runtime.minor, graph)

    def load(self, model: Path, settings: Settings) -> Failure | None:
        needs_profile, self._record_lacks_nodes = self._profile or self._record_lacks_nodes, False
        return self._load(model, settings, {"profile": needs_profile})

    def run(self, feed: Feed) -> Feed | Failure:
        self.run_seconds = None
        reply = self._call("run", "run_within", feed=dict(feed), most_bytes=self._most_bytes)
        if isinstance(reply, Failure):
            return reply
        outputs, self.run_seconds = reply
        return feed_from_wire(outputs)

    def limit_results(self, most_bytes: int | None) -> None:
        self._most_bytes = most_bytes

    def load_stage(self, model: Path, settings: Settings, on_cpu: bool) -> Failure | None:
        if self._stages >= _MOST_THREAD_POOLS:
            settings = replace(settings, session={"intra_op_num_threads": "1", **settings.session})
        failure = self._load(model, settings, _ON_THE_CPU if on_cpu else {})
        if failure is None:
            assert self._worker
            self._worker.call("keep_as_stage", self._patience.seconds)
            self._stages += 1
        return failure

    def run_stage(self, number: int, feed: Feed) -> Feed | Failure:
        outputs = self._call("run", "run_stage", number=number, feed=dict(feed))
        return outputs if isinstance(outputs, Failure) else feed_from_wire(outputs)

    def run_script(self, script: Path, seconds: float) -> int | None:
        return run_script(self._python, script, seconds) if self._python else None

    def start_beside(self, backend: str, settings: Settings) -> tuple[Worker, float]:
        self._worker = self._worker or self._start(self._environ)
        self._beside = self._worker.beside(backend, {**switched_off_variables(), **settings.environ})
        return self._beside, self._patience.seconds

    def unload(self) -> Mapping[str, str] | None:
        placement = None
        if self._worker and self._loaded:
            try:
                placement = self._worker.call("unload", self._patience.seconds)
            except (CallError, WorkerDied, WorkerHung):
                self._spoiled = True
        self._loaded = False
        if self._spoiled or self._stages:
            self.restart()
        return placement and without_tokens(placement)

    def close(self) -> None:
        worker, self._worker, self._loaded, self._spoiled = self._worker, None, False, False
        self._stages = 0
        spare, self._spare = self._spare, None
        beside, self._beside = self._beside, None
        for each in filter(None, (worker, spare, beside)):
            each.close()

    def restart(self) -> None:
        # It starts before the old one ends, which keeps the connection to another machine, and the files there.
        worker, self._spare = self._spare or self._start(self._environ), None
        self.close()
        self._worker = worker
        self.stand_by()

    def stand_by(self) -> None:
        """The next worker imports its runtime while the tool does other work."""
        self._spare = self._spare or self._start(self._environ)

    def precision(self, settings: Settings) -> Precision:
        precision = self._provider.tuning.precision(settings)
        if precision in self._precisions:
            return self._precisions[precision]
        capability = float(self.runtime.details.get("compute capability", _TF32_FROM_CAPABILITY))
        return "float32" if precision == "tf32" and capability < _TF32_FROM_CAPABILITY else precision

    def variants(self, settings: Settings, nodes: Mapping[str, str]) -> tuple[Variant, ...]:
        return (*binding.variants(settings), *self._provider.tuning.variants(settings, nodes, self.runtime.minor))

    def optimizers(self, model: Path, settings: Settings) -> tuple[str, ...]:
        if self.runtime.api == "C" and self.runtime.minor < DISABLED_KEY_SINCE:
            return ()
        self._load(
            model, settings, {"attributes": {**self._arguments(model, settings)["attributes"], "log_severity_level": 1}}
        )
        log = self._worker.logged() if self._worker else []
        self.unload()
        return optimizers.names(log)

    def setup_code(self, settings: Settings, path_of: Callable[[str], str] = str) -> SetupCode:
        return in_python(self.runtime, settings, path_of)

    def cpp_code(self, old: Settings, new: Settings, model: str) -> str:
        return in_cpp(self.runtime, old, new, model)

    def _load(self, model: Path, settings: Settings, overruled: Mapping[str, Any]) -> Failure | None:
        if settings.environ != self._environ:
            self._environ, self._spoiled = settings.environ, True
            stale, self._spare = self._spare, None
            if stale:
                stale.close()
        if self._worker is None or self._spoiled:
            self.restart()
        assert self._worker
        if not self._worker.called:
            describe(self._worker, plugins=False)
        self._errors_stick = self._provider.tuning.errors_stick(settings)
        arguments = {**self._arguments(model, settings), **overruled}
        try:
            failure: Failure | None = self._call("load", "load", **arguments)
        except CallError as error:
            raise self._did_not_start(error, settings) from None
        self._loaded = failure is None
        return failure

    def _arguments(self, model: Path, settings: Settings) -> dict[str, Any]:
        config, disabled = settings.entries, settings.all_disabled_optimizers
        if disabled:
            config.pop(DISABLED_KEY, None)
        if self._tensorrt:
            options = self._tensorrt.options(None if model == self._trial else model, settings.options)
            settings = replace(settings, options=options)
        return {
            "model": str(model),
            "providers": in_order(self._provider.name, settings),
            "level": settings.level,
            "custom_ops": settings.custom_ops,
            "config": config,
            "attributes": {**self._provider.session_attributes, **session_options.of_the_runtime(settings.session)},
            "binding": binding.wrapper_of(self._provider.name, settings),
            **binding.returning_pasts(self._provider.name, settings, model),
            "disabled_optimizers": disabled,
            "profile": self._profile,
        }

    def _call(self, phase: Phase, call: str, **arguments: Any) -> Any:
        worker, label = self._worker, self._provider.label
        assert worker
        try:
            with self._patience.waiting() as seconds:
                return worker.call(call, seconds, **arguments)
        except TooSlow:
            self.close()
            raise
        except CallError as error:
            self._spoiled |= self._errors_stick
            if error.type in ("ProviderError", "FellBack"):
                raise
            if error.type == "UnsupportedValue":
                raise BisectError(f"bisect-ort can't pass {error} to or from this {label} runtime.") from None
            if error.type == "TooLarge":
                # It may keep the memory.
                self._spoiled = True
                return Failure("run-error", phase, str(error), stopped="size")
            if error.type == "OutOfMemory":
                raise out_of_memory(f"The {label} worker ran out of memory") from None
            return failure_of(phase, str(error), logged_errors(worker.logged(), str(error)), self._provider is not CPU)
        except WorkerTooLarge as error:
            self.close()
            return error.as_failure(phase)
        except (WorkerDied, WorkerHung) as error:
            if isinstance(error, WorkerDied) and error.exit == "SIGKILL":
                self.close()
                raise out_of_memory(f"The {label} worker was killed from outside, most likely for memory") from None
            logged = logged_errors(worker.logged())
            self.restart()
            return Failure("crash" if isinstance(error, WorkerDied) else "hang", phase, str(error), logged)

    def _add_devices(self, settings: Settings) -> None:
        assert self._worker
        facts = self._worker.call(
            "devices", START_SECONDS, provider=self._provider.name, options=dict(settings.options)
        )
        # Windows paths take both kinds of slash, and the worker's system need not be ours.
        home = PureWindowsPath(self.runtime.library).parent
        libraries = {path: version for path, version in facts["libraries"].items() if path != self.runtime.library}
        versions = {
            path.name: f"{version or 'loaded'}, {'beside the runtime' if path.parent == home else 'from elsewhere'}"
            for path, version in zip(map(PureWindowsPath, libraries), libraries.values(), strict=True)
            if version or path.parent != home
        }
        self.runtime = replace(
            self.runtime,
            details=(facts["details"] or dict(self.runtime.details)) | versions,
            companions=tuple(libraries),
        )

    def _did_not_start(self, error: Exception, settings: Settings) -> BisectError:
        assert self._worker
        logged = logged_errors(self._worker.logged(), str(error))
        if isinstance(error, CallError) and error.type == "FellBack":
            logged = logged or tuple(line.partition("] ")[2] or line for line in self._worker.logged()[-1:])
        failure = failure_of("load", str(error), logged[:1], self._provider is not CPU).trimmed()
        if isinstance(error, CallError):
            with contextlib.suppress(CallError, WorkerDied, WorkerHung):
                self._add_devices(settings)
        self.close()
        problem = self.runtime.details.get("problem")
        if not (isinstance(error, CallError) or self.runtime.host) and self._provider.is_nvidias:
            problem = missing_driver()
        sentences = (
            problem,
            failure.message,
            *failure.logged,
            cure_of(failure, self.runtime.details) or self._provider.needs,
        )
        cause = " ".join(sentence.rstrip(". ") + "." for sentence in sentences if sentence)
        return BisectError(
            f"{self._provider.label} did not start in {self.runtime.package} {self.runtime.release}. {cause}"
        )


def describe(worker: Worker, plugins: bool) -> dict[str, Any]:
    """The first call, which waits for the worker to load its runtime."""
    try:
        facts: dict[str, Any] = worker.call("describe", START_SECONDS, plugins=plugins)
    except (CallError, WorkerDied, WorkerHung) as error:
        worker.close()
        cause = str(error) if isinstance(error, CallError) else ". ".join([str(error), *worker.logged()[-1:]])
        advice = (
            "Name a library for this system and processor, or an interpreter that can load it."
            if worker.backend == "ort_native"
            else "Name an interpreter that has it, or a release, as in cpu@latest."
        )
        if worker.host:
            advice = "Name an interpreter there that has it and numpy, with --suspect-python."
        if isinstance(error, WorkerTooLarge):
            advice = ADVICE_ON_MEMORY
        place = f" on {worker.host}" if worker.host else ""
        raise BisectError(f"Can't start onnxruntime{place}: {cause.rstrip('. ')}. {advice}") from None
    return facts
