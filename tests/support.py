"""Helpers that tests of every folder share."""

import os

import pytest


def needs(condition, reason):
    """Skip where the machine lacks something, except in a run that must have it all."""
    if not condition:
        (pytest.fail if os.environ.get("BISECT_ORT_TEST_ALL") else pytest.skip)(reason)
