"""`evaluate` under `torch.func`, forward mode, double backward and `torch.compile`, against plain torch."""

import warnings

import pytest
import scipy.sparse as sp

import sparsec

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from sparsec.torch import RGCNConv, einsum, evaluate  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse .* support is in beta",
    "ignore:Sparse invariant",
    "ignore:.*torch.jit.script",
    "ignore:There is a performance drop",
)

DENSE = torch.tensor([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 0, 4], [1, 1, 0, 1]], dtype=torch.float64)
with warnings.catch_warnings(action="ignore"):  # that CSR is in beta
    CSR, COO, STORED = DENSE.to_sparse_csr(), DENSE.to_sparse(), DENSE != 0
SCIPY = sp.csr_array(DENSE.numpy())
SOURCES, TARGETS = torch.tensor([0, 3, 3, 1, 2]), torch.tensor([2, 2, 0, 0, 2])
OLD = torch.linspace(-1, 1, 4, dtype=torch.float64)
ATTENTION = """
P[i,j] = softmax(j, leaky_relu(x[i] + x[j] * x[j], 0.2) where stored(A[i,j]))
y[i] = P[i,j] * x[j]
"""


def numbers(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def layer(x):
    return evaluate("y[i] = tanh(sum(j, A[i,j] * x[j]))", A=CSR, x=x)


def plain_layer(x):
    return (DENSE @ x).tanh()


def plain_attention(x):
    weights = torch.nn.functional.leaky_relu(x[:, None] + x * x, 0.2).exp() * STORED
    return weights @ x / (weights.sum(1) + ~STORED.any(1))


def plain_scan(x):
    return torch.stack([x, plain_layer(x) * x, plain_layer(plain_layer(x) * x) * x])


def plain_scatter(x):
    sums = OLD + (torch.arange(4)[:, None] == TARGETS).double() @ x[SOURCES].sin()
    return sums * sums


def plain_largest(x):
    sent = torch.where(torch.arange(4)[:, None] == TARGETS, x[SOURCES] ** 3, -torch.inf)
    return torch.maximum(x, sent.amax(1))


PROGRAMS = {
    "attention": (lambda x: evaluate(ATTENTION, A=SCIPY, x=x), plain_attention),
    "scatter": (
        lambda x: evaluate("s[t[e]] += sin(x[f[e]]); y[i] = s[i] ** 2", s=OLD, t=TARGETS, f=SOURCES, x=x),
        plain_scatter,
    ),
    "largest": (
        lambda x: evaluate("y[i] = x[i]; y[t[e]] max= x[f[e]] ** 3", t=TARGETS, f=SOURCES, x=x),
        plain_largest,
    ),
    "scan": (
        lambda x: evaluate(
            "X[0,i] = x[i]; X[t+1,i] = tanh(sum(j, A[i,j] * X[t,j])) * x[i]", A=COO, x=x, shapes={"X": (3, 4)}
        ),
        plain_scan,
    ),
    "window": (lambda x: evaluate("y[i] = x[i+1] * exp(x[i])", x=x), lambda x: x[1:] * x[:-1].exp()),
    "topk": (
        lambda x: evaluate("y[i] = topk(i, 2, x[i] ** 2)", x=x),
        lambda x: x**2 * (x**2 >= (x**2).sort().values[2]),
    ),
}


def loss(function):
    return lambda x: function(x).sin().sum()


def dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def repeated_backward(function, x, count=2):
    total = loss(function)(x := x.clone().requires_grad_())
    for _ in range(count):
        (gradient,) = torch.autograd.grad(total, x, create_graph=True)
        total = gradient.square().sum()
    return gradient


def plain_gradient(function):
    """No graph is made of the backward pass, so only its tensors show that it is being transformed."""
    return lambda x: torch.autograd.grad(loss(function)(x.requires_grad_()), x)[0]


TRANSFORMS = {
    "grad": lambda f, x: grad(loss(f))(x),
    "jvp": lambda f, x: jvp(f, (x,), (x.cos(),)),
    "dual": dual,
    "double backward": repeated_backward,
    "vmap": lambda f, x: vmap(f, 1)(numbers(4, 3)),
    "per sample": lambda f, x: vmap(grad(loss(f)))(numbers(3, 4)),
    "grad of vmap": lambda f, x: grad(loss(vmap(f)))(numbers(3, 4)),
    "vmap of vmap": lambda f, x: vmap(vmap(f))(numbers(2, 3, 4)),
    "hessian": lambda f, x: hessian(loss(f))(x),
    "jacrev of jacrev": lambda f, x: jacrev(jacrev(f))(x),
    "jacrev of jacfwd": lambda f, x: jacrev(jacfwd(f))(x),
    "jacfwd of jacfwd": lambda f, x: jacfwd(jacfwd(f))(x),
    "dual of backward": lambda f, x: dual(plain_gradient(f), x),
    "jacrev without grad": lambda f, x: torch.no_grad()(jacrev(f))(x),
    "hessian without grad": lambda f, x: torch.no_grad()(hessian(loss(f)))(x),
    "third": lambda f, x: repeated_backward(f, x, 3),
}
QUICK = ("grad", "jvp", "dual", "double backward", "vmap")


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in TRANSFORMS]
)
def test_a_transform_of_a_layer(name):
    assert_close(*(TRANSFORMS[name](function, numbers(4)) for function in (layer, plain_layer)))


@pytest.mark.long
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_transform_of_each_form(program, name):
    if program == "scan" and name in ("double backward", "jacrev of jacrev", "third"):
        with pytest.raises(sparsec.Error, match="only in forward mode"):
            TRANSFORMS[name](PROGRAMS[program][0], numbers(4))
        return
    assert_close(*(TRANSFORMS[name](function, numbers(4)) for function in PROGRAMS[program]))


@pytest.mark.slow
def test_the_hessian_of_attention():
    assert_close(*(hessian(loss(function))(numbers(4)) for function in PROGRAMS["attention"]))


@pytest.mark.slow
def test_a_batch_of_indices_with_a_given_shape_and_a_result_that_is_shared():
    program, x = "s = x[e]; y[to[e]] = x[e]", numbers(5)
    targets = torch.stack([TARGETS, SOURCES])
    s, y = vmap(lambda to: evaluate(program, x=x, to=to, shapes={"y": 6}, outputs=["s", "y"]))(targets)
    assert_close(s, x.sum().expand(2))
    assert_close(y, torch.zeros(2, 6, dtype=x.dtype).scatter_add(1, targets, x.expand(2, 5)))


@pytest.mark.slow
def test_several_results_in_forward_mode():
    def ours(x):
        return evaluate("m = max(i, x[i]); a = argmax(i, x[i]); c = 2.0", x=x, outputs=["m", "a", "c", "m"])

    with forward_ad.dual_level():
        results = ours(forward_ad.make_dual(torch.tensor([3.0, 1, 3, 3]).double(), OLD))
        m, a, c, again = (forward_ad.unpack_dual(result).tangent for result in results)
        assert_close((m, again), (OLD[[0, 2, 3]].mean(),) * 2, rtol=1e-14, atol=0)
        assert a is None
        assert c == 0


@pytest.mark.slow
def test_vmap_loops_over_a_while_loop_and_a_shift():
    x = torch.tensor([0.5, 3, 40])
    assert vmap(lambda x: evaluate("while x < 10:\n  x = 2 * x", x=x))(x).tolist() == [16, 12, 40]
    window = vmap(lambda lo: evaluate("y[i] = x[lo + i]", x=x, lo=lo, sizes={"i": 2}))
    assert_close(window(torch.tensor([1, 0])), torch.stack([x[1:], x[:2]]))


def test_an_empty_batch():
    assert vmap(layer)(numbers(0, 4)).shape == (0, 4)


@pytest.mark.slow
@pytest.mark.parametrize("A", [CSR, COO], ids=["csr", "coo"])
def test_a_sparse_result_under_the_transforms(A):
    def ours(x):
        return einsum("ij,j->ij", A, x).to_dense()

    for name in ("grad", "vmap", "double backward"):
        assert_close(*(TRANSFORMS[name](f, numbers(4)) for f in (ours, lambda x: DENSE * x)))
    with pytest.raises(sparsec.Error, match="no forward mode for a sparse result"):
        dual(ours, numbers(4))


@pytest.mark.slow
@pytest.mark.parametrize("A", [CSR, COO], ids=["csr", "coo"])
def test_second_derivatives_for_a_sparse_operand(A):
    def mixed(A, function):
        A, x = A.clone().requires_grad_(), numbers(4).requires_grad_()
        (gradient,) = torch.autograd.grad(function(A, x).sin().sum(), A, create_graph=True)
        return torch.autograd.grad((gradient.to_dense() * STORED).square().sum(), [A, x])

    dA, dx = mixed(A, lambda A, x: evaluate("y[i] = tanh(sum(j, A[i,j] * x[j]))", A=A, x=x))
    assert_close((dA.to_dense(), dx), mixed(DENSE, lambda A, x: ((A * STORED) @ x).tanh()))


@pytest.mark.slow
def test_a_layer_reads_its_edges_under_the_transforms():
    conv, edges, x = RGCNConv(2, 2, 2).double(), torch.stack([SOURCES, TARGETS]), numbers(4, 2)

    def run(x):
        return conv(x, edges + 0, SOURCES % 2)

    expected = torch.autograd.functional.jacobian(run, x)
    assert_close((jacrev(run)(x), jacfwd(run)(x)), (expected, expected))
    with pytest.raises(sparsec.Error, match="vmap cannot go over a layer's edges"):
        vmap(lambda edges: conv(x, edges, SOURCES % 2))(torch.stack([edges, edges]))


@pytest.mark.slow
def test_torch_compile_around_a_step_and_around_a_transform():
    def step(x):
        loss(layer)(x := x.clone().requires_grad_()).backward()
        return x.grad

    x = numbers(4)
    for function in (step, grad(loss(layer))):
        assert_close(torch.compile(function, backend="aot_eager")(x), grad(loss(plain_layer))(x))


def test_torch_func_drops_no_gradient_of_a_compressed_operand():
    A = CSR.clone().requires_grad_()
    with pytest.raises(sparsec.Error, match="sparse_csr tensor that requires grad"):
        grad(lambda x: evaluate("s = A[i,j] * x[j]", A=A, x=x))(OLD)


def test_forward_mode_refuses_what_reverse_mode_does():
    with pytest.raises(sparsec.Error, match="a while loop cannot be differentiated"):
        dual(lambda x: evaluate("while x < 10:\n  x = 2 * x", x=x), torch.tensor(1.0))
