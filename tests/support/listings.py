"""Tries a pass on a few statements of the loop IR, and compares their listings before and after."""

from textwrap import dedent

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import FLOAT64, INT32
from sparsec.ir.loops import visit
from sparsec.ir.loops.printer import show_body, verify

i, j, k, m, n, p = map(ir.Var, "ijkmnp")
a, s = ir.Var("a", FLOAT64), ir.Var("s", FLOAT64)
x, y, t = (ir.Var(name, ir.Pointer(FLOAT64)) for name in "xyt")
pos, crd = (ir.Var(name, ir.Pointer(INT32)) for name in ("pos", "crd"))
NOUGHT = ir.zero(FLOAT64)
_ALLOCATOR = ir.Var("allocator", ir.Pointer(ir.Struct("sc_allocator")))


def plus(left, right):
    return ir.apply(algebra.ADD, left, right)


def times(left, right):
    return ir.apply(algebra.MULTIPLY, left, right)


def add_to(target, term):
    return ir.Assign(target, plus(target, term))


def loop(var, stop, *body, start=0, **fields):
    return ir.For(var, ir.index(start), ir.index(stop), body, **fields)


def parallel(part, *body):
    return ir.Parallel(part, ir.Const(4), ir.Const(2), dynamic=False, body=body)


def module(*body, cleanup=(), block=None, **fields):
    """One entry point, whose parameters are the variables that it does not declare."""
    every = body + cleanup
    own = {ir.CONTEXT, ir.THREADS, *map(visit.declared, visit.statements(every))}
    extents = (extent for operand in fields.get("untrusted", ()) for extent in operand.extents.values())
    used = (*visit.all_nodes(every), *extents)
    free = dict.fromkeys(node for node in used if isinstance(node, ir.Var) and node not in own)
    entry = ir.Procedure("kernel", (*free, _ALLOCATOR, ir.THREADS), ir.STATUS, body, "", cleanup, block)
    return ir.Module((entry,), **fields)


def assert_listing(procedure, listing):
    assert show_body(procedure.body + procedure.cleanup) == dedent(listing).strip()


def assert_rewrites(run, given, before, after):
    """Returns the module that the pass `run` makes of `given`."""
    assert_listing(given.entries[0], before)
    verify(given)
    result = run(given)
    assert_listing(result.entries[0], after)
    verify(result)
    return result


def assert_keeps(run, given, listing):
    return assert_rewrites(run, given, listing, listing)
