"""Finding an installed CPython of one of several versions."""

import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from findpython import Finder, PythonVersion
from findpython.providers.base import BaseProvider


def find_python(minors: Collection[int]) -> Path | None:
    """This one, or else the newest on this machine."""
    if sys.version_info.minor in minors:
        return Path(sys.executable)
    finder = Finder()
    finder.add_provider(_Conda())
    for python in finder.find_all(3, architecture="64bit", implementation="cpython", freethreaded=False):
        if python.minor in minors:
            # Not its executable: what a shim runs changes with the working directory.
            return python.interpreter
    return None


class _Conda(BaseProvider):
    @classmethod
    def create(cls) -> "_Conda":
        return cls()

    def find_pythons(self) -> Iterator[PythonVersion]:
        listing = Path.home() / ".conda" / "environments.txt"
        lines = listing.read_text(errors="replace").splitlines() if listing.is_file() else []
        for environment in map(Path, filter(None, lines)):
            folder = environment if sys.platform == "win32" else environment / "bin"
            yield from self.find_pythons_from_path(folder, as_interpreter=True)
