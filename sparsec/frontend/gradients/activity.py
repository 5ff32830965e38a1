"""The part of a program that a derivative passes through, and the forms that it cannot pass."""

from sparsec.errors import NotationError, pointing
from sparsec.frontend.gradients.terms import smooth_reads
from sparsec.ir import dtypes
from sparsec.ir.notation import nodes
from sparsec.ir.notation.program import Program, Statement


def active_tensors(program: Program, tensors: set[str], backwards: bool = False) -> set[str]:
    """The tensors that change smoothly with `tensors`; or `backwards`, those with which they do."""
    edges = [(read.tensor, s.target.tensor) for s in program.statements for read in smooth_reads(s.value)]
    edges += ((s.previous, s.target.tensor) for s in program.statements if s.previous)
    edges += ((following, current) for loop in program.loops for current, following in loop.carried)
    edges = [(to, start) for start, to in edges] if backwards else edges
    active = set(tensors)
    while more := {to for start, to in edges if start in active} - active:
        active |= more
    return active


def check_differentiable(statement: Statement, program: Program) -> None:
    name, advice = statement.target.tensor, "cannot be differentiated; write its steps as a scan"
    if statement.is_recurrence:
        raise NotationError(pointing(f"a recurrence {advice}", statement.target.span))
    for loop in (loop for loop in program.loops if name in (*loop.exits, *loop.tensors)):
        raise NotationError(pointing(f"a while loop {advice}", loop.span))


def check_real(program: Program) -> None:
    for statement in program.statements:
        if any(node.dtype.strong in dtypes.COMPLEX for node in nodes.walk(statement.value)):
            raise NotationError(pointing("complex values cannot be differentiated", statement.target.span))
