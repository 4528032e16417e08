"""One page in a browser: open it, call it with a time limit, and end it."""

import contextlib
import itertools
import json
import logging
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from bisect_ort.errors import BisectError
from bisect_ort.targets.web.browsers import Browser, end
from bisect_ort.targets.web.server import Event, Server
from bisect_ort.tensors.store import Store

_START_SECONDS = 90
# A page that is closed says so, which may arrive after its connection has ended.
_LAST_WORD_SECONDS = 1
_ANOTHER = "Name another with the option browser, or use browser=manual and open the page yourself."


class Facts(msgspec.Struct):
    """`adapter` is None without WebGPU."""

    user_agent: str
    platform: str
    adapter: str | None
    is_software: bool
    has_float16: bool


class Output(msgspec.Struct):
    name: str
    type: str
    dims: tuple[int, ...]
    file: str = ""
    strings: list[str] = []


class Reply(msgspec.Struct):
    """`error` is what the runtime threw, unless it `threw_number`. `gpu_errors` are those that only the device told."""

    id: int
    facts: Facts | None = None
    outputs: list[Output] = []
    log: list[str] = []
    error: str | None = None
    threw_number: bool = False
    gpu_errors: list[str] = []
    is_full: bool = False
    lost: str | None = None
    transfer_error: str | None = None


class TabGone(Exception):
    def __init__(self, was_closed: bool) -> None:
        self.was_closed = was_closed


class NoAnswer(Exception):
    pass


@dataclass(frozen=True)
class Place:
    """Without a `browser`, the user is told the address and opens it. `release` is the folder of the runtime.

    The page describes the adapter that it gets with the `power_preference`.
    """

    browser: Browser | None
    release: Path | None
    store: Store
    log: Path
    power_preference: str | None = None


class Tab:
    """It is open, and has told its `facts`."""

    def __init__(self, place: Place) -> None:
        self.place, self._server, self._ids = place, Server(place.release, place.store), itertools.count()
        self._kept = place.browser.open(self._server.ticket_url, place.log) if place.browser else None
        try:
            if place.browser is None:
                # This is no progress: it must reach the user with --quiet too, and whole with --private.
                logging.getLogger("bisect_ort").warning(
                    "Open this address in the browser to test, and keep the tab in front:\n%s", self._server.url
                )
            self._wait_until_open()
            self.facts = self._describe()
        except BaseException:
            self.close()
            raise

    def call(self, name: str, timeout: float, files: Mapping[str, Path] | None = None, **arguments: Any) -> Reply:
        """The page may fetch `files` meanwhile."""
        number, deadline = next(self._ids), time.monotonic() + timeout
        self._server.offered = {f"file/{key}": path for key, path in (files or {}).items()}
        self._server.jobs.put(json.dumps({"id": number, "call": name, **arguments}).encode())
        while (event := self._next_event(deadline - time.monotonic())) is not None:
            if isinstance(event, str):
                raise TabGone("closed" in (event, event == "gone" and self._next_event(_LAST_WORD_SECONDS)))
            # A job that ran out of time may still answer.
            reply = msgspec.convert(json.loads(event), Reply)
            if reply.id == number:
                return reply
        raise NoAnswer

    def close(self) -> None:
        self._server.close()
        if self._kept:
            end(self._kept)

    def _wait_until_open(self) -> None:
        deadline, browser = time.monotonic() + _START_SECONDS, self.place.browser
        while self._next_event(0.1) is None:
            if browser and self._kept and (self._kept.poll() is not None or time.monotonic() > deadline):
                said = self.place.log.read_text("utf-8", "replace").strip().splitlines()[-1:]
                raise BisectError(" ".join([f"{browser.program} did not open the page.", *said]) + f"\n{_ANOTHER}")

    def _describe(self) -> Facts:
        with contextlib.suppress(TabGone, NoAnswer):
            if facts := self.call("describe", _START_SECONDS, powerPreference=self.place.power_preference).facts:
                return facts
        raise BisectError(f"The browser ended or hung before it ran anything. {_ANOTHER}")

    def _next_event(self, seconds: float) -> Event | None:
        with contextlib.suppress(queue.Empty):
            return self._server.events.get(timeout=min(max(seconds, 0), 1e6))
        return None


def first_tab(place: Place) -> Tab:
    """In the browser as its users have it, if that finds a GPU. At the last, on its software device."""
    tab = Tab(place)
    for browser in place.browser.fallbacks() if place.browser else ():
        if tab.facts.adapter:
            break
        tab.close()
        tab = Tab(replace(place, browser=browser))
    return tab
