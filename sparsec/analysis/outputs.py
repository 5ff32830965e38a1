"""How a tensor is written follows from the final order of its loops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sparsec.analysis.domains import Analysis
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Index, Part
from sparsec.ir.blocks.nodes import Loop, Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.formats import Format


@dataclass(frozen=True, slots=True)
class Strategy:
    """Depths count the nodes above the block that writes the tensor.

    The node at `row_depth` produces one row, that is, everything under one position of the last
    level but one. The node at `element_depth` produces one entry.
    """

    kind: Literal["dense", "pattern", "append", "workspace", "collect"]
    row_depth: int | None = None
    element_depth: int | None = None
    counts_rows: bool = False  # rows are dense, so their lengths give the positions and no more is stored

    def __str__(self) -> str:
        return {
            "dense": "dense",
            "pattern": "on an operand's pattern",
            "append": "appended in order",
            "workspace": "through a row workspace",
            "collect": "collected and sorted",
        }[self.kind]


def strategy(tensor: str, analysis: Analysis) -> Strategy:
    buffer = analysis.buffers[tensor]
    if not buffer.is_assembled or buffer.layout is None:
        return Strategy("pattern" if buffer.layout else "dense")
    site, slots, start = analysis.writers[tensor], buffer.layout.slots, len(buffer.scope)
    parallel = [len(outer.above) for outer in site.loop_sites(start) if outer.loop.mode == "parallel"]
    if buffer.layout.is_blocked or any(site.loops(start, depth) for depth in parallel):
        return Strategy("collect")
    # The coordinates of a raw operand come in no order, so they are no better than ones that are gathered.
    raw = (analysis.path(access) for access in site.block.reads if analysis.context[access].is_raw)
    unordered = {index for path in raw if path for index in path.sparse_variables}
    indices = [site.block.target.plain[slot.dimension] for slot in slots]
    indices = [None if index in unordered else index for index in indices]
    depths = _in_order(site, start, indices, buffer.bindings)
    row = depths[len(slots) - 1] if len(depths) >= len(slots) else None
    if row is not None and indices[-1] not in indices[:-1] and indices[-1] in site.bindings(row).known:
        row = None  # a fused loop runs across rows, so no node produces just one
    whole_rows = row is not None and all(depth < row for depth in parallel)
    regular = has_dense_rows(buffer.layout)
    if len(depths) > len(slots) and all(depth < depths[-1] for depth in parallel):
        return Strategy("append", row if whole_rows else None, depths[-1], regular and whole_rows)
    if whole_rows and not analysis.context.is_huge(buffer.tensor.shape[slots[-1].dimension]):
        return Strategy("workspace", row, None, regular)
    return Strategy("collect")


def has_dense_rows(layout: Format) -> bool:
    """Whether only the last level is sparse, so that the lengths of its segments tell all positions."""
    return all(slot.level.is_dense for slot in layout.slots[:-1]) and "pos" in layout.slots[-1].level.arrays


def _in_order(site: Site, depth: int, indices: Sequence[Variable | None], bindings: Bindings) -> list[int]:
    """For each prefix of `indices` that the outer loops run through in ascending order, the depth
    beneath it.
    """
    depths = [depth]
    for number, index in enumerate(indices):
        last: tuple[bool, ...] | None = None
        while index is not None and index not in bindings.known and depth < len(site.above):
            node = site.above[depth]
            if isinstance(node, Loop):
                names, digits = _digits(node.axis)
                is_next = names == list(indices[number : number + len(names)])
                if not is_next or (last is not None and digits <= last):
                    return depths
                bindings, last = bindings.bind(node.axis), digits
            depth += 1
        if index not in bindings.known:
            break
        depths.append(depth)
    return depths


def _digits(axis: Axis) -> tuple[list[Variable | None], tuple[bool, ...]]:
    """The indices that an axis enumerates, and for each split that led to it, whether it is the inner half.

    Loops run through an index in order if these tuples ascend, as the digits of a number do.
    """
    if isinstance(axis, Part):
        names, digits = _digits(axis.split.parent)
        return names, (*digits, not axis.is_outer)
    if isinstance(axis, Index):
        return [axis.variable], ()
    inner = [_digits(parent) for parent in axis.parents]
    return [None if digits else name for names, digits in inner for name in names], ()


def border_index(site: Site, block: Block, analysis: Analysis) -> Variable | None:
    """The row index, if the loop shares out chunks of fused entries, which meet only in the rows they cut."""
    axis, bindings = site.loop.axis, site.bindings()
    begun = {*bindings.known, *bindings.splits}
    while isinstance(axis, Part) and axis.is_outer and axis.split.inner not in begun:
        axis = axis.split.parent
    if site.loop.mode != "parallel" or not block.monoid or not isinstance(axis, Entries) or not axis.axes[1:]:
        return None
    row, buffer = axis.axes[0].variable, analysis.target(block)
    is_by_row = row in block.target.plain and block.target.is_plain
    is_sorted = not analysis.context[axis.access].is_raw
    return row if is_by_row and is_sorted and (buffer.layout is None or buffer.is_assembled) else None
