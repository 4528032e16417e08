import json
import shutil
from pathlib import Path

import pytest

from bisect_ort.targets.connect import Workspace, connect
from bisect_ort.targets.spec import TargetSpec
from bisect_ort.tensors.store import Store


@pytest.fixture
def store(tmp_path):
    folder = tmp_path / "scratch é"
    folder.mkdir()
    return Store(folder)


@pytest.fixture
def notices():
    return []


@pytest.fixture
def start(store, notices):
    """Connects to a target, which is closed after the test."""
    targets = []

    def start(name, timeout=60, **spec):
        targets.append(connect(TargetSpec(name, **spec), "suspect", Workspace(store.folder, timeout, notices.append))())
        return targets[-1]

    yield start
    for target in targets:
        target.runner.close()


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes the workers' runtime pose as a module of `stand_ins`, and returns a reader of the sessions asked for."""
    site, calls = tmp_path / "site", tmp_path / "calls"

    def install(module, **behaviour):
        shutil.copytree(Path(__file__).with_name("stand_ins"), site, dirs_exist_ok=True)
        (site / "sitecustomize.py").write_text(f"import {module}\n{module}.install(**{behaviour!r})")
        monkeypatch.setenv("PYTHONPATH", str(site))
        monkeypatch.setenv("STAND_IN_CALLS", str(calls))
        monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
        return lambda: [json.loads(line) for line in calls.read_text().splitlines()]

    return install
