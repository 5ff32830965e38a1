"""Gives a scan whose state is a sparse matrix a sparse state, of which only the latest slice is held."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Context
from sparsec.ir.blocks.tensors import Carried, Temporary
from sparsec.ir.formats import Format, Slot
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import Facts, narrowed
from sparsec.ir.notation.nodes import Access, is_stepped
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import pattern, support


def carried(statements: Sequence[Statement], number: int, context: Context) -> list[Statement] | None:
    """`statements` from `number` on, if that one starts such a state. Its step writes a new tensor."""
    start, *later = statements[number:]
    state, name = context[start.target], start.target.tensor
    steps = [
        statement for statement in statements if statement.target.tensor == name and statement is not start
    ]
    if not isinstance(state, Temporary) or len(steps) != 1 or steps[0].sequence is None:
        return None
    (dimension,) = (d for d, subscript in enumerate(steps[0].target.subscripts) if is_stepped(subscript))
    now, last = Affine.of(steps[0].sequence), state.shape[dimension] - 1
    reads = ((s, a) for s in later for a in nodes.accesses(s.value) if a.tensor == name)
    is_latest = all(a.subscripts[dimension] in ((now, now + 1) if s.sequence else (last,)) for s, a in reads)
    if (
        not is_latest
        or len(context.long_indices(start.target)) < 2
        or not _stays_sparse(start, later, context)
    ):
        return None
    others = [d for d in range(len(state.shape)) if d != dimension]
    rows = formats.compressed(others, not context.is_huge(state.shape[others[0]]))
    layout, following = (
        Format((Slot(formats.DENSE, dimension), *rows.slots)),
        numbered(f"{name}_next", context.tensors),
    )
    context.update(name, format=layout, has_gaps=True, is_state=True, step=dimension)
    context.tensors[following] = Carried(
        following, state.dtype, state.shape, layout, True, step=dimension, into=name
    )

    def redirected(access: Access) -> Access:
        if access.tensor != name or access.subscripts[dimension] != now + 1:
            return access
        subscripts = (*access.subscripts[:dimension], now, *access.subscripts[dimension + 1 :])
        return replace(access, tensor=following, subscripts=subscripts)

    changed = (
        replace(s, target=redirected(s.target), value=nodes.map_accesses(s.value, redirected)) for s in later
    )
    return [start, *changed]


def _stays_sparse(start: Statement, later: Sequence[Statement], context: Context) -> bool:
    """Whether the first slice is sparse, and a step that reads sparse slices gives sparse ones."""
    sparse = context.sparse
    for statement in (start, *later):
        name, value = statement.target.tensor, narrowed(statement.value, Facts(sparse, context.intervals))
        spanned = set(nodes.free_indices(*pattern(support(value, sparse)).atoms()))
        is_step = statement.is_slice and statement.sequence is not None
        if len(context.long_indices(statement.target) & spanned) > 1:
            sparse |= set() if is_step else {name}
        elif (is_step and name in sparse) or statement is start:
            return False
    return True
