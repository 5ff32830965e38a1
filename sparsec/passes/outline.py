"""Makes a function of each parallel region, for a pool of threads that knows nothing of OpenMP.

    parallel part, parts=team, team=team:          var captured = sc_closure(n, y, team)
      y[part] = n                           ->     sc_run_team(sc_task, address(captured), team)

The function takes its thread's seat in the team, and then the variables that the region uses. Those that it
may change, it takes by their addresses.
"""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.ir.affine import numbered
from sparsec.ir.loops import visit


def outline_regions(module: ir.Module) -> ir.Module:
    tasks: list[ir.Task] = []

    def outlined(region: ir.Parallel) -> ir.Body:
        seat, taken = ir.Var("seat"), ir.Var("taken")
        body = (*region.setup, _parts(region, seat, taken), *region.cleanup)
        declared = {seat, *map(visit.declared, visit.statements(body))}
        used = [
            v for v in dict.fromkeys(visit.all_nodes(body)) if isinstance(v, ir.Var) and v not in declared
        ]
        changed = _changed(body)
        references = {v: ir.Var(v.name, ir.Pointer(v.dtype)) for v in used if v in changed}
        parameters = (seat, *(references.get(var, var) for var in used))
        name = numbered("sc_task", [task.name for task in tasks])
        tasks.append(task := ir.Task(name, parameters, ir.VOID, _through(references, body)))
        captured = ir.Var("captured", task.closure)
        members = tuple(ir.address(var) if var in references else var for var in used)
        return (
            *([ir.Let(taken, ir.ZERO, mutable=True)] if region.dynamic else []),
            ir.Let(captured, ir.Op(ir.AGGREGATE, members, task.closure), mutable=True),
            ir.do("sc_run_team", ir.Named(name), ir.address(captured), region.team),
        )

    module = visit.map_entries(module, lambda body: visit.expand_each(body, ir.Parallel, outlined))
    return replace(module, tasks=tuple(tasks))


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
