"""The notation's reductions on reference values. Reduced axes stay, with extent 1."""

import math

import numpy as np

from support.values import UnspecifiedError, Value, is_inexact, is_tidy, magnitude, rounding, truth


def fold(operation, body, axes, included=np.True_, keep_type=False):
    """Reduce `body`, already spread to its full shape, over the points where `included` holds."""
    if body.dtype.kind == "c" and operation not in ("sum", "prod", "any", "all"):
        raise UnspecifiedError(f"{operation} of complex numbers")
    included = np.broadcast_to(included, body.shape)
    over = {"axis": axes, "keepdims": True, "where": included}
    if operation == "sum":
        return _sum(body, over, keep_type)
    if operation == "prod":
        data, slack = _prod(body, over, keep_type)
    elif operation in ("any", "all"):
        holds, doubtful = truth(body)
        data, slack = getattr(np, operation)(holds, **over), np.where(np.any(doubtful, **over), np.inf, 0.0)
    elif operation in ("max", "min"):
        data, slack = _extreme(operation, body.data, over), np.max(body.slack, initial=0.0, **over)
    else:
        data, slack = _position(operation, body, over)
    # Only a sum is promised to stay absent; a zero from any other reduction may be either.
    stored = (data != 0) | np.all(body.stored & included, axis=axes, keepdims=True)
    return Value(data, stored, np.False_, slack)


def _count(body, over):
    return math.prod(body.shape[axis] for axis in over["axis"])


def _sum(body, over, keep_type):
    data = np.sum(body.data, dtype=body.dtype if keep_type else None, **over)
    slack = np.sum(body.slack, **over)
    if is_inexact(data.dtype):
        total = np.sum(magnitude(body.data), **over).astype(data.dtype)
        exact = np.all(is_tidy(body.data), **over) & is_tidy(np.ceil(total.real)) & (slack == 0)
        slack = slack + np.where(exact, 0.0, rounding(total, 4 + _count(body, over)))
    absent = np.all(body.absent, **over) & (_count(body, over) > 0)
    return Value(data, np.any(body.stored, **over), absent, slack)


def _prod(body, over, keep_type):
    data = np.prod(body.data, dtype=body.dtype if keep_type else None, **over)
    unfixed = np.any(body.unfixed, **over)
    if not is_inexact(data.dtype):
        return data, np.where(unfixed, np.inf, 0.0)
    size = magnitude(body.data)
    largest_partial = np.prod(np.maximum(size, 1), **over)
    smallest_partial = np.prod(np.where(size > 0, np.minimum(size, 1), 1), **over)
    slack = np.prod(size + body.slack, **over) - np.prod(size, **over)
    whole = np.all((body.data == np.round(body.data)) & (body.slack == 0), **over)
    exact = whole & is_tidy(np.ceil(largest_partial).astype(data.dtype))
    slack = slack + np.where(exact, 0.0, rounding(data, 4 + 4 * _count(body, over)))
    # Negated, so that a NaN factor counts too: whether an absent zero beats it is not promised.
    return data, np.where(unfixed | ~(largest_partial < 1e30) | (smallest_partial < 1e-30), np.inf, slack)


def _extreme(operation, data, over):
    if data.dtype.kind == "b":
        lowest, highest = False, True
    elif data.dtype.kind == "f":
        lowest, highest = -np.inf, np.inf
    else:
        lowest, highest = np.iinfo(data.dtype).min, np.iinfo(data.dtype).max
    return getattr(np, operation)(data, initial=lowest if operation == "max" else highest, **over)


def _position(operation, body, over):
    (axis,) = over["axis"]
    best = _extreme(operation.removeprefix("arg"), body.data, over)
    wins = ((body.data == best) | np.isnan(body.data)) & over["where"]
    before_first = (np.cumsum(wins, axis) == 0).sum(axis, keepdims=True, dtype=np.int64)
    data = np.where(wins.any(axis, keepdims=True), before_first, -1)
    slack = np.max(body.slack, initial=0.0, **over)
    rivals = np.sum(np.abs(body.data.astype(float) - best) <= 2 * slack, **over)
    return data, np.where(np.isinf(slack) | ((slack > 0) & (rivals != 1)), np.inf, 0.0)
