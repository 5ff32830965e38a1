"""Rewrites a reduction along the rows of a matrix to read it as sliced ELL, with a row in each lane.

Short rows leave vectors empty and end in a mispredicted branch each. Side by side, they do neither.
`y[i] += A[i,j] * x[j]` becomes

    y_sliced[p] += A_sliced[p,k] * x[A_sliced_columns[p,k]]
    y_ragged[p] += A_ragged[p,k] * x[A_ragged_columns[p,k]] where is_entry(A_ragged[p,k])
    y[A_rows[p]] = y_sliced[p] + y_ragged[p]

Rows that are too long for a slice may stay compressed, in a third part: `y_hubs[p] += A_hubs[p,j] * x[j]`.
"""

from dataclasses import replace
from functools import reduce

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.sliced import COLUMNS, HUBS, RAGGED, ROWS, WHOLE, SlicedEll
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input, operand_behind
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Known, Stored, Subscript
from sparsec.plan.components import Components, patterned_reads


def sliceable(block: Block, context: Context) -> tuple[Access, int] | None:
    """The matrix along whose rows `block` reduces, and the dimension that numbers those."""
    sparse = patterned_reads(block, context)
    if len(sparse) != 1 or block.monoid is None or block.init is None:
        return None
    (access,), target, indices = sparse, context.tensors[block.writes], block.own_indices
    matrix, kept = (
        context[access],
        [index for index in access.plain if index in nodes.free_indices(block.target)],
    )
    is_operand = operand_behind(matrix) and not (isinstance(matrix, Input) and matrix.source.component)
    is_matrix = access.is_plain and len(access.plain) == 2 and context.spans(access) and access.dtype.is_float
    drives = Stored(access) in context.support(block.value).required and set(access.plain) <= set(indices)
    is_by_rows = len(kept) == 1 and (block.target.is_plain or target.is_state)
    # Two partial results are combined, and only a sum takes an absent one as its identity.
    is_dense = (not target.format or target.format.is_dense) and (
        block.monoid is algebra.SUM or not target.has_gaps
    )
    gathers = any(isinstance(s, Gather) for a in block.accesses for s in a.subscripts)
    can_gather = all(nodes.takes_gather(e, index) for e in block.expressions for index in indices)
    fits = is_operand and is_matrix and drives and is_by_rows and is_dense and can_gather and not gathers
    return (access, access.plain.index(kept[0])) if fits else None


def slice_rows(plan: Plan, name: str, height: int, longest: int | None) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if block.monoid is None or (found := sliceable(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block that reduces along the rows of one sparse matrix operand of floats "
            "into a dense tensor, and uses its indices only as whole subscripts, with no window"
        )
    matrix, dimension = found
    operand = context.inputs[str(operand_behind(context[matrix]))]
    components = _components(operand, dimension, height, longest, context)
    row, column = (nodes.free_indices(matrix)[d] for d in (dimension, 1 - dimension))
    place = context.variable(f"{row}_place", context.extents[row])
    target = context.tensors[block.writes]
    others = [index for index in block.own_indices if index not in (row, column)]
    beside = [index for index in others if index in nodes.free_indices(block.target)]
    context.update(target.name, format=target.format or formats.dense(len(target.shape)))

    def read(component: str, *indices: Variable) -> Access:
        return nodes.access_of(components[component].name, indices, components[component].dtype)

    def picked(index: Variable, coordinates: Access, known: Known) -> dict[Variable, Subscript]:
        return {index: Gather(nodes.cast(coordinates, INT64), context.extents[index], known)}

    def reduction(component: str, start: Block) -> Block:
        rank = context.variable(
            column.name if component == HUBS else f"{column}_rank", context.extents[column]
        )
        entry, indices = read(component, place, rank), [*filter(None, [start.sequence]), place, *beside]
        masks = [Apply(algebra.IS_ENTRY, (entry,), BOOL)] if component == RAGGED else []
        lanes = context.temporary(f"{name}_{component}", indices, target.dtype, target.has_gaps)
        context.update(lanes.tensor, format=formats.dense(len(indices)))
        value = nodes.where(nodes.replaced(start.value, matrix, entry), *masks)
        partial = replace(start, name=lanes.tensor, target=lanes, value=value, inside=name)
        if component == HUBS:
            return replace(partial, inside=None).substitute(rows | nodes.renaming([column], [rank]))
        return partial.substitute(rows | picked(column, read(COLUMNS[component], place, rank), "in range"))

    rows = picked(row, read(ROWS, place), "permutation")
    rest = replace(block, init=block.identity)
    parts = [reduction(WHOLE, block), *(reduction(own, rest) for own in (RAGGED, HUBS) if own in components)]
    operator = block.monoid.operator
    total = reduce(
        lambda a, b: Apply(operator, (a, b), target.dtype), list[Expr](part.target for part in parts)
    )
    store = replace(block.substitute(rows), value=total, monoid=None, init=block.identity)
    # The hubs have a nest of their own, which has to end before the one over the slices.
    parts = [part.substitute(context.twins([place, *others])) for part in (*parts[2:], *parts[:2])]
    return plan.replacing({block: [*parts, store]}, context)


def _components(
    matrix: Input, dimension: int, height: int, longest: int | None, context: Context
) -> dict[str, Input]:
    """The inputs that hold `matrix` as sliced ELL."""
    row_type, column_type = matrix.coordinate_type(dimension), matrix.coordinate_type(1 - dimension)
    layout = SlicedEll(dimension, height, row_type, column_type, longest)
    shape = matrix.shape[::-1] if dimension else matrix.shape
    declare = Components(matrix, layout, matrix.index_type, context).declare
    made = {ROWS: declare(ROWS, row_type, shape[:1], layout.row_format)}
    for values, columns in COLUMNS.items():
        made[values] = declare(values, matrix.dtype, shape, layout.entry_format)
        made[columns] = declare(columns, column_type, shape, layout.entry_format, made[values])
    if longest is not None:
        made[HUBS] = declare(HUBS, matrix.dtype, shape, formats.csf(2))
    context.note(
        f"{matrix.name} is sorted by length and sliced, {height} rows at a time, ahead of the kernel"
    )
    return made
