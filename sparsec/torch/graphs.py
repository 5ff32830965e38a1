"""The prepared graphs of live layers, found again by their edges.

A graph is recognised by comparing every edge with its private copy. Neither a tensor's identity nor its
version counter would do, since writes through `.numpy()` or `.data` change neither.
"""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module

from sparsec.nn.edges import EdgeList
from sparsec.nn.graph import RelationalGraph, check_ids, edges_of
from sparsec.torch.tensors import as_array

_Edges = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # sources, relations and destinations

_Shape = tuple[int, int, int]  # the numbers of relations, destinations and sources

_KEPT = 4  # for each layer: enough for the edges of training, validation and testing to alternate


@dataclass(frozen=True, slots=True)
class _Use:
    graph: EdgeList
    edge_index: "weakref.ref[Tensor]"


# Outside the layers, so that copies and pickles of a model carry no graph. The latest use comes first.
_uses: "weakref.WeakKeyDictionary[Module, tuple[_Use, ...]]" = weakref.WeakKeyDictionary()


def prepared(layer: Module, edge_index: Tensor, types: Tensor, shape: _Shape, source_row: int) -> EdgeList:
    """The graph of these edges and their `types`.

    `layer` keeps it until its next call, and after that for as long as `edge_index` lives.
    """
    ends, own = as_array(edge_index), _uses.get(layer, ())
    edges = ends[source_row], as_array(types), ends[1 - source_row]
    # keyrefs() takes a snapshot, which other threads' layers cannot disturb.
    others = (use for key in _uses.keyrefs() for use in _uses.get(key() or layer, ()))
    candidates = dict.fromkeys(use.graph for use in (*own, *others))
    known = (graph for graph in candidates if graph.shape == shape and _has_edges(graph, edges))
    graph = next(known, None) or _built(edges, shape, source_row)
    wanted = (use for use in own if use.graph is not graph and use.edge_index() is not None)
    _uses[layer] = (_Use(graph, weakref.ref(edge_index)), *wanted)[:_KEPT]
    return graph


def _built(edges: _Edges, shape: _Shape, source_row: int) -> EdgeList:
    relations, destinations, sources = shape
    src, types, dst = edges
    check_ids(f"edge_index[{source_row}]", src, sources, "source nodes")
    check_ids(f"edge_index[{1 - source_row}]", dst, destinations, "destination nodes")
    check_ids("edge_type", types, relations, "relations")
    graph = RelationalGraph(src, types, dst, num_nodes=(sources, destinations), num_relations=relations)
    return edges_of(graph)


def _has_edges(graph: EdgeList, edges: _Edges) -> bool:
    return all(map(np.array_equal, (graph.src, graph.rel, graph.dst), edges))
