"""The user's own command, changed for a next step, and ready to be pasted."""

import os
import shlex
import subprocess
from collections.abc import Collection, Sequence

# The flags that are about one result of `run`, and whether each takes a value.
_OF_RUN = {"--out": True, "--expected": True, "--suspect-model": True, "--convert": True, "--max-time": True}
_OF_RUN |= dict.fromkeys(("--quick", "--private", "--open", "--json"), False)


def command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def again(typed: Sequence[str], *more: str, without: Collection[str] = ()) -> str:
    """`typed` are the words after `bisect-ort run`. Empty if those are not known."""
    return command_line(["bisect-ort", "run", *_without(typed, without), *more]) if typed else ""


def as_other(typed: Sequence[str], command: str) -> str:
    """The same model, inputs and targets for `trace` or `versions`."""
    return command_line(["bisect-ort", command, *_without(typed, _OF_RUN)]) if typed else ""


def _without(typed: Sequence[str], flags: Collection[str]) -> list[str]:
    kept, words = [], iter(typed)
    for word in words:
        if word.partition("=")[0] not in flags:
            kept.append(word)
        elif _OF_RUN.get(word):
            next(words, None)
    return kept
