"""Runs a browser with a fresh profile until stdin closes, and then leaves no process and no file of it.

It is a process of its own, started by path, so that it outlives a tool that is killed.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

PROFILE = "<profile>"
# Chromium does not start if the path of its socket in there passes about 100 characters.
_LONGEST_PARENT = 25


def main(command: list[str], preferences: str, parent: str | None) -> int:
    """Returns the browser's exit code if it ended by itself. The profile goes into `parent`, if there is one."""
    ended = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    threading.Thread(target=_watch_stdin, args=(ended,), daemon=True).start()
    if parent:
        os.makedirs(parent, exist_ok=True)
    elif sys.platform != "win32" and len(tempfile.gettempdir()) > _LONGEST_PARENT:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="bisect-ort-browser-", dir=parent, ignore_cleanup_errors=True) as profile:
        Path(profile, "user.js").write_text(preferences, "utf-8")
        browser = psutil.Popen(
            [word.replace(PROFILE, profile) for word in command],
            stdin=subprocess.DEVNULL,
            # Browsers keep sockets and crash reports outside their profile.
            env={**os.environ, "TMPDIR": profile, "XDG_CONFIG_HOME": profile, "XDG_CACHE_HOME": profile},
            start_new_session=True,
        )
        while browser.poll() is None and not ended.wait(0.05):
            pass
        code = browser.poll()
        _kill(browser)
    return code or 0


def _watch_stdin(ended: threading.Event) -> None:
    os.read(0, 1)
    ended.set()


def _kill(browser: psutil.Popen) -> None:
    processes: list[psutil.Process] = [browser]
    with contextlib.suppress(psutil.Error):
        processes += browser.children(recursive=True)
    if sys.platform != "win32":
        # Those whose parent has died are no children any more.
        with contextlib.suppress(OSError):
            os.killpg(browser.pid, signal.SIGKILL)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    # One that is still writing would bring the profile back.
    deadline = time.monotonic() + 2
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
