"""The backend that runs a program on a folder of files."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .files import TYPES, Files, ScratchError
from .ort_backend import platform_facts
from .serve import die_with_parent


class Backend:
    def __init__(self, folder: str) -> None:
        self.files = Files(folder)

    def describe(self, command: list[str]) -> dict[str, Any]:
        """The command with the full path of each file in it, so that it means the same in any folder."""
        program = shutil.which(os.path.expanduser(command[0]))
        if program is None:
            raise FileNotFoundError(f"{command[0]} is no program, and none on PATH has this name")
        words = [os.path.abspath(program), *map(_with_full_path, command[1:])]
        return {**platform_facts(), "command": words}

    def run(self, command: list[str], files: dict[str, Any], inside: bool, results: str) -> dict[str, Any]:
        """It runs `inside` the folder, or else gets it as its last argument. New files that match `results` return."""
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.files.folder) as folder:
            try:
                # Copies, since a program may write to them, and runtimes refuse weights that are links.
                for name, value in files.items():
                    shutil.copyfile(self.files.path(value["file"]), os.path.join(folder, name))
            except OSError as error:
                raise ScratchError(error.strerror) from error
            done = subprocess.run(
                command if inside else [*command, folder],
                cwd=folder if inside else None,
                capture_output=True,
                preexec_fn=die_with_parent if sys.platform == "linux" else None,
            )
            sys.stderr.buffer.write(done.stdout + done.stderr)
            sys.stderr.flush()
            made = (path for path in Path(folder).glob(results) if path.is_file() and path.name not in files)
            return {
                "exit": signal.Signals(-done.returncode).name if done.returncode < 0 else done.returncode,
                "stdout": done.stdout.decode(errors="replace"),
                "stderr": done.stderr.decode(errors="replace").replace(folder + os.sep, ""),
                "files": {p.name: self.files.write_bytes(p.read_bytes(), TYPES["uint8"], ()) for p in made},
            }


def _with_full_path(word: str) -> str:
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    path = os.path.expanduser(value)
    # A plain word, as in `cargo run`, is no path even where a file has that name.
    is_path = not set(value).isdisjoint("./\\") and os.path.isfile(path)
    return flag + equals + os.path.abspath(path) if is_path else word
