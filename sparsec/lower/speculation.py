"""A sum is first tried without regard to the marks of absence, and done again if they could have mattered.

A factor that is marked absent is a zero, so its term is zero or NaN. A total that is not NaN is therefore
right, and one that is not zero either is present. Testing every term costs more than the arithmetic.
"""

from collections.abc import Callable

from sparsec.analysis.marks import ignores_sign_of_zero
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.nodes import Loop, Node, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.loops import nodes as ir
from sparsec.lower import values
from sparsec.lower.scope import Scope


def applies(scope: Scope, site: Site) -> bool:
    """Whether the loop adds up one whole index into a register, and marks would slow that."""
    index = site.loop.axis.roots
    if len(index) > 1 or not _is_serial(site.loop, index):
        return False
    (block,) = blocks_in(site.node)
    buffers, memory = scope.analysis.buffers, scope.memory.get(block.target.tensor)
    marked = {a.tensor for a in (block.target, *block.reads) if buffers[a.tensor].mark == "-0"}
    return (
        bool(marked)
        and block.monoid == algebra.SUM
        and block.init is None
        and memory is not None
        and memory.values.dtype in dtypes.FLOATS
        and memory.flags is None
        and not any(index[0] in outer.axis.roots for outer in site.loops())
        and all(ignores_sign_of_zero(block, name) for name in marked)
    )


def _is_serial(node: Node, index: list[Variable]) -> bool:
    """Whether `node` is one block, in loops over `index` alone that run in order."""
    if not isinstance(node, Loop):
        return isinstance(node, Block)
    is_plain = node.mode in ("", "unroll") and not (node.first or node.otherwise or node.intrinsic)
    return is_plain and node.axis.roots == index and len(node.body) == 1 and _is_serial(node.body[0], index)


def speculate(scope: Scope, site: Site, lower: Callable[[Scope], None]) -> None:
    (block,) = blocks_in(site.node)
    total = values.element(scope, block.target)
    before = scope.unit.var("before", total.dtype)
    hasty, careful = scope.child(), scope.child()
    hasty.is_speculative = True
    lower(hasty)
    lower(careful)
    if scope.analysis.buffers[block.target.tensor].mark:
        is_sure = ir.Op("greater", (ir.Op("abs", (total,), total.dtype), values.zero(total.dtype)), "bool")
    else:
        is_sure = ir.Op("equal", (total, total), "bool")
    is_doubtful = ir.Call("sc_unlikely", (ir.Op("invert", (is_sure,), "bool"),), "bool")
    again = ir.Section("Again, heeding what is absent.", (ir.Assign(total, before), *careful.body))
    scope.emit(ir.Let(before, total), *hasty.body, ir.If(is_doubtful, (again,)))
