"""Text to syntax trees. What each name means is decided afterwards."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from sparsec import limits
from sparsec.errors import NotationError, Span, pointing
from sparsec.frontend import grammars
from sparsec.frozen import frozen

_RESERVED = ("where", "if", "else")
# A line break is white space inside brackets, and after an operator that still lacks an operand.
_BREAKS = re.compile(r"#[^\n]*|\\\r?\n|[^\s#]|\n")


@frozen(slots=True)
class Syntax:
    kind: str  # the grammar's rule
    text: str  # the name, number or operator
    parts: tuple[Syntax, ...]
    span: Span
    depth: int = 1
    size: int = 1  # in nodes, once chained comparisons are spelled out

    def fail(self, message: str) -> NotationError:
        return NotationError(pointing(message, self.span))


def parse(text: str) -> tuple[Syntax, ...]:
    """The statements of `text`. A "loop" among them has its condition and then its body as parts."""
    joined = _join_lines(text) if isinstance(text, str) and len(text) <= limits.TEXT_LENGTH else text
    tree = grammars.parse("notation", joined, NotationError, "program", text)
    if not 0 < len(tree.children) <= limits.STATEMENTS:
        raise NotationError(f"a program must have at least one and at most {limits.STATEMENTS} statements")
    built: dict[int, Syntax] = {}
    for subtree in tree.iter_subtrees():  # bottom up and without recursion, so any depth gets its message
        built[id(subtree)] = _build(subtree, built, text)
    return _nested(built[id(tree)].parts, joined)


def _nested(lines: Sequence[Syntax], text: str, depth: int = 0) -> tuple[Syntax, ...]:
    """Give each loop the statements that follow on its line, and those that are indented beneath it."""

    def place(offset: int) -> tuple[int, int]:
        start = text.rfind("\n", 0, offset) + 1
        line = text[start:offset].expandtabs()
        return start, len(line) - len(line.lstrip())

    def is_under(head: Syntax, other: Syntax) -> bool:
        (line, indentation), (own_line, own) = place(head.span.start), place(other.span.start)
        return own_line == line or own > indentation

    result, rest = list[Syntax](), list(lines)
    while rest:
        head = rest.pop(0)
        body = list(takewhile(partial(is_under, head), rest))
        if head.kind == "header":
            if not body:
                raise head.fail("this loop has no body; indent its statements beneath it")
            if depth >= limits.WHILE_DEPTH:
                raise head.fail(f"loops may nest at most {limits.WHILE_DEPTH} deep")
            head = replace(head, kind="loop", parts=(*head.parts, *_nested(body, text, depth + 1)))
            rest = rest[len(body) :]
        elif head.kind == "recurrence" and body and "\n" in text[head.span.start : head.span.end]:
            raise body[0].fail("`for` takes one statement; write this one into it, or unindent it")
        result.append(head)
    return tuple(result)


def _join_lines(text: str) -> str:
    characters, depth, last = list(text), 0, ""
    for found in _BREAKS.finditer(text):
        token = found.group()
        if token.startswith("#") or (token.startswith("\\") and len(token) > 1):
            characters[found.start() : found.end()] = " " * len(token)
        elif token != "\n":
            depth += (token in "([") - (token in ")]")
            last = token
        elif depth > 0 or (last and last in "+-*/%&|=<>"):
            characters[found.start()] = " "
    return "".join(characters)


def _build(tree: Any, built: dict[int, Syntax], text: str) -> Syntax:
    tokens = [child for child in tree.children if isinstance(child, str)]
    parts = tuple(built[id(child)] for child in tree.children if not isinstance(child, str))
    spans = [Span(text, t.start_pos, t.end_pos) for t in tokens] + [part.span for part in parts]  # type: ignore[attr-defined]
    span = Span(text, min(s.start for s in spans), max(s.end for s in spans))
    depth = 1 + max((part.depth for part in parts), default=0)
    words = " ".join(tokens) if tree.data == "comparison" else str(tokens[0]) if tokens else ""
    repeated = parts[1:-1] if tree.data == "comparison" else ()
    size = 1 + sum(part.size for part in (*parts, *repeated))
    node = Syntax(str(tree.data), words, parts, span, depth, size)
    if depth > limits.NESTING or len(parts) > limits.NESTING + limits.STATEMENTS:
        raise node.fail(f"operations nest more than {limits.NESTING} deep; split this into statements")
    if size > limits.OPERATIONS:
        hint = "; the middle of a < b < c counts twice" if repeated else ""
        raise node.fail(
            f"a program may have at most {limits.OPERATIONS:,} names, numbers and operations{hint}"
        )
    if node.text == "where" and node.kind == "called":
        raise node.fail("write where(c, a, b) as `a if c else b`, and a mask as `a where c`")
    if node.text in _RESERVED:
        raise node.fail(f"{node.text!r} is reserved; choose another name")
    return node
