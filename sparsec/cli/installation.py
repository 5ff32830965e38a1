"""The commands about the installation: `doctor` and `cache`."""

import argparse
import platform
import shlex
import time
from collections.abc import Iterator

import numpy as np
import scipy

import sparsec
from sparsec import cache as disk_cache
from sparsec.backends.c import threads, toolchain
from sparsec.cli import terminal
from sparsec.errors import Error, ToolchainError
from sparsec.interop.files.text import counted


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def _usage() -> str:
    entries = disk_cache.entries()
    kernels = sum(entry.is_library for entry in entries)
    size = _size(sum(entry.size for entry in entries))
    return f"{counted(kernels, 'kernel')} and {counted(len(entries) - kernels, 'record')}, {size}"


def _findings() -> Iterator[tuple[str, str]]:
    """Facts about the installation, up to the first problem, which is raised."""
    yield "sparsec", sparsec.__version__
    yield "Python", f"{platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}"
    yield "cache", f"{disk_cache.directory()}: {_usage()} of {_size(disk_cache.SIZE_LIMIT)}"
    tools = toolchain.current()
    if tools.absence:
        raise ToolchainError(tools.absence)
    found = tools.findings
    yield "compiler", shlex.join(tools.command)
    yield "compiler version", found.version
    yield "flags", shlex.join(found.compiler.flags)
    yield "threads", f"{threads.resolve(None)}, from a pool that needs no OpenMP"
    yield "native code", "yes" if found.is_native else "no"
    yield "vector width", f"{found.target.vector_registers} registers of {found.target.vector_bytes} bytes"
    if (total := sparsec.evaluate("s = x[i] * x[i]", x=np.arange(4.0))) != 14:
        raise ToolchainError(f"a trial kernel gave {total} in place of 14; check CC and SPARSEC_CFLAGS")
    yield "trial kernel", "works"
    if advice := tools.shortcomings():
        yield "advice", advice


def doctor(_: argparse.Namespace) -> int:
    facts: dict[str, str] = {}
    try:
        facts.update(_findings())
    except Error as error:
        facts["problem"] = str(error)
    terminal.print_facts(facts)
    return int("problem" in facts)


def cache(arguments: argparse.Namespace) -> int:
    folder, usage = disk_cache.directory(), _usage()
    if arguments.action == "clear":
        disk_cache.clear()
        print(f"Removed {usage}, from {folder}")
        return 0
    for entry in disk_cache.entries():
        if entry.is_library:
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
            print(f"{used}  {_size(entry.size):>10}  {entry.path.relative_to(folder)}")
    print(f"{usage}, in {folder}")
    return 0
