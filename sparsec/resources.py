"""The grammars and C headers that ship with the package."""

from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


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
