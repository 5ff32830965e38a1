"""Runs the Lark grammars, and words their syntax errors for users.

Building a parser takes longer than compiling a kernel, so `grammar/tables/` has each one ready for the usual
release of Lark. After a change to a grammar, call `write_tables`.
"""

import hashlib
import io
import os
import re
import threading
from functools import cache
from pathlib import Path
from typing import Any

from sparsec import limits, resources
from sparsec.cache import remembered
from sparsec.errors import Error, Span, pointing

_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "INTEGER": "an integer",
    "LABEL": "a letter",
    "EQUALS": "'='",
    "COLON": "':'",
    "COMMA": "','",
    "LPAR": "'('",
    "RPAR": "')'",
    "CLOSE": "')'",
    "CLOSE_PARENTHESIS": "')'",
    "CLOSE_BRACKET": "']'",
    "ELSE": "'else'",
    "STAR": "an operator",
}
_LOCKS: dict[int, threading.Lock] = {}
_SPELLINGS = {
    "^": "** for a power",
    "and": "& in its place, and each comparison beside it in parentheses",
    "or": "| in its place, and each comparison beside it in parentheses",
    "@": "* with a shared index, as in y[i] = A[i,j] * x[j]",
}


def _tables_file(grammar: str) -> Path:
    import lark

    digest = hashlib.sha256(resources.grammar(grammar).encode()).hexdigest()[:8]
    return resources.folder("grammar") / "tables" / f"{grammar}-{digest}-lark-{lark.__version__}.pickle"


def _build_tables(grammar: str) -> bytes:
    import lark

    start = "program" if grammar == "notation" else "start"
    lark.Lark(resources.grammar(grammar), parser="lalr", start=start).save(saved := io.BytesIO())
    return saved.getvalue()


@cache
def _parser(grammar: str) -> Any:
    import lark  # late, since a process with a warm cache never parses

    # Lark uses `ast`, which in Python 3.11 can fail in two threads at once. A forked child gets a new lock.
    with _LOCKS.setdefault(os.getpid(), threading.Lock()):
        if (shipped := _tables_file(grammar)).exists():
            return lark.Lark.load(io.BytesIO(shipped.read_bytes()))
        return lark.Lark.load(
            io.BytesIO(remembered(("parser", shipped.name), lambda: _build_tables(grammar)))
        )


def parse(grammar: str, text: str, error: type[Error], what: str, shown: str | None = None) -> Any:
    """The parse tree of `text`. Errors point into `shown`, where `text` is that with blanks put in."""
    import lark

    if not isinstance(text, str):
        raise error(f"the {what} must be a string, not {type(text).__name__}")
    if len(text) > limits.TEXT_LENGTH:
        raise error(f"the {what} has {len(text):,} characters; the limit is {limits.TEXT_LENGTH:,}")
    try:
        return _parser(grammar).parse(text)
    except lark.UnexpectedInput as failure:
        token = getattr(failure, "token", None)
        ended = token is not None and token.type == "$END"
        start = len(text.rstrip()) if ended else failure.pos_in_stream or 0
        span = Span(shown or text, start, start + (len(token) if token else 1))
        found = "ends too soon" if ended else f"has an unexpected {str(span)[:20]!r}"
        allowed = getattr(failure, "accepts", None) or getattr(failure, "allowed", None) or ()
        expected = dict.fromkeys(words for name, words in _TERMINALS.items() if name in allowed)
        hint = f"; expected {' or '.join(expected)}" if expected else ""
        if grammar == "notation" and (spelling := _spelling(text, span)):
            hint = f"; write {spelling}"
        raise error(pointing(f"the {what} {found}{hint}", span)) from None


def _spelling(text: str, span: Span) -> str | None:
    """How the notation says what NumPy or Python would mean at `span`."""
    before = text[: span.start]
    if str(span) == ":" and before.count("[") > before.count("]"):
        return "an index in place of a slice, as in A[i,j], A[i+1,j] or A[2*i,j]"
    if re.search(r"\bnot\s*$", before):
        return "~ in place of not"
    if re.search(r"(^|[;\n])\s*for\s+\w+\s+$", before) and str(span) == "in":
        return "`while k < n:` and `k += 1` to count passes, or `for i: x[i] = ...` for a recurrence"
    if re.search(r"(^|[;\n])\s*(for|while)\s[^;\n:]*$", before) and str(span) not in _SPELLINGS:
        return "`for i: x[i] = ...` for a recurrence, and `while condition:` above the body of a loop"
    return _SPELLINGS.get(str(span))


def write_tables() -> None:
    for old in resources.folder("grammar").glob("tables/*.pickle"):
        old.unlink()
    for source in resources.folder("grammar").glob("*.lark"):
        _tables_file(source.stem).write_bytes(_build_tables(source.stem))
