"""Turns each stretch that a later iteration will read into one request for each of its cache lines.

For float32:

prefetch X[32 * ahead], length=32, distance=8    ->    sc_prefetch(X, 32 * ahead)
                                                       sc_prefetch(X, 32 * ahead + 16)
"""

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from sparsec.ir.target import LINE_BYTES

_MOST_LINES = 8
_FAR = 16  # iterations; who looks so far ahead waits for memory, and can spare one more request


@visit.on_bodies
def request_lines(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.Prefetch, _lines)


def _lines(stretch: ir.Prefetch) -> list[ir.Stmt]:
    first, length, line = stretch.first, stretch.length, LINE_BYTES // stretch.first.scalar.itemsize
    offsets = list(range(0, min(length, _MOST_LINES * line), line))
    # A row that starts within a line may end in one more. Most do, as NumPy aligns arrays to 16 bytes.
    drifts, is_wide = length > line and length % line > 1, length > line // 4
    if drifts or (is_wide and stretch.distance >= _FAR):
        offsets.append(length - 1)
    offsets = list(dict.fromkeys(offsets))[:_MOST_LINES]
    return [ir.do("sc_prefetch", first.array, first.offset + offset) for offset in offsets]
