"""How long something takes, without the time that it waited for a core which other processes held."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Any, Callable

# A thread counts as working from this share of the time on, and as held up if it waits for that share.
_WORKING, _HELD_UP = 0.2, 0.15


def threads() -> dict[str, tuple[float, float]]:
    """The seconds that each of our threads has run, and has waited for a core. Only Linux tells."""
    found = {}
    for path in glob.glob("/proc/self/task/*/schedstat"):
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            ran, waited, _ = file.read().split()
            found[path] = int(ran) / 1e9, int(waited) / 1e9
    return found


def since(before: dict[str, tuple[float, float]]) -> list[tuple[float, float]]:
    spent = []
    for thread, (ran, waited) in threads().items():
        ran_before, waited_before = before.get(thread, (0.0, 0.0))
        spent.append((ran - ran_before, waited - waited_before))
    return spent


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    """Its result, and its seconds."""
    # macOS has a thread's own clock only from Python 3.10 on.
    before, own_time = threads(), getattr(time, "thread_time", time.process_time)
    start, own_start, all_start = time.perf_counter(), own_time(), time.process_time()
    result = action()
    all_cpu, own_cpu = time.process_time() - all_start, own_time() - own_start
    seconds = time.perf_counter() - start
    waited = max((waited for _, waited in since(before)), default=0.0)
    if not waited:
        return result, seconds
    # The thread that waited may have held nothing up, but nothing is faster than its own work.
    least = max(own_cpu, all_cpu / (os.cpu_count() or 1))
    return result, min(seconds, max(seconds - waited, least))


def was_crowded(spent: list[tuple[float, float]], seconds: float) -> bool:
    """Did several threads work, and lack cores? They then wait for one another, which no clock can take out."""
    working = [waited for ran, waited in spent if ran + waited > _WORKING * seconds]
    return len(working) > 1 and max(working) > _HELD_UP * seconds
