"""The compiler that this process uses, and the building of libraries with it."""

import os
import pickle
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from functools import lru_cache
from pathlib import Path

from sparsec import cache
from sparsec.backends.c import compiler, cores, probe
from sparsec.backends.c.compiler import Flags, RejectedError, write
from sparsec.errors import ToolchainError
from sparsec.forks import after_fork
from sparsec.frozen import frozen
from sparsec.ir.target import Target

# Support code is hidden and has a section for each function, so a library keeps only what it calls.
_SUPPORT: Flags = ("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")


@frozen(slots=True)
class Toolchain:
    """Its repr covers all that decides a library's code."""

    findings: probe.Findings
    processor: str
    # Why it cannot build. It is then the one that last filled the cache, whose libraries still serve.
    absence: str | None = field(default=None, repr=False, compare=False)

    @property
    def command(self) -> Flags:
        return self.findings.compiler.command

    def build(self, source: str, support: Sequence[str] = ()) -> bytes:
        """The shared library that `source` compiles to, linked with the translation units in `support`."""
        if self.absence:
            _known.clear()  # the user may install one, and try again
            raise ToolchainError(self.absence)
        support = (*support, *self.findings.compiler.start_up)
        flags = () if any(map(compiler.uses_libc, (source, *support))) else self.findings.without_libc
        with cache.workspace() as folder:
            try:
                return self.findings.compiler.link(self._inputs(source, support, folder), *flags).read_bytes()
            except RejectedError as error:
                output = _with_function(str(error), source)
                raise ToolchainError(f"{self.command[0]} could not build the kernel:\n{output}") from None

    def _inputs(self, source: str, support: Sequence[str], folder: Path) -> list[Path]:
        """The files to link. If a support unit has to be compiled, so is the kernel, side by side with it."""
        kernel, cached = write(folder / "kernel.c", source), [cache.fetch(self._key(u)) for u in support]
        missing = [unit for unit, code in zip(support, cached, strict=True) if code is None]
        # With more compilers than cores, the longest unit would wait for the others.
        pending = iter(sorted(missing, key=len, reverse=True))
        waits = [in_background(self._compile_all, pending) for _ in missing[: cores.available() - 1]]
        inputs = [self.findings.compiler.compile(kernel) if missing else kernel]
        self._compile_all(pending)
        for wait in waits:
            wait()
        for number, (unit, code) in enumerate(zip(support, cached, strict=True)):
            inputs.append(folder / f"support{number}.o")
            inputs[-1].write_bytes(code or self._support_object(unit))
        return inputs

    def _compile_all(self, units: Iterator[str]) -> None:
        for unit in units:
            self._support_object(unit)

    def _key(self, unit: str) -> str:
        return repr(("object", self, _SUPPORT, unit))

    def _support_object(self, unit: str) -> bytes:
        """The object code of one support unit, compiled unless it is cached."""
        if (code := cache.fetch(self._key(unit))) is None:
            with cache.workspace() as folder:
                source = write(folder / "support.c", unit)
                code = self.findings.compiler.compile(source, *_SUPPORT).read_bytes()
            cache.store(self._key(unit), code)
        return code

    def shortcomings(self) -> str | None:
        """What this compiler costs in speed, if anything."""
        if self.findings.is_native:
            return None
        return (
            f"{self.command[0]} cannot target this processor, so kernels use only its baseline instructions. "
            "Set CC to a newer GCC or Clang."
        )


def in_background(build: Callable[..., object], *arguments: object) -> Callable[[], None]:
    """Start a build, and return what waits for it. Whoever needs its result meets any error again."""

    def attempt() -> None:
        with suppress(ToolchainError, RejectedError):
            build(*arguments)

    # A plain thread, since an executor takes no work once the main thread has ended.
    helper = threading.Thread(target=attempt)
    try:
        helper.start()
    except RuntimeError:  # the process is at its limit of threads
        return lambda: None
    return helper.join


@lru_cache
def load_early(*loaders: Callable[[], object]) -> None:
    """Once in a process, and one after another, so that they leave a core to the thread that goes on."""
    in_background(lambda: [load() for load in loaders])


_known: dict[tuple[str | None, ...], Toolchain] = {}
_probing = threading.Lock()


def current() -> Toolchain:
    """The toolchain that CC and SPARSEC_CFLAGS select. Only its first use on a machine runs it."""
    settings = tuple(os.environ.get(name) for name in ("CC", "SPARSEC_CFLAGS", "PATH"))
    if found := _known.get(settings):
        return found
    with _probing:
        found = _known.get(settings) or _find(compiler.words("SPARSEC_CFLAGS"), probe.processor())
        return _known.setdefault(settings, found)


def target() -> Target:
    """The vector unit to generate code for: the default one where no compiler works."""
    try:
        return current().findings.target
    except ToolchainError:
        return Target()


def _find(extra: Flags, processor: str) -> Toolchain:
    key = repr(("latest toolchain", extra, processor, probe.METHOD))
    latest = cache.fetch(key)
    try:
        record = _recall_or_probe(extra, processor)
    except ToolchainError as error:
        if latest is None:
            raise
        return Toolchain(pickle.loads(latest), processor, str(error))
    if record != latest:
        cache.store(key, record)
    return Toolchain(pickle.loads(record), processor)


def _recall_or_probe(extra: Flags, processor: str) -> bytes:
    """The probe's findings, pickled."""
    if not (compilers := compiler.candidates()):
        raise ToolchainError(compiler.why_none())
    fingerprints = [found.fingerprint() for found in compilers]
    key = repr(("toolchain", compilers, fingerprints, extra, processor, probe.METHOD))
    if (record := cache.fetch(key)) is None:
        with cache.workspace() as folder:
            findings = probe.probe(compilers, extra, folder)
        record = pickle.dumps(findings)
        if findings.is_native:  # what mends a failure, such as a newer assembler, may show in no fingerprint
            cache.store(key, record)
    return record


def _with_function(output: str, source: str) -> str:
    """The compiler's `output`, naming the function of `source` that has the error, as only GCC does."""
    place = re.search(r"^kernel\.c:(\d+):\d+: error", output, re.MULTILINE)
    if place is None or "In function" in output:
        return output
    above = "\n".join(source.split("\n")[: int(place[1])])
    functions = re.findall(r"^\w[\w *]*?(?<=[ *])(\w+)\(", above, re.MULTILINE)
    return f"kernel.c: In function '{functions[-1]}':\n{output}" if functions else output


def _drop_lock() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global _probing
    _probing = threading.Lock()


after_fork(_drop_lock)
