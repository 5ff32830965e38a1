"""Rewrites marked loops to work on explicit vectors.

Relying on the C compiler would leave it to chance whether a tile stays in registers. A loop that
cannot be rewritten is left as a hint.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import dtypes
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.ir.notation.functions import COSTLY
from sparsec.ir.target import Target
from sparsec.passes.widen import REAL, NewVariable, NotVectorError, Widener, stem, stride

_FOLDS = ("add", "multiply", "maximum", "minimum")
_UNROLLED = 16


def vectorize(body: ir.Body, target: Target, new: NewVariable) -> ir.Body:
    widened = _rewritten(body, "vector", lambda loop: _widen(loop, target, new))
    stores = (s.target for s in visit.statements(widened) if isinstance(s, ir.Assign))
    in_vectors = {
        store.array for store in stores if isinstance(store, ir.Load) and store.dtype not in dtypes.SUPPORTED
    }
    return _rewritten(widened, "fold", lambda loop: _fold(loop, target, in_vectors))


def _rewritten(body: ir.Body, mode: str, rewrite: Callable[[ir.For], ir.Body]) -> ir.Body:
    result: list[ir.Stmt] = []
    for statement in body:
        statement = visit.map_bodies(statement, lambda inner: _rewritten(inner, mode, rewrite))
        try:
            result += (
                rewrite(statement)
                if isinstance(statement, ir.For) and statement.mode == mode
                else [statement]
            )
        except NotVectorError:
            assert isinstance(statement, ir.For)
            result.append(replace(statement, reach=None))
    return tuple(result)


def _lanes(loop: ir.For, target: Target) -> int:
    stored = [
        s.target.dtype
        for s in visit.statements(loop.body)
        if isinstance(s, ir.Assign) and s.target.dtype in REAL
    ]
    if not stored:
        raise NotVectorError
    return min(map(target.lanes, stored))


def _widen(loop: ir.For, target: Target, new: NewVariable) -> ir.Body:
    """Whole vectors first. A constant remainder takes narrower ones, and what is left runs as scalars."""
    lanes, trips, start = _lanes(loop, target), ir.constant(loop.stop - loop.start), loop.start
    if trips is None and loop.reach is not None and loop.most in (2, 4, 8, 16) and loop.most <= lanes:
        return _masked(loop, start, loop.most, new)
    if trips is None and loop.most and loop.most < lanes:
        return (_one_by_one(loop, start, loop.most),)
    if trips is None:
        stop = new(f"{stem(loop.var)}_vectors", ir.INDEX)
        whole = ir.Let(stop, loop.stop - ir.remainder(ir.maximum(loop.stop - start, ir.ZERO), lanes))
        vectors = ir.For(loop.var, start, stop, Widener(loop.var, lanes, new).body(loop.body), step=lanes)
        if loop.reach is not None:
            return whole, vectors, *ir.when(ir.less(stop, loop.stop), _masked(loop, stop, lanes, new))
        return whole, vectors, *_remainder(loop, stop, lanes, new)
    result: list[ir.Stmt] = []
    while trips:
        if count := trips // lanes:
            body = Widener(loop.var, lanes, new).body(loop.body) if lanes > 1 else loop.body
            steps = ir.For(
                loop.var, start, start + count * lanes, body, "unroll" if count <= _UNROLLED else "", lanes
            )
            is_single = count == 1 and not any(
                isinstance(s, ir.For | ir.Section) for s in visit.statements(body)
            )
            result += visit.substitute_body(body, {loop.var: start}) if is_single else [steps]
            start, trips = start + count * lanes, trips - count * lanes
        lanes //= 2
    return tuple(result)


def _masked(loop: ir.For, start: ir.Expr, lanes: int, new: NewVariable) -> ir.Body:
    """The iterations from `start` as one vector, unless that would reach too far."""
    assert loop.reach is not None
    vector = Widener(loop.var, lanes, new, active=loop.stop - start).body(loop.body)
    fits = ir.Call("sc_likely", (ir.less(start + (lanes - 1), loop.reach),), "bool")
    return ir.when(fits, visit.substitute_body(vector, {loop.var: start}), [_one_by_one(loop, start, lanes)])


def _one_by_one(loop: ir.For, start: ir.Expr, most: int) -> ir.For:
    if start != ir.ZERO:
        return ir.For(loop.var, start, loop.stop, loop.body, "remainder")
    # Only with constant subscripts can partial results stay in registers.
    leave = ir.when(ir.negate(ir.less(loop.var, loop.stop)), [ir.Jump("break")])
    return ir.For(loop.var, start, ir.Const(most), (*leave, *loop.body), "unroll")


def _remainder(loop: ir.For, start: ir.Expr, lanes: int, new: NewVariable) -> ir.Body:
    """A costly function is worth one more vector even for a few lanes.

    Spare lanes repeat the last element.
    """
    match loop.body:
        case (ir.Assign(ir.Load() as target, value),) if any(
            isinstance(e, ir.Op) and e.name in COSTLY for e in visit.walk(value)
        ):
            elements = [ir.minimum(start + lane, loop.stop - 1) for lane in range(lanes)]
            return ir.when(
                ir.less(start, loop.stop), Widener(loop.var, lanes, new, elements).scatter(target, value)
            )
    return (replace(loop, start=start, mode="remainder"),)


def _fold(loop: ir.For, target: Target, in_vectors: set[ir.Expr]) -> ir.Body:
    """Combine partial results as a tree. They are read as they were written, as vectors or as scalars."""
    trips = ir.constant(loop.stop - loop.start)
    match loop.body:
        case (ir.Assign(total, ir.Op(name, (old, ir.Load() as part))),) if total == old and name in _FOLDS:
            lanes = min(_lanes(loop, target), trips or 1) if part.array in in_vectors else 1
        case _:
            raise NotVectorError
    if (
        not trips
        or lanes & (lanes - 1)
        or trips % lanes
        or trips > lanes * _UNROLLED
        or stride(part.offset, loop.var) != 1
    ):
        raise NotVectorError
    dtype = f"{part.dtype}x{lanes}" if lanes > 1 else part.dtype
    offsets = (visit.substitute(part.offset, {loop.var: loop.start + n}) + 0 for n in range(0, trips, lanes))
    parts: list[ir.Expr] = [ir.Load(part.array, offset, dtype) for offset in offsets]
    while len(parts) > 1:
        parts = [*parts[2:], ir.Op(name, (parts[0], parts[1]), dtype)]
    folded = ir.Op(f"fold:{name}", (parts[0],), part.dtype) if lanes > 1 else parts[0]
    return (ir.Assign(total, ir.Op(name, (total, folded), part.dtype)),)
