"""Find the node that makes an ONNX model wrong, fail or crash on one runtime, and prove it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisect_ort.api.diagnose import diagnose
    from bisect_ort.api.speed_job import speed
    from bisect_ort.errors import BisectError
    from bisect_ort.result import Diagnosis, Finding
    from bisect_ort.targets.spec import TargetSpec

__all__ = ["BisectError", "Diagnosis", "Finding", "TargetSpec", "diagnose", "speed"]

# Imported on first use, so that the command line starts without numpy and onnx.
_HOMES = {
    "BisectError": "errors",
    "Diagnosis": "result",
    "Finding": "result",
    "TargetSpec": "targets.spec",
    "diagnose": "api.diagnose",
    "speed": "api.speed_job",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
