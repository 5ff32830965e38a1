"""Finds the C compiler, learns once what it can do, and runs it."""

import ctypes
import errno
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from sparsec import cache
from sparsec.errors import ToolchainError
from sparsec.ir.target import Target

TIME_LIMIT_SECONDS = 120.0

Flags = tuple[str, ...]
# What a probe learns, kept on disk as JSON: the flags, version, vector unit, `openmp` and `native`.
_Findings = tuple[Flags, str, tuple[int, int], bool, bool]

# None of these changes a value, except that a multiply and an add may round once. Without
# -fno-trapping-math GCC will not vectorise a floating-point select.
_BASE: Flags = (
    *("-std=gnu11", "-pipe", "-O3", "-fPIC", "-fwrapv", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"),
)
# Support code is hidden and has a section for each function, so a library keeps only what it calls.
_SUPPORT: Flags = ("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_DROP_UNUSED = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
# The user's flags go to both the compiler and the linker, and Clang warns of those meant for the other.
_QUIET = "-Wno-unused-command-line-argument"
# These break NaN and infinity, and most make the library flush subnormals for the whole process.
# The probe finds those that a wrapper script adds.
_UNSAFE = {
    *("-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only", "-ffp-model=fast"),
    *("-fno-honor-nans", "-fno-honor-infinities", "-mdaz-ftz", "-mpc32", "-mpc64"),
}

# The choices for each feature, best first. Tiles are sized for the widest vectors, which Clang
# would split in two unless told to prefer them.
_NATIVE: Sequence[Flags] = (
    (("-march=native", "-mprefer-vector-width=512"), ("-march=native",))
    if platform.machine().lower() in ("x86_64", "amd64")
    else (("-mcpu=native",), ("-march=native",))
)
_OPENMP: Sequence[Flags] = (("-fopenmp",), ("-fopenmp-simd", "-Wno-unknown-pragmas"))

# The answers are read out of the library's bytes, so one run shows both that the flags link and
# what they resolve to.
_PROBE = r"""
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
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
#ifdef _OPENMP
#include <omp.h>
#define OPENMP "1"
int sparsec_team(void) {
  int size = 0;
#pragma omp parallel reduction(+ : size)
  size += omp_get_max_threads() > 0;
  return size;
}
#else
#define OPENMP "0"
#endif
const char sparsec_facts[] = "sparsec-facts|" VECTORS "|" OPENMP "|" __VERSION__;
"""
_FACTS = re.compile(rb"sparsec-facts\|(\d+)\|(\d+)\|([01])\|([^\0]*)\0")
# The start-up routines that such flags link in, as the symbol table names them.
_MODE_SETTERS = re.compile(rb"\0(set_fast_math|set_precision)\0")

_CHANGES_MODES = "Its flags would change the floating-point modes of the process. Remove them."
_INSTALL_ADVICE = (
    "sparsec needs GCC or Clang: install one with `sudo apt-get install build-essential`, "
    "`xcode-select --install` or your system's equivalent, or set CC to one that you have."
)
_CPU_FIELDS = ("vendor_id", "cpu", "model", "flags", "Features", "CPU implementer", "CPU part", "isa")


@dataclass(frozen=True, slots=True)
class Toolchain:
    """A compiler with the flags that work for it. Its repr covers all that decides a library's code."""

    command: Flags
    flags: Flags
    version: str
    fingerprint: str
    processor: str
    target: Target
    openmp: bool
    native: bool

    def build(self, source: str, support: Sequence[str] = ()) -> bytes:
        """The shared library that `source` compiles to, linked with the translation units in `support`."""
        command = (*self.command, *self.flags)
        with cache.workspace() as folder:
            try:
                if not support:
                    return _link(command, [_write(folder / "kernel.c", source)]).read_bytes()
                objects = self._objects(source, support, folder)
                return _link((*command, _QUIET, _DROP_UNUSED, "-x", "none"), objects).read_bytes()
            except _RejectedError as error:
                output = _with_function(str(error), source)
                raise ToolchainError(f"{self.command[0]} could not build the kernel:\n{output}") from None

    def _objects(self, source: str, support: Sequence[str], folder: Path) -> list[Path]:
        """The object files of the kernel and of each support unit, compiled side by side in `folder`."""

        def prepare(unit: str) -> None:
            with suppress(ToolchainError, _RejectedError):  # This thread's caller meets the error again.
                self._support_object(unit)

        # Plain threads, since an executor takes no work once the main thread has ended.
        helpers = [threading.Thread(target=prepare, args=[unit]) for unit in support]
        for helper in helpers:
            helper.start()
        objects = [_compile((*self.command, *self.flags), _write(folder / "kernel.c", source))]
        for number, (unit, helper) in enumerate(zip(support, helpers, strict=True)):
            helper.join()
            objects.append(folder / f"support{number}.o")
            objects[-1].write_bytes(self._support_object(unit))
        return objects

    def _support_object(self, unit: str) -> bytes:
        """The object code of one support unit, compiled unless it is cached."""
        key = repr(("object", self, _SUPPORT, unit))
        if (code := cache.fetch(key)) is None:
            with cache.workspace() as folder:
                command = (*self.command, *self.flags, *_SUPPORT)
                code = _compile(command, _write(folder / "support.c", unit)).read_bytes()
            cache.store(key, code)
        return code

    def shortcomings(self) -> str | None:
        """What this compiler costs in speed, if anything."""
        problems = []
        if not self.openmp:
            problems.append("has no working OpenMP, so kernels run on one thread")
        if not self.native:
            problems.append("cannot target this processor, so kernels use only its baseline instructions")
        if not problems:
            return None
        return f"{self.command[0]} {', and '.join(problems)}. Set CC to GCC, or to a Clang that has libomp."


class _RejectedError(Exception):
    """The compiler refused its input or its flags; the message is its output."""


_known: dict[tuple[str | None, ...], Toolchain] = {}
_probing = threading.Lock()


def current() -> Toolchain:
    """The toolchain that CC and SPARSEC_CFLAGS select. Only its first use on a machine runs it."""
    settings = tuple(os.environ.get(name) for name in ("CC", "SPARSEC_CFLAGS", "PATH"))
    if settings not in _known:
        with _probing:
            if settings not in _known:
                _known[settings] = _recall_or_probe(_find_compiler(), _words("SPARSEC_CFLAGS"))
    return _known[settings]


def target() -> Target:
    """The vector unit to generate code for: the default one where no compiler works."""
    try:
        return current().target
    except ToolchainError:
        return Target()


def _words(variable: str) -> Flags:
    try:
        words = tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise ToolchainError(f"{variable} cannot be split into words: {error}.") from None
    if unsafe := _UNSAFE.intersection(words):
        raise ToolchainError(f"{variable} holds {min(unsafe)}, which would give wrong results. Remove it.")
    return words


def _find_compiler() -> Flags:
    chosen = _words("CC")
    for name in chosen[:1] or ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return (os.path.abspath(path), *chosen[1:])
    problem = f"CC names {chosen[0]!r}, which was not found" if chosen else "No C compiler was found"
    raise ToolchainError(f"{problem}. {_INSTALL_ADVICE}")


def _fingerprint(command: Flags) -> str:
    """A text that changes when the compiler is replaced, also behind a launcher as in CC="ccache gcc"."""
    programs = filter(None, (shutil.which(word) for word in command if not word.startswith("-")))
    files = {path: os.stat(path) for path in map(os.path.realpath, programs)}
    return " ".join(f"{path}:{status.st_size}:{status.st_mtime_ns}" for path, status in files.items())


def _processor() -> str:
    """This processor and its features, so that machines with one home folder do not share machine code."""
    facts = []
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if not line.strip():
                break
            if line.partition(":")[0].strip() in _CPU_FIELDS:
                facts.append(" ".join(line.split()))
    return "; ".join([platform.machine(), *(facts or [platform.node()])])


def _recall_or_probe(command: Flags, extra: Flags) -> Toolchain:
    fingerprint, processor = _fingerprint(command), _processor()
    key = repr(("toolchain", command, extra, fingerprint, processor, _BASE, _NATIVE, _OPENMP, _PROBE))
    if (record := cache.fetch(key)) is None:
        with cache.workspace() as folder:
            record = json.dumps(_probe(command, extra, folder)).encode()
        cache.store(key, record)
    flags, version, vectors, openmp, native = json.loads(record)
    return Toolchain(command, tuple(flags), version, fingerprint, processor, Target(*vectors), openmp, native)


def _probe(command: Flags, extra: Flags, folder: Path) -> _Findings:
    """Find the best flags that work. A compiler that lacks nothing runs once."""

    def attempt(native: Flags, openmp: Flags) -> _Findings:
        flags = (*_BASE, *native, *openmp, *extra)
        library = _link((*command, *flags), [_write(folder / "probe.c", _PROBE)])
        if (facts := _FACTS.search(library.read_bytes())) is None:
            raise _RejectedError("Its output is not the library that was asked for.")
        if _MODE_SETTERS.search(library.read_bytes()):
            raise _RejectedError(_CHANGES_MODES)
        threaded = facts[3] == b"1"
        if threaded and not _sanitizing((*command, *flags)):
            try:  # An OpenMP runtime that the linker finds may still be hidden from the loader.
                ctypes.CDLL(str(library))
            except OSError as error:
                raise _RejectedError(str(error)) from None
        version = facts[4].decode(errors="replace").strip()
        return flags, version, (int(facts[1]), int(facts[2])), threaded, bool(native)

    with suppress(_RejectedError):
        return attempt(_NATIVE[0], _OPENMP[0])
    try:
        best = attempt((), ())
    except _RejectedError as error:
        line = shlex.join((*command, *extra))
        raise ToolchainError(f"`{line}` cannot build a library:\n{error}\n{_INSTALL_ADVICE}") from None
    native: Flags = ()
    for choice in _NATIVE:
        with suppress(_RejectedError):
            best, native = attempt(choice, ()), choice
            break
    for choice in _OPENMP:
        with suppress(_RejectedError):
            return attempt(native, choice)
    return best


def _with_function(output: str, source: str) -> str:
    """The compiler's `output`, naming the function of `source` that has the error, as only GCC does."""
    place = re.search(r"^kernel\.c:(\d+):\d+: error", output, re.MULTILINE)
    if place is None or "In function" in output:
        return output
    above = "\n".join(source.split("\n")[: int(place[1])])
    functions = re.findall(r"^\w[\w *]*?(?<=[ *])(\w+)\(", above, re.MULTILINE)
    return f"kernel.c: In function '{functions[-1]}':\n{output}" if functions else output


def _sanitizing(arguments: Flags) -> bool:
    return any(word.startswith("-fsanitize=") for word in arguments)


def _write(path: Path, source: str) -> Path:
    path.write_text(source, encoding="utf-8")
    return path


def _compile(command: Flags, source: Path) -> Path:
    """Compile a C file to an object file beside it."""
    return _run((*command, _QUIET, "-c", str(source)), source.with_suffix(".o"))


def _link(command: Flags, inputs: Sequence[Path]) -> Path:
    """Build a shared library from C files or object files, beside the first."""
    return _run((*command, "-shared", *map(str, inputs), "-lm"), inputs[0].with_suffix(".so"))


def _run(arguments: Flags, product: Path) -> Path:
    """Run the compiler so that it writes `product`, and return that. Raises `_RejectedError` if it fails."""
    compiler, folder = arguments[0], product.parent
    line = [*arguments, "-o", str(product)]
    limit = TIME_LIMIT_SECONDS
    product.unlink(missing_ok=True)
    environment = os.environ | {"TMPDIR": str(folder), "LC_ALL": "C"}
    if _sanitizing(arguments):  # The preloaded sanitizer is for the kernels; it would fail the compiler.
        environment.pop("LD_PRELOAD", None)
    try:
        done = subprocess.run(line, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=environment, timeout=limit)
    except OSError as error:
        raise ToolchainError(f"{compiler} cannot run: {error}. {_INSTALL_ADVICE}") from None
    except subprocess.TimeoutExpired:
        advice = "Use smaller unroll and tile factors, or split the program."
        raise ToolchainError(f"{compiler} did not finish within {limit:g} seconds. {advice}") from None
    status, output = done.returncode, done.stdout.decode(errors="replace").replace(f"{folder}/", "")
    if status == 0 and product.exists():
        return product
    for number in (errno.ENOSPC, errno.EDQUOT):  # The workspace turns these into advice.
        if os.strerror(number) in output:
            raise OSError(number, os.strerror(number))
    if status < 0:  # Says nothing about the flags, so the probe must not remember it.
        raise ToolchainError(f"{compiler} was ended by signal {-status}.")
    raise _RejectedError(output[:4000].strip() or f"It wrote no library, and exited with status {status}.")


def _drop_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _probing
    _probing = threading.Lock()


os.register_at_fork(after_in_child=_drop_lock)
