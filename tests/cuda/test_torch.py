"""`sparsec.torch` on CUDA tensors gives what it gives on the CPU, and leaves them on the GPU."""

import copy
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

import sparsec  # noqa: E402
from sparsec.torch import GATConv, GATv2Conv, GCNConv, RGCNConv, SAGEConv, einsum, evaluate  # noqa: E402
from support.devices import torch_on_emulated_gpu  # noqa: E402
from support.examples import first  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")
slow = pytest.mark.slow

NODES, EDGES, RELATIONS = 23, 90, 3
SPMM = "Y[i,k] = A[i,j] * X[j,k]"


class Gpu:
    """Tensors that `to` has moved are on the GPU, at least inside `running`."""

    def __init__(self, cupy):
        self.cupy, self.is_real = cupy, not hasattr(cupy, "launches")
        self.device = "cuda" if self.is_real else "cpu"

    def running(self):
        return nullcontext() if self.is_real else torch_on_emulated_gpu()

    def to(self, given):
        if isinstance(given, tuple):
            return tuple(map(self.to, given))
        if not isinstance(given, torch.Tensor):
            return given
        return given.detach().clone().to(self.device).requires_grad_(given.requires_grad)

    @contextmanager
    def without_transfers(self):
        """Only single numbers, and the bounds of a list of coordinates, may cross."""
        crossed = []

        def noting(function):
            def noted(array, *others, **options):
                is_idle = function is upload and not isinstance(array, np.ndarray)
                crossed.extend([] if is_idle else [(function.__name__, tuple(array.shape))])
                return function(array, *others, **options)

            return noted

        upload = self.cupy.asarray
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in [(self.cupy, "asarray"), (self.cupy, "asnumpy"), (torch.Tensor, "numpy")]:
                patch.setattr(owner, name, noting(getattr(owner, name)))
            patch.setattr(torch.Tensor, "cpu", noting(torch.Tensor.cpu))
            yield
        assert [item for item in crossed if np.prod(item[1]) > 2] == []


@pytest.fixture
def gpu(cupy):
    torch.manual_seed(0)
    return Gpu(cupy)


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return Gpu(pytest.importorskip("cupy"))


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def matrix(layout):
    dense = torch.randn(NODES, NODES, dtype=torch.float64) * (torch.rand(NODES, NODES) < 0.2)
    return (dense if layout == "strided" else dense.to_sparse(layout=getattr(torch, layout))).requires_grad_()


def outcome(function, arguments, parameters=()):
    """The result, and the gradients of a loss."""
    result = function(*arguments)
    dense = (result[0] if isinstance(result, tuple) else result).to_dense()
    leaves = [a for a in arguments if isinstance(a, torch.Tensor) and a.requires_grad]
    return result, *torch.autograd.grad(dense.sin().sum(), [*leaves, *parameters], materialize_grads=True)


def assert_same(found, expected, gpu):
    assert {tensor.device.type for tensor in found if isinstance(tensor, torch.Tensor)} == {gpu.device}
    assert_close(found, expected, check_device=False)


@pytest.mark.parametrize(
    ("program", "layout"),
    [
        (SPMM, "sparse_csr"),
        *(pytest.param(SPMM, layout, marks=slow) for layout in ("strided", "sparse_csc", "sparse_coo")),
        *(
            pytest.param("S[i,j] = A[i,j] * tanh(sum(k, X[i,k] * X[j,k]))", layout, marks=slow)
            for layout in ("sparse_csr", "sparse_csc", "sparse_coo")
        ),
        pytest.param("Y[k,i] = A[i,j] * X[j,k]", "sparse_csr", marks=slow),
        pytest.param("s = A[i,j] * X[j,k]", "sparse_csr", marks=slow),
    ],
)
def test_results_and_gradients(program, layout, gpu):
    def function(A, X):
        return evaluate(program, A=A, X=X)

    arguments = matrix(layout), leaf(NODES, 5)
    expected, moved = outcome(function, arguments), gpu.to(arguments)
    with gpu.running(), gpu.without_transfers():
        found = outcome(function, moved)
    assert_same(found, expected, gpu)


@slow
def test_repeated_entries_are_summed_on_the_gpu(gpu):
    at, values = torch.tensor([[1, 0, 1, 1], [2, 1, 0, 2]]), torch.tensor([1.0, 2, 3, -4])
    A = gpu.to(torch.sparse_coo_tensor(at, values, (2, 3), check_invariants=True))
    with gpu.running(), gpu.without_transfers():
        found = evaluate("y[i] = sum(j, abs(A[i,j]))", A=A)
    assert found.tolist() == [2, 6]
    at[1, 1] = 4  # which in row 0 is as far along as [1, 1]
    A = torch.sparse_coo_tensor(gpu.to(at), gpu.to(values), (2, 3), check_invariants=False)
    with gpu.running(), pytest.raises(sparsec.OperandError, match="A is corrupt"):
        evaluate("y[i] = sum(j, abs(A[i,j]))", A=A)


@slow
def test_einsum_takes_views_halves_and_constants(gpu):
    X, scale, constant = torch.randn(6, 8).bfloat16(), torch.tensor(2.0, requires_grad=True), np.ones(3, "f")
    view = gpu.to(X.float()).T[::2, ::2]
    with gpu.running():
        found = einsum("ab,b,,cd->ac", view, constant, scale, gpu.to(X))
        found.relu_().sum().backward()  # which a view of another tensor would not allow
    expected = torch.outer(X.float().T[::2, ::2].sum(1), X.float().sum(1)).relu()
    assert_close((found.cpu(), scale.grad), (2 * expected, expected.sum()), rtol=1e-4, atol=1e-4)


@slow
def test_transforms(gpu):
    def derivatives(A, X):
        def loss(X):
            return evaluate(SPMM, A=A, X=X).sin().sum()

        gradient = torch.func.grad(loss)
        return torch.func.jvp(gradient, (X,), (X,))[1], torch.vmap(gradient)(torch.stack([X, 2 * X]))

    arguments = matrix("sparse_csr").detach(), leaf(NODES, 2).detach()
    expected, moved = derivatives(*arguments), gpu.to(arguments)
    with gpu.running(), gpu.without_transfers():
        found = derivatives(*moved)
    assert_same(found, expected, gpu)


def test_what_the_target_lacks_is_refused(gpu):
    A = gpu.to(matrix("sparse_csr"))
    with gpu.running(), pytest.raises(sparsec.FormatError, match="cannot assemble"):
        einsum("ij,jk->ik", A, A)
    with gpu.running(), pytest.raises(sparsec.OperandError, match="not where the tensors are"):
        evaluate("B[i,j] = 2 * A[i,j]", A=A, target="cpu")


def test_cpu_tensors_do_not_go_to_the_cuda_target():
    with pytest.raises(sparsec.OperandError, match="not where the tensors are"):
        evaluate("y[i] = 2 * x[i]", x=torch.ones(3), target="cuda")


def edges():
    return torch.randint(1, NODES, (2, EDGES))


def adj_t(layout):
    return matrix(layout).detach().abs()


def typed():
    return edges(), torch.randint(RELATIONS, (EDGES,))


# How to make each layer, and its arguments after `x`.
LAYERS = {
    "gcn": (lambda: GCNConv(4, 3), lambda: (edges(),)),
    "gcn, weighted": (lambda: GCNConv(4, 3), lambda: (edges(), leaf(EDGES).detach().abs().requires_grad_())),
    "gcn, cached": (lambda: GCNConv(4, 3, cached=True), lambda: (edges(), leaf(EDGES).detach().abs())),
    "gcn, csr": (lambda: GCNConv(4, 3), lambda: (adj_t("sparse_csr"),)),
    "sage": (lambda: SAGEConv(4, 3), lambda: (edges(),)),
    "sage, coo": (lambda: SAGEConv(4, 3), lambda: (adj_t("sparse_coo"),)),
    "sage, max": (lambda: SAGEConv(4, 3, "max"), lambda: (edges(),)),
    "gat": (lambda: GATConv(4, 3, heads=2), lambda: (edges(),)),
    "gat, by edge": (lambda: GATConv(4, 3, 2, edge_dim=2), lambda: (edges(), leaf(EDGES, 2), None, True)),
    "gatv2": (lambda: GATv2Conv(4, 3, heads=2), lambda: (adj_t("sparse_csc"),)),
    "rgcn": (lambda: RGCNConv(4, 6, RELATIONS), typed),
    "rgcn, bases": (lambda: RGCNConv(4, 6, RELATIONS, num_bases=2), typed),
    "rgcn, blocks": (lambda: RGCNConv(4, 6, RELATIONS, num_blocks=2, aggr="max"), typed),
    "rgcn, indices": (lambda: RGCNConv(NODES, 6, RELATIONS), typed),
}


def case(name):
    """Emulating a layer takes seconds, so its variants wait for --long."""
    return pytest.param(name, marks=() if name == "gcn" else pytest.mark.long if "," in name else slow)


@pytest.mark.parametrize("name", [case(name) for name in LAYERS])
def test_a_layer(name, gpu):
    layer = LAYERS[name][0]().double()
    arguments = torch.randperm(NODES) if "indices" in name else leaf(NODES, 4), *LAYERS[name][1]()
    other, moved = copy.deepcopy(layer).to(gpu.device), gpu.to(arguments)
    expected = outcome(layer, arguments, layer.parameters())
    with gpu.running():
        for _ in range(2):  # a graph is prepared on the host, and RGCNConv repacks one that comes again
            assert_same(outcome(other, moved, other.parameters()), expected, gpu)
        with gpu.without_transfers():
            found = outcome(other, moved, other.parameters())
    assert_same(found, expected, gpu)


@slow
@pytest.mark.parametrize("name", first(2, ["gcn", "sage, max", "gat", "rgcn"]))
def test_a_layer_with_a_hub(name, gpu):
    """Its entries are shared out in stretches, whatever their rows."""
    layer, edge_index = LAYERS[name][0]().double(), torch.randint(1500, (2, 5000))
    edge_index[1, ::2] = 7
    arguments = leaf(1500, 4), edge_index, *[torch.randint(RELATIONS, (5000,))] * (name == "rgcn")
    other, moved = copy.deepcopy(layer).to(gpu.device), gpu.to(arguments)
    expected = outcome(layer, arguments, layer.parameters())
    with gpu.running():
        for _ in range(2):
            assert_same(outcome(other, moved, other.parameters()), expected, gpu)


def test_a_layer_notices_an_edited_edge(gpu):
    layer, x, edge_index = GCNConv(4, 3).double(), leaf(NODES, 4), edges()
    other, moved = copy.deepcopy(layer).to(gpu.device), gpu.to((x, edge_index))
    with gpu.running():
        other(*moved)
        edge_index[1, 0] = moved[1].data[1, 0] = 0
        found = other(*moved)
    assert_close(found.cpu(), layer(x, edge_index))


@pytest.mark.gpu
def test_devices_do_not_mix(real_gpu):
    X = torch.ones(3, 3)
    with pytest.raises(sparsec.OperandError, match="X is on cpu, but A is on cuda:0"):
        evaluate(SPMM, A=X.cuda(), X=X)
    with pytest.raises(sparsec.OperandError, match="x is on cuda:0, but the layer is on cpu"):
        GCNConv(3, 2)(X.cuda(), edges())


@pytest.mark.gpu
def test_kernels_queue_on_the_current_stream(real_gpu):
    def step(x):
        y = evaluate("y[i] = x[i] * x[i]", x=x)
        return y, *torch.autograd.grad(y.sum(), x)

    x, busy = torch.zeros(1000, device="cuda", requires_grad=True), torch.ones(8192, 8192, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(x)
        for _ in range(20):
            torch.mm(busy, busy)
        x.data.fill_(3)
        results = step(x)
        assert not stream.query(), "the host has waited for the GPU"
        assert torch.cuda.default_stream().query(), "another stream waits for this one"
        assert [set(result.tolist()) for result in results] == [{9}, {6}]


@pytest.mark.gpu
def test_results_lie_in_torchs_memory(real_gpu):
    x, pool = torch.ones(2**10, device="cuda"), real_gpu.cupy.get_default_memory_pool()
    before = torch.cuda.memory_allocated(), pool.used_bytes()
    result = einsum("i,j->ij", x, x)
    assert (torch.cuda.memory_allocated(), pool.used_bytes()) == (before[0] + result.nbytes, before[1])
    del result
    assert torch.cuda.memory_allocated() == before[0]
    with pytest.raises(sparsec.AllocationError):
        einsum("i,j,k,l->ijkl", x, x, x, x)


@pytest.mark.gpu
def test_autocast(real_gpu):
    layer, x, edge_index = GATConv(4, 3).cuda(), torch.randn(NODES, 4).cuda(), edges().cuda()
    with torch.autocast("cuda", torch.bfloat16):
        found = layer(x.bfloat16(), edge_index)
    assert_close(found, layer(x, edge_index).bfloat16(), rtol=0.05, atol=0.05)
