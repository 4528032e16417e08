"""What goes wrong around a run, with the tool and its workers as real processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest

from tests.models import X, chain, save
from tests.planted import Fault, planted
from tests.support import needs
from tests.targets.test_environments import index  # noqa: F401
from tests.user_files import cli, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and mounts")

RUN = ("run", "model.onnx", "--input", "x.npz", "--quick", "--scratch", "scratch")
STUCK = ("--suspect-python", "./stuck")
# The real runtime, but while the file `hang` exists, it never returns from a model that has a Neg.
STUCK_PYTHON = f"""#!{sys.executable}
import os, pathlib, runpy, sys, time
import onnxruntime

def run(session, *arguments, real=onnxruntime.InferenceSession.run):
    if os.path.exists("hang") and b"Neg" in pathlib.Path(session._model_path).read_bytes():
        os.makedirs(f"hanging/{{os.getpid()}}")
        time.sleep(600)
    return real(session, *arguments)

onnxruntime.InferenceSession.run = run
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch):
    """The files of an earlier result. No process may outlive the test."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path, chain(2))
    np.savez("x.npz", **X)
    os.chmod(write("stuck", STUCK_PYTHON), 0o755)
    write("hang", "")
    with planted(Fault(("n1",))):
        assert cli(*RUN)[0] == 1
    yield files_in("bisect-out")
    try:
        wait_for(lambda: not processes_in(tmp_path), seconds=20)
    finally:
        for process in processes_in(tmp_path):
            process.kill()


def files_in(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def processes_in(folder):
    found = []
    for process in psutil.process_iter():
        # psutil 6.0 lets the system's own error through for a process that is ending.
        with contextlib.suppress(psutil.Error, FileNotFoundError):
            if process.pid != os.getpid() and process.cwd() == str(folder):
                found.append(process)
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def start(*words, inside=(), **streams):
    command = [*inside, sys.executable, "-m", "bisect_ort", *RUN, *words]
    return subprocess.Popen(
        command,
        text=True,
        start_new_session=True,
        # A test run in the background would hand down that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )


def finish(tool):
    output = " ".join("".join(filter(None, tool.communicate(timeout=300))).split())
    assert "Traceback" not in output and "Exception ignored" not in output, output
    return tool.returncode, output


def hanging_worker():
    return int(wait_for(lambda: list(Path("hanging").glob("*")))[0].name)


def report():
    return json.loads(Path("bisect-out/report.json").read_bytes())


def small_disk(folder, free):
    """A command prefix that gives `folder` so many free bytes, and copies what is left there to `after`."""
    mount = ["unshare", "--map-root-user", "--mount"]
    can_mount = shutil.which("unshare") and not subprocess.run([*mount, "mount", "-t", "tmpfs", "none", "."]).returncode
    needs(can_mount, "needs a mount namespace")
    script = f"""set -e; mv {folder} before; mkdir {folder}; mount -t tmpfs -o size=16m none {folder}
        cp -a before/. {folder}; room=$(df -B1 --output=avail {folder} | tail -1)
        head -c $((room - {free})) /dev/zero > {folder}/fill
        set +e; "$@"; code=$?; rm {folder}/fill; cp -a {folder} after; exit $code"""
    return [*mount, "sh", "-c", script, "sh"]


@pytest.mark.parametrize("free", [0, 1_400_000], ids=["for the tool", "for a worker"])
def test_a_full_scratch_disk(earlier, free):
    np.savez("x.npz", x=np.ones((100_000, 3), np.float32))
    code, output = finish(start(inside=small_disk("scratch", free)))
    assert (code, "--scratch" in output) == (2, True), output
    assert (files_in("after"), files_in("bisect-out")) == ({}, earlier)


def test_a_full_disk_leaves_the_earlier_result_whole(earlier):
    code, output = finish(start(inside=small_disk("bisect-out", 12_288)))
    assert (code, "No space left on device. Name another folder with --out" in output) == (2, True), output
    assert (files_in("after"), files_in("scratch")) == (earlier, {})


@pytest.mark.parametrize("words", [(), ("--json",)])
def test_a_full_disk_behind_stdout(words):
    with open("/dev/full", "w") as full:
        code, output = finish(start(*words, stdout=full))
    assert (code, "No space left on device" in output, report()["verdict"]) == (2, True, "agree"), output


def test_a_worker_killed_for_memory_is_no_fault(earlier):
    tool = start(*STUCK)
    os.kill(hanging_worker(), signal.SIGKILL)
    code, output = finish(tool)
    assert (code, "most likely for memory" in output) == (2, True), output
    assert (files_in("scratch"), files_in("bisect-out")) == ({}, earlier)


def test_the_tool_itself_out_of_memory(earlier, monkeypatch):
    monkeypatch.setattr("bisect_ort.api.context.assemble", lambda *arguments: np.empty(1 << 58))
    with planted():
        code, output = cli(*RUN)
    assert (code, "ran out of memory" in output, "Traceback" in output) == (2, True, False), output
    assert (files_in("scratch"), files_in("bisect-out")) == ({}, earlier)


def test_a_hang_past_the_timeout_is_found():
    code, output = finish(start(*STUCK, "--timeout", "2"))
    assert code == 1, output
    assert [(f["kind"], node["op_type"]) for f in report()["findings"] for node in f["nodes"]] == [("hang", "Neg")]
    assert not files_in("scratch")


@pytest.mark.parametrize(
    ("words", "sent"),
    [(STUCK, signal.SIGINT), (STUCK, signal.SIGTERM), (("--reference-python", "./stuck"), signal.SIGINT)],
    ids=["Ctrl-C", "SIGTERM", "Ctrl-C while the reference hangs"],
)
def test_an_interruption_reports_and_the_same_command_finishes(words, sent):
    tool = start(*words)
    hanging_worker()
    os.killpg(tool.pid, sent)
    code, output = finish(tool)
    assert (code, report()["interrupted"], "interrupted" in output) == (130, True, True), output
    assert not list(Path("bisect-out").glob("repro*"))
    os.remove("hang")
    assert cli(*RUN, *words)[0] == 0
    assert not files_in("scratch")


def test_ctrl_c_while_the_result_is_moved_in_leaves_no_mixture(monkeypatch):
    def replace(source, target, real=os.replace):
        real(source, target)
        if Path(target).parent.name == "bisect-out" and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))
            time.sleep(0.2)

    sent = []
    monkeypatch.setattr(os, "replace", replace)
    with planted():
        assert cli(*RUN)[0] == 130
    assert sorted(os.listdir("bisect-out")) == [".bisect-ort-files.json", "report.html", "report.json"]
    assert (report()["verdict"], "repro-1" in Path("bisect-out/report.html").read_text()) == ("agree", False)


def test_after_kill_9_the_workers_end_and_a_later_job_clears_up(earlier, tmp_path):
    tool = start(*STUCK)
    hanging_worker()
    tool.kill()
    finish(tool)
    wait_for(lambda: not processes_in(tmp_path), seconds=20)
    assert files_in("bisect-out") == earlier
    [left] = Path("scratch").iterdir()
    # What a kill leaves while the result is being copied.
    copied = Path(write("bisect-out/.bisect-ort-new/report.html", "<")).parent
    with planted():
        assert (cli(*RUN)[0], left.exists(), copied.exists()) == (0, True, False)
        os.utime(left, (0, time.time() - 25 * 3600))
        assert (cli(*RUN)[0], left.exists()) == (0, False)


@pytest.mark.parametrize("kill", ["kill", "killpg"], ids=["the tool", "its group"])
@pytest.mark.parametrize("words", [("--suspect", "command@./wrapper"), ("--suspect-python", "./wrapper")], ids=" ".join)
def test_after_kill_9_the_child_of_a_wrapper_script_ends(tmp_path, words, kill):
    os.chmod(write("wrapper", "#!/bin/sh\nsh -c 'mkdir -p hanging/$$; exec sleep 600'\nexit 1\n"), 0o755)
    tool = start(*words)
    child = hanging_worker()
    assert child in [process.pid for process in processes_in(tmp_path)]
    getattr(os, kill)(tool.pid, signal.SIGKILL)
    finish(tool)
    wait_for(lambda: not processes_in(tmp_path), seconds=20)


def test_the_same_job_twice_at_once():
    first = start(*STUCK)
    hanging_worker()
    [taken] = Path("scratch").iterdir()
    os.remove("hang")
    assert cli(*RUN, *STUCK)[0] == 0
    assert (list(Path("scratch").iterdir()), any(taken.glob("journal*"))) == ([taken], True)
    first.kill()
    finish(first)


@pytest.mark.usefixtures("index")
def test_two_runs_share_one_installation_and_rebuild_a_half_installed_one(monkeypatch):
    # The index has empty wheels, so the environment borrows the runtime that is installed here.
    monkeypatch.setenv("PYTHONPATH", str(Path(onnxruntime.__file__).parents[1]))
    half = Path(write("my cache/envs/cpu@1.22.1/bin/python", "cut short"))
    tools = [start("--suspect", "cpu@1.22.1") for _ in range(2)]
    codes, outputs = zip(*map(finish, tools), strict=True)
    assert (codes, sum("Installing cpu@1.22.1" in output for output in outputs)) == ((0, 0), 1), outputs
    assert (half.is_symlink(), files_in("scratch"), report()["verdict"]) == (True, {}, "agree")
    assert not list(Path("bisect-out").glob("*kept*"))


@pytest.mark.parametrize(("stream", "words"), [("stdout", ()), ("stdout", ("--json",)), ("stderr", ())])
def test_a_closed_pipe_is_no_fault(earlier, stream, words):
    reader, writer = os.pipe()
    os.close(reader)
    code, output = finish(start(*words, **{stream: writer}))
    os.close(writer)
    assert (code, files_in("scratch")) == (4, {}), output
    assert report()["verdict"] == "agree" if stream == "stdout" else files_in("bisect-out") == earlier
