"""The commands about the installation: `doctor` and `cache`."""

import argparse
import platform
import time

import numpy as np
import scipy

import sparsec
from sparsec.cli import internals, terminal
from sparsec.interop.files.text import counted


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def _usage() -> str:
    entries = internals.cache_entries()
    kernels = sum(entry.path.suffix == ".so" for entry in entries)
    size = _size(sum(entry.size for entry in entries))
    return f"{counted(kernels, 'kernel')} and {counted(len(entries) - kernels, 'record')}, {size}"


def _trial() -> dict[str, str]:
    """Whether a kernel can be built, loaded and run."""
    try:
        total = sparsec.evaluate("s = x[i] * x[i]", x=np.arange(4.0))
    except sparsec.Error as error:
        return {"problem": str(error)}
    if total != 14:
        return {"problem": f"a trial kernel gave {total} in place of 14; check CC and SPARSEC_CFLAGS"}
    advice = internals.toolchain_shortcomings()
    return {"trial kernel": "works"} | ({"advice": advice} if advice else {})


def doctor(_: argparse.Namespace) -> int:
    found = internals.describe_toolchain()
    titles = {
        "version": "compiler version",
        "openmp": "OpenMP",
        "native": "native code",
        "vectors": "vector width",
    }
    facts = {
        "sparsec": sparsec.__version__,
        "Python": f"{platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}",
        **{titles.get(key, key): value for key, value in found.items() if key not in ("cache", "problem")},
    }
    if "cache" in found:
        facts["cache"] = f"{found['cache']}: {_usage()} of {_size(internals.CACHE_LIMIT)}"
    facts |= {"problem": found["problem"]} if "problem" in found else _trial()
    terminal.print_facts(facts)
    return int("problem" in facts)


def cache(arguments: argparse.Namespace) -> int:
    folder, usage = internals.cache_directory(), _usage()
    if arguments.action == "clear":
        internals.clear_cache()
        print(f"Removed {usage}, from {folder}")
        return 0
    for entry in internals.cache_entries():
        if entry.path.suffix == ".so":
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
            print(f"{used}  {_size(entry.size):>10}  {entry.path.relative_to(folder)}")
    print(f"{usage}, in {folder}")
    return 0
