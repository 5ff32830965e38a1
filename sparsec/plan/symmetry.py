"""Rewrites a sum along the rows of a matrix to read each pair of mirrored entries once.

That halves what a symmetric matrix takes from memory. `y[i] += A[i,j] * x[j]` becomes

    y_below[i] += A_pairs[i,j] * x[j] where i < n_j
    y_above[j] += A_pairs[i,j] * x[i] where i < n_j
    y_rest[i] += A_rest[i,j] * x[j]
    y[i] = y_below[i] + y_rest[i] + (y_above[i] where i < n_j)
"""

from dataclasses import replace
from functools import reduce

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.symmetric import PAIRS, REST, Symmetric
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input, operand_behind
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr
from sparsec.plan.components import Components
from sparsec.plan.slices import sliceable


def mirrorable(block: Block, context: Context) -> tuple[Access, int] | None:
    """The matrix whose rows `block` sums into a vector, and the dimension that numbers those."""
    is_vector = len(block.indices) == 2 and block.target.is_plain and not block.sequences
    return sliceable(block, context) if block.monoid is algebra.SUM and is_vector else None


def by_symmetry(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (found := mirrorable(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block outside scans that sums the rows of one sparse matrix operand of floats "
            "into a dense vector, and uses its indices only as whole subscripts, with no window"
        )
    (matrix, dimension), target = found, context[block.target]
    components = _components(context.inputs[str(operand_behind(context[matrix]))], dimension, context)
    row, column = (matrix.variables[d] for d in (dimension, 1 - dimension))
    context.update(target.name, format=target.format or formats.dense(1))
    # A matrix need not be square. This holds at every pair, and keeps a row's other reads in bounds.
    is_inside = nodes.apply(algebra.LESS, Coordinate(Affine.of(row)), Coordinate(context.extents[column]))

    def part(role: str, component: str, kept: Variable, other: Variable) -> Block:
        entry = nodes.access_of(components[component].name, (row, column), matrix.dtype)
        turned = block.substitute(nodes.renaming([row, column], [kept, other]))
        read = nodes.substitute_access(matrix, nodes.renaming([row, column], [kept, other]))
        value = nodes.where(nodes.replaced(turned.value, read, entry), *[is_inside] * (component == PAIRS))
        total = context.temporary(f"{name}_{role}", [kept], target.dtype, target.has_gaps)
        context.update(total.tensor, format=formats.dense(1))
        return replace(block, name=total.tensor, target=total, value=value, init=block.identity, inside=None)

    below, above = part("below", PAIRS, row, column), part("above", PAIRS, column, row)
    rest = replace(part(REST, REST, row, column), init=block.init, inside=name)
    mirrored = nodes.where(nodes.substitute(above.target, nodes.renaming([column], [row])), is_inside)
    terms: list[Expr] = [below.target, rest.target, mirrored]
    total = reduce(lambda a, b: Apply(algebra.ADD, (a, b), target.dtype), terms)
    parts = [own.substitute(context.twins([row, column])) for own in (below, above, rest)]
    return plan.replacing(
        {block: [*parts, replace(block, value=total, monoid=None, init=block.identity)]}, context
    )


def _components(matrix: Input, dimension: int, context: Context) -> dict[str, Input]:
    """The inputs that hold `matrix`. Estimates take it to be symmetric, and to have a diagonal."""
    declare = Components(matrix, Symmetric(dimension), matrix.index_type, context).declare
    shape, known = matrix.shape[::-1] if dimension else matrix.shape, matrix.traits.counts
    counts = {PAIRS: (known[0], known[-1] // 2), REST: (known[0], known[0])} if known else {}
    context.note(f"{matrix.name} has its mirrored entries stored once, ahead of the kernel")
    return {
        own: declare(own, matrix.dtype, shape, formats.CSR, counts=counts.get(own, ()))
        for own in (PAIRS, REST)
    }
