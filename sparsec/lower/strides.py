"""A short stride through one segment, as in `A[i, 2*j]`. To test each entry is quicker than to seek each hit.

for p in range(start, end):
  if crd[p] % 2 == 0:
    j = crd[p] // 2
"""

from sparsec.analysis.domains import Domain, Traversal
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine
from sparsec.lower import cursors
from sparsec.lower.cursors import Cursor
from sparsec.lower.merge import Enter
from sparsec.lower.scope import Position, Scope

_LONGEST = 16  # in a full segment, a longer stride lets a search skip more than it costs


def strided_of(domain: Domain) -> Traversal | None:
    """The one level that drives a loop, if each iteration takes one coordinate, a few after the last."""
    match domain.drivers.parts:
        case [Traversal(path, stride, _, low, high, block=1) as only] if 1 < stride <= _LONGEST:
            return only if low == high == Affine() and not path.last.repeats else None
    return None


def sift(scope: Scope, name: str, cursor: Cursor, enter: Enter) -> ir.For:
    """The loop `name`, through all the entries that `cursor` has left."""
    traversal, position, inner = cursor.traversal, ir.Var("p"), scope.child()
    found = cursors.coordinate_at(inner, traversal.path, position)
    distance = inner.let("distance", found - inner.least(traversal.offset))
    inner.guard(ir.equal(ir.remainder(distance, traversal.stride), ir.ZERO))

    def arrive(at: Scope) -> None:
        at.positions[traversal.path] = Position(position, position + 1)

    enter(inner, inner.let(name, ir.quotient(distance, traversal.stride)), arrive)
    return ir.For(position, cursor.position, cursor.end, inner.body)
