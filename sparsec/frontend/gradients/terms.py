"""The terms that one statement adds to the adjoints of what it reads, and their sums.

An adjoint travels down a statement as an expression, so masks and sparse factors stay with it, and
the planner is free to reorder the products that arrive.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from sparsec.frontend.gradients import elementwise, reductions
from sparsec.frontend.gradients.tape import Tape
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.dtypes import WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Literal, Reduce, Size, Stored
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.untyped import call, where


@frozen(slots=True)
class Term:
    """`adjoint` goes to `read`, for each value of `indices`."""

    read: Access
    adjoint: Expr
    indices: tuple[Variable, ...]


Terms = dict[str, list[Term]]  # by the tensor that is read


def smooth_reads(node: Expr) -> Iterator[Access]:
    """The reads with which `node` changes smoothly, unlike those of a subscript or a comparison."""
    if isinstance(node, Access):
        yield node
    elif isinstance(node, Apply):
        for number, argument in enumerate(node.arguments):
            yield from smooth_reads(argument) if elementwise.passes(node, number) else ()
    elif isinstance(node, Reduce) and not node.locates and node.monoid not in (algebra.ANY, algebra.ALL):
        yield from smooth_reads(node.body)


def total(whole: Access, terms: Sequence[Term], tape: Tape) -> Expr:
    """The sum of `terms` at `whole`. What is not stored is no variable, so it gets nothing."""
    parts: list[Expr] = []
    for term in terms:
        summed = tuple(index for index in term.indices if index not in nodes.free_indices(term.read))
        value = where(term.adjoint, Stored(term.read)) if whole.subscripts else term.adjoint
        value = Reduce(algebra.SUM, summed, value, implicit=True) if summed else value
        read, part, tests = _sliced(term.read, whole)
        if read.is_plain and _spans(read, part, tape):
            parts.append(where(tape.renamed(value, read.variables, part.variables), *tests))
        else:
            symbols = [tape.of_index[index] for index in nodes.free_indices(whole)]
            scattered = tape.tensor(f"d{whole.tensor}_scatter", symbols)
            tape.assign(_scattering(replace(term.read, tensor=scattered), symbols, tape), value)
            parts.append(replace(whole, tensor=scattered))
    return reduce(lambda a, b: call("+", a, b), parts) if parts else Literal(0, WEAK_INT)


def _sliced(read: Access, whole: Access) -> tuple[Access, Access, list[Expr]]:
    """For `P[j,0]` and `P[i,d]`: `P[j]`, `P[i]` and the test `d == 0`."""
    ours, theirs, tests = [], [], list[Expr]()
    for own, full in zip(read.subscripts, whole.subscripts, strict=True):
        (index,), at = nodes.variables_of(full), own.value if isinstance(own, Affine) else None
        if at is not None and not index.is_sequential:
            tests.append(
                call("==", nodes.subscript_value(full), call("+", Size(index), at) if at < 0 else at)
            )
        else:
            ours.append(own)
            theirs.append(full)
    return replace(read, subscripts=tuple(ours)), replace(whole, subscripts=tuple(theirs)), tests


def _spans(read: Access, whole: Access, tape: Tape) -> bool:
    """Whether each index runs through all of its dimension, unlike the `i` of `x[i+1] - x[i]`."""
    pairs = zip(nodes.free_indices(read), nodes.free_indices(whole), strict=True)
    return all(tape.of_index[own] == tape.of_index[full] for own, full in pairs)


def _scattering(target: Access, symbols: Sequence[str], tape: Tape) -> Access:
    """An index that is shorter than its dimension leaves elements out, as a gather may."""
    subscripts = (
        Gather(call("+", Coordinate(Affine.of(index)), 0))
        if index and tape.of_index[index] != symbol
        else own
        for own, index, symbol in zip(target.subscripts, target.plain, symbols, strict=True)
    )
    return replace(target, subscripts=tuple(subscripts))


def adjoint_of(whole: Access, terms: Sequence[Term], tape: Tape) -> str:
    """The tensor that holds the adjoint of `whole`."""
    match terms:
        case [Term(read, Access() as given, indices)] if given.subscripts == read.subscripts:
            if len(indices) == len(read.subscripts) and given.is_plain and _spans(given, whole, tape):
                return given.tensor
    value = total(whole, terms, tape)
    target = replace(whole, tensor=tape.tensor(f"d{whole.tensor}", tape.of_tensor[whole.tensor]))
    tape.assign(target, value)
    return target.tensor


def propagate(statement: Statement, adjoint: str, active: Container[str], terms: Terms, tape: Tape) -> None:
    """Add to `terms` what the `active` tensors get through `statement`, whose target has `adjoint`."""
    target, name = statement.target, statement.target.tensor
    incoming: Expr = replace(target, tensor=adjoint)
    if statement.previous is not None:
        old = tape.whole(statement.previous)
        kept: Expr = replace(old, tensor=adjoint)
        if statement.combiner is not algebra.SUM:
            incoming, old, kept = reductions.through_scatter(statement, adjoint, tape)
        terms.setdefault(old.tensor, []).append(Term(old, kept, nodes.free_indices(old)))

    def is_active(node: Expr) -> bool:
        return any(read.tensor in active for read in smooth_reads(node))

    def descend(node: Expr, adjoint: Expr, indices: tuple[Variable, ...], result: Expr) -> None:
        if isinstance(node, Access):
            terms.setdefault(node.tensor, []).append(Term(node, adjoint, indices))
        elif isinstance(node, Reduce):
            inner = reductions.into_body(node, adjoint, indices, name, tape)
            descend(node.body, inner, indices + node.indices, node.body)
        elif isinstance(node, Apply):
            for number, argument in enumerate(node.arguments):
                if elementwise.passes(node, number) and is_active(argument):
                    # Wherever a mask lets the adjoint through, it leaves the value as it is.
                    is_stored = node.operator is algebra.WHERE and isinstance(result, Access)
                    pulled = elementwise.pull_back(node, number, adjoint, result)
                    descend(argument, pulled, indices, result if is_stored else argument)

    if is_active(statement.value):
        value = elementwise.smoothed(statement.value)
        descend(value, incoming, nodes.free_indices(target), target if statement.combiner is None else value)
