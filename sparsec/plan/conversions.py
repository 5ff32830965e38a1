"""Copies of tensors in other formats."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block, Context, Tensor
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.printer import show


def in_loop_order(access: Access, order: Sequence[str], context: Context) -> Format:
    """A format whose levels `access` can walk in loops over the indices `order`."""

    def depth(dimension: int) -> int:
        return max(
            (order.index(name) for name in nodes.variables_of(access.subscripts[dimension])), default=-1
        )

    dimensions = sorted(range(len(access.subscripts)), key=depth)
    return formats.compressed(
        dimensions, not context.is_huge(context.tensors[access.tensor].shape[dimensions[0]])
    )


def copy_name(tensor: str, context: Context) -> str:
    return numbered(f"{tensor}_copy", context.tensors)


def copy_block(access: Access, layout: Format, writer: Block | None, context: Context) -> Block:
    """The block that copies the tensor of `access`, which `writer` computes, into `layout`."""
    source = context.tensors[access.tensor]
    name = copy_name(source.name, context)
    context.tensors[name] = Tensor(
        name, source.dtype, source.shape, format=layout, partial=source.partial or layout.is_sparse
    )
    context.conversions += (
        f"{show(access)} is copied from {source.format or 'its format'} to {layout}, as {name}",
    )
    read = context.whole(source.name, access)
    scan = writer.scan if writer and not source.is_state else None
    context.update(name, lends=scan is None)
    if writer and scan:
        kept = (
            Affine.of(scan) if plain == scan else s
            for plain, s in zip(writer.target.plain, read.subscripts, strict=True)
        )
        read = replace(read, subscripts=tuple(kept))
    value = nodes.where(read, nodes.cast(read, "bool")) if layout.is_sparse and not source.partial else read
    block = Block(name, replace(read, tensor=name), value, role="helper", scan=scan)
    return replace(block, init=block.identity)


def redirect(block: Block, chosen: Callable[[Access], bool], tensor: str, keep_zeros: bool = False) -> Block:
    """`block`, with its `chosen` reads taken from `tensor`, where absence counts as zero if `keep_zeros`."""

    def change(node: Expr) -> Expr:
        if keep_zeros and isinstance(node, Stored) and chosen(node.access):
            return nodes.literal(True, "bool")
        node = nodes.map_children(node, change)
        if not isinstance(node, Access) or not chosen(node):
            return node
        moved = replace(node, tensor=tensor)
        return nodes.apply(algebra.FILLED, moved) if keep_zeros else moved

    target = nodes.map_children(block.target, change)
    assert isinstance(target, Access)
    return replace(block, target=target, value=change(block.value), init=block.init and change(block.init))
