"""`RGCNConv`: the life of its prepared graphs, its place in a program, and bad input."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest

import sparsec
from support.processes import COUNTING_THREADS, output_of

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from sparsec.torch import RGCNConv, graphs, layers  # noqa: E402

NODES, RELATIONS = 9, 3


@pytest.fixture
def call():
    torch.manual_seed(0)
    return torch.randn(NODES, 4), torch.randint(NODES, (2, 30)), torch.randint(RELATIONS, (30,))


@pytest.fixture
def layer():
    return RGCNConv(4, 2, RELATIONS)


@pytest.fixture
def built(monkeypatch):
    """Weak references to the graphs that are prepared from now on."""
    made, build = [], layers._edge_list

    def recording(*arguments):
        made.append(weakref.ref(graph := build(*arguments)))
        return graph

    monkeypatch.setattr(layers, "_edge_list", recording)
    monkeypatch.setattr(graphs, "_uses", weakref.WeakKeyDictionary())
    return made


def by_definition(layer, x, edge_index, edge_type):
    A = torch.zeros(RELATIONS, NODES, NODES, dtype=x.dtype)
    A.index_put_((edge_type.long(), *edge_index.flip(0)), torch.ones((), dtype=x.dtype), accumulate=True)
    A /= A.sum(2, keepdim=True).clamp(min=1)
    return torch.einsum("rij,jf,rfo->io", A, x, layer.weight) + x @ layer.root + layer.bias


def test_one_graph_serves_calls_copies_of_the_edges_and_other_layers(layer, call, built):
    x, edge_index, edge_type = call
    for edges in (edge_index, edge_type), (edge_index.T.contiguous().T, edge_type.to(torch.uint8)):
        for one in layer, RGCNConv(4, 2, RELATIONS):
            assert_close(one(x, *edges), by_definition(one, *call))
    assert len(built) == 1


def test_a_graph_is_bound_once_it_comes_back_to_a_layer(layer, call, built):
    expected = by_definition(layer, *call)
    assert_close(layer(*call), expected)
    RGCNConv(4, 2, RELATIONS)(*call)
    assert not built[0]().kernels
    assert_close(layer(*call), expected)
    assert len(built[0]().kernels) == 1


@pytest.mark.parametrize("view", ["detach", "numpy", "data"])
def test_every_edit_of_the_edges_is_noticed(layer, call, view):
    layer(*call)
    for edited, count in (call[1][0], NODES), (call[1][1], NODES), (call[2], RELATIONS):
        alias = edited.data if view == "data" else getattr(edited, view)()
        alias[-1] = (alias[-1] + 1) % count
        assert_close(layer(*call), by_definition(layer, *call))
    call[1].numpy()[0, 0] += 2**32
    with pytest.raises(sparsec.Error, match="edge_index"):
        layer(*call)


def test_backward_uses_the_edges_of_its_forward(layer, call):
    result, expected = layer(*call), by_definition(layer, *call)
    call[1].zero_()
    layer(*call)
    assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in (result, expected)))


def test_graphs_last_as_long_as_their_edges_and_their_layer(call, built):
    layer, (x, edge_index, edge_type) = RGCNConv(4, 2, RELATIONS), call
    for _ in range(6):
        layer(*call)
        layer(x, torch.randint(NODES, edge_index.shape), edge_type)
    gc.collect()
    assert [graph() is not None for graph in built] == [True, *[False] * 5, True]
    del layer
    gc.collect()
    assert not any(graph() for graph in built)


def test_copies_and_files_hold_no_graph(layer, call):
    size, expected, file = len(pickle.dumps(layer)), layer(*call), io.BytesIO()
    assert len(pickle.dumps(layer)) == pytest.approx(size, abs=16)
    torch.save(layer, file)
    file.seek(0)
    for again in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.load(file, weights_only=False),
    ):
        assert_close(again(*call), expected)


def test_the_result_has_the_dtype_of_the_input(layer, call):
    x, *edges = call
    expected = layer(*call)
    with torch.autocast("cpu"):
        assert_close(layer(x.bfloat16(), *edges), expected.bfloat16(), atol=0.05, rtol=0)
        assert_close(layer(*call), expected)
    assert_close(layer.double()(x.double(), *edges), by_definition(layer, x.double(), *edges))
    result = layer.bfloat16()(x.bfloat16(), *edges)
    assert_close(result, expected.bfloat16(), atol=0.05, rtol=0)
    result.sum().backward()
    assert layer.bias.grad.tolist() == [NODES] * 2


def test_inference_mode(layer, call):
    with torch.inference_mode():
        assert_close(layer(*(tensor.clone() for tensor in call)), by_definition(layer, *call))


@pytest.mark.long
def test_a_compiled_model_calls_the_layer_as_it_is(layer, call):
    model = torch.compile(lambda *given: layer(*given).relu(), backend="eager")
    results = model(*call), by_definition(layer, *call).relu()
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sum(), layer.weight) for y in results))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": torch.tensor([[0, 9], [1, 2]])}, r"edge_index\[0\]\[1\] is 9, but there are 9"),
        ({"edge_index": torch.tensor([[0, 1], [-1, 2]])}, r"edge_index\[1\]\[0\] is -1"),
        ({"edge_index": torch.ones(2, 2)}, "edge_index must be int64 or int32"),
        ({"edge_index": torch.ones(3, 2, dtype=int)}, r"edge_index has shape \(3, 2\)"),
        ({"edge_index": [[0, 1], [1, 2]]}, "edge_index must be a dense torch tensor, not list"),
        ({"edge_index": torch.eye(2).to_sparse()}, "edge_index must be a dense torch tensor"),
        ({"edge_index": torch.ones(2, 2, dtype=int, device="meta")}, "edge_index is on the device meta"),
        ({"edge_type": torch.tensor([0, 3])}, r"edge_type\[1\] is 3, but there are 3 relations"),
        ({"edge_type": torch.tensor([0])}, "edge_type has shape .* edge_index has 2 edges"),
        ({"edge_type": torch.ones(2)}, "edge_type must hold integers"),
        ({"edge_type": torch.ones(2, dtype=bool)}, "edge_type must hold integers"),
        ({"edge_type": None}, "edge_type must be a dense torch tensor"),
        ({"x": torch.ones(9, 5)}, r"x has shape \(9, 5\), but must be \(nodes, 4\)"),
        ({"x": torch.ones(9, 4).double()}, "x is torch.float64"),
        ({"x": torch.ones(9, 4, dtype=int)}, "x is torch.int64"),
        ({"x": torch.ones(9, 4, device="meta")}, "x is on the device meta"),
        ({"x": torch.arange(9)}, r"x\[4\] is 4, but there are 4 rows"),
        ({"x": (torch.ones(9, 4), torch.ones(9, 3))}, r"x\[1\] has shape \(9, 3\)"),
    ],
)
def test_a_bad_argument_is_named(layer, changes, message):
    good = {"x": torch.ones(9, 4), "edge_index": torch.tensor([[0, 1], [1, 2]]), "edge_type": torch.arange(2)}
    with pytest.raises(sparsec.Error, match=message):
        layer(**good | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"in_channels": -1}, "in_channels must be a positive integer"),
        ({"num_relations": 2.5}, "num_relations must be a positive integer"),
        ({"num_bases": 0}, "num_bases must be a positive integer"),
        ({"num_bases": 2, "num_blocks": 2}, "num_bases and num_blocks"),
        ({"num_blocks": 3}, "num_blocks=3 must divide"),
        ({"aggr": "median"}, "aggr must be one of"),
        ({"flow": "up"}, "flow must be"),
        ({"decomposed_layers": 2}, "decomposed_layers= is not an option"),
        ({"num_blocks": 2}, "with num_blocks, x must hold"),
        ({"in_channels": (4, 3)}, "x must be a pair"),
    ],
)
def test_a_bad_option_is_named(call, changes, message):
    with pytest.raises(sparsec.Error, match=message):
        RGCNConv(**{"in_channels": 4, "out_channels": 2, "num_relations": 3} | changes)(None, *call[1:])


THREADS = """
import os, sys
import numpy as np

def use_sparsec():
    import sparsec
    assert sparsec.einsum("ij,j", np.ones((2000, 2000)), np.ones(2000), threads=2)[0] == 2000

def use_torch():
    import torch
    torch.set_num_threads(2)
    assert torch.ones(10**6).exp().sum() > 0

for name in sys.argv[1:]:
    globals()[f"use_{name}"]()
import torch
from sparsec.torch import einsum

def count_threads():
    return len(os.listdir("/proc/self/task"))

def product(_):
    return einsum("ij,j", torch.ones(2000, 2000).double(), torch.ones(2000).double())[0].item()

before = count_threads()
assert product(0) == 2000 and count_threads() == before and torch.get_num_threads() == 2
assert len({line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}) <= 1
assert list(torch.utils.data.DataLoader([0, 1], num_workers=1, collate_fn=product)) == [2000, 2000]
assert "torch_geometric" not in sys.modules
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.long
@pytest.mark.parametrize("order", ["sparsec torch", "torch sparsec"])
def test_one_pool_of_threads_is_shared_and_survives_a_data_loader(order):
    done = subprocess.run([sys.executable, "-c", THREADS, *order.split()], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_only_calls_through_torch_run_on_its_threads():
    script = """
        import torch, sparsec, sparsec.torch
        torch.set_num_threads(3)
        x, before = torch.zeros(10**6), running()  # which has started torch's
        for module, operand in ((sparsec.torch, x), (sparsec, x.numpy())):
            module.evaluate("y[i] = x[i] + 1", x=operand, threads=3)
            print(running() - before)
    """
    assert output_of(COUNTING_THREADS, script).split() == ["0", "2"]


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    edges = torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])
    with pytest.raises(sparsec.OperandError, match="traced"):
        torch.jit.trace(RGCNConv(2, 2, RELATIONS), (torch.ones(NODES, 2), *edges))
