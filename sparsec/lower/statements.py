"""The statement that a block becomes, once all its loops are in place."""

from sparsec.analysis.marks import marked_source
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Scratch
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation import nodes
from sparsec.ir.notation.support import stored_accesses
from sparsec.lower import assembly, borders, refill, threads, values
from sparsec.lower.scope import Scope


def lower_block(scope: Scope, block: Block, last: Loop | None) -> None:
    """In the lanes of a vector or an unrolled loop, an absent update is blended away rather than skipped.

    `last` is the innermost loop around the block.
    """
    inner, name = scope.child(), block.target.tensor
    present, source = scope.unit.context.support(block.value), nodes.split_where(block.value)[0]
    inner.guard(values.condition(inner, scope.analysis.home(block)))
    if name in inner.streams:
        inner.guard(values.present(inner, present))
        assembly.write(inner, inner.streams[name], values.value(inner, source))
        return scope.emit(*inner.body)
    if name in inner.refills:
        inner.guard(values.present(inner, present))
        refill.write(inner, inner.refills[name], values.value(inner, source))
        return scope.emit(*inner.body)

    element, flag = values.element(inner, block.target), values.flag(inner, block.target)
    # Whether a scattered row has an entry is as good as random, so a branch on it would often miss.
    branchless = (last is not None and last.mode in ("vectorize", "unroll")) or any(
        isinstance(scope.unit.context.tensors[a.tensor], Scratch) for a in stored_accesses(present)
    )
    mark = scope.mark(name)
    if mark == "-0":
        _write_summed(inner, block, element)
    elif block.init is not None:
        inner.emit(ir.Assign(element, values.choose(inner, present, source, values.value(inner, block.init))))
        if flag is not None:
            inner.emit(ir.Assign(flag, values.present(inner.child(), present)))
    elif (
        branchless
        and (flag is None or _has_flags_in_lanes(scope, block, last))
        and block.monoid
        and not block.atomic
        and block.name not in inner.borders
        and values.is_harmless(inner, present)
    ):
        contribution = values.choose(inner, present, source, values.value(inner, block.identity))
        inner.emit(ir.Assign(element, values.combine(inner, block.monoid, element, contribution)))
        if flag is not None:
            inner.emit(ir.Assign(flag, ir.Op("or", (flag, values.present(inner.child(), present)), "bool")))
    else:
        inner.guard(values.present(inner, present))
        if block.name in inner.borders:
            borders.update(inner, inner.borders[block.name], element, values.value(inner, source))
        elif block.atomic and threads.is_contended(scope, name):
            threads.update(inner, block, element, values.value(inner, source))
        elif mark and block.role != "clear":
            inner.emit(ir.Assign(element, ir.Op("mark", (values.value(inner, source),), element.dtype)))
        else:
            inner.emit(
                ir.Assign(element, values.combine(inner, block.monoid, element, values.value(inner, source)))
            )
        if flag is not None:
            inner.emit(ir.Assign(flag, ir.Const(block.role not in ("init", "clear"), "bool")))
    return scope.emit(*inner.body)


def _write_summed(scope: Scope, block: Block, element: ir.Expr) -> None:
    """Write to a tensor in which -0.0 stands for "absent". A term of -0.0 is added as +0.0."""
    source, dtype = nodes.split_where(block.value)[0], element.dtype
    if block.role == "init":
        return scope.emit(ir.Assign(element, ir.minus_zero(dtype)))
    if copied := marked_source(block, scope.analysis.buffers):
        term = values.element(scope, copied)
    else:
        inner, present = scope.child(), scope.unit.context.support(block.value)
        test, is_harmless = values.present(inner, present), values.is_harmless(scope, present)
        unsigned = ir.Op("term", (values.value(inner, source),), dtype)
        term = ir.select(test, unsigned, ir.minus_zero(dtype), "blend" if is_harmless else "select")
    return scope.emit(ir.Assign(element, values.combine(scope, block.monoid, element, term)))


def _has_flags_in_lanes(scope: Scope, block: Block, last: Loop | None) -> bool:
    """Whether each lane of a vector is present or absent for itself. Otherwise one branch serves them all."""
    if last is None or last.mode != "vectorize":
        return False
    flagged = (block.target.plain[d] for d in scope.analysis.buffers[block.target.tensor].flags or ())
    return not {axis.variable for axis in last.axis.lineage}.isdisjoint(flagged)
