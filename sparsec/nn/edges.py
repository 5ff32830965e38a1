"""The inside of a `RelationalGraph`: its edges, and the sparse tensors that layers use in its place."""

from collections.abc import Hashable
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, pack, sort_order
from sparsec.frozen import frozen
from sparsec.ir.formats import Indices
from sparsec.nn.packing import by_relation, is_narrow
from sparsec.runtime.state import KernelState
from sparsec.runtime.tensor import Tensor


@frozen(eq=False)
class EdgeList:
    """A "pair" is a (relation, destination) pair that has edges."""

    src: NDArray[Any]
    rel: NDArray[Any]
    dst: NDArray[Any]
    shape: tuple[int, int, int]  # the numbers of relations, destinations and sources
    weights: NDArray[Any] | None
    kernels: dict[Hashable, KernelState] = field(default_factory=dict)  # that have this graph bound

    def adjacency(self, averages: bool, dtype: str) -> Tensor:
        """`A[r, dst, src]`, in which parallel edges add up."""
        if self.weights is None and is_narrow(self.shape, len(self.src)):
            return Tensor(by_relation(self.shape, [self.rel, self.dst, self.src], averages, dtype))
        weights = self._weights_as(dtype)
        if averages:
            pairs = self._pairs()[1]
            weights /= np.bincount(pairs)[pairs]
        return self._tensor(self.shape, [self.rel, self.dst, self.src], weights)

    def edges_by_pair(self, dtype: str) -> Tensor:
        """`B[pair, edge]`, the edge's weight."""
        firsts, pairs = self._pairs()
        edges = np.arange(len(pairs))
        return self._tensor((len(firsts), len(edges)), [pairs, edges], self._weights_as(dtype))

    def pairs_by_node(self, dtype: str) -> Tensor:
        """`A[r, dst, pair]`: a graph in which each pair is the one source of its destination."""
        firsts = self._pairs()[0]
        coordinates = [self.rel[firsts], self.dst[firsts], np.arange(len(firsts))]
        return self._tensor((*self.shape[:2], len(firsts)), coordinates, np.ones(len(firsts), dtype))

    def _pairs(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The first edge of each pair, and the pair of each edge."""
        order = sort_order([self.rel, self.dst], list(self.shape[:2]))
        order = np.arange(len(self.src)) if order is None else order
        opens = np.ones(len(order), bool)
        opens[1:] = (np.diff(self.rel[order]) != 0) | (np.diff(self.dst[order]) != 0)
        pairs = np.empty_like(self.src)
        pairs[order] = np.cumsum(opens) - 1
        return order[opens], pairs

    def _tensor(self, shape: tuple[int, ...], coordinates: list[Indices], values: NDArray[Any]) -> Tensor:
        layout = formats.compressed(range(len(shape)), True)
        return Tensor(pack(Entries(shape, coordinates, values), layout, self.src.dtype.name))

    def _weights_as(self, dtype: str) -> NDArray[Any]:
        return np.ones(len(self.src), dtype) if self.weights is None else self.weights.astype(dtype)
