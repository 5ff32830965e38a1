"""Opening files: compressed or not for reading, and all or nothing for writing."""

import bz2
import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any

from sparsec.errors import OperandError

COMPRESSIONS = (".gz", ".bz2")


def _first_bytes(file: io.BufferedReader, count: int) -> bytes:
    if not file.seekable():
        return file.peek(count)[:count]
    # Past the buffer, since after a peek, reading a whole file copies it once more.
    found = file.raw.read(count) or b""
    file.raw.seek(0, os.SEEK_SET)
    return found


@contextmanager
def reading(path: str) -> Iterator[Any]:
    """The content of a file. Its first bytes tell its compression, as browsers unpack without renaming."""
    try:
        with open(path, "rb") as file:
            magic = _first_bytes(file, 3)
            if magic.startswith((b"\x1f\x8b", b"BZh")):
                with (bz2.open if magic == b"BZh" else gzip.open)(file) as unpacked:
                    yield unpacked
            else:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        raise OperandError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def rewindable(file: IO[bytes]) -> IO[bytes]:
    """`file`, for a reader that jumps about. A pipe cannot, and a compressed file would be unpacked again."""
    return file if is_on_disk(file) else io.BytesIO(file.read())


def is_on_disk(file: IO[bytes]) -> bool:
    return isinstance(file, io.BufferedReader) and file.seekable()


@contextmanager
def writing(path: str) -> Iterator[Any]:
    """A stream that is compressed as the name says, and takes the place of `path` once it is complete."""
    try:
        with _replacing(path) as file, _compressing(file, path.lower()) as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OperandError(f"cannot write {path}: {error.strerror or error}") from error


def _compressing(file: IO[bytes], name: str) -> AbstractContextManager[Any]:
    if name.endswith(".gz"):  # With no name and no time in it, equal content gives equal files.
        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    return bz2.open(file, "wb") if name.endswith(".bz2") else nullcontext(file)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:  # A device or a pipe must stay what it is.
            yield file
        return
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    draft = os.path.join(os.path.dirname(target), f".sparsec-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):  # The target may be new, and some file systems have no modes.
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)
