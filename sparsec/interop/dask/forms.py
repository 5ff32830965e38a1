"""Rewrites the parts of a statement that speak of whole tensors, so that they mean the same on a block.

y[i] = mean(j, A[i,j])    ->    y[i] = sum(j, float64(A[i,j])) / 1000
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from sparsec.frontend.extents import Extents
from sparsec.frozen import frozen
from sparsec.interop.dask.presence import converted, typed
from sparsec.interop.dask.tiling import Tiling
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import WEAK_INT, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Literal, Size
from sparsec.ir.notation.program import Statement


def with_windows_marked(statement: Statement, extents: Extents) -> Statement:
    """The `x[i]` beside an `x[i+1]` becomes a gather of `i`, since `x` is longer than `i` and its cuts."""
    windows = {(use.access, use.dimension) for use in extents.uses if use.access.plain[use.dimension]}

    def marked(node: Expr) -> Expr:
        inner = nodes.map_children(node, marked)
        if not isinstance(inner, Access):
            return inner
        subscripts = (
            Gather(nodes.subscript_value(subscript)) if (node, dimension) in windows else subscript
            for dimension, subscript in enumerate(inner.subscripts)
        )
        return replace(inner, subscripts=tuple(subscripts))

    return replace(statement, value=marked(statement.value))


def settled(statement: Statement, tilings: Mapping[str, Tiling], sizes: Mapping[Variable, int]) -> Statement:
    """`statement` with the forms that wait for types or extents put in terms that a program can spell."""
    settle = _Settler(tilings, sizes).expression
    target = nodes.map_children(statement.target, settle)
    assert isinstance(target, Access)
    return replace(statement, target=target, value=settle(statement.value))


@frozen(slots=True)
class _Settler:
    tilings: Mapping[str, Tiling]
    sizes: Mapping[Variable, int]

    def expression(self, node: Expr) -> Expr:
        match node:
            case Size(index):
                return Literal(self.sizes[index], WEAK_INT)
            case Apply(algebra.DIVIDE, (Apply(algebra.FILLED, (total,)), Apply(algebra.CAST, (count,)))):
                return self._masked_mean(self.expression(total), self.expression(count))
        node = nodes.map_children(node, self.expression)
        match node:
            case Apply(algebra.FLOATING, (value,)):
                dtype = self._type(value)
                return converted(value, dtype if dtype.is_inexact else "float64")
            case Apply(algebra.LIKE, (value, old)):
                return converted(value, self._type(old))
            case Apply(algebra.UNLESS_EMPTY, (value, size)):
                return self._nan_like(value) if nodes.is_zero(size) else value
        return node

    def _masked_mean(self, total: Expr, count: Expr) -> Expr:
        """Over no point the total is absent, so dividing it by zero would not give NaN."""
        mean = Apply(algebra.DIVIDE, (total, converted(count, self._type(total))))
        has_points = Apply(algebra.NOT_EQUAL, (count, Literal(0, WEAK_INT)))
        return Apply(algebra.SELECT, (mean, has_points, self._nan_like(total)))

    def _nan_like(self, value: Expr) -> Expr:
        return converted(Literal(math.nan, DType.WEAK_FLOAT), self._type(value))

    def _type(self, value: Expr) -> DType:
        return typed(value, self.tilings).dtype
