"""A statement on Dask arrays gives what it gives in memory."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.kernel import state_of
from support.checks import densify

pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("few_kernels")

A = sp.csr_array(
    np.array(
        [
            [1.0, 0, 2, 0, 0, -5],
            [0, 0, 0, 0, 0, 0],
            [-1, -3, -2, -4, -1, -6],
            [0, 4, 0, 0, 4, 0],
            [0, 0, 0, -7, 0, 0],
            [2, 0, 0, 3, 0, 8],
        ]
    )
)
A.data[A.data == 3] = 0  # an explicit zero
X = np.arange(24.0).reshape(6, 4) % 7 - 3
POISONED = sp.csr_array(A.toarray() * [np.nan, 1, 1, 1, 1, 1] * (A.toarray() != 0))
OPERANDS = {
    "A": (A, (3, 3), (2, 2, 2)),
    "B": (A.T.tocsr(), (2, 0, 4), (3, 3)),  # chunks that do not line up with A's, and an empty one
    "R": (A, (3, 3), (6,)),
    "N": (POISONED, (6,), (2, 2, 2)),
    "I": ((A * 15).astype(np.int8), (6,), (3, 3)),
    "P": (A > 0, (6,), (3, 3)),
    "X": (X, (6,), (2, 2)),
    "z": (X[:, 1].copy(), (3, 3)),
    "x": (X[:, 0].copy(),),
    "d": (np.array([1.0, 0, 2, 0, 4, 0]),),
    "M": (A.toarray() > 1,),
    "S": (A,),
    "to": (np.array([4, 0, 4, 1, 1, 2]),),
    "some": (np.array([4, -1, 4, 1, -1, 2]),),
    "v": (np.arange(13.0),),
    "Z": (X,),
    "s": (2,),
    "r": (-2,),
    "lo": (np.int32(2),),
    "K": (A, (6,), (3, 3)),
    "W": (np.arange(28.0).reshape(7, 4) ** 2, (7,), (2, 2)),
    "E": (A[:, :0], (3, 3), (0,)),
    "D": (A.toarray(), (3, 3), (3, 3)),
}
LARGEST = sparsec.Monoid("largest", "fabs(x) > fabs(y) ? x : y", 0)
COMPOUND = sparsec.Monoid("any", "x + y + 1", -1)  # nonzero over zeros, and it hides a built-in name


def case(text, *, long=False, **options):
    return pytest.param(text, options, id=text, marks=[pytest.mark.long] * long)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        case("y[i] = A[i,j] * x[j] + z[i]"),
        case("C[i,k] = A[i,j] * B[j,k]"),
        case("C[i,j] = S[i,j] * X[i,k] * X[j,k]"),
        case("y[i] = A[i,j] * x[j] / d[i]"),
        case("t = A[i,i] * s"),
        case("C[i,j] = A[i,j] where j < i"),
        case("y[i] = max(j, A[i,j] where stored(A[i,j]))"),
        case("y[i] = argmin(j, A[i,j] where stored(A[i,j]))"),
        case("y[i] = largest(j, A[i,j])", definitions=[LARGEST]),
        case("y[i] = z[i] * v[11 - 2*i + k]", sizes={"k": 2}),
        case("Y[to[e],f] = X[e,f]", shapes={"Y": (5, 4)}),
        *(
            case(text, long=True, **options)
            for text, options in [
                ("y[i] = I[i,j] * I[i,j]", {}),
                ("y[i] = prod(j, N[i,j])", {}),
                ("y[j] = A[-2,j] + A[1,j]", {}),
                ("y[i] = relu(sum(j, A[i,j] * x[j]))", {}),
                ("y[i] = max(j, A[i,j])", {}),
                ("y[i] = argmax(j, N[i,j])", {}),
                ("y[i] = all(j, A[i,j] < 0) | any(j, A[i,j] > 4)", {}),
                ("y[i] = P[i,j] * P[i,j]", {}),
                ("y[i] = sum(j, P[i,j])", {}),
                ("y[i] = any(j, A[i,j]) * A[i,k]", {"definitions": [COMPOUND]}),
                ("C[i,j] = S[i,j] * any(k, X[i,k] * X[j,k])", {"definitions": [COMPOUND]}),
                ("C[i,j] = argmax(k, X[i,k] * X[j,k]) where S[i,j] > 0", {}),
                ("C[i,j] = sum(k, A[i,k]) * sum(k, B[j,k])", {}),
                ("C[i,j] = A[i,j] / sum(k, abs(A[i,k]))", {}),
                ("t = A[i,j] * A[j,k] * A[k,i]", {}),
                ("t = max(i, sum(j, A[i,j] - 9)) * s", {}),
                ("y[i] = sum(j, z[j] where M[i,j]) / d[i]", {}),
                ("y[i] = sum(j, z[j] where sum(k, S[j,k] * M[i,k]) > 0) / d[i]", {}),
                ("y[e] = sum(k, X[some[e],k]) where some[e] >= 0", {}),
                ("y[i] = x[to[i]] * z[i] + v[to[i] + i + s[]]", {}),
                ("y[i] = z[i] where int8(z[i] / 2)", {}),
                ("C[i,j] = stored(A[i,j]) & stored(B[i,j])", {}),
                ("sum[i] = A[i,j] * z[j]", {}),
                ("z[i] max= A[i,j] * x[j]", {}),
                ("Z[to[e],f] max= X[e,f]", {}),
                ("S[to[e],f] *= N[e,j] * x[j] * x[f]", {}),
                ("Y[to[e]] = R[j,e] * x[j]", {"shapes": {"Y": (5,)}}),
                ("y[i] = A[i,j] * x[j] * s + i", {"dtype": "float32"}),
                ("C[i,k] = A[i,j] * B[j,k]", {"formats": {"C": "dense"}}),
                ("C[i,k] = A[i,j] * X[j,k]", {"formats": {"C": "csc"}}),
                ("C[i,k] = 2 * X[i,k]", {"formats": {"X": "csr"}}),
                ("y[i] = A[i,j] * x[j]", {"schedule": "split(i, io, ii, 2); parallel(io)", "threads": 2}),
            ]
        ),
    ],
)
def test_a_statement(text, options, chunked):
    names = state_of(sparsec.compile(text, **options)).names
    whole = {name: OPERANDS[name][0] for name in names}
    lazy = {name: chunked(*OPERANDS[name]) for name in names if len(OPERANDS[name]) > 1}
    expected = sparsec.evaluate(text, whole, **options)
    result = sparsec.evaluate(text, whole | lazy, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    computed = result.compute(scheduler="sync")
    assert type(computed) is type(expected)
    np.testing.assert_array_equal(densify(computed), densify(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        case("y[i] = mean(j, A[i,j] where stored(A[i,j])) + size(i)"),
        case("y[j] = K[r,j] * v[lo + j] + (x[j-1] where j > 0)"),
        *(
            case(text, long=True)
            for text in [
                "y[i] = var(j, A[i,j])",
                "y[i] = var(j, A[i,j] where A[i,j] > 0)",
                "t = var(i, j, I[i,j])",
                "y[i] = mean(j, E[i,j])",
                "y[i] = x[size(i) - 1 - i] * z[i]",
                "C[i,j] = A[i,j] // 2 + A[i,j] % 3 + clip(A[i,j], -1, 1) + gelu(A[i,j])",
                "y[i] = nan if isfinite(z[i] / d[i]) else erf(z[i])",
                "C[i,j] = K[lo + i, j]",
                "y[i] = relu(sum(j, K[lo + i, j] * x[r + 1]))",
                "C[i,j] = R[i,j+1] - R[i,j]",
                "y[i] = (W[i+1,0] - W[i,0]) * z[i]",
                "y[i] = sum(k, W[i+1,k]) / sum(k, W[i,k])",
                "y[i] = x[i] + (sum(k, X[i-1,k]) if i > 0 else 7)",
                "A[i,j] := 0 where j > i",
                "D[i,j] := A[i,j]",
                "I[i,j] := A[i,j] / 2 where sum(k, B[j,k]) > 0",
                "Z[to[e],f] /= X[e,f] + 10",
                "Z[r,f] -= X[e,f]",
            ]
        ),
    ],
)
def test_a_form_that_speaks_of_whole_tensors(text, options, chunked):
    names = OPERANDS.keys() & set(re.findall(r"\w+", text))
    whole = {name: OPERANDS[name][0] for name in names}
    lazy = {name: chunked(*OPERANDS[name]) for name in names if len(OPERANDS[name]) > 1}
    expected, result = (sparsec.evaluate(text, given, **options) for given in (whole, whole | lazy))
    computed = result.compute(scheduler="sync")
    assert type(computed) is type(expected) and result.dtype == expected.dtype
    np.testing.assert_allclose(densify(computed), densify(expected), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("C[i,j] = softmax(j, A[i,j])", "softmax cannot"),
        ("C[i,j] = topk(j, 2, A[i,j])", "topk cannot"),
        ("A[i,i] := 1", "a := that scatters cannot"),
        ("for i: y[i] = 1 + A[i,j] * y[j]", "a recurrence cannot"),
        ("while A[0,0] > 1:\n A[i,j] /= 2", "a while loop cannot"),
        ("y[j] = A[r,j]", "a passed number along dimension 0 of A"),
        ("C[i,j] = A[i,j] - A[i,j+1]", "an affine read along dimension 1 of A"),
        ("C[i,j] = A[i,j] + (A[i-1,j] where i > 0)", "an affine read along dimension 0 of A"),
    ],
)
def test_a_form_is_refused_by_its_name(text, message, chunked):
    with pytest.raises(sparsec.Error, match=message):
        sparsec.evaluate(text, {"r": 1} if "[r" in text else {}, A=chunked(*OPERANDS["A"]))


def test_a_shift_has_to_be_in_memory(chunked):
    with pytest.raises(sparsec.OperandError, match=r"lo\.compute\(\)"):
        sparsec.evaluate("y[i] = z[lo + i]", z=X[0], lo=chunked(np.arange(2), (2,))[1])


def test_einsum_broadcasts_and_promotes(chunked):
    row = np.arange(6, dtype=np.int32)[None]
    result = sparsec.einsum("ij,ij->j", chunked(A, (3, 3), (3, 3)), chunked(row, (1,), (2, 4)))
    np.testing.assert_array_equal(result.compute(), (A.toarray() * row).sum(0), strict=True)


def test_an_empty_dimension(chunked):
    result = sparsec.einsum("ij->i", chunked(A[:, :0], (3, 3), (0, 0)))
    np.testing.assert_array_equal(result.compute(), np.zeros(6))
