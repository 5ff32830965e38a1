"""Rewrites vector loops to work on explicit vectors, and folds of partial results into trees.

Relying on the C compiler would leave it to chance whether a tile stays in registers. A loop that
cannot be rewritten is left as a hint. With float64 in vectors of 32 bytes:

    vector for k in range(0, 6):    ->    y[0:+4] = splat(a) * x[0:+4]
      y[k] = a * x[k]                     y[4:+2] = splat(a) * x[4:+2]
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.loops import visit
from sparsec.ir.target import Target
from sparsec.passes.widen import NotVectorError, PartialWidener, Widener, stride

_FOLDS = (algebra.ADD, algebra.MULTIPLY, algebra.MAXIMUM, algebra.MINIMUM)
_UNROLLED = 16


def vectorize(module: ir.Module) -> ir.Module:
    def vectorized(body: ir.Body) -> ir.Body:
        body = _rewritten(body, ir.Mode.VECTOR, lambda loop: _widen(loop, module.target))
        stores = (s.target for s in visit.statements(body) if isinstance(s, ir.Assign))
        in_vectors = {s.array for s in stores if isinstance(s, ir.Load) and isinstance(s.dtype, ir.Vector)}
        return _rewritten(body, ir.Mode.FOLD, lambda loop: _fold(loop, module.target, in_vectors))

    is_for_gpu = module.entries[0].block is not None  # it has threads instead
    return module if is_for_gpu else visit.map_entries(module, vectorized)


def _rewritten(body: ir.Body, mode: ir.Mode, rewrite: Callable[[ir.For], ir.Body]) -> ir.Body:
    def attempt(statement: ir.Stmt) -> ir.Body | None:
        if not isinstance(statement, ir.For) or statement.mode is not mode:
            return None
        try:
            return visit.specialise(rewrite(statement), {})
        except NotVectorError:
            return (replace(statement, reach=None),)

    return visit.expand(body, attempt)


def _lanes(loop: ir.For, target: Target) -> int:
    stored = [s.target.dtype for s in visit.statements(loop.body) if isinstance(s, ir.Assign)]
    widths = [target.lanes(dtype) for dtype in stored if isinstance(dtype, DType) and dtype.is_real]
    if not widths and BOOL in stored:  # as many as what they are computed from has
        widths = [target.lanes(n.scalar) for n in visit.all_nodes(loop.body) if isinstance(n, ir.Load)]
    if not widths:
        raise NotVectorError
    return min(widths)


def _widen(loop: ir.For, target: Target) -> ir.Body:
    """Whole vectors first. A constant remainder takes narrower ones, and what is left runs as scalars."""
    lanes, trips, start = _lanes(loop, target), loop.trips, loop.start
    if trips is None and loop.reach is not None and loop.most in (2, 4, 8, 16) and loop.most <= lanes:
        return _masked(loop, start, loop.most)
    if trips is None and loop.most and loop.most < lanes:
        return (_one_by_one(loop, start, loop.most),)
    if trips is None:
        stop = ir.Var(f"{loop.var.name}_vectors")
        whole = ir.Let(stop, loop.stop - ir.remainder(ir.maximum(loop.stop - start, ir.ZERO), lanes))
        vectors = ir.For(loop.var, start, stop, Widener(loop.var, lanes).body(loop.body), step=lanes)
        if loop.reach is not None:
            return whole, vectors, *ir.when(ir.less(stop, loop.stop), _masked(loop, stop, lanes))
        return whole, vectors, *_remainder(loop, stop, lanes, target)
    result: list[ir.Stmt] = []
    is_tail_of_sums = trips < (loop.most or 0) <= 2 * lanes and _updates_lanes(loop)
    while trips > 0:
        if count := trips // lanes:
            body = Widener(loop.var, lanes).body(loop.body) if lanes > 1 else loop.body
            mode = ir.Mode.UNROLL if count <= _UNROLLED else ir.Mode.SERIAL
            result.append(ir.For(loop.var, start, start + count * lanes, body, mode, lanes))
            start, trips = start + count * lanes, trips - count * lanes
        lanes = 1 if is_tail_of_sums else lanes // 2
    return tuple(result)


def _updates_lanes(loop: ir.For) -> bool:
    """Whether it updates partial results. A narrower store to those would hold up the load of them all."""
    targets = [s.target for s in visit.each(loop.body, ir.Assign) if s.target in visit.walk(s.value)]
    return any(isinstance(target, ir.Load) and target.offset == loop.var for target in targets)


def _masked(loop: ir.For, start: ir.Expr, lanes: int) -> ir.Body:
    """The iterations from `start` as one vector, unless that would reach too far."""
    assert loop.reach is not None
    vector = Widener(loop.var, lanes, active=loop.stop - start).body(loop.body)
    behind = sum((atom * -scale for atom, scale in ir.terms(loop.reach).items() if scale < 0), ir.index(0))
    fits = ir.apply(ir.LIKELY, ir.less(start + behind + (lanes - 1), loop.reach + behind))
    return ir.when(fits, visit.specialise(vector, {loop.var: start}), [_one_by_one(loop, start, lanes)])


def _one_by_one(loop: ir.For, start: ir.Expr, most: int) -> ir.For:
    if start != ir.ZERO:
        return ir.For(loop.var, start, loop.stop, loop.body, copies=1)
    # Only with constant subscripts can partial results stay in registers.
    return ir.For(loop.var, start, loop.stop, loop.body, ir.Mode.UNROLL, most=most)


def _remainder(loop: ir.For, start: ir.Expr, lanes: int, target: Target) -> ir.Body:
    """One more vector, if that computes a costly function, or just spares a short loop its branches."""
    is_costly = any(op.operator.is_costly and op.operator.vector_types for op in visit.operations(loop.body))
    match loop.body:
        case (ir.Assign(ir.Load() as place, value),) if place.dtype is not BOOL and (
            is_costly or target.has_masks
        ):
            left = ir.Var(f"{loop.var.name}_left")
            vector = PartialWidener(loop.var, lanes, left).store(place, value)
            # A load would have to wait until a masked store to its place has reached the cache.
            is_plain = place.array not in visit.walk(value) and not any(
                op.operator is ir.AGGREGATE for op in visit.operations(vector)
            )
            if is_costly or (is_plain and len(vector) == 1):
                rest = ir.Let(left, loop.stop - start), *visit.specialise(vector, {loop.var: start})
                return ir.when(ir.less(start, loop.stop), rest)
    return (ir.For(loop.var, start, loop.stop, loop.body, copies=1),)


def _fold(loop: ir.For, target: Target, in_vectors: set[ir.Expr]) -> ir.Body:
    """Combine partial results as a tree. They are read as they were written, as vectors or as scalars."""
    trips = loop.trips
    match loop.body:
        case (ir.Assign(total), ir.Assign(flag)) if flag.dtype is BOOL and total.dtype is not BOOL:
            each = (replace(loop, body=(statement,)) for statement in loop.body)
            return tuple(statement for own in each for statement in _fold(own, target, in_vectors))
        case (ir.Assign(total, ir.Op(operator, (old, ir.Load() as part))),) if total == old and (
            operator in _FOLDS or (operator is algebra.OR and part.dtype is BOOL)
        ):
            is_vector = part.array in in_vectors and part.dtype is not BOOL
            lanes = min(_lanes(loop, target), trips or 1) if is_vector else 1
        case _:
            raise NotVectorError
    is_even = trips and not lanes & (lanes - 1) and not trips % lanes and trips <= lanes * _UNROLLED
    if not trips or not is_even or stride(part.offset, loop.var) != 1:
        raise NotVectorError
    dtype = ir.Vector(part.scalar, lanes) if lanes > 1 else part.dtype
    offsets = (visit.substitute(part.offset, {loop.var: loop.start + n}) for n in range(0, trips, lanes))
    parts: list[ir.Expr] = [ir.Load(part.array, offset, dtype) for offset in offsets]
    while len(parts) > 1:
        parts = [*parts[2:], ir.apply(operator, *parts[:2])]
    folded = (
        ir.call(f"sc_fold_{operator.name}", *parts, dtype=part.dtype, of=dtype) if lanes > 1 else parts[0]
    )
    return (ir.Assign(total, ir.apply(operator, total, folded)),)
