"""The repro of a suspect that is a program: the files and the command as it gets them, and a script that runs them."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bisect_ort.censor import file_name_only
from bisect_ort.probe import Observation, Symptom
from bisect_ort.repro.case import TestCase
from bisect_ort.repro.folder import CASE, TRIAL
from bisect_ort.repro.script import PATIENCE, safe_title
from bisect_ort.repro.text import render
from bisect_ort.repro.wrong_outputs import pairs_of

HOLDS_COMMAND = "Its script has your command line, with ~ for your home folder."


def write_program_files(
    case: TestCase, seen: Observation, symptom: Symptom, title: str, folder: Path, private: bool
) -> tuple[str, str]:
    """Returns the script, and the command for a shell in the repro's folder, without the user's paths."""
    problem, suspect = case.problem, case.problem.suspect
    assert symptom.run is not None
    line = suspect.runner.command_line(problem.graph.proto, problem.runs[symptom.run], suspect.settings)
    for call, place in ((line.call, folder / CASE), (line.trial, folder / TRIAL)):
        place.mkdir()
        for name, file in call.files.items():
            shutil.copyfile(case.store.folder / file, place / name)
    expected: dict[str, dict[str, object]] = {}
    for name, original in line.outputs.items() if symptom.run in seen.reference.outputs else ():
        (pair,) = pairs_of(case.store, seen, symptom.run, original)
        file = f"{CASE}/expected_{len(expected)}.npy"
        np.save(folder / file, pair.want)
        expected[name] = {"file": file}
        if pair.floats:
            scale = file.replace("expected", "scale")
            np.save(folder / scale, pair.scale)
            expected[name] |= {"rtol": pair.limit.rtol, "scale_file": scale}
    public = list(map(file_name_only, line.command))
    script = render(
        "program.py.jinja",
        title=safe_title(title),
        command=public if private else list(map(_from_home, line.command)),
        inside=line.inside,
        case=(CASE, list(line.call.arguments)),
        trial=(TRIAL, list(line.trial.arguments)),
        expected=expected,
        refused=symptom.run not in seen.reference.outputs,
        reader=line.reader,
        patience=PATIENCE,
    )
    return script, _shell_line(public, line.call.arguments, line.inside)


def _shell_line(command: Sequence[str], arguments: Sequence[str], inside: bool) -> str:
    return f"cd {CASE}\n{shlex.join([*command, *arguments])}" if inside else shlex.join([*command, CASE])


def _from_home(word: str) -> str:
    return re.sub(rf"(?:^|(?<==)){re.escape(str(Path.home()))}(?=[\\/])", "~", word)
