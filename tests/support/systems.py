import sys

import pytest


def needs(what):
    """For a test that uses what only Linux has."""
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {what}")
