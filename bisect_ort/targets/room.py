"""How much memory and disk a process may take before the machine suffers."""

import shutil
from pathlib import Path

import psutil

from bisect_ort.errors import BisectError
from bisect_ort.targets.children import ProcessTree

ADVICE_ON_MEMORY = "Free some memory, use a smaller input, or allow more than is free with --max-memory."
# A runtime touches some 100 MB of new memory in this time.
LOOK_EVERY_SECONDS = 0.05
_SHARE_OF_MEMORY = 0.75
# Two workers may grow at once. The machine is short of memory when this share of what was free is left.
_LAST_OF_MEMORY, _LARGE_SHARE = 0.1, 0.3
_LAST_OF_DISK, _ENOUGH_DISK = 0.1, 1 << 30


class Room:
    """Measured when the process starts. It may take the bytes that the user has `allowed`, whatever is free."""

    def __init__(self, folder: Path, allowed: int = 0) -> None:
        self._folder, self._allowed = folder, allowed
        self._free = psutil.virtual_memory().available
        self._last_of_disk = min(_LAST_OF_DISK * shutil.disk_usage(folder).free, _ENOUGH_DISK)

    def is_outgrown_by(self, tree: ProcessTree) -> bool:
        size, free = tree.size(), psutil.virtual_memory().available
        self._free = max(self._free, free)
        is_machine_short = free < _LAST_OF_MEMORY * self._free and size > _LARGE_SHARE * self._free
        return size > self._allowed and (is_machine_short or size > _SHARE_OF_MEMORY * self._free)

    def check_disk(self) -> None:
        if shutil.disk_usage(self._folder).free < self._last_of_disk:
            raise BisectError(f"{self._folder.parent} is nearly full. Free some space, or name another with --scratch.")
