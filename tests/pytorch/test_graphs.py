"""`adjacency` and `incidence`, and what the layers over them share: types, copies and bad input."""

import copy
import pickle
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import sparsec
from sparsec.formats.storage import Entries, pack, unpack
from sparsec.nn.packing import BY_RELATION, by_relation, counted

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from sparsec.torch import GATConv, GATv2Conv, GCNConv, SAGEConv, adjacency, attention, convolutions, incidence  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

KINDS = [GCNConv, SAGEConv, *(pytest.param(kind, marks=pytest.mark.long) for kind in (GATConv, GATv2Conv))]
EDGES = torch.tensor([[0, 2, 0, 1, 1], [1, 1, 1, 1, 0]])  # two parallel edges, a loop, and none into node 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 0], [2, 1, 1], [0, 0, 0]]),
        ({"flow": "target_to_source"}, [[0, 2, 0], [1, 1, 0], [0, 1, 0]]),
        ({"size": (3, 2), "self_loops": True}, [[1, 1, 0], [2, 1, 1]]),
        ({"diagonal": 2}, [[2, 1, 0], [2, 3, 1], [0, 0, 2]]),
        ({"values": "mean"}, [[0, 1, 0], [0.5, 0.25, 0.25], [0, 0, 0]]),
        ({"values": "symmetric"}, [[0, 0.5, 0], [1, 0.25, 0], [0, 0, 0]]),
        ({"values": "log_count"}, [[0, 0, 0], [np.log(2), 0, 0], [0, 0, 0]]),
    ],
)
def test_the_entries_of_an_adjacency(options, expected):
    A = adjacency(EDGES, **{"size": 3} | options).to_scipy()
    assert (A.format, A.dtype, A.indices.dtype) == ("csr", np.float32, np.int32)
    np.testing.assert_allclose(A.toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_sparse_matrix_gives_its_weights_and_its_edges_by_row(layout):
    dense = torch.tensor([[0, 4.0, 1], [2, 3, 0]])
    adj_t = dense.to_sparse(layout=layout)
    assert adjacency(adj_t, (3, 2), "mean").toarray().tolist() == (dense / 2).tolist()
    adj_t.values().numpy()[:] *= 2
    assert adjacency(adj_t, (3, 2), "mean").toarray().tolist() == dense.tolist()
    assert incidence(adj_t, (3, 2)).src.tolist() == [1, 2, 0, 1]


def test_the_occupied_rows():
    rows, A = sparsec.torch.occupied(adjacency(2 * EDGES, 5))
    assert (rows.tolist(), A.toarray().tolist()) == ([0, 2], [[0, 0, 1, 0, 0], [2, 0, 1, 0, 1]])


def test_an_incidence_lists_the_new_loops_last():
    edges = incidence(EDGES, 3, self_loops=True)
    assert edges.kept.tolist() == [0, 1, 2, 4]
    assert (edges.src.tolist(), edges.dst.tolist()) == ([0, 2, 0, 1, 0, 1, 2], [1, 1, 1, 0, 0, 1, 2])
    np.testing.assert_array_equal(edges.B.toarray(), np.arange(3)[:, None] == edges.dst)


@pytest.mark.parametrize(
    "shape", [(3, 4, 4), (4, 2**15 - 1, 2**13), (1, 2**15, 2**16), (5, 10**5, 2**31 - 1)]
)
@pytest.mark.parametrize("count", [0, 1, 60])
def test_quick_packing_is_the_general_one(shape, count):
    rng = np.random.default_rng(0)
    at = [rng.choice([0, size // 2, size - 1], count) for size in shape]
    for found, along in (
        (by_relation(shape, at, False, "float64"), at),
        (counted(shape[1:], *at[1:], "float64"), at[1:]),
    ):
        expected = pack(Entries(found.shape, along, np.ones(count)), found.format)
        np.testing.assert_equal((found.levels, found.values), (expected.levels, expected.values))
    means = by_relation(shape, at, True, "float64")
    entries = unpack(means)
    pairs = np.unique(entries.coordinates[:2], axis=1, return_inverse=True)[1]
    assert means.format == BY_RELATION
    np.testing.assert_allclose(np.bincount(pairs.ravel(), entries.values), 1)


def test_equal_edges_share_a_matrix_until_they_are_edited():
    edges, first, second = EDGES.clone(), torch.nn.Identity(), torch.nn.Identity()
    A = adjacency(edges, 3, layer=first)
    assert adjacency(EDGES.int(), 3, layer=second) is A is adjacency(edges, 3)
    edges.numpy()[1, 0] = 2
    assert adjacency(edges, 3, layer=first).toarray()[:, 0].tolist() == [0, 1, 1]
    assert A.toarray()[:, 0].tolist() == [0, 2, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("nodes", [3, 6])
def test_a_layer_returns_the_dtype_of_its_input(kind, dtype, nodes):
    torch.manual_seed(0)
    layer, x = kind(4, 3), torch.randn(nodes, 4)
    expected = layer(x, EDGES)
    with torch.autocast("cpu", dtype):
        results = [layer(x, EDGES), layer(x.to(dtype), EDGES)]
    sum(y.sum() for y in results).backward()
    results.append(layer.to(dtype)(x.to(dtype), EDGES))
    results[-1].sum().backward()
    assert_close(results, [expected, *[expected.to(dtype)] * 2], atol=0.05, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize("layer", [GCNConv(4, 3, cached=True), SAGEConv(4, 3)], ids=str)
def test_copies_hold_no_graph(layer):
    x, size = torch.randn(3, 4), len(pickle.dumps(layer))
    other = copy.deepcopy(layer)(x, EDGES.flip(0))
    with torch.inference_mode():
        layer(x, EDGES.clone())
    assert len(pickle.dumps(layer)) == pytest.approx(size, abs=16)
    for again in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert_close(again(x, EDGES.flip(0)), other)


def test_a_lazy_layer_can_be_copied_and_first_used_for_inference():
    layer, x = pickle.loads(pickle.dumps(copy.deepcopy(GCNConv(-1, 3)))), torch.randn(3, 4)
    with torch.inference_mode():
        layer(x, EDGES)
    layer(x, EDGES).sum().backward()
    assert layer.lin.weight.grad.shape == (3, 4)


def test_edges_are_read_beneath_torch_func():
    def total(x, edges):
        return x * adjacency(edges, 3).nnz

    x = torch.tensor(1.0)
    assert torch.func.grad(total)(x, EDGES) == torch.func.jvp(lambda x: total(x, EDGES), (x,), (x,))[1] == 4
    assert torch.func.vmap(torch.func.grad(total), (0, None))(torch.ones(2), EDGES).tolist() == [4, 4]
    for matrix in MATRIX, MATRIX.to_sparse_coo():
        assert torch.func.grad(lambda x, matrix=matrix: total(x, matrix))(x) == 3
    with pytest.raises(sparsec.Error, match="vmap cannot go over a layer's edges"):
        torch.func.vmap(total, (None, 0))(x, EDGES.expand(2, -1, -1))


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_a_compiled_model_calls_the_layer_as_it_is(kind):
    layer, x = kind(4, 3), torch.randn(3, 4, requires_grad=True)
    results = torch.compile(lambda x: layer(x, EDGES).relu(), backend="eager")(x), layer(x, EDGES).relu()
    assert_close(*((y, *torch.autograd.grad(y.sum(), x)) for y in results))


def test_the_manual_quotes_the_programs_that_run():
    page = (Path(__file__).parents[2] / "docs" / "layers.md").read_text(encoding="utf-8")
    quoted = re.findall(r"^```text\n(.*?)\n```$", page.partition("## RGCNConv")[0], re.M | re.S)
    programs = convolutions.NARROW_GCN, convolutions.GCN, convolutions.WEIGHTED_GCN
    programs += convolutions.SAGE.format(own="X"), convolutions.GATHER
    programs += attention.GAT, attention.GATV2, attention.WEIGHTS, attention.MESSAGES
    assert quoted == [textwrap.dedent(program).strip() for program in programs]


X, MATRIX = torch.ones(3, 4), torch.eye(3).to_sparse_csr()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GCNConv(4, 3, node_dim=0), "node_dim= is not an option of sparsec's GCNConv"),
        (lambda: GCNConv(4, 3, aggr="mean"), "aggr must be 'add' or 'sum'"),
        (lambda: GCNConv(4, 3, add_self_loops=True, normalize=False), "needs normalize=True"),
        (lambda: GCNConv((4, 4), 3), "in_channels must be a positive integer"),
        (lambda: SAGEConv(4, 3, aggr="lstm"), "aggr must be one of"),
        (lambda: SAGEConv(-1, 3, project=True), "project=True needs in_channels"),
        (lambda: GATConv(4, 3, share_weights=True), "share_weights= is not an option"),
        (lambda: GATConv(4, 3, heads=0), "heads must be a positive integer"),
        (lambda: GATConv(4, 3, dropout=2), "dropout must be a probability"),
        (lambda: GATv2Conv(4, 3, fill_value="median"), "fill_value"),
        (lambda: GCNConv(4, 3)((X, X), EDGES), "does not take a pair"),
        (lambda: GCNConv(5, 3)(X, EDGES), "x has 4 columns, but the layer takes 5"),
        (lambda: GCNConv(4, 3)(X.double(), EDGES), "x is torch.float64, but the layer is torch.float32"),
        (lambda: GCNConv(4, 3)(X.long(), EDGES), "must hold floating-point"),
        (lambda: GCNConv(4, 3)(X[None], EDGES), r"x has shape \(1, 3, 4\)"),
        (lambda: GCNConv(4, 3)(X[:2], EDGES), r"edge_index\[0\]\[1\] is 2, but there are 2 source nodes"),
        (lambda: GCNConv(4, 3)(X, -EDGES), r"edge_index\[0\]\[1\] is -2"),
        (lambda: GCNConv(4, 3)(X, EDGES.T), r"edge_index has shape \(5, 2\)"),
        (lambda: GCNConv(4, 3)(X, EDGES, torch.ones(4)), "edge_weight has shape .* has 5 edges"),
        (lambda: GCNConv(4, 3)(X, EDGES, torch.ones(5, 2)), r"edge_weight has shape \(5, 2\)"),
        (lambda: GCNConv(4, 3)(X, MATRIX, torch.ones(3)), "leave edge_weight out"),
        (lambda: GCNConv(4, 3)(X[:2], MATRIX), r"adjacency has shape \(3, 3\), but must be \(2, 2\)"),
        (lambda: GCNConv(4, 3, flow="target_to_source")(X, MATRIX), "pass its transpose"),
        (lambda: SAGEConv(4, 3)((X, X[:2]), EDGES, (3, 3)), "x has 3 sources and 2 destinations"),
        (lambda: SAGEConv(4, 3)((None, X), EDGES), r"x\[0\] must be a dense torch tensor"),
        (lambda: GATConv(4, 3, edge_dim=2)(X, EDGES, torch.ones(5, 3)), "edge_attr has 3 columns"),
        (lambda: GATConv(4, 3, edge_dim=2, fill_value=X)(X, EDGES, torch.ones(5, 2)), "fill_value has shape"),
        (lambda: GATv2Conv(4, 3)(X, EDGES, torch.ones(5)), "made with edge_dim"),
        (lambda: GATv2Conv(4, 3)((X, None), EDGES), "needs the features of the destinations"),
        (lambda: adjacency(EDGES, 3, "max"), "values must be"),
        (lambda: adjacency(EDGES, (3, 2), "symmetric"), "needs one set of nodes"),
        (lambda: sparsec.torch.occupied(MATRIX), "takes a sparsec.Tensor in CSR"),
        (lambda: adjacency(EDGES, None), "size must be a number of nodes"),
        (lambda: adjacency(EDGES, 3, dtype="float32"), "dtype must be"),
        (lambda: adjacency(EDGES, 3, layer="mine"), "layer must be a torch module"),
        (lambda: torch.jit.trace(SAGEConv(4, 3), (X, EDGES)), "cannot be traced"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_bad_input_is_named(call, message):
    with pytest.raises(sparsec.Error, match=message):
        call()
