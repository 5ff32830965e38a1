"""Makes a function of each parallel region, for a pool of threads that knows nothing of OpenMP.

    parallel part, parts=team, team=team:          var captured = sc_closure(n, y, team)
      y[part] = n                           ->     sc_run_team(sc_task, address(captured), team)

The function takes its thread's seat in the team, and then the variables that the region uses. Those that it
may change, it takes by their addresses. Regions that differ only in their variables share one function.
"""

from collections.abc import Container, Hashable
from dataclasses import fields, is_dataclass, replace
from itertools import chain

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit

_MOST_INLINE = 24  # outermost nests; the C compiler's time grows faster than the length of a function


def outline_regions(module: ir.Module) -> ir.Module:
    tasks: dict[Hashable, ir.Task] = {}  # by their shape
    (entry,) = module.entries

    def outlined(region: ir.Parallel) -> ir.Body:
        seat, taken = ir.Var("seat"), ir.Var("taken")
        body = (*region.setup, _parts(region, seat, taken), *region.cleanup)
        return (
            *([ir.Let(taken, ir.ZERO, mutable=True)] if region.dynamic else []),
            *run(body, seat, region.team),
        )

    def run(body: ir.Body, seat: ir.Var, team: ir.Expr) -> ir.Body:
        task, members = _task(f"sc_task{len(tasks) + 1 if tasks else ''}", body, seat)
        task = tasks.setdefault(_shape(task, entry.parameters), task)
        captured = ir.Var("captured", task.closure)
        return (
            ir.Let(captured, ir.Op(ir.AGGREGATE, members, task.closure), mutable=True),
            ir.do("sc_run_team", ir.Named(task.name), ir.address(captured), team),
        )

    body = visit.expand_each(entry.body, ir.Parallel, outlined)
    if sum(map(_is_closed_nest, body)) > _MOST_INLINE:
        parts = (run((s,), ir.Var("seat"), ir.ONE) if _is_closed_nest(s) else (s,) for s in body)
        body = tuple(chain.from_iterable(parts))
    return replace(module, entries=(replace(entry, body=body),), tasks=tuple(tasks.values()))


def _is_closed_nest(statement: ir.Stmt) -> bool:
    """Whether it is a loop that no jump leaves."""
    jumps = (s for s in visit.statements([statement]) if isinstance(s, ir.Goto | ir.Return))
    return isinstance(statement, ir.For) and not any(jumps)


def _task(name: str, body: ir.Body, seat: ir.Var) -> tuple[ir.Task, tuple[ir.Expr, ...]]:
    """The task that runs `body`, and the members of its closure."""
    declared = {seat, *map(visit.declared, visit.statements(body))}
    used = [v for v in dict.fromkeys(visit.all_nodes(body)) if isinstance(v, ir.Var) and v not in declared]
    changed = _changed(body)
    references = {v: ir.Var(v.name, ir.Pointer(v.dtype)) for v in used if v in changed}
    parameters = (seat, *(references.get(var, var) for var in used))
    members = tuple(ir.address(var) if var in references else var for var in used)
    return ir.Task(name, parameters, ir.VOID, _through(references, body)), members


def _shape(task: ir.Task, restricted: Container[ir.Var]) -> Hashable:
    """Equal for tasks that are the same code, but for their comments and the identity of their variables."""
    numbers: dict[object, int] = {}

    def shape(part: object) -> Hashable:
        match part:
            case ir.Var():
                return numbers.setdefault(part, len(numbers)), part.dtype
            case ir.Label():
                return numbers.setdefault(part, len(numbers))
            case tuple():
                return tuple(shape(item) for item in part if not isinstance(item, ir.Comment))
            case ir.Const():
                return repr(part)  # which tells -0.0 from 0.0
            case ir.Expr() | ir.Stmt() if is_dataclass(part):
                return type(part), *(shape(getattr(part, own.name)) for own in fields(part))
        return part

    return shape(task.parameters), tuple(var in restricted for var in task.parameters), shape(task.body)


def _parts(region: ir.Parallel, seat: ir.Var, taken: ir.Var) -> ir.Stmt:
    """The loop over one thread's parts. Unless they are taken as threads come free, each seat has one."""
    if not region.dynamic:
        return ir.For(region.var, seat, seat + 1, region.body)
    take = ir.Let(region.var, ir.call("sc_take_part", ir.address(taken)))
    stop = ir.If(ir.negate(ir.less(region.var, region.parts)), (ir.Break(),))
    return ir.While(ir.TRUE, (take, stop, *region.body))


def _changed(body: ir.Body) -> set[ir.Expr]:
    places = [statement.target for statement in visit.each(body, ir.Assign)]
    return {*places, *(node.arguments[0] for node in visit.operations(body, ir.ADDRESS))}


def _through(references: dict[ir.Var, ir.Var], body: ir.Body) -> ir.Body:
    """`body` with each variable in `references` reached through its pointer."""
    pointers: set[ir.Expr] = set(references.values())

    def rewritten(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Var() if node in references:
                return ir.Load(references[node], ir.ZERO, node.dtype)
            case ir.Op(ir.ADDRESS, (ir.Load(pointer),)) if pointer in pointers:
                return pointer
        return node

    return visit.rewrite_all(body, rewritten) if references else body
