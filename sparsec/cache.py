"""The disk cache: records of bytes, Python values and shared libraries, private to one user.

A record starts with a checksum of its key and payload. A library cannot carry one without breaking
its code signature on macOS, so it is named after its checksum and a record points to it. Files
appear by rename and are never rewritten, so processes need no locks and a mapped library stays whole.
"""

import atexit
import gc
import hashlib
import os
import pickle
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar

from sparsec import resources
from sparsec.errors import NotationError, ToolchainError
from sparsec.frozen import frozen

SIZE_LIMIT = 256 << 20
LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
ADVICE = "Set SPARSEC_CACHE_DIR to a folder that you can write to, has free space and is not mounted noexec."

# An entry lives in the shard named by its first hex digit. Each shard keeps to a sixteenth of the
# limit, so a write scans only that shard.
_SHARDS = "0123456789abcdef"
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_HOUR = 3600
# Windows neither replaces nor removes a file that is open or loaded.
_IN_USE = (PermissionError,) if sys.platform == "win32" else ()
_Result = TypeVar("_Result")


@frozen(slots=True)
class Entry:
    """One file of the cache: a library or a record."""

    file: str
    size: int
    last_used: float

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def is_library(self) -> bool:
        return self.path.suffix == LIBRARY_SUFFIX


def directory() -> Path:
    """The folder that holds the entries, created if need be. Only this user can enter it."""
    name = f"sparsec-{os.environ.get('USERNAME', '') if sys.platform == 'win32' else os.geteuid()}"
    if chosen := os.environ.get("SPARSEC_CACHE_DIR"):
        # A sub-folder lets users share the setting, and keeps `clear` away from their own files.
        folder = Path(os.path.abspath(os.path.expanduser(chosen)), name)
        with _reporting(folder):
            return _make_private(folder)
    from platformdirs import user_cache_path

    usual = user_cache_path("sparsec", appauthor=False)
    with suppress(OSError):  # Containers often have a missing or read-only home folder.
        if usual.parent.parent.is_dir() and os.access(folder := _make_private(usual), os.W_OK):
            return folder
    with suppress(OSError):  # Another user may have taken the name.
        return _make_private(Path(tempfile.gettempdir(), name))
    with _reporting("a temporary folder"):
        return _throwaway(os.getpid())


def fetch(key: str) -> bytes | None:
    """What was stored under `key`, or None if that is missing or damaged."""
    name = _hash_text(key)
    content = _read(_locate(f"{name}.bin"))
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(name, payload) else None


def store(key: str, payload: bytes) -> None:
    """Keep `payload` under `key`, which may be any text."""
    name = _hash_text(key)
    _publish(_locate(f"{name}.bin"), _checksum(name, payload) + payload)


def remembered(key: tuple[object, ...], compute: Callable[[], _Result]) -> _Result:
    """The value that is stored under the `repr` of `key`; if there is none, `compute()`, which is stored.

    With these, a new process imports neither the parser nor the compiler.
    """
    text = f"{code_version()} {resources.EXTENSIONS} {key!r}"
    # Only building a kernel needs the cache, and that reports what is wrong with it.
    with suppress(ToolchainError):
        if payload := fetch(text):
            found: _Result = pickle.loads(payload)  # the cache is private and checksummed
            return found
    try:
        with _collector_paused():
            result = compute()
    except RecursionError:
        raise NotationError("the program is nested too deeply to compile; split it into statements") from None
    with suppress(ToolchainError, RecursionError):
        store(text, pickle.dumps(result))
    return result


def fetch_library(key: str) -> Path | None:
    """The library that was stored under `key`, or None if it is missing or damaged."""
    if (record := fetch(f"library {key}")) is None:
        return None
    path = _locate(record.decode())
    return path if hashlib.sha256(_read(path)).hexdigest() == path.stem else None


def store_library(key: str, image: bytes) -> Path:
    """Keep a shared library under `key`, and return the file to load it from."""
    path = _locate(f"{hashlib.sha256(image).hexdigest()}{LIBRARY_SUFFIX}")
    _publish(path, image)
    store(f"library {key}", path.name.encode())
    return path


@contextmanager
def workspace() -> Iterator[Path]:
    """A short-lived folder inside the cache, to build and try libraries in."""
    root = directory()
    with _reporting(root):
        if sys.platform == "linux" and os.statvfs(root).f_flag & os.ST_NOEXEC:
            raise OSError("its file system is mounted noexec")
        _sweep(root)
        folder = tempfile.mkdtemp(prefix="build-", dir=root)
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def entries() -> list[Entry]:
    """Every file of the cache, the most recently used first."""
    root = directory()
    found = [entry for shard in _SHARDS for entry in _scan(root / shard)]
    return sorted(found, key=lambda entry: -entry.last_used)


def clear() -> None:
    """Remove every entry. Kernels that are already loaded keep working."""
    with _reporting(directory()):
        for entry in entries():
            _remove(entry.path)


@cache
def code_version() -> str:
    """A fingerprint of sparsec's own files, for the keys of anything that its code computed."""
    facts = []
    for root in {resources.PACKAGE, resources.folder("grammar"), resources.folder("csrc_runtime")}:
        for parent, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for name in names:
                if name.endswith((".py", ".lark", ".h", ".c")) and not name.startswith("."):
                    status = os.stat(f"{parent}/{name}")
                    facts.append(f"{parent}/{name} {status.st_size} {status.st_mtime_ns}")
    return _hash_text("\n".join(sorted(facts)))[:32]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A compilation makes many objects that all live to its end. Scanning them took a tenth of its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@contextmanager
def _reporting(place: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise ToolchainError(f"The kernel cache cannot use {place}: {reason}. {ADVICE}") from error


@cache
def _throwaway(owner: int) -> Path:
    """A folder that lasts as long as the process `owner`, whose forked children must not remove it."""
    folder = tempfile.mkdtemp(prefix="sparsec-")
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return Path(folder)


def _make_private(folder: Path) -> Path:
    """Create `folder`, or check it: whoever can write there can run code in this process."""
    if not os.path.lexists(folder):
        folder.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    if sys.platform == "win32":  # where that mode gives an access list, and nothing tells an owner
        return folder
    status = folder.lstat()
    if stat.S_ISLNK(status.st_mode) and status.st_uid == os.geteuid():
        return _make_private(Path(os.path.realpath(folder, strict=True)))
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError("it is not a folder of your own")
    around = folder.parent.stat().st_mode
    can_be_swapped = around & stat.S_IWOTH and not around & stat.S_ISVTX
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) or can_be_swapped:
        raise PermissionError("other users can write to it, or to the folder around it")
    if status.st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _locate(name: str) -> Path:
    return directory() / name[0] / name


def _read(path: Path) -> bytes:
    """The content of an entry, which now counts as used; nothing if it cannot be read."""
    content = b""
    with suppress(OSError), _open(path) as file:
        content = file.read()
        if time.time() - os.fstat(file.fileno()).st_mtime > _HOUR:
            os.utime(path)
    return content


def _open(path: Path) -> BinaryIO:
    for _ in range(20):
        with suppress(*_IN_USE):  # for a moment, while another process replaces it
            return path.open("rb")
        time.sleep(0.002)
    return path.open("rb")


def _publish(path: Path, content: bytes) -> None:
    # No fsync: an entry that a power cut tears fails its checksum and is rebuilt.
    root = path.parent.parent
    with _reporting(root):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix="build-", dir=root)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            with suppress(*_IN_USE):  # its name is a hash, so what stands there serves as well
                os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(path.parent, keep=path)


def _remove(path: Path) -> None:
    with suppress(*_IN_USE):
        path.unlink(missing_ok=True)


def _scan(shard: Path) -> Iterator[Entry]:
    with suppress(FileNotFoundError), os.scandir(shard) as files:
        for file in files:
            with suppress(FileNotFoundError):  # Another process may be trimming too.
                status = file.stat()
                yield Entry(file.path, status.st_size, status.st_mtime)


def _trim(shard: Path, keep: Path) -> None:
    """Remove the least recently used entries that exceed this shard's part of the limit."""
    room, kept = SIZE_LIMIT // len(_SHARDS), str(keep)
    for entry in sorted(_scan(shard), key=lambda entry: (entry.file != kept, -entry.last_used)):
        room -= max(entry.size, _BLOCK_BYTES)
        if room < 0 and entry.file != kept:
            _remove(entry.path)


def _sweep(root: Path) -> None:
    """Remove what killed processes left half built."""
    for path in root.glob("build-*"):
        with suppress(OSError):
            if time.time() - path.lstat().st_mtime > 24 * _HOUR:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
