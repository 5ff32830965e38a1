"""Which loops are spatial for a block, and loops that cover the region that it writes."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Fused, Index, unfused
from sparsec.ir.blocks.nodes import Loop, Mode, Site
from sparsec.ir.blocks.plan import Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript


def permutes(subscript: Subscript) -> bool:
    return isinstance(subscript, Gather) and subscript.known == "permutation"


def distinguishing(target: Access, context: Context) -> set[Variable]:
    """The variables that can be told from the element written: their iterations never collide."""
    found: set[Variable] = set()
    for subscript in target.subscripts:
        if isinstance(subscript, Gather) and subscript.known in ("distinct", "permutation"):
            found.update(nodes.variables_of(subscript))
        elif isinstance(subscript, Affine) and subscript.plain:
            found.add(subscript.plain)
        elif isinstance(subscript, Affine):
            # Each coefficient must exceed all that the smaller terms can add, as in a mixed radix.
            terms = [(abs(subscript.coefficient(v)), v) for v in subscript.variables]
            terms.sort(key=lambda term: -term[0])
            while terms:
                (size, name), terms = terms[0], terms[1:]
                reach = sum(((context.extents[v] - 1) * c for c, v in terms), Affine()).value
                if reach is None or reach >= size:
                    break
                found.add(name)
    return found


def is_spatial(axis: Axis, target: Access, context: Context) -> bool:
    """Whether different iterations write different elements. Raw entries may repeat their coordinates."""
    known = distinguishing(target, context)
    is_raw = any(context[entries.access].is_raw for entries in axis.entries)
    return axis.variable in known if is_raw else axis.is_determined(known)


def first_reduction(site: Site, start: int, context: Context) -> int:
    """The depth of the outermost loop from `start` on that reduces. Without one, the block's own depth."""
    for depth in range(start, len(site.above)):
        node = site.above[depth]
        if isinstance(node, Loop) and not is_spatial(node.axis, site.block.target, context):
            return depth
    return len(site.above)


def scatters(target: Access, context: Context) -> bool:
    """Whether a write leaves gaps or collides. A slice of a scan's state does neither, nor a permutation."""
    is_regular = target.is_plain or any(map(permutes, target.subscripts))
    return not is_regular and not context[target].is_state


def opened(target: Access, bindings: Bindings, context: Context) -> Access:
    """`target` with a new variable for each subscript that scatters and that `bindings` leaves open."""
    if not scatters(target, context):
        return target
    whole = context.whole(target.tensor, target)
    pairs = zip(target.subscripts, whole.subscripts, strict=True)
    kept = (old if bindings.known and bindings.knows(*nodes.variables_of(old)) else new for old, new in pairs)
    return replace(target, subscripts=tuple(kept))


def _rest_of(axis: Axis, bindings: Bindings, fixed: set[Variable]) -> list[Axis]:
    """The axes that still have to run for it, also in a split of its fusion with others that are `fixed`."""
    begun = (split.parent for split in bindings.splits.values() if isinstance(split.parent, Fused))
    whole = next((fused for fused in begun if axis in unfused(fused) and fused.is_determined(fixed)), axis)
    parts = bindings.remaining(whole.variable)
    return [rest for part in parts for rest in _rest_of(part, bindings, fixed)] or [axis]


def cover(target: Access, loops: Sequence[Loop], bindings: Bindings) -> list[Loop]:
    """Loops that visit each element of `target` once, beneath `bindings`. They follow `loops` where they can.

    A loop over entries would miss elements, and so would a part of a reduction that numbers a
    dimension, since a tail cuts it short. Each gives way to a plain loop over its index.
    """
    names = [name for name in nodes.free_indices(target) if name not in bindings.known]
    fixed = {*names, *bindings.known}

    def is_under_way(axis: Axis) -> bool:
        return any(ancestor.variable in bindings.splits for ancestor in axis.entries or axis.lineage)

    def is_complete(axis: Axis) -> bool:
        return not axis.entries and fixed.issuperset(axis.roots)

    def concerns(axis: Axis) -> list[Variable]:
        return [ancestor.variable for ancestor in axis.lineage if ancestor.variable in names]

    def can_follow(axis: Axis) -> bool:
        numbering = (own for own in axis.lineage if own is axis or not isinstance(own, Index))
        numbers_dimension = any(own.variable in names for own in numbering)
        return is_complete(axis) or (is_under_way(axis) and not numbers_dimension)

    kept = [loop for loop in loops if concerns(loop.axis) and loop.axis.is_determined(fixed)]
    kept = [loop for loop in kept if can_follow(loop.axis)]
    while True:
        known = bindings.bind(*(loop.axis for loop in kept)).known
        whole = [loop for loop in kept if known.issuperset(concerns(loop.axis))]
        if len(whole) == len(kept):
            break
        kept = whole
    result: list[Loop] = []
    missing = [name for name in names if name not in known]

    def add_plain(name: Variable, mode: Mode) -> None:
        missing.remove(name)
        taken = [loop.axis for loop in result]  # fused indices have the rest of their loop in common
        rest = _rest_of(Index(name), bindings, fixed)
        result.extend(Loop(axis, (), mode) for axis in dict.fromkeys(rest) if axis not in taken)

    for loop in loops:
        if loop in kept:
            result.append(Loop(loop.axis, (), loop.mode))
        for name in dict.fromkeys(name for name in concerns(loop.axis) if name in missing):
            add_plain(name, loop.mode if loop.axis.variable == name and loop.mode != "parallel" else "")
    for name in list(missing):
        add_plain(name, "")
    return result
