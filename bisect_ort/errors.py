"""The one error that users are meant to see."""


class BisectError(Exception):
    """Bad input, or a target that can't be used. The message names the cause and the next step."""


class ConnectionLost(BisectError):
    """The line to another machine broke, which says nothing of what was being tried there."""


class RunsNowhere(BisectError):
    """The model fails on both sides, so only a search without a reference can go on."""
