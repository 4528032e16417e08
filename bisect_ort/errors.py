"""The one error that users are meant to see."""

import contextlib
import errno
from collections.abc import Iterator


class BisectError(Exception):
    """Bad input, or a target that can't be used. The message names the cause and the next step.

    One that holds a runtime's text or the user's values is a `Note`, so that --private can leave those out.
    """

    @property
    def message(self) -> str:
        """Unlike `str(error)`, it is still a note if it was one."""
        message: str = self.args[0]
        return message


class ConnectionLost(BisectError):
    """The line to another machine broke, which says nothing of what was being tried there."""


class TooSlow(BisectError):
    """A compiler needs more time than it is given, so no wait for it proves a hang."""


class RunsNowhere(BisectError):
    """The model fails on both sides, so only a search without a reference can go on."""


@contextlib.contextmanager
def refusing_bad_paths() -> Iterator[None]:
    """Even asking whether such a path exists raises, so no one reader can catch it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG) or not error.filename:
            raise
        raise BisectError(f"Can't use {error.filename}: {error.strerror}. Check the path.") from None
