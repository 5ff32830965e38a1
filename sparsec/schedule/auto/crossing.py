"""A sum along the rows of a large matrix and one across them take each entry from memory together.

Their two nests become one:

    for i:
      for j:
        u[i] += A[i,j] * x[j]
        v[j] += A[i,j] * z[i]
"""

from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.notation import nodes
from sparsec.ir.target import PAST_CACHES
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.steps.stages import compute_with


def share_entries(draft: Draft) -> None:
    waiting: dict[tuple[str, bool], str] = {}  # a block, by its matrix and by whether it runs along the rows
    for name in [block.name for block in draft.blocks if block.is_plain_sum and len(block.indices) == 2]:
        if (matrix := _matrix_of(theirs := Nest.of(draft, name))) is None:
            continue
        is_along = theirs.is_spatial(theirs.own[0])
        if (first := waiting.pop((matrix, not is_along), None)) is None:
            waiting[matrix, is_along] = name
            continue
        ours = Nest.of(draft, first)
        pairs = zip(ours.own, theirs.own, strict=True)
        draft.attempt(*(compute_with(ours.ref(a), theirs.ref(b)) for a, b in pairs))


def _matrix_of(nest: Nest) -> str | None:
    """The large operand whose entries a block sums into a dense vector, in two loops of its own."""
    target, loops = nest.block.target, nest.site.loops()
    is_vector = len(target.subscripts) == 1 and target.dtype.is_float and not nest.buffer.layout
    sole = nest.domain(loops[-1]).sole if is_vector and len(loops) == 2 and loops == nest.own else None
    operand = nest.draft.state.context.input(sole.path.owner) if sole else None
    if operand is None or operand.is_raw or not operand.layout.has_dense_rows:
        return None
    # Together they have no vectors, so memory must be what takes their time. Half a matrix is large enough.
    is_large = 2 * nest.draft.estimator.entries(operand.name) * operand.dtype.itemsize >= PAST_CACHES
    return operand.name if is_large and not any(map(nodes.is_costly, nodes.walk(nest.block.value))) else None


def crossed_loop(nest: Nest) -> Loop | None:
    """The loop over entries in which a block sums a row, if another one scatters there."""
    for loop in nest.site.loops()[-1:] if not nest.own and nest.block.is_plain_sum else ():
        moved = [loop.axis.moves(block.target) and bool(block.summed) for block in blocks_in(loop)]
        if sorted(moved) == [False, True] and not nest.moves_target(loop) and nest.kind(loop) == "segment":
            return loop
    return None
