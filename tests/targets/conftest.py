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
