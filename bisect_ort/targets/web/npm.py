"""Releases of onnxruntime-web: from a folder of the user's, or through their own npm into the cache."""

import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from bisect_ort.errors import BisectError
from bisect_ort.targets.installs.cache import WEB, Environment
from bisect_ort.targets.installs.releases import as_version, cached

PACKAGE = "onnxruntime-web"
_INSTALLED = Path("node_modules", PACKAGE)
_OLDEST = Version("1.17")
_BANNER = re.compile(rb"ONNX Runtime Web v(\d+\.\d+\.\d+[\w.+-]*)")
_NPM_SECONDS = 600


@dataclass(frozen=True)
class NpmRelease:
    """`folder` holds its scripts and its WebAssembly files."""

    version: str
    folder: Path

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])


def find_release(where: str, notify: Callable[[str], None]) -> NpmRelease:
    """`where` is a release, `latest`, or a folder. If it is empty, the project's own package comes first."""
    if not where and _INSTALLED.is_dir():
        return _in_folder(_INSTALLED)
    if where and where.lower() != "latest" and not re.fullmatch(r"\d+\.\d+(\.\d+(-[\w.-]+)?)?", where):
        return _in_folder(Path(where).expanduser())
    environment = Environment(f"{WEB}@{where if where.count('.') > 1 else _newest(where)}")
    with environment.lock():
        if not environment.ready:
            notify(f"Installing {environment.name} into {environment.folder.parent} (once).")
            _install(environment)
    return _in_folder(environment.folder)


def list_releases() -> list[str]:
    """Ascending, and without nightly builds. Offline, those that are cached."""
    try:
        published = json.loads(_npm("view", PACKAGE, "versions", "--json"))
    except BisectError:
        published = []
        if not cached(WEB):
            raise
    versions = {Version(text) for text in (*published, *cached(WEB)) if re.fullmatch(r"[\d.]+", text)}
    return [str(version) for version in sorted(versions) if version >= _OLDEST]


def at_hand() -> str | None:
    """A release that takes no download: the project's own, or else the newest in the cache."""
    return str(_INSTALLED) if _INSTALLED.is_dir() else next(reversed(cached(WEB)), None)


def _newest(start: str) -> str:
    releases = list_releases()
    found = [release for release in releases if release.startswith(f"{start}.") or not as_version(start)]
    if not found:
        raise BisectError(f"There is no release {start} of {PACKAGE}. They run from {releases[0]} to {releases[-1]}.")
    return found[-1]


def _in_folder(folder: Path) -> NpmRelease:
    """An application, the package, or its dist folder."""
    for place in (folder / _INSTALLED / "dist", folder / "dist", folder):
        for script in sorted(place.glob("ort*.min.js")):
            with script.open("rb") as file:
                banner = _BANNER.search(file.read(500))
            if banner:
                return NpmRelease(banner[1].decode(), place.absolute())
    raise BisectError(
        f"{folder} holds no {PACKAGE}. Name its folder, as in {WEB}@node_modules/{PACKAGE}, "
        f"or a release, as in {WEB}@latest."
    )


def _install(environment: Environment) -> None:
    """Only the files that a browser loads. None of the package's scripts is run."""
    environment.clear()
    with tempfile.TemporaryDirectory() as folder:
        _npm("pack", environment.name.replace(WEB, PACKAGE, 1), "--ignore-scripts", "--pack-destination", folder)
        environment.folder.mkdir()
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                is_loaded = path.parent.name == "dist" and re.fullmatch(r"ort[\w.-]*\.(m?js|wasm)", path.name)
                if is_loaded and (file := archive.extractfile(member)):
                    (environment.folder / path.name).write_bytes(file.read())
    environment.marker.touch()


def _npm(*words: str) -> bytes:
    """It runs in the user's folder, where an .npmrc may name their registry."""
    npm = shutil.which("npm")
    if npm is None:
        raise BisectError(f"A release of {PACKAGE} comes through npm, which is not installed. Or name {WEB}@FOLDER.")
    try:
        done = subprocess.run(
            [npm, *words, "--loglevel=error"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_NPM_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise BisectError(f"npm gave no answer in {_NPM_SECONDS} s. Check the network, or name {WEB}@FOLDER.") from None
    if done.returncode:
        cause = " ".join(re.sub(r"npm (error|ERR!)", "", done.stderr.decode(errors="replace")).split("\n")[:2])
        raise BisectError(
            f"npm could not get {words[1]}: {' '.join(cause.split()).rstrip('.')}. "
            f"`npm view {PACKAGE} versions` lists the releases."
        )
    return done.stdout
