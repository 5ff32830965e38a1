"""Computes a temporary only where its readers need it.

S[i,j] += Q[i,k] * K[j,k]                           S[i,j] += Q[i,k] * K[j,k] where stored(A[i,j])
m[i] max= S[i,j] where stored(A[i,j])      ->       m[i] max= S[i,j] where stored(A[i,j])
z[i] += A[i,j] * S[i,j]                             z[i] += A[i,j] * S[i,j]
"""

from collections.abc import Container
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr
from sparsec.ir.notation.support import EVERYWHERE, Support, any_of, masked, pattern
from sparsec.plan.conversions import redirect


def restrict(plan: Plan, name: str) -> Plan:
    writer, context = plan.block(name), plan.context.copy()
    if writer is None or (wanted := demand(writer, plan)).always:
        raise ScheduleError(f"{name} is not a temporary that is read only on patterns that are known before")
    has_terms = all(context.extents[index].value for index in writer.summed)
    is_everywhere = has_terms and context.support(writer.value).always
    has_zeros = not (context.tensors[name].has_gaps or is_everywhere)  # which were stored, and would now go
    context.update(name, has_gaps=True, format=None)
    changes = {
        reader: [redirect(reader, lambda read: read.tensor == name, name, keep_zeros=has_zeros)]
        for reader in plan.blocks
        if reader.reads_of(name)
    }
    follower, changes[writer] = plan.blocks[_latest_place(writer, plan)], []
    restricted = replace(writer, value=masked(writer.value, wanted), init=writer.identity)
    changes[follower] = [restricted, *changes.get(follower, [follower])]
    return plan.replacing(changes, context)


def _latest_place(writer: Block, plan: Plan) -> int:
    """The number of the block that it has to precede. Its masks may be computed up to there."""
    if plan.context.loops or any(block.sequences for block in plan.blocks):
        return plan.blocks.index(writer) + 1
    return next(number for number, block in enumerate(plan.blocks) if block.reads_of(writer.writes))


def demand(writer: Block, plan: Plan) -> Support:
    """A pattern over the indices of its target, outside which no block uses what `writer` computes."""
    context, name, tensor = plan.context, writer.writes, plan.context[writer.target]
    is_free = type(tensor) is Temporary and not (tensor.is_pinned or tensor.is_guarded or tensor.rows)
    is_whole = writer.target.is_plain and (writer.monoid is None or writer.is_plain_sum)
    if not (is_free and is_whole) or tensor.has_sparse_format or writer.sequences or name in context.flags:
        return EVERYWHERE
    reads = [(block, read) for block in plan.blocks for read in block.reads_of(name)]
    if not reads or any(name in other.needs for other in context.tensors.values()):
        return EVERYWHERE
    # A mask that a pass of a loop changes would drag the temporary into that loop.
    place = 0 if context.loops else _latest_place(writer, plan)
    earlier, later = ({block.writes for block in part} for part in (plan.blocks[:place], plan.blocks[place:]))
    known = (context.inputs.keys() | earlier) - later - {name}
    return any_of(_needed(read, block, writer.target, known, context) for block, read in reads)


def _needed(read: Access, block: Block, target: Access, known: Container[str], context: Context) -> Support:
    """Where `block` uses `read`, in the indices of `target`."""
    elsewhere = nodes.accesses(block.target, *block.expressions[2:])
    if not (read.is_plain and context.spans(read)) or read in elsewhere or block.sequences:
        return EVERYWHERE

    def is_known(atom: Expr) -> bool:
        is_within = set(nodes.free_indices(atom)) <= set(read.variables)
        return is_within and all(access.tensor in known for access in nodes.accesses(atom))

    present = pattern(context.support(block.value).keep(is_known))
    renaming = nodes.renaming(read.variables, target.variables)
    return present.map(lambda atom: nodes.substitute(atom, renaming))
