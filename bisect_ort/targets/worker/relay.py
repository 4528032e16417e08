"""The far end of an ssh connection. It keeps a temporary folder, runs workers in it, and removes it at the end.

It is sent as source, so it imports nothing of ours. A message is a JSON line, and that of a file is followed by its
bytes. Only this side says that a worker died or hung, so neither a broken nor a slow line can pass for that.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from typing import IO, Any

_CHUNK = 1 << 20
_FILE = re.compile(r'\{"file": "([0-9a-f]{40})"')


def copy_exactly(source: IO[bytes], target: IO[bytes], size: int) -> None:
    while size:
        chunk = source.read(min(size, _CHUNK))
        if not chunk:
            raise EOFError
        size -= target.write(chunk)


class Relay:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.workers: dict[int, subprocess.Popen[bytes]] = {}
        self.timers: dict[int, threading.Timer] = {}
        self.hung: set[int] = set()
        self.crossed: set[str] = set()
        self.sending = threading.Lock()

    def serve(self) -> None:
        # A login script may have printed half a line.
        sys.stdout.buffer.write(b"\n")
        self.send({"relay": self.folder})
        for line in sys.stdin.buffer:
            request = json.loads(line)
            getattr(self, request.pop("do"))(**request)

    def put(self, file: str, size: int) -> None:
        self.crossed.add(file)
        with open(os.path.join(self.folder, file), "wb") as target:
            copy_exactly(sys.stdin.buffer, target, size)

    def start(self, worker: int, backend: str, arguments: list[str], environ: dict[str, str]) -> None:
        log = os.path.join(self.folder, f"{worker}.log")
        with open(log, "wb") as stderr:
            self.workers[worker] = subprocess.Popen(
                [sys.executable, os.path.join(self.folder, "start.py"), backend, self.folder, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **environ},
                start_new_session=True,
            )
        threading.Thread(target=self.pass_on, args=(worker, self.workers[worker], log), daemon=True).start()

    def call(self, worker: int, request: str, timeout: float) -> None:
        if worker in self.hung:
            return
        timer = self.timers[worker] = threading.Timer(timeout, self.give_up, (worker,))
        timer.daemon = True
        timer.start()
        stdin = self.workers[worker].stdin
        assert stdin
        with contextlib.suppress(OSError):
            stdin.write(request.encode() + b"\n")
            stdin.flush()

    def give_up(self, worker: int) -> None:
        self.hung.add(worker)
        self.end(worker)

    def end(self, worker: int) -> None:
        process = self.workers.pop(worker, None)
        if process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def pass_on(self, worker: int, process: subprocess.Popen[bytes], log_path: str) -> None:
        assert process.stdout
        with open(log_path, errors="replace") as log, process.stdout as replies:
            for line in replies:
                if line.startswith((b'{"result"', b'{"error"')) and line.endswith(b"\n"):
                    self.timers[worker].cancel()
                    for file in set(_FILE.findall(line.decode())) - self.crossed:
                        self.crossed.add(file)
                        self.send({"file": file, "size": os.path.getsize(os.path.join(self.folder, file))})
                    self.send({"worker": worker, "log": log.read(), "reply": line.decode()})
            code = process.wait()
            ending = signal.Signals(-code).name if code < 0 else code
            self.send({"worker": worker, "log": log.read(), "exit": ending, "hung": worker in self.hung})

    def send(self, message: dict[str, Any]) -> None:
        with self.sending:
            sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
            if "file" in message:
                with open(os.path.join(self.folder, message["file"]), "rb") as source:
                    copy_exactly(source, sys.stdout.buffer, message["size"])
            sys.stdout.buffer.flush()


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, frame: sys.exit("The relay was stopped"))
    # A thread that fails would leave the tool waiting for ever.
    threading.excepthook = lambda arguments: os.kill(os.getpid(), signal.SIGTERM)
    relay = Relay(tempfile.mkdtemp(prefix="bisect-ort-"))
    try:
        relay.serve()
    finally:
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for worker in list(relay.workers):
            relay.end(worker)
        shutil.rmtree(relay.folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
