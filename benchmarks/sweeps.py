"""What the two sweeps share: their targets, their folder and their stored results."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "corpus"))

import runtimes

HOME = runtimes.CACHE / "sweeps"
CPU = {
    "packages": ["onnxruntime==1.32.0"],
    "python": "3.11",
    "provider": "CPUExecutionProvider",
    "provider_options": {},
    "opt": "disable",
}
SUSPECTS = {
    "cpu": CPU,
    "openvino": CPU
    | {
        "packages": ["onnxruntime-openvino==1.24.1"],
        "provider": "OpenVINOExecutionProvider",
        "provider_options": {"device_type": "CPU", "num_of_threads": "1"},
        "opt": "all",
    },
    "webgpu": CPU
    | {
        "packages": ["onnxruntime==1.32.0", "onnxruntime-ep-webgpu==0.4.0"],
        "provider": "WebGpuExecutionProvider",
        "opt": "all",
    },
}


def spec_of(target):
    """Installs the target, and gives this process the variables that it needs."""
    from bisect_ort.targets.spec import TargetSpec

    os.environ.update(runtimes.environ_for(target))
    return TargetSpec(
        target["provider"], level=target["opt"], python=runtimes.python_for(target), options=target["provider_options"]
    )


class Results(dict):
    """A row for each case. They are kept on disk, so that a sweep goes on where it stopped."""

    def __init__(self, name):
        self.path = HOME / f"{name}.jsonl"
        HOME.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self.update(map(json.loads, self.path.read_text().splitlines()))

    def add(self, case, row):
        self[case] = row
        with self.path.open("a") as file:
            print(json.dumps([case, row]), file=file)
