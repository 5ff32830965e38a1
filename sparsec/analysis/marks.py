"""Which temporaries record their presence in their own values, by the sign of zero, and need no flags.

A scattered row takes +0.0 for "absent", since it is kept zeroed between uses. A sum takes -0.0: that is
the identity of addition, and a sum that starts from it stays so until a term arrives.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from sparsec.analysis import regions
from sparsec.analysis.storage import Buffer
from sparsec.ir import algebra
from sparsec.ir.blocks.nodes import GRID_AXES, Site
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Scratch, Temporary
from sparsec.ir.notation.nodes import Access, is_zero
from sparsec.ir.notation.products import product_of


def mark_of(
    buffer: Buffer, sites: Sequence[Site], buffers: Mapping[str, Buffer], context: Context
) -> Literal["+0", "-0"] | None:
    """The zero that can stand for absence in `buffer`. `buffers` has the marks of its sources."""
    tensor = buffer.tensor
    if isinstance(tensor, Scratch):
        return "+0" if _is_signless(tensor.name, sites) else None
    # In a process that flushes subnormals, a tiny sum may pass for absent, which must not decide a pattern.
    decides = context.observes_storage or any(other.is_assembled for other in buffers.values())
    is_plain = isinstance(tensor, Temporary) and not tensor.is_state and buffer.layout is None
    # One flag for a whole row is cheaper than a mark on each element.
    is_by_element = len(buffer.flags or ()) == len(tensor.shape)
    if decides or not is_plain or not is_by_element or not tensor.dtype.is_float:
        return None
    if any(loop.mode in GRID_AXES for site in sites for loop in site.loops()):
        return None
    writers = (site for site in sites if site.block.writes == tensor.name)
    is_signless = _is_signless(tensor.name, sites)
    return "-0" if all(_keeps_marks(site, is_signless, buffers, context) for site in writers) else None


def _is_signless(tensor: str, sites: Sequence[Site]) -> bool:
    return all(ignores_sign_of_zero(site.block, tensor) for site in sites)


def ignores_sign_of_zero(block: Block, tensor: str) -> bool:
    """Whether the block reads `tensor`, if at all, only as a real factor in a sum."""
    reads = [access for access in block.reads if access.tensor == tensor]
    factors = product_of(block.value).factors if reads and block.monoid is algebra.SUM else ()
    return all(a.dtype.is_float and reads.count(a) == factors.count(a) for a in reads)


def marked_source(block: Block, buffers: Mapping[str, Buffer]) -> Access | None:
    """The block's value if that is just an element of a marked sum, which brings its mark along."""
    value = block.value
    return value if isinstance(value, Access) and buffers[value.tensor].mark == "-0" else None


def _keeps_marks(site: Site, is_signless: bool, buffers: Mapping[str, Buffer], context: Context) -> bool:
    """Whether the block starts from zero, and may store +0.0 where it computes -0.0.

    A sum may: it would start from +0.0, and so never end as -0.0.
    """
    block = site.block
    if block.atomic or (block.init is not None and not is_zero(block.init)):
        return False
    shared = (loop.axis for loop in site.loops() if loop.mode == "parallel" and loop.axis.entries)
    has_borders = not all(regions.is_spatial(axis, block.target, context) for axis in shared)
    if has_borders or any(loop.intrinsic for loop in site.loops()):
        return False  # an intrinsic adds as it likes, and so do the borders between chunks of entries
    if block.role == "init":
        return is_zero(block.value)
    is_copy = marked_source(block, buffers) is not None
    return block.monoid is algebra.SUM or (block.monoid is None and (is_copy or is_signless))
