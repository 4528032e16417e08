"""How long a load or a run may take, and whether one that takes longer is a hang."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from bisect_ort.errors import TooSlow
from bisect_ort.targets.process import CallError, WorkerHung

# A compiler gets so many times --timeout, and so many times its longest build.
_OF_THE_TIMEOUT, _OF_THE_LONGEST = 10, 4
_SILENT_SECONDS = 30


class Patience:
    """For a runtime that starts to compute at once."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    @property
    def seconds(self) -> float:
        return self._timeout

    @contextlib.contextmanager
    def waiting(self) -> Iterator[float]:
        """Around one call of a worker. Gives its time limit."""
        yield self.seconds


class CompilerPatience(Patience):
    """For one that builds an engine, at the load or at the first run with some shapes.

    A build's time grows with the model, so under any limit some nodes would seem to hang together. A wait in vain is
    therefore a hang only while each call that does end is quick. Otherwise the limit is too low.
    """

    def __init__(self, timeout: float, label: str, notify: Callable[[str], None]) -> None:
        super().__init__(timeout)
        self._label, self._notify = label, notify
        self._longest = 0.0
        self._has_waited_in_vain = self._has_told = False

    @property
    def seconds(self) -> float:
        return max(_OF_THE_TIMEOUT * self._timeout, _OF_THE_LONGEST * self._longest)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[float]:
        started = time.monotonic()
        notice = threading.Timer(min(self._timeout, _SILENT_SECONDS), self._tell)
        notice.daemon = True
        notice.start()
        try:
            yield self.seconds
        except WorkerHung:
            if self._longest > self._timeout:
                raise self._too_slow() from None
            self._has_waited_in_vain = True
            raise
        except CallError:
            self._ended_after(time.monotonic() - started)
            raise
        else:
            self._ended_after(time.monotonic() - started)
        finally:
            notice.cancel()

    def _ended_after(self, seconds: float) -> None:
        self._longest = max(self._longest, seconds)
        if seconds > self._timeout and self._has_waited_in_vain:
            raise self._too_slow() from None

    def _tell(self) -> None:
        if not self._has_told:
            self._has_told = True
            self._notify(
                f"Waiting for {self._label} to build and run the model, for up to {self.seconds:.0f} s "
                f"({_OF_THE_TIMEOUT} times --timeout). If the outputs differ, a search takes about 7 builds for a "
                "fault in one node and 26 for one in several, and its explanation more. "
                "--quick and --max-time limit that."
            )

    def _too_slow(self) -> TooSlow:
        return TooSlow(
            f"{self._label} took {self._longest:.0f} s to build one model, and did not finish another in time. "
            "A slow build can't be told from a hang. Raise --timeout."
        )
