"""Turns each check into a jump: out of the procedure, past its cleanup, or out of one thread's part.

check n < 0, status=SC_CORRUPT    ->    if n < 0: return SC_CORRUPT
...                                     ...
                                        return SC_OK
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit

_Leave = Callable[[ir.Expr | None], ir.Body]  # from a check's status to the statements that give up


def resolve_exits(module: ir.Module) -> ir.Module:
    entries = (_on_gpu(entry) if entry.block else _on_cpu(entry) for entry in module.entries)
    return replace(module, entries=tuple(entries))


def _record(status: ir.Expr | None) -> ir.Body:
    return () if status is None else (ir.do("sc_fail", ir.CONTEXT, status),)


def _on_gpu(stage: ir.Procedure) -> ir.Procedure:
    return replace(stage, body=_resolved(stage.body, lambda status: (*_record(status), ir.Return())))


def _on_cpu(entry: ir.Procedure) -> ir.Procedure:
    context, done = ir.Var("context", ir.Struct("sc_context")), ir.Label("done")

    def leave(status: ir.Expr | None) -> ir.Body:
        return (*_record(status), ir.Goto(done)) if entry.cleanup else (ir.Return(status or ir.RECORDED),)

    body = _resolved(entry.body, leave, is_last=True)
    body += (*_if_used(done, body), *entry.cleanup)
    if ir.CONTEXT not in visit.all_nodes(body):
        return replace(entry, body=(*body, ir.Return(ir.NO_STATUS)), cleanup=())
    allocator = entry.parameters[-2]
    start = ir.Let(context, ir.Op(ir.AGGREGATE, (allocator, ir.NO_STATUS), context.dtype), mutable=True)
    body = visit.specialise((*body, ir.Return(ir.RECORDED)), {ir.CONTEXT: ir.address(context)})
    return replace(entry, body=(start, *body), cleanup=())


def _if_used(label: ir.Label, body: ir.Body) -> ir.Body:
    return (label,) if ir.Goto(label) in (s for s in visit.statements(body) if isinstance(s, ir.Goto)) else ()


def _resolved(body: ir.Body, leave: _Leave, is_last: bool = False) -> ir.Body:
    """With `is_last`, nothing but the cleanup follows `body`, so there is no need to stop at its end."""
    checked: list[ir.Stmt] = []
    for statement in body:
        can_fail = isinstance(statement, ir.Parallel) and visit.contains(statement.body, ir.Check)
        if statement != ir.STOP_IF_FAILED or checked[-1:] != [statement]:
            checked += [statement, ir.STOP_IF_FAILED] if can_fail else [statement]
    result: list[ir.Stmt] = []
    for statement in checked[:-1] if is_last and checked[-1:] == [ir.STOP_IF_FAILED] else checked:
        if isinstance(statement, ir.Check):
            result += ir.when(statement.failed, leave(statement.status))
        elif isinstance(statement, ir.Parallel):
            result.append(replace(statement, body=_in_part(statement.body)))
        else:
            result.append(visit.map_bodies(statement, lambda inner: _resolved(inner, leave)))
    return tuple(result)


def _in_part(body: ir.Body) -> ir.Body:
    """A failed check jumps to the end of the thread's part, and records its status there."""
    labels: dict[ir.Expr | None, ir.Label] = {}

    def leave(status: ir.Expr | None) -> ir.Body:
        name = "next_part" if status is None else "corrupt" if status == ir.CORRUPT else "failed"
        return (ir.Goto(labels.setdefault(status, ir.Label(name))),)

    body = _resolved(body, leave, is_last=True)
    for status in filter(None, labels):
        body += (ir.Continue(), labels[status], *_record(status))
    return (*body, labels[None]) if None in labels else body
