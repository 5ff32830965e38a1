"""A multi-relational graph, and the sparse tensors that layers bind in its place."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.storage import NARROW_LIMIT, Entries, pack
from sparsec.runtime.kernel import Kernel
from sparsec.runtime.operands import adapt, entries_of
from sparsec.runtime.options import extent_of
from sparsec.runtime.tensor import Tensor, dense_view


def edge_array(name: str, given: Any, kinds: str = "iu") -> NDArray[Any]:
    """One number for each edge, of one of NumPy's `kinds`."""
    storage = adapt(name, given).storage
    if not storage.format.is_dense or len(storage.shape) != 1:
        raise ShapeError(
            f"{name} must be a dense vector with one element for each edge, not of shape {storage.shape}"
        )
    array = dense_view(storage)
    if array.size and array.dtype.kind not in kinds:
        raise OperandError(
            f"{name} must hold {'real numbers' if 'f' in kinds else 'integers'}, not {array.dtype}"
        )
    return array


def check_ids(name: str, ids: NDArray[Any], count: int, what: str) -> None:
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        bad = int(np.argmax((ids < 0) | (ids >= count)))
        raise OperandError(f"{name}[{bad}] is {ids[bad]}, but there are {count} {what}, numbered from 0")


def _count(name: str, given: Any, *ids: NDArray[Any]) -> int:
    if given is None:
        return max(int(array.max(initial=0)) + (array.size > 0) for array in ids)
    return extent_of(given, name)


class RelationalGraph:
    """Edge `e` carries a message from node `src[e]` to node `dst[e]` under the relation `rel[e]`.

    In place of the three arrays it takes one list of sparse matrices, in which `A[r][dst, src]` is an
    edge's weight. `num_nodes` may be a pair, for sources and destinations that are numbered apart.
    With `inverse`, each relation `r` gains the reverse one `r + num_relations`. Parallel edges each count.
    """

    def __init__(
        self,
        src: Any,
        rel: Any = None,
        dst: Any = None,
        *,
        num_nodes: int | tuple[int, int] | None = None,
        num_relations: int | None = None,
        weights: Any = None,
        inverse: bool = False,
    ) -> None:
        if rel is None and dst is None:
            if any(option is not None for option in (num_nodes, num_relations, weights)):
                raise OperandError("a list of matrices gives num_nodes, num_relations and weights by itself")
            stacked = _stacked(src)
            (rel, dst, src), weights = stacked.coordinates, stacked.values
            num_relations, num_nodes = stacked.shape[0], (stacked.shape[2], stacked.shape[1])
        arrays = {"src": edge_array("src", src), "rel": edge_array("rel", rel), "dst": edge_array("dst", dst)}
        if weights is not None:
            arrays["weights"] = edge_array("weights", weights, "biuf")
        if len({len(array) for array in arrays.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
            raise ShapeError(f"each edge needs one element of each array, but {lengths}")
        pair = num_nodes if isinstance(num_nodes, tuple) and len(num_nodes) == 2 else (num_nodes,) * 2
        sources, destinations = (_count("num_nodes", count, arrays["src"], arrays["dst"]) for count in pair)
        relations = _count("num_relations", num_relations, arrays["rel"])
        check_ids("src", arrays["src"], sources, "nodes")
        check_ids("rel", arrays["rel"], relations, "relations")
        check_ids("dst", arrays["dst"], destinations, "nodes")
        if inverse and sources != destinations:
            raise ShapeError("inverse edges need sources and destinations to be the same nodes")

        self._shape = (relations * (2 if inverse else 1), destinations, sources)
        self._index_type = "int32" if max(2 * len(arrays["src"]), *self._shape) <= NARROW_LIMIT else "int64"
        src, rel, dst = (arrays[name].astype(self._index_type) for name in ("src", "rel", "dst"))
        if inverse:
            src, rel, dst = np.r_[src, dst], np.r_[rel, rel + relations], np.r_[dst, src]
        self._src, self._rel, self._dst = src, rel, dst
        self._weights = None if weights is None else np.tile(arrays["weights"], 2 if inverse else 1)
        self._kernels: dict[Hashable, Kernel] = {}

    @property
    def num_nodes(self) -> int | tuple[int, int]:
        _, destinations, sources = self._shape
        return sources if sources == destinations else (sources, destinations)

    @property
    def num_relations(self) -> int:
        """With the inverse ones."""
        return self._shape[0]

    @property
    def num_edges(self) -> int:
        """With the inverse ones."""
        return len(self._src)

    def __repr__(self) -> str:
        return (
            f"<RelationalGraph of {self.num_nodes} nodes, {self.num_relations} relations, "
            f"{self.num_edges} edges>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_graph, (1, self._src, self._rel, self._dst, self._shape, self._weights)

    def _kernel(self, key: Hashable, make: Callable[[], Kernel]) -> Kernel:
        if key not in self._kernels:
            self._kernels[key] = make()
        return self._kernels[key]

    def _pairs(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Of the (relation, destination) pairs with edges: an edge of each, each edge's, and their sizes."""
        order = np.lexsort((self._dst, self._rel))
        opens = np.ones(len(order), bool)
        opens[1:] = (np.diff(self._rel[order]) != 0) | (np.diff(self._dst[order]) != 0)
        pairs = np.empty_like(self._src)
        pairs[order] = np.cumsum(opens) - 1
        return order[opens], pairs, np.bincount(pairs)

    def _tensor(
        self, shape: tuple[int, ...], coordinates: list[NDArray[Any]], values: NDArray[Any]
    ) -> Tensor:
        layout = formats.compressed(range(len(shape)), True)
        return Tensor(pack(Entries(shape, coordinates, values), layout, self._index_type))

    def _edge_weights(self, dtype: str) -> NDArray[Any]:
        return np.ones(self.num_edges, dtype) if self._weights is None else self._weights.astype(dtype)

    def _adjacency(self, averages: bool, dtype: str) -> Tensor:
        """`A[r, dst, src]`, in which parallel edges add up."""
        weights = self._edge_weights(dtype)
        if averages:
            _, pairs, sizes = self._pairs()
            weights /= sizes[pairs]
        return self._tensor(self._shape, [self._rel, self._dst, self._src], weights)

    def _edges_by_pair(self, dtype: str) -> Tensor:
        """`B[pair, edge]`, the edge's weight."""
        firsts, pairs, _ = self._pairs()
        return self._tensor(
            (len(firsts), self.num_edges), [pairs, np.arange(self.num_edges)], self._edge_weights(dtype)
        )

    def _pairs_by_node(self, dtype: str) -> Tensor:
        """`A[r, dst, pair]`: a graph in which each pair is the one source of its destination."""
        firsts = self._pairs()[0]
        coordinates = [self._rel[firsts], self._dst[firsts], np.arange(len(firsts))]
        return self._tensor((*self._shape[:2], len(firsts)), coordinates, np.ones(len(firsts), dtype))


def _stacked(matrices: Any) -> Entries:
    is_list = isinstance(matrices, list | tuple) and all(
        sp.issparse(m) or isinstance(m, Tensor) for m in matrices
    )
    if not is_list or not matrices:
        raise OperandError(
            "RelationalGraph takes the arrays src, rel and dst, or one list of sparse matrices"
        )
    return entries_of("the graph", adapt("the graph", matrices).storage)


def restore_graph(
    version: int, src: Any, rel: Any, dst: Any, shape: tuple[int, int, int], weights: Any
) -> RelationalGraph:
    """Pickles name this function, so its place and its arguments are fixed."""
    if version != 1:
        raise OperandError(
            f"this graph was pickled in version {version} of the layout; upgrade sparsec to read it"
        )
    return RelationalGraph(
        src, rel, dst, num_nodes=(shape[2], shape[1]), num_relations=shape[0], weights=weights
    )
