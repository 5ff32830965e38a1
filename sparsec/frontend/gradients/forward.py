"""Forward-mode differentiation: each statement is followed by one that gives its tangent.

    y[i] = exp(sum(j, A[i,j] * x[j]))    ->    dy[i] = sum(j, 1 * y[i] * A[i,j] * dx[j])

It has no rules of its own. The adjoint that a read gets from a 1 is its partial derivative, so both modes
make the same choices at kinks, and keep out the same NaNs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

from sparsec.frontend.extents import Extents
from sparsec.frontend.gradients import elementwise, reductions
from sparsec.frontend.gradients.activity import active_tensors, check_differentiable, check_real
from sparsec.frontend.gradients.tape import Tape
from sparsec.frontend.gradients.terms import smooth_reads
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import WEAK_INT, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce, Stored
from sparsec.ir.notation.program import Program, Statement
from sparsec.ir.notation.untyped import call, cast, scaled, where
from sparsec.ir.variant import Tangent, change_name, tangent_name

_ZERO = Literal(0, WEAK_INT)


def push_forward(program: Program, extents: Extents, tangent: Tangent) -> tuple[Program, Extents]:
    """The program that also takes the tangents of operands, and assigns the changes of results."""
    check_real(program)
    tape = Tape(replace(program, statements=()), extents)
    operands = {program.inputs[name]: tangent_name(name, tangent.order) for name in tangent.operands}
    results = {program.assigned[wanted.operand] for wanted in tangent.results}
    active = active_tensors(program, set(operands)) & active_tensors(program, results, backwards=True)
    tangents = {}
    for tensor, given in operands.items():
        tangents[tensor] = tape.inputs[given] = tape.tensor(f"d{tensor}", tape.of_tensor[tensor], given)
    for tensor in (statement.target.tensor for statement in program.statements):
        if tensor in active and tensor not in tangents:
            tangents[tensor] = tape.tensor(f"d{tensor}", tape.of_tensor[tensor])
    one = nodes.literal(1, dtypes.promote(*(DType(wanted.dtype) for wanted in tangent.results)))
    for statement in program.statements:
        tape.statements.append(statement)
        if statement.target.tensor in active:
            check_differentiable(statement, program)
            tape.step = statement.sequence
            _follow(statement, one, tangents, tape)
    tape.step = None
    for wanted in tangent.results:
        whole, name = tape.whole(program.assigned[wanted.operand]), change_name(wanted.operand)
        value = replace(whole, tensor=tangents[whole.tensor]) if whole.tensor in active else _ZERO
        tape.assigned[name] = tape.tensor(f"d{whole.tensor}", tape.of_tensor[whole.tensor], name)
        tape.assign(replace(whole, tensor=tape.assigned[name]), cast(value, wanted.dtype))
    return tape.finished()


def _follow(statement: Statement, one: Literal, tangents: Mapping[str, str], tape: Tape) -> None:
    """Assign the tangent of what `statement` assigns."""
    target, name = statement.target, statement.target.tensor
    weight: Expr = one
    previous = tangents.get(statement.previous or "")
    if statement.previous is not None and statement.combiner is not algebra.SUM:
        whole = tape.whole(name)
        ones = tape.store(f"{name}_ones", where(one, Stored(whole)), nodes.free_indices(whole))
        weight, old, kept = reductions.through_scatter(statement, ones.tensor, tape)
        if previous is not None:
            share = where(scaled(kept, "*", replace(old, tensor=previous)), Stored(old))
            previous = tape.store(f"d{name}_kept", share, nodes.free_indices(old)).tensor
    own = nodes.free_indices(target)

    def moves(node: Expr) -> bool:
        return any(read.tensor in tangents for read in smooth_reads(node))

    def parts(node: Expr, weight: Expr, indices: tuple[Variable, ...], result: Expr) -> Iterator[Expr]:
        if isinstance(node, Access):
            part = scaled(weight, "*", replace(node, tensor=tangents[node.tensor]))
            part = where(part, Stored(node)) if node.subscripts else part
            summed = indices[len(own) :]
            yield Reduce(algebra.SUM, summed, part, implicit=True) if summed else part
        elif isinstance(node, Reduce):
            inner = reductions.into_body(node, weight, indices, name, tape)
            yield from parts(node.body, inner, indices + node.indices, node.body)
        elif isinstance(node, Apply):
            is_stored = node.operator is algebra.WHERE and isinstance(result, Access)
            for number, argument in enumerate(node.arguments):
                if elementwise.passes(node, number) and moves(argument):
                    pulled = elementwise.pull_back(node, number, weight, result)
                    yield from parts(argument, pulled, indices, result if is_stored else argument)

    is_whole = statement.combiner is None and not statement.is_slice
    found = parts(statement.value, weight, own, target if is_whole else statement.value)
    value = reduce(partial(call, "+"), found) if moves(statement.value) else replace(one, value=0.0)
    tape.assign(replace(target, tensor=tangents[name]), value, is_slice=statement.is_slice)
    tape.statements[-1] = replace(tape.statements[-1], previous=previous)
