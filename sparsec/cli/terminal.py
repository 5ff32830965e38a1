"""Standard output and standard error, in colour only on a terminal."""

import io
import os
import re
import sys
from contextlib import suppress
from typing import TextIO

_BOLD, _RED = 1, 31

# The library's messages speak of Python's options.
_FLAGS = {
    r"pass sizes=\{'(\w+)': \.\.\.\}": r"pass -n \1=EXTENT",
    r"pass shapes=\{'(\w+)': \(\.\.\.\)\} or out=": r"pass -n \1=EXTENT,...",
    r"\b(sizes|shapes)=(?=[ ,]|$)": "-n",
    r'pass formats=\{"(\w+)": "sparse"\}': r"pass -f \1=sparse",
    r"leave schedule= out": "leave -s out",
    r"^formats=": "-f",
    r"^dtypes=": "-t",
    r"^outputs=": "--results",
}


def use_utf8_on_windows() -> None:
    """Files are UTF-8, and so are pipes elsewhere. On Windows, Python gives them a legacy code page."""
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
                with suppress(OSError):  # a caller of `main` has read from it already
                    stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _has_colour(stream: TextIO) -> bool:
    # The old console of Windows prints escape codes as they are. Newer terminals announce themselves.
    if sys.platform == "win32" and not any(map(os.environ.get, ("WT_SESSION", "TERM_PROGRAM", "TERM"))):
        return False
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _painted(text: str, style: int) -> str:
    return f"\033[{style}m{text}\033[0m"


def print_c(text: str) -> None:
    if _has_colour(sys.stdout):
        from pygments import highlight
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import CLexer

        text = highlight(text, CLexer(), TerminalFormatter())
    sys.stdout.write(text)


def print_report(text: str) -> None:
    """Print `text`, with the lines that end in a colon as headings."""
    if _has_colour(sys.stdout):
        text = re.sub(r"^\w.*:$", lambda line: _painted(line[0], _BOLD), text, flags=re.MULTILINE)
    sys.stdout.write(text)


def print_facts(facts: dict[str, str], prefix: str = "") -> None:
    width = max(map(len, facts)) + 1
    sys.stdout.writelines(f"{prefix}{name + ':':{width}} {value}\n" for name, value in facts.items())


def print_error(message: str) -> None:
    first, *rest = message.split("\n")  # Later lines quote the user's text, above a caret.
    for option, flag in _FLAGS.items():
        first = re.sub(option, flag, first)
    name = _painted("sparsec:", _RED) if _has_colour(sys.stderr) else "sparsec:"
    print(f"{name} {first}", *rest, sep="\n", file=sys.stderr)
