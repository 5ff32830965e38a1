"""Index arrays that a user has edited are reported, by every way in and on every call."""

import itertools
import random

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.corruptions import Corruption, check_edits
from support.examples import assert_equal, csr, dense, holey
from support.seeds import for_seeds

SPMV = "y[i] = A[i,j] * x[j]"


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_an_edit_after_a_good_call(format):
    a, x = holey(6, 8), dense(8)
    A = sp.bsr_array(a, blocksize=(3, 2)) if format == "bsr" else sp.csr_array(a).asformat(format)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    assert_equal(kernel(A=A, x=x), a @ x)
    entrances = [
        ("A", lambda: kernel(A=A, x=x)),
        ("A", lambda: kernel.bind(A=A)),
        ("the tensor", lambda: sparsec.tensor(A, "dcsr")),
        (r"the tensor\[1\]", lambda: sparsec.tensor([csr(6, 8), A])),
    ]
    if format in ("csr", "csc", "coo", "bsr"):
        patterned = kernel.bind(A=sparsec.pattern(A))
        entrances += [("the pattern", lambda: sparsec.pattern(A)), ("A", lambda: patterned(A=A, x=x))]
    check_edits(random.Random(0), A, entrances)
    assert_equal(kernel(A=A, x=x), a @ x)


def test_generated_programs_report_edits(long):
    def check(seed):
        corruption = Corruption(seed)
        try:
            corruption.check()
        except Exception as error:
            error.add_note(
                f"{corruption}\nto repeat it: python tests/support/sanitize.py corruptions:{seed}:1"
            )
            raise

    for_seeds(check, 500 if long else 4)


def test_an_edit_does_not_reach_a_bound_operand_or_a_tensor():
    A, x = csr(6, 8), dense(8)
    kernel, tensor, expected = sparsec.compile(SPMV, A=A, x=x), sparsec.tensor(A), A @ x
    bound = kernel.bind(A=A)
    A.indices[:], A.indptr[:] = 10**9, -1
    assert_equal(bound(x=x), expected)
    assert_equal(kernel(A=tensor, x=x), expected)


def test_a_diagonal_may_have_any_signed_offset():
    A = sp.dia_array((np.ones((3, 4)), [0, 1, 2]), shape=(4, 4))
    A.offsets = np.array([0, np.iinfo(np.int64).min, np.iinfo(np.int64).max])
    assert_equal(sparsec.tensor(A), np.eye(4))
    A.offsets = np.array([0, 2**64 - 1, 2], np.uint64)
    with pytest.raises(sparsec.OperandError, match=rf"offsets\[1\] is {2**64 - 1}"):
        sparsec.tensor(A)


def test_an_unsigned_index_is_reported_as_it_is():
    A = csr(6, 8)
    A.indices = A.indices.astype(np.uint64)
    A.indices[2] = 2**64 - 1
    with pytest.raises(sparsec.OperandError, match=rf"indices\[2\] is {2**64 - 1}"):
        sparsec.tensor(A)


@pytest.mark.parametrize("value", [-1, 5, 2**63 - 1])
@pytest.mark.parametrize("program", ["y[e] = x[d[e]]", "y[d[e]] = x[e]"])
def test_a_subscript_out_of_range(program, value):
    d, out = np.array([0, 4, 1, value, value]), np.full(5, 7.0)
    with pytest.raises(sparsec.OperandError, match=rf"d\[3\] is {value}"):
        sparsec.evaluate(program, x=dense(5), d=d, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("format", "field", "content"),
    [
        ("coo", "coords", None),
        ("lil", "rows", None),
        ("lil", "data", [[None], [1.0]]),
        ("csr", "data", None),
        ("csr", "data", [[1.0], [1.0, 2.0]]),
    ],
)
def test_a_field_that_is_no_array_is_refused(format, field, content):
    A = sp.eye_array(2, format=format)
    setattr(A, field, content)
    with pytest.raises(sparsec.OperandError, match="in0"):
        sparsec.einsum("ij,j", A, np.ones(2))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_repeat_is_found_at_any_place_of_a_long_operand(index_type):
    """The check of order goes a stretch at a time, and must tell a descent from the start of a row."""
    lengths = np.random.default_rng(0).choice([0, 0, 1, 2, 3, 40], 1500)
    columns = np.concatenate([np.arange(length) for length in lengths]).astype(index_type)
    starts = np.r_[0, lengths.cumsum()].astype(index_type)
    kernel = sparsec.compile("y[i] = sum(j, A[i,j] ** 2)")
    for place in (*range(4090, 4100), *range(8188, 8198), 1, len(columns) - 1):
        repeated = columns.copy()
        repeated[place] = repeated[place - 1]
        A = sp.csr_array((np.ones(len(columns)), repeated, starts), (1500, 40))
        A.indices, A.indptr = repeated, starts
        np.testing.assert_array_equal(kernel(A=A), (A.toarray() ** 2).sum(1))


@pytest.mark.shipped_flags
@pytest.mark.parametrize(
    ("dtype", "index_type"), [("float64", "int32"), ("float32", "int32"), ("float32", "int64")]
)
def test_a_bad_coordinate_is_found_in_any_lane_of_a_vector(dtype, index_type):
    A, x = sp.csr_array(np.ones((3, 37), dtype)), np.ones(37, dtype)
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    kernel, limits = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=x), np.iinfo(index_type)
    assert "sc_outside_int" in kernel.source or "x2" in kernel.source  # two lanes take a branch each
    for place, bad in itertools.product(range(A.nnz), (37, -1, limits.min, limits.max, limits.max // 2 + 1)):
        good, A.indices[place] = A.indices[place], bad
        with pytest.raises(sparsec.OperandError, match=rf"indices\[{place}\]"):
            kernel(A=A, x=x)
        A.indices[place] = good
    assert kernel(A=A, x=x).tolist() == [37] * 3
