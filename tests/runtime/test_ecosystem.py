"""Kernels among other Python: pickles, SciPy's solvers and notebooks."""

import copy
import copyreg
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import sparsec

SPMV = "y[i] = A[i,j] * x[j]"
A = sp.random_array((30, 20), density=0.3, format="csr", rng=0)


def kernel_of_everything():
    """Each thing that a pickle has to hold changes its result."""
    clip = sparsec.Function("clip", "x > 5 ? 5 : x", preserves_zero=True)
    B = sp.coo_matrix(([1, 2, 4], ([1, 0, 1], [0, 1, 0])), (2, 2), dtype=np.float32)
    kernel = sparsec.compile(
        "C[i,j] = clip(c * A[i,j] + B[i,j] * D[i,j]); y[p[i]] = C[i,j]",
        formats={"A": "bsr(1,2)", "C": "csc"},
        definitions=[clip],
        outputs=["C", "y"],
        shapes={"y": (3,)},
        schedule="unroll(y.i)",
        B=B,
    )
    A = sp.csr_matrix(np.array([[1, 0], [0, 2]], np.float32))
    return kernel.bind(A=A, B=sparsec.pattern(B), c=0.5, D=np.array([[1, 2], [3, 4]], np.float32).T, p=[2, 0])


def check_everything(kernel):
    C, y = kernel(B=np.array([1, 1, 2], np.float32))
    assert (type(C), C.dtype, C.toarray().tolist()) == (sp.csc_matrix, np.float32, [[0.5, 3], [5, 1]])
    assert y.tolist() == [6, 0, 3.5]


@pytest.mark.parametrize("duplicate", [lambda k: pickle.loads(pickle.dumps(k)), copy.deepcopy])
def test_a_kernel_comes_back_whole(duplicate):
    kernel = kernel_of_everything()
    check_everything(kernel)
    check_everything(duplicate(kernel))
    assert duplicate(kernel).source == kernel.source


def test_a_pickle_of_version_1_still_opens():
    check_everything(pickle.loads((Path(__file__).parent / "pickles" / "everything.pickle").read_bytes()))


@pytest.mark.parametrize(
    "make", [kernel_of_everything, lambda: sparsec.tensor(A), lambda: sparsec.pattern(A)]
)
def test_a_later_version_is_refused_by_name(make):
    thing = make()
    restore, (version, *content) = copyreg.dispatch_table[type(thing)](thing)
    with pytest.raises(sparsec.OperandError, match="upgrade sparsec"):
        restore(version + 1, *content)


def test_a_pickle_rebuilds_with_another_cache_and_other_flags(tmp_path):
    script = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(x=numpy.ones(20)).sum())"
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(sparsec.compile(SPMV).bind(A=A)),
        env=os.environ | {"SPARSEC_CACHE_DIR": str(tmp_path), "SPARSEC_CFLAGS": "-O0"},
        capture_output=True,
        check=True,
    )
    assert float(done.stdout) == pytest.approx(A.sum())


def test_an_operator_drives_the_symmetric_solvers():
    operator = (
        sparsec.compile("y[j] = A[i,j] * A[i,k] * x[k] + c * x[j]").bind(A=A, c=0.5).as_linear_operator()
    )
    dense, b = (A.T @ A).toarray() + 0.5 * np.eye(20), np.arange(20)
    for solver in (linalg.cg, linalg.gmres):
        np.testing.assert_allclose(solver(operator, b, rtol=1e-12)[0], np.linalg.solve(dense, b), atol=1e-8)
    np.testing.assert_allclose(linalg.eigsh(operator, 2)[0], np.linalg.eigvalsh(dense)[-2:])


@pytest.mark.parametrize(
    ("program", "matrix"),
    [
        (SPMV, lambda a: a),
        ("s = x[j]; t[i] = A[i,j] * x[j]; y[k] = A[i,k] * t[i] - s * A[0,k]", lambda a: a.T @ a - a[:1].T),
    ],
)
def test_an_operator_takes_many_columns_at_once(program, matrix):
    operator, whole = sparsec.compile(program).bind(A=A).as_linear_operator(), matrix(A.toarray())
    X, Y = (np.arange(3 * rows).reshape(rows, 3) for rows in whole.shape[::-1])
    np.testing.assert_allclose(operator.matmat(X), whole @ X)
    np.testing.assert_allclose(operator.rmatmat(1j * Y), whole.T @ (1j * Y))


def test_an_operator_with_a_given_shape_takes_them_one_by_one():
    operator = sparsec.compile(SPMV, shapes={"y": (30,)}).bind(A=A).as_linear_operator()
    np.testing.assert_allclose(operator @ np.eye(20), A.toarray())


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_operator_has_the_matrixs_type_and_pickles(dtype):
    matrix = (10 * A).astype(dtype)
    operator = pickle.loads(pickle.dumps(sparsec.compile(SPMV).bind(A=matrix).as_linear_operator()))
    assert operator.dtype == dtype
    for ours, theirs in ((operator, matrix), (operator.H, matrix.T)):
        x = np.arange(theirs.shape[1], dtype=dtype)
        np.testing.assert_allclose(ours @ x, theirs @ x, rtol=1e-5, strict=True)


def test_an_operator_does_not_compute_in_bool():
    assert sparsec.compile("y[i] = -x[i] + A[j,i] * x[i]").bind(A=A != 0).as_linear_operator().dtype == float


@pytest.mark.parametrize("matrix", [A, A + 1j * A[::-1]], ids=["real", "complex"])
def test_its_adjoint_drives_the_others(matrix):
    operator, b = sparsec.compile(SPMV).bind(A=matrix).as_linear_operator(), np.arange(30.0)
    assert (operator.shape, operator.dtype) == (matrix.shape, matrix.dtype)
    np.testing.assert_allclose(operator.H @ (1j * np.eye(30, 2)), 1j * matrix.conj().T.toarray()[:, :2])
    least = np.linalg.lstsq(matrix.toarray(), b)[0]
    np.testing.assert_allclose(
        linalg.lsqr(operator, b, atol=1e-13, btol=1e-13, iter_lim=500)[0], least, atol=1e-8
    )
    np.testing.assert_allclose(linalg.svds(operator, 1)[1], np.linalg.svd(matrix.toarray())[1][:1])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("y[i] = A[i,j] * x[j] + 1", "not linear in x"),
        ("y[i] = A[i,j] * x[j] * x[j]", "not linear in x"),
        ("t[j] = abs(x[j]); y[i] = A[i,j] * t[j]", r"abs\(x\[j\]\) is not linear"),
        ("y[i] = max(j, A[i,j] * x[j])", "not linear in x"),
        ("y[i] = A[i,j] * x[j] * z[j]", "those left are x, z"),
        ("Y[i,j] = A[i,j] * x[j]", "gives one"),
        ("y[i] = A[i,j] * x[k]", "shape open"),
    ],
)
def test_what_is_no_operator_is_refused(program, message):
    with pytest.raises(sparsec.Error, match=message):
        sparsec.compile(program).bind(A=A).as_linear_operator()


def test_a_notebook_gets_the_c_with_the_users_text_escaped():
    kernel = sparsec.compile("y[i] = A[i,j] * x[j] where j < i  # <script>", A=A)
    page = kernel._repr_html_()
    assert "sparsec_kernel" in page and "&lt;script&gt;" in page and "<script>" not in page
    assert "A: float64 csr, x: float64 dense" in repr(kernel)
