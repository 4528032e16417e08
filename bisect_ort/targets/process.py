"""One worker process: start it, call it with a time limit, and end it."""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import threading
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import psutil

from bisect_ort.errors import BisectError
from bisect_ort.tensors.store import Feed, Tensor, Value

_START = Path(__file__).parent / "worker" / "start.py"
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\x00")


class CallError(Exception):
    """The backend raised an exception of the class named `type`."""

    def __init__(self, message: str, type: str) -> None:
        super().__init__(message)
        self.type = type


class WorkerDied(Exception):
    pass


class WorkerHung(Exception):
    pass


class Worker:
    def __init__(self, python: Path, backend: str, folder: Path, log: Path) -> None:
        self._folder, self._log = folder, log
        self._replies: queue.Queue[bytes] = queue.Queue()
        with log.open("ab") as stderr:
            self._log_start = stderr.tell()
            try:
                self._process = subprocess.Popen(
                    [python, _START, backend, folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
                )
            except OSError as error:
                raise BisectError(f"Can't start {python}: {error.strerror}. Name a Python interpreter.") from error
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

    def call(self, name: str, timeout: float, **arguments: Any) -> Any:
        self._log_start = self._log.stat().st_size
        request = json.dumps({"call": name, "timeout": timeout, "arguments": arguments}, default=asdict)
        assert self._process.stdin
        # A worker that has died shows below, as the end of its replies.
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(request.encode() + b"\n")
            self._process.stdin.flush()
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            self.close()
            raise WorkerHung(f"no answer in {timeout:g} s") from None
        if not line:
            raise WorkerDied(_describe_exit(self._process.wait()))
        reply = json.loads(line)
        if reply.get("type") == "ScratchError":
            raise BisectError(f"Can't write to {self._folder}: {reply['error']}. Free space there, or set TMPDIR.")
        if "error" in reply:
            raise CallError(reply["error"], reply["type"])
        return reply["result"]

    def logged(self) -> list[str]:
        """The lines that the worker wrote during the last call."""
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return _COLOURS.sub("", log.read().decode(errors="replace")).splitlines()

    def close(self) -> None:
        if self._process.poll() is None:
            # The interpreter may be a launcher, with the real one as its child.
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    child.kill()
            self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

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


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"the process died of {signal.Signals(-code).name}"
    return f"the process ended with code {code:#010x}" if code > 255 else f"the process ended with code {code}"
