"""Finds the C compilers, and runs one."""

import errno
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from sparsec import resources
from sparsec.cache import LIBRARY_SUFFIX
from sparsec.errors import ToolchainError
from sparsec.frozen import frozen

TIME_LIMIT_SECONDS = 120.0

Flags = tuple[str, ...]

INSTALL_ADVICE = (
    "sparsec needs a C compiler: install one with `pip install ziglang`, which is the extra `sparsec[zig]`, "
    "or set CC to a GCC or Clang that you have."
)

# These break NaN and infinity, and most make the library flush subnormals for the whole process.
# The probe finds those that a wrapper script adds.
_UNSAFE = {
    *("-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only", "-ffp-model=fast"),
    *("-fno-honor-nans", "-fno-honor-infinities", "-mdaz-ftz", "-mpc32", "-mpc64"),
}
# The user's flags go to both the compiler and the linker, and Clang warns of those meant for the other.
_QUIET = "-Wno-unused-command-line-argument"
_DROP_UNUSED = "-Wl,-dead_strip" if sys.platform == "darwin" else "-Wl,--gc-sections"
_APPLES_TOOLS = (
    *("/var/db/xcode_select_link", "/Applications/Xcode.app"),
    "/Library/Developer/CommandLineTools/usr/bin/clang",
)

# Zig would spend minutes on building a C library of its own. So kernels use the one that Python has loaded,
# and must do without the checks that Zig adds by default, and the routines for C's own complex `*` and `/`.
_ZIG_COMPILES: Flags = ("-g0", "-fno-sanitize=undefined", "-fno-stack-protector", "-fcx-fortran-rules")
_ZIG_LINKS: Flags = ("-s", "-nostdlib", *(["-lucrtbase"] if sys.platform == "win32" else []))

# Finds a header of the C library. These two are the compiler's.
uses_libc = re.compile(r"#\s*include\s*(?!\s|<stdbool\.h>|<stdint\.h>)").search


class RejectedError(Exception):
    """The compiler refused its input or its flags; the message is its output."""


@frozen(slots=True)
class Compiler:
    command: Flags
    flags: Flags = ()

    @property
    def is_zig(self) -> bool:
        return any(Path(word).name.startswith(("zig", "python-zig")) for word in self.command)

    @property
    def start_up(self) -> tuple[str, ...]:
        """The translation units that each of its libraries must be linked with."""
        return (resources.runtime_source("windows.c"),) if self.is_zig and sys.platform == "win32" else ()

    def fingerprint(self) -> str:
        """A text that changes when the compiler is replaced, also behind a launcher as in CC="ccache gcc"."""
        programs = filter(None, (shutil.which(word) for word in self.command if not word.startswith("-")))
        files = {path: os.stat(path) for path in map(os.path.realpath, programs)}
        return " ".join(f"{path}:{status.st_size}:{status.st_mtime_ns}" for path, status in files.items())

    def compile(self, source: Path, *flags: str) -> Path:
        """Compile a C file to an object file beside it."""
        return self._run((*flags, "-c", str(source)), source.with_suffix(".o"))

    def link(self, inputs: Sequence[Path], *flags: str) -> Path:
        """Build a shared library of C files and object files, beside the first. Unused code is dropped."""
        library, files = inputs[0].with_suffix(LIBRARY_SUFFIX), list(inputs)
        for number, file in enumerate(inputs):
            if self.is_zig and file.suffix == ".c" and uses_libc(file.read_text(encoding="utf-8")):
                files[number] = self.compile(file)  # since -nostdlib also hides Zig's copy of the headers
        # The user's flags may name a language, which is not that of object files.
        named = (word for file in files for word in ("-x", "c" if file.suffix == ".c" else "none", str(file)))
        libraries = _ZIG_LINKS if self.is_zig else ("-lm",)
        return self._run((*flags, "-shared", _DROP_UNUSED, *named, *libraries), library)

    def _run(self, arguments: Flags, product: Path) -> Path:
        """Run the compiler so that it writes `product`. Raises `RejectedError` if it fails."""
        name, folder = self.command[0], product.parent
        line = [*self.command, *(_ZIG_COMPILES if self.is_zig else ()), *self.flags, _QUIET]
        line += [*arguments, "-o", str(product)]
        product.unlink(missing_ok=True)
        # Zig trips over some characters in paths, so it works inside the folder and is not told of them.
        inside = folder if self.is_zig else None
        line = [word.removeprefix(f"{folder}{os.sep}") for word in line] if inside else line
        places = ["TMPDIR", "ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"]
        scratch = dict.fromkeys(places, os.curdir if inside else str(folder))
        environment = os.environ | scratch | {"LC_ALL": "C"}
        if any(word.startswith("-fsanitize=") for word in line):
            environment.pop("LD_PRELOAD", None)  # that sanitizer would fail the compiler
        limit, hidden = TIME_LIMIT_SECONDS, getattr(subprocess, "CREATE_NO_WINDOW", 0)
        try:
            done = subprocess.run(
                line,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=STDOUT,
                cwd=inside,
                env=environment,
                timeout=limit,
                creationflags=hidden,
            )
        except OSError as error:
            if error.errno in (errno.ENOMEM, errno.EAGAIN):
                raise ToolchainError(f"{name} cannot start: {error.strerror}.") from None
            raise ToolchainError(f"{name} cannot run: {error}. {INSTALL_ADVICE}") from None
        except subprocess.TimeoutExpired:
            advice = "Use smaller unroll and tile factors, or split the program."
            raise ToolchainError(f"{name} did not finish within {limit:g} seconds. {advice}") from None
        status = done.returncode
        output = done.stdout.decode(errors="replace").replace(f"{folder}{os.sep}", "")
        if status == 0 and product.exists():
            return product
        _check_room(output, folder)
        if status < 0:  # Says nothing about the flags, so the probe must not try others.
            raise ToolchainError(f"{name} was ended by signal {-status}.")
        raise RejectedError(output[:4000].strip() or f"It wrote no library, and exited with status {status}.")


def write(path: Path, source: str) -> Path:
    path.write_text(source, encoding="utf-8")
    return path


def _check_room(output: str, folder: Path) -> None:
    """Raises the `OSError` that made a build fail, if it lacked disk space. The workspace adds advice."""
    for number in (errno.ENOSPC, errno.EFBIG):
        if os.strerror(number) in output:
            raise OSError(number, os.strerror(number))
    # Compilers put it in many ways, or crash. They have removed what they wrote by now, so this is ample.
    (folder / "room").write_bytes(os.urandom(2**20))


def words(variable: str) -> Flags:
    """An environment variable as the words of a command."""
    lexer = shlex.shlex(os.environ.get(variable, ""), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if sys.platform == "win32" else "\\"
    try:
        found = tuple(lexer)
    except ValueError as error:
        raise ToolchainError(f"{variable} cannot be split into words: {error}.") from None
    if unsafe := _UNSAFE.intersection(found):
        raise ToolchainError(f"{variable} holds {min(unsafe)}, which would give wrong results. Remove it.")
    return found


def candidates() -> list[Compiler]:
    """The compilers to try, in order: the one that CC names, or else the system's and then Zig's."""
    chosen = words("CC")
    # On Windows, GCC misaligns the vectors on its stack, and Clang needs Microsoft's libraries.
    names = chosen[:1] or (() if sys.platform == "win32" else ("cc", "gcc", "clang"))
    commands = [(os.path.abspath(path), *chosen[1:]) for path in map(shutil.which, names) if path]
    package = None if chosen else importlib.util.find_spec("ziglang")
    if package and package.origin and (zig := shutil.which("zig", path=os.path.dirname(package.origin))):
        commands.append((zig, "cc"))
    return sorted(map(Compiler, commands), key=_is_apples_stub)


def _is_apples_stub(found: Compiler) -> bool:
    """Whether running it would only open a window that offers to install the developer's tools."""
    if sys.platform != "darwin" or not found.command[0].startswith("/usr/bin/"):
        return False
    return not any(map(os.path.exists, (os.environ.get("DEVELOPER_DIR", ""), *_APPLES_TOOLS)))


def why_none() -> str:
    chosen = words("CC")
    problem = f"CC names {chosen[0]!r}, which was not found" if chosen else "No C compiler was found"
    return f"{problem}. {INSTALL_ADVICE}"
