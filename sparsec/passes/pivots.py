"""Lets a loop through a segment find the coordinate that was searched for in it, and split there.

    let d = search(crd, start, end, i)        var p = start
    for p in range(start, end):               while p < end and crd[p] < i: s += vals[p] * x[crd[p]]; p += 1
      let j = crd[p]                    ->    let d = p
      if j != i: s += vals[p] * x[j]          while p < end and crd[p] == i: p += 1
                                              for q in range(p, end): s += vals[q] * x[crd[q]]

The comparisons with that pivot are settled on either side of it, and nothing waits for a bisection.
"""

from collections.abc import Mapping
from dataclasses import replace

from sparsec.frozen import frozen
from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.loops import visit
from sparsec.passes.tails import with_size

_LARGEST = 40  # statements in a loop, of which there will be four copies


def split_at_pivots(module: ir.Module) -> ir.Module:
    """What was searched still has to be sorted, though no search may be left to show it."""
    searched = {s.arguments[0] for entry in module.entries for s in visit.operations(entry.body, ir.SEARCH)}
    untrusted = (replace(o, needs_order=True) if searched & o.arrays else o for o in module.untrusted)
    split = visit.map_entries(module, _split_all)
    return module if split == module else replace(split, untrusted=tuple(untrusted))


def _split_all(body: ir.Body) -> ir.Body:
    body = tuple(visit.map_bodies(statement, _split_all) for statement in body)
    lets: dict[ir.Var, ir.Expr] = {}
    for constant in (s for s in body if isinstance(s, ir.Let) and not s.mutable):
        lets[constant.var] = visit.substitute(constant.value, lets)
    for first, search in ((n, s) for n, s in enumerate(body) if isinstance(s, ir.Let)):
        if not ir.is_op(search.value, ir.SEARCH) or search.mutable:
            continue
        found, waiting, free = {search.var}, list[ir.Stmt](), list[ir.Stmt]()
        for number, statement in enumerate(body[first + 1 :], first + 1):
            if found.isdisjoint(visit.variables(*visit.all_nodes([statement]))):
                if sweep := _Sweep.of(statement, search, lets):
                    return (*body[:first], *free, *sweep.split(), *waiting, *body[number + 1 :])
                free.append(statement)
            elif isinstance(statement, ir.Let) and not statement.mutable and _is_steady(statement, body):
                found.add(statement.var)
                waiting.append(statement)
            else:
                break
    return body


def _is_steady(constant: ir.Let, body: ir.Body) -> bool:
    """Whether it would have the same value further down in `body`."""
    targets = (statement.target for statement in visit.each(body, ir.Assign))
    changed = {target.array if isinstance(target, ir.Load) else target for target in targets}
    return changed.isdisjoint(visit.variables(constant.value))


@frozen
class _Sweep:
    """A loop through all of the segment in which `found` is the position of `pivot`."""

    loop: ir.For
    found: ir.Var
    crd: ir.Expr
    start: ir.Expr
    end: ir.Expr
    pivot: ir.Expr
    coordinate: ir.Var

    @staticmethod
    def of(loop: ir.Stmt, search: ir.Let, lets: Mapping[ir.Var, ir.Expr]) -> "_Sweep | None":
        crd, start, end, pivot = visit.operands(search.value)
        bounds: tuple[ir.Expr, ir.Expr]
        if isinstance(loop, ir.Tiles) and isinstance(loop.origin, ir.Var) and loop.is_all:
            bounds = loop.origin, loop.origin + loop.extent
        elif isinstance(loop, ir.For) and loop.is_plain:
            bounds = loop.start, loop.stop
        else:
            return None
        inner = visit.statements(loop.body)
        named = [s.var for s in inner if isinstance(s, ir.Let) and crd in visit.walk(s.value)]
        is_same = [visit.substitute(b, lets) for b in bounds] == [
            visit.substitute(b, lets) for b in (start, end)
        ]
        is_simple = loop.mode is ir.Mode.SERIAL and len(inner) <= _LARGEST and ir.Break() not in inner
        if not (is_same and is_simple and len(named) == 1):
            return None
        sweep = _Sweep(loop, search.var, crd, *bounds, pivot, named[0])
        return (
            sweep if any(sweep.settled(node, 0) is not node for node in visit.all_nodes(loop.body)) else None
        )

    def settled(self, node: ir.Expr, side: int) -> ir.Expr:
        """`node`, for coordinates whose difference from the pivot has the sign `side`."""
        match node:
            case ir.Op(operator, (a, b)) if operator in algebra.COMPARISONS:
                if (a, b) in ((self.coordinate, self.pivot), (self.pivot, self.coordinate)):
                    values = [side * (part is self.coordinate) for part in (a, b)]
                    return ir.TRUE if operator.evaluate(values, [INT64] * 2, BOOL) else ir.FALSE
        return node

    def _on(self, side: int) -> ir.For:
        body = visit.rewrite_all(self.loop.body, lambda node: self.settled(node, side))
        return replace(self.loop, body=body)

    def _entries(self, side: int, position: ir.Expr, count: int) -> ir.Body:
        loop = self._on(side)
        if isinstance(loop, ir.Tiles) and isinstance(loop.origin, ir.Var):
            return _effective(with_size(loop, ir.Const(count)), {loop.var: ir.ZERO, loop.origin: position})
        return _effective(loop.body, {loop.var: position})

    def _while_on(self, side: int, position: ir.Var, count: int) -> ir.Stmt:
        last, step = position + (count - 1), ir.Assign(position, position + count)
        is_on = (ir.less if side else ir.equal)(ir.index(self.crd[last]), self.pivot)
        return ir.While(
            ir.both(ir.less(last, self.end), is_on), (*self._entries(side, position, count), step)
        )

    def split(self) -> ir.Body:
        position, beyond, rest = ir.Var("p"), ir.Var("p_beyond"), self._on(1)
        size = rest.size if isinstance(rest, ir.Tiles) else 1
        if isinstance(rest, ir.Tiles) and isinstance(origin := rest.origin, ir.Var):
            after = _effective((replace(rest, stop=ir.ceiling(rest.extent, size)),), {origin: beyond})
        else:
            after = _effective((replace(rest, start=beyond),), {})
        *chunks, before = (self._while_on(-1, position, count) for count in dict.fromkeys((size, 1)))
        singly = before, ir.Let(self.found, position)
        # Even the pivot has a loop: a branch is predicted, where an addition would wait for the coordinate.
        at = self._while_on(0, position, 1), ir.Let(beyond, position)
        goes_on = after or self._entries(0, position, 1)
        return (
            ir.Let(position, self.start, mutable=True),
            *chunks,
            *_summed_apart(singly + at * bool(goes_on), after),
        )


def _summed_apart(first: ir.Body, second: ir.Body) -> ir.Body:
    """Both bodies. If `first` only adds to one sum, that is held apart, so that `second` need not wait."""
    updates = [s for s in visit.each(first, ir.Assign) if s.target.dtype is not ir.INDEX]
    total = updates[0].target if updates else ir.ZERO
    is_fixed = isinstance(total, ir.Var) or (isinstance(total, ir.Load) and total.offset == ir.ZERO)
    if not (
        second and is_fixed and total.scalar.is_float and all(_term(s) and s.target == total for s in updates)
    ):
        return *first, *second
    apart = ir.Var("nearest", total.dtype)
    first = visit.rewrite_all(first, lambda node: apart if node == total else node)
    joined = ir.Assign(total, ir.apply(algebra.ADD, total, apart))
    return ir.Let(apart, ir.zero(total.scalar), mutable=True), *first, *second, joined


def _term(statement: ir.Stmt) -> ir.Expr | None:
    """What the statement adds to its target, if it does."""
    match statement:
        case ir.Assign(total, ir.Op(algebra.ADD, (old, term))) if old == total:
            return term
    return None


def _effective(body: ir.Body, values: Mapping[ir.Var, ir.Expr]) -> ir.Body:
    """A copy of `body` with `values` put in; or nothing, if the settled tests leave it without an effect."""

    def is_idle(statement: ir.Stmt) -> bool:
        adds_zero = isinstance(term := _term(statement), ir.Const) and not term.value
        return adds_zero or isinstance(statement, ir.Let | ir.For | ir.If | ir.Prefetch)

    body = visit.specialise(body, values)
    return () if all(map(is_idle, visit.statements(body))) else body
