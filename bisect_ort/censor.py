"""Text without what --private keeps out: values, folders, machines and the names of samples."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from bisect_ort.errors import BisectError
from bisect_ort.notes import Note, Quoted, Values

_HIDDEN = "#"
_PART = r"[^\s\\/'\"`;,()=]+"
_IN_A_FOLDER = r"[^\s\\/'\"`;,=]+"
# A folder's name may have spaces, but a word that looks like a file's name ends the path.
_FOLDER = rf"(?:(?!{_PART}\.\w{{1,5}}\b[^\\/ ]* ){_IN_A_FOLDER}(?<!:) ){{0,3}}{_IN_A_FOLDER}[\\/]+"
_ROOT = rf"(?:[A-Za-z]:|~|\.\.?)?[\\/]+|{_PART}[\\/]+(?={_PART}(?:[\\/]|\.[A-Za-z]))"
_FOLDERS = re.compile(rf"(?<![\w.)\]>/\\-])(?:{_ROOT})(?:{_FOLDER})*(?=[^\s\\/'\"`;,()])")
_NAME = re.compile(r"[^\s'\"`,;()\[\]{}<>=]*[^\s'\"`,;()\[\]{}<>=.:]")
_QUOTED = re.compile(r"(?<!\w)(['\"])(?![\ue000-\uf8ff]\1).*?\1(?!\w)")
# Not a source line, nor an error code in hexadecimal.
_NUMBER = re.compile(r"(?<![\w.])(?<!\.cc:)(?<!\.h:)(?!0x)[-+]?\.?\d(?:[\w.+-]*\w)?")
# Some scripts have no spaces, so each character beyond ASCII counts as a word.
_WORD = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")
# Where a long message was shortened, half a word may be left on either side.
_CUT = re.compile(r"\w* \.\.\. \w*")


@dataclass
class Censor:
    """What is known to be the user's. It grows as a job reads its files.

    The model's `names` stay wherever they stand. Each key of `stand_ins` gives way to its value.
    """

    folders: set[Path] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    stand_ins: dict[str, str] = field(default_factory=dict)
    _words: set[str] = field(default_factory=set, repr=False)

    def hide_words_of(self, texts: Iterable[str]) -> None:
        """Word by word and in any letter case, since a model may split or normalize a text before it is printed."""
        for text in texts:
            self._words.update(word.lower() for word in _WORD.findall(text))

    def ours(self, text: str) -> str:
        """Our own words, which hold no value: only folders, machines and the names of samples go."""
        return self._censored(text, lambda rest: rest)

    def quoted(self, text: str) -> str:
        """Another's words: numbers, what stands in quotes and the words of string inputs go too."""
        return self._censored(text, self._without_values)

    def sentence(self, text: str) -> str:
        """Of a result. Only a note says which of its words are ours."""
        if isinstance(text, Note):
            return text.worded(lambda fact: self.sentence(fact) if isinstance(fact, Note | Quoted | Values) else fact)
        return _HIDDEN if isinstance(text, Values) else self.quoted(text)

    def error(self, error: BisectError) -> str:
        """Its words are ours, except the facts that a note marks and what it repeats of the exceptions behind it."""
        repeated = sorted(_lines_behind(error), key=len, reverse=True)
        pattern = "|".join(r"\s+".join(map(re.escape, line.split())) for line in repeated)

        def show(fact: object) -> object:
            if isinstance(fact, Note):
                return fact.worded(show)
            if isinstance(fact, Quoted | Values):
                return self.sentence(fact)
            if not isinstance(fact, str | Path):
                return fact
            # Split at a group, so every second piece is a repeated line.
            pieces = re.split(rf"(?<!\w)({pattern})(?!\w)", str(fact)) if repeated else [str(fact)]
            return "".join(self.quoted(piece) if at % 2 else self.ours(piece) for at, piece in enumerate(pieces))

        return str(show(error.message))

    def _censored(self, text: str, rule: Callable[[str], str]) -> str:
        if text in self.stand_ins:
            return self.stand_ins[text]
        # What is settled may look like a path or a number, so a character of private use holds its place meanwhile.
        marks: dict[str, str] = {}

        def mark(settled: str) -> str:
            return marks.setdefault(settled, chr(0xE000 + len(marks)))

        for private in sorted((key for key in self.stand_ins if key in text), key=len, reverse=True):
            text = re.sub(rf"(?<![\w-]){re.escape(private)}(?![\w-])", mark(self.stand_ins[private]), text)
        text = _NAME.sub(lambda word: mark(word[0]) if self._is_name(word[0]) else word[0], text)
        text = rule(without_paths(text, *self.folders))
        return text.translate({ord(character): settled for settled, character in marks.items()})

    def _is_name(self, word: str) -> bool:
        # Some exporters number their tensors, and a value must not pass for one of those.
        return word in self.names and not _NUMBER.fullmatch(word)

    def _without_values(self, text: str) -> str:
        text = _NUMBER.sub(_HIDDEN, _QUOTED.sub(_HIDDEN, text))
        if not self._words:
            return text
        text = _WORD.sub(lambda word: _HIDDEN if word[0].lower() in self._words else word[0], _CUT.sub(" ... ", text))
        return re.sub(f"{_HIDDEN}+", _HIDDEN, text)


def _lines_behind(error: BaseException) -> Iterator[str]:
    """`raise ... from None` hides an exception from the traceback, and still keeps it as the context."""
    behind = error.__context__
    while behind:
        if not isinstance(behind, BisectError):
            yield from filter(None, (line.strip().rstrip(". ") for line in str(behind).splitlines()))
        behind = behind.__context__


def without_paths(text: str, *folders: Path) -> str:
    """Each path is cut down to its last part. `folders` are found whatever their names hold."""
    for folder in sorted((*folders, Path.cwd(), Path.home()), key=lambda folder: -len(str(folder))):
        parts = folder.parts[1:] if folder.anchor else folder.parts
        spelt = r"[\\/]+".join(map(re.escape, parts))
        if parts and folder.anchor:
            text = re.sub(rf"(?:[A-Za-z]:)?[\\/]+{spelt}(?![\w-])([\\/]?)", lambda at: "/_/" if at[1] else ".", text)
        elif parts:
            text = re.sub(rf"(?<![\w.\\/-]){spelt}[\\/]", "/_/", text)
    return _FOLDERS.sub("", text)


def file_name_only(word: str) -> str:
    """Of an option's value or a command's word that is a path, or a flag with one."""
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    if "{" in value or not re.search(r"[\\/]", value):
        return without_paths(word)
    return flag + equals + (PureWindowsPath(without_paths(value)).name or ".")
