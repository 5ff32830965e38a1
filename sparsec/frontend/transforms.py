"""Rewrites a program into its derivative, or into the program of a batch. Each gives a program again."""

from sparsec.frontend.batching import batched
from sparsec.frontend.extents import Extents
from sparsec.frontend.gradients.forward import push_forward
from sparsec.frontend.gradients.reverse import differentiate
from sparsec.ir.notation.program import Program
from sparsec.ir.variant import Derivative, Tangent, Transform


def transformed(program: Program, extents: Extents, transform: Transform) -> tuple[Program, Extents]:
    if isinstance(transform, Derivative):
        return differentiate(program, extents, transform)
    if isinstance(transform, Tangent):
        return push_forward(program, extents, transform)
    return batched(program, extents, transform.operands)
