"""What becomes of a test when the machine lacks something."""

import os
from contextlib import contextmanager

import pytest

from shim.errors import ShimError


def unavailable(reason):
    """CI must run every test. Elsewhere a machine may lack something."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def needed(what):
    try:
        yield
    except ShimError as error:
        unavailable(f"{what} cannot be had: {error}")
