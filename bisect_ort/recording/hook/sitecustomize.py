"""Python imports this at start-up when its folder is on PYTHONPATH. It waits for the script to import the runtime."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any


class _Finder:
    def __init__(self, patch: Any) -> None:
        self.patch = patch
        self.searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "onnxruntime.capi.onnxruntime_inference_collection" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            self.patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec


def _start() -> None:
    sys.meta_path.insert(0, _Finder(importlib.import_module("bisect_ort_patch").patch))
    # Step aside for the environment's own sitecustomize, if it has one.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _start()
