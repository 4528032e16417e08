"""What a result keeps with --private. A field that is not listed here is left out."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from bisect_ort import result
from bisect_ort.graph.labels import Node
from bisect_ort.notes import Note, Quoted, Values
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Runtime, Settings
from bisect_ort.tensors.compare import Difference

_HIDDEN = "#"
# By type: the fields that stay, those whose sentences stay without values and paths, and those of code.
_KEPT: dict[type, str] = {
    result.Diagnosis: "schema verdict model reference suspect rewrite judge runs failure outputs first_divergence "
    "first_divergence_note first_nonfinite findings sources amplifiers leeway harmless narrowed complete rate history "
    "quick interrupted cost probes nodes alone workarounds first_wrong_run loop dataset",
    result.Loop: "state steps builds_up",
    result.Step: "worst same_token",
    result.Finding: "kind nodes heals proof run earlier_runs iterations repeats failure tensors details optimizers "
    "level referee float64 repro repro_facts workarounds rewritten unsteady followers module module_class "
    "module_source",
    result.Side: "runtime settings precision nodes_run",
    result.Run: "inputs failure",
    result.Comparison: "name run difference top",
    result.Detail: "node inputs outputs source branches",
    result.Workaround: "summary cures model slowdown baseline release stages condition",
    result.Rewrite: "model paired ranking argument healed format code converted",
    result.Loss: "nodes rewritten error kinds",
    result.History: "package reference releases last_good first_bad fixed_in",
    result.Release: "version status",
    Failure: "kind phase missing_operator out_of_memory",
    Runtime: "provider label package release python system system_version machine api",
    Settings: "level disabled_optimizers session",
}
_SENTENCES = {
    "reason",
    "warnings",
    "notes",
    "note",
    "changes",
    "cause",
    "causes",
    "attributes",
    "source",
    "message",
    "logged",
}
_PATHS = {"library", "plugin", "command", "details", "options", "config", "environ"}
_CODE = {"python", "cpp", "javascript"}
# These hold nothing but names, sizes, counts and the sizes of errors. A private repro is synthetic throughout.
_WHOLE = (
    *(result.Model, result.Row, result.Port, result.Rate, result.Float64, result.Deviation, result.Nonfinite),
    *(result.Leeway, result.Probe, result.Cost, result.ReproFacts, result.Dataset, result.Converted, result.Top),
    *(Node, Difference),
)

_PART = r"[^\s\\/'\"`;,()=]+"
_IN_A_FOLDER = r"[^\s\\/'\"`;,=]+"
# A folder's name may have spaces, but a word that looks like a file's name ends the path.
_FOLDER = rf"(?:(?!{_PART}\.\w{{1,5}}\b[^\\/ ]* ){_IN_A_FOLDER}(?<!:) ){{0,3}}{_IN_A_FOLDER}[\\/]+"
_ROOT = rf"(?:[A-Za-z]:|~|\.\.?)?[\\/]+|{_PART}[\\/]+(?={_PART}(?:[\\/]|\.[A-Za-z]))"
_FOLDERS = re.compile(rf"(?<![\w.)\]>/\\-])(?:{_ROOT})(?:{_FOLDER})*(?=[^\s\\/'\"`;,()])")
_WORD = re.compile(r"[^\s'\"`,;()\[\]{}<>=]+")
_QUOTED = re.compile(r"(?<!\w)(['\"])(?![\ue000-\uf8ff]\1).*?\1(?!\w)")
# Not a source line, nor an error code in hexadecimal.
_NUMBER = re.compile(r"(?<![\w.])(?<!\.cc:)(?<!\.h:)(?!0x)[-+]?\.?\d(?:[\w.+-]*\w)?")


def redact(diagnosis: result.Diagnosis, folders: Collection[Path] = ()) -> result.Diagnosis:
    """Without the user's values, folders and machines. Names from the model stay. `folders` are known to be theirs."""
    kept: result.Diagnosis = _Redactor(diagnosis, folders).kept(diagnosis)
    # Any word that the user typed may be private.
    return replace(kept, private=True, command=())


def without_paths(text: str, *folders: Path) -> str:
    """Each path is cut down to its last part. `folders` are found whatever their names hold."""
    for folder in sorted((*folders, Path.cwd(), Path.home()), key=lambda folder: -len(str(folder))):
        if len(folder.parts) > 1:
            spelt = r"[\\/]+".join(map(re.escape, folder.parts[1:]))
            text = re.sub(rf"(?:[A-Za-z]:)?[\\/]+{spelt}(?![\w-])([\\/]?)", lambda at: "/_/" if at[1] else ".", text)
    return _FOLDERS.sub("", text)


def file_name_only(word: str) -> str:
    """Of an option's value or a command's word that is a path, or a flag with one."""
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    if "{" in value or not re.search(r"[\\/]", value):
        return without_paths(word)
    return flag + equals + (PureWindowsPath(without_paths(value)).name or ".")


class _Redactor:
    def __init__(self, diagnosis: result.Diagnosis, folders: Collection[Path]) -> None:
        self._folders = folders
        ports = (port for found in diagnosis.findings for each in found.details for port in each.inputs + each.outputs)
        self._names = {port.name for port in ports} | {row.node.name for row in diagnosis.nodes}
        self._names.update(
            (each.name for each in diagnosis.outputs), (name for run in diagnosis.runs for name in run.inputs)
        )
        runtime, settings = diagnosis.suspect.runtime, diagnosis.suspect.settings
        self._in_code = [
            runtime.plugin or "",
            *settings.options.values(),
            *settings.custom_ops,
            *settings.config.values(),
        ]

    def kept(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.kept, value))
        if isinstance(value, _WHOLE) or not is_dataclass(value):
            return value
        kept: dict[str, object] = {}
        for name, inner in vars(value).items():
            if name in _KEPT[type(value)].split():
                kept[name] = self.kept(inner)
            elif name in _SENTENCES or name in _PATHS or name in _CODE:
                rule = self._sentence if name in _SENTENCES else file_name_only if name in _PATHS else self._code
                kept[name] = _each(rule, inner)
            elif name == "host":
                kept[name] = inner and "another machine"
        return type(value)(**kept)  # type: ignore[misc]

    def _sentence(self, text: str) -> str:
        """Only a note says which of its words are ours."""
        if isinstance(text, Note):
            return text.worded(lambda fact: self._sentence(fact) if isinstance(fact, Note | Quoted | Values) else fact)
        return _HIDDEN if isinstance(text, Values) else self._quoted(text)

    def _quoted(self, text: str) -> str:
        """Its words and the model's names, without folders, numbers and what stands in quotes."""
        # A name may look like a path or a number, so a character of private use holds its place meanwhile.
        names = dict.fromkeys(word.rstrip(".:") for word in _WORD.findall(text) if word.rstrip(".:") in self._names)
        marks = {name: chr(0xE000 + number) for number, name in enumerate(filter(None, names))}
        text = _WORD.sub(lambda word: word[0].replace(name := word[0].rstrip(".:"), marks.get(name, name), 1), text)
        text = _NUMBER.sub(_HIDDEN, _QUOTED.sub(_HIDDEN, without_paths(text, *self._folders)))
        return text.translate({ord(mark): name for name, mark in marks.items()})

    def _code(self, text: str) -> str:
        # The longest first, since one path may start with another.
        for path in sorted(filter(None, self._in_code), key=len, reverse=True):
            for spelt in (repr(path), ascii(path), json.dumps(path, ensure_ascii=False)):
                text = text.replace(spelt[1:-1], ascii(file_name_only(path))[1:-1])
        return text


def _each(rule: Callable[[str], str], value: Any) -> object:
    if isinstance(value, Mapping):
        return {key: rule(inner) for key, inner in value.items()}
    return tuple(map(rule, value)) if isinstance(value, tuple) else value and rule(value)
