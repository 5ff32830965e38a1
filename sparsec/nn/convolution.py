"""The relational graph convolution in all its variants, as a chain of kernels.

The chain is written once for NumPy and PyTorch. It asks of an array only its `shape` and `reshape`,
and leaves the calling of each kernel to `apply`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sparsec.errors import OperandError, ShapeError
from sparsec.frozen import frozen
from sparsec.nn.edges import EdgeList
from sparsec.runtime.options import Options
from sparsec.runtime.state import KernelState, cached_state

Apply = Callable[[KernelState, Mapping[str, Any], Mapping[str, Any]], Any]  # as `KernelState.call`

AGGREGATIONS = ("mean", "sum", "add", "max", "min")


@frozen(slots=True)
class Nodes:
    """The input of some nodes: a row of `features` each, or else `ids` that pick rows of the weights.

    With neither, each node picks the row of its own number.
    """

    features: Any = None
    ids: Any = None


@frozen(slots=True)
class Weights:
    """The parameters of a layer, in the shapes that `rgcn` describes."""

    W: Any
    comp: Any = None
    root: Any = None
    bias: Any = None


def check_aggregation(aggr: Any) -> None:
    if not isinstance(aggr, str) or aggr not in AGGREGATIONS:
        raise OperandError(f"aggr must be one of {', '.join(map(repr, AGGREGATIONS))}, not {aggr!r:.40}")


def convolve(
    graph: EdgeList,
    sources: Nodes,
    own: Nodes,
    weights: Weights,
    aggr: str,
    dtype: str,
    apply: Apply,
    binds: bool = True,
    target: str = "cpu",
) -> Any:
    """The layer's output for each destination. `own` is their input, to which the root weight applies.

    `binds` repacks the graph for each kernel, which pays only if the graph comes again.
    """
    run = partial(_run, graph, (aggr, dtype, target), apply, binds)
    W, comp, has_features = weights.W, weights.comp, sources.features is not None
    if len(W.shape) == 4 and (comp is not None or not has_features):
        raise ShapeError("block-diagonal weights need features, and cannot be combined with bases")
    keeps_extreme = aggr in ("max", "min")
    if comp is not None and (has_features or keeps_extreme):
        W, comp = apply(cached_state("W[r,f,o] = comp[r,b] * V[b,f,o]"), {"comp": comp, "V": W}, {}), None

    operands = {"X": sources.features, "ids": sources.ids, "W": W, "comp": comp}
    row = "j" if sources.ids is None else "ids[j]"
    if keeps_extreme:
        operands = {"X": _extremes(graph, operands, aggr, dtype, run), "W": W if has_features else None}
    if len(W.shape) == 4:
        kept, message = "b,o", "X[j,b,f] * W[r,b,f,o]"
        operands["X"] = operands["X"].reshape(operands["X"].shape[0], *W.shape[1:3])
    elif has_features or keeps_extreme:
        kept, message = "o", "X[j,f] * W[r,f,o]" if has_features else "X[j,o]"
    else:
        kept, message = "o", f"W[r,{row},o]" if comp is None else f"comp[r,b] * W[b,{row},o]"

    terms, width = [f"A[r,i,j] * {message}"], (W.shape[1], W.shape[3]) if len(W.shape) == 4 else (W.shape[2],)
    if weights.root is not None:
        root = weights.root.reshape(weights.root.shape[0], *width)
        # One operand for both terms gets one gradient, where two would have to be added.
        Z = "X" if own.features is operands["X"] else "Z"
        operands |= {"root": root, Z: own.features, "own_ids": own.ids}
        picked = "i" if own.ids is None else "own_ids[i]"
        terms.append(f"root[{picked},{kept}]" if own.features is None else f"{Z}[i,g] * root[g,{kept}]")
    if weights.bias is not None:
        operands["bias"] = weights.bias.reshape(*width)
        terms.append(f"bias[{kept}]")
    program = f"Y[i,{kept}] = {' + '.join(terms)}"

    def edges() -> dict[str, Any]:
        return {"A": graph.pairs_by_node(dtype) if keeps_extreme else graph.adjacency(aggr == "mean", dtype)}

    Y = run(program, edges, {name: operand for name, operand in operands.items() if operand is not None})
    return Y.reshape(Y.shape[0], width[0] * width[1]) if len(width) == 2 else Y


def _extremes(
    graph: EdgeList, operands: Mapping[str, Any], aggr: str, dtype: str, run: Callable[..., Any]
) -> Any:
    """The extreme message of each (relation, destination) pair that has any."""
    if operands["X"] is not None:
        names, message = ["X"], "X[src[e],f]"
    elif operands["ids"] is not None:
        names, message = ["W", "ids"], "W[rel[e],ids[src[e]],f]"
    else:
        names, message = ["W"], "W[rel[e],src[e],f]"
    weighted = message if graph.weights is None else f"B[p,e] * {message}"
    program = f"H[p,f] = {aggr}(e, {weighted} where stored(B[p,e]))"

    def edges() -> dict[str, Any]:
        return {"B": graph.edges_by_pair(dtype), "src": graph.src} | (
            {"rel": graph.rel} if "W" in names else {}
        )

    return run(program, edges, {name: operands[name] for name in names})


def _run(
    graph: EdgeList,
    variant: tuple[str, str, str],
    apply: Apply,
    binds: bool,
    program: str,
    edges: Callable[[], dict[str, Any]],
    operands: dict[str, Any],
) -> Any:
    """`edges` makes the operands that describe the graph. They depend on the program and the `variant`."""
    key = program, *variant
    if binds and key not in graph.kernels:
        graph.kernels[key] = cached_state(program, (), Options(target=variant[2])).bind(edges())
    if key in graph.kernels:
        return apply(graph.kernels[key], operands, {})
    return apply(cached_state(program), operands | edges(), {})
