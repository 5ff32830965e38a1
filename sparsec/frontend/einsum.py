"""Translates the subscripts of `numpy.einsum` into index notation."""

import operator
import string
from collections.abc import Sequence
from typing import Any

from sparsec import limits
from sparsec.errors import NotationError, ShapeError, Span, pointing
from sparsec.frontend import grammars

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def from_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of the form `einsum(A, [0, 1], x, [1], [0])`."""
    pairs = len(arguments) // 2
    if not pairs:
        raise NotationError(
            "einsum takes subscripts and operands, or operands each followed by a list of labels"
        )
    text = ",".join(map(_sublist, arguments[1::2]))
    output = f"->{_sublist(arguments[-1])}" if len(arguments) % 2 else ""
    return text + output, tuple(arguments[: 2 * pairs : 2])


def _sublist(labels: Any) -> str:
    try:
        numbers = [None if item is Ellipsis else operator.index(item) for item in labels]
    except TypeError:
        numbers = [-1]
    if not all(number is None or 0 <= number < len(_LETTERS) for number in numbers):
        raise NotationError(f"a list of labels holds ... and integers from 0 to 51, unlike {labels!r:.60}")
    return "".join("..." if number is None else _LETTERS[number] for number in numbers)


def translate(subscripts: str, units: Sequence[Sequence[bool]], firsts: Sequence[int] = ()) -> str:
    """The statement that computes `out` from `in0`, `in1`, ...

    `units` tells, for each dimension of each operand, whether its extent is 1 and can broadcast. `firsts` may
    give, for each operand, the first that is the same object. That is then read in its place.
    """
    tree = grammars.parse("einsum", subscripts, NotationError, "einsum subscript string")
    terms = [term.children for term in tree.children[0].children]
    if len(terms) != len(units):
        raise NotationError(f"{subscripts!r} describes {len(terms)} operands, but {len(units)} were passed")
    if len(terms) > limits.EINSUM_OPERANDS:
        raise NotationError(f"einsum takes at most {limits.EINSUM_OPERANDS} operands, not {len(terms)}")
    for term in terms + [output.children for output in tree.children[1:]]:
        if term.count("...") > 1:
            second = [token for token in term if token == "..."][1]
            raise _at(subscripts, second, "a term may have only one '...'")
    ranks = [_hidden_rank(term, len(units[number]), number) for number, term in enumerate(terms)]
    hidden = [f"d{number}" for number in range(max(ranks))]
    inputs = [_expand(term, hidden[len(hidden) - rank :]) for term, rank in zip(terms, ranks, strict=True)]
    output = _output(subscripts, tree, inputs, hidden)

    labelled = (
        pair for labels, unit in zip(inputs, units, strict=True) for pair in zip(labels, unit, strict=True)
    )
    wide = {name for name, is_unit in labelled if not is_unit}
    factors = []
    for number, (labels, unit) in enumerate(zip(inputs, units, strict=True)):
        # A repeated label takes a diagonal, and NumPy does not broadcast within one.
        own = {name for name, one in zip(labels, unit, strict=True) if not one}
        # A result would take the format of a lone operand with its labels.
        source = firsts[number] if firsts and labels != output else number
        factors.append(_access(f"in{source}", ["0" if name in wide - own else name for name in labels]))
    return f"{_access('out', output)} = {' * '.join(factors)}"


def _at(text: str, token: Any, message: str) -> NotationError:
    return NotationError(pointing(message, Span(text, token.start_pos, token.end_pos)))


def _access(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{','.join(subscripts)}]" if subscripts else name


def _hidden_rank(term: Sequence[str], order: int, number: int) -> int:
    rank = order - sum(token != "..." for token in term)
    if rank < 0 or (rank and "..." not in term):
        raise ShapeError(
            f"operand {number} has {order} dimensions, which the subscripts {''.join(term)!r} do not fit"
        )
    return rank


def _expand(term: Sequence[str], hidden: list[str]) -> list[str]:
    return [name for token in term for name in (hidden if token == "..." else [str(token)])]


def _output(text: str, tree: Any, inputs: list[list[str]], hidden: list[str]) -> list[str]:
    labels = [name for term in inputs for name in term]
    if len(tree.children) == 1:
        return hidden + sorted(name for name in labels if labels.count(name) == 1 and name not in hidden)
    term = tree.children[1].children
    for number, token in enumerate(term):
        if token != "..." and token not in labels:
            raise _at(text, token, f"the output's label {token} is on no operand")
        if token in term[:number]:
            raise _at(text, token, f"the output repeats the label {token}")
    if hidden and "..." not in term:
        raise NotationError(f"{text!r}: the output needs '...' for the dimensions that '...' stands for")
    return _expand(term, hidden)
