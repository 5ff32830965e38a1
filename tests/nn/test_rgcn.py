"""`rgcn` against a loop over the edges, and `RelationalGraph`'s ways of giving them."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import sparsec
from sparsec.nn import RelationalGraph, rgcn

N, R = 6, 3
# Directed, with a pair of parallel edges, an unused relation and an isolated node.
SRC, REL, DST = np.array([[0, 0, 1, 3, 4, 2, 1], [0, 0, 0, 2, 2, 0, 2], [2, 2, 2, 0, 0, 4, 3]])
GRAPH = RelationalGraph(SRC, REL, DST, num_nodes=N, num_relations=R)
AGGREGATE = {"mean": np.mean, "sum": np.sum, "max": np.max, "min": np.min}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def reference(X, W, aggr="mean", edges=(SRC, REL, DST), weights=1.0):
    src, rel, dst = edges
    messages, Y = X[src] * np.reshape(weights, (-1, 1)), np.zeros((N, W.shape[2]))
    for r, i in set(zip(rel, dst, strict=True)):
        Y[i] += AGGREGATE[aggr](messages[(rel == r) & (dst == i)], axis=0) @ W[r]
    return Y


@pytest.mark.parametrize("aggr", AGGREGATE)
def test_weighted_and_inverse_edges_survive_a_pickle(aggr):
    X, W, root, bias, weights = normal(N, 4), normal(2 * R, 4, 2), normal(4, 2), normal(2), normal(len(SRC))
    graph = RelationalGraph(SRC, REL, DST, num_nodes=N, num_relations=R, weights=weights, inverse=True)
    both = np.r_[SRC, DST], np.r_[REL, REL + R], np.r_[DST, SRC]
    np.testing.assert_allclose(
        rgcn(pickle.loads(pickle.dumps(graph)), X, W, root, bias, aggr),
        reference(X, W, aggr, both, np.tile(weights, 2)) + X @ root + bias,
    )


def test_bases_and_blocks():
    X, comp, bases, blocks = normal(N, 4), normal(R, 2), normal(2, 4, 6), normal(R, 2, 2, 3)
    combined, diagonal = np.tensordot(comp, bases, 1), np.array([scipy.linalg.block_diag(*b) for b in blocks])
    np.testing.assert_allclose(rgcn(GRAPH, X, bases, comp=comp), reference(X, combined))
    np.testing.assert_allclose(rgcn(GRAPH, X, blocks), reference(X, diagonal))


@pytest.mark.parametrize("ids", [None, np.array([5, 0, 0, 3, 1, 2])], ids=["none", "indices"])
def test_no_features_stand_for_rows_of_the_identity(ids):
    W, root, X = normal(R, N, 2), normal(N, 2), np.eye(N) if ids is None else np.eye(N)[ids]
    np.testing.assert_allclose(rgcn(GRAPH, ids, W, root), reference(X, W) + X @ root)


def test_matrices_hold_weights_by_destination_and_add_up_repeats():
    matrices = [sp.coo_array((REL * 1.0 + 1, (DST, SRC)), (N, N)), sp.csr_array((N, N))]
    X, W, graph = normal(N, 4), normal(2, 4, 2), RelationalGraph(matrices)
    assert (graph.num_nodes, graph.num_relations, graph.num_edges) == (N, 2, len(SRC) - 1)
    np.testing.assert_allclose(rgcn(graph, X, W, aggr="sum"), matrices[0] @ X @ W[0])


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_graph_without_edges(aggr):
    graph = RelationalGraph([], [], [], num_nodes=N, num_relations=R)
    assert rgcn(graph, normal(N, 4), normal(R, 4, 2), aggr=aggr).tolist() == [[0, 0]] * N


@pytest.mark.parametrize("value", [np.int8(100), np.True_], ids=["int8", "bool"])
def test_narrow_operands_are_multiplied_as_floats(value):
    X, bases, comp, root = (np.full(shape, value) for shape in [(N, 2), (2, 2, 2), (R, 2), (2, 2)])
    expected = reference(X * 1.0, np.tensordot(comp * 1.0, bases, 1)) + (X * 1.0) @ root
    np.testing.assert_allclose(rgcn(GRAPH, X, bases, root, comp=comp), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_nodes": 4}, r"src\[4\] is 4"),
        ({"dst": DST - 1}, r"dst\[3\] is -1"),
        ({"num_relations": 2}, r"rel\[3\] is 2"),
        ({"rel": REL[1:]}, "rel has 6"),
        ({"weights": [1.0]}, "weights has 1"),
        ({"src": SRC * 1.0}, "src must hold integers"),
        ({"num_nodes": -1}, "num_nodes must be"),
        ({"num_nodes": (N, N + 1), "inverse": True}, "inverse edges need"),
    ],
)
def test_bad_edges_are_named(changes, message):
    with pytest.raises(sparsec.Error, match=message):
        RelationalGraph(**{"src": SRC, "rel": REL, "dst": DST} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph": [SRC, REL, DST]}, "graph must be"),
        ({"X": normal(N + 1, 4)}, "X has shape"),
        ({"X": np.arange(N)}, r"X\[4\] is 4"),
        ({"X": None}, "without X, W needs"),
        ({"W": normal(R + 1, 4, 2)}, "W has shape"),
        ({"W": normal(R, 4, 2) * 1j}, "W must be a dense array of real"),
        ({"root": normal(4, 3)}, "root has shape"),
        ({"bias": normal(3)}, "bias has shape"),
        ({"comp": normal(R + 1, R)}, "comp has shape"),
        ({"aggr": "median"}, "aggr must be"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(sparsec.Error, match=message):
        rgcn(**{"graph": GRAPH, "X": normal(N, 4), "W": normal(R, 4, 2)} | changes)
