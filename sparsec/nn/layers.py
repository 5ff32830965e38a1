"""The layers as functions of NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.errors import OperandError, ShapeError
from sparsec.nn.convolution import Nodes, Weights, check_aggregation, convolve
from sparsec.nn.graph import RelationalGraph, check_ids, edges_of
from sparsec.runtime.operands import adapt
from sparsec.runtime.state import KernelState
from sparsec.runtime.tensor import dense_view


def rgcn(
    graph: RelationalGraph,
    X: Any,
    W: Any,
    root: Any = None,
    bias: Any = None,
    aggr: str = "mean",
    *,
    comp: Any = None,
) -> NDArray[Any]:
    """One relational graph convolution: `sum over r of aggr(X[src]) @ W[r]`, plus `X @ root + bias`.

    `W` is `[relations, in, out]`. With `comp` of shape `[relations, bases]` it is `[bases, in, out]`,
    and with four dimensions it is block-diagonal, `[relations, blocks, in / blocks, out / blocks]`.
    Nodes without features pass None for `X`, which stands for the identity matrix, or a vector of
    integers that pick its rows. Where sources and destinations differ, `X` is a pair.
    """
    if not isinstance(graph, RelationalGraph):
        raise OperandError(f"graph must be a RelationalGraph, not a {type(graph).__name__}")
    check_aggregation(aggr)
    relations, destinations, sources = edges_of(graph).shape
    comp = None if comp is None else _array("comp", comp, (relations, None))
    W = _array("W", W)
    if W.ndim not in (3, 4):
        raise ShapeError(
            f"W has shape {W.shape}, but must be [relations, in, out], or have blocks after the first"
        )
    _array("W", W, (relations if comp is None else comp.shape[1], *W.shape[1:]))
    blocks = W.shape[1] if W.ndim == 4 else 1
    width_in, width_out = (blocks * size for size in W.shape[-2:])
    root = None if root is None else _array("root", root, (None, width_out))
    bias = None if bias is None else _array("bias", bias, (width_out,))

    pair = X if isinstance(X, tuple) and len(X) == 2 else (X, X)
    theirs = _nodes(pair[0], sources, width_in, "W")
    own = Nodes() if root is None else _nodes(pair[1], destinations, len(root), "root")
    values = (array for array in (theirs.features, own.features, W, comp, root, bias) if array is not None)
    dtype = np.result_type(np.float32, *values).name
    # With float weights every product is a float, so integer features do not wrap and bools are counted.
    weights = Weights(*(w if w is None else _floating(w, dtype) for w in (W, comp, root, bias)))
    result: NDArray[Any] = convolve(edges_of(graph), theirs, own, weights, aggr, dtype, KernelState.call)
    return result


def _floating(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    return array if array.dtype.kind == "f" else array.astype(dtype)


def _array(name: str, given: Any, shape: tuple[int | None, ...] | None = None) -> NDArray[Any]:
    storage = adapt(name, given).storage
    if not storage.format.is_dense or storage.values.dtype.kind == "c":
        raise OperandError(f"{name} must be a dense array of real numbers")
    array = dense_view(storage)
    sizes = zip(shape or (), array.shape, strict=False)
    if shape and (len(shape) != array.ndim or any(wanted not in (None, size) for wanted, size in sizes)):
        listed = ", ".join("any" if size is None else str(size) for size in shape)
        raise ShapeError(
            f"{name} has shape {array.shape}, but the graph and the other arguments need ({listed})"
        )
    return array


def _nodes(X: Any, count: int, rows: int, weight: str) -> Nodes:
    """The input of `count` nodes, for a `weight` that has `rows` rows."""
    if X is None:
        if rows != count:
            raise ShapeError(f"without X, {weight} needs a row for each of the {count} nodes, not {rows}")
        return Nodes()
    if (array := _array("X", X)).ndim == 1 and array.dtype.kind in "iu":
        check_ids("X", _array("X", array, (count,)), rows, f"rows in {weight}")
        return Nodes(ids=array)
    return Nodes(_array("X", array, (count, rows)))
