"""A matrix in slices or in buckets of rows, and a whole reduction beneath a scatter that has no repeats."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, section

lengths = np.array([0, 1, 2, 3, 4, 5, 9, 1, 0, 4, 12])
A = sp.csr_array(dense(11, 12) * (np.argsort(dense(11, 12, seed=3), axis=1) < lengths[:, None]))
X, x = dense(12, 5), dense(12)
CASES = [
    ("Y[i] = A[i,j] * x[j]", {"x": x}, A @ x),
    ("Y[i,k] = A[i,j] * X[j,k]", {"X": X}, A @ X),
    ("Y[k,j] = X[i,k] * A[i,j]", {"X": X[:11]}, X[:11].T @ A),
    ("Y[i,o] = A[i,j] * X[j,f] * W[f,o]", {"X": X, "W": X[:5]}, A @ X @ X[:5]),
]


@pytest.mark.parametrize("step", ["bucket_rows(Y, 4, 1, 2)", "bucket_rows(Y, 16)", "slice_rows(Y, 4)"])
@pytest.mark.parametrize(("program", "others", "expected"), CASES, ids=range(len(CASES)))
def test_a_product_reads_its_matrix_in_parts(step, program, others, expected):
    kernel = sparsec.compile(program, A=A, schedule=step, **others)
    assert_equal(kernel(A=A, **others), expected)
    assert_equal(pickle.loads(pickle.dumps(kernel.bind(A=A)))(**others), expected)
    assert_equal(kernel(A=sp.csr_array(A.shape), **others), 0 * expected)


def test_a_bucket_has_a_constant_width_and_its_padding_meets_no_infinity():
    schedule = "bucket_rows(y, 1, 4); compute_root(y_ell4); unroll(y_ell4.j); parallel(y_ell4.i)"
    far = np.r_[np.inf, x[1:]]
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=far, schedule=schedule)
    np.testing.assert_allclose(kernel(A=A, x=far), A @ far)
    assert "unroll for j in range(4):" in section(kernel, "Loops")


def test_buckets_hold_integers_and_feed_a_scatter():
    B, g, v = A.astype(np.int32), np.arange(11) % 3, np.arange(12)
    result = sparsec.evaluate(
        "y[g[i]] = B[i,j] * v[j]", B=B, g=g, v=v, shapes={"y": (3,)}, schedule="bucket_rows(y, 2, 5)"
    )
    np.testing.assert_array_equal(result, np.bincount(g, B @ v))


@pytest.mark.parametrize(
    ("program", "step", "message"),
    [
        ("y[i] = max(j, A[i,j])", "bucket_rows(y, 2)", "not a block that sums"),
        ("y[i] = A[i,j] * A[j,i]", "bucket_rows(y, 2)", "with dense tensors"),
        ("y[i] = A[i,j]", "bucket_rows(y)", "takes the widths"),
    ],
)
def test_buckets_have_their_rule(program, step, message):
    with pytest.raises(sparsec.ScheduleError, match=message):
        sparsec.compile(program, A=csr(4, 4), schedule=step)


@pytest.mark.parametrize("update", ["=", "+="])
def test_a_scatter_without_repeats_is_a_whole_reduction(update):
    row, old = np.random.default_rng(0).permutation(14)[:11], dense(14, 5)
    operands = {"A": A, "X": X, "row": row} | ({"Y": old} if update == "+=" else {})
    expected = old * (update == "+=")
    expected[row] += A @ X
    schedule = "reorder(Y.o, Y.j); blockize(Y.j, inner_init=True); parallel(Y.p)"
    kernel = sparsec.compile(
        f"Y[row[p],o] {update} A[p,j] * X[j,o]", shapes={"Y": (14, 5)}, schedule=schedule, **operands
    )
    assert_equal(kernel(**operands), expected)
    with pytest.raises(sparsec.OperandError, match=r"row\[p\] repeats a subscript of Y"):
        kernel(**operands | {"row": np.r_[row[:-1], row[0]]})
    with pytest.raises(sparsec.OperandError, match="out of range"):
        kernel(**operands | {"row": np.r_[row[:-2], 14, 15]})
