"""Gradients, against finite differences where those exist and against known values at kinks."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.kernel import state_of
from support.differences import check_gradients
from support.examples import first

N = 6
rng = np.random.default_rng(0)


def sparse(seed):
    matrix = sp.random_array((N, N), density=0.4, format="csr", rng=seed)
    matrix.data += 0.5
    return matrix


OPERANDS = {
    "A": sparse(1),
    "B": sparse(2).tocsc(),
    **{name: rng.uniform(0.5, 1.5, (N, N)) for name in "UV"},
    **{name: rng.uniform(0.5, 1.5, N) for name in "xz"},
    "c": 0.7,
    "p": np.array([3, 0, 3, 5, 1, 1]),
}
PROGRAMS = [
    "Y[i,k] = A[i,j] * U[j,k] + c * z[i]",
    "s = U[i,k] * V[j,k] * A[i,j]",
    "C[i,k] = A[i,j] * B[j,k] - A[k,i]",
    "y[i] = sum(j, (A[i,j] + z[i]) / x[j]) + sum(j, x[i] + B[i,j])",
    "y[i] = sqrt(x[i]) * exp(z[i]) + expm1(x[i]) * log(z[i]) + log1p(x[i]) * sin(z[i]) + cos(x[i])",
    "y[i] = sigmoid(x[i]) * x[i]**z[i] + 2**x[i] + abs(-z[i])**3 + maximum(x[i], z[i]) * minimum(x[i], 1)",
    "Y[i,k] = relu(sum(j, A[i,j] * (U[j,k] - 1)))",
    "S[i,j] = tanh(sum(k, U[i,k] * V[j,k]) / 6) where A[i,j]",
    "y[i] = sum(j, log(U[i,j] - 1) where U[i,j] > 1) + (x[i] if z[i] > 1 else z[i] * z[i])",
    "y[i] = max(j, A[i,j] * (x[j] - 1)) + min(j, U[i,j] where stored(B[i,j])) + prod(j, V[i,j])",
    "y[i] = A[i,i] * x[p[i]] + A[0,i] + B[p[i],j] * x[j]",
    "y[i] = x[i + k] * z[k] * U[k,0]",
    "y[i] = A[i,j] * U[j,-1] + U[i,1] * U[0,-1] + A[-2,i]",
    "U[p[e],f] += x[e] * V[p[e],f]; y[i] = U[i,f] * U[i,f]",
    "z[p[e]] max= x[e] * x[e] + 0.1",
    """S[i,j] = sum(k, U[i,k] * V[j,k]) where A[i,j]
       m[i] = max(j, S[i,j] where A[i,j])
       E[i,j] = exp(S[i,j] - m[i]) where A[i,j]
       t[i] = sum(j, E[i,j])
       Y[i,f] = sum(j, E[i,j] * V[j,f] / t[i] where A[i,j])""",
    "y[i] = log2(x[i]) * log10(z[i]) + erf(x[i]) * elu(z[i] - 1) + gelu(x[i] - 1) + floor(3 * x[i]) * z[i]",
    "y[i] = clip(x[i], 0.8, z[i]) + clip(1, x[i], z[i]) + leaky_relu(x[i] - 1, c) + (3 * x[i]) % z[i]",
    "y[i] = mean(j, A[i,j] * x[j]) + var(j, U[i,j]) + var(j, B[i,j]) + x[i] / size(i)",
    "y[i] = mean(j, U[i,j] * x[j] where j <= i) + var(j, U[i,j] where j <= i)",
    "P[i,j] = softmax(j, U[i,j] * x[j])",
    "Y[i,f] = sum(j, softmax(j, A[i,j] * x[j] where A[i,j]) * V[j,f])",
    "R[i,k] = topk(k, 2, sum(j, A[i,j] * U[j,k])) * z[i]",
    "y[i] = sum(j, topk(j, 1, A[i,j] * x[j] where A[i,j]) * z[j]) + topk(i, 3, x[i])",
    "x[p[e]] := z[e] * z[e]; y[i] = x[i] * x[i]",
    "A[i,i] := x[i]; U[i,j] := c where U[i,j] > 1; y[i] = A[i,j] * U[j,i]",
    "x[i] /= z[i]; x[p[e]] -= z[e]",
    "d[i] = (x[i+1] - x[i]) * z[i+1]",
    "y[i] = z[i] * (x[i-1] where i > 0) - (x[i+1] where i + 1 < size(i))",
]
SCANS = [
    "X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]; y[i] = X[-1,i]",
    "X[0,i] = x[i]; X[t+1,i] = tanh(sum(j, A[i,j] * X[t,j])) * z[i] + c * X[0,i]",
    "F[0] = c; F[1] = c * c; F[t+2] = F[t+1] * F[t] + c; s = sum(u, F[u] * F[u])",
    """X[0,i] = x[i]; Y[0,i] = z[i]
       q[i] = B[i,j] * X[t,j]; n = sqrt(sum(i, q[i] * q[i]))
       X[t+1,i] = q[i] / n + Y[t,i]; Y[t+1,i] = X[t+1,i] * Y[t,i]
       y[i] = X[-1,i] + Y[-2,i]""",
    "H[0,i,f] = U[i,f]; H[t+1,i,f] = max(j, A[i,j] * H[t,j,f]) + H[t,p[i],f] * V[t + 1,f]",
]


@pytest.mark.parametrize("program", first(12, PROGRAMS, pytest.mark.slow), ids=range(len(PROGRAMS)))
def test_gradients_match_differences(program):
    kernel = sparsec.compile(program)
    operands = {name: OPERANDS[name] for name in state_of(kernel).names}
    check_gradients(kernel, operands, [name for name in operands if name != "p"])


@pytest.mark.parametrize("program", first(2, SCANS, pytest.mark.slow), ids=range(len(SCANS)))
def test_gradients_of_scans_match_differences(program):
    kernel = sparsec.compile(program, sizes={"t": 3})
    operands = {name: OPERANDS[name] for name in state_of(kernel).names}
    check_gradients(kernel, operands, [name for name in operands if name != "p"])


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
def test_a_sparse_gradient_has_the_operands_whole_pattern(format):
    A = sparse(1).tobsr((2, 3)) if format == "bsr" else sparse(1).asformat(format)
    cotangent = sp.csr_array(([2.0], ([1], [2])), (N, N))
    gradient = sparsec.compile("C[i,k] = A[i,j] * B[j,k]").vjp(cotangent, A=A, B=OPERANDS["B"], wrt=["A"])[
        "A"
    ]
    assert (gradient.format, gradient.nnz) == (format, A.nnz)
    stored = type(A)(A, copy=True)
    stored.data[...] = 1
    np.testing.assert_allclose(gradient.toarray(), (cotangent @ OPERANDS["B"].T).toarray() * stored.toarray())


def test_nothing_of_the_dense_size_is_formed():
    n = 10**6
    A, U = sp.eye_array(n, format="csr"), np.ones((n, 2), np.float32)
    kernel = sparsec.compile("S[i,j] = tanh(sum(k, U[i,k] * U[j,k])) * A[i,j]; s = max(i, j, S[i,j])")
    gradients = kernel.vjp(n, A=A, U=U)
    assert gradients["U"].dtype == np.float32
    np.testing.assert_allclose(gradients["A"].data, np.tanh(2), rtol=1e-6)
    np.testing.assert_allclose(gradients["U"], 2 * (1 - np.tanh(2) ** 2), rtol=1e-5)


def test_ties_share_the_gradient_with_entries_that_are_not_stored():
    A = sp.csr_array(([3.0, 3.0, 1.0, 0.0, -1.0], [0, 1, 2, 0, 1], [0, 3, 5]), (2, 4))
    gradient = sparsec.compile("m[i] = max(j, A[i,j])").vjp(np.array([1.0, 6.0]), A=A)["A"]
    assert gradient.data.tolist() == [0.5, 0.5, 0, 2, 0]


def test_a_product_with_a_zero_has_a_gradient():
    X = np.array([[2.0, 0, 3], [0, 0, 5]])
    assert sparsec.compile("p[i] = prod(j, X[i,j])").vjp(np.ones(2), X=X)["X"].tolist() == [
        [0, 6, 0],
        [0, 0, 0],
    ]


def test_bound_operands_and_several_outputs():
    A, x = OPERANDS["A"], OPERANDS["x"]
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]; s = x[j] * x[j]", outputs=["y", "s"]).bind(A=A)
    np.testing.assert_allclose(kernel.vjp((x, 1.0), x=x)["x"], A.T @ x + 2 * x)
    assert kernel.vjp((None, 1.0), x=x, wrt="A")["A"].data.tolist() == [0] * A.nnz


CLIP = sparsec.Function("clip", "x > 1 ? 1 : x")


@pytest.mark.parametrize(
    ("program", "changes", "message"),
    [
        ("y[i] = clip(x[i])", {}, "clip is defined in C"),
        ("for i: y[i] = x[i] + (y[i-1] where i > 0)", {}, "a recurrence cannot"),
        ("while x[0] > 1: x[i] = x[i] / 2", {}, "a while loop cannot"),
        ("y[i] = 1j * x[i]", {}, "complex"),
        ("y[i] = x[i]", {"x": np.ones(N, complex)}, "x is complex"),
        ("y[i] = x[i]", {"x": np.ones(N, int), "wrt": ["x"]}, "x is int64"),
        ("y[i] = x[i]", {"wrt": ["y"]}, "not one of the operands"),
        ("y[i] = x[i]", {"x": np.ones(N + 1)}, "the cotangent of y"),
    ],
)
def test_what_cannot_be_differentiated_is_refused(program, changes, message):
    with pytest.raises(sparsec.Error, match=message):
        sparsec.compile(program, definitions=[CLIP]).vjp(np.ones(N), **{"x": np.ones(N)} | changes)


def test_a_function_in_c_may_lie_off_the_path():
    kernel = sparsec.compile("y[i] = clip(z[i]) * x[i]", definitions=[CLIP])
    assert kernel.vjp(np.ones(2), x=np.ones(2), z=np.array([0.5, 3]), wrt=["x"])["x"].tolist() == [0.5, 1]


def test_the_gradient_of_a_product_visits_only_entries():
    A = sp.eye_array(10**6, format="csr")
    kernel = sparsec.compile("y[i] = prod(j, A[i,j])", A=A)
    assert kernel.vjp(np.ones(10**6), A=A)["A"].count_nonzero() == 0
    assert kernel.vjp(np.ones(1), A=3 * A[:1, :1])["A"].toarray().tolist() == [[1]]


def test_the_arguments_may_be_named_or_not():
    kernel, x = sparsec.compile("y[i] = x[i] * z[i]"), np.arange(3.0)
    assert kernel.vjp(x, ["x"], x=x, z=x)["x"].tolist() == [0, 1, 4]
    assert kernel.vjp(cotangent=x, wrt=["z"], x=x, z=x)["z"].tolist() == [0, 1, 4]
