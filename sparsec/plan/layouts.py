"""Chooses how a block's target is stored: dense, on an operand's pattern, or assembled."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations

from sparsec.analysis.graph import sparse_indices
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.blocks import blocked
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import BorrowedLevels, Copy, Declaration, Input, Output, Pinned, Temporary
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.formats import Format, Slot
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored, Subscript
from sparsec.ir.notation.support import Support, stored_accesses
from sparsec.plan.conversions import in_loop_order

_FEW = 8  # elements of a row, which cost no more than to look up the one that is present
_NARROW = 32  # the largest constant extent along which a sparse product is held dense


def choose_layout(block: Block, order: Sequence[Variable], context: Context) -> None:
    """Record the format of the target of `block`, whose loops run over the indices `order`."""
    subjects = block, context.frontiers, *order, *map(context.__getitem__, block.accesses)
    chosen = partial(_with_layout, block, order, context)
    context.tensors[block.writes] = context.recall(choose_layout, subjects, chosen)


def _with_layout(block: Block, order: Sequence[Variable], context: Context) -> Declaration:
    target, tensor = block.target, context.tensors[block.writes]
    if not tensor.has_gaps or not tensor.shape or (tensor.format and tensor.format.is_dense):
        return replace(tensor, format=tensor.format or formats.dense(len(tensor.shape)))
    if tensor.step is not None:  # the slices take each other's place, so they have one format
        return tensor
    present = context.support(block.value)
    is_intersection = not present.is_union and len(present.parts) != 1
    for source in _covering(present, context) if target.is_plain and not isinstance(tensor, Pinned) else ():
        skips = context[source].skips_entries or is_intersection
        if skips and isinstance(tensor, Copy) and not context.is_literal:
            continue  # it is asked for to be rid of the entries that would be skipped
        found = _borrowed(target, source, present, context)
        is_fit = found and (
            not isinstance(tensor, Output) or _is_exact(found[1], present, target.dtype, context)
        )
        if found and is_fit and tensor.format in (None, found[0]):
            return replace(tensor, format=found[0], pattern=found[1], skips_entries=skips)
    if tensor.format is not None:
        return tensor
    driven = {index for index in sparse_indices(present, context) if not index.is_sequential}
    # A constant extent is small. But for a batch of rows of a product, it would multiply a long one.
    least = _NARROW if target.is_plain and block.summed and not context.is_literal else math.inf
    sized = zip(target.subscripts, tensor.shape, strict=True)
    long = (s for s, extent in sized if extent.value is None or extent.value > least)
    spread = sum(not target.is_plain or not driven.isdisjoint(nodes.variables_of(s)) for s in long)
    has_thin_rows = tensor.is_thin or _has_thin_rows(target, present, context)
    is_thin = spread > 1 or (has_thin_rows and not context.is_literal)
    if is_thin or tensor.name in context.frontiers or any(map(context.is_huge, tensor.shape)):
        layout = in_loop_order(target, order, context)
        is_by_rows = layout.has_dense_rows and set(order[:1]) & set(target.plain) and not context.is_literal
        sides = block_sides(block, context) if is_by_rows else None
        return replace(tensor, format=blocked(layout.dimensions, sides) if sides else layout)
    return replace(tensor, format=formats.dense(len(tensor.shape)))


def compress(plan: Plan, name: str) -> Plan:
    """Have the temporary `name` assembled, where a small extent would have left it dense."""
    context = plan.context.copy()
    tensor = context.tensors[name]
    is_open = tensor.format is None and not (tensor.is_pinned or tensor.is_guarded)
    if not (type(tensor) is Temporary and is_open and tensor.has_gaps and tensor.shape):
        raise ScheduleError(f"{name} is not a temporary with absent elements, or has a format already")
    context.update(name, is_thin=True)
    return Plan(context, plan.blocks)


def ties(target: Access) -> list[tuple[int, int]]:
    """The pairs of dimensions in which the index of one picks the other: (0, 1) for `P[i,g[i]]`."""
    pairs = permutations(range(len(target.subscripts)), 2)
    return [(a, b) for a, b in pairs if target.plain[a] in nodes.variables_of(target.subscripts[b])]


def _has_thin_rows(target: Access, present: Support, context: Context) -> bool:
    """Whether each of many rows is known to get few of its elements: by a scatter, a test or a gather."""

    def size(extent: Affine) -> float:
        return sys.maxsize if extent.value is None else extent.value

    shape = context[target].shape
    for row, column in ties(target):
        others = set(nodes.variables_of(target.subscripts[column])) - {target.plain[row]}
        choices = math.prod(size(context.extents[index]) for index in others)
        if size(shape[row]) > _FEW and size(shape[column]) > _FEW * choices:
            return True
    tests = (test for test in present.required if {*nodes.free_indices(test)} <= {*target.plain})
    picks = (t for t in tests if context.long_indices(t) and (bounds.confined(t) or _is_picked(t)))
    return any(all(size(context.extents[i]) > _FEW for i in _spread_along(test, context)) for test in picks)


def _spread_along(test: Expr, context: Context) -> Sequence[Variable]:
    """The indices that must be long for it to leave out much. Rows of a matrix are thin, however few."""
    if isinstance(test, Stored) and (layout := context[test.access].format):
        return nodes.variables_of(test.access.subscripts[layout.dimensions[-1]]) or test.access.variables
    return nodes.free_indices(test)


def _is_picked(atom: Expr) -> bool:
    return isinstance(atom, Stored) and bool(nodes.children(atom.access)) and len(atom.access.variables) > 1


def block_sides(block: Block, context: Context) -> tuple[int, ...] | None:
    """Of the full blocks that a matrix comes in, if it is computed from blocked operands under no test."""
    sides: dict[Variable | None, set[int]] = {}
    for atom in context.support(block.value).atoms():
        if not isinstance(atom, Stored) or not atom.access.is_plain or context[atom.access].is_raw:
            return None
        for slot in context[atom.access].layout.slots:
            is_full = slot.part == "//" or (slot.part and slot.level.is_dense)
            sides.setdefault(atom.access.plain[slot.dimension], set()).add(slot.block if is_full else 1)
    found = [sides.get(index, {1}) for index in block.target.plain]
    is_huge = any(map(context.is_huge, context[block.target].shape))
    is_matrix = block.target.is_plain and len(found) == 2 and not (block.sequence or is_huge)
    fits = (
        is_matrix
        and all(len(own) == 1 and own != {1} for own in found)
        and block.monoid in (None, algebra.SUM)
    )
    return tuple(map(max, found)) if fits else None


def _covering(present: Support, context: Context) -> Iterator[Access]:
    """The accesses outside whose pattern nothing is present. In a sum, all terms have to lie on that."""
    if not present.is_union:
        yield from (atom.access for atom in present.required if isinstance(atom, Stored))
        return
    for term in (part.access for part in present.parts if isinstance(part, Stored)):
        place = place_of(term, context)
        alike = {Stored(access) for access in stored_accesses(present) if place_of(access, context) == place}
        if not context[term].skips_entries and not present.keep(alike.__contains__).always:
            yield term


def place_of(access: Access, context: Context) -> tuple[BorrowedLevels, tuple[Subscript, ...]]:
    """The pattern that `access` lies on, and the subscripts of its levels."""
    tensor = context[access]
    pattern = tensor.pattern or BorrowedLevels(tensor.name, len(tensor.layout.slots))
    return pattern, tuple(access.subscripts[slot.dimension] for slot in tensor.layout.slots)


def _borrowed(
    target: Access, source: Access, present: Support, context: Context
) -> tuple[Format, BorrowedLevels] | None:
    """The leading levels of `source` with dense ones after them, if that can hold `target`."""
    tensor, slots = context[source], list[Slot]()
    if tensor.is_raw or (not tensor.outlives_loops and tensor.pattern is None):
        return None
    for slot in tensor.layout.slots:
        name = source.plain[slot.dimension]
        if (
            name not in target.plain
            or source.plain.count(name) > 1
            or not context.spans(source, slot.dimension)
        ):
            break
        slots.append(replace(slot, dimension=target.plain.index(name)))
    while len(slots) < len(tensor.layout.slots) and slots and slots[-1].level.is_dense:
        slots.pop()
    halves = [slot.dimension for slot in slots if slot.part]
    if all(slot.level.is_dense for slot in slots) or any(halves.count(d) != 2 for d in halves):
        return None
    # Listed rows would have to be searched for, and those of a list of coordinates take room for each entry.
    is_by_rows = len(slots) == 1 < len(tensor.layout.slots) and not context.is_literal
    if is_by_rows and not context.is_huge(context[target].shape[slots[0].dimension]):
        return None
    rest = [d for d in range(len(target.plain)) if all(slot.dimension != d for slot in slots)]
    if any(target.plain[dimension] in sparse_indices(present, context) for dimension in rest):
        return None
    if tensor.pattern is not None:
        pattern = BorrowedLevels(tensor.pattern.owner, min(len(slots), tensor.pattern.levels))
    else:
        pattern = BorrowedLevels(tensor.name, len(slots))
    return Format((*slots, *(Slot(formats.DENSE, dimension) for dimension in rest))), pattern


def _is_exact(pattern: BorrowedLevels, present: Support, dtype: DType, context: Context) -> bool:
    """Whether a result may take an operand's whole pattern: it would drop only the operand's own zeros.

    A result of bools does have to drop those.
    """
    owner = context.tensors[pattern.owner]
    if not isinstance(owner, Input) or pattern.levels != len(owner.layout.slots):
        return False
    sources = stored_accesses(present)
    tests = [atom for atom in present.atoms() if not isinstance(atom, Stored)]
    tested = (nodes.children(test)[0] if nodes.is_call(test, algebra.CAST) else test for test in tests)
    return len({place_of(source, context) for source in sources}) == 1 and all(
        value in sources and (dtype is not BOOL or context.is_literal) for value in tested
    )
