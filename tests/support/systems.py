"""Skips for the tests that need what some systems lack."""

import sys

import pytest

from sparsec.backends.c import toolchain

IS_WINDOWS = sys.platform == "win32"


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


needs_fork = not_on_windows("Windows has no fork")
needs_shell = not_on_windows("Windows runs no shell scripts")
needs_modes = not_on_windows("files on Windows have no POSIX owners and modes")


def wrappable_compiler():
    """The path of the compiler, for a shell script to run."""
    compiler = toolchain.current().findings.compiler
    if IS_WINDOWS or compiler.is_zig:
        pytest.skip("it needs a shell script around a compiler other than zig")
    return compiler.command[0]
