"""Copies of tensors in other formats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.frontend.spelling import spelling
from sparsec.ir import algebra
from sparsec.ir.abi import Source
from sparsec.ir.affine import Variable, numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Copy, Input
from sparsec.ir.dtypes import BOOL
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored, is_stepped
from sparsec.ir.notation.printer import show
from sparsec.plan.results import buildable


def in_loop_order(access: Access, order: Sequence[Variable], context: Context) -> Format:
    """A format whose levels `access` can traverse in loops over the indices `order`."""

    def depth(dimension: int) -> int:
        return max(map(order.index, nodes.variables_of(access.subscripts[dimension])), default=-1)

    dimensions = sorted(range(len(access.subscripts)), key=depth)
    return formats.compressed(dimensions, not context.is_huge(context[access].shape[dimensions[0]]))


def _name_of_copy(name: str, context: Context) -> str:
    """The same before and after `bind`, which spares some copies, so that one schedule serves both."""
    spared = [alias for alias, original in context.aliases.items() if original == name]
    return numbered(f"{[name, *spared][-1]}_copy", context.tensors)


def copy_block(access: Access, layout: Format, writer: Block | None, context: Context) -> Block:
    """The block that copies the tensor of `access`, which `writer` computes, into `layout`."""
    source = context[access]
    name, read = _name_of_copy(source.name, context), context.whole(source.name, access)
    if source.step is not None:  # it holds one slice
        slices = enumerate(zip(access.subscripts, read.subscripts, strict=True))
        read = replace(read, subscripts=tuple(own if d == source.step else new for d, (own, new) in slices))
    elif (
        writer and writer.sequence and not source.is_state
    ):  # each iteration copies what it has just computed
        pairs = zip(writer.target.subscripts, read.subscripts, strict=True)
        read = replace(read, subscripts=tuple(own if is_stepped(own) else new for own, new in pairs))
    is_whole, has_gaps = not any(map(is_stepped, read.subscripts)), source.has_gaps or layout.is_sparse
    copy = Copy(name, source.dtype, source.shape, layout, has_gaps, original=source.name, is_whole=is_whole)
    context.tensors[name] = replace(copy, recurrence=source.recurrence)
    context.note(f"{show(access)} is copied from {source.format or 'its format'} to {layout}, as {name}")
    value = nodes.where(read, nodes.cast(read, BOOL)) if layout.is_sparse and not source.has_gaps else read
    block = Block(name, replace(read, tensor=name), value, role="helper")
    return replace(block, init=block.identity)


def redirect(block: Block, chosen: Callable[[Access], bool], tensor: str, keep_zeros: bool = False) -> Block:
    """`block`, with its `chosen` reads taken from `tensor`, where absence counts as zero if `keep_zeros`."""

    def change(node: Expr) -> Expr:
        if keep_zeros and isinstance(node, Stored) and chosen(node.access):
            return nodes.literal(True, BOOL)
        node = nodes.map_children(node, change)
        if not isinstance(node, Access) or not chosen(node):
            return node
        moved = replace(node, tensor=tensor)
        return nodes.apply(algebra.FILLED, moved) if keep_zeros else moved

    target = nodes.map_children(block.target, change)
    assert isinstance(target, Access)
    return replace(block, target=target, value=change(block.value), init=block.init and change(block.init))


def convert(plan: Plan, name: str, access: Access | None, layout: Format, reader: str | None = None) -> Plan:
    """Read the tensor `name` from a copy in `layout`: all reads, or those like `access` or in `reader`."""
    context, tensor = plan.context.copy(), plan.context.tensors[name]
    chosen = partial(is_read_of, name, access)
    reads = [read for block in plan.blocks for read in block.reads if read.tensor == name]
    readers = [b for b in plan.blocks if reader in (None, b.name) and any(map(chosen, b.reads))]
    moved = [read for block in readers for read in block.reads if chosen(read)]
    slices = {read.subscripts[tensor.step] for read in moved} if tensor.step is not None else ()
    if len(slices) > 1 or (tensor.is_state and not slices):
        raise ScheduleError(f"{name} is the state of a scan or a recurrence")
    if not moved:
        raise ScheduleError("no statement reads that")
    if layout == tensor.format:
        return plan
    if context.observes_storage and layout.is_sparse and (layout.pads or not tensor.has_gaps):
        raise ScheduleError(f"{layout} would change what {name} stores, which the program asks with stored()")
    is_buildable = layout.is_dense or (layout.assembles and layout.is_sparse)
    stands_in = isinstance(tensor, Input) and tensor.has_gaps == layout.is_sparse and len(moved) == len(reads)
    if isinstance(tensor, Input) and stands_in and (tensor.traits.prepared or not is_buildable):
        return Plan(_converted_ahead(tensor, layout, context), plan.blocks)
    writer = next((b for b in reversed(plan.blocks) if b.writes == name), None)
    copy = copy_block(moved[0], layout if is_buildable else buildable(layout), writer, context)
    if stands_in:
        context.update(copy.name, stands_in=True, label=tensor.label)
    changes: dict[Block, list[Block]] = {}
    exits = {name for loop in context.loops for name in loop.exits}  # a copy from inside would be stale
    for block in (b for b in readers if b.writes not in exits):
        skips_zeros = block.monoid is None or block.monoid.ignores_zero(block.target.dtype)
        keep_zeros = layout.is_sparse and not tensor.has_gaps and not skips_zeros
        redirected = redirect(block, chosen, copy.name, keep_zeros)
        changes[block] = [redirected] if changes else [copy, redirected]
    return plan.replacing(changes, context) if changes else plan


def is_read_of(name: str, like: Access | None, read: Access) -> bool:
    """Whether `read` is of the tensor `name`, with subscripts that are named as those of `like` are."""
    return read.tensor == name and (like is None or spelling(replace(like, tensor=name)) == spelling(read))


def _converted_ahead(tensor: Input, layout: Format, context: Context) -> Context:
    """The name that its copy would have had then stands for the operand."""
    alias = _name_of_copy(tensor.name, context)
    traits, source = replace(tensor.traits, checked=True, localities=()), Source(tensor.name, layout)
    context.update(tensor.name, format=layout, source=source, traits=traits)
    context.aliases = {**context.aliases, alias: tensor.name}
    context.note(f"{tensor.name} is repacked from {tensor.format} to {layout} ahead of the kernel")
    return context
