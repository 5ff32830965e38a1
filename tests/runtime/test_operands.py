"""What goes in: no copies, untidy input, and corrupt index arrays."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.checks import check_unchanged, snapshot
from support.examples import assert_equal, csr, dense, first, holey, large

SPMV = "y[i] = A[i,j] * x[j]"


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "kind",
    [
        sp.csr_array,
        sp.csc_array,
        sp.coo_array,
        lambda a: sp.bsr_array(a, blocksize=(2, 2)),
        np.asarray,
        np.transpose,
    ],
    ids=["csr", "csc", "coo", "bsr", "dense", "transposed"],
)
def test_ordinary_operands_are_not_copied(kind):
    A, x = kind(dense(500, 500)), dense(500)
    if sp.issparse(A):
        A.sum_duplicates()
    kernel = sparsec.compile(SPMV, A=A, x=x)
    assert "copied" not in kernel.explain()
    assert peak_bytes(lambda: kernel(A=A, x=x)) < 100_000
    assert_equal(kernel(A=A, x=x), A @ x)


def untidy(format):
    """Unsorted, with duplicates that add up and that cancel, and a flag that says otherwise."""
    data, columns = np.array([1.0, -4, 2, 5, 3, -3, -1]), np.int32([2, 0, 2, 1, 3, 3, 0])
    A = sp.csr_array((data, columns, np.int32([0, 0, 3, 7, 7])), shape=(4, 4))
    if format == "coo":
        A = sp.coo_array(
            (data[::-1].copy(), (np.int32([2, 2, 2, 2, 1, 1, 1]), columns[::-1].copy())), shape=(4, 4)
        )
    A.has_canonical_format = True
    return A


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        2,
        [
            ("y[i] = A[i,j] * A[i,j]", lambda a: (a * a).sum(1)),
            ("y[j] = 2 * A[i,j]", lambda a: 2 * a.sum(0)),
            ("Y[i,j] = relu(A[i,j])", lambda a: np.maximum(a, 0)),
        ],
    ),
)
def test_untidy_input_gives_the_right_answer_and_is_left_alone(format, program, expected):
    operands = {"A": untidy(format)}
    before = snapshot(operands)
    assert_equal(sparsec.evaluate(program, operands), expected(untidy(format).toarray()))
    check_unchanged(operands, before)


def corrupted(A, field, position, value):
    (A.coords[field] if isinstance(field, int) else getattr(A, field))[position] = value
    return A


@pytest.mark.parametrize("program", first(1, [SPMV, "Y[i,j] = A[i,j] * x[j]"]))
@pytest.mark.parametrize(
    ("format", "field", "position", "value"),
    [
        ("csr", "indices", 3, 5),
        ("csr", "indices", 0, -1),
        ("csr", "indices", -1, 2**31 - 1),
        ("csr", "indptr", 0, 1),
        ("csr", "indptr", 2, -7),
        ("csr", "indptr", 3, 10**6),
        ("csr", "indptr", -1, 10**6),
        ("coo", 0, 2, 6),
        ("coo", 1, 2, -1),
    ],
)
def test_a_corrupt_index_is_reported_with_its_position(program, format, field, position, value):
    A = corrupted(csr(6, 5).asformat(format), field, position, value)
    with pytest.raises(sparsec.OperandError, match=rf"A is corrupt: .*\[\d+\] is {value}"):
        sparsec.evaluate(program, A=A, x=dense(5))
    with pytest.raises(sparsec.OperandError, match="corrupt"):
        sparsec.tensor(A)


def test_corruption_is_found_on_any_thread_and_after_a_good_call():
    A, x = large(20_000, 3000, 200_000), dense(3000)
    kernel = sparsec.compile(SPMV, A=A, x=x, threads=3)
    assert_equal(kernel(A=A, x=x), A @ x)
    with pytest.raises(sparsec.OperandError, match=r"indices\[190000\] is 3000"):
        kernel(A=corrupted(A, "indices", 190_000, 3000), x=x)


def test_a_failed_call_leaves_out_as_it_was():
    A, out = corrupted(csr(6, 5), "indices", -1, 5), np.full(6, 7.0)
    with pytest.raises(sparsec.OperandError, match="corrupt"):
        sparsec.evaluate(SPMV, A=A, x=dense(5), out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("field", ["data", "indices", "indptr"])
def test_a_truncated_array_is_reported(field):
    A = csr(6, 5)
    setattr(A, field, getattr(A, field)[:-1])
    with pytest.raises(sparsec.OperandError, match="A is corrupt"):
        sparsec.evaluate(SPMV, A=A, x=dense(5))


def test_one_kernel_takes_other_extents_widths_layouts_types_and_formats():
    kernel, a, x = sparsec.compile(SPMV, formats={"A": "csr"}), holey(6, 5), dense(5)
    wide = sp.csr_array(a)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    for A, vector in [
        (sp.csr_array(a), x.astype(">f8")),
        (sp.csr_array(a), x[::-1]),
        (sp.csr_array(a), np.broadcast_to(2.0, 5)),
        (wide, x),
        (sp.lil_matrix(a), x),
        (csr(3, 1), dense(1)),
        (csr(0, 5), x),
        (csr(4, 0), dense(0)),
        (csr(6, 5, dtype=np.int8), x * 1j),
    ]:
        assert_equal(kernel(A=A, x=vector), A.toarray() @ vector)


def test_a_repeated_call_notices_what_differs_from_the_last():
    A, x = sp.csr_array(np.arange(1.0, 13).reshape(3, 4)), np.arange(4.0)
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=x)
    for B, v in [(A.tocsc(), x), (A[:2], x), (A, x[::-1]), (A, x.astype("f4")), (A, list(x)), (2 * A, -x)]:
        assert kernel(A=A, x=x) is not kernel(A=A, x=x)
        np.testing.assert_array_equal(kernel(x=v, A=B), B @ v)
    for mistake in ({"A": A}, {"A": A, "z": x}, {"A": A, "x": x, "z": x}, {"A": A, "x": x[:3]}):
        kernel(A=A, x=x)
        with pytest.raises(sparsec.Error):
            kernel(**mistake)


def test_the_options_of_one_call_do_not_reach_the_next():
    kernel, x = sparsec.compile("y[d[i]] = x[i]", shapes={"y": 2}), np.ones(2)
    assert [len(kernel(d=np.arange(2), x=x, **options)) for options in ({}, {"shapes": {"y": 5}}, {})] == [
        2,
        5,
        2,
    ]


def test_a_list_of_matrices_may_mix_orders_types_and_spare_room():
    plain = sp.csr_array(np.array([[0, 2.0, 1], [0, 0, 0], [3, 0, 0]]))
    unsorted = sp.csr_array((np.array([1, 2, 4], np.int8), [2, 0, 2], [0, 0, 3, 3]), (3, 3))
    roomy, wide = plain.copy(), plain.copy()
    roomy.indices, roomy.data = np.r_[roomy.indices, -9], np.r_[roomy.data, 9]
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    matrices = [plain, unsorted, sp.csr_array((3, 3)), plain.tocsc(), roomy, wide, np.eye(3)]
    a = plain.toarray()
    expected = np.array([a, [[0, 0, 0], [2, 0, 5], [0, 0, 0]], 0 * a, a, a, a, np.eye(3)])
    result = sparsec.evaluate("R[r,i,j] = T[r,i,j] ** 2", T=matrices)
    assert result.nnz == np.count_nonzero(expected)
    np.testing.assert_array_equal(result.toarray(), expected**2)
    assert unsorted.indices.tolist() == [2, 0, 2]
