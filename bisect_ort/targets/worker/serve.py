"""Answer requests, one JSON line each way, by calling the methods of a backend."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import json
import os
import queue
import signal
import sys
import threading
from typing import IO, Any

_PR_SET_PDEATHSIG = 1
_NO_ERROR_DIALOGS = 0x8003
_GRACE_SECONDS = 10


def main(backend_module: str, *arguments: str) -> None:
    requests, replies = _take_standard_streams()
    _die_quietly()
    lines: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read, args=(requests, lines), daemon=True).start()
    gc.set_threshold(50_000)
    # Before the first request, so that the import overlaps whatever the tool does meanwhile.
    try:
        backend = importlib.import_module("." + backend_module, __package__).Backend(*arguments)
    except Exception as error:
        backend = error
    while True:
        request = json.loads(lines.get())
        # The last resort if the tool is gone and native code hangs while it holds the interpreter's lock.
        faulthandler.dump_traceback_later(min(request["timeout"] + _GRACE_SECONDS, 1e6), exit=True)
        reply = _answer(backend, request)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def _answer(backend: Any, request: dict[str, Any]) -> dict[str, Any]:
    try:
        if isinstance(backend, Exception):
            raise backend
        return {"result": getattr(backend, request["call"])(**request["arguments"])}
    except UnicodeDecodeError as error:
        # A message in the system's code page, as Windows gives DirectML in most languages.
        return {"error": error.object.decode("mbcs" if os.name == "nt" else "utf-8", "replace"), "type": "Fail"}
    except Exception as error:
        # numpy has a class of its own for that. A plain MemoryError comes from the runtime, and may be its fault.
        is_numpys = isinstance(error, MemoryError) and type(error) is not MemoryError
        return {
            "error": str(error) or type(error).__name__,
            "type": "OutOfMemory" if is_numpys else type(error).__name__,
        }


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Runtimes print to stdout, and on Windows a library that loads waits for any pending read of stdin."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _die_quietly() -> None:
    """With the tool, before it when memory runs out, and without a core file or a dialog."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        die_with_parent()
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _read(requests: IO[bytes], lines: queue.Queue[bytes]) -> None:
    for line in requests:
        lines.put(line)
    os._exit(0)
