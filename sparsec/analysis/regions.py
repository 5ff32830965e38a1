"""Which loops are spatial for a block, and loops that cover the region that it writes."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.ir.affine import Affine
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.axes import Axis, Bindings, Index
from sparsec.ir.blocks.nodes import Loop, Mode, Site
from sparsec.ir.blocks.plan import Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript


def _permutes(subscript: Subscript) -> bool:
    return isinstance(subscript, Gather) and subscript.known == "permutation"


def distinguishing(target: Access, context: Context) -> set[str]:
    """The variables that can be told from the element written: their iterations never collide."""
    found: set[str] = set()
    for subscript in target.subscripts:
        if _permutes(subscript):
            found.update(nodes.variables_of(subscript))
        elif isinstance(subscript, Affine):
            # Each coefficient must exceed all that the smaller terms can add, as in a mixed radix.
            terms = sorted(((abs(c), name) for name, c in subscript.terms if "#" in name), reverse=True)
            while terms:
                (size, name), terms = terms[0], terms[1:]
                reach = sum(((context.extents[v] - 1) * c for c, v in terms), Affine()).value
                if reach is None or reach >= size:
                    break
                found.add(name)
    return found


def is_spatial(axis: Axis, target: Access, context: Context) -> bool:
    """Entries that come in any order can meet on an element, whatever their coordinates tell."""
    known = distinguishing(target, context)
    is_raw = any(context.tensors[entries.access.tensor].raw for entries in axes.entries_of(axis))
    return axis.name in known if is_raw else axes.is_determined(axis, known)


def first_reduction(site: Site, start: int, context: Context) -> int:
    """The depth of the outermost loop from `start` whose iterations write the same elements, else the
    block's.
    """
    for depth in range(start, len(site.above)):
        node = site.above[depth]
        if isinstance(node, Loop) and not is_spatial(node.axis, site.block.target, context):
            return depth
    return len(site.above)


def scatters(target: Access, context: Context) -> bool:
    """Whether a write leaves gaps or collides. A slice of a scan's state does neither, nor a permutation."""
    is_regular = target.is_plain or any(map(_permutes, target.subscripts))
    return not is_regular and not context.tensors[target.tensor].is_state


def opened(target: Access, bindings: Bindings, context: Context) -> Access:
    """`target` with a new variable for each subscript that scatters and that `bindings` leaves open."""
    if not scatters(target, context):
        return target
    whole = context.whole(target.tensor, target)
    fixed = (
        bindings.knows(*nodes.variables_of(subscript)) and bool(bindings.known)
        for subscript in target.subscripts
    )
    return replace(
        target,
        subscripts=tuple(
            a if keep else b for a, b, keep in zip(target.subscripts, whole.subscripts, fixed, strict=True)
        ),
    )


def cover(target: Access, loops: Sequence[Loop], bindings: Bindings) -> list[Loop]:
    """Loops that visit each element of `target` once, beneath `bindings`. They follow `loops` where they can.

    A loop over entries would miss elements, and so would a part of a reduction that numbers a
    dimension, since a tail cuts it short. Each gives way to a plain loop over its index.
    """
    names = [name for name in nodes.free_indices(target) if name not in bindings.known]
    fixed = {*names, *bindings.known}

    def is_under_way(axis: Axis) -> bool:
        return any(
            ancestor.name in bindings.splits for ancestor in axes.entries_of(axis) or axes.lineage(axis)
        )

    def is_complete(axis: Axis) -> bool:
        return not axes.entries_of(axis) and fixed.issuperset(axes.roots(axis))

    def concerns(axis: Axis) -> list[str]:
        return [ancestor.name for ancestor in axes.lineage(axis) if ancestor.name in names]

    kept = [
        loop
        for loop in loops
        if concerns(loop.axis)
        and axes.is_determined(loop.axis, fixed)
        and (is_complete(loop.axis) or (is_under_way(loop.axis) and loop.axis.name not in names))
    ]
    while True:
        known = bindings.bind(*(loop.axis for loop in kept)).known
        whole = [loop for loop in kept if known.issuperset(concerns(loop.axis))]
        if len(whole) == len(kept):
            break
        kept = whole
    result: list[Loop] = []
    missing = [name for name in names if name not in known]

    def add_plain(name: str, mode: Mode) -> None:
        missing.remove(name)
        result.extend(Loop(axis, (), mode) for axis in bindings.remaining(name) or [Index(name)])

    for loop in loops:
        if loop in kept:
            result.append(Loop(loop.axis, (), loop.mode))
        for name in dict.fromkeys(name for name in concerns(loop.axis) if name in missing):
            add_plain(name, loop.mode if loop.axis.name == name and loop.mode != "parallel" else "")
    for name in list(missing):
        add_plain(name, "")
    return result
