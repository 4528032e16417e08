"""The repro of a suspect that is a program: the files and the command as it gets them, and a script that runs them."""

import inspect
import re
import shlex
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from bisect_ort.probe.problem import Observation, Symptom
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.folder import CASE, TRIAL
from bisect_ort.repro.script import PATIENCE, safe_title
from bisect_ort.repro.text import render
from bisect_ort.repro.wrong_outputs import pairs_of
from bisect_ort.targets.programs.runner import Attempt, ProgramRunner
from bisect_ort.tensors.store import Store

HOLDS_COMMAND = "Its script has your command line, with ~ for your home folder."


def write_program_files(
    runner: ProgramRunner, case: TestCase, seen: Observation, symptom: Symptom, title: str, folder: Path, private: bool
) -> tuple[str, str]:
    """Returns the script, and the command for a shell in the repro's folder, without the user's paths."""
    problem, settings = case.problem, case.problem.suspect.settings
    assert symptom.run is not None
    attempt = runner.attempt(problem.graph.proto, problem.runs[symptom.run], settings)
    trial = runner.trial(settings)
    _write(attempt, folder / CASE, case.store)
    _write(trial, folder / TRIAL, case.store)
    expected: dict[str, dict[str, object]] = {}
    for name, original in attempt.outputs.items() if symptom.run in seen.reference.outputs else ():
        (pair,) = pairs_of(case.store, seen, symptom.run, original)
        file = f"{CASE}/expected_{len(expected)}.npy"
        np.save(folder / file, pair.want)
        expected[name] = {"file": file}
        if pair.floats:
            expected[name] |= {"rtol": pair.limit.rtol, "scale": pair.scale.tolist()}
    command, dialect = runner.command(settings), runner.dialect
    public = [_file_name_only(word) for word in command]
    script = render(
        "program.py.jinja",
        title=safe_title(title),
        command=public if private else [_from_home(word) for word in command],
        inside=dialect.inside,
        case=(CASE, list(attempt.call.arguments)),
        trial=(TRIAL, list(trial.call.arguments)),
        expected=expected,
        refused=symptom.run not in seen.reference.outputs,
        reader=textwrap.dedent(inspect.getsource(dialect.read_outputs)).removeprefix("@staticmethod").strip(),
        patience=PATIENCE,
    )
    return script, _shell_line(public, attempt.call.arguments, dialect.inside)


def _write(attempt: Attempt, folder: Path, store: Store) -> None:
    folder.mkdir()
    for name, file in attempt.call.files.items():
        shutil.copyfile(store.folder / file, folder / name)


def _shell_line(command: Sequence[str], arguments: Sequence[str], inside: bool) -> str:
    return f"cd {CASE}\n{shlex.join([*command, *arguments])}" if inside else shlex.join([*command, CASE])


def _from_home(word: str) -> str:
    return re.sub(rf"(?:^|(?<==)){re.escape(str(Path.home()))}(?=[\\/])", "~", word)


def _file_name_only(word: str) -> str:
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    return flag + equals + PurePath(value).name if re.search(r"[\\/]", value) else word
