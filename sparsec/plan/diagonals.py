"""Rewrites a block that reads a banded matrix to run along its diagonals, where nothing has to be gathered.

With `A_diagonals[d,j]` for the entry in column `j` of the diagonal `d`, and `s` for `d - n_i + 1`,
`y[i] += A[i,j] * x[j]` becomes

    y[i] += A_diagonals[d, i + s] * x[i + s] where 0 <= i + s < n_j

Where only the main diagonal matters, it is read as the vector `A_diagonals[n_i - 1, i]`.
"""

from dataclasses import replace

from sparsec import limits
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.diagonals import DIAGONALS, FORMAT, Diagonals
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input, Pinned
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Stored
from sparsec.plan.components import Components, patterned_reads

_USUAL_DIAGONALS = 8


def banded(block: Block, context: Context) -> Access | None:
    """The one sparse operand of `block`, if it reduces that into a dense tensor, or maps a DIA to rows."""
    matrix, *others = patterned_reads(block, context) or [block.target]
    tensor, target = context.input(matrix.tensor), context[block.target]
    if others or not tensor or tensor.source.component or block.init is None:
        return None
    is_matrix = matrix.is_plain and len(matrix.plain) == 2 and not tensor.is_raw
    drives = Stored(matrix) in context.support(block.value).required
    if block.monoid is None:
        is_alike = block.target.plain == matrix.plain and not isinstance(target, Pinned)
        # Along a row, the diagonals yield the columns in order, so the entries can be appended.
        layout = target.format or formats.dense(2)
        takes_rows = layout.dimensions == (0, 1) and layout.has_dense_rows
        is_simple = is_alike and tensor.layout.fills_diagonals and takes_rows
    else:
        kept = [index for index in nodes.free_indices(matrix) if index in block.target.plain]
        is_dense = not target.format or target.format.is_dense
        is_simple = is_dense and len(kept) < 2 and (block.target.is_plain or target.is_state)
    can_mark = tensor.layout.fills_diagonals or (matrix.dtype.is_float and not tensor.layout.pads)
    gathers = any(nodes.children(access) for access in block.accesses)
    is_stepped = any(index.is_sequential for index in nodes.free_indices(matrix))
    fits = is_matrix and drives and is_simple and can_mark
    return matrix if fits and not gathers and not is_stepped else None


def by_diagonals(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (matrix := banded(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block that reduces one sparse operand, which is in DIA or holds floats, into a "
            "dense tensor; nor one that maps the entries of a DIA to CSR"
        )
    operand, (row, column) = context.inputs[matrix.tensor], nodes.free_indices(matrix)
    component = _component(operand, context)
    number = context.variable(numbered("d", [index.name for index in block.indices]), component.shape[0])
    offset = Affine.of(number) - operand.shape[0] + 1
    layout = context[block.target].format or formats.dense(len(block.target.plain))
    is_by_rows = row in block.target.plain
    summed, place = (column, Affine.of(row) + offset) if is_by_rows else (row, Affine.of(column) - offset)
    entry = Access(component.name, (Affine.of(number), Affine.of(column)), matrix.dtype)
    is_inside = (
        nodes.apply(algebra.GREATER_EQUAL, Coordinate(place), nodes.literal(0, INT64)),
        nodes.apply(algebra.LESS, Coordinate(place), Coordinate(context.extents[summed])),
    )
    marks = [] if operand.layout.fills_diagonals else [Apply(algebra.IS_ENTRY, (entry,), BOOL)]
    body, conditions = nodes.split_where(nodes.replaced(block.value, matrix, entry))
    value = nodes.where(body, *is_inside, *marks, *conditions)
    context.update(block.writes, format=layout, rows=context[block.target].rows or int(layout.is_sparse))
    along = replace(block, value=value).substitute({summed: place})
    return plan.replacing({block: [replace(along, value=_cancelled(along.value))]}, context)


def _cancelled(node: Expr) -> Expr:
    """Without an index that both sides of a comparison or a difference have: `j < i` only picks diagonals."""
    if isinstance(node, Apply) and node.operator in (*algebra.COMPARISONS, algebra.SUBTRACT):
        left, right = map(nodes.as_affine, node.arguments)
        if left and right and _share_index(left, right):
            gap, zero = Coordinate(left - right), nodes.literal(0, INT64)
            return gap if node.operator is algebra.SUBTRACT else nodes.apply(node.operator, gap, zero)
    return node if isinstance(node, Access) else nodes.map_children(node, _cancelled)


def _share_index(left: Affine, right: Affine) -> bool:
    """Whether one drops out of their difference, which is sure not to overflow."""
    gap = left - right
    is_small = all(abs(number) <= limits.CONSTANT for number in (gap.constant, *(n for _, n in gap.terms)))
    return is_small and {*gap.variables} < {*left.variables, *right.variables}


def on_main_diagonal(block: Block, context: Context) -> Access | None:
    """A read of a DIA operand that is on its main diagonal, or is summed over where it has no other."""
    required = context.support(block.value).required
    for access in nodes.accesses(block.value):
        tensor, indices = context.input(access.tensor), [i for i in access.plain if i]
        if not tensor or not tensor.layout.fills_diagonals or len(indices) != 2:
            continue
        is_summed = Stored(access) in required and any(index in block.summed for index in indices)
        is_factor = tensor.traits.is_diagonal and is_summed and context.spans(access)
        if (is_factor or not access.is_plain) and not any(index.is_sequential for index in indices):
            return access
    return None


def main_diagonal(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (matrix := on_main_diagonal(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block that reads a DIA operand as A[i,i], or that sums over a factor A[i,j] "
            "which is square and stores only its main diagonal"
        )
    operand, read = context.inputs[matrix.tensor], matrix
    kept, *summed = sorted(nodes.free_indices(matrix), key=block.summed.__contains__)
    local = block.substitute({index: Affine.of(kept) for index in summed})
    if summed:
        read = replace(matrix, subscripts=(Affine.of(kept),) * 2)
        # Both span a square. But only by the summed extent does a loop know that it sees whole segments.
        context.extents[kept] = context.extents[summed[0]]
    entry = Access(_component(operand, context).name, (operand.shape[0] - 1, Affine.of(kept)), matrix.dtype)

    filled = _as_filled(local, read, entry) if operand.traits.is_diagonal else None
    # A count of the entries mentions their index nowhere else, and still needs its loop.
    if filled and kept in filled.indices:
        local = filled
    else:
        local = replace(local, value=nodes.replaced(local.value, read, entry))
    is_single = local.is_plain_sum and not local.summed and block.summed
    return plan.replacing({block: [replace(local, monoid=None) if is_single else local]}, context)


def _as_filled(block: Block, read: Access, entry: Access) -> Block:
    """With `entry` for `read`, which is known to be stored everywhere."""

    def change(node: Expr) -> Expr:
        if node in (read, nodes.apply(algebra.FILLED, read)):
            return nodes.apply(algebra.FILLED, entry)
        return nodes.literal(True, BOOL) if node == Stored(read) else nodes.map_children(node, change)

    return replace(block, value=change(block.value))


def _component(matrix: Input, context: Context) -> Input:
    """The input that holds the diagonals of `matrix`."""
    traits, marks_gaps, (rows, columns) = matrix.traits, not matrix.layout.fills_diagonals, matrix.shape
    counts = (traits.diagonals or _USUAL_DIAGONALS, traits.counts[-1]) if traits.counts else ()
    is_packed = marks_gaps or traits.prepared  # SciPy's may come in any order
    context.note(f"{matrix.name} is read diagonal by diagonal")
    return Components(matrix, Diagonals(marks_gaps), INT64, context).declare(
        DIAGONALS, matrix.dtype, (rows + columns - 1, columns), FORMAT, checked=is_packed, counts=counts
    )
