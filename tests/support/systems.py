"""Marks for the tests that need what Windows lacks."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


needs_fork = not_on_windows("Windows has no fork")
needs_shell = not_on_windows("Windows runs no shell scripts")
needs_modes = not_on_windows("files on Windows have no POSIX owners and modes")
