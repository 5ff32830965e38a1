"""`RGCNConv` computes what PyTorch Geometric's does, forward and backward."""

import itertools

import pytest

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")

from sparsec.torch import RGCNConv  # noqa: E402

SOURCES, DESTINATIONS, RELATIONS = 11, 7, 5


@pytest.fixture(autouse=True)
def without_segment_matmul(monkeypatch):
    """That path of PyTorch Geometric's skips the mean of each relation."""
    monkeypatch.setattr(geometric.backend, "use_segment_matmul", False)


def edges(destinations, count=60):
    """Directed, with parallel edges, an unused relation and an isolated node."""
    ends = torch.stack([torch.randint(1, SOURCES, (count,)), torch.randint(1, destinations, (count,))])
    types = torch.randint(RELATIONS - 1, (count,))
    return torch.cat([ends, ends[:, :9]], 1), torch.cat([types, types[:9]])


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


# For each kind of input: in_channels, x and the number of destinations.
INPUTS = {
    "features": lambda: (4, features(SOURCES, 4), SOURCES),
    "none": lambda: (SOURCES, None, SOURCES),
    "indices": lambda: (8, torch.randint(8, (SOURCES,)), SOURCES),
    "pair": lambda: ((4, 3), (features(SOURCES, 4), features(DESTINATIONS, 3)), DESTINATIONS),
    "index pair": lambda: ((SOURCES, 9), (None, torch.randint(9, (DESTINATIONS,))), DESTINATIONS),
}
WEIGHTS = {"full": {}, "bases": {"num_bases": 3}, "blocks": {"num_blocks": 2}}
EXTRAS = {
    "default": {},
    "bare": {"root_weight": False, "bias": False},
    "reversed": {"flow": "target_to_source", "bias": False},
    "sorted": {"is_sorted": True, "root_weight": False},
}
BY_DEFAULT = {
    ("features", "full", "mean", "default"),
    ("features", "blocks", "max", "bare"),
    ("none", "bases", "mean", "default"),
    ("indices", "full", "add", "reversed"),
    ("pair", "bases", "mean", "sorted"),
}
CASES = [
    pytest.param(*case, marks=() if case in BY_DEFAULT else pytest.mark.long)
    for case in itertools.product(INPUTS, WEIGHTS, ["mean", "add", "sum", "max", "min"], EXTRAS)
    if case[1] != "blocks" or case[0] in ("features", "pair")
    if case[3] != "reversed" or "pair" not in case[0]  # PyTorch Geometric fails on these
    if case[3] == "default" or case[2] in ("mean", "max") or case in BY_DEFAULT
]


def assert_same(ours, theirs, x, edge_index, edge_type):
    inputs = [t for t in (x if isinstance(x, tuple) else [x]) if t is not None and t.requires_grad]
    found, expected = ours(x, edge_index, edge_type), theirs(x, edge_index, edge_type)
    torch.testing.assert_close(found, expected)
    cotangent = torch.randn_like(expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(y, [*inputs, *layer.parameters()], cotangent, materialize_grads=True)
            for y, layer in ((found, ours), (expected, theirs))
        )
    )


def both(*arguments, **options):
    theirs = geometric.nn.RGCNConv(*arguments, **options).double()
    if theirs.bias is not None:
        torch.nn.init.normal_(theirs.bias)
    ours = RGCNConv(*arguments, **options).double()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize(("given", "weights", "aggr", "extras"), CASES)
def test_outputs_and_gradients(given, weights, aggr, extras):
    torch.manual_seed(0)
    in_channels, x, destinations = INPUTS[given]()
    edge_index, edge_type = edges(destinations)
    if extras == "sorted":
        edge_type, order = edge_type.sort()
        edge_index = edge_index[:, order]
    layers = both(in_channels, 6, RELATIONS, aggr=aggr, **WEIGHTS[weights], **EXTRAS[extras])
    assert_same(*layers, x, edge_index, edge_type)


@pytest.mark.parametrize("aggr", ["mean", pytest.param("max", marks=pytest.mark.long)])
def test_a_graph_without_edges(aggr):
    nothing = torch.empty(2, 0, dtype=torch.int64)
    assert_same(*both(4, 6, RELATIONS, aggr=aggr), features(SOURCES, 4), nothing, nothing[0])


@pytest.mark.parametrize("options", [*WEIGHTS.values(), EXTRAS["bare"]], ids=str)
@pytest.mark.parametrize("in_channels", [4, (4, 3)], ids=str)
def test_a_seed_gives_the_same_layer(in_channels, options):
    layers = []
    for kind in (RGCNConv, geometric.nn.RGCNConv):
        torch.manual_seed(3)
        layers.append(kind(in_channels, 6, RELATIONS, **options))
    ours, theirs = layers
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
