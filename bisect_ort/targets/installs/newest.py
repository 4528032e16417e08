"""The newest release of ONNX Runtime that takes no download."""

from collections.abc import Iterable
from importlib import metadata

from bisect_ort.targets.installs.releases import as_version, cached
from bisect_ort.targets.providers import CPU
from bisect_ort.targets.target import Runtime


def newest_beyond(sides: Iterable[Runtime]) -> str | None:
    """As the name of a target, if one that is installed or cached is newer than each side that is a CPU."""
    at_hand = {as_version(release): f"cpu@{release}" for release in cached(CPU.family)}
    for package in metadata.packages_distributions().get("onnxruntime", ())[:1]:
        at_hand[as_version(metadata.version(package))] = "cpu"
    newest = max(filter(None, at_hand), default=None)
    compared = filter(None, (as_version(side.release) for side in sides if side.provider == CPU.name))
    if newest is None or any(release >= newest for release in compared):
        return None
    return at_hand[newest]
