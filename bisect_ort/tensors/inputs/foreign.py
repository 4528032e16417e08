"""Files that get passed in place of a model or a tensor, told by their first bytes."""

import re
from pathlib import Path

from bisect_ort.errors import BisectError

_MISHAPS = [
    (rb"\Z", "is empty. Save or download it again."),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository.",
    ),
    (
        rb"(?i)\s*<(!doctype html|html)",
        "is a web page, which a download saved in place of the file. Download it again, from the raw link.",
    ),
]


def check_readable(path: Path) -> bytes:
    """Refuse what no reader could use, and return the first bytes."""
    if not path.exists():
        raise BisectError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise BisectError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}. Pass a file.")
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise BisectError(f"{path} can't be read: {error.strerror}.") from error
    for pattern, message in _MISHAPS:
        if re.match(pattern, head):
            raise BisectError(f"{path} {message}")
    return head


def is_pickle(head: bytes) -> bool:
    """A bare pickle, or the archive of one that `torch.save` writes."""
    return bool(re.match(rb"(?s)\x80[\x02-\x05]|PK\x03\x04.*(data\.pkl|/data/)", head))
