"""The grammars and C headers that ship with the package, and the files that extend it."""

import inspect
import os
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
EXTENSIONS: list[str] = []  # a fingerprint for each definition from outside, for the keys of the disk cache


def note_definition() -> None:
    """Called by what defines a level, a function or a step, to note the file that called it in turn."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and frame.f_back.f_back
    caller = frame.f_back.f_back
    if caller.f_globals.get("__name__", "").partition(".")[0] != __package__:
        path = Path(caller.f_code.co_filename).resolve()
        # Nothing tells whether a notebook's cell has changed, so no other process may share its kernels.
        EXTENSIONS.append(f"{path} {path.stat().st_mtime_ns if path.is_file() else os.urandom(8).hex()}")


def folder(name: str) -> Path:
    """Where `grammar` or `csrc_runtime` is: inside an installed package, beside a checked-out one."""
    installed = PACKAGE / name
    return installed if installed.is_dir() else PACKAGE.parent / name


@cache
def grammar(name: str) -> str:
    """The text of `grammar/NAME.lark`."""
    return (folder("grammar") / f"{name}.lark").read_text(encoding="utf-8")


@cache
def runtime_headers() -> dict[str, str]:
    """The text of every header in `csrc_runtime/`, by file name. Callers share the one dict."""
    headers = sorted(folder("csrc_runtime").glob("*.h"))
    return {path.name: path.read_text(encoding="utf-8") for path in headers}


def runtime_source(name: str) -> str:
    """The text of a whole C file in `csrc_runtime/`."""
    return (folder("csrc_runtime") / name).read_text(encoding="utf-8")
