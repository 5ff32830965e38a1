"""Walks a program backwards, and gives each tensor the sum of the adjoints of its reads."""

from dataclasses import replace
from itertools import groupby

from sparsec.errors import NotationError, pointing
from sparsec.frontend.extents import Extents
from sparsec.frontend.gradients.scans import through_scan
from sparsec.frontend.gradients.tape import Tape
from sparsec.frontend.gradients.terms import Term, Terms, adjoint_of, propagate, smooth_reads, total
from sparsec.ir import algebra, dtypes
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Stored
from sparsec.ir.notation.program import Program, Statement
from sparsec.ir.notation.untyped import call, cast, where
from sparsec.ir.variant import Derivative, cotangent_name, gradient_name


def differentiate(program: Program, extents: Extents, derivative: Derivative) -> tuple[Program, Extents]:
    """The program that also takes the cotangents, and assigns the gradients."""
    if not derivative.transposes:
        _check_real(program)
    tape, terms = Tape(program, extents), Terms()
    active = _active(program, {program.inputs[wanted.operand] for wanted in derivative.wrt})
    for name in derivative.results:
        whole, given = tape.whole(program.assigned[name]), cotangent_name(name)
        tape.inputs[given] = tape.tensor(f"d{name}", tape.of_tensor[whole.tensor], given)
        seed = replace(whole, tensor=tape.inputs[given])
        terms[whole.tensor] = [Term(whole, seed, nodes.free_indices(whole))]
    for step, run in groupby(reversed(program.statements), lambda statement: statement.sequence):
        statements = list(run)
        if step and not step.is_recurrent:
            if any(s.target.tensor in terms.keys() & active for s in statements):
                through_scan(statements[::-1], active, terms, tape)
            continue
        for statement in statements:
            if (name := statement.target.tensor) in terms and name in active:
                _check_differentiable(statement, program)
                own = terms[name] if statement.is_slice else terms.pop(name)  # it may have more first slices
                propagate(statement, adjoint_of(tape.whole(name), own, tape), active, terms, tape)
    for wanted in derivative.wrt:
        whole, name = tape.whole(program.inputs[wanted.operand]), gradient_name(wanted.operand)
        value = cast(total(whole, terms.get(whole.tensor, []), tape), wanted.dtype)
        tape.assigned[name] = tape.tensor(f"d{wanted.operand}", tape.of_tensor[whole.tensor], name)
        value = where(call(algebra.FILLED, value), Stored(whole)) if wanted.format.is_sparse else value
        tape.assign(replace(whole, tensor=tape.assigned[name]), value)
    return tape.finished()


def _check_differentiable(statement: Statement, program: Program) -> None:
    name, advice = statement.target.tensor, "cannot be differentiated; write its steps as a scan"
    if statement.is_recurrence:
        raise NotationError(pointing(f"a recurrence {advice}", statement.target.span))
    for loop in (loop for loop in program.loops if name in loop.exits):
        raise NotationError(pointing(f"a while loop {advice}", loop.span))


def _check_real(program: Program) -> None:
    for statement in program.statements:
        if any(node.dtype.strong in dtypes.COMPLEX for node in nodes.walk(statement.value)):
            raise NotationError(pointing("complex values cannot be differentiated", statement.target.span))


def _active(program: Program, operands: set[str]) -> set[str]:
    """The tensors that change smoothly with `operands`."""
    active = set(operands)
    sources = [
        (s.target.tensor, {s.previous, *(a.tensor for a in smooth_reads(s.value))})
        for s in program.statements
    ]
    sources += ((current, {following}) for loop in program.loops for current, following in loop.carried)
    while more := {name for name, read in sources if active & read} - active:
        active |= more
    return active
