"""One worker process: start it, call it with a time limit, and end it."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from bisect_ort.errors import BisectError
from bisect_ort.targets.children import ProcessTree
from bisect_ort.targets.failure import Failure, Phase, without_colours
from bisect_ort.targets.room import ADVICE_ON_MEMORY, LOOK_EVERY_SECONDS, Room
from bisect_ort.tensors.store import Feed, Tensor, Value

START_SECONDS = 300
WORKER_ENVIRON = {"ORT_DISABLE_TELEMETRY": "1"}

_START = Path(__file__).parent / "worker" / "start.py"
_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC0000095: "an integer overflow",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
}


class CallError(Exception):
    """The backend raised an exception of the class named `type`."""

    def __init__(self, message: str, type: str) -> None:
        super().__init__(message)
        self.type = type


class WorkerDied(Exception):
    """`exit` is a code, or the name of a signal."""

    def __init__(self, exit: int | str) -> None:
        super().__init__(describe_exit(exit))
        self.exit = exit


class WorkerTooLarge(WorkerDied):
    def __init__(self) -> None:
        super().__init__("SIGKILL")
        self.args = ("it was stopped, since it was about to fill the machine's memory",)

    def as_failure(self, phase: Phase) -> Failure:
        """A wrong size can be the cause in a run. A model that is too large to load is no matter for a search."""
        if phase == "load":
            raise BisectError(f"While the model loaded, {self}. {ADVICE_ON_MEMORY}") from None
        return Failure("run-error", phase, str(self), stopped="memory")


class WorkerHung(Exception):
    def __init__(self, timeout: float) -> None:
        super().__init__(f"no answer in {timeout:g} s")


class Worker:
    # The machine that it runs on, if that is another.
    host: str | None = None

    def __init__(
        self,
        python: Path,
        backend: str,
        folder: Path,
        log: Path,
        arguments: Sequence[str] = (),
        environ: Mapping[str, str] | None = None,
        max_memory: int = 0,
    ) -> None:
        """The backend is made with the scratch `folder` and the `arguments`."""
        self._room, self._max_memory = Room(folder, max_memory), max_memory
        self.backend, self.folder, self._log = backend, folder, log
        self.python, self.called = python, False
        self._replies: queue.Queue[bytes] = queue.Queue()
        with log.open("ab") as stderr:
            self._log_start = stderr.tell()
            try:
                self._tree = ProcessTree(
                    [python, _START, backend, folder, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env={**os.environ, **WORKER_ENVIRON, **(environ or {})},
                )
            except OSError as error:
                raise BisectError(f"Can't start {python}: {error.strerror}. Name a Python interpreter.") from error
        self._process = self._tree.root
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

    def call(self, name: str, timeout: float, **arguments: Any) -> Any:
        if self.called:
            self._log_start = self._log.stat().st_size
        self.called = True
        request = json.dumps({"call": name, "timeout": timeout, "arguments": arguments}, default=asdict)
        reply = json.loads(self._exchange(request, timeout))
        if reply.get("type") == "ScratchError" and self.host:
            raise BisectError(f"Can't write to the temporary folder of {self.host}: {reply['error']}. Free some space.")
        if reply.get("type") == "ScratchError":
            raise BisectError(f"Can't write to {self.folder.parent}: {reply['error']}. Name another with --scratch.")
        if "error" in reply:
            raise CallError(reply["error"], reply["type"])
        return reply["result"]

    def beside(self, backend: str, environ: Mapping[str, str]) -> "Worker":
        """Another backend, in a new process of the same interpreter."""
        return Worker(self.python, backend, self.folder, self._log, (), environ, self._max_memory)

    def logged(self) -> list[str]:
        """The lines that the worker wrote during the last call."""
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return without_colours(log.read().decode(errors="replace")).splitlines()

    def close(self) -> None:
        self._tree.kill()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _exchange(self, request: str, timeout: float) -> str | bytes:
        assert self._process.stdin
        # A worker that has died shows below, as the end of its replies.
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(request.encode() + b"\n")
            self._process.stdin.flush()
        line = self._reply(timeout)
        if not line:
            code = self._process.wait()
            raise WorkerDied(signal.Signals(-code).name if code < 0 else code)
        return line

    def _reply(self, timeout: float) -> bytes:
        end = time.monotonic() + timeout
        while time.monotonic() < end:
            self._room.check_disk()
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(timeout, LOOK_EVERY_SECONDS))
            if self._room.is_outgrown_by(self._tree):
                self.close()
                raise WorkerTooLarge
        self.close()
        raise WorkerHung(timeout)

    def _read(self, stdout: IO[bytes]) -> None:
        with stdout:
            for line in stdout:
                # An interpreter's start-up hooks can print before the worker takes stdout over.
                if line.startswith((b'{"result"', b'{"error"')) and line.endswith(b"\n"):
                    self._replies.put(line)
        self._replies.put(b"")


def feed_from_wire(values: dict[str, Any]) -> Feed:
    return {name: _value_from_wire(value) for name, value in values.items()}


def _value_from_wire(value: Any) -> Value:
    if isinstance(value, dict):
        return Tensor(value["file"], value["type"], tuple(value["shape"]))
    return None if value is None else tuple(map(_value_from_wire, value))


def out_of_memory(what: str) -> BisectError:
    return BisectError(f"{what}. That is no crash of the runtime: free some memory, or use a smaller input.")


def is_crash(code: int | str) -> bool:
    return isinstance(code, str) or code in _WINDOWS_CRASHES


def describe_exit(code: int | str) -> str:
    """A signal comes as its name, since another machine may number them otherwise."""
    if isinstance(code, str):
        return f"the process died of {code}"
    if code in _WINDOWS_CRASHES:
        return f"the process died of {_WINDOWS_CRASHES[code]} ({code:#010x})"
    return f"the process ended with code {code:#010x}" if code > 255 else f"the process ended with code {code}"


def run_script(python: Path, script: Path, seconds: float) -> int | None:
    """Its exit code, or None if it did not end in time or grew too large. It starts in its own folder."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    tree = ProcessTree([python, script.name], cwd=script.parent, env={**os.environ, **WORKER_ENVIRON}, **quiet)
    room, end = Room(script.parent), time.monotonic() + seconds
    try:
        while time.monotonic() < end and not room.is_outgrown_by(tree):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return tree.root.wait(LOOK_EVERY_SECONDS)
        return None
    finally:
        tree.kill()
