"""Decomposes a matrix into sliced ELL, so that a reduction along its rows runs across them in lanes.

Short rows leave vectors empty and end in a mispredicted branch each. Side by side, they do neither.
"""

from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.slicing import Slicing, Steps
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import label, numbered
from sparsec.ir.blocks.plan import Block, Context, Pattern, Plan, Tensor
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Known, Stored, Subscript


def sliceable(block: Block, context: Context) -> tuple[Access, int] | None:
    """The matrix along whose rows alone `block` reduces, and the dimension that numbers those."""
    sparse = {a for a in nodes.accesses(block.value) if context.tensors[a.tensor].partial}
    if len(sparse) != 1 or block.monoid is None or block.init is None:
        return None
    (access,), target = sparse, context.tensors[block.target.tensor]
    indices = [index for index in block.indices if index != block.scan]
    kept = [index for index in indices if index in nodes.free_indices(block.target)]
    fits = (
        (context.tensors[access.tensor].role == "input") != bool(context.tensors[access.tensor].source)
        and Stored(access) in context.support(block.value).required
        and access.is_plain
        and access.dtype in dtypes.FLOATS
        and len(access.plain) == 2
        and set(access.plain) == set(indices)
        and len(kept) == 1
        and (block.target.is_plain or target.is_state)
        and (target.format is None or target.format.is_dense)
        # Two partial results are combined, and only a sum takes an absent one as its identity.
        and (block.monoid == algebra.SUM or not target.partial)
        and not any(isinstance(s, Gather) for a in nodes.accesses(*block.expressions) for s in a.subscripts)
        and all(nodes.takes_gather(e, index) for e in block.expressions for index in indices)
    )
    return (access, access.plain.index(kept[0])) if fits else None


def slice_rows(plan: Plan, name: str, height: int) -> Plan:
    """`y[i] += A[i,j] * x[j]` becomes `y_sliced[p] += A_sliced[p,k] * x[A_sliced_columns[p,k]]`, the same
    for `y_ragged` where that is no padding, and then `y[A_rows[p]] = y_sliced[p] + y_ragged[p]`.
    """
    block, context = next((b for b in plan.blocks if b.name == name), None), plan.context.copy()
    found = sliceable(block, context) if block else None
    if block is None or block.monoid is None or found is None:
        raise ScheduleError(
            f"{name} is not a block that reduces along the rows of one sparse operand of floats into a "
            "dense vector, with plain subscripts"
        )
    matrix, dimension = found
    slicing = _declared(
        context.tensors[context.tensors[matrix.tensor].source or matrix.tensor], dimension, height, context
    )
    row, column = (str(matrix.plain[d]) for d in (dimension, 1 - dimension))
    place = context.variable(f"{label(row)}_place", context.extents[row])
    target = context.tensors[block.target.tensor]
    context.update(target.name, format=target.format or formats.dense(len(target.shape)))

    def read(tensor: str, *indices: str) -> Access:
        return nodes.access_of(tensor, indices, context.tensors[tensor].dtype)

    def picked(index: str, coordinates: Access, known: Known) -> dict[str, Subscript]:
        return {index: Gather(nodes.cast(coordinates, "int64"), context.extents[index], known)}

    rows = picked(row, read(slicing.rows, place), "permutation")

    def reduction(role: str, steps: Steps, start: Block) -> Block:
        rank = context.variable(f"{label(column)}_rank", context.extents[column])
        entry = read(steps.values, place, rank)

        def sliced(node: Expr) -> Expr:
            return entry if node == matrix else nodes.map_children(node, sliced)

        masks = [Apply(algebra.IS_ENTRY, (entry,), "bool")] if steps == slicing.ragged else []
        indices = [*filter(None, [start.scan]), place]
        lanes = context.temporary(f"{name}_{role}", indices, target.dtype, target.partial)
        context.update(lanes.tensor, format=formats.dense(len(indices)))
        return replace(
            start,
            name=lanes.tensor,
            target=lanes,
            value=nodes.where(sliced(start.value), *masks),
            inside=name,
        ).substitute(rows | picked(column, read(steps.columns, place, rank), "in range"))

    whole = reduction("sliced", slicing.whole, block)
    ragged = reduction("ragged", slicing.ragged, replace(block, init=block.identity))
    both = Apply(block.monoid.operator, (whole.target, ragged.target), target.dtype)
    store = replace(block.substitute(rows), value=both, monoid=None, init=block.identity)
    blocks = (*(part.substitute(context.twins([place])) for part in (whole, ragged)), store)
    return Plan(context, tuple(new for old in plan.blocks for new in (blocks if old is block else [old])))


def _declared(matrix: Tensor, dimension: int, height: int, context: Context) -> Slicing:
    """Blocks that slice one matrix alike share its slices."""
    for known in context.slicings:
        if (known.source, known.dimension, known.height) == (matrix.name, dimension, height):
            return known

    def named(role: str) -> str:
        return numbered(f"{matrix.name}_{role}", context.tensors)

    parts = [Steps(named(role), named(f"{role}_columns")) for role in ("sliced", "ragged")]
    types = matrix.coordinate_type(dimension), matrix.coordinate_type(1 - dimension)
    slicing = Slicing(matrix.name, dimension, height, *types, parts[0], parts[1], named("rows"))
    shape = (matrix.shape[dimension], matrix.shape[1 - dimension])
    common = Tensor(
        "",
        matrix.index_type,
        shape[:1],
        "input",
        slicing.row_format,
        index_type=matrix.index_type,
        source=matrix.name,
    )
    values = replace(common, dtype=matrix.dtype, shape=shape, format=slicing.entry_format, partial=True)
    declared = {slicing.rows: replace(common, dtype=slicing.row_type)}
    for steps in parts:
        declared[steps.values] = values
        declared[steps.columns] = replace(values, dtype=slicing.column_type, pattern=Pattern(steps.values, 3))
    context.tensors |= {name: replace(tensor, name=name) for name, tensor in declared.items()}
    context.slicings += (slicing,)
    context.conversions += (
        f"{matrix.name} is sorted by length and sliced, {height} rows at a time, ahead of the kernel",
    )
    return slicing
