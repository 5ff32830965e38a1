"""Walks a program backwards, and gives each tensor the sum of the adjoints of its reads."""

from dataclasses import replace
from itertools import groupby

from sparsec.errors import NotationError
from sparsec.frontend.extents import Extents
from sparsec.frontend.gradients.activity import active_tensors, check_differentiable, check_real
from sparsec.frontend.gradients.scans import through_scan
from sparsec.frontend.gradients.tape import Tape
from sparsec.frontend.gradients.terms import Term, Terms, adjoint_of, propagate, total
from sparsec.ir import algebra
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Stored
from sparsec.ir.notation.program import Program
from sparsec.ir.notation.untyped import call, cast, where
from sparsec.ir.variant import Derivative, cotangent_name, gradient_name


def differentiate(program: Program, extents: Extents, derivative: Derivative) -> tuple[Program, Extents]:
    """The program that also takes the cotangents, and assigns the gradients."""
    if not derivative.transposes:
        check_real(program)
    tape, terms = Tape(program, extents), Terms()
    active = active_tensors(program, {program.inputs[wanted.operand] for wanted in derivative.wrt})
    for name in derivative.results:
        whole, given = tape.whole(program.assigned[name]), cotangent_name(name, derivative.order)
        tape.inputs[given] = tape.tensor(f"d{whole.tensor}", tape.of_tensor[whole.tensor], given)
        seed = replace(whole, tensor=tape.inputs[given])
        terms[whole.tensor] = [Term(whole, seed, nodes.free_indices(whole))]
    for step, run in groupby(reversed(program.statements), lambda statement: statement.sequence):
        statements = list(run)
        if step and not step.is_recurrent:
            if any(s.target.tensor in terms.keys() & active for s in statements):
                if step.is_reversed:
                    raise NotationError(
                        "the gradient of a scan can be differentiated only in forward mode; "
                        "use torch.func.hessian, or jvp of grad"
                    )
                through_scan(statements[::-1], active, terms, tape)
            continue
        for statement in statements:
            if (name := statement.target.tensor) in terms and name in active:
                check_differentiable(statement, program)
                own = terms[name] if statement.is_slice else terms.pop(name)  # it may have more first slices
                propagate(statement, adjoint_of(tape.whole(name), own, tape), active, terms, tape)
    for wanted in derivative.wrt:
        whole, name = tape.whole(program.inputs[wanted.operand]), gradient_name(wanted.operand)
        value = cast(total(whole, terms.get(whole.tensor, []), tape), wanted.dtype)
        tape.assigned[name] = tape.tensor(f"d{whole.tensor}", tape.of_tensor[whole.tensor], name)
        value = where(call(algebra.FILLED, value), Stored(whole)) if wanted.format.is_sparse else value
        tape.assign(replace(whole, tensor=tape.assigned[name]), value)
    return tape.finished()
