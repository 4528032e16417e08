"""A failed load or run, and the signature that tells one bug from another."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Literal, TypeAlias

from bisect_ort.notes import Quoted

FailureKind: TypeAlias = Literal["load-error", "run-error", "crash", "hang"]
Phase: TypeAlias = Literal["load", "run"]

_LONGEST_MESSAGE = 600
_RESEMBLING = 0.6
_WORDS_OF_A_CAUSE = 4
_SOURCE = re.compile(r"\S+\.(?:cc|h):\w+")
_ENCLOSING = re.compile(r".*Non-zero status code returned while running (\S+) node\. Name:'.*?' Status Message: ", re.S)
_STATUS = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Exception during initialization: "
)
_FOLDERS = re.compile(r"(?<![\w.+-])(?:[A-Za-z]:)?(?:[\w.+-]*[\\/])+(?=[\w.+-]+\.(?:cc|cpp|hpp|h|cu)\b)")
_FUNCTION = re.compile(
    r"(?<=\d) (?:[\w:<>*&,]+ ){0,4}[\w:<>,]+::[\w~]+\([^\n]*?\)(?: const)?(?: \[with [^\n]*?\])?(?= )"
)
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\x00")
_WORD = re.compile(r"[^\s'\"`,;()\[\]{}<>=]+")
_JOINT = re.compile(r"[_/]")
_QUOTED = re.compile(r"(?<!\w)'[^'\n]*'|\"[^\"\n]*\"")
_NUMBERED = re.compile(r"\w*\d\w*")
_SIZES = re.compile(r"[\[({][#?,.x\s-]*[\])}]|-?#(?:[,.x\s-]*#)*")
# A list of like things is shorter in a smaller model.
_LISTED_AGAIN = re.compile(r"(?<!\S)(\S+)(?:, \1)+(?![^\s,.])")


@dataclass(frozen=True)
class Failure:
    """`message` is the runtime's own; `logged` holds the errors that it wrote only to its log.

    `missing_operator` is one that the runtime said it has no kernel for. `out_of_memory` is true if the
    device's memory was full, which is no fault of a node.
    We have `stopped` a run if it was about to fill the machine's `memory`, or if a result had a `size` far beyond the
    reference's. Which comes first depends on the machine.
    """

    kind: FailureKind
    phase: Phase
    message: str
    logged: tuple[str, ...] = ()
    missing_operator: str | None = None
    out_of_memory: bool = False
    stopped: Literal["memory", "size"] | None = None

    @property
    def ends_session(self) -> bool:
        return self.kind != "run-error" or self.stopped is not None

    @property
    def quoted(self) -> Quoted:
        return Quoted(_trim(self.message))

    def trimmed(self) -> "Failure":
        """For people: without build folders and C++ signatures, and of bounded length."""
        return replace(self, message=_trim(self.message), logged=tuple(map(_trim, self.logged)))

    def signature(self, names: Collection[str]) -> str:
        """The failure without the model's `names`, sizes, addresses or enclosing nodes, which all change in a cut."""
        if self.stopped:
            return "stopped"
        if self.kind in ("crash", "hang"):
            return f"{self.kind} in {self.phase}: {self.message}"
        enclosing = _ENCLOSING.match(self.message)
        lines = _STATUS.sub("", self.message[enclosing.end() if enclosing else 0 :]).splitlines()
        # Nested exceptions end with the cause. The lines before it tell of each node that it was passed on to.
        text = ""
        while lines and len(text.split()) < _WORDS_OF_A_CAUSE:
            text = f"{lines.pop()} {text}"
        text = f"{enclosing[1]}: {text}" if enclosing else text
        # A source line tells two checks with the same words apart, so it is spelt in letters to survive.
        text = re.sub(r"(?<=\.cc:)\d+|(?<=\.h:)\d+", lambda line: line[0].translate(_LETTERS), _FOLDERS.sub("", text))
        text = _WORD.sub(lambda word: _numbered(word[0], names), _QUOTED.sub("#", text))
        words = " ".join(_SIZES.sub("#", _NUMBERED.sub("#", text)).split())
        return f"{self.kind}: " + _LISTED_AGAIN.sub(r"\1", words)

    def resembles(self, other: "Failure", names: Collection[str]) -> bool:
        """The same failure as another release words it."""
        ours, theirs = (_SOURCE.sub("", failure._without_code().signature(names)).split() for failure in (self, other))
        return self.kind == other.kind and SequenceMatcher(None, ours, theirs).ratio() >= _RESEMBLING

    def _without_code(self) -> "Failure":
        return Failure(self.kind, self.phase, _FUNCTION.sub("", self.message))

    def mentioned(self, names: Collection[str]) -> list[str]:
        """The names in the message and the log, innermost first."""
        words = [word.rstrip(".:") for text in (self.message, *self.logged) for word in reversed(_WORD.findall(text))]
        return list(dict.fromkeys(word for word in words if word in names))


_LETTERS = str.maketrans("0123456789", "abcdefghij")


def without_colours(log: str) -> str:
    return _COLOURS.sub("", log)


def _numbered(word: str, names: Collection[str]) -> str:
    """With a digit for each name in it, as in a repro: a runtime names what it makes after what it had."""
    joints = [joint.start() for joint in _JOINT.finditer(word)]
    ends = [len(word.rstrip(".:")), *reversed(joints)]
    for start in (0, *(joint + 1 for joint in joints)):
        for end in ends:
            if start < end and word[start:end] in names:
                return f"{word[:start]}0{word[end : end + 1]}{_numbered(word[end + 1 :], names)}"
    return word


def _trim(message: str) -> str:
    text = " ".join(_FUNCTION.sub("", _FOLDERS.sub("", _STATUS.sub("", message))).split())
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
