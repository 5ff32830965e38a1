"""`RelationalGraph`: checks the edges of a multi-relational graph, and keeps a copy of them."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.errors import OperandError, ShapeError
from sparsec.formats.storage import Entries, index_type_for
from sparsec.nn.edges import EdgeList
from sparsec.runtime.operands import adapt, entries_of
from sparsec.runtime.options import extent_of
from sparsec.runtime.tensor import Tensor, dense_view
from sparsec.runtime.validation import check_version


def _edge_array(name: str, given: Any, kinds: str = "iu") -> NDArray[Any]:
    """One number for each edge, of one of NumPy's `kinds`."""
    storage = adapt(name, given).storage
    if not storage.format.is_dense or len(storage.shape) != 1:
        raise ShapeError(
            f"{name} must be a dense vector with one element for each edge, not of shape {storage.shape}"
        )
    array = dense_view(storage)
    if array.size and array.dtype.kind not in kinds:
        wanted = "real numbers" if "f" in kinds else "integers"
        raise OperandError(f"{name} must hold {wanted}, not {array.dtype}")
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
        arrays = {name: _edge_array(name, ids) for name, ids in (("src", src), ("rel", rel), ("dst", dst))}
        if weights is not None:
            arrays["weights"] = _edge_array("weights", weights, "biuf")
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

        shape = (relations * (2 if inverse else 1), destinations, sources)
        index_type = index_type_for(2 * len(arrays["src"]), shape)
        src, rel, dst = (arrays[name].astype(index_type) for name in ("src", "rel", "dst"))
        if inverse:
            src, rel, dst = np.r_[src, dst], np.r_[rel, rel + relations], np.r_[dst, src]
        weights = None if weights is None else np.tile(arrays["weights"], 2 if inverse else 1)
        self._edges = EdgeList(src, rel, dst, shape, weights)

    @property
    def num_nodes(self) -> int | tuple[int, int]:
        _, destinations, sources = self._edges.shape
        return sources if sources == destinations else (sources, destinations)

    @property
    def num_relations(self) -> int:
        """With the inverse ones."""
        return self._edges.shape[0]

    @property
    def num_edges(self) -> int:
        """With the inverse ones."""
        return len(self._edges.src)

    def __repr__(self) -> str:
        counts = f"{self.num_nodes} nodes, {self.num_relations} relations, {self.num_edges} edges"
        return f"<RelationalGraph of {counts}>"

    def __edges__(self) -> EdgeList:
        """The inside, for the rest of sparsec."""
        return self._edges

    def __reduce__(self) -> tuple[Any, ...]:
        edges = self._edges
        return restore_graph, (1, edges.src, edges.rel, edges.dst, edges.shape, edges.weights)


def _stacked(matrices: Any) -> Entries:
    items = matrices if isinstance(matrices, list | tuple) else ()
    if not items or not all(sp.issparse(item) or isinstance(item, Tensor) for item in items):
        raise OperandError(
            "RelationalGraph takes the arrays src, rel and dst, or one list of sparse matrices"
        )
    return entries_of("the graph", adapt("the graph", matrices).storage)


def restore_graph(version: int, src: Any, rel: Any, dst: Any, shape: Any, weights: Any) -> RelationalGraph:
    """Pickles name this function, so its place and its arguments are fixed."""
    check_version("graph", version)
    nodes = shape[2], shape[1]
    return RelationalGraph(src, rel, dst, num_nodes=nodes, num_relations=shape[0], weights=weights)


edges_of = RelationalGraph.__edges__
