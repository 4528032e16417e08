"""Runs the user's command with the hook in place."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.recording.hook.bisect_ort_files import FOLDER_VARIABLE, RUNS_VARIABLE
from bisect_ort.recording.sessions import sessions_in


def record_command(command: Sequence[str], folder: Path, max_runs: int | None) -> int:
    """Returns the command's exit code. `folder` gets a subfolder for each InferenceSession."""
    program = shutil.which(command[0])
    if program is None:
        advice = "Put `python` before it." if command[0].endswith(".py") else "Check its name."
        raise BisectError(f"{command[0]} is not a program that can be started. {advice}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise BisectError(f"{folder} is not empty. Remove it, or name another folder with --out.")
    except OSError as error:
        raise BisectError(f"Cannot write to {folder}: {error.strerror}. Name another folder with --out.") from error

    search_path = [str(Path(__file__).parent / "hook"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {
        "PYTHONPATH": os.pathsep.join(search_path),
        FOLDER_VARIABLE: str(folder.resolve()),
        RUNS_VARIABLE: str(max_runs or 0),
    }
    try:
        script = subprocess.Popen([program, *command[1:]], env={**os.environ, **variables})
    except OSError as error:
        raise BisectError(f"{command[0]} can't be started: {error.strerror}. Put `python` before a script.") from error
    # Ctrl-C reaches the script too, and is how an endless one ends.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    terminate = signal.signal(signal.SIGTERM, lambda *_: script.terminate())
    try:
        code = script.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)

    recorded = sessions_in(folder)
    for begun in set(folder.glob("session-*")) - set(recorded):
        shutil.rmtree(begun)
    if not recorded:
        raise BisectError(
            f"Nothing was recorded: {command[0]} exited with {code} and created no InferenceSession from Python. "
            "Python's -I, -E and -S flags switch recording off. From another language, save the inputs for --input."
        )
    return code
