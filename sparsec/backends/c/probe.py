"""Learns which flags a compiler takes, and what they mean on this processor."""

import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsec.backends.c.compiler import INSTALL_ADVICE, Compiler, Flags, RejectedError, write
from sparsec.errors import ToolchainError
from sparsec.frozen import frozen
from sparsec.ir.target import Target

# None of these changes a value, except that a multiply and an add may round once. Without
# -fno-trapping-math GCC will not vectorise a floating-point select.
_BASE: Flags = (
    *("-std=gnu11", "-pipe", "-O2", "-fPIC", "-fwrapv", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"),
)
# The ways to target this processor, best first. Tiles are sized for the widest vectors, which Clang
# would split in two unless told to prefer them.
_NATIVE: Sequence[Flags] = (
    (("-march=native", "-mprefer-vector-width=512"), ("-march=native",))
    if platform.machine().lower() in ("x86_64", "amd64")
    else (("-mcpu=native",), ("-march=native",))
)

# The answers are read out of the library's bytes, so one run shows both that the flags link and
# what they resolve to.
_SOURCE = r"""
#include <stdint.h>
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error "Its flags turn on fast math, which would give wrong results. Remove them."
#endif
#if defined(__AVX512F__)
#define VECTORS "64|32"
#elif defined(__AVX__)
#define VECTORS "32|16"
#elif defined(__aarch64__) || defined(__VSX__)
#define VECTORS "16|32"
#else
#define VECTORS "16|16"
#endif
// Of GCC's -O3, kernels gain only by vectors and by unswitching. The rest takes it a seventh longer, and
// makes complex products slower. And GCC 12 has crashed a kernel by turning a loop that sets flags into
// memset, which gains short rows nothing.
#if __GNUC__ >= 8 && !defined(__clang__) && !defined(__INTEL_COMPILER)
#define OWN_FLAGS \
  "-ftree-vectorize -fvect-cost-model=dynamic -funswitch-loops -fno-tree-loop-distribute-patterns"
#else
#define OWN_FLAGS ""
#endif
// The linker spends half its time on the symbols of glibc, which the process has loaded anyway. A function
// may then be taken in an old version. Of those that kernels call, only memcpy differs, by being slower.
#if __GNUC__ >= 9 && defined(__GLIBC__) && defined(__LP64__) && !defined(__INTEL_COMPILER)
#define WITHOUT_LIBC "-nolibc"
#else
#define WITHOUT_LIBC ""
#endif
__attribute__((visibility("default"))) const char sparsec_facts[] =
    "sparsec-facts|" VECTORS "|" OWN_FLAGS "|" WITHOUT_LIBC "|" __VERSION__;
"""
_FACTS = re.compile(rb"sparsec-facts\|(\d+)\|(\d+)\|([^|]*)\|([^|]*)\|([^\0]*)\0")
# The start-up routines that unsafe flags link in, as the symbol table names them.
_MODE_SETTERS = re.compile(rb"\0(set_fast_math|set_precision)\0")
_CPU_FIELDS = ("vendor_id", "cpu", "model", "flags", "Features", "CPU implementer", "CPU part", "isa")

METHOD = repr((_BASE, _NATIVE, _SOURCE))  # for the key of findings that are kept


@frozen(slots=True)
class Findings:
    """Its repr covers all that decides a library's code, but for the processor."""

    compiler: Compiler  # with the flags that work
    fingerprint: str
    version: str
    target: Target
    is_native: bool
    without_libc: Flags  # for a quicker link of C that includes none of its headers


def probe(compilers: Sequence[Compiler], extra: Flags, folder: Path) -> Findings:
    """The first of `compilers` that works, with its best flags. One that lacks nothing runs once."""
    refusals = []
    for compiler in compilers:
        for native in (*_NATIVE, ()):
            try:
                return _attempt(replace(compiler, flags=(*_BASE, *native, *extra)), bool(native), folder)
            except RejectedError as error:
                if not native:
                    line = shlex.join((*compiler.command, *extra))
                    refusals.append(f"`{line}` cannot build a library:\n{error}\n{INSTALL_ADVICE}")
    raise ToolchainError(refusals[0])


def _attempt(compiler: Compiler, is_native: bool, folder: Path) -> Findings:
    library = compiler.link([write(folder / "probe.c", "".join((_SOURCE, *compiler.start_up)))]).read_bytes()
    if (facts := _FACTS.search(library)) is None:
        raise RejectedError("Its output is not the library that was asked for.")
    if _MODE_SETTERS.search(library):
        raise RejectedError("Its flags would change the floating-point modes of the process. Remove them.")
    width, registers, own, without_libc, version = (fact.decode(errors="replace") for fact in facts.groups())
    compiler, target = (
        replace(compiler, flags=(*own.split(), *compiler.flags)),
        Target(int(width), int(registers)),
    )
    if any(word.startswith(("-Wl", "-Xlinker", "-z")) for word in (*compiler.command, *compiler.flags)):
        without_libc = ""  # the user's linker may insist on finding every symbol
    return Findings(
        compiler, compiler.fingerprint(), version.strip(), target, is_native, tuple(without_libc.split())
    )


def processor() -> str:
    """This processor and its features, so that machines share machine code just if they can run it."""
    features = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return "; ".join([sys.platform, platform.machine(), *_model(), *features])


def _model() -> list[str]:
    facts = []
    with suppress(OSError):
        if sys.platform == "darwin":
            asked = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return [subprocess.run(asked, capture_output=True, text=True).stdout.strip()]
        with open("/proc/cpuinfo", errors="replace") as lines:
            for line in lines:
                if not line.strip():
                    break
                if line.partition(":")[0].strip() in _CPU_FIELDS:
                    facts.append(" ".join(line.split()))
    return facts or [platform.processor()]
