"""The folder of cached environments. One counts only once its marker is written."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from bisect_ort.errors import BisectError

# Its releases are scripts for a browser, and need no Python.
WEB = "web"


def cache_folder() -> Path:
    moved = os.environ.get("BISECT_ORT_CACHE")
    return (Path(moved).expanduser().absolute() if moved else user_cache_path("bisect-ort", appauthor=False)) / "envs"


@dataclass(frozen=True)
class Environment:
    """`name` is a target, as in `cpu@1.22.1`."""

    name: str

    @property
    def folder(self) -> Path:
        return cache_folder() / self.name

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def marker(self) -> Path:
        return self.folder / "ready"

    @property
    def ready(self) -> bool:
        """Complete, and the Python that it was made from, if any, is still installed."""
        if self.marker.exists() and not (self.folder / "pyvenv.cfg").exists():
            return self.name.startswith(f"{WEB}@")
        if not (self.marker.exists() and self.python.exists()):
            return False
        home = re.search(r"^home = (.*)", (self.folder / "pyvenv.cfg").read_text("utf-8"), re.M)
        return bool(home and os.path.isdir(home[1]))

    @property
    def size(self) -> int:
        return sum(
            os.lstat(os.path.join(root, name)).st_size for root, _, names in os.walk(self.folder) for name in names
        )

    def lock(self) -> FileLock:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return FileLock(cache_folder() / f"{self.name}.lock")

    def clear(self) -> None:
        """Call with the lock held."""
        self.marker.unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)


def cached_environments() -> list[Environment]:
    return [Environment(folder.name) for folder in sorted(cache_folder().glob("*@*")) if folder.is_dir()]


def remove_environments(patterns: list[str]) -> list[str]:
    """A pattern is `all`, a provider, or a name in full or without its patch number. Returns the names removed."""
    chosen: dict[str, Environment] = {}
    for pattern in map(str.lower, patterns):
        matches = {
            environment.name: environment
            for environment in cached_environments()
            if pattern in ("all", environment.name) or environment.name.startswith((f"{pattern}@", f"{pattern}."))
        }
        if not matches and pattern != "all":
            raise BisectError(f"No cached environment is named {pattern!r}. `bisect-ort envs` lists them.")
        chosen |= matches
    for environment in chosen.values():
        try:
            with environment.lock():
                environment.clear()
        except OSError as error:
            raise BisectError(f"Can't remove {environment.folder}: {error.strerror}. Is a run using it?") from error
    return list(chosen)
