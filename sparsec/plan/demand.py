"""Computes a temporary only where its readers need it.

S[i,j] += Q[i,k] * K[j,k]                           S[i,j] += Q[i,k] * K[j,k] where stored(A[i,j])
m[i] max= S[i,j] where stored(A[i,j])      ->       m[i] max= S[i,j] where stored(A[i,j])
z[i] += A[i,j] * S[i,j]                             z[i] += A[i,j] * S[i,j]

One that is read at the ends of paths, as in `A[i,j] * A[j,k] * f(S[i,k])`, gets an element for each path.
"""

from collections.abc import Container
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr
from sparsec.ir.notation.support import EVERYWHERE, Support, all_of, any_of, masked, pattern
from sparsec.plan.conversions import redirect
from sparsec.plan.reductions import with_fills


def restrict(plan: Plan, name: str) -> Plan:
    writer, context = plan.block(name), plan.context.copy()
    if writer is None or (wanted := demand(writer, plan)).always:
        raise ScheduleError(f"{name} is not a temporary that is read only on patterns that are known before")
    has_terms = all(context.extents[index].value for index in writer.summed)
    is_everywhere = has_terms and context.support(writer.value).always
    # Where a dense one has no term, it stores its identity, which would now go.
    is_filled = not (context.tensors[name].has_gaps or is_everywhere)
    fills = {name: writer.identity} if is_filled and not nodes.is_zero(writer.identity) else {}
    between = [index for index in nodes.free_indices(*wanted.atoms()) if index not in writer.indices]
    shape = (*context.tensors[name].shape, *(context.extents[index] for index in between))
    context.update(name, has_gaps=True, format=None, shape=shape)

    def lengthened(access: Access) -> Access:
        more = map(Affine.of, between if access.tensor == name else ())
        return replace(access, subscripts=(*access.subscripts, *more))

    def reading(block: Block) -> Block:
        block = redirect(block, lambda read: read.tensor == name, name, keep_zeros=is_filled)
        return replace(block, value=nodes.map_accesses(with_fills(block.value, fills), lengthened))

    changes = {reader: [reading(reader)] for reader in plan.blocks if reader.reads_of(name)}
    follower, changes[writer] = plan.blocks[_latest_place(writer, plan)], []
    restricted = replace(
        writer, target=lengthened(writer.target), value=masked(writer.value, wanted), init=writer.identity
    )
    taken = [index.name for index in writer.indices]
    own = [context.distinct(index.name, context.extents[index], taken) for index in between]
    changes[follower] = [
        restricted.substitute(nodes.renaming(between, own)),
        *changes.get(follower, [follower]),
    ]
    return plan.replacing(changes, context)


def _latest_place(writer: Block, plan: Plan) -> int:
    """The number of the block that it has to precede. Its masks may be computed up to there."""
    if plan.context.loops or any(block.sequences for block in plan.blocks):
        return plan.blocks.index(writer) + 1
    return next(number for number, block in enumerate(plan.blocks) if block.reads_of(writer.writes))


def demand(writer: Block, plan: Plan) -> Support:
    """A pattern outside which no block uses what `writer` computes.

    It is over the indices of its target, and over those of a sole reader's that lie on a path between them.
    """
    context, name, tensor = plan.context, writer.writes, plan.context[writer.target]
    is_free = type(tensor) is Temporary and not (tensor.is_pinned or tensor.is_guarded or tensor.rows)
    is_whole = writer.target.is_plain and writer.init == writer.identity
    if not (is_free and is_whole) or tensor.has_sparse_format or writer.sequences or name in context.flags:
        return EVERYWHERE
    reads = [(block, read) for block in plan.blocks for read in block.reads_of(name)]
    if not reads or any(name in other.needs for other in context.tensors.values()):
        return EVERYWHERE
    # A mask that a pass of a loop changes would drag the temporary into that loop.
    place = 0 if context.loops else _latest_place(writer, plan)
    earlier, later = ({block.writes for block in part} for part in (plan.blocks[:place], plan.blocks[place:]))
    known = (context.inputs.keys() | earlier) - later - {name}
    is_sole = len(set(reads)) == 1
    return any_of(_needed(read, block, writer.target, known, is_sole, context) for block, read in reads)


def _needed(
    read: Access, block: Block, target: Access, known: Container[str], is_sole: bool, context: Context
) -> Support:
    """Where `block` uses `read`, in the indices of `target`."""
    elsewhere = nodes.accesses(block.target, *block.expressions[2:])
    if not (read.is_plain and context.spans(read)) or read in elsewhere or block.sequences:
        return EVERYWHERE
    usable = context.support(block.value).keep(
        lambda atom: all(a.tensor in known for a in nodes.accesses(atom))
    )
    present = pattern(usable.keep(lambda atom: set(nodes.free_indices(atom)) <= set(read.variables)))
    ends = context.long_indices(read)
    if is_sole and not any(ends <= set(nodes.free_indices(atom)) for atom in present.atoms()):
        present = all_of([present, *_paths(pattern(usable).required, ends)])
    renaming = nodes.renaming(read.variables, target.variables)
    return present.map(lambda atom: nodes.substitute(atom, renaming))


def _paths(atoms: list[Expr], ends: set[Variable]) -> list[Expr]:
    """The atoms that link all of `ends`, as `A[i,j]` and `A[j,k]` do i and k; or none."""
    linked, reached = list[Expr](), {*[index for index in nodes.free_indices(*atoms) if index in ends][:1]}
    while step := [a for a in atoms if a not in linked and not reached.isdisjoint(nodes.free_indices(a))]:
        linked += step
        reached.update(nodes.free_indices(*step))
    return linked if len(ends) > 1 and ends <= reached else []
