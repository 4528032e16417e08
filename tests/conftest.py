import importlib.util
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.browsers import chromium
from tests.support import needs

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-transcripts", action="store_true", help="write tests/transcripts anew")


@pytest.fixture(autouse=True)
def own_scratch(tmp_path_factory, monkeypatch):
    """A job that a test interrupts must not be resumed by the next one."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr("bisect_ort.api.scratch.default_parent", lambda: folder)
    return folder


@pytest.fixture
def all_sessions(monkeypatch):
    """An agreement gets as many sessions on a slow machine as on a fast one."""
    monkeypatch.setattr("bisect_ort.method.flakiness._SECONDS_OF_DOUBT", float("inf"))


@pytest.fixture
def no_workers():
    """For tests of what comes before a model runs, where starting two processes would take most of the time."""
    from tests.planted import planted

    with planted():
        yield


@pytest.fixture(scope="module")
def browser():
    """Chromium, driven as a user would."""
    program = chromium()
    for module in ("playwright", "axe_playwright_python"):
        needs(importlib.util.find_spec(module), f"needs {module}, from the dev extra")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--enable-unsafe-webgpu"])
