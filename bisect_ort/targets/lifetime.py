"""Starting a process that ends with this one, however this one ends."""

import ctypes
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

# Linux kills a worker when the thread that started it ends, so all are started by one that lives as long as we do.
_STARTER = ThreadPoolExecutor(1, "starter")


def spawn(command: list[Any], **arguments: Any) -> "subprocess.Popen[bytes]":
    process: subprocess.Popen[bytes] = _STARTER.submit(lambda: subprocess.Popen(command, **arguments)).result()
    if sys.platform == "win32":
        ctypes.windll.kernel32.AssignProcessToJobObject(_job(), ctypes.c_void_p(int(process._handle)))  # type: ignore
    return process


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
