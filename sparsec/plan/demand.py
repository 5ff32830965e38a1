"""Computes a temporary only where its readers need it.

S[i,j] += Q[i,k] * K[j,k]                           S[i,j] += Q[i,k] * K[j,k] where stored(A[i,j])
m[i] max= S[i,j] where stored(A[i,j])      ->       m[i] max= S[i,j] where stored(A[i,j])
z[i] += A[i,j] * S[i,j]                             z[i] += A[i,j] * S[i,j]

One that is read at the ends of paths, as in `A[i,j] * A[j,k] * f(S[i,k])`, gets an element for each path. One
whose rows are only picked, as in `S[batch[e],j]`, gets a row for each `e`.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Gather, Stored
from sparsec.ir.notation.support import EVERYWHERE, Support, all_of, any_of, masked, pattern
from sparsec.plan.conversions import redirect
from sparsec.plan.reductions import with_fills


def restrict(plan: Plan, name: str) -> Plan:
    writer = plan.named(name)
    if gathers := picks(writer, plan):
        return _picked(writer, gathers, plan)
    if (wanted := demand(writer, plan)).always:
        raise ScheduleError(f"{name} is not a temporary that is read only on patterns or rows known before")
    return _masked(writer, wanted, plan)


def _masked(writer: Block, wanted: Support, plan: Plan) -> Plan:
    name, context = writer.writes, plan.context.copy()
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

    def started(node: Expr) -> Expr:
        if not isinstance(node, Access) or node.tensor != name:
            return node if isinstance(node, Stored) else nodes.map_children(node, started)
        assert writer.monoid and writer.init
        start = nodes.substitute(writer.init, nodes.renaming(writer.target.variables, node.variables))
        return nodes.apply(algebra.FILLED, nodes.apply(writer.monoid.operator, node, start))

    def reading(block: Block) -> Block:
        block = replace(block, value=started(block.value)) if _can_start_later(writer, context) else block
        block = redirect(block, lambda read: read.tensor == name, name, keep_zeros=is_filled)
        return replace(block, value=nodes.map_accesses(with_fills(block.value, fills), lengthened))

    value = masked(writer.value, wanted)
    restricted = replace(writer, target=lengthened(writer.target), value=value, init=writer.identity)
    return _moved(writer, restricted, between, reading, replace(plan, context=context))


def _picked(writer: Block, gathers: Mapping[int, Gather], plan: Plan) -> Plan:
    name, context, keys = writer.writes, plan.context.copy(), nodes.variables_of(*gathers.values())
    kept = [dimension for dimension in range(len(writer.target.subscripts)) if dimension not in gathers]
    shape = (*(context.extents[key] for key in keys), *(context.tensors[name].shape[d] for d in kept))
    context.update(name, shape=shape, format=None)

    def by_keys(access: Access) -> Access:
        if access.tensor != name:
            return access
        own = nodes.variables_of(*(access.subscripts[dimension] for dimension in gathers))
        return replace(access, subscripts=(*map(Affine.of, own), *(access.subscripts[d] for d in kept)))

    def reading(block: Block) -> Block:
        init = block.init and nodes.map_accesses(block.init, by_keys)
        return replace(block, value=nodes.map_accesses(block.value, by_keys), init=init)

    picked = writer.substitute({writer.target.variables[d]: gather for d, gather in gathers.items()})
    picked = replace(picked, target=by_keys(picked.target))
    return _moved(writer, picked, keys, reading, replace(plan, context=context))


def _moved(
    writer: Block, new: Block, borrowed: Sequence[Variable], reading: Callable[[Block], Block], plan: Plan
) -> Plan:
    """With `new` for `writer`, as late as can be, and indices of its own for those `borrowed`."""
    context, taken = plan.context, [index.name for index in writer.indices]
    own = [context.distinct(index.name, context.extents[index], taken) for index in borrowed]
    changes = {reader: [reading(reader)] for reader in plan.blocks if reader.reads_of(writer.writes)}
    follower, changes[writer] = plan.blocks[_latest_place(writer, plan)], []
    changes[follower] = [new.substitute(nodes.renaming(borrowed, own)), *changes.get(follower, [follower])]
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
    reads = _reads(writer, plan)
    if not reads or not (writer.init == writer.identity or _can_start_later(writer, plan.context)):
        return EVERYWHERE
    known, is_sole = _known(writer, plan), len(set(reads)) == 1
    return any_of(_needed(read, block, writer.target, known, is_sole, plan.context) for block, read in reads)


def _can_start_later(writer: Block, context: Context) -> bool:
    """Whether it is a reduction with a start other than its identity, which its readers can add instead."""
    if writer.monoid is None or writer.init is None or writer.init == writer.identity:
        return False
    return context.overwritten.isdisjoint(read.tensor for read in nodes.accesses(writer.init))


def picks(writer: Block, plan: Plan) -> dict[int, Gather]:
    """The subscripts from data with which every read of the temporary picks its rows, by their dimensions."""
    reads, extents = _reads(writer, plan), plan.context.extents
    first = reads[0][1].subscripts if reads else ()
    gathers = {d: subscript for d, subscript in enumerate(first) if isinstance(subscript, Gather)}
    keys = nodes.variables_of(*gathers.values())

    def is_alike(block: Block, read: Access) -> bool:
        own = nodes.variables_of(*(read.subscripts[dimension] for dimension in gathers))
        if block.sequences or [extents[index] for index in own] != [extents[key] for key in keys]:
            return False
        renamed = nodes.substitute_access(read, nodes.renaming(own, keys)).checked.subscripts
        is_same = all(renamed[d] == reads[0][1].checked.subscripts[d] for d in gathers)
        return is_same and read not in nodes.accesses(block.target)

    if not keys or not all(is_alike(*read) for read in reads) or set(keys) & set(writer.indices):
        return {}
    sources = {access.tensor for access in nodes.accesses(*(gather.index for gather in gathers.values()))}
    rows = [writer.target.variables[dimension] for dimension in gathers]
    is_taken = all(nodes.takes_gather(part, index) for part in writer.expressions for index in rows)
    return gathers if is_taken and sources <= _known(writer, plan) else {}


def _reads(writer: Block, plan: Plan) -> list[tuple[Block, Access]]:
    """Of a temporary that is needed for nothing else; or none."""
    context, name, tensor = plan.context, writer.writes, plan.context[writer.target]
    is_free = type(tensor) is Temporary and not (tensor.is_pinned or tensor.is_guarded or tensor.rows)
    is_needed = name in context.flags or any(name in other.needs for other in context.tensors.values())
    if not (is_free and writer.target.is_plain) or tensor.has_sparse_format or writer.sequences or is_needed:
        return []
    return [(block, read) for block in plan.blocks for read in block.reads_of(name)]


def _known(writer: Block, plan: Plan) -> set[str]:
    """The tensors that it may come to depend on. One that a loop changes would drag it into that loop."""
    place = 0 if plan.context.loops else _latest_place(writer, plan)
    earlier, later = ({block.writes for block in part} for part in (plan.blocks[:place], plan.blocks[place:]))
    return (plan.context.inputs.keys() | earlier) - later - {writer.writes}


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
