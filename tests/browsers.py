"""Real browsers for tests, and the releases that run in them."""

import shutil

import psutil

from bisect_ort.errors import BisectError
from bisect_ort.targets.web.npm import find_release
from tests.support import needs


def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    needs(program, "needs Chromium on PATH")
    return program


def web(release):
    """The target's name, once it can start."""
    chromium()
    try:
        find_release(release, print)
    except BisectError as error:
        needs(False, str(error))
    return f"web@{release}"


def started_by(process, kind=""):
    """The processes of the browsers below `process`, or those of one `kind`."""
    below = psutil.Process(process).children(recursive=True)
    lines = {
        child: " ".join(child.info["cmdline"] or ()) for child in psutil.process_iter(["cmdline"]) if child in below
    }
    return [child for child, line in lines.items() if "bisect-ort-browser-" in line and kind in line]
