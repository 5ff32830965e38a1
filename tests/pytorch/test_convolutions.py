"""The GCN, SAGE and attention layers compute what PyTorch Geometric's do, forward and backward."""

import copy
import itertools
from dataclasses import dataclass, field

import pytest

torch = pytest.importorskip("torch")
geometric = pytest.importorskip("torch_geometric")

from torch.testing import assert_close  # noqa: E402

import sparsec.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

SOURCES, DESTINATIONS, EDGE_DIM = 11, 7, 3
NAMES = ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv"]
QUICK, SLOW, LONG = (), pytest.mark.slow, pytest.mark.long


@dataclass
class Case:
    layer: str
    options: dict = field(default_factory=dict)
    x: str = "one"  # "pair", or "sources" for a pair without the destinations' features
    edges: str = "list"  # "none", "few", "coo", "csr" or "csc"
    data: tuple | None = None  # the shape of what each edge carries, and gets a gradient for
    call: dict = field(default_factory=dict)

    def __str__(self):
        words = [f"{name}={value}" for name, value in (self.options | self.call).items()]
        return " ".join(
            [self.layer, self.x, self.edges, *words, *[f"data{self.data}"] * (self.data is not None)]
        )


def leaf(*shape):
    return (torch.rand(shape, dtype=torch.float64) + 0.5).requires_grad_()


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def edge_list(destinations):
    """Directed, with parallel edges, self loops, an isolated node, and a node that only sends."""
    ends = torch.stack([torch.randint(1, SOURCES, (40,)), torch.randint(2, destinations, (40,))])
    ends = ends[:, ends[0] != ends[1]]
    return torch.cat([torch.tensor([[3, 1, 4], [3, 2, 4]]), ends, ends[:, :9]], 1)


def inputs(case):
    """The leaves, and a function that makes the arguments of `forward` from them."""
    destinations = SOURCES if case.x == "one" else DESTINATIONS
    width_own = case.options.get("in_channels", (4, 4))[1] if case.x == "pair" else 0
    sources, own = features(SOURCES, 4), features(destinations, width_own)
    x = {"one": sources, "pair": (sources, own), "sources": (sources, None)}[case.x]
    leaves, ends = [sources, own], edge_list(destinations)[:, : {"none": 0, "few": 4}.get(case.edges)]
    if case.edges in ("list", "none", "few"):
        data = [] if case.data is None else [leaf(ends.shape[1], *case.data)]
        return leaves + data, lambda: (x, ends, *data)
    at = ends.flip(0).unique(dim=1)
    values = leaf(at.shape[1], *case.data or ()).requires_grad_(case.data is not None)

    def arguments():
        shape = destinations, SOURCES, *values.shape[1:]
        adj_t = torch.sparse_coo_tensor(at, values, shape, check_invariants=True).coalesce()
        return x, adj_t if case.edges == "coo" else getattr(adj_t, f"to_sparse_{case.edges}")()

    return leaves + [values] * values.requires_grad, arguments


def seeded(library, name, options):
    torch.manual_seed(3)
    return getattr(library, name)(**{"in_channels": 4, "out_channels": 3} | options)


def outcome(layer, case, leaves, arguments):
    torch.manual_seed(5)  # for dropout
    result = layer(*arguments, **case.call)
    y, (ends, alpha) = result if isinstance(result, tuple) else (result, (None, torch.zeros(0)))
    loss = sum((t * torch.linspace(-1, 2, t.numel()).view(t.shape)).sum() for t in (y, alpha))
    wanted = dict(enumerate(leaves)) | dict(layer.named_parameters())
    gradients = torch.autograd.grad(loss, list(wanted.values()), materialize_grads=True)
    ends = ends if ends is None or ends.layout is torch.strided else ends.to_dense()
    return {"y": y, "ends": ends, "alpha": alpha, **dict(zip(wanted, gradients, strict=True))}


def both(name, options):
    ours, theirs = (seeded(library, name, options).double() for library in (sparsec.torch, geometric.nn))
    for key, parameter in theirs.named_parameters():
        if key == "bias":
            torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


BACK, PAIR = {"flow": "target_to_source"}, {"in_channels": (4, 2)}
SIZE, WEIGHTS = {"size": (SOURCES, DESTINATIONS)}, {"return_attention_weights": True}


def attention_cases(name):
    def case(marks, options=(), **others):
        return marks, Case(name, {"heads": 2} | dict(options), **others)

    featured = {"edge_dim": EDGE_DIM}
    yield case(QUICK if name == "GATConv" else SLOW)
    yield case(SLOW, {"concat": False, "negative_slope": 0.5, "residual": True})
    yield case(SLOW, {"add_self_loops": False, "bias": False})
    yield case(SLOW, PAIR | {"residual": True}, x="pair")
    yield case(SLOW, x="pair")
    yield case(SLOW, BACK)
    yield case(SLOW, featured)
    yield from (case(SLOW, edges=edges) for edges in ("csr", "coo"))
    yield case(LONG, edges="none")
    yield case(SLOW, {"add_self_loops": False}, edges="csr")
    yield case(
        SLOW if name == "GATConv" else LONG, featured | {"dropout": 0.4}, data=(EDGE_DIM,), call=WEIGHTS
    )
    yield case(LONG, {"heads": 1})
    yield case(LONG, {"dropout": 0.4})
    yield case(LONG, {"dropout": 1})
    yield case(LONG, BACK | {"add_self_loops": False}, call=WEIGHTS)
    yield case(LONG, {"edge_dim": 1}, data=())
    yield case(LONG, featured | BACK, data=(EDGE_DIM,))
    yield case(LONG, featured | PAIR, x="pair", data=(EDGE_DIM,), call=WEIGHTS)
    yield case(LONG, featured, edges="none", data=(EDGE_DIM,))
    yield case(LONG, featured | {"add_self_loops": False}, edges="coo", data=(EDGE_DIM,))
    yield from (case(LONG, edges=edges, call=WEIGHTS) for edges in ("coo", "csr"))
    for fill in ("add", "max", "min", "mul", 0.5, torch.arange(3.0)):
        yield case(LONG, featured | {"fill_value": fill}, data=(EDGE_DIM,))


CASES = [
    (QUICK, Case("GCNConv")),
    (QUICK, Case("GCNConv", BACK | {"improved": True, "bias": False})),
    (QUICK, Case("GCNConv", {"add_self_loops": False})),
    (QUICK, Case("GCNConv", {"normalize": False})),
    (QUICK, Case("GCNConv", {"improved": True}, edges="csr")),
    (SLOW, Case("GCNConv", {"add_self_loops": False}, edges="coo")),
    (SLOW, Case("GCNConv", {"normalize": False}, edges="csc")),
    (SLOW, Case("GCNConv", edges="none")),
    (SLOW, Case("GCNConv", {"improved": True}, data=())),
    (SLOW, Case("GCNConv", BACK, data=())),
    (SLOW, Case("GCNConv", {"normalize": False}, edges="csr", data=())),
    (SLOW, Case("GCNConv", {"normalize": False}, data=())),
    (LONG, Case("GCNConv", edges="none", data=())),
    (QUICK, Case("SAGEConv")),
    (QUICK, Case("SAGEConv", PAIR | {"project": True, "normalize": True}, x="pair")),
    (QUICK, Case("SAGEConv", {"aggr": "add"}, x="sources", call=SIZE)),
    (SLOW, Case("SAGEConv", BACK | {"project": True, "root_weight": False, "bias": False})),
    *((SLOW, Case("SAGEConv", {"out_channels": 2, "bias": bias})) for bias in (True, False)),
    *((SLOW, Case("SAGEConv", x="sources", edges=edges)) for edges in ("coo", "csr", "csc")),
    *((SLOW, Case("SAGEConv", {"aggr": aggr}, edges="none")) for aggr in ("mean", "max")),
    (SLOW, Case("SAGEConv", edges="few")),
    *((SLOW, Case("SAGEConv", {"root_weight": False, "bias": bias}, edges="few")) for bias in (True, False)),
    (SLOW, Case("SAGEConv", {"aggr": "max"})),
    (LONG, Case("SAGEConv", {"aggr": "min"}, x="pair")),
    *((LONG, Case("SAGEConv", {"aggr": aggr}, edges="csr", data=())) for aggr in ("mean", "sum", "max")),
    *attention_cases("GATConv"),
    (SLOW, Case("GATConv", {"heads": 2}, x="sources", call=SIZE)),
    (SLOW, Case("GATConv", {"heads": 2, "in_channels": (4, 4)} | BACK)),
    *attention_cases("GATv2Conv"),
    (SLOW, Case("GATv2Conv", {"heads": 2, "share_weights": True})),
]


@pytest.mark.parametrize("case", [pytest.param(case, marks=marks) for marks, case in CASES], ids=str)
def test_outputs_and_gradients(case):
    layers = both(case.layer, case.options)
    leaves, arguments = inputs(case)
    assert_close(*(outcome(layer, case, leaves, arguments()) for layer in layers))


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (Case("SAGEConv"), "lin_l"),
        pytest.param(Case("GCNConv"), "lin", marks=SLOW),
        pytest.param(Case("SAGEConv", {"aggr": "max"}), "lin_r", marks=SLOW),
        *(
            pytest.param(
                Case(name, {"heads": 2, "edge_dim": EDGE_DIM}, data=(EDGE_DIM,)), "lin_edge", marks=SLOW
            )
            for name in ("GATConv", "GATv2Conv")
        ),
    ],
    ids=str,
)
def test_the_hooks_of_a_projection_run(case, name):
    layers, (leaves, arguments) = both(case.layer, case.options), inputs(case)
    for layer in layers:
        getattr(layer, name).register_forward_hook(lambda module, given, result: result.cos())
    assert_close(*(outcome(layer, case, leaves, arguments()) for layer in layers))


def test_a_replaced_projection_gives_the_width_of_a_layer_without_a_bias():
    case = Case("GCNConv", {"bias": False})
    layers, (leaves, arguments) = both(case.layer, case.options), inputs(case)
    wider = torch.nn.Linear(layers[0].in_channels, layers[0].out_channels + 1).to(layers[0].lin.weight)
    for layer in layers:
        layer.lin = copy.deepcopy(wider)
    assert_close(*(outcome(layer, case, leaves, arguments()) for layer in layers))


def test_a_projection_whose_forward_is_patched_runs_that():
    case = Case("SAGEConv")
    layers, (leaves, arguments) = both(case.layer, case.options), inputs(case)
    for layer in layers:
        layer.lin_l.forward = lambda x, plain=layer.lin_l.forward: plain(x).cos()
    assert_close(*(outcome(layer, case, leaves, arguments()) for layer in layers))


@pytest.mark.parametrize(
    "case",
    [
        Case("SAGEConv", edges="few"),
        pytest.param(Case("GCNConv"), marks=SLOW),
        pytest.param(Case("SAGEConv"), marks=SLOW),
        pytest.param(Case("SAGEConv", {"out_channels": 2}), marks=SLOW),
    ],
    ids=str,
)
def test_a_wide_layer_leaves_its_projections_to_torch(case, monkeypatch):
    monkeypatch.setattr(sparsec.torch.convolutions, "_NARROW", 0)
    test_outputs_and_gradients(case)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *itertools.product(NAMES, [{}, {"bias": False}]),
        ("SAGEConv", PAIR | {"project": True}),
        *itertools.product(
            NAMES[2:], [PAIR | {"heads": 2, "edge_dim": 5, "residual": True, "concat": False}]
        ),
        ("GATv2Conv", {"share_weights": True}),
    ],
    ids=str,
)
def test_a_seed_gives_the_same_layer(name, options):
    ours, theirs = (seeded(library, name, options) for library in (sparsec.torch, geometric.nn))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", [*NAMES[:2], *(pytest.param(name, marks=SLOW) for name in NAMES[2:])])
def test_a_lazy_width_comes_from_the_first_input_or_from_a_state_dict(name):
    options = {"in_channels": -1} | ({"heads": 2, "residual": True} if "GAT" in name else {})
    x, ends, layers = features(SOURCES, 4), edge_list(SOURCES), []
    for library in (sparsec.torch, geometric.nn):
        layers.append(layer := seeded(library, name, options))
        layer.load_state_dict(layer.state_dict())
        layer.double()(x, ends)
    assert_close(*(layer.state_dict() for layer in layers), rtol=0, atol=1e-15)
    loaded = seeded(sparsec.torch, name, options).double()
    loaded.load_state_dict(layers[1].state_dict())
    assert_close(loaded(x, ends), layers[1](x, ends))


@pytest.mark.parametrize(
    "case",
    [
        *(pytest.param(Case(name), marks=SLOW) for name in NAMES[:2]),
        pytest.param(Case("SAGEConv", edges="few"), marks=SLOW),
        pytest.param(Case("GCNConv", data=()), marks=LONG),
        *(pytest.param(Case(name, {"heads": 2}), marks=LONG) for name in NAMES[2:]),
        pytest.param(Case("GATConv", {"heads": 2, "edge_dim": EDGE_DIM}, data=(EDGE_DIM,)), marks=LONG),
    ],
    ids=str,
)
def test_transforms_and_double_backward(case):
    layers, (x, *graph) = both(case.layer, case.options), inputs(case)[1]()
    batch, results = features(2, *x.shape), []
    for layer in layers:

        def loss(parameters, x, *graph, layer=layer):
            return torch.func.functional_call(layer, parameters, (x, *graph)).sin().sum()

        parameters = dict(layer.named_parameters())
        each = torch.func.vmap(torch.func.grad(loss), (None, 0, *[None] * len(graph)))
        (first,) = torch.autograd.grad(loss(parameters, x, *graph), x, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), x)
        pushed = torch.func.jvp(lambda x, layer=layer: layer(x, *graph), (x,), (batch[0],))
        results.append([each(parameters, batch, *graph), second, pushed])
    assert_close(*results)


@pytest.mark.parametrize("is_weighted", [False, pytest.param(True, marks=SLOW)])
def test_cached_keeps_the_first_graph_until_a_reset(is_weighted):
    x, first, second = features(SOURCES, 4), edge_list(SOURCES), edge_list(SOURCES)
    weights, results = leaf(first.shape[1]).detach() if is_weighted else None, []
    for layer in both("GCNConv", {"cached": True}):
        results.append([layer(x, first, weights), layer(x, second)])
        torch.manual_seed(0)
        layer.reset_parameters()
        results[-1].append(layer(x, second))
    assert_close(*results)


@pytest.mark.slow
def test_the_weights_in_a_matrix_get_the_gradients_of_a_list_with_its_loops_added():
    """PyTorch Geometric cannot differentiate these."""
    ours, theirs = both("GCNConv", {})
    theirs.add_self_loops = False
    (_, _, values), arguments = inputs(Case("GCNConv", edges="csr", data=()))
    x, adj_t = arguments()
    ends = torch.cat([adj_t.to_sparse().indices().flip(0), torch.arange(SOURCES).expand(2, -1)], 1)
    results = ours(x, adj_t), theirs(x, ends, torch.cat([values, torch.ones(SOURCES)]))
    assert_close(*((y, *torch.autograd.grad(y.square().sum(), values)) for y in results))
