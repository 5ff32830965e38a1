"""Steps that move a reader to its producer, and that place the rows of a dense tensor in memory."""

from itertools import product
from typing import Annotated

from sparsec import limits
from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks import nodes as tree
from sparsec.ir.blocks.axes import Index, Split
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, nest
from sparsec.ir.blocks.tensors import Input, Padding, Scratch, Shared, Temporary
from sparsec.ir.notation.nodes import Subscript
from sparsec.plan import attach
from sparsec.plan.nests import split_axis
from sparsec.schedule.arguments import BlockArg, Integer, LoopArg, LoopName, TensorArg
from sparsec.schedule.references import check_tensor
from sparsec.schedule.state import State, outside_tiles
from sparsec.schedule.step import step
from sparsec.schedule.steps.stages import merged, remembering


@step(moves_loops=True)
def reverse_compute_at(state: State, block: BlockArg, loop: LoopArg) -> State:
    """Compute, in each iteration of `loop`, the part of a block that reads what the iteration has finished.

    `for i: T[i] = e; for i: Y[i] = T[i]` becomes `for i: (T[i] = e; Y[i] = T[i])`, in the loops of T.
    """
    reader = state.block(block)
    whole = reader.ancestor(0).node
    writers = (s for s in state.analysis.sites if s.block.writes in tree.read(whole) - tree.written(whole))
    owner = next((s for s in writers if any(outer.axis.name == loop.name for outer in s.loops())), None)
    site = state.loop(LoopName(loop.name, loop.block or (owner.block.name if owner else "")))
    if reader.is_within(site.address):
        raise ScheduleError(f"{block} is under the loop {loop} already")
    depth = len(tree.common_address([site, reader]))
    loops = [*site.loops(depth), outside_tiles(site)]
    if len(loops) < len(site.address) - depth or any(own.is_sequential or own.intrinsic for own in loops):
        raise ScheduleError(f"{block} cannot move into a blockized nest, a scan or a recurrence")
    if reader.address < site.address:
        raise ScheduleError(f"{block} comes before the loop {loop}")
    moving = reader.ancestor(depth).node
    if (indices := _indices_of(moving, site, loops)) is None:
        raise ScheduleError(f"no iteration of {loop.name} finishes a part of what {block} reads")
    if any(
        not set(indices) <= set(other.indices) or other.sequence != reader.block.sequence
        for other in blocks_in(moving)
    ):
        raise ScheduleError(f"{block} shares its loops with a block that lacks an index of {loop}")
    if any(state.context.extents[ours] != state.context.extents[theirs] for ours, theirs in indices.items()):
        raise ScheduleError(
            f"{block} and the loop {loop} do not run over one domain: their extents may differ"
        )
    bindings = site.bindings().bind(site.loop.axis)
    renamed: dict[Variable, Subscript] = {old: Affine.of(new) for old, new in indices.items()}
    left = attach.reloop((moving,), {old: bindings.remaining(new) for old, new in indices.items()})
    twin = nest([Loop(own.axis, ()) for own in loops], *(tree.substitute(node, renamed) for node in left))
    siblings, place = tree.body_at(state.body, site.address[:depth]), reader.address[depth]
    pairs = [(site.address[depth], place), *((own, 0) for own in site.address[depth + 1 :])]
    joined = merged((*siblings[:place], *twin, *siblings[place + 1 :]), pairs)
    return remembering(state, state.with_body(tree.with_body(state.body, site.address[:depth], joined)))


def _indices_of(reader: tree.Node, site: Site, loops: list[Loop]) -> dict[Variable, Variable] | None:
    """The indices of the nest `reader`, each with the producer's that `loops` run over."""
    roots = {root for loop in loops for root in loop.axis.roots}
    for writer, block in product(blocks_in(site.node), blocks_in(reader)):
        for read in block.reads_of(writer.writes):
            pairs = zip(read.plain, writer.target.plain, strict=True)
            found = {ours: theirs for ours, theirs in pairs if ours and theirs and theirs in roots}
            if len(found) == len(roots) and set(found.values()) == roots:
                return found
    return None


@step()
def storage_align(
    state: State,
    tensor: BlockArg,
    axis: Annotated[int, Integer("the axis", least=-limits.ORDER, most=limits.ORDER)],
    factor: Annotated[int, Integer("the factor", most=limits.UNROLL**2)],
    offset: Annotated[int, Integer("the offset", least=0, most=limits.UNROLL**2)] = 0,
) -> State:
    """Pad a temporary, so that its stride along `axis` is `offset` more than a multiple of `factor`."""
    context = state.context.copy()
    declared = context.tensors[check_tensor(tensor, context)]
    is_free = type(declared) in (Temporary, Shared, Scratch) and not declared.is_state
    if not is_free or tensor not in state.analysis.buffers or state.analysis.buffers[tensor].is_assembled:
        raise ScheduleError(f"{tensor} is not a dense temporary whose layout is the compiler's to choose")
    *outer, last = declared.layout.dimensions or (0,)
    if not outer or axis not in (outer[-1], outer[-1] - len(declared.shape)):
        which = f"that is axis {outer[-1]} of {tensor}" if outer else f"{tensor} has none"
        raise ScheduleError(f"the axis must be the one that numbers contiguous rows, and {which}")
    row = Index(context.variable(f"{tensor}_row", declared.shape[last]))
    groups, _ = split_axis(Split(row, Variable(f"{tensor}_groups"), Variable("member"), factor), context)
    whole = context.extents[groups.variable] * factor + offset % factor
    context.update(tensor, padding=Padding(factor, offset, whole))
    return state.with_body(state.body, context)


@step(only_marks=True)
def align(state: State, tensor: TensorArg) -> State:
    """Read a dense operand from an aligned copy, in the calls in which its vectors straddle cache lines."""
    context = state.context.copy()
    declared = context.tensors[check_tensor(tensor, context)]
    if (
        not isinstance(declared, Input)
        or declared.has_gaps
        or not (declared.shape and declared.layout.is_dense)
    ):
        passed = [name for name, own in context.inputs.items() if own.label == tensor != name]
        advice = (
            f"; the one that is passed as {tensor} is named {passed[0]}" if passed else " in a plain array"
        )
        raise ScheduleError(f"{tensor} is not a dense operand{advice}")
    context.update(tensor, is_aligned=True)
    return state.with_body(state.body, context)
