"""Lists the dense loops and the dense arrays of a scheduled nest, for the runtime to warn of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from sparsec.analysis.causes import Causes
from sparsec.analysis.domains import ANYWHERE, Analysis, Presence, Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Buffer
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Address, Site
from sparsec.ir.blocks.plan import Context
from sparsec.ir.blocks.tensors import Input, Output, operand_behind
from sparsec.ir.expenses import Expense, Kind, entries_symbol
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import all_of, pattern
from sparsec.ir.variant import Variant


@frozen(slots=True)
class _Sweep:
    """The points that some nested loops visit. An index that they narrow in another way counts as one."""

    dense: tuple[Variable, ...] = ()  # the indices that take all their values
    sparse: frozenset[Variable] = frozenset()  # those that do not
    paths: tuple[AccessPath, ...] = ()  # that a loop follows to all its entries
    entries: tuple[Affine, ...] = ()  # the number of an operand's entries, if the loops go through them


def expenses(
    analysis: Analysis, statements: Sequence[Statement], planned: Context, variant: Variant
) -> tuple[Expense, ...]:
    """Arrays come before loops, and each in the program's order: of equal expenses, the first is the root.

    `planned` declares the tensors of `statements` as they were before any step.
    """
    causes = Causes(statements, planned, analysis, variant)
    computed = (buffer for buffer in analysis.buffers.values() if not isinstance(buffer.tensor, Input))
    arrays = [expense for buffer in computed for expense in _arrays(buffer, causes, analysis.context)]
    return tuple(dict.fromkeys([*arrays, *_work(analysis, causes)]))


def _arrays(buffer: Buffer, causes: Causes, context: Context) -> Iterator[Expense]:
    tensor, is_output = buffer.tensor, isinstance(buffer.tensor, Output)
    kind: Kind = "result" if is_output else "temporary"
    sizes, dtype = {window.dimension: window.size for window in buffer.windows}, tensor.dtype
    if buffer.is_assembled and buffer.layout is not None:
        if is_output:
            yield causes.expense("entries", tensor.name, tensor.shape, (), 0)
        top = takewhile(lambda slot: slot.level.is_dense and not slot.part, buffer.layout.slots)
        kind, dtype = "rows", context.index_type
        sizes = {slot.dimension: tensor.shape[slot.dimension] for slot in top}
    extents = [sizes[dimension] for dimension in sorted(sizes)]
    if (operand := _entries_borrowed(buffer)) is not None:
        extents.insert(0, Affine.of(entries_symbol(operand)))
    # The extent of a scatter's target may be a constant, which has no symbol to be known by.
    scattered = causes.scattered_dimensions(tensor.name)
    suspects = [n for d, n in sizes.items() if causes.is_suspect(n) or d in scattered]
    if extents or kind == "result":
        yield causes.expense(kind, tensor.name, extents, suspects, np.dtype(dtype).itemsize)


def _entries_borrowed(buffer: Buffer) -> str | None:
    """The operand for each of whose entries `buffer` holds its windows, if there is one."""
    owner = buffer.owner
    if owner is None or buffer.fixed_levels or buffer.levels < len(owner.layout.slots):
        return None
    return operand_behind(owner)


def _work(analysis: Analysis, causes: Causes) -> Iterator[Expense]:
    context, sweeps = analysis.context, dict[Address, _Sweep]()
    for site in sorted(analysis.sites, key=lambda site: not site.block.computes):
        block, sweep, known = site.block, _Sweep(), site.bindings().known
        for outer in site.loop_sites():
            sweep = sweeps[outer.address] = sweeps.get(outer.address) or _entering(outer, sweep, analysis)
        if any(map(block.searches, block.summed)):  # it ends at the first hit
            known &= set(nodes.free_indices(block.target))
        suspects = {index for index in known if causes.is_suspect(context.extents.get(index, Affine()))}
        # A dense array that spans several of them is no sparser than the loops, as in a matrix product.
        dense = (set(access.plain) for access in block.reads if not context[access].has_gaps)
        backed = {index for plain in dense if len(plain & suspects) > 1 for index in plain}
        indices = [index for index in sweep.dense if index in known]
        if left := [context.extents[index] for index in indices if index in suspects - backed]:
            extents = [context.extents[index] for index in indices]
            yield causes.expense("work", block.writes, [*sweep.entries, *extents], [*sweep.entries, *left], 0)


def _entering(site: Site, outside: _Sweep, analysis: Analysis) -> _Sweep:
    """What is swept inside the loop at `site`."""
    needed, roots = analysis.needed(site), site.loop.axis.roots
    if _is_whole(site, _widened(needed), set(outside.dense), analysis):
        fresh = (index for index in roots if index not in outside.sparse)
        return replace(outside, dense=tuple(dict.fromkeys([*outside.dense, *fresh])))
    narrowed, paths, entries = set(roots), outside.paths, outside.entries
    match analysis.domain(site, needed).drivers.parts:
        case (Traversal(path=path),):
            paths = (*paths, path)
            if not entries and (operand := _operand_swept(paths, outside.dense, analysis)):
                narrowed.update(nodes.variables_of(*(step.subscript for step in path.steps)))
                entries = (Affine.of(entries_symbol(operand)),)
    dense = tuple(index for index in outside.dense if index not in narrowed)
    return _Sweep(dense, outside.sparse | narrowed, paths, entries)


def _widened(needed: Presence) -> Presence:
    """`needed` without the tests of coordinates that hold in a share of all points, as `j < i` does."""
    tests = [atom for atom in needed.atoms() if not isinstance(atom, AccessPath) and not nodes.accesses(atom)]
    thin = set(pattern(all_of(tests)).atoms())
    wide = {test for test in tests if test not in thin and len(nodes.free_indices(test)) > 1}
    return needed.keep(lambda atom: atom not in wide)


def _is_whole(site: Site, needed: Presence, dense: set[Variable], analysis: Analysis) -> bool:
    """Whether a loop visits all its coordinates, at each point of the `dense` indices around it."""
    # Whatever narrows a loop, be it a level or a bound, sets its domain apart from that of no condition.
    if site.loop.axis.entries or analysis.domain(site, needed) != analysis.domain(site, ANYWHERE):
        return False
    before = site.bindings()

    def may_skip_loop(atom: AccessPath | Expr) -> bool:
        if isinstance(atom, AccessPath):  # if the loops around follow its entries, it is always there
            return not dense.isdisjoint(atom.known(before).sparse_variables)
        return before.knows(*nodes.free_indices(atom))

    return site.loop.is_sequential or needed.keep(may_skip_loop).always


def _operand_swept(paths: Sequence[AccessPath], dense: Sequence[Variable], analysis: Analysis) -> str | None:
    """The operand to all of whose entries the last of `paths` leads, if each level is followed or dense."""
    path = paths[-1]
    owner = analysis.context.tensors[path.owner]
    is_swept = all(
        isinstance(step.subscript, Affine) and (step.subscript.plain in dense or path.prefix(n + 1) in paths)
        for n, step in enumerate(path.steps)
    )
    return operand_behind(owner) if is_swept and len(path.steps) == len(owner.layout.slots) else None
