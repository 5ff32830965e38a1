"""Makes a function of each parallel region, for a pool of threads that knows nothing of OpenMP.

    parallel part, parts=team, team=team:          var captured = sc_closure(n, y, team)
      y[part] = n                           ->     sc_run_team(sc_task, address(captured), team)

The function takes its thread's seat in the team, and then the variables that the region uses. Those that it
may change, it takes by their addresses. Regions that differ only in their variables share one function.

In a long kernel the serial nests become such functions too, and a number that only one nest has, such as a
coefficient of a polynomial, counts as a variable.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

from sparsec.ir import dtypes, loops as ir
from sparsec.ir.loops import visit

_MOST_INLINE = 24  # outermost nests; the C compiler's time grows faster than the length of a function


def outline_regions(module: ir.Module) -> ir.Module:
    tasks: dict[Hashable, ir.Task] = {}  # by their shape
    (entry,) = module.entries
    runs = ir.Var("runs", ir.Pointer(ir.Struct("sc_runs")))  # too large for each region to have its own

    def outlined(region: ir.Parallel) -> ir.Body:
        seat = ir.Var("seat")
        opening, loop = _parts(region, seat, runs)
        return *opening, *run((*region.setup, loop, *region.cleanup), seat, region.team)

    def run(body: ir.Body, seat: ir.Var, team: ir.Expr) -> ir.Body:
        task, members = _task(f"sc_task{len(tasks) + 1 if tasks else ''}", body, seat)
        restricted = tuple(var in entry.parameters for var in task.parameters)
        task = tasks.setdefault((visit.shape_of(task), restricted), task)
        captured = ir.Var("captured", task.closure)
        return (
            ir.Let(captured, ir.Op(ir.AGGREGATE, members, task.closure), mutable=True),
            ir.do("sc_run_team", ir.Named(task.name), ir.address(captured), team),
        )

    is_long = sum(isinstance(s, ir.For | ir.Parallel) for s in entry.body) > _MOST_INLINE
    body = visit.expand_each(
        _with_named_numbers(entry.body) if is_long else entry.body, ir.Parallel, outlined
    )
    if is_long:
        parts = (run((s,), ir.Var("seat"), ir.ONE) if _is_closed_nest(s) else (s,) for s in body)
        body = tuple(chain.from_iterable(parts))
    if any(runs in task.parameters for task in tasks.values()):
        body = ir.Array(runs, 1), *body
    return replace(module, entries=(replace(entry, body=body),), tasks=tuple(tasks.values()))


def _with_named_numbers(body: ir.Body) -> ir.Body:
    """Each floating-point number that only one of the nests has is declared in front of that."""
    each = [_numbers(s) if isinstance(s, ir.For | ir.Parallel) else [] for s in body]
    nests, result = Counter(chain.from_iterable(each)), list[ir.Stmt]()
    for nest, numbers in zip(body, each, strict=True):
        names = {number: ir.Var("number", number.dtype) for number in numbers if nests[number] == 1}
        result += (ir.Let(var, number) for number, var in names.items())
        result += visit.rewrite_all((nest,), partial(_named, names)) if names else [nest]
    return tuple(result)


def _numbers(nest: ir.Stmt) -> list[ir.Expr]:
    """But for zeros, which are equal whatever their sign."""
    constants = (node for node in visit.all_nodes([nest]) if isinstance(node, ir.Const))
    return list(dict.fromkeys(node for node in constants if node.dtype in dtypes.FLOATS and node.value))


def _named(names: Mapping[ir.Expr, ir.Var], node: ir.Expr) -> ir.Expr:
    return names.get(node, node) if isinstance(node, ir.Const) else node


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


def _parts(region: ir.Parallel, seat: ir.Var, runs: ir.Var) -> tuple[ir.Body, ir.Stmt]:
    """What comes before the threads start, and the loop over the parts that one takes."""
    if region.parts == region.team:
        return (), ir.For(region.var, seat, seat + 1, region.body)
    if region.dynamic:
        taken = ir.Var("taken")
        opening: ir.Stmt = ir.Let(taken, ir.ZERO, mutable=True)
        part = ir.call("sc_take_part", ir.address(taken))
    else:
        opening = ir.do("sc_open_runs", runs, region.parts, region.team)
        part = ir.call("sc_next_part", runs, seat)
    stop = ir.If(ir.negate(ir.less(region.var, region.parts)), (ir.Break(),))
    return (opening,), ir.While(ir.TRUE, (ir.Let(region.var, part), stop, *region.body))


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
