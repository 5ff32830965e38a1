"""Takes a product of integers or bools in the type that it is promoted to, so that its factors can part.

    y[i] += float64(A[j,i] * A[j,k]) * x[k]    ->    y[i] += float64(A[j,i]) * float64(A[j,k]) * x[k]

The integers would wrap where the promoted ones do not, so a bound on them is tested.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparsec.ir import algebra, dtypes
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, FLOAT64, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.nodes import Apply, Coordinate, Expr, Reduce, apply
from sparsec.ir.notation.products import product_of

_ROOMY = 4  # bytes; sums of narrower integers wrap too often


def promoted(value: Expr, context: Context) -> tuple[Expr, list[Expr]]:
    """A sum's `value` with the factors of such products, and the tests of whether that would be wrong."""
    whole, doubts = product_of(value), list[Expr]()
    for factor in dict.fromkeys(filter(is_promotion, (*whole.factors, *whole.denominators))):
        (narrow,) = nodes.children(factor)
        leaves = _leaves(narrow)
        if leaves == [narrow] or context.is_paid(narrow, value) or not _are_cheap(leaves, context):
            continue
        whole = whole.replacing(factor, _in_type(narrow, factor.dtype))
        doubts += _wraps(factor, context)
    return (value if whole == product_of(value) else whole.expression(value.dtype)), doubts


def is_promotion(node: Expr) -> bool:
    narrow = nodes.children(node)[0].dtype if nodes.is_call(node, algebra.CAST) else None
    return narrow is not None and not narrow.is_inexact and _holds(node.dtype, narrow)


def _holds(wide: DType, narrow: DType) -> bool:
    return wide.is_inexact or dtypes.promote(narrow, wide) == wide


def _parts(node: Expr) -> tuple[Expr, ...]:
    """Of a product, or of a sum of sums. Two large numbers, such as times, are better subtracted exactly."""
    is_number = node.dtype is not BOOL  # to add bools is to or them
    match node:
        case Apply(algebra.MULTIPLY, parts):
            return parts
        case Apply(algebra.AND, parts) if not is_number:
            return parts
        case Apply(algebra.ADD, parts) if is_number and nodes.has_reduction(node):
            return parts
        case Apply(algebra.SUBTRACT, parts) if dtypes.bounds(node.dtype)[0] and nodes.has_reduction(node):
            return parts
        case Apply(algebra.WHERE, (body, _)):
            return (body,)
        case Apply(algebra.CAST, (narrow,)) if is_promotion(node) and _parts(narrow):
            return (narrow,)
        case Reduce(algebra.SUM, body=body) if body.dtype == node.dtype and node.dtype.itemsize >= _ROOMY:
            return (body,)
    return ()


def _leaves(node: Expr) -> list[Expr]:
    return [leaf for part in _parts(node) for leaf in _leaves(part)] or [node]


def _are_cheap(leaves: list[Expr], context: Context) -> bool:
    """Whether each can be bounded by a pass of its own. Under a guard, a subscript may be out of range."""
    is_plain = all(access.is_plain for access in nodes.accesses(*leaves))
    return is_plain and all(map(context.is_cheap, leaves))


def _in_type(node: Expr, dtype: DType) -> Expr:
    parts = [_in_type(part, dtype) for part in _parts(node)]
    match node:
        case _ if not parts:
            return nodes.cast(node, dtype)
        case Reduce():
            return replace(node, body=parts[0], dtype=dtype)
        case Apply(algebra.WHERE, (_, test)):
            return apply(algebra.WHERE, *parts, test)
        case Apply(algebra.ADD | algebra.SUBTRACT):
            return apply(node.operator, *parts)
    return nodes.fold(algebra.MULTIPLY, *parts)


def _wraps(node: Expr, context: Context) -> Iterator[Expr]:
    """For each type that is left, whether it may be too narrow. Only its last value matters."""
    for part in _parts(node):
        if is_promotion(node) and part.dtype is not BOOL:
            most = nodes.literal(dtypes.bounds(part.dtype)[1] * (1 - 1e-6), FLOAT64)
            yield apply(algebra.GREATER, _bound(part, context), most)
        yield from _wraps(part, context)


def _bound(node: Expr, context: Context) -> Expr:
    """On its magnitude at any point."""
    if not _parts(node):
        return _greatest(_magnitude(node), context)
    if not isinstance(node, Reduce):
        operator = algebra.ADD if nodes.is_call(node, algebra.ADD, algebra.SUBTRACT) else algebra.MULTIPLY
        return nodes.fold(operator, *(_bound(part, context) for part in _parts(node)))
    # The sums of one factor are mostly far smaller than the extents times its largest element.
    product = product_of(node.body)
    spanning = (f for f in product.factors if not _parts(f) and {*node.indices} <= {*nodes.free_indices(f)})
    if (factor := next(spanning, None)) is None:
        extents = (nodes.cast(Coordinate(context.extents[index]), FLOAT64) for index in node.indices)
        return nodes.fold(algebra.MULTIPLY, _bound(node.body, context), *extents)
    sums, others = Reduce(algebra.SUM, node.indices, _magnitude(factor), FLOAT64), list(product.factors)
    others.remove(factor)
    return nodes.fold(algebra.MULTIPLY, _greatest(sums, context), *(_bound(f, context) for f in others))


def _magnitude(node: Expr) -> Expr:
    return apply(ABS, nodes.cast(node, FLOAT64))


def _greatest(node: Expr, context: Context) -> Expr:
    indices = nodes.free_indices(node)
    nonzero = nodes.where(node, nodes.cast(node, BOOL))  # which spares a count of the absent points
    whole = Reduce(algebra.MAX, indices, nonzero, FLOAT64) if indices else node
    own = [index for part in nodes.walk(whole) if isinstance(part, Reduce) for index in part.indices]
    return apply(algebra.FILLED, nodes.substitute(whole, context.twins(own)))
