"""The backend that measures what a session costs. The lines that a user would paste make that session."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
from typing import Any

from . import clock, pasted_lines

_FEWEST_RUNS, _MOST_RUNS, _SECONDS_OF_RUNS = 3, 300, 0.15
_FEWEST_PROFILED, _MOST_PROFILED, _SECONDS_OF_PROFILE = 4, 40, 1.0
_KERNEL, _UINT8 = "_kernel_time", 2


class Backend(pasted_lines.Backend):
    def measure(self, lines: str, provider: str, feeds: list[dict[str, Any]], keep_outputs: bool) -> dict[str, Any]:
        """A run's time is the mean over the `feeds`. The peak means something only in a fresh process."""
        try:
            before = _peak_bytes()
            _, load = clock.timed(lambda: self.paste(lines, provider, []))
            loaded = _peak_bytes()
            arrays = [self.arrays_of(feed) for feed in feeds]
            held = _peak_bytes() - loaded
            self._run_all(arrays)
            times, is_crowded = self._time_runs(arrays) if feeds else ([0.0], False)
            return {
                "run_seconds": statistics.median(times),
                "load_seconds": load,
                "peak_bytes": max(_peak_bytes() - before - held, 1),
                "repeated_seconds": sum(times) * len(feeds),
                "is_crowded": is_crowded,
                "outputs": [self.run(feed) for feed in feeds] if keep_outputs else [],
            }
        finally:
            self._drop_session()

    def profile(self, lines: str, provider: str, feeds: list[dict[str, Any]]) -> dict[str, Any]:
        """The optimized model, and its kernels. The lines have the runtime write both into `folder`."""
        with tempfile.TemporaryDirectory(dir=self.files.folder) as folder:
            try:
                self.defined["folder"] = folder
                self.paste(lines, provider, [])
                arrays = [self.arrays_of(feed) for feed in feeds]
                passes, end = 0, time.perf_counter() + _SECONDS_OF_PROFILE
                while passes < _FEWEST_PROFILED or (passes < _MOST_PROFILED and time.perf_counter() < end):
                    self._run_all(arrays)
                    passes += 1
                with open(self.session.end_profiling(), encoding="utf-8", errors="replace") as profile:
                    events = json.load(profile, strict=False)
            finally:
                self._drop_session()
            with open(os.path.join(folder, "optimized.onnx"), "rb") as file:
                data = file.read()
        return {"model": self.files.write_bytes(data, _UINT8, [len(data)]), "kernels": _kernels(events, len(feeds))}

    def _run_all(self, arrays: list[dict[str, Any]]) -> None:
        for feed in arrays:
            self.session.run(None, feed)

    def _time_runs(self, arrays: list[dict[str, Any]]) -> tuple[list[float], bool]:
        before, start = clock.threads(), time.perf_counter()
        times: list[float] = []
        while len(times) < _FEWEST_RUNS or (len(times) < _MOST_RUNS and time.perf_counter() - start < _SECONDS_OF_RUNS):
            times.append(clock.timed(lambda: self._run_all(arrays))[1] / len(arrays))
        return times, clock.was_crowded(clock.since(before), time.perf_counter() - start)

    def _drop_session(self) -> None:
        """Its threads would spin while the other side is timed."""
        self.session = self.defined["session"] = None


def _kernels(events: list[dict[str, Any]], feeds: int) -> dict[str, dict[str, Any]]:
    """Each with its least time on a feed, as a mean over the feeds."""
    calls: dict[str, list[dict[str, Any]]] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL):
            calls.setdefault(event["name"][: -len(_KERNEL)], []).append(event)
    kernels = {}
    for name, found in calls.items():
        least = [min(event["dur"] for event in found[feed::feeds]) for feed in range(min(feeds, len(found)))]
        inputs = found[0]["args"].get("input_type_shape", [])
        kernels[name] = {
            "seconds": sum(least) / feeds / 1e6,
            "provider": found[0]["args"]["provider"],
            "type": next(iter(inputs[0]), "") if inputs else "",
            "peak_bytes": max(int(event["args"].get("mem_in_use_peak", 0)) for event in found),
        }
    return kernels


def _peak_bytes() -> int:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS, where PeakWorkingSetSize follows two 32-bit fields.
        counters = (ctypes.c_size_t * 10)()
        ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[8 // ctypes.sizeof(ctypes.c_size_t)])
    elif sys.platform == "linux":
        # Here `getrusage` starts from the peak of the parent.
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
