"""Drops what nothing uses, so that lowering may name every position that could be wanted."""

from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit


def simplify(body: ir.Body) -> ir.Body:
    while (smaller := _prune(body, _used(body))) != body:
        body = smaller
    return body


def _used(body: ir.Body) -> set[ir.Expr]:
    """The variables that are read, other than to update themselves."""
    used: set[ir.Expr] = set()
    local = {statement.var for statement in visit.statements(body) if isinstance(statement, ir.Array)}
    for statement in visit.statements(body):
        if isinstance(statement, ir.Assign) and isinstance(statement.target, ir.Var):
            used.update(
                e for e in visit.walk(statement.value) if isinstance(e, ir.Var) and e != statement.target
            )
        elif (
            isinstance(statement, ir.Assign)
            and isinstance(statement.target, ir.Load)
            and statement.target.array in local
        ):
            used.update(
                e for e in visit.walk(statement.target.offset, statement.value) if isinstance(e, ir.Var)
            )
        else:
            used.update(e for e in visit.walk(*visit.expressions(statement)) if isinstance(e, ir.Var))
    return used


def _prune(body: ir.Body, used: set[ir.Expr]) -> ir.Body:
    kept: list[ir.Stmt] = []
    for statement in body:
        statement = visit.map_bodies(statement, lambda inner: _prune(inner, used))
        match statement:
            case ir.Let(var, ir.Call(arguments=(ir.Op(dtype="sc_context*"), *_)) as call) if var not in used:
                kept.append(ir.Do(call))  # a call that takes the context has an effect
            case ir.Let() | ir.Array() if statement.var not in used and statement.var.dtype not in (
                "sc_buffer",
                "sc_assembly",
            ):
                pass
            case ir.Assign(ir.Var() as target) | ir.Assign(ir.Load(ir.Var() as target)) if target not in used:
                pass
            case ir.For(body=()) | ir.Section(body=()) | ir.If(body=(), otherwise=()):
                pass
            case ir.Assign(ir.Var() as target, ir.Const()) if (
                kept and isinstance(kept[-1], ir.Let) and kept[-1].var == target
            ):
                kept[-1] = ir.Let(target, statement.value, mutable=True)
            case ir.Assign(target, ir.Op("add", (old, rest))) if (
                old == target and _was_zeroed(kept, target) and target not in visit.walk(rest)
            ):
                kept[-1] = (
                    ir.Let(kept[-1].var, rest, mutable=True)
                    if isinstance(kept[-1], ir.Let)
                    else ir.Assign(target, rest)
                )
            case ir.Section(title=""):
                kept += statement.body
            case ir.If(body=(ir.If(otherwise=()) as inner,), otherwise=()):
                kept.append(ir.If(ir.both(statement.condition, inner.condition), inner.body))
            case _:
                kept.append(statement)
    return tuple(kept)


def _was_zeroed(before: list[ir.Stmt], target: ir.Expr) -> bool:
    match before[-1:]:
        case [ir.Assign(place, ir.Const(0)) | ir.Let(place, ir.Const(0))]:
            return place == target
    return False
