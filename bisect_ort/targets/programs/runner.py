"""A runner that starts a program anew for each run."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import ModelProto, TensorProto, helper

from bisect_ort.errors import BisectError, TooSlow
from bisect_ort.graph.weights import stored_model
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.patience import Patience
from bisect_ort.targets.process import (
    START_SECONDS,
    CallError,
    Worker,
    WorkerDied,
    WorkerHung,
    WorkerTooLarge,
    describe_exit,
    is_crash,
    out_of_memory,
)
from bisect_ort.targets.programs.dialect import MODEL, Dialect, Finished
from bisect_ort.targets.programs.edges import Fitted, fitted
from bisect_ort.targets.target import Call, Capabilities, CommandLine, Precision, Runner, Runtime, Settings, Variant
from bisect_ort.tensors.store import Feed, Tensor

PRECISION = "precision"
# A variant's flags are options of its settings, with one of these values.
_ADDED, _REMOVED = "added", "removed"
_MOST_LOGGED = 4
_TRIAL_INPUT = np.array([[[[1, -2], [3, -4]]]], np.float32)


@dataclass(frozen=True)
class Attempt:
    """One run: what the program was given, the model's name for each of its outputs, and what came of it."""

    call: Call
    outputs: Mapping[str, str]
    result: Feed | Failure
    finished: Finished | None


class ProgramRunner(Runner):
    """Loading only chooses the model, so a model that the program can't load fails in its first run."""

    capabilities = Capabilities(levels=False, state=False, placement=False, timing=False, releases=False)

    def __init__(self, dialect: Dialect, command: list[str], start: Callable[[], Worker], patience: Patience) -> None:
        self.dialect, self._command, self._start, self._patience = dialect, command, start, patience
        self._store = dialect.store
        self._worker: Worker | None = start()
        self._loaded: tuple[ModelProto, Settings] | None = None
        self._is_first = True

    def try_out(self, settings: Settings) -> None:
        """Find the program, run a tiny model with it, and set `runtime` from what it says."""
        assert self._worker
        dialect, host = self.dialect, self._worker.host
        try:
            facts = self._worker.call("describe", START_SECONDS, command=self._command)
        except (CallError, WorkerDied, WorkerHung) as error:
            advice = "Name a Python that has numpy with --suspect-python."
            if isinstance(error, CallError) and error.type == "FileNotFoundError":
                advice = f"Name it as in '{dialect.name}@PATH FLAGS', with quotes around a path that has spaces."
            raise BisectError(f"Can't start {dialect.name}{f' on {host}' if host else ''}: {error}. {advice}") from None
        self._command = command = facts.pop("command")
        self._check(settings)
        self.runtime = Runtime(
            provider=dialect.name,
            label=dialect.label,
            package=dialect.name if dialect.inside else dialect.label,
            release=dialect.release,
            library=command[0],
            api="command line",
            # A file among the arguments may be the real program, and a changed one must be asked again.
            companions=tuple(word for word in command[1:] if Path(word).is_absolute()),
            command=tuple(command),
            host=host,
            **facts,
        )

    def load(self, model: Path, settings: Settings) -> Failure | None:
        self._loaded = stored_model(model, self._store), settings
        self.dialect.flags_for(self.command(settings), self._loaded[0], is_the_users=self._is_first)
        self._is_first = False
        return None

    def run(self, feed: Feed) -> Feed | Failure:
        assert self._loaded
        model, settings = self._loaded
        return self._attempt(model, feed, settings, self._patience).result

    def unload(self) -> None:
        self._loaded = None

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def restart(self) -> None:
        """Every run has a process of its own already."""

    def precision(self, settings: Settings) -> Precision:
        return cast(Precision, settings.options.get(PRECISION) or self.dialect.precision(self.command(settings)))

    def variants(self, settings: Settings, nodes: Mapping[str, str]) -> tuple[Variant, ...]:
        command, found = self.command(settings), {}
        for flags in self.dialect.variants(command):
            given = {word.partition("=")[0] for word in command}
            changes = {flag: _ADDED for flag in flags.added if flag.partition("=")[0] not in given}
            changes |= {flag: _REMOVED for flag in flags.removed if flag in command}
            if summary := " and ".join(f"{flag} {change}" for flag, change in changes.items()):
                found[summary] = Variant(summary, replace(settings, options={**settings.options, **changes}))
        return tuple(found.values())

    def command(self, settings: Settings) -> list[str]:
        kept = [word for word in self._command if settings.options.get(word) != _REMOVED]
        return kept + [flag for flag, change in settings.options.items() if change == _ADDED]

    def command_line(self, model: ModelProto, feed: Feed, settings: Settings) -> CommandLine:
        attempt, trial = self._attempt(model, feed, settings, self._patience), self._trial(settings)
        reader = textwrap.dedent(inspect.getsource(self.dialect.read_outputs)).removeprefix("@staticmethod").strip()
        return CommandLine(
            self.dialect.flags_for(self.command(settings), model),
            self.dialect.inside,
            attempt.call,
            trial.call,
            attempt.outputs,
            reader,
        )

    def _trial(self, settings: Settings) -> Attempt:
        """The run of a tiny model, which shows that the program works at all."""
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, _TRIAL_INPUT.shape) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"], "relu")], "trial", [x], [y])
        model = helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)])
        patience = Patience(max(self._patience.seconds, START_SECONDS))
        return self._attempt(model, {"x": self._store.put(_TRIAL_INPUT)}, settings, patience)

    def _check(self, settings: Settings) -> None:
        attempt, problem = self._trial(settings), f"{self._command[0]} does not run a tiny model"
        if isinstance(attempt.result, Failure):
            raise BisectError(f"{problem}: {attempt.result.quoted.rstrip('.')}. {self.dialect.advice}")
        output = attempt.result["y"]
        if not (isinstance(output, Tensor) and np.array_equal(self._store.get(output), _TRIAL_INPUT.clip(0))):
            raise BisectError(f"{problem}: the result of a Relu is wrong. {self.dialect.advice}")
        assert attempt.finished
        self.dialect.identify(attempt.finished)

    def _attempt(self, model: ModelProto, feed: Feed, settings: Settings, patience: Patience) -> Attempt:
        fit = fitted(model, feed, self.dialect.inside, self.dialect.typed_outputs)
        flags = self.dialect.flags_for(self.command(settings), model)
        files = {name: name for name in fit.weights}
        files[MODEL] = self._store.put_bytes(fit.proto.SerializeToString(deterministic=True), ".onnx")

        def call_after(earlier: Finished | None) -> Call:
            call = self.dialect.call(fit, earlier)
            return replace(call, files={**files, **call.files})

        call, names = call_after(None), {name: fit.originals.get(name, name) for name in fit.outputs}
        try:
            finished = self._execute(call, flags, patience)
            if (amended := call_after(finished)) != call:
                finished = self._execute(call := amended, flags, patience)
        except WorkerHung as error:
            return Attempt(call, names, Failure("hang", "run", str(error)), None)
        except WorkerTooLarge as error:
            return Attempt(call, names, error.as_failure("run"), None)
        result = self._failure(finished, fit) if finished.exit else self._outputs(finished, fit)
        return Attempt(call, names, result, finished)

    def _execute(self, call: Call, flags: Sequence[str], patience: Patience) -> Finished:
        worker = self._worker = self._worker or self._start()
        arguments: dict[str, Any] = {
            "command": [*flags, *call.arguments],
            "files": {name: Tensor(file, TensorProto.UINT8, ()) for name, file in call.files.items()},
        }
        try:
            with patience.waiting() as seconds:
                done = worker.call(
                    "run", seconds, inside=self.dialect.inside, results=self.dialect.results, **arguments
                )
        except (WorkerHung, WorkerTooLarge, TooSlow):
            self._worker = self._start()
            worker.close()
            raise
        except (CallError, WorkerDied) as error:
            self.close()
            raise BisectError(f"Can't run {self._command[0]}: {error}. Check that it starts by hand.") from None
        if done["exit"] == "SIGKILL":
            raise out_of_memory(f"{self._command[0]} was killed from outside, most likely for memory")
        files = {name: self._store.folder / value["file"] for name, value in done["files"].items()}
        return Finished(done["exit"], done["stdout"], done["stderr"], files)

    def _failure(self, finished: Finished, fit: Fitted) -> Failure:
        phase, fatal, before = self.dialect.cause(finished)
        lines = [fit.with_own_names(line) for line in (*before, fatal) if line]
        if is_crash(finished.exit) or not fatal:
            lines.append(describe_exit(finished.exit))
        logged = tuple(dict.fromkeys(lines[:-1][-_MOST_LOGGED:]))
        if is_crash(finished.exit):
            return Failure("crash", phase, lines[-1], logged)
        return Failure("load-error" if phase == "load" else "run-error", phase, lines[-1], logged)

    def _outputs(self, finished: Finished, fit: Fitted) -> Feed:
        try:
            arrays = self.dialect.read_outputs(finished.files, finished.stdout)
            return {fit.originals.get(n, n): self._store.put(fit.restored(n, arrays[n])) for n in fit.outputs}
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise BisectError(
                f"{self._command[0]} ended well, but its outputs can't be read: {fit.with_own_names(cause)}. "
                f"{self.dialect.advice}"
            ) from None
