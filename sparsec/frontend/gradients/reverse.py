"""Walks a program backwards, and gives each tensor the sum of the adjoints of its reads.

An adjoint travels down a statement as an expression, so masks and sparse factors stay with it, and
the planner is free to reorder the products that arrive.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sparsec.errors import NotationError, pointing
from sparsec.frontend.extents import Extents
from sparsec.frontend.gradients import elementwise, reductions
from sparsec.frontend.gradients.tape import Tape
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Program, Reduce, Statement, Stored
from sparsec.ir.notation.untyped import call, cast, where
from sparsec.ir.variant import Derivative, cotangent_name, gradient_name


@dataclass(frozen=True, slots=True)
class _Term:
    """`adjoint` goes to `read`, for each value of `indices`."""

    read: Access
    adjoint: Expr
    indices: tuple[Variable, ...]


def differentiate(program: Program, extents: Extents, derivative: Derivative) -> tuple[Program, Extents]:
    """The program that also takes the cotangents, and assigns the gradients."""
    if not derivative.transposes:
        _check_real(program)
    tape, terms = Tape(program, extents), dict[str, list[_Term]]()
    active = _active(program, {program.inputs[wanted.operand] for wanted in derivative.wrt})
    for name in derivative.results:
        whole, given = tape.whole(program.assigned[name]), cotangent_name(name)
        tape.inputs[given] = tape.tensor(f"d{name}", tape.of_tensor[whole.tensor], given)
        seed = replace(whole, tensor=tape.inputs[given])
        terms[whole.tensor] = [_Term(whole, seed, nodes.free_indices(whole))]
    for statement in reversed(program.statements):
        name = statement.target.tensor
        if name in terms and name in active:
            for term in _through(statement, _adjoint_of(name, terms.pop(name), tape), active, tape):
                terms.setdefault(term.read.tensor, []).append(term)
    for wanted in derivative.wrt:
        whole, name = tape.whole(program.inputs[wanted.operand]), gradient_name(wanted.operand)
        total = cast(_total(whole, terms.get(whole.tensor, []), tape), wanted.dtype)
        tape.assigned[name] = tape.tensor(f"d{wanted.operand}", tape.of_tensor[whole.tensor], name)
        value = where(call(algebra.FILLED, total), Stored(whole)) if wanted.format.is_sparse else total
        tape.assign(replace(whole, tensor=tape.assigned[name]), value)
    return tape.finished()


def _check_real(program: Program) -> None:
    for statement in program.statements:
        if any(node.dtype.strong in dtypes.COMPLEX for node in nodes.walk(statement.value)):
            raise NotationError(pointing("complex values cannot be differentiated", statement.target.span))


def _smooth_reads(node: Expr) -> Iterator[Access]:
    """The reads with which `node` changes smoothly, unlike those of a subscript or a comparison."""
    if isinstance(node, Access):
        yield node
    elif isinstance(node, Apply):
        for number, argument in enumerate(node.arguments):
            yield from _smooth_reads(argument) if elementwise.passes(node, number) else ()
    elif isinstance(node, Reduce) and not node.locates and node.monoid not in (algebra.ANY, algebra.ALL):
        yield from _smooth_reads(node.body)


def _active(program: Program, operands: set[str]) -> set[str]:
    """The tensors that change smoothly with `operands`."""
    active = set(operands)
    sources = [
        (s.target.tensor, {s.previous, *(a.tensor for a in _smooth_reads(s.value))})
        for s in program.statements
    ]
    while more := {name for name, read in sources if active & read} - active:
        active |= more
    return active


def _total(whole: Access, terms: Sequence[_Term], tape: Tape) -> Expr:
    """The sum of `terms` at `whole`. What is not stored is no variable, so it gets nothing."""
    parts: list[Expr] = []
    for term in terms:
        summed = tuple(index for index in term.indices if index not in nodes.free_indices(term.read))
        value = where(term.adjoint, Stored(term.read)) if whole.subscripts else term.adjoint
        value = Reduce(algebra.SUM, summed, value, implicit=True) if summed else value
        if term.read.is_plain:
            parts.append(tape.renamed(value, nodes.free_indices(term.read), nodes.free_indices(whole)))
        else:
            scattered = tape.tensor(f"d{whole.tensor}_scatter", tape.of_tensor[whole.tensor])
            tape.assign(replace(term.read, tensor=scattered), value)
            parts.append(replace(whole, tensor=scattered))
    return reduce(lambda a, b: call("+", a, b), parts) if parts else Literal(0, WEAK_INT)


def _adjoint_of(name: str, terms: Sequence[_Term], tape: Tape) -> str:
    """The tensor that holds the adjoint of `name`."""
    first = terms[0].adjoint
    is_whole = len(terms) == 1 and len(terms[0].indices) == len(terms[0].read.subscripts)
    if (
        is_whole
        and isinstance(first, Access)
        and first.is_plain
        and first.subscripts == terms[0].read.subscripts
    ):
        return first.tensor
    whole = tape.whole(name)
    total = _total(whole, terms, tape)
    target = replace(whole, tensor=tape.tensor(f"d{name}", tape.of_tensor[name]))
    tape.assign(target, total)
    return target.tensor


def _through(statement: Statement, adjoint: str, active: set[str], tape: Tape) -> Iterator[_Term]:
    target, name = statement.target, statement.target.tensor
    if statement.is_slice or statement.sequence:
        message = "a scan cannot be differentiated; write its steps as statements, or call one step in a loop"
        raise NotationError(pointing(message, target.span))
    incoming: Expr = replace(target, tensor=adjoint)
    if statement.previous is not None:
        old = tape.whole(statement.previous)
        kept: Expr = replace(old, tensor=adjoint)
        if statement.combiner is not algebra.SUM:
            incoming, old, kept = reductions.through_scatter(statement, adjoint, tape)
        yield _Term(old, kept, nodes.free_indices(old))

    def descend(node: Expr, adjoint: Expr, indices: tuple[Variable, ...], result: Expr) -> Iterator[_Term]:
        if not any(read.tensor in active for read in _smooth_reads(node)):
            return
        if isinstance(node, Access):
            yield _Term(node, adjoint, indices)
        elif isinstance(node, Reduce):
            inner = reductions.into_body(node, adjoint, indices, name, tape)
            yield from descend(node.body, inner, indices + node.indices, node.body)
        elif isinstance(node, Apply):
            for number, argument in enumerate(node.arguments):
                is_active = any(read.tensor in active for read in _smooth_reads(argument))
                if elementwise.passes(node, number) and is_active:
                    # Wherever a mask lets the adjoint through, it leaves the value as it is.
                    is_stored = node.operator is algebra.WHERE and isinstance(result, Access)
                    pulled = elementwise.pull_back(node, number, adjoint, result)
                    yield from descend(argument, pulled, indices, result if is_stored else argument)

    result = target if statement.combiner is None else statement.value
    yield from descend(statement.value, incoming, nodes.free_indices(target), result)
