"""Workers on another machine, through a real sshd on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from bisect_ort import BisectError, TargetSpec, diagnose
from bisect_ort.targets.ssh import Connection
from tests.models import parse, save
from tests.support import needs
from tests.targets.programs.support import POOLING, SQRT, X, culprits, target
from tests.targets.runtimes import evaluate, interpreter, linux_only, native_library, saved

pytestmark = linux_only
SSHD = "/usr/sbin/sshd"
ENDLESS = """g (float[2, 3] x) => (float[2, 3] y) <int64 most = {1000000000000}, bool go = {1}> {
    y = Loop(most, go, x) <body = b (int64 i, bool c, float[2, 3] v) => (bool d, float[2, 3] w) {
        d = Identity(c) w = Sin(v) }> }"""


class Board:
    """`temporary` is its temporary folder. It is reached as `host`."""

    def __init__(self, server, temporary):
        self.server, self.temporary, self.host = server, temporary, f"{getpass.getuser()}@board"

    def processes(self, word):
        found = []
        for process in psutil.process_iter(["cmdline", "environ"]):
            if (process.info["environ"] or {}).get("TMPDIR") == str(self.temporary):
                found += [process] * any(word in part for part in process.info["cmdline"] or ())
        return found

    def is_clean(self):
        return not psutil.wait_procs(self.processes(""), 30)[1] and not any(self.temporary.iterdir())


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    needs(shutil.which("ssh") and os.path.exists(SSHD), "needs ssh and sshd")
    folder, temporary = tmp_path_factory.mktemp("ssh"), tmp_path_factory.mktemp("board")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/key\nAuthorizedKeysFile {folder}/key.pub\nPidFile none\n"
        f"UsePAM no\nStrictModes no\nPasswordAuthentication no\nSetEnv TMPDIR={temporary}\nLogLevel ERROR\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'key.pub').read_text()}")
    (folder / "client").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/key\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known\nConnectionAttempts 20\n"
    )
    # The real ssh, with this configuration in place of the user's.
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/client "$@"\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    with subprocess.Popen([SSHD, "-D", "-e", "-f", folder / "server"]) as server:
        yield Board(server, temporary)
        server.terminate()


@pytest.fixture
def sent(monkeypatch):
    files, send = [], Connection.send

    def watched(self, action, content=None, **fields):
        files.extend([fields["file"]] if content else [])
        send(self, action, content, **fields)

    monkeypatch.setattr(Connection, "send", watched)
    return files


def when_busy(board, act):
    """Acts on the worker once it is deep in a run."""
    [worker] = board.processes("start.py")
    idle = sum(worker.cpu_times()[:2])

    def wait():
        while sum(worker.cpu_times()[:2]) < idle + 0.3:
            time.sleep(0.02)
        act(worker)

    threading.Thread(target=wait, daemon=True).start()


def test_a_real_fault_is_found_each_file_crosses_once_and_nothing_stays(board, sent, tmp_path):
    suspect = TargetSpec("cpu", python=interpreter("cpu@1.22.1"), host=board.host)
    found = diagnose(POOLING / "model.onnx", POOLING / "run0.npz", suspect=suspect, out=tmp_path)
    assert culprits(found) == [("wrong-result", "AveragePool_56")]
    assert (found.suspect.runtime.release, found.suspect.runtime.host) == ("1.22.1", board.host)
    assert board.host not in found.findings[0].repro_facts.issue
    assert found.workarounds, "their lines are run there"
    assert len(sent) == len(set(sent)) > 20
    assert board.is_clean()


def test_weights_cross_once_for_all_models_workers_and_environments(board, sent, start, store, tmp_path):
    weights = np.arange(20_000, dtype=np.float32)
    suspect = start("cpu", python=sys.executable, host=board.host)
    for operator, expected in (("Add", weights * 2), ("Sub", weights * 0)):
        model = parse(f"g (float[N] x) => (float[N] y) {{ y = {operator}(x, w) }}")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location=f"{operator}.bin")
        changed = replace(suspect, settings=replace(suspect.settings, environ={"OPERATOR": operator}))
        outputs, _ = evaluate(changed, tmp_path / "model.onnx", {"x": store.put(weights)})
        np.testing.assert_array_equal(store.get(outputs["y"]), expected)
        suspect.runner.restart()
    assert sent.count(store.put(weights).file) == 1


def test_a_program_and_a_native_library_run_there_too(board, start, tmp_path):
    program = TargetSpec(target("command", "odd_program.py", "SIGSEGV"), python=sys.executable, host=board.host)
    assert culprits(diagnose(save(tmp_path, SQRT), X, suspect=program, quick=True)) == [("crash", "root")]
    assert board.is_clean()
    runtime = start(f"cpu@{native_library('1.22.1')}", python=sys.executable, host=board.host).runtime
    assert (runtime.api, runtime.release) == ("C", "1.22.1")


def test_two_models_both_run_there(board, tmp_path):
    other = save(tmp_path, SQRT.replace("Sqrt", "Tanh")).rename(tmp_path / "other.onnx")
    suspect = TargetSpec(python=sys.executable, host=board.host)
    found = diagnose(save(tmp_path, SQRT), X, suspect=suspect, suspect_model=other)
    assert (culprits(found), found.reference.runtime.host) == ([("wrong-result", "root")], board.host)
    assert board.is_clean()


def test_a_crash_and_a_hang_there_are_the_runtimes(board, start, store):
    feed = {"x": store.put(X["x"])}
    suspect = start("cpu", python=sys.executable, host=board.host)
    when_busy(board, lambda worker: worker.send_signal(signal.SIGSEGV))
    failure, _ = evaluate(suspect, saved(store, ENDLESS), feed)
    assert (failure.kind, failure.message) == ("crash", "the process died of SIGSEGV")
    assert "y" in evaluate(suspect, saved(store, SQRT), feed)[0]
    impatient = start("cpu", timeout=1, python=sys.executable, host=board.host)
    assert evaluate(impatient, saved(store, ENDLESS), feed)[0].kind == "hang"


def test_a_dropped_connection_is_no_crash_and_leaves_nothing(board, start, store):
    suspect = start("cpu", python=sys.executable, host=board.host)
    when_busy(board, lambda worker: worker.parent().parent().kill())
    with pytest.raises(BisectError, match=r"connection to .*board ended.*no crash of the runtime"):
        evaluate(suspect, saved(store, ENDLESS), {"x": store.put(X["x"])})
    assert board.is_clean()


def test_the_same_job_goes_on_after_a_dropped_connection(board, monkeypatch):
    send, loads = Connection.send, []

    def dropping(self, action, content=None, **fields):
        if '"call": "load"' in fields.get("request", ""):
            loads.append(fields["request"].rpartition("bisect-ort-")[2].partition("/")[2])
            if len(loads) == 3:
                self._ssh.kill()
        send(self, action, content, **fields)

    monkeypatch.setattr(Connection, "send", dropping)
    job = (POOLING / "model.onnx", POOLING / "run0.npz")
    suspect = TargetSpec("cpu", python=interpreter("cpu@1.22.1"), host=board.host)
    with pytest.raises(BisectError, match="goes on from here"):
        diagnose(*job, suspect=suspect, quick=True)
    assert culprits(diagnose(*job, suspect=suspect, quick=True)) == [("wrong-result", "AveragePool_56")]
    assert loads[3:].count(loads[0]) < loads[:3].count(loads[0])


def test_the_time_limit_ends_the_run_there(board, tmp_path):
    suspect = TargetSpec(target("command", "odd_program.py", "hang"), python=sys.executable, host=board.host)
    found = diagnose(save(tmp_path, SQRT), X, suspect=suspect, max_time=1)
    assert (found.verdict, found.interrupted) == ("inconclusive", True)
    assert board.is_clean()


def test_what_keeps_a_worker_from_starting_is_named(board, start, tmp_path):
    with pytest.raises(BisectError, match=r"Can't reach nobody-here@board: .*Permission denied"):
        start("cpu", host="nobody-here@board")
    with pytest.raises(BisectError, match=r"Can't start .* on .*board: .*--suspect-python"):
        start("cpu", python=f"no python; touch {tmp_path}/made", host=board.host)
    assert not (tmp_path / "made").exists()
    with pytest.raises(BisectError, match="Nothing is installed on"):
        start("cpu@1.22.1", host=board.host)
