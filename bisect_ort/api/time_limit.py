"""`--max-time`: one clock for the whole job, which ends whatever is running."""

import threading
from collections.abc import Callable


class TimeLimit:
    """It starts at once. With `seconds` None it never expires."""

    def __init__(self, seconds: float | None) -> None:
        self.expired = threading.Event()
        self._endings: list[Callable[[], None]] = []
        self._timer = threading.Timer(seconds or 0, self._expire)
        if seconds is not None:
            self._timer.start()

    def ends(self, close: Callable[[], None]) -> None:
        """`close` is called when the time runs out, or now if it has."""
        self._endings.append(close)
        if self.expired.is_set():
            close()

    def cancel(self) -> None:
        self._timer.cancel()

    def _expire(self) -> None:
        self.expired.set()
        for close in self._endings:
            close()
