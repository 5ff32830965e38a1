"""`adjacency` and `incidence`: PyTorch Geometric's edges as the operands of a layer's program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparsec.backends.exchange import from_torch
from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage, index_type_for, pack
from sparsec.frozen import frozen
from sparsec.nn.graph import check_ids
from sparsec.nn.packing import counted
from sparsec.runtime.tensor import Tensor, storage_of
from sparsec.torch import arguments
from sparsec.torch.arguments import FLOWS, check_choice
from sparsec.torch.autograd import eager
from sparsec.torch.gpu import read_only
from sparsec.torch.graphs import Graph, listed_graph, recognised
from sparsec.torch.tensors import as_array, beneath_transforms, dtype_name

_VALUES = ("sum", "mean", "symmetric", "log_count")
_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)

_Arrays = Sequence[NDArray[Any]]
_Shape = tuple[int, int]  # the numbers of destinations and sources


@frozen(slots=True)
class Incidence:
    """Edge `e` leads from `src[e]` to `dst[e]`, and `B[dst[e], e]` is True. The arrays are read-only."""

    B: Tensor
    src: NDArray[Any]
    dst: NDArray[Any]
    kept: NDArray[Any]  # the given edges that come first, before any new self loops


@eager
def adjacency(
    edge_index: torch.Tensor,
    size: int | tuple[int, int],
    values: str = "sum",
    *,
    self_loops: bool = False,
    diagonal: float = 0,
    flow: str = "source_to_target",
    dtype: torch.dtype = torch.float32,
    layer: torch.nn.Module | None = None,
) -> Tensor:
    """The CSR matrix `A[destination, source]` of `edge_index`, or of a sparse `adj_t`, as a constant.

    `size` is the number of nodes, or (sources, destinations). `self_loops` replaces the given loops by one
    on each node, and `diagonal` adds a loop of that weight to them. An entry is the "sum" of its edges'
    weights, that divided by the row's number of edges ("mean") or by the roots of both ends' row sums
    ("symmetric"), or the logarithm of its number of edges ("log_count"). `layer` keeps the result for
    the next call with equal edges.
    """
    check_choice("values", values, _VALUES)
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise OperandError(f"dtype must be a floating-point dtype of torch's, not {dtype!r:.40}")
    graph, shape = _graph(edge_index, size, flow, layer, values != "log_count")
    if values == "symmetric" and shape[0] != shape[1]:
        raise ShapeError(f"values='symmetric' needs one set of nodes, but size is {shape[::-1]}")
    return graph.form(_adjacency, shape, flow, bool(self_loops), float(diagonal), values, dtype_name(dtype))


@eager
def incidence(
    edge_index: torch.Tensor,
    size: int | tuple[int, int],
    *,
    self_loops: bool = False,
    flow: str = "source_to_target",
    layer: torch.nn.Module | None = None,
) -> Incidence:
    """The edges one by one, for a program that has data on each. The arguments are `adjacency`'s."""
    graph, shape = _graph(edge_index, size, flow, layer, False)
    return graph.form(_incidence, shape, flow, bool(self_loops))


@eager
def occupied(A: Tensor) -> tuple[torch.Tensor, Tensor]:
    """The numbers of the rows of an `adjacency` that have entries, and the matrix of those rows alone."""
    if not isinstance(A, Tensor) or (storage := storage_of(A)).format != formats.CSR:
        raise OperandError("occupied takes a sparsec.Tensor in CSR, such as adjacency returns")
    pos, crd = storage.levels[1]["pos"], storage.levels[1]["crd"]
    rows = (pos[1:] != pos[:-1]).nonzero()[0]
    levels = storage.levels[0], {"pos": np.concatenate([pos.take(rows), pos[-1:]]), "crd": crd}
    return torch.from_numpy(rows), Tensor(replace(storage, shape=(len(rows), A.shape[1]), levels=levels))


def listed(adj_t: torch.Tensor) -> torch.Tensor:
    """A sparse matrix as COO, with its entries in the order of its `incidence`."""
    return adj_t.to_sparse().coalesce()


def _graph(edge_index: Any, size: Any, flow: Any, layer: Any, is_weighted: bool) -> tuple[Graph, _Shape]:
    arguments.refuse_tracing("a graph layer")
    check_choice("flow", flow, FLOWS)
    if layer is not None and not isinstance(layer, torch.nn.Module):
        raise OperandError(f"layer must be a torch module, not {type(layer).__name__}")
    sources, destinations = size if arguments.is_pair(size) else (size, size)
    shape = arguments.positive("size", destinations, 0), arguments.positive("size", sources, 0)
    if arguments.is_sparse(edge_index):
        _check_matrix(edge_index, shape, flow, is_weighted)
        return beneath_transforms(lambda: _matrix_graph(edge_index, layer, 3 if is_weighted else 2)), shape
    arguments.check_edge_index(edge_index)
    return listed_graph(layer, 2, edge_index)[0], shape


def _matrix_graph(adj_t: torch.Tensor, layer: Any, count: int) -> Graph:
    """Of the sources and the destinations, and with a `count` of 3 the weights."""
    if not adj_t.is_cuda:
        return recognised(layer, adj_t, count, _read_matrix(adj_t)[:count])[0]
    held = from_torch(adj_t.detach(), lambda part: part)
    parts = [*(held.coords or (held.indptr, held.indices)), held.data][:count]
    kind = count, held.format, held.shape
    return recognised(layer, adj_t, kind, parts, lambda: _read_matrix(adj_t.detach().cpu())[:count])[0]


def _check_matrix(adj_t: torch.Tensor, shape: _Shape, flow: str, is_weighted: bool) -> None:
    if flow != FLOWS[0]:
        raise OperandError(f"flow={flow!r} does not take a sparse adjacency; pass its transpose instead")
    if not (adj_t.is_cpu or adj_t.is_cuda) or adj_t.layout not in _LAYOUTS or adj_t.is_complex():
        found = f"{adj_t.layout} of {adj_t.dtype} on {adj_t.device}"
        wanted = "real, on the CPU or a CUDA device, and COO, CSR or CSC"
        raise OperandError(f"a sparse adjacency must be {wanted}, not {found}")
    if adj_t.shape[: None if is_weighted else 2] != shape:
        raise ShapeError(
            f"the sparse adjacency has shape {tuple(adj_t.shape)}, but must be {shape}, "
            "for the destinations and the sources"
        )


def _read_matrix(adj_t: torch.Tensor) -> list[NDArray[Any]]:
    """Sources, destinations and weights, in the order of the rows."""
    adj_t = adj_t.detach()
    if adj_t.sparse_dim() != 2 or adj_t.ndim != 2 + adj_t.dense_dim():
        raise ShapeError("the first two dimensions of a sparse adjacency, and only those, must be sparse")
    if adj_t.layout is torch.sparse_csr:
        src, lengths = as_array(adj_t.col_indices()), np.diff(as_array(adj_t.crow_indices()))
        if len(lengths) != adj_t.shape[0] or lengths.min(initial=0) < 0 or lengths.sum() != len(src):
            raise OperandError(
                "the sparse adjacency's crow_indices must rise from 0 to its number of entries"
            )
        return [src, np.repeat(np.arange(len(lengths), dtype=src.dtype), lengths), as_array(adj_t.values())]
    coo = listed(adj_t)
    dst, src = as_array(coo.indices())
    return [src, dst, as_array(coo.values())]


def ends(arrays: _Arrays, shape: _Shape, flow: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sources and the destinations, checked."""
    row = FLOWS.index(flow)
    check_ids(f"edge_index[{row}]", arrays[row], shape[1], "source nodes")
    check_ids(f"edge_index[{1 - row}]", arrays[1 - row], shape[0], "destination nodes")
    index_type = index_type_for(0, shape)
    return arrays[row].astype(index_type), arrays[1 - row].astype(index_type)


def _with_loops(nodes: NDArray[Any], shape: _Shape) -> NDArray[Any]:
    return np.concatenate([nodes, np.arange(min(shape), dtype=nodes.dtype)])


def _adjacency(
    arrays: _Arrays, shape: _Shape, flow: str, self_loops: bool, diagonal: float, values: str, dtype: str
) -> Tensor:
    src, dst = ends(arrays, shape, flow)
    weights = arrays[2].astype(dtype) if len(arrays) > 2 else None
    if self_loops and not (kept := src != dst).all():
        src, dst, weights = src[kept], dst[kept], None if weights is None else weights[kept]
    if diagonal and weights is None:
        weights = np.ones(len(src), dtype)
    if self_loops or diagonal:
        src, dst = _with_loops(src, shape), _with_loops(dst, shape)
        if weights is not None:
            weights = np.concatenate([weights, np.full(min(shape), self_loops + diagonal, dtype)])
    if weights is None:
        storage = counted(shape, dst, src, dtype)
    else:
        storage = pack(Entries(shape, [dst, src], weights), formats.CSR)
    if values == "log_count":
        np.log(storage.values, out=storage.values)
    elif values != "sum":
        _normalize(storage, dst, weights, values == "mean")
    return Tensor(storage)


def _normalize(summed: Storage, dst: NDArray[Any], weights: NDArray[Any] | None, averages: bool) -> None:
    sums, pos, crd = summed.values, summed.levels[1]["pos"], summed.levels[1]["crd"]
    lengths = pos[1:] - pos[:-1]
    if averages or weights is None:
        degrees = lengths if len(sums) == len(dst) else np.bincount(dst, minlength=len(lengths))
    else:
        degrees = np.bincount(dst, weights, len(lengths))
    totals = degrees.astype(sums.dtype)
    if averages:
        sums /= totals.repeat(lengths)
        return
    totals[totals == 0] = np.inf  # a node that receives nothing sends nothing
    with np.errstate(invalid="ignore"):
        scale = 1 / np.sqrt(totals)
    sums *= scale.repeat(lengths)
    sums *= scale.take(crd)


def _incidence(arrays: _Arrays, shape: _Shape, flow: str, self_loops: bool) -> Incidence:
    src, dst = ends(arrays, shape, flow)
    kept = (src != dst).nonzero()[0] if self_loops else np.arange(len(src))
    if len(kept) < len(src):
        src, dst = src[kept], dst[kept]
    if self_loops:
        src, dst = _with_loops(src, shape), _with_loops(dst, shape)
    for array in (src, dst, kept):
        read_only(array)
    edges = np.arange(len(dst), dtype=index_type_for(len(dst), ()))
    return Incidence(Tensor(counted((shape[0], len(dst)), dst, edges, "bool")), src, dst, kept)
