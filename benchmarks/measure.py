"""Time and memory of bisect-ort, of Polygraphy and of the bare runtimes, on a case laid out as in the corpus."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

CORPUS = Path(__file__).resolve().parent / "corpus"
sys.path.insert(0, str(CORPUS))
score = runpy.run_path(str(CORPUS / "score"))
runtimes = score["runtimes"]

SAMPLE_SECONDS = 0.05
SCRATCH = "scratch"


@dataclass
class Measured:
    """`peak` is the largest sum of the resident memory of a process and its descendants, where that was watched.

    `disk` is the largest size of its scratch folder.
    """

    seconds: float
    cpu_seconds: float
    peak: int = 0
    code: int = 0
    disk: int = 0
    right: bool = True
    report: dict = field(default_factory=dict)


def timed(command, env=None, cwd=None, watch=False):
    started, cpu_before, peak, disk = time.monotonic(), cpu_of_children(), 0, 0
    process = psutil.Popen(command, env=env, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while watch and process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        with contextlib.suppress(OSError):
            disk = max(disk, sum(file.stat().st_size for file in Path(cwd or "", SCRATCH).glob("*/*")))
        time.sleep(SAMPLE_SECONDS)
    code = process.wait()
    return Measured(time.monotonic() - started, cpu_of_children() - cpu_before, peak, code, disk)


def cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def case_in(folder):
    return json.loads((folder / "case.json").read_text())


def tool(folder, *flags, program="bisect-ort", watch=False):
    """`right` says whether it located the case's culprits."""
    case = case_in(folder)
    command = [program, "run", folder / "model.onnx", "--out", "out", *flags]
    command += ["--scratch", SCRATCH] if watch else []
    command += [word for run in runtimes.runs_in(folder) for word in ("--input", run)]
    command += [word for side in ("reference", "suspect") for word in runtimes.target_flags(side, case[side])]
    with tempfile.TemporaryDirectory() as work:
        measured = timed(command, runtimes.environ_for(case["suspect"]), work, watch)
        report = Path(work, "out", "report.json")
        measured.report = json.loads(report.read_text()) if report.exists() else {}
    measured.right = bool(measured.report) and not score["judge_locate"](
        case, measured.report, measured.code, folder, None
    )
    return measured


def plain_pair(folder, watch=False):
    """One load and run of the whole model on each side, one after the other, in fresh processes."""
    case, sides = case_in(folder), []
    with tempfile.TemporaryDirectory() as work:
        for target in (case["reference"], case["suspect"]):
            command = [
                runtimes.python_for(target),
                CORPUS / "bare.py",
                "run",
                json.dumps(target),
                folder / "model.onnx",
            ]
            command += [os.path.join(work, "outputs.npz"), *runtimes.runs_in(folder)]
            sides.append(timed(command, runtimes.environ_for(target), watch=watch))
    return Measured(*(sum(getattr(side, name) for side in sides) for name in ("seconds", "cpu_seconds", "peak")))


def warm(folder):
    """Install the case's runtimes and compile their modules, so that no measurement pays for it."""
    for target in map(case_in(folder).get, ("reference", "suspect")):
        timed([runtimes.python_for(target), "-c", "import onnxruntime"], runtimes.environ_for(target))
