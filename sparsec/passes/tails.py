"""Peels the last, short tile off a loop over tiles, so that the others have a constant extent.

for io in range((n + 3) // 4):                    for io in range(n // 4):
  vector for ii in range(minimum(4, n - 4*io)):     vector for ii in range(4): ...
    ...                                       ->  if n // 4 * 4 < n:
                                                    vector for ii in range(minimum(3, n - n // 4 * 4)): ...
"""

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit

_LONGEST = 256  # of a tile; a longer one gains nothing from a constant extent
_MOST_NESTED = 3  # each tail doubles the code inside it


@visit.on_bodies
def peel_tails(body: ir.Body) -> ir.Body:
    return _peeled(visit.specialise(body, {}), _MOST_NESTED)


def _peeled(body: ir.Body, budget: int) -> ir.Body:
    """Outer loops come first, since the extents of inner tiles follow from theirs."""
    result: list[ir.Stmt] = []
    for statement in body:
        if isinstance(statement, ir.Tiles):
            result += _tiles(statement, budget)
        else:
            result.append(visit.map_bodies(statement, lambda inner: _peeled(inner, budget)))
    return tuple(result)


def with_size(loop: ir.Tiles, size: ir.Expr) -> ir.Body:
    """The body, for a tile that is known to have `size` elements."""
    most, left = ir.Const(loop.size), loop.extent - loop.var * loop.size

    def known(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Op(algebra.MINIMUM, (a, b), ir.INDEX) if a == most and b - left == ir.ZERO:
                return size
        return node

    return visit.specialise(loop.body, {}, known)


def _variability(body: ir.Body) -> int:
    """How many statements would gain from a constant: branches, and loops that are to be written out."""
    fixed = (loop for loop in visit.each(body, ir.For) if loop.mode in (ir.Mode.VECTOR, ir.Mode.UNROLL))
    branches = sum(isinstance(statement, ir.If) for statement in visit.statements(body))
    return branches + sum(loop.trips is None for loop in fixed)


def _tiles(loop: ir.Tiles, budget: int) -> ir.Body:
    def counted(stop: ir.Expr, body: ir.Body) -> ir.Body:
        return visit.specialise((ir.For(loop.var, loop.start, stop, body, loop.mode, most=loop.most),), {})

    whole = with_size(loop, ir.Const(loop.size))
    if ir.divides(loop.size, loop.extent):
        return _peeled(counted(loop.stop, whole), budget)
    is_short = ir.less(ir.Const(loop.size - 1), loop.extent) == ir.FALSE  # it lies in another tail
    if not budget or is_short or loop.size > _LONGEST or not _gains(loop.body, whole):
        return _peeled(counted(loop.stop, loop.body), budget)
    if stepped := _stepped(loop, whole, budget):
        return stepped
    last = ir.Var(f"{loop.var.name}_whole")
    extent = ir.maximum(loop.extent, ir.ZERO) if isinstance(loop.extent, ir.Const) else loop.extent
    count = ir.quotient(extent, loop.size)
    has_tail = ir.less(last * loop.size, loop.extent)
    if not loop.is_all:
        has_tail = ir.both(ir.negate(ir.less(last, loop.start)), has_tail, ir.less(last, loop.stop))
    # With that bound, the code for whole tiles inside it is seen to be dead.
    short = with_size(loop, ir.minimum(ir.Const(loop.size - 1), loop.extent - loop.var * loop.size))
    tail = ir.If(has_tail, (ir.Comment("The tail."), *visit.specialise(short, {loop.var: last})))
    tiles = ir.For(
        loop.var, loop.start, last if loop.is_all else ir.minimum(loop.stop, last), whole, loop.mode
    )
    return _peeled(visit.specialise((ir.Let(last, count), tiles, tail), {}), budget - 1)


def _gains(general: ir.Body, whole: ir.Body) -> bool:
    """Whether whole tiles are simpler, at once or after the tiles inside them have been seen to."""
    before, after = (
        sum(not ir.divides(t.size, t.extent) for t in visit.each(b, ir.Tiles)) for b in (general, whole)
    )
    return _variability(whole) < _variability(general) or (after < before and _variability(general) > 0)


def _stepped(loop: ir.Tiles, whole: ir.Body, budget: int) -> ir.Body | None:
    """Step a position through the chunks of a segment, if nothing needs to know their numbers.

    Rows are often so short that counting their chunks would cost as much as running them.
    """
    if not isinstance(loop.origin, ir.Var) or not loop.is_all or loop.mode is not ir.Mode.SERIAL:
        return None
    position, end = ir.Var("p"), loop.origin + loop.extent
    # A masked tail takes the last chunk even if that is whole, and so needs no branch of its own.
    inner = [statement for statement in loop.body if not isinstance(statement, ir.Let | ir.Comment)]
    is_masked = all(isinstance(s, ir.For) and s.mode is ir.Mode.VECTOR for s in inner)
    # Any other loop learns from the minimum that it is short.
    is_bounded = all(isinstance(s, ir.For) and s.most for s in inner)
    rest = with_size(loop, loop.extent - loop.var * loop.size) if is_masked or is_bounded else loop.body
    moved = {loop.origin: position - loop.var * loop.size}
    chunk, tail = visit.specialise(whole, moved), visit.specialise(rest, moved)
    if loop.var in visit.all_nodes(chunk + tail):
        return None
    is_before_tail = ir.less(position + (loop.size if is_masked else loop.size - 1), end)
    return (
        ir.Let(position, loop.origin, mutable=True),
        ir.While(is_before_tail, (*_peeled(chunk, budget - 1), ir.Assign(position, position + loop.size))),
        ir.If(ir.less(position, end), (ir.Comment("The tail."), *_peeled(tail, budget - 1))),
    )
