"""Keeps the C compiler from putting a serial loop in vectors if that loop gathers.

GCC would load each lane by itself and then add the lanes one by one, which takes up to three times as long.
A loop that gains from gathers in vectors has been marked by the schedule.

    for p in range(a, b):              ->    for p in range(a, b) [is_scalar=True]:
      s = s + vals[p] * x[crd[p]]              s = s + vals[p] * x[crd[p]]
"""

from dataclasses import replace

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit

_OBSTACLES = (ir.While, ir.Break, ir.Goto, ir.Return, ir.Do)


@visit.on_bodies
def keep_gathers_scalar(body: ir.Body) -> ir.Body:
    return visit.expand(body, _marked)


def _marked(loop: ir.Stmt) -> ir.Body | None:
    if isinstance(loop, ir.For | ir.While) and (counter := _counter(loop)) and _is_tempting(loop.body):
        return (replace(loop, is_scalar=True),) if _gathers(loop.body, counter) else None
    return None


def _counter(loop: ir.For | ir.While) -> ir.Var | None:
    """Of a serial loop that takes equal steps."""
    if isinstance(loop, ir.For):
        return loop.var if loop.mode is ir.Mode.SERIAL and not loop.copies else None
    match loop.body[-1:]:
        case [ir.Assign(ir.Var() as counter, ir.Op(algebra.ADD, (old, ir.Const())))] if old is counter:
            return counter
    return None


def _is_tempting(body: ir.Body) -> bool:
    """Whether it is straight scalar code once its loops are unrolled. No compiler tries any other."""
    for statement in visit.statements(body):
        is_loop = isinstance(statement, ir.For) and statement.trips is None
        if is_loop or isinstance(statement, _OBSTACLES):
            return False
    return not any(isinstance(node.dtype, ir.Vector) for node in visit.all_nodes(body))


def _gathers(body: ir.Body, counter: ir.Var) -> bool:
    """Whether it loads from a place that depends on what the same iteration has loaded."""
    moving, loaded = {counter}, set[ir.Expr]()

    def is_moving(node: ir.Expr) -> bool:
        return not moving.isdisjoint(visit.variables(node))

    def is_loaded(node: ir.Expr) -> bool:
        return any(n in loaded or (isinstance(n, ir.Load) and is_moving(n.offset)) for n in visit.walk(node))

    for let in visit.each(body, ir.Let):
        if is_loaded(let.value):
            loaded.add(let.var)
        elif is_moving(let.value):
            moving.add(let.var)
    assigned = {assignment.target for assignment in visit.each(body, ir.Assign)}
    loads = (node for node in visit.all_nodes(body) if isinstance(node, ir.Load))
    return any(is_loaded(load.offset) and load not in assigned for load in loads)
