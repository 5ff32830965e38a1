"""Tells, without planning the program again, that to inline a temporary on a pattern would gain nothing.

A *knot* is a factor that no order of contraction can take apart, as `exp(q[i,h] + k[j,h])` is. The product
that holds it has to visit every point of its indices. Attention and its gradient are long chains of these.
"""

from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import guarded_read
from sparsec.ir.notation.nodes import Access, Apply, Expr
from sparsec.ir.notation.products import product_of, terms_of
from sparsec.schedule.auto.draft import Draft

_MOST = 1 / 3  # of its elements


def knotted(draft: Draft) -> set[str]:
    """The temporaries on a pattern that hold or meet a knot at each point, and are needed at most of them."""
    estimator, holders, found = draft.plan_estimator(), set[str](), set[str]()
    for block in draft.plan.blocks:
        knots = _knots(block.value, holders)
        if block.target.is_plain and any(knot.issuperset(block.indices) for knot in knots):
            holders.add(block.writes)
        for read in (read for read in block.reads if draft.plan.context[read].is_guarded and read.is_plain):
            is_tied = read.tensor in holders or any(knot.issuperset(read.variables) for knot in knots)
            least = _MOST * estimator.entries(read.tensor)
            if is_tied and estimator.points(block.value, read.variables) >= least:
                found.add(read.tensor)
    return found


def _knots(value: Expr, holders: set[str]) -> list[set[Variable]]:
    """The indices of each knot among the factors of `value`. A read of one of the `holders` is one too."""
    term, *others = terms_of(value)
    term = guarded_read(term) or term
    if others or term.dtype is BOOL:
        return []
    product = product_of(term)
    if product.parts != (term,):
        return [knot for part in (*product.factors, *product.denominators) for knot in _knots(part, holders)]
    is_function = isinstance(term, Apply) and term.operator not in algebra.UNWRITTEN
    is_held = isinstance(term, Access) and term.tensor in holders
    return [set(nodes.free_indices(term))] if is_function or is_held else []
