"""Started by path, in an interpreter that does not have bisect-ort installed."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    package = sys.modules["bisect_ort_worker"] = types.ModuleType("bisect_ort_worker")
    package.__path__ = [here]
    importlib.import_module("bisect_ort_worker.serve").main(*sys.argv[1:])
