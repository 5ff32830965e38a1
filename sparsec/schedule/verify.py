"""The rules that every function keeps. A step that would break one is refused with its message."""

from dataclasses import replace
from functools import partial

from sparsec import limits
from sparsec.analysis import regions
from sparsec.analysis.domains import Analysis, Presence
from sparsec.analysis.outputs import Assembly, border_index, strategy
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.tiles import match_tile
from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Bindings, Entries, Part, numbers_threads
from sparsec.ir.blocks.nodes import (
    GRID_AXES,
    Group,
    Loop,
    Site,
    blocks_in,
    common_address,
    loop_sites,
    map_blocks,
    used,
    written,
)
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Ranked, Scratch, Shared, Skeleton, Sorted, Update
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.support import Formula, stored_accesses
from sparsec.schedule import inits


def verify(unplaced: Analysis) -> Analysis:
    """Check a function, and return the analysis of it with its inits placed, which is what is lowered."""
    for nest in unplaced.function.outermost:
        unplaced.about(nest, _check_blocks, partial(_check_blocks, nest, unplaced))
    analysis = Analysis(inits.place_inits(unplaced))
    _check_dependences(analysis)
    _check_while_loops(analysis)
    for nest in analysis.function.outermost:
        analysis.about(nest, _check_loops, partial(_check_loops, nest, analysis))
    for name, buffer in analysis.buffers.items():
        assert buffer.is_assembled or not unplaced.buffers[name].is_assembled, f"{name} has lost its init"
        if buffer.tensor.double_buffered and not buffer.tensor.is_state:
            _check_pipeline(name, analysis)
        if isinstance(buffer.tensor, Ranked):
            _check_ranking(buffer.tensor, analysis)
        if isinstance(buffer.tensor, Sorted):
            _check_sorting(name, analysis)
    return analysis


def _check_blocks(nest: Site, analysis: Analysis) -> None:
    blocks = analysis.function.contents(nest).blocks
    for site in blocks:
        _check_block(site, analysis)
    for site in blocks:
        for depth, group in enumerate(site.above):
            if isinstance(group, Group) and group.inner_init and site.block.role != "init":
                _check_inner_init(site, depth, analysis)


def _check_loops(nest: Site, analysis: Analysis) -> None:
    for site in analysis.function.contents(nest).loops:
        if site.loop.axis.parents:
            _check_axis(site, analysis)
        if site.loop.is_concurrent:
            _check_races(site, analysis)
        if site.loop.mode in GRID_AXES:
            _check_binding(site, analysis)
        if site.loop.intrinsic:
            match_tile(site, analysis)


def _check_block(site: Site, analysis: Analysis) -> None:
    block, loops, known = site.block, site.loops(), site.bindings().known
    if len(loops) > limits.LOOP_DEPTH:
        raise ScheduleError(f"loops may nest at most {limits.LOOP_DEPTH} deep")
    if unbound := [index for index in block.indices if index not in known]:
        raise ScheduleError(f"{block.name} would be left without a loop over {unbound[0].name}")
    if sum(loop.mode == "parallel" for loop in loops) > 1:
        raise ScheduleError("parallel loops cannot nest; fuse them instead")
    if block.init is None or analysis.target(block).is_assembled:
        return
    earliest = inits.earliest_depth(site, analysis)
    scope = analysis.depth(block)
    is_missed = any(inits.misses(site, depth, analysis) for depth in range(scope, earliest))
    if earliest > inits.latest_depth(site, analysis) or is_missed:
        raise ScheduleError(
            f"the init of {block.name} reads a temporary that would be computed too late for it"
        )


def _check_inner_init(site: Site, group_depth: int, analysis: Analysis) -> None:
    depth = regions.first_reduction(site, analysis.depth(site.block), analysis.context)
    if depth < group_depth:
        outside = site.ancestor(depth).loop.axis.name
        raise ScheduleError(
            f"inner_init=True needs the whole reduction inside the block, and {outside} lies outside it"
        )


def _check_dependences(analysis: Analysis) -> None:
    """Each read comes after every write of the elements that it reads."""
    context, nests = analysis.context, analysis.function.outermost
    for reader in analysis.sites:
        lent = context[reader.block.target].pattern
        is_assembled = lent and isinstance(context.tensors[lent.owner], Skeleton)
        if lent and is_assembled and analysis.writers[lent.owner].address[0] >= reader.address[0]:
            raise ScheduleError(f"{reader.block.name} needs all of {lent.owner} first")
        for access in reader.block.reads:
            last = max((site.address[0] for site in analysis.writes(access.tensor)), default=-1)
            check = partial(_check_read, reader, access, analysis)
            if context[access].is_state or last > reader.address[0]:
                check()
            elif last == reader.address[0]:  # else it is whole before the reader's nest begins
                analysis.about(nests[last], (reader.address, id(access)), check)


def _check_read(reader: Site, access: Access, analysis: Analysis) -> None:
    context, is_state = analysis.context, analysis.context[access].is_state
    if is_state and context.recurrence_in(access, reader.block.sequences):
        return _check_recurrent_read(reader, access, analysis.writers[access.tensor])
    buffer = analysis.buffers[access.tensor]
    common = common_address([reader, analysis.writers[access.tensor]])
    is_shared = not all(loop.is_sequential for loop in reader.loops(0, len(common)))
    sparse = (a for a in reader.block.reads if nodes.children(a) and analysis.path(a))
    if is_shared and any(access in nodes.accesses(*nodes.children(outer)) for outer in sparse):
        raise ScheduleError(
            f"{access.tensor} subscripts a sparse tensor, so it must be whole before the loops that read it"
        )
    for writer in (site for site in analysis.writes(access.tensor) if site.block.role != "clear"):
        shared = writer.loops(len(buffer.scope), len(common_address([reader, writer])))
        shared = [loop for loop in shared if not loop.is_sequential]
        same = writer.block.target.shared_with(access)
        in_step = all(loop.axis.is_determined(same) and not buffer.is_assembled for loop in shared)
        if is_state and _follows_steps(reader, access, writer):
            continue
        if not in_step or writer.address >= reader.address:
            raise ScheduleError(
                f"{reader.block.name} would read {show(access)} before {writer.block.name} has finished it"
            )


def _follows_steps(reader: Site, access: Access, writer: Site) -> bool:
    """Whether a read of a scan's state sees what the plan meant, because it is in the same steps as `writer`.

    The front end has checked that other slices than the one being written are earlier ones. That one is
    whole, or not yet begun, unless they share a loop within the step.
    """
    shared, target = writer.loops(0, len(common_address([reader, writer]))), writer.block.target
    steps = shared[: max((n for n, loop in enumerate(shared, 1) if loop.is_sequential), default=0)]
    pairs = zip(target.subscripts, access.subscripts, strict=True)
    is_earlier = any(nodes.is_stepped(ours) and ours != theirs for ours, theirs in pairs)
    is_settled = is_earlier or len(steps) == len(shared) or writer.block is reader.block
    return bool(steps) and is_settled and _keep_order(steps, writer.block, access, writer)


def _keep_order(loops: list[Loop], block: Block, access: Access, writer: Site) -> bool:
    """Whether `loops` run through the sequences of `block`, and else only through what the accesses share."""
    known, same = Bindings().bind(*(loop.axis for loop in loops)), writer.block.target.shared_with(access)
    is_apart = all(loop.is_sequential or loop.axis.is_determined(same) for loop in loops)
    return is_apart and known.knows(*block.sequences)


def _check_recurrent_read(reader: Site, access: Access, writer: Site) -> None:
    """It must see what the earlier iterations have stored, and nothing of this one's."""
    shared = writer.loops(0, len(common_address([reader, writer])))
    if not (_keep_order(shared, reader.block, access, writer) and reader.address <= writer.address):
        raise ScheduleError(
            f"{reader.block.name} would read {show(access)} out of the order of its recurrence"
        )


def _check_while_loops(analysis: Analysis) -> None:
    if not analysis.context.loops:
        return
    for nest in analysis.function.outermost:
        if len(analysis.places_in(nest)) > 1:
            names = " and ".join(
                sorted(name for name in written(nest.node) if not analysis.buffers[name].scope)
            )
            raise ScheduleError(f"{names} are not computed in the same passes of a while loop")
    for loop in analysis.context.loops:
        nests = (nest for nest in analysis.function.outermost if loop in max(analysis.places_in(nest)))
        last = max((nest.address[0] for nest in nests), default=-1)
        for name in (name for name in (*dict(loop.carried), *loop.exits) if name in analysis.writers):
            if (analysis.writers[name].address[0] > last) != (name in loop.exits):
                raise ScheduleError(f"{name} would be computed on the wrong side of a while loop")
    for name, tensor in analysis.context.tensors.items():
        if isinstance(tensor, Update) and name in analysis.writers:
            writer, place = analysis.writers[name], analysis.places[name]
            for reader in analysis.readers(tensor.of):
                is_inside = place[-1] in max(analysis.places_in(reader.ancestor(0)), key=len)
                in_step = all(
                    a.subscripts == writer.block.target.subscripts for a in reader.block.reads_of(tensor.of)
                )
                is_earlier = reader.address[0] < writer.address[0] or (
                    reader.address <= writer.address and in_step
                )
                if is_inside and not is_earlier:
                    raise ScheduleError(
                        f"{reader.block.name} would read {tensor.of} after {name} overwrites it"
                    )


def _check_ranking(tensor: Ranked, analysis: Analysis) -> None:
    found, writer = strategy(tensor.name, analysis), analysis.writers[tensor.name]
    if found.row_depth is None or found.kind not in (Assembly.APPEND, Assembly.WORKSPACE):
        raise ScheduleError(f"topk needs the loops of {tensor.name} to produce one whole row after another")
    for name in (name for name in tensor.needs if name in analysis.writers):
        if analysis.writers[name].address[0] >= writer.address[0]:
            raise ScheduleError(f"{tensor.name} needs all of {name} first")


def _check_sorting(name: str, analysis: Analysis) -> None:
    nest = analysis.writers[name].address[0]
    if any(site.block.reads_of(name) and site.address[0] <= nest for site in analysis.sites):
        raise ScheduleError(f"{name} is sorted once it is whole, so its readers need all of it first")


def _implies(formula: Presence, path: AccessPath) -> bool:
    parts = [_implies(part, path) for part in formula.parts if isinstance(part, Formula)]
    parts += (
        isinstance(p, AccessPath) and p.extends(path) for p in formula.parts if not isinstance(p, Formula)
    )
    return all(parts) if formula.is_union else any(parts)


def _check_axis(site: Site, analysis: Analysis) -> None:
    axis, before = site.loop.axis, site.bindings()
    for ancestor in axis.lineage:
        is_one_threads = isinstance(ancestor, Part) and numbers_threads(ancestor.sibling)
        if isinstance(ancestor, Part) and is_one_threads and not before.knows(ancestor.split.outer):
            raise ScheduleError(
                f"{ancestor.name} runs over one part, so it stays inside {ancestor.split.outer.name}"
            )
        if not isinstance(ancestor, Entries):
            continue
        path = analysis.path(ancestor.access) if ancestor.access.tensor in analysis.buffers else None
        if path is None or len(path.steps) <= ancestor.level or path.steps[ancestor.level].level.is_dense:
            raise ScheduleError(
                f"{axis.name} runs over the entries of {show(ancestor.access)}, which would be gone"
            )
        path = path.prefix(ancestor.level + 1)
        if len(path.known(before).steps) < len(path.steps) - len(ancestor.axes):
            raise ScheduleError(
                f"{axis.name} runs over entries of {show(ancestor.access)}: a level is visited "
                "before its parent"
            )
        if len(path.known(before).steps) > len(path.steps) - len(ancestor.axes):
            raise ScheduleError(
                f"{axis.name} runs over entries of {show(ancestor.access)} that outer loops would fix"
            )
        # Beneath a loop that began this split, the iterations have been narrowed to these entries already.
        if ancestor.variable not in before.splits and not _implies(analysis.needed(_by_entries(site)), path):
            raise ScheduleError(
                f"{axis.name} runs over the entries of {show(ancestor.access)}, but its body "
                "needs other points too"
            )


def _by_entries(site: Site) -> Site:
    """Without the inits of its own partial results, which a thread runs whatever its share of entries."""
    own = site.loop.axis.variable if numbers_threads(site.loop.axis) else None
    kept = map_blocks(
        (site.node,), lambda b: None if b.role == "init" and own and own in b.target.plain else b
    )
    return replace(site, node=kept[0]) if own and kept else site


def misordered(analysis: Analysis) -> dict[tuple[str, str], str]:
    """For each block and tensor in which a sparse level's loop lies outside its parent's, a message."""
    found = {}
    for site in analysis.sites:
        for access in stored_accesses(analysis.context.support(site.block.value)):
            path, scope = analysis.path(access), len(analysis.buffers[access.tensor].scope)
            if path is None or analysis.buffers[access.tensor].tensor.pattern:
                continue
            stages = [site.bindings(depth) for depth in range(len(site.above) + 1)]
            known = [next(d for d, b in enumerate(stages) if step.is_known(b)) for step in path.steps]
            for number, step in enumerate(path.steps):
                traversals = not step.level.is_dense and isinstance(step.subscript, Affine)
                if traversals and scope < known[number] < max(known[:number], default=0):
                    child, parent = (
                        site.ancestor(d - 1).loop.axis.name for d in (known[number], max(known[:number]))
                    )
                    reason = f"a level of {show(access)} is visited before its parent"
                    found[site.block.name, access.tensor] = f"{child} would run outside {parent}: {reason}"
    return found


def _check_binding(site: Site, analysis: Analysis) -> None:
    loop, context = site.loop, analysis.context

    def is_copy(other: Loop) -> bool:
        return all(isinstance(context.tensors[name], Shared) for name in written(other))

    if analysis.domain(site).kind == "merge":
        raise ScheduleError(
            f"{loop.axis.name} merges coordinates in order, so threads cannot count them off; fuse it"
        )
    if is_copy(loop):
        return
    if any(outer.mode == loop.mode for outer in site.loops()):
        raise ScheduleError(f"{loop.axis.name} lies inside another loop that is bound to {loop.mode}")
    top = next(outer for outer in (*site.loops(), loop) if not outer.is_sequential)
    for other in (s.loop for s in loop_sites((top,)) if s.loop.mode == loop.mode and not is_copy(s.loop)):
        ours, theirs = (context.extents[bound.axis.variable] for bound in (loop, other))
        if ours != theirs:
            raise ScheduleError(
                f"loops that are bound to {loop.mode} must have equal extents, but {loop.axis.name} "
                f"has {ours} and {other.axis.name} has {theirs}"
            )


def _check_races(site: Site, analysis: Analysis) -> None:
    loop, context = site.loop, analysis.context
    if loop.is_sequential:
        raise ScheduleError(loop.why_in_order)
    repeated = analysis.unordered(nodes.accesses(*(block.value for block in blocks_in(loop))))
    for block in blocks_in(loop):
        target = block.target
        if analysis.is_private(target.tensor, site.address) or border_index(site, block, analysis):
            continue
        is_shuffled = block.reassociates and loop.mode == "threadIdx.x" and loop.body == (block,)
        if loop.mode in GRID_AXES and (block.atomic or is_shuffled):
            continue
        if loop.mode == "parallel" and block.atomic and not analysis.target(block).is_assembled:
            tiles = (inner.loop for inner in loop_sites((loop,)) if inner.loop.intrinsic)
            if block not in blocks_in(*tiles):
                continue
        may_collide = not target.is_plain or not repeated.isdisjoint(loop.axis.roots)
        collects = analysis.target(block).is_assembled and may_collide and loop.mode == "parallel"
        if collects and loop.axis.is_determined(nodes.free_indices(target)):
            continue  # each part collects its own entries, and collisions are combined afterwards
        if not loop.axis.is_determined(regions.distinguishing(target, context) - repeated):
            raise ScheduleError(
                f"iterations of {loop.axis.name} would race on {show(target)}; rfactor it first"
            )


def _check_pipeline(name: str, analysis: Analysis) -> None:
    buffer, writer = analysis.buffers[name], analysis.writers[name]
    site = writer.ancestor(len(buffer.scope) - 1) if buffer.scope else None
    if site is None or not isinstance(site.node, Loop) or site.loop.is_concurrent or site.loop.is_sequential:
        raise ScheduleError(
            f"{name} must be a scan's state, or be computed under a serial loop that is not a scan's"
        )
    if analysis.domain(site).kind == "merge" or buffer.fixed_levels < buffer.levels or site.loop.first:
        raise ScheduleError(
            f"{name} must have a fixed size, under a loop whose next iteration is known: not a merge"
        )
    last = max(n for n, node in enumerate(site.loop.body) if name in written(node))
    ahead, behind = site.loop.body[: last + 1], site.loop.body[last + 1 :]
    shared = [t for t in written(*ahead) & used(*behind) if not analysis.context.tensors[t].double_buffered]
    if shared or isinstance(buffer.tensor, Scratch) or not behind:
        raise ScheduleError(
            f"{(shared or [name])[0]} is in use throughout an iteration of {site.loop.axis.name}, "
            "so the next cannot start early"
        )
