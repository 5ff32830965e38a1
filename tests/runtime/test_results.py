"""What comes out: kinds, formats and index types; `out=`; bound operands."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, first, holey

SPMM = "Y[i,k] = A[i,j] * X[j,k]"
a = holey(6, 6)


@pytest.mark.long
def test_which_results_are_sparse():
    kinds = {
        "a = A[i,j]": np.float64,
        "b[i] = A[i,j]": np.ndarray,
        "C[i,k] = A[i,j] * X[j,k]": np.ndarray,
        "D[i,j] = exp(A[i,j])": np.ndarray,
        "E[i,j] = A[i,j] + X[i,j]": np.ndarray,
        "F[i,j] = A[i,j] ** 2": sp.csr_array,
        "G[i,j] = A[i,j] ** 0": np.ndarray,
        "H[i,j] = A[i,j] > 0": sp.csr_array,
        "I[i,j] = A[i,j] >= 0": np.ndarray,
        "J[i,j] = X[i,j] where A[i,j]": sp.csr_array,
        "K[i,j] = A[i,j] + zero": np.ndarray,
    }
    outputs = [statement[0] for statement in kinds]
    results = sparsec.evaluate("\n".join(kinds), A=sp.csr_array(a), X=a, zero=0, outputs=outputs, schedule="")
    assert dict(zip(kinds, map(type, results), strict=True)) == kinds


@pytest.mark.parametrize(
    ("A", "kind"),
    first(
        3,
        [
            (sp.csc_array(a), sp.csc_array),
            (sp.coo_matrix(a), sp.coo_matrix),
            (sp.bsr_array(a, blocksize=(2, 3)), sp.bsr_array),
            (sp.dok_array(a), sp.csr_array),
            (sp.dia_matrix(a), sp.csr_matrix),
            (sparsec.tensor(a, "ell"), sparsec.Tensor),
        ],
    ),
    ids=lambda value: getattr(value, "format", "") if not isinstance(value, type) else "",
)
def test_a_result_takes_the_format_of_the_only_sparse_operand(A, kind):
    C = sparsec.evaluate("C[i,j] = 2 * A[i,j]", A=A)
    assert type(C) is kind
    assert_equal(C, 2 * a)


@pytest.mark.long
def test_a_matrix_type_only_if_every_sparse_operand_is_one():
    for second, kind in ((sp.csr_matrix, sp.csr_matrix), (sp.csr_array, sp.csr_array)):
        assert type(sparsec.evaluate("C[i,j] = A[i,j] + B[i,j]", A=sp.csr_matrix(a), B=second(a))) is kind


@pytest.mark.long
def test_other_subscripts_give_csr_or_coo():
    transposed = sparsec.einsum("ij->ji", sp.csc_array(a))
    cube = sparsec.einsum("ij,jk->ijk", sp.csr_array(a), sp.csr_array(a))
    assert (type(transposed), type(cube)) == (sp.csr_array, sp.coo_array)
    assert_equal(transposed, a.T)
    assert_equal(cube, np.einsum("ij,jk->ijk", a, a))


@pytest.mark.long
def test_formats_override_the_kind_at_order_one_too():
    formats, outputs = {"y": "coo", "D": "dense"}, ["y", "D"]
    y, D = sparsec.evaluate(
        "y[i] = A[i,j]; D[i,j] = A[i,j]", A=sp.csr_array(a), formats=formats, outputs=outputs
    )
    assert (type(y), type(D)) == (sp.coo_array, np.ndarray)
    assert_equal(y, a.sum(1))


@pytest.mark.parametrize("width", first(1, [np.int32, np.int64]))
def test_a_result_has_its_operands_index_type_and_memory_of_its_own(width):
    A = sp.csr_array(a)
    A.indices, A.indptr = A.indices.astype(width), A.indptr.astype(width)
    for C in sparsec.evaluate("C[i,j] = A[i,j]; P[i,k] = A[i,j] * A[j,k]", A=A, outputs=["C", "P"]):
        assert C.indices.dtype == C.indptr.dtype == width
        for field in ("data", "indices", "indptr"):
            assert not np.shares_memory(getattr(C, field), getattr(A, field))
            assert getattr(C, field).flags.writeable


def test_dtype_casts_values_and_leaves_index_arrays():
    y = sparsec.evaluate("y[e] = x[at[e]]", x=np.arange(300), at=np.array([299]), dtype="float32")
    assert_equal(y, np.float32([299]))


@pytest.mark.parametrize(
    "out",
    [np.empty((6, 4)), np.empty((6, 4), order="F"), np.empty((6, 8))[:, ::2], np.empty((6, 4), complex)],
    ids=["plain", "fortran", "strided", "wider"],
)
def test_out_is_overwritten_and_returned(out):
    out[:] = np.nan
    assert sparsec.evaluate(SPMM, A=sp.csr_array(a), X=dense(6, 4), out=out) is out
    np.testing.assert_array_equal(out, a @ dense(6, 4))


def test_out_may_overlap_an_operand():
    memory = dense(7, 4)
    expected = a @ memory[:6]
    assert_equal(sparsec.evaluate(SPMM, A=sp.csr_array(a), X=memory[:6], out=memory[1:]), expected)


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.zeros((6, 5)), sparsec.ShapeError),
        (np.zeros(24), sparsec.ShapeError),
        (np.zeros((6, 4), int), sparsec.OperandError),
        (np.broadcast_to(0.0, (6, 4)), sparsec.OperandError),
        ("Y", sparsec.OperandError),
    ],
)
def test_an_unsuitable_out_is_refused(out, error):
    with pytest.raises(error, match=r"out|Y"):
        sparsec.evaluate(SPMM, A=sp.csr_array(a), X=dense(6, 4), out=out)


def test_an_update_accumulates_in_place_only_through_out():
    X, Y = dense(6, 4), np.zeros((6, 4))
    kernel = sparsec.compile("Y[i,k] += A[i,j] * X[j,k]", formats={"A": "csr"})
    for out in (Y, None, Y):
        kernel(A=sp.csr_array(a), X=X, Y=Y, out=out)
    assert_equal(Y, 2 * a @ X)


def test_bind_keeps_a_private_copy():
    A, X = sp.csr_array(a), dense(6, 4)
    kernel = sparsec.compile(SPMM, A=A, X=X)
    layer = kernel.bind(A=A)
    constant = layer.bind(X=X)
    A.data[:], A.indices[:], X[:] = np.nan, -1, np.nan
    assert_equal(constant(), a @ dense(6, 4))
    assert_equal(layer(X=dense(6, 9)), a @ dense(6, 9))
    assert_equal(kernel(A=csr(3, 6), X=dense(6, 4)), csr(3, 6) @ dense(6, 4))


def test_bind_checks_what_it_is_given():
    A = sp.csr_array(a)
    kernel = sparsec.compile(SPMM, formats={"A": "csr"})
    with pytest.raises(sparsec.OperandError, match="A is bound"):
        kernel.bind(A=A)(A=A, X=a)
    with pytest.raises(sparsec.OperandError, match="B"):
        kernel.bind(B=A)
    with pytest.raises(sparsec.ShapeError, match="j"):
        kernel.bind(A=A)(X=dense(5, 4))
    A.indices[0] = 6
    with pytest.raises(sparsec.OperandError, match="A is corrupt"):
        kernel.bind(A=A)


WITHOUT_A_COMPILER = """
import numpy, sparsec
kernel = sparsec.compile("y[i] = 2 * x[i]")
assert "sparsec_kernel" in kernel.source
try:
    kernel(x=numpy.ones(3))
except sparsec.ToolchainError as error:
    print(error)
"""


def test_without_a_compiler_the_source_is_there_and_a_call_says_what_is_missing(tmp_path):
    environment = os.environ | {"CC": "no-such-compiler", "SPARSEC_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", WITHOUT_A_COMPILER]
    assert (
        "no-such-compiler" in subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize(
    ("own", "out"), [("uint8", "int64"), ("bool", "int32"), ("uint8", "uint8"), ("int16", "float32")]
)
def test_einsum_sums_in_the_type_of_a_wider_out(own, out):
    X = np.array([[200, 0], [100, 5], [100, 3]]).astype(own)
    result = sparsec.einsum("ij->j", sp.csr_array(X), out=np.zeros(2, out))
    np.testing.assert_array_equal(result, np.einsum("ij->j", X, out=np.zeros(2, out)), strict=True)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_bool_result_keeps_the_entries_of_a_sparse_out(format):
    def sparse(row):
        return sp.csr_array(np.array([row])).asformat(format)

    kernel, out = sparsec.compile("M[i,j] = W[i,j] > 0.5"), sparse([True, True, True, False])
    data = out.data
    assert kernel(W=sparse([0.1, 0.9, 0, 0]), out=out).data is data
    assert data.tolist() == [False, True, False]
    assert kernel(W=sparse([0.9, 0, 0, 0.9]), out=out) is out
    assert out.data.tolist() == out.toarray()[0].tolist() == [True, False, False, True]


@pytest.mark.parametrize("is_bound", [False, True])
def test_an_out_of_another_kind_is_checked_anew_after_a_plain_one(is_bound):
    matrix, vector = sp.csr_array(np.triu(np.ones((6, 6)))), np.arange(6.0)
    kernel, given = sparsec.compile("y[i] = A[i,j] * x[j]", A=matrix, x=vector), {"A": matrix}
    kernel, given = (kernel.bind(given), {}) if is_bound else (kernel, given)
    frozen = np.zeros(6)
    frozen.flags.writeable = False
    for out in (np.zeros(6), np.zeros(12)[::2], np.zeros(6, complex), np.zeros(6, ">f8"), np.zeros(6)):
        assert kernel(**given, x=vector, out=out) is out
        np.testing.assert_array_equal(out, matrix @ vector)
        for bad, cause in [(frozen, "read-only"), (np.zeros(6, np.float32), "cast"), (np.zeros(5), "5")]:
            with pytest.raises(sparsec.Error, match=cause):
                kernel(**given, x=vector, out=bad)
    same = vector.copy()
    np.testing.assert_array_equal(kernel(**given, x=same[::-1], out=same), matrix @ vector[::-1])
    np.testing.assert_array_equal(kernel(**given, x=same, out=same), matrix @ (matrix @ vector[::-1]))
