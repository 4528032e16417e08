"""Workers on another machine, behind one connection of the system's ssh."""

import contextlib
import itertools
import json
import queue
import re
import shlex
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from bisect_ort.errors import BisectError, ConnectionLost
from bisect_ort.graph.weights import stored_model, weight_files
from bisect_ort.notes import Note, Quoted
from bisect_ort.targets.children import spawn
from bisect_ort.targets.process import WORKER_ENVIRON, Worker, WorkerDied, WorkerHung
from bisect_ort.targets.worker import relay
from bisect_ort.tensors.store import Store, Tensor

# No prompt can be answered under a progress display, and a line that stays silent for a minute is dead.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15", "-oServerAliveCountMax=4")
_BOOTSTRAP = "import sys; exec(sys.stdin.buffer.read({}))"
_SSH_FAILED = 255
_PARTING_SECONDS = 30


class Connection:
    """It lasts as long as any of its workers is open. `folder` is the temporary one at the far end."""

    def __init__(self, host: str, python: str, store: Store, side: str) -> None:
        self.host, self.store = host, store
        self.inboxes: dict[int, queue.Queue[dict[str, Any] | None]] = {}
        self._numbers, self._crossed, self._sending = itertools.count(), set[str](), threading.Lock()
        self._log, self._partial = store.folder / f"{side}-ssh.log", store.folder / f"{side}-ssh.part"
        self._problem = ""
        source = Path(relay.__file__).read_bytes()
        # The login shell reads this line, and starts in the home folder.
        command = shlex.join([python.removeprefix("~/"), "-c", _BOOTSTRAP.format(len(source))])
        try:
            with self._log.open("wb") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self._ssh = spawn(["ssh", *_OPTIONS, "--", host, command], **pipes)
        except OSError as error:
            raise BisectError(f"Can't start ssh: {error.strerror}. Install an OpenSSH client.") from error
        assert self._ssh.stdin and self._ssh.stdout
        self._stdin, stdout = self._ssh.stdin, self._ssh.stdout
        with contextlib.suppress(OSError):
            self._stdin.write(source)
            self._stdin.flush()
        greeting = next((line for line in stdout if line.startswith(b'{"relay"')), None)
        if greeting is None:
            stdout.close()
            raise self._did_not_start(python)
        self.folder: str = json.loads(greeting)["relay"]
        self._reader = threading.Thread(target=self._read, args=(stdout,), daemon=True)
        self._reader.start()
        self.put(Path(relay.__file__).parent.glob("*.py"))

    def start(self, backend: str, arguments: Sequence[str], environ: Mapping[str, str]) -> int:
        number = next(self._numbers)
        self.inboxes[number] = queue.Queue()
        if not self._reader.is_alive():
            self.inboxes[number].put(None)
        self.send("start", worker=number, backend=backend, arguments=arguments, environ=environ)
        return number

    def end(self, number: int) -> None:
        if inbox := self.inboxes.pop(number, None):
            inbox.put(None)
            self.send("end", worker=number)
            if not self.inboxes:
                self._hang_up()

    def put(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path.name not in self._crossed:
                self._crossed.add(path.name)
                with path.open("rb") as content:
                    self.send("put", content, file=path.name, size=path.stat().st_size)

    def send(self, action: str, content: IO[bytes] | None = None, **fields: Any) -> None:
        # A broken line shows as the end of the replies.
        with self._sending, contextlib.suppress(OSError, ValueError):
            self._stdin.write(json.dumps({"do": action, **fields}).encode() + b"\n")
            if content:
                relay.copy_exactly(content, self._stdin, fields["size"])
            self._stdin.flush()

    def lost(self) -> ConnectionLost:
        self._hang_up()
        sentence = (
            "The connection to {host} ended: {cause}. "
            "That is no crash of the runtime. The same command goes on from here."
        )
        return ConnectionLost(Note(sentence, host=self.host, cause=Quoted(self._problem or self._last_words())))

    def _hang_up(self) -> None:
        """The far end removes its folder when its input ends."""
        with contextlib.suppress(OSError):
            self._stdin.close()
        try:
            self._ssh.wait(_PARTING_SECONDS)
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()

    def _read(self, stdout: IO[bytes]) -> None:
        try:
            with stdout:
                for message in map(json.loads, stdout):
                    if "file" in message:
                        self._receive(stdout, message["file"], message["size"])
                    elif inbox := self.inboxes.get(message["worker"]):
                        inbox.put(message)
        except OSError as error:
            self._problem = f"its results can't be written to {self.store.folder.parent} ({error.strerror})"
        except (EOFError, ValueError):
            pass
        finally:
            for inbox in list(self.inboxes.values()):
                inbox.put(None)

    def _receive(self, stdout: IO[bytes], name: str, size: int) -> None:
        if not re.fullmatch("[0-9a-f]{40}", name):
            raise ValueError(name)
        path, partial = self.store.folder / name, self._partial
        with partial.open("wb") as target:
            relay.copy_exactly(stdout, target, size)
        partial.unlink() if path.exists() else partial.replace(path)
        self._crossed.add(name)

    def _did_not_start(self, python: str) -> BisectError:
        self._hang_up()
        if self._ssh.returncode == _SSH_FAILED:
            sentence = "Can't reach {host}: {cause}. Make `ssh {host}` work without a question, with a key or an agent."
        else:
            sentence = (
                "Can't start {python} on {host}: {cause}. "
                "Name a Python 3.7 or later on that machine with --suspect-python."
            )
        return BisectError(Note(sentence, python=python, host=self.host, cause=Quoted(self._last_words())))

    def _last_words(self) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return lines[-1].rstrip(".") if lines else f"ssh ended with code {self._ssh.returncode}"


class RemoteWorker(Worker):
    def __init__(
        self, connection: Connection, backend: str, log: Path, arguments: Sequence[str], environ: Mapping[str, str]
    ) -> None:
        self.backend, self.folder, self._log, self._connection = backend, connection.store.folder, log, connection
        self.called, self.host = False, connection.host
        log.touch()
        self._log_start = log.stat().st_size
        self._number = connection.start(backend, arguments, {**WORKER_ENVIRON, **environ})
        self._inbox = connection.inboxes[self._number]

    def call(self, name: str, timeout: float, **arguments: Any) -> Any:
        if "model" in arguments:
            store = self._connection.store
            model = stored_model(Path(arguments["model"]), store)
            file = store.put_bytes(model.SerializeToString(deterministic=True), ".onnx")
            self._connection.put(self.folder / each for each in (file, *weight_files(model)))
            arguments["model"] = f"{self._connection.folder}/{file}"
        return super().call(name, timeout, **self._sent(arguments))

    def beside(self, backend: str, environ: Mapping[str, str]) -> Worker:
        return RemoteWorker(self._connection, backend, self._log, (), environ)

    def close(self) -> None:
        self._connection.end(self._number)

    def _sent(self, value: Any) -> Any:
        """The value as the far end sees it, once the tensors in it are there."""
        if isinstance(value, Tensor):
            self._connection.put([self.folder / value.file])
        elif isinstance(value, dict):
            return {key: self._sent(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            return [self._sent(item) for item in value]
        return self._connection.folder if value == str(self.folder) else value

    def _exchange(self, request: str, timeout: float) -> str | bytes:
        self._connection.send("call", worker=self._number, request=request, timeout=timeout)
        message = self._inbox.get()
        if message is None or "exit" in message:
            # Any later call gets the same answer.
            self._inbox.put(message and {**message, "log": ""})
        if message is None:
            raise self._connection.lost()
        with self._log.open("ab") as log:
            log.write(message["log"].encode())
        if message.get("hung"):
            raise WorkerHung(timeout)
        if "exit" in message:
            raise WorkerDied(message["exit"])
        return str(message["reply"])


class Machine:
    """Starts workers there, over a new connection if the last one has ended with its workers."""

    def __init__(self, host: str, python: str, store: Store, side: str) -> None:
        self._address = host, python, store, side
        self._connection: Connection | None = None

    def worker(self, backend: str, log: Path, arguments: Sequence[str], environ: Mapping[str, str]) -> Worker:
        if not (self._connection and self._connection.inboxes):
            self._connection = Connection(*self._address)
        return RemoteWorker(self._connection, backend, log, arguments, environ)
