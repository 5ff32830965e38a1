"""Takes a reduction apart at the tests that tie some of its indices to the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.plan import Block
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import assuming
from sparsec.ir.notation.nodes import Expr
from sparsec.ir.notation.products import Product, product_of


@frozen(slots=True)
class Halves:
    """Where the tests hold, the value is `outer` times `term`, which alone uses the indices `reduced`."""

    outer: Product
    term: Expr
    reduced: tuple[Variable, ...]
    kept: tuple[Variable, ...]  # the indices of `term` that `outer` or the target uses too


def halves(block: Block, reduced: Sequence[Variable], tests: Collection[Expr]) -> Halves | None:
    """If only `tests` tie the indices `reduced` to their other ones, so that terms can be combined ahead."""
    if not set(reduced) <= set(block.summed):
        return None
    inner, outer = _product(assuming(block.value, tests), block.monoid).separated(reduced)
    own = [index for index in nodes.free_indices(*inner.parts) if index not in reduced]
    if set(own) & set(nodes.free_indices(*tests)) or (outer.factors and block.monoid is not algebra.SUM):
        return None
    kept = tuple(index for index in own if index in nodes.free_indices(block.target, *outer.parts))
    return Halves(outer, inner.expression(block.value.dtype), tuple(reduced), kept)


def _product(value: Expr, monoid: Monoid | None) -> Product:
    """The parts that can leave a reduction: only a sum lets go of factors."""
    body, conditions = nodes.split_where(value)
    if monoid is algebra.SUM:
        whole = product_of(value)
    elif monoid is algebra.ANY:
        whole = Product(conditions=(*nodes.conjuncts(body), *conditions))
    else:
        whole = Product((body,), conditions=tuple(conditions))
    factors = (f for f in whole.factors if monoid is not algebra.SUM or f != nodes.literal(1, f.dtype))
    tests = (test for test in whole.conditions if test != nodes.literal(True, BOOL))
    return replace(whole, factors=tuple(factors), conditions=tuple(tests))
