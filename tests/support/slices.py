"""`mean`, `var`, `softmax` and `topk` on reference values, over the points where `included` holds."""

import numpy as np

from support.values import UnspecifiedError, Value, is_inexact, magnitude


def _widened(body, included, dtype):
    """The included points in double precision, their slack, and the rounding of the result's type."""
    data = np.where(included, body.data, 0).astype(np.result_type(dtype, np.float64))
    return data, np.where(included, body.slack, 0.0), float(np.finfo(dtype).eps)


def moment(operation, body, axes, included):
    dtype = body.dtype if is_inexact(body.dtype) else np.dtype(np.float64)
    included = np.broadcast_to(included, body.shape)
    data, slack, eps = _widened(body, included, dtype)
    count = included.sum(axes, keepdims=True)

    def mean(x):
        return np.sum(x, axes, keepdims=True, where=included) / count

    result, size = mean(data), mean(magnitude(data))
    error = np.max(slack, axes, keepdims=True, initial=0.0) + (4 + count) * eps * size
    if operation == "var":
        result, dtype = mean(magnitude(data - result) ** 2), np.finfo(dtype).dtype
        error = 4 * error * (np.sqrt(result) + error) + (8 + count) * eps * result
    is_finite = np.isfinite(size)
    unfixed = np.isinf(slack).any(axes, keepdims=True) | (is_finite & (size > 1e15))
    unfixed |= ~is_finite & (dtype.kind == "c")
    result = result.astype(dtype)
    return Value(result, result != 0, np.False_, np.where(unfixed, np.inf, np.where(is_finite, error, 0.0)))


def softmax(body, axis, included):
    dtype = np.result_type(body.dtype, np.float32)
    if dtype.kind == "c" or (dtype != body.dtype and dtype != np.float64):
        raise UnspecifiedError("the type of a softmax of other than floats and wide integers")
    data, slack, eps = _widened(body, included, dtype)
    over = {"axis": axis, "keepdims": True, "where": included}
    lowered = data - np.max(data, initial=-np.inf, **over)
    result = np.where(included, np.exp(lowered) / np.sum(np.exp(lowered), **over), 0)
    worst = np.max(slack + 2 * eps * np.abs(data), initial=0.0, **over)
    error = result * (4 * worst + (64 + data.shape[axis]) * eps) + 1e-35
    slack = np.where(included, np.where(worst < 0.01, error, np.inf), 0.0)
    return Value(result.astype(dtype), included & (result > 1e-30), ~included, slack)


def topk(body, axis, included, count):
    if body.dtype.kind == "c":
        raise UnspecifiedError("topk of complex numbers")
    # Ranks, since negating an integer may wrap.
    levels = np.unique(body.data, return_inverse=True)[1].reshape(body.shape)
    order = np.argsort(np.where(included, -levels, 1), axis, kind="stable")
    chosen = included & (np.argsort(order, axis) < count)
    data, over = body.data.astype(float), {"axis": axis, "keepdims": True}
    lowest_kept = np.min(data - 2 * body.slack, where=chosen, initial=np.inf, **over)
    highest_left = np.max(data + 2 * body.slack, where=included & ~chosen, initial=-np.inf, **over)
    rounded = np.any(included & (body.slack > 0), **over)
    unfixed = np.any(included & (np.isnan(data) | body.unfixed), **over)
    unfixed |= rounded & ~(lowest_kept > highest_left)
    slack = np.where(included & unfixed, np.inf, np.where(chosen, body.slack, 0.0))
    kept = np.where(chosen, body.data, np.zeros_like(body.data))
    return Value(kept, chosen & (kept != 0) & ~unfixed, ~included | (~chosen & ~unfixed), slack)
