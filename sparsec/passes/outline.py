"""Makes a function of each parallel region, for a pool of threads that knows nothing of OpenMP.

    parallel part, parts=team, team=team:          var captured = sc_closure(n, y, team)
      y[part] = n                           ->     sc_run_team(sc_task, address(captured), team)

The function takes its thread's seat in the team, and then the variables that the region uses. Those that it
may change, it takes by their addresses. Regions that differ only in their variables share one function.

In a long kernel the serial nests become such functions too, and a number that only one nest has, such as a
coefficient of a polynomial, counts as a variable. A failed check in one returns, and its caller jumps.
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

    def apart(nest: ir.Stmt) -> ir.Body:
        """A serial nest of a long kernel."""
        declaration, closed, jumps = _closed(_on_copies(nest))
        return *declaration, *run(closed, ir.Var("seat"), ir.ONE), *jumps

    def divided(body: ir.Body) -> ir.Body:
        """The statements of a long kernel, or of a `while` loop that makes it long."""
        result: list[ir.Stmt] = []
        for statement in _with_named_numbers(body):
            if isinstance(statement, ir.While) and _is_long(statement.body):
                result.append(replace(statement, body=divided(statement.body)))
                continue
            for own in visit.expand_each((statement,), ir.Parallel, outlined):
                result += apart(own) if _is_nest(own) else [own]
        return tuple(result)

    body = (
        divided(entry.body) if _is_long(entry.body) else visit.expand_each(entry.body, ir.Parallel, outlined)
    )
    if any(runs in task.parameters for task in tasks.values()):
        body = ir.Array(runs, 1), *body
    return replace(module, entries=(replace(entry, body=body),), tasks=tuple(tasks.values()))


def _with_named_numbers(body: ir.Body) -> ir.Body:
    """Each floating-point number that only one of the nests has is declared in front of that."""
    each = [_numbers(s) if _is_nest(s) else [] for s in body]
    nests, result = Counter(chain.from_iterable(each)), list[ir.Stmt]()
    for nest, numbers in zip(body, each, strict=True):
        names = {number: ir.Var("number", number.dtype) for number in numbers if nests[number] == 1}
        result += (ir.Let(var, number) for number, var in names.items())
        result += visit.rewrite_all((nest,), partial(_replaced, names)) if names else [nest]
    return tuple(result)


def _numbers(nest: ir.Stmt) -> list[ir.Expr]:
    """But for zeros, which are equal whatever their sign."""
    constants = (node for node in visit.all_nodes([nest]) if isinstance(node, ir.Const))
    return list(dict.fromkeys(node for node in constants if node.dtype in dtypes.FLOATS and node.value))


def _replaced(variables: Mapping[ir.Expr, ir.Var], node: ir.Expr) -> ir.Expr:
    return variables.get(node, node) if isinstance(node, ir.Const | ir.Var) else node


def _is_nest(statement: ir.Stmt) -> bool:
    """Whether it is a loop, or a test around some that cannot end the loop outside it."""
    kinds = set(map(type, visit.statements([statement])))
    may_break = isinstance(statement, ir.If) and not kinds.isdisjoint((ir.Break, ir.Continue))
    return not may_break and any(issubclass(kind, ir.For | ir.While | ir.Parallel) for kind in kinds)


def _is_long(body: ir.Body) -> bool:
    loops = (statement for statement in body if isinstance(statement, ir.While))
    return sum(map(_is_nest, body)) > _MOST_INLINE or any(_is_long(loop.body) for loop in loops)


def _on_copies(nest: ir.Stmt) -> ir.Body:
    """It works on copies of the outer variables that it updates, which can then stay in registers."""
    fixed = {*map(visit.declared, visit.statements([nest])), *_addressed((nest,))}
    copies: dict[ir.Expr, ir.Var] = {var: replace(var) for var in _updated((nest,)) if var not in fixed}
    return (
        *(ir.Let(copy, var, mutable=True) for var, copy in copies.items()),
        *(visit.rewrite_all((nest,), partial(_replaced, copies)) if copies else (nest,)),
        *(ir.Assign(var, copy) for var, copy in copies.items()),
    )


def _closed(body: ir.Body) -> tuple[ir.Body, ir.Body, ir.Body]:
    """A variable's declaration, `body` with a note there and a return for each jump out, and those jumps."""
    labels, way_out = set(visit.each(body, ir.Label)), ir.Var("way_out")
    leaving = (*visit.each(body, ir.Return), *(s for s in visit.each(body, ir.Goto) if s.label not in labels))
    numbers = {jump: ir.Const(number) for number, jump in enumerate(dict.fromkeys(leaving), 1)}
    if not numbers:
        return (), body, ()

    def noted(jump: ir.Stmt) -> ir.Body | None:
        is_leaving = isinstance(jump, ir.Goto | ir.Return) and jump in numbers
        return (ir.Assign(way_out, numbers[jump]), ir.Return()) if is_leaving else None

    jumps = tuple(ir.If(ir.equal(way_out, number), (jump,)) for jump, number in numbers.items())
    return (ir.Let(way_out, ir.ZERO, mutable=True),), visit.expand(body, noted), jumps


def _task(name: str, body: ir.Body, seat: ir.Var) -> tuple[ir.Task, tuple[ir.Expr, ...]]:
    """The task that runs `body`, and the members of its closure."""
    declared = {seat, *map(visit.declared, visit.statements(body))}
    used = [v for v in dict.fromkeys(visit.all_nodes(body)) if isinstance(v, ir.Var) and v not in declared]
    changed = {*_updated(body), *_addressed(body)}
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


def _updated(body: ir.Body) -> list[ir.Var]:
    """The variables that it assigns to, or to whose lanes."""
    targets = (statement.target for statement in visit.each(body, ir.Assign))
    places = (
        t.array if isinstance(t, ir.Load) and isinstance(t.array.dtype, ir.Vector) else t for t in targets
    )
    return [place for place in places if isinstance(place, ir.Var)]


def _addressed(body: ir.Body) -> set[ir.Expr]:
    return {node.arguments[0] for node in visit.operations(body, ir.ADDRESS)}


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
