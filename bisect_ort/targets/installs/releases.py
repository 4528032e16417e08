"""The releases of a provider that can run here, and the packages that make up each."""

import sys
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import cached_environments
from bisect_ort.targets.installs.index import wheels
from bisect_ort.targets.providers import DIRECTML, Provider
from bisect_ort.targets.target import Runtime

# Its versions have a fourth part, the time of the build, which the runtime does not report.
_WINDOWS_ML = "onnxruntime-windowsml"
_LAST_OF_DIRECTML = Version("1.24.4")
_CUDA_PARTS = ("cuda-runtime", "cuda-nvrtc", "cublas", "cufft", "curand")
# On Windows onnxruntime-openvino needs the release of OpenVINO that it was built with.
_OPENVINO = {
    15: "2023.0",
    16: "2023.1",
    17: "2023.3",
    18: "2024.1",
    19: "2024.3",
    20: "2024.4",
    21: "2025.0",
    22: "2025.1",
    23: "2025.3",
    24: "2025.4",
}


@dataclass(frozen=True)
class Installable:
    """`pythons` are minor versions of Python 3."""

    version: Version
    packages: tuple[str, ...]
    pythons: frozenset[int]

    @property
    def requirements(self) -> list[str]:
        package, minor = self.packages[0], self.version.minor
        extras = "[cuda,cudnn]" if package == "onnxruntime-gpu" and minor >= 21 else ""
        wanted = [
            _pinned(package + extras, self.version),
            *self.packages[1:],
            "numpy<2" if self.version < Version("1.19") else "numpy",
        ]
        if package == "onnxruntime-gpu" and not extras:
            cuda, cudnn = (12, 9) if minor >= 19 else (11, 8)
            wanted += [*(f"nvidia-{part}-cu{cuda}" for part in _CUDA_PARTS), f"nvidia-cudnn-cu{cuda}=={cudnn}.*"]
        if package == "onnxruntime-openvino" and sys.platform == "win32":
            wanted.append(f"openvino=={_OPENVINO[minor]}.*" if minor in _OPENVINO else "openvino")
        return wanted


def requirement(package: str, release: str) -> str:
    """What pip takes for another release of the provider in `package`. DirectML's are in two packages."""
    if package in (*DIRECTML.former_packages, *DIRECTML.packages):
        package = DIRECTML.former_packages[0] if Version(release) <= _LAST_OF_DIRECTML else _WINDOWS_ML
    return _pinned(package, release)


def is_another_release(one: Runtime, other: Runtime) -> bool:
    """Of the same provider and the same build."""
    is_same_build = requirement(one.package, other.release) == requirement(other.package, other.release)
    return is_same_build and one.provider == other.provider and one.release != other.release


def _pinned(package: str, release: Version | str) -> str:
    return f"{package}=={release}.*" if package == _WINDOWS_ML else f"{package}=={release}"


def list_releases(provider: Provider) -> list[str]:
    """Ascending. Offline, those that are cached."""
    versions = sorted({*published(provider), *map(Version, cached(provider.family))})
    if not versions:
        raise BisectError(
            f"Found no release of {provider.packages[0]} for this platform: the package index can't be reached, or "
            f"has no wheel for it. Check the network and the index configured for pip or uv."
        )
    return [str(version) for version in versions]


def published(provider: Provider) -> dict[Version, Installable]:
    """Where the provider once had a build of its own, that build as long as it lasted."""
    found: dict[Version, Installable] = {}
    for packages in filter(None, (provider.former_packages, provider.packages)):
        newest = max(found, default=None)
        for version, pythons in sorted(wheels(packages[0]).items()):
            if packages[0] == _WINDOWS_ML:
                version = Version(f"{version.major}.{version.minor}.{version.micro}")
            if version >= Version(provider.since) and (newest is None or version > newest):
                found[version] = Installable(version, packages, frozenset(minor for minor in pythons if minor >= 7))
    return found


def cached(family: str) -> list[str]:
    """The releases that are ready, ascending."""
    names = (environment.name.partition("@") for environment in cached_environments() if environment.ready)
    return sorted((where for word, _, where in names if word == family and as_version(where)), key=Version)


def as_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
