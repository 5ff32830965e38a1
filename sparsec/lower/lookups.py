"""Keeps a look-up in a scattered row from costing more than the merge that it stands for.

A loop that traverses one segment and looks each coordinate up in a scattered one pays for the whole of
the first. Where that is by far the longer, it gallops from one scattered coordinate to the next.
"""

from collections.abc import Callable

from sparsec.analysis.paths import AccessPath
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Entries, Part
from sparsec.ir.blocks.nodes import Site, blocks_in
from sparsec.ir.blocks.tensors import Scratch
from sparsec.ir.notation.nodes import Access, Stored
from sparsec.lower import cursors, ranges
from sparsec.lower.scope import Scope


@frozen(slots=True)
class Lookup:
    traversed: AccessPath
    scattered: AccessPath
    chunk: int | None  # the entries in one iteration, if the loop counts chunks and not positions


def lookup_at(scope: Scope, site: Site) -> Lookup | None:
    """The look-up on which every effect of the loop at `site` depends, if there is one."""
    analysis, axis, chunk = scope.analysis, site.loop.axis, None
    if isinstance(axis, Part) and axis.is_outer and isinstance(entries := axis.split.parent, Entries):
        if len(entries.axes) > 1 or not axis.split.factor or axis.split.inner in scope.bindings.known:
            return None
        traversed, chunk = ranges.driver(scope, entries), axis.split.factor
    elif (sole := analysis.domain(site).sole) and sole.is_plain:
        traversed = sole.path
    else:
        return None
    blocks = [b for b in blocks_in(site.node) if not analysis.is_private(b.writes, site.address)]
    if len(blocks) != 1 or blocks[0].init is not None or traversed.last.part or not _is_index(traversed):
        return None
    for atom in analysis.context.support(blocks[0].value).required:
        scattered = _source(scope, atom.access, traversed) if isinstance(atom, Stored) else None
        if scattered is not None:
            return Lookup(traversed, scattered, chunk)
    return None


def _is_index(path: AccessPath) -> bool:
    return isinstance(path.last.subscript, Affine) and path.last.subscript.plain is not None


def _source(scope: Scope, access: Access, traversed: AccessPath) -> AccessPath | None:
    """The segment that was scattered into the tensor of `access`, if `traversed` subscripts it."""
    if not isinstance(scope.context[access], Scratch):
        return None
    copy = scope.analysis.writers[access.tensor].block
    path = scope.analysis.path(copy.value) if isinstance(copy.value, Access) else None
    if path is None or path.last.level.is_dense or path.last.part or path.last.repeats:
        return None
    pairs = zip(copy.target.subscripts, access.subscripts, strict=True)
    is_same = (path.last.subscript, traversed.last.subscript) in pairs and _is_index(path)
    return path if is_same and scope.can_enter(path) else None


def gallop(
    scope: Scope, lookup: Lookup, iteration: Callable[[Scope, ir.Expr], ir.Body]
) -> tuple[ir.Expr, ir.Body]:
    """When to gallop, and the loop that does. `iteration` gives one of the loop that it replaces."""
    scope.unit.merged.update([lookup.traversed.owner, lookup.scattered.owner])
    start, end = cursors.segment(scope, lookup.traversed)
    first, last = cursors.segment(scope, lookup.scattered)
    outer, entry = scope.child(), ir.Var(cursors.name_of(lookup.scattered, "p"))
    position = outer.variable(cursors.name_of(lookup.traversed, "p"), start)
    inner, wanted = outer.child(), cursors.coordinate_at(scope, lookup.scattered, entry)
    inner.emit(ir.Assign(position, cursors.find(inner, lookup.traversed, position, end, wanted, ir.SEEK)))
    inner.emit(*ir.when(ir.negate(ir.less(position, end)), [ir.Break()]))
    if lookup.chunk is None:
        inner.emit(*iteration(inner, position), ir.Assign(position, position + 1))
    else:
        chunk = inner.let("chunk", ir.quotient(position - start, lookup.chunk))
        inner.emit(*iteration(inner, chunk), ir.Assign(position, start + (chunk + 1) * lookup.chunk))
    outer.emit(ir.For(entry, first, last, inner.body))
    return ir.less((last - first + 2) * ir.Named("SC_GALLOP_COST"), end - start), outer.body
