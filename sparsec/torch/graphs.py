"""The prepared graphs of live layers, found again by their edges.

A graph is recognised by comparing every edge with its private copy. Neither a tensor's identity nor its
version counter would do, since writes through `.numpy()` or `.data` change neither.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module

from sparsec.frozen import frozen
from sparsec.torch.tensors import as_array, beneath_transforms

_Form = TypeVar("_Form")
_Read = Callable[[], Sequence[NDArray[Any]]]

_KEPT = 4  # for each layer: enough for the edges of training, validation and testing to alternate


class Graph:
    """A copy of the arrays that describe some edges, and the forms that were made from it."""

    def __init__(self, kind: Hashable, arrays: Sequence[NDArray[Any]]) -> None:
        self._kind, self._forms = kind, dict[Hashable, Any]()
        self._bytes = [bytearray(np.ascontiguousarray(array).data) for array in arrays]
        self.arrays = [
            np.frombuffer(copy, array.dtype).reshape(array.shape)
            for copy, array in zip(self._bytes, arrays, strict=True)
        ]

    def holds(self, kind: Hashable, arrays: Sequence[NDArray[Any]]) -> bool:
        return kind == self._kind and all(map(_is_same, self._bytes, self.arrays, arrays))

    def form(self, make: Callable[..., _Form], *options: Hashable) -> _Form:
        """`make(arrays, *options)`, which runs once."""
        key = make, *options
        if key not in self._forms:
            self._forms[key] = make(self.arrays, *options)
        found: _Form = self._forms[key]
        return found


def _is_same(copy: bytearray, ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if ours.shape != theirs.shape:
        return False
    if ours.dtype == theirs.dtype and theirs.flags.c_contiguous:
        return copy == theirs.data  # memcmp, which allocates nothing and stops at the first difference
    return np.array_equal(ours, theirs)


class _GpuGraph(Graph):
    """Its forms are made on the host. A second copy stays on the GPU, so that only new edges are fetched."""

    def __init__(self, kind: Hashable, tensors: Sequence[Tensor], read: _Read) -> None:
        self._tensors = [tensor.detach().clone() for tensor in tensors]
        super().__init__(kind, read())

    def holds(self, kind: Hashable, arrays: Sequence[Any]) -> bool:
        return kind == self._kind and all(map(Tensor.equal, self._tensors, arrays))


@frozen(slots=True)
class _Use:
    graph: Graph
    edge_index: "weakref.ref[Tensor]"


# Outside the layers, so that copies and pickles of a model carry no graph. The latest use comes first.
_uses: "weakref.WeakKeyDictionary[Module, tuple[_Use, ...]]" = weakref.WeakKeyDictionary()

_NO_LAYER = Module()


def recognised(
    layer: Module | None, edge_index: Tensor, kind: Hashable, arrays: Sequence[Any], read: _Read | None = None
) -> tuple[Graph, bool]:
    """The graph of these arrays, and whether `layer` has had it before. `kind` tells how to read them.

    `layer` keeps it until its next call, and after that for as long as `edge_index` lives. If the
    arrays are tensors on a GPU, `read` gives the graph's on the host.
    """
    if read is not None:
        kind = kind, *((tensor.device, tensor.dtype) for tensor in arrays)
    layer = _NO_LAYER if layer is None else layer
    own = _uses.get(layer, ())
    # keyrefs() takes a snapshot, which other threads' layers cannot disturb.
    layers = (key() for key in _uses.keyrefs())
    others = (use for other in layers if other is not None for use in _uses.get(other, ()))
    candidates = dict.fromkeys(use.graph for use in (*own, *others))
    graph = next((graph for graph in candidates if graph.holds(kind, arrays)), None)
    graph = graph or (Graph(kind, arrays) if read is None else _GpuGraph(kind, arrays, read))
    wanted = (use for use in own if use.graph is not graph and use.edge_index() is not None)
    _uses[layer] = (_Use(graph, weakref.ref(edge_index)), *wanted)[:_KEPT]
    return graph, any(use.graph is graph for use in own)


def listed_graph(
    layer: Module | None, kind: Hashable, edge_index: Tensor, *per_edge: Tensor
) -> tuple[Graph, bool]:
    """`recognised`, for the graph whose arrays are the rows of a dense `edge_index` and then `per_edge`."""
    if edge_index.is_cuda:
        return beneath_transforms(
            lambda *tensors: recognised(layer, edge_index, kind, tensors, lambda: _rows(*tensors)),
            edge_index,
            *per_edge,
        )
    return recognised(layer, edge_index, kind, _rows(edge_index, *per_edge))


def _rows(edge_index: Tensor, *per_edge: Tensor) -> list[NDArray[Any]]:
    ends = as_array(edge_index)
    return [ends[0], ends[1], *map(as_array, per_edge)]
