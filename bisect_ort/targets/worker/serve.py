"""Answer requests, one JSON line each way, by calling the methods of a backend."""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import json
import os
import queue
import signal
import sys
import threading
from typing import IO

_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 10


def main(backend_module: str, folder: str) -> None:
    requests, replies = _take_standard_streams()
    _die_with_parent()
    lines: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read, args=(requests, lines), daemon=True).start()
    backend = None
    while True:
        request = json.loads(lines.get())
        # The last resort if the tool is gone and native code hangs while it holds the interpreter's lock.
        faulthandler.dump_traceback_later(request["timeout"] + _GRACE_SECONDS, exit=True)
        try:
            backend = backend or importlib.import_module("." + backend_module, __package__).Backend(folder)
            reply = {"result": getattr(backend, request["call"])(**request["arguments"])}
        except Exception as error:
            reply = {"error": str(error) or type(error).__name__, "type": type(error).__name__}
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Runtimes print to stdout, and on Windows a library that loads waits for any pending read of stdin."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _die_with_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _read(requests: IO[bytes], lines: queue.Queue[bytes]) -> None:
    for line in requests:
        lines.put(line)
    os._exit(0)
