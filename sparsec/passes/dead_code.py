"""Drops what nothing uses, so that lowering may name every position that could be wanted.

let p = search(A_crd, 0, n, j)          y[i] = x[i]
var total = 0                     ->
y[i] = x[i]
"""

from collections.abc import Iterable

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit


@visit.on_bodies
def remove_dead_code(body: ir.Body) -> ir.Body:
    return live(body)


def live(body: ir.Body) -> ir.Body:
    """One sweep from the end finds most of it. More are needed only where a loop's last use goes."""
    while True:
        size, body = len(visit.statements(body)), _swept(body, _updated_and_read(body))
        if len(visit.statements(body)) == size:
            return _without_idle_frees(body)


def _without_idle_frees(body: ir.Body) -> ir.Body:
    every = visit.statements(body)
    idle = {s.array for s in every if isinstance(s, ir.Free)} - {visit.declared(s) for s in every}
    if not idle:
        return body
    return visit.expand(body, lambda s: () if isinstance(s, ir.Free) and s.array in idle else None)


def _reads(statement: ir.Stmt) -> Iterable[ir.Expr]:
    """To free an array is no use of it."""
    parts = () if isinstance(statement, ir.Free) else visit.nodes(statement)
    return [node for node in parts if isinstance(node, ir.Var)]


def _written(statement: ir.Stmt) -> ir.Expr | None:
    """The variable or array that the statement stores to."""
    if not isinstance(statement, ir.Assign):
        return None
    return statement.target.array if isinstance(statement.target, ir.Load) else statement.target


def _updated_and_read(body: ir.Body) -> set[ir.Expr]:
    """The variables that are stored to and matter: all but local ones that only their own updates read."""
    every = visit.statements(body)
    arrays = {s.var for s in every if isinstance(s, ir.Array | ir.Allocate)}
    stored = {target for statement in every if isinstance(target := _written(statement), ir.Var)}
    read: set[ir.Expr] = set()
    for statement in every:
        own = _written(statement)
        is_local = own in arrays or (isinstance(statement, ir.Assign) and statement.target is own)
        read.update(var for var in _reads(statement) if not (is_local and var is own))
    return read & stored


def _swept(body: ir.Body, needed: set[ir.Expr]) -> ir.Body:
    """`needed` gains the variables that the kept statements use."""
    kept: list[ir.Stmt] = []
    for statement in reversed(body):
        inner = {name: _swept(part, needed) for name, part in reversed(visit.bodies(statement).items())}
        is_empty = inner and all(isinstance(s, ir.Comment) for part in inner.values() for s in part)
        declares = isinstance(statement, ir.Let | ir.Array | ir.Allocate)
        result = visit.declared(statement) if declares else _written(statement)
        is_unused = isinstance(result, ir.Var) and result not in needed
        if not is_unused and (not is_empty or isinstance(statement, ir.While)):
            needed.update(_reads(statement))
            kept.append(visit.with_fields(statement, inner))
    return tuple(reversed(kept))
