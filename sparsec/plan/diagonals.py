"""Rewrites a reduction over a banded matrix to run along its diagonals, where nothing has to be gathered.

With `A_diagonals[d,j]` for the entry in column `j` of the diagonal `d`, and `s` for `d - n_i + 1`,
`y[i] += A[i,j] * x[j]` becomes

    y[i] += A_diagonals[d, i + s] * x[i + s] where 0 <= i + s < n_j
"""

from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.diagonals import DIAGONALS, FORMAT, Diagonals
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Stored
from sparsec.plan.components import Components

_USUAL_DIAGONALS = 8


def banded(block: Block, context: Context) -> Access | None:
    """The one sparse operand of `block`, if that is a matrix which it reduces into a dense tensor."""
    matrix, *others = {a for a in nodes.accesses(block.value) if context[a].has_gaps} or [block.target]
    tensor, target = context.inputs.get(matrix.tensor), context[block.target]
    if others or not tensor or tensor.source.component or block.monoid is None or block.init is None:
        return None
    is_matrix = matrix.is_plain and len(matrix.plain) == 2 and not tensor.is_raw
    drives = Stored(matrix) in context.support(block.value).required
    kept = [index for index in nodes.free_indices(matrix) if index in block.target.plain]
    is_dense = not target.format or target.format.is_dense
    is_simple = len(kept) == 1 and not kept[0].is_sequential and (block.target.is_plain or target.is_state)
    can_mark = tensor.layout.fills_diagonals or (matrix.dtype.is_float and not tensor.layout.pads)
    gathers = any(nodes.children(access) for access in block.accesses)
    is_stepped = any(index.is_sequential for index in nodes.free_indices(matrix))
    fits = is_matrix and drives and is_dense and is_simple and can_mark
    return matrix if fits and not gathers and not is_stepped else None


def by_diagonals(plan: Plan, name: str) -> Plan:
    block, context = plan.block(name), plan.context.copy()
    if block is None or (matrix := banded(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block that reduces along the rows or columns of one sparse operand, which is "
            "in DIA or holds floats, into a dense tensor"
        )
    operand, (row, column) = context.inputs[matrix.tensor], nodes.free_indices(matrix)
    component = _component(operand, context)
    number = context.variable(numbered("d", [index.name for index in block.indices]), component.shape[0])
    offset = Affine.of(number) - operand.shape[0] + 1
    summed, place = (
        (column, Affine.of(row) + offset) if row in block.target.plain else (row, Affine.of(column) - offset)
    )
    entry = Access(component.name, (Affine.of(number), Affine.of(column)), matrix.dtype)
    is_inside = (
        nodes.apply(algebra.GREATER_EQUAL, Coordinate(place), nodes.literal(0, INT64)),
        nodes.apply(algebra.LESS, Coordinate(place), Coordinate(context.extents[summed])),
    )
    marks = [] if operand.layout.fills_diagonals else [Apply(algebra.IS_ENTRY, (entry,), BOOL)]
    body, conditions = nodes.split_where(nodes.replaced(block.value, matrix, entry))
    value = nodes.where(body, *is_inside, *marks, *conditions)
    context.update(
        block.writes, format=context[block.target].format or formats.dense(len(block.target.plain))
    )
    return plan.replacing({block: [replace(block, value=nodes.substitute(value, {summed: place}))]}, context)


def _component(matrix: Input, context: Context) -> Input:
    """The input that holds the diagonals of `matrix`."""
    traits, marks_gaps, (rows, columns) = matrix.traits, not matrix.layout.fills_diagonals, matrix.shape
    counts = (traits.diagonals or _USUAL_DIAGONALS, traits.counts[-1]) if traits.counts else ()
    is_packed = marks_gaps or traits.prepared  # SciPy's may come in any order
    context.note(f"{matrix.name} is read diagonal by diagonal")
    return Components(matrix, Diagonals(marks_gaps), INT64, context).declare(
        DIAGONALS, matrix.dtype, (rows + columns - 1, columns), FORMAT, checked=is_packed, counts=counts
    )
