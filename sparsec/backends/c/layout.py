"""Breaks long lines of C."""

import re
import textwrap
from itertools import pairwise

WIDTH = 110
_SEPARATORS = (",", ";", " =", " -=", " +=", " *=", " |=")
_OPERATORS = ("?", ":", "||", "&&", "|", "&", "==", "<", "+", "-", "*")  # best to break before, to worst


def wrapped(line: str) -> list[str]:
    code = line.lstrip(" ")
    margin = line.removesuffix(code)
    if len(line) <= WIDTH:
        return [line]
    if code.startswith("//"):
        return textwrap.wrap(line, WIDTH, subsequent_indent=f"{margin}//   ", break_on_hyphens=False)
    statement, _, remark = line.partition(" //")
    if remark:
        return [*wrapped(f"{margin}//{remark}"), *wrapped(statement.rstrip())]
    if code.startswith("#"):
        return [line]
    if function := re.fullmatch(r"(\S.*?\) \{) (return .*;) \}", line):
        return [*wrapped(function[1]), *wrapped(f"  {function[2]}"), "}"]
    lines = []
    while len(line) > WIDTH and (cut := _best_break(line)):
        lines.append(line[:cut].rstrip())
        line = f"{margin}    {line[cut:].lstrip()}"
    return [*lines, line]


def _best_break(line: str) -> int | None:
    """The column to break at: inside as few brackets as can be, after a separator, and not too far left."""
    start = len(line) - len(line.lstrip())
    column, depth, breaks = start - 1, 0, list[tuple[int, int, int]]()
    for word, following in pairwise(line[start:].split(" ")):
        column += len(word) + 1
        if column > WIDTH and breaks:
            break
        depth += sum(map(word.count, "([{")) - sum(map(word.count, ")]}"))
        if line.endswith(_SEPARATORS, 0, column):
            breaks.append((depth, 0, column))
        elif following in _OPERATORS:
            breaks.append((depth, 1 + _OPERATORS.index(following), column))

    fitting = [(column < start + WIDTH // 4, depth, rank, -column) for depth, rank, column in breaks]
    return -min(fitting)[-1] if fitting else None
