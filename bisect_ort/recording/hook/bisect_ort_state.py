"""Finds a script's loops: an input that equals an earlier output is state."""

from __future__ import annotations

import difflib
import hashlib
from typing import Any

# A few streams may take turns in one session. An older output that is not still being fed is equal by chance.
_RECENT = 8


class Tracker:
    """It keeps digests, since a script may write into its arrays."""

    def __init__(self) -> None:
        self.outputs: dict[Any, tuple[int, list[str]]] = {}
        self.last_inputs: dict[str, Any] = {}

    def note_outputs(self, run: int, outputs: dict[str, Any]) -> None:
        alike: dict[Any, list[str]] = {}
        for name, value in outputs.items():
            # Tokens stay as the script picked them, and zeros are a new start.
            if _digest_is_possible(value) and value.dtype.kind == "f" and value.any():
                alike.setdefault(_digest(value), []).append(name)
        recent = (
            entry
            for entry in self.outputs.items()
            if entry[1][0] > run - _RECENT or entry[0] in self.last_inputs.values()
        )
        self.outputs = {**dict(recent), **{digest: (run, names) for digest, names in alike.items()}}

    def carried_into(self, feed: dict[str, Any]) -> tuple[dict[str, tuple[int, str]], list[str]]:
        """The run and the output of each input that is state. With any, also the inputs that are as in the last run."""
        digests = {name: _digest(value) for name, value in feed.items() if _digest_is_possible(value)}
        last, self.last_inputs = self.last_inputs, digests
        state = {}
        for name, digest in digests.items():
            if digest in self.outputs:
                run, names = self.outputs[digest]
                state[name] = run, difflib.get_close_matches(name, names, 1, 0)[0]
        return state, [name for name in digests if state and name not in state and digests[name] == last.get(name)]


def _digest_is_possible(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", "O") in "biuf"


def _digest(array: Any) -> Any:
    return array.dtype.str, array.shape, hashlib.sha1(array.tobytes()).digest()
