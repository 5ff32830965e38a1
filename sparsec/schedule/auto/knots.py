"""Tells, without planning the program again, that to inline a temporary on a pattern would gain nothing.

A *knot* is a factor that no order of contraction can take apart, as `exp(q[i,h] + k[j,h])` is. The product
that holds it has to visit every point of its indices. Attention and its gradient are long chains of these.
"""

from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import guarded_read
from sparsec.ir.notation.nodes import Access, Apply, Expr
from sparsec.ir.notation.products import product_of, terms_of
from sparsec.schedule.auto.draft import Draft

_MOST = 1 / 3  # of its elements


def knotted(draft: Draft) -> set[str]:
    """The temporaries on a pattern that a reader needs most of, and that hold or meet a knot at each point."""
    estimator, knots, found = draft.plan_estimator(), set[str](), set[str]()
    for block in draft.plan.blocks:
        spans = _spans(block.value, knots)
        if block.target.is_plain and any(span.issuperset(block.indices) for span in spans):
            knots.add(block.writes)
        for read in (read for read in block.reads if draft.plan.context[read].is_guarded and read.is_plain):
            is_tied = read.tensor in knots or any(span.issuperset(read.variables) for span in spans)
            if is_tied and estimator.points(block.value, read.variables) >= _MOST * estimator.entries(
                read.tensor
            ):
                found.add(read.tensor)
    return found


def _spans(value: Expr, knots: set[str]) -> list[set[Variable]]:
    """The indices of each knot among the factors of `value`. `knots` are the tensors that hold one."""
    value, *others = terms_of(guarded_read(value) or value)
    value = guarded_read(value) or value
    if others or value.dtype is BOOL:
        return []
    if (factors := (product := product_of(value)).factors + product.denominators) != (value,):
        return [span for factor in factors for span in _spans(factor, knots)]
    is_function = isinstance(value, Apply) and value.operator not in algebra.UNWRITTEN
    is_knot = is_function or (isinstance(value, Access) and value.tensor in knots)
    return [set(nodes.free_indices(value))] if is_knot else []
