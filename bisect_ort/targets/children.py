"""Starts processes that end with us, and takes those that they start along."""

import contextlib
import ctypes
import math
import os
import signal
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import psutil

# Its stdin closes when we die, even by SIGKILL.
_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"
_FIND_EVERY_SECONDS = 0.5


class ProcessTree:
    """A process and all that it starts, such as the real program behind a wrapper script.

    They share a process group with a guard, which kills the group if we can't. On Windows our job object does that.
    """

    def __init__(self, command: list[Any], **arguments: Any) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        self._found: list[psutil.Process] = []
        self._found_at = -math.inf
        if sys.platform != "win32":
            streams: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            self._guard = spawn(
                [sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0, **streams
            )
            arguments["process_group"] = self._guard.pid
        try:
            self.root = spawn(command, **arguments)
        except BaseException:
            self._kill_group()
            raise

    def size(self) -> int:
        """In bytes of memory, without mapped files where the system tells, since it can drop those."""
        # Finding the members reads the whole table of processes.
        if time.monotonic() > self._found_at + _FIND_EVERY_SECONDS:
            self._found, self._found_at = self._members(), time.monotonic()
        total = 0
        for member in self._found:
            with contextlib.suppress(psutil.Error):
                memory = member.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
        return total

    def kill(self) -> None:
        # Some leave the group, as the child of `timeout` does.
        for member in self._members()[1:]:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self.root.kill()
        self._kill_group()
        self.root.wait()

    def _members(self) -> list[psutil.Process]:
        """The root first. None once that has ended."""
        with contextlib.suppress(psutil.Error):
            if self.root.poll() is None:
                root = psutil.Process(self.root.pid)
                return [root, *root.children(recursive=True)]
        return []

    def _kill_group(self) -> None:
        guard, self._guard = self._guard, None
        if guard and sys.platform != "win32":
            # Until the guard is waited for, no other group can get its number.
            with guard, contextlib.suppress(OSError):
                os.killpg(guard.pid, signal.SIGKILL)


def spawn(command: list[Any], **arguments: Any) -> "subprocess.Popen[bytes]":
    starter = _starter(os.getpid())
    process: subprocess.Popen[bytes] = starter.submit(lambda: subprocess.Popen(command, **arguments)).result()
    if sys.platform == "win32":
        ctypes.windll.kernel32.AssignProcessToJobObject(_job(), ctypes.c_void_p(int(process._handle)))  # type: ignore
    return process


@cache
def _starter(pid: int) -> ThreadPoolExecutor:
    """Linux kills a worker when the thread that started it ends, so all are started by one that lives as long as we do.

    A forked child has none of its parent's threads, so there is one for each `pid`.
    """
    return ThreadPoolExecutor(1, "starter")


if sys.platform == "win32":
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000

    @cache
    def _job() -> ctypes.c_void_p:
        """Windows kills the members of this job when our handle to it closes."""
        kernel32 = ctypes.WinDLL("kernel32")
        kernel32.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
        limits = struct.pack("16xI124x", _KILL_ON_CLOSE)
        kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
        return job
