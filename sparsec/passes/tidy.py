"""Rewrites that only make the code read as a person's would.

array sum, size=4                        var sum = splat(0.0)
sum[0:+4] = splat(0.0)           ->      sum = sum + x[i:+4]
sum[0:+4] = sum[0:+4] + x[i:+4]
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit
from sparsec.passes.dead_code import live


def tidy(module: ir.Module) -> ir.Module:
    return replace(module, entries=tuple(map(_tidied, module.entries)))


def _tidied(entry: ir.Procedure) -> ir.Procedure:
    body = live(_named_once(entry.body, {}, {}))
    body = _as_variables(body, _single_vectors(body))
    uses = _uses(body)
    # A stage on a GPU takes only what it uses. The parameters for a CPU are its calling convention.
    parameters = tuple(var for var in entry.parameters if var in uses or not entry.block)
    return replace(entry, parameters=parameters, body=_joined(body, uses))


def _named_once(body: ir.Body, named: dict[ir.Expr, ir.Var], same: dict[ir.Var, ir.Expr]) -> ir.Body:
    """Drop each `let` of a value that is `named` already, and note in `same` which variable replaces it."""
    kept: list[ir.Stmt] = []
    for statement in body:
        if changed := {s.target for s in visit.each([statement], ir.Assign) if isinstance(s.target, ir.Var)}:
            named = {value: var for value, var in named.items() if changed.isdisjoint(visit.walk(value))}
        match statement := visit.map_expressions(statement, partial(visit.substitute, values=same)):
            case ir.Let(var, value, False) if value in named and var.dtype == named[value].dtype:
                same[var] = named[value]
                continue
            case ir.Let(var, value, False) if not any(
                isinstance(n, ir.Load | ir.Call | ir.Member) for n in visit.walk(value)
            ):
                named = named | {value: var}
        kept.append(visit.map_bodies(statement, partial(_named_once, named=named, same=same)))
    return tuple(kept)


def _single_vectors(body: ir.Body) -> dict[ir.Expr, ir.Var]:
    """A variable for each array that is just one vector, unless it needs an address or threads fill it."""
    sizes: dict[ir.Expr, int] = {s.var: s.size for s in visit.statements(body) if isinstance(s, ir.Array)}
    if not sizes:
        return {}
    loads = [node for node in visit.all_nodes(body) if isinstance(node, ir.Load) and node.array in sizes]
    loose = _uses(body) - Counter(load.array for load in loads)
    places = (node.arguments[0] for node in visit.operations(body, ir.ADDRESS))
    taken = {place.array for place in places if isinstance(place, ir.Load)}
    found: dict[ir.Expr, ir.Var] = {}
    for array in sizes.keys() - loose.keys() - taken - _shared(body):
        whole, own = ir.Vector(array.scalar, sizes[array]), [load for load in loads if load.array is array]
        vectors = {(load.offset, load.dtype) for load in own if isinstance(load.dtype, ir.Vector)}
        if isinstance(array, ir.Var) and vectors == {(ir.ZERO, whole)}:
            found[array] = ir.Var(array.name, whole)
    return found


def _shared(body: ir.Body) -> set[ir.Expr]:
    """The arrays that threads store to together."""
    found: set[ir.Expr] = set()
    for region in visit.each(body, ir.Parallel):
        own = {array.var for array in visit.each([region], ir.Array)}
        places = (store.target for store in visit.each([region], ir.Assign))
        found |= {place.array for place in places if isinstance(place, ir.Load)} - own
    return found


def _uses(body: ir.Body) -> Counter[ir.Expr]:
    return Counter(node for node in visit.all_nodes(body) if isinstance(node, ir.Var))


def _as_variables(body: ir.Body, variables: dict[ir.Expr, ir.Var]) -> ir.Body:
    def element(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and (var := variables.get(node.array)):
            return var if isinstance(node.dtype, ir.Vector) else var[node.offset]
        return node

    def changed(statement: ir.Stmt) -> ir.Body:
        if isinstance(statement, ir.Array) and (var := variables.get(statement.var)):
            return (ir.Let(var, ir.Op(ir.SPLAT, (ir.zero(var.scalar),), var.dtype), mutable=True),)
        return (visit.map_expressions(statement, partial(visit.rewrite, change=element)),)

    return visit.expand(body, changed) if variables else body


def _joined(body: ir.Body, uses: Counter[ir.Expr]) -> ir.Body:
    kept: list[ir.Stmt] = []
    for statement in body:
        statement = visit.map_bodies(statement, lambda inner: _joined(inner, uses))
        match kept[-1] if kept else None, statement:
            case _, ir.Assign(ir.Var() as var, value) if _is_constant(value) and (
                let := _just_declared(var, kept)
            ):
                kept[kept.index(let)] = replace(let, value=value)
            case ir.Let(var, start, True), ir.Assign(target, value) if target is var and (
                rest := _added(start, statement)
            ):
                kept[-1] = ir.Let(var, rest, mutable=True)
            case ir.Assign(place, start), ir.Assign(target) if target == place and (
                rest := _added(start, statement)
            ):
                kept[-1] = ir.Assign(target, rest)
            case ir.Array(var, size, zeroed=True) as array, ir.For() if _fills(statement, var, size):
                kept[-1:] = replace(array, zeroed=False), statement
            case _, ir.Let(_, ir.Var() as alias) if uses[alias] == 1 and (let := _just_declared(alias, kept)):
                kept.remove(let)
                kept.append(replace(statement, value=let.value))
            case _, ir.If(outer, (ir.If(inner, body, ()),), ()):
                kept.append(ir.If(ir.both(outer, inner), body))
            case _:
                kept.append(statement)
    return tuple(kept)


def _is_constant(value: ir.Expr) -> bool:
    return all(isinstance(node, ir.Const | ir.Op) for node in visit.walk(value))


def _added(start: ir.Expr, update: ir.Assign) -> ir.Expr | None:
    """`e`, if `update` is `t = t + e` and `t` was `start`, a zero."""
    match start, update.value:
        case ir.Const(0), ir.Op(algebra.ADD, (old, rest)) if old == update.target and old not in visit.walk(
            rest
        ):
            return rest
    return None


def _fills(loop: ir.For, array: ir.Var, size: int) -> bool:
    """Whether the loop sets every element of `array`."""
    match loop.body:
        case (ir.Assign(ir.Load(target, offset, dtype), value),) if target is array and offset is loop.var:
            width = dtype.lanes if isinstance(dtype, ir.Vector) else 1
            covers = (loop.start, loop.stop, loop.step) == (ir.ZERO, ir.Const(size), width)
            return covers and array not in visit.walk(value)
    return False


def _just_declared(var: ir.Var, before: list[ir.Stmt]) -> ir.Let | None:
    """The declaration of `var`, if only other declarations have followed it, and none of them reads it."""
    for statement in reversed(before):
        if not isinstance(statement, ir.Let) or var in visit.walk(statement.value):
            break
        if statement.var is var:
            return statement
    return None
