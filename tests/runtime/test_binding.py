"""What `bind` works out once: narrow indices, sliced rows, and the patterns of results."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.ir.abi import hint_parameters
from sparsec.runtime.kernel import state_of
from support.examples import dense, first, large, used_by

SPMV = "y[i] = A[i,j] * x[j]"


def matrix(rows, columns, density, seed=0):
    return sp.random_array((rows, columns), density=density, format="csr", rng=seed)


@pytest.mark.parametrize(("columns", "width"), [(2**16, "uint16_t"), (2**16 + 1, "int32_t")])
def test_indices_are_as_narrow_as_their_extent_allows(columns, width):
    A = sp.csr_array(([2.0, 3.0], np.array([0, columns - 1], np.int64), np.array([0, 1, 2], np.int64)))
    kernel = sparsec.compile("B[i,j] = A[i,j] * x[j]").bind(A=A)
    B = kernel(x=np.arange(columns) + 1.0)
    assert f"const {width} *restrict A_crd1" in kernel.source
    assert (B.indices.dtype, B.indices.tolist(), B.data.tolist()) == (
        np.int64,
        [0, columns - 1],
        [2, 3 * columns],
    )


@pytest.mark.parametrize(
    "program",
    [
        SPMV,
        "y[j] = A[i,j] * x[i]",
        "y[i] = relu(sum(j, A[i,j] * x[j]) - x[i])",
        "y[i] = min(j, A[i,j] + x[j] where stored(A[i,j]))",
        "y[i] = max(j, -A[i,j] * x[j])",
        "y[i] = A[i,j] * A[j,k] * x[k]",
        "y[i] = sum(j, A[i,j] * x[j] where A[i,j] > 0.5) / x[i]",
        "X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]",
    ],
)
def test_sliced_rows_give_the_plain_result(program):
    A, x = sp.vstack([matrix(1000, 1003, 0.005), sp.csr_array((3, 1003))], "csr"), np.linspace(1, 2, 1003)
    x[0] = np.nan  # the column that padding points to
    sizes = {"t": 2} if "t+1" in program else None
    kernel = sparsec.compile(program, A=A, x=x, sizes=sizes).bind(A=A)
    assert "slice_rows" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(x=x), sparsec.evaluate(program, A=A, x=x, sizes=sizes, schedule=""))
    assert (
        sparsec.compile(program, A=A, x=x, sizes=sizes, schedule=kernel.schedule).bind(A=A).source
        == kernel.source
    )


@pytest.mark.parametrize("height", [1, 2, 8])
@pytest.mark.parametrize(
    "lengths", [[3] * 8, [0, 5, 5, 5, 1, 2, 9, 4, 4], [0] * 9], ids=["whole", "ragged", "empty"]
)
def test_padding_takes_no_part_in_a_slice(lengths, height):
    A = sp.csr_array(np.arange(1.0, 11) * (np.arange(10) >= 10 - np.array(lengths)[:, None]))
    x = np.array([np.inf, *range(1, 10)])
    steps = "; ".join(f"vectorize({block}.i_place_inner)" for block in ("y_sliced", "y_ragged", "y"))
    kernel = sparsec.compile(SPMV, A=A, x=x, schedule=f"slice_rows(y, {height}); {steps}").bind(A=A)
    np.testing.assert_array_equal(kernel(x=x), A @ x)


@pytest.mark.parametrize("empty", [0, 1])
def test_a_chain_tracks_absence_only_if_a_row_is_empty(empty):
    A, x = (
        (matrix(1000, 1000, 0.005) + sp.eye_array(1000, k=1) + sp.eye_array(1000, k=-999)).tolil(),
        np.ones(1000),
    )
    A[1 : 1 + empty], A[0, 1] = 0, np.inf
    program, A = "y[i] = A[i,j] * A[j,k] * A[k,l] * x[l]", A.tocsr()
    kernel = sparsec.compile(program).bind(A=A)
    assert ("with presence" in kernel.explain()) == bool(empty)
    np.testing.assert_allclose(kernel(x=x), ((A @ A) @ A) @ x)


@pytest.mark.parametrize(
    "program",
    first(
        2,
        [
            "y[i] = A[i,j] * x[j] * x[i]",
            "y[i,k] = A[i,j] * X[j,k]",
            "y[j] = max(i, A[j,i] + x[i] where stored(A[j,i]))",
            "y[i] = A[i,j] * A[j,k] * x[k]",
            "y[i] = sum(j, A[i,j] * x[j] where A[i,j] > 0.5) / x[i]",
        ],
    ),
)
def test_a_hub_is_not_padded_into_its_neighbours(program):
    A = sp.vstack([large(1500, 3000, 4000), np.ones((2, 3000)), large(1498, 3000, 4000)], "csr")
    operands = used_by(program, {"x": np.linspace(1, 2, 3000), "X": dense(3000, 1)})
    kernel = sparsec.compile(program, A=A, **operands).bind(A=A)
    assert re.search(r"slice_rows\(\w+, \d+, longest=\d+\)", str(kernel.schedule))
    np.testing.assert_allclose(kernel(**operands), sparsec.evaluate(program, A=A, **operands, schedule=""))


@pytest.mark.parametrize(("width", "dtype"), [(4, "float32"), (8, "float32"), (4, "float64")])
def test_uneven_rows_are_sliced_for_dense_rows_of_half_a_vector(width, dtype):
    A = sp.vstack([large(1500, 3000, 4000), np.ones((2, 3000)), large(1498, 3000, 4000)], "csr", dtype)
    X = dense(3000, width, dtype=dtype)
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X).bind(A=A)
    is_narrow = 2 * width <= state_of(kernel).variant().target.lanes(dtype)
    assert ("slice_rows" in str(kernel.schedule)) == is_narrow
    sliced = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, schedule="slice_rows(Y, 4, longest=64)").bind(
        A=A
    )
    for own in (kernel, sliced):
        np.testing.assert_array_equal(own(X=X), A @ X)


def test_a_tall_matrix_keeps_scattering_into_a_short_vector():
    kernel = sparsec.compile("y[j] = A[i,j] * x[i]").bind(A=large(200_000, 500, 600_000))
    assert not re.search("slice_rows|convert", str(kernel.schedule))


def test_a_few_long_rows_stay_as_they_are():
    assert "slice_rows" not in str(sparsec.compile(SPMV).bind(A=matrix(10, 3000, 0.5)).schedule)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5, 4)])
@pytest.mark.parametrize("step", ["slice_rows(y, 2)", "slice_rows(y, 2, longest=1)"])
def test_an_operand_that_is_not_bound_is_sliced_in_each_call(shape, step):
    A, x = matrix(*shape, 0.5), np.arange(shape[1]) + 1.0
    np.testing.assert_allclose(sparsec.evaluate(SPMV, A=A, x=x, schedule=step), A @ x)


def test_slicing_is_refused_where_rows_are_not_reduced():
    with pytest.raises(sparsec.ScheduleError, match="reduces along the rows"):
        sparsec.compile("B[i,j] = 2 * A[i,j]", formats={"A": "csr"}, schedule="slice_rows(B)")


def assembles(kernel):
    """Whether the next call with the operands of the last would work a pattern out."""
    return any(
        o.is_assembled
        for call in state_of(kernel).dispatcher.calls.values()
        for o in call.launch.artifact.outputs
    )


@pytest.mark.parametrize(
    ("program", "layout"),
    [
        ("C[i,k] = A[i,j] * B[j,k]", "csr"),
        ("C[i,k] = A[i,j] * B[k,j]", "csr"),
        ("C[j,k] = A[i,j] * B[i,k]", "coo"),
    ],
)
def test_a_pattern_that_cannot_change_is_computed_once(program, layout):
    A, B = matrix(300, 300, 0.05), matrix(300, 300, 0.05, seed=1)
    kernel = sparsec.compile(program, formats={"C": layout}).bind(A=sparsec.pattern(A), B=B)
    C = kernel(A=A.data)
    A.data = -A.data + 2
    expected = sparsec.evaluate(program, A=A, B=B).toarray()
    fresh = kernel(A=A.data)
    assert kernel(A=A.data, out=C) is C
    assert not assembles(kernel)
    np.testing.assert_allclose(C.toarray(), expected)
    np.testing.assert_allclose(fresh.toarray(), expected)


@pytest.mark.parametrize(
    ("program", "layout", "reference"),
    [
        ("C[i,j] = A[i,j] + B[j,i]", "csr", lambda a, b: a + b.T),
        ("C[j,i] = A[i,j] * B[i,j]", "csr", lambda a, b: (a * b).T),
        ("C[i,k] = A[i,j] * B[j,k]", "bsr(2,3)", lambda a, b: a @ b),
    ],
)
def test_entries_that_need_no_sorting_need_no_second_kernel(program, layout, reference):
    A, B = matrix(300, 300, 0.05), matrix(300, 300, 0.05, seed=1)
    kernel = sparsec.compile(program, formats={"C": layout}).bind(A=sparsec.pattern(A), B=B)
    C = kernel(A=A.data)
    assert kernel(A=2 * A.data, out=C) is C
    assert assembles(kernel)
    np.testing.assert_allclose(C.toarray(), reference(2 * A, B).toarray())


def test_elements_are_added_into_the_pattern_of_the_first_assembly():
    dofs = np.random.default_rng(0).integers(0, 500, (4000, 3))
    program, shapes = "K[d[e,a], d[e,b]] = E[e,a,b]", {"K": (500, 500)}
    kernel = sparsec.compile(program, formats={"K": "csr"}, shapes=shapes).bind(d=dofs)
    # A dense value keeps only its nonzeros in a sparse format, but a scatter stores all that it writes.
    K, E = kernel(E=np.zeros((4000, 3, 3))), np.random.default_rng(1).random((4000, 3, 3))
    kernel(E=E, out=K)
    assert not assembles(kernel)
    np.testing.assert_allclose(K.toarray(), sparsec.evaluate(program, d=dofs, E=E, shapes=shapes))


def test_a_refill_checks_the_subscripts_that_can_have_changed():
    r, c, v = np.array([0, 2, 2]), np.array([1, 0, 0]), np.arange(1.0, 5)
    program, options = "K[r[e], c[e]] = v[g[e]]", {"formats": {"K": "csr"}, "shapes": {"K": (3, 2)}}
    kernel = sparsec.compile(program, **options).bind(r=r, c=c)
    for g in ([0, 1, 2], [3, 3, 1]):
        np.testing.assert_array_equal(kernel(v=v, g=np.array(g)).data, [v[g[0]], v[g[1:]].sum()])
    assert not assembles(kernel)
    with pytest.raises(sparsec.Error, match="g"):
        kernel(v=v, g=np.array([0, 4, 1]))


def test_a_bound_subscript_out_of_range_is_refused_in_every_call():
    r, c, g = np.array([0, 2]), np.array([1, 0]), np.array([0, 3])
    program, options = "K[r[e], c[e]] = v[g[e]]", {"formats": {"K": "csr"}, "shapes": {"K": (3, 2)}}
    kernel = sparsec.compile(program, **options).bind(r=r, c=c, g=g)
    for _ in range(3):
        assert kernel(v=np.ones(4)).sum() == 2
        with pytest.raises(sparsec.Error, match="g"):
            kernel(v=np.ones(3))


@pytest.mark.parametrize("layout", ["csr", "coo", "dcsc"])
def test_refills_are_right_with_hints_that_are_lost_or_run_out(layout, monkeypatch):
    monkeypatch.setattr("sparsec.runtime.refills._HINTS", 1)
    monkeypatch.setattr("sparsec.runtime.refills._MORE_HINTS", 0)
    dofs, x = np.random.default_rng(0).integers(0, 30, (500, 4)), np.random.default_rng(1).random((500, 4))
    program, options = "K[d[e,a], d[e,b]] = x[e,a] * x[e,b]", {"shapes": {"K": (30, 30)}}
    kernel = sparsec.compile(program, formats={"K": layout}, **options).bind(d=dofs)
    assert "later ones refill" in kernel.explain()
    for scale in range(1, 6):
        K = kernel(x=scale * x)
        np.testing.assert_allclose(K.toarray(), sparsec.evaluate(program, d=dofs, x=scale * x, **options))
        if scale == 3:
            (call,) = state_of(kernel).dispatcher.calls.values()
            hints = call.launch.constants[hint_parameters("K")[0]]
            assert hints.any()
            hints[::3] = 0  # as if a call on another thread had not come so far
    assert not assembles(kernel)


def test_a_refill_whose_order_follows_the_threads_recalls_nothing():
    A, X = matrix(40, 40, 0.2), np.random.default_rng(0).random((40, 600))
    options = {
        "formats": {"D": "csr"},
        "schedule": 'split(k, ko, ki, parts="threads"); reorder(ko, i, j, ki)',
    }
    kernel = sparsec.compile("D[j,k] = A[i,j] * X[i,k]", A=A, X=X, **options).bind(A=A)
    for threads in (1, 1, 2, 3):
        np.testing.assert_allclose(kernel(X=X, threads=threads).toarray(), A.T @ X)


def test_two_readers_do_not_convert_a_bound_operand_back_and_forth():
    A, x = (matrix(2000, 2100, 0.008) * 9).astype("int32"), np.ones(2100, "int32")
    program = "t[i] = A[i,j] * x[j]; y[j] = A[i,j] * t[i] + x[j]"
    kernel = sparsec.compile(program, A=A, x=x).bind(A=A)
    assert "convert" not in str(kernel.schedule)
    again = sparsec.compile(program, A=A, x=x, schedule=kernel.schedule).bind(A=A)
    assert again.source == kernel.source
    np.testing.assert_array_equal(again(x=x), A.T @ (A @ x) + x)


def test_a_pattern_that_values_decide_is_computed_each_time():
    A = matrix(20, 20, 0.5)
    kernel = sparsec.compile("C[i,j] = A[i,j] where A[i,j] > t").bind(A=A)
    assert "refill" not in kernel.explain()
    assert [kernel(t=t).nnz for t in (0.9, 0.1, 0.5)] == [(A.data > t).sum() for t in (0.9, 0.1, 0.5)]


def test_editing_a_result_does_not_reach_the_next():
    A = matrix(20, 20, 0.2)
    kernel = sparsec.compile("C[i,k] = A[i,j] * A[j,k]").bind(A=sparsec.pattern(A))
    for _ in range(2):
        edited = kernel(A=A.data)
        edited.indices[:] = 10**6
    np.testing.assert_allclose(kernel(A=A.data).toarray(), (A @ A).toarray())
    with pytest.raises(sparsec.OperandError, match="pattern"):
        kernel(A=A.data, out=edited)


@pytest.mark.parametrize(
    "steps",
    [
        "cache_read(U[i,k], S.i); vectorize(U_local.k)",
        "vectorize(U_copy.k); prefetch(U_copy, S.i)",
        "split(U_copy.k, p, q, 4); unroll(q); split(S.k, ko, ki, 2); unroll(ki)",
        "compute_root(U_copy)",
        'convert(A, "csc"); convert(A_copy, "csr"); split(A_copy_copy.j, p, q, 2)',
    ],
)
def test_a_schedule_that_converts_an_operand_serves_before_and_after_binding_it(steps):
    A, U, V = matrix(9, 7, 0.5), np.arange(72.0).reshape(8, 9).T, np.arange(56.0).reshape(7, 8)
    schedule = f'convert(U, "dense"); {steps}'
    kernel = sparsec.compile("S[i,j] = A[i,j] * U[i,k] * V[j,k]", A=A, U=U, V=V, schedule=schedule)
    for S in (kernel(A=A, U=U, V=V), kernel.bind(A=A, U=U)(V=V)):
        np.testing.assert_allclose(S.toarray(), A.toarray() * (U @ V.T))


def test_so_does_one_that_copies_a_converted_operand_again():
    A = matrix(8, 8, 0.5).tobsr((1, 2))
    schedule = """convert(A, "csr"); convert(A_copy[j,i], "csc"); parallel(A_copy_copy.j)
                  reorder(A_copy.i_outer, A_copy.i_inner, A_copy.j_outer, A_copy.j_inner)"""
    kernel = sparsec.compile("C[i,j] = A[i,j] + A[j,i]", A=A, schedule=schedule)
    for C in (kernel(A=A), kernel.bind(A=A)()):
        np.testing.assert_allclose(C.toarray(), (A + A.T).toarray())


def test_the_duplicates_of_a_large_pattern_are_summed_as_accurately_as_any():
    count = 2**21
    A = sp.coo_array((np.full(count, 0.1, np.float32), (np.arange(count) % 2, np.zeros(count, int))))
    kernel = sparsec.compile("y[i] = A[i,j]").bind(A=sparsec.pattern(A))
    np.testing.assert_allclose(kernel(A=A.data), [0.1 * count / 2] * 2, rtol=1e-6)


def test_a_large_result_gets_the_narrowed_coordinates_back():
    B, z = large(40, 65_000, 150_001), dense(65_000)
    result = sparsec.compile("S[i,j] = A[i,j] * z[j]").bind(A=B)(z=z, threads=2)
    assert result.indices.dtype == np.int32
    np.testing.assert_array_equal(result.indices, B.indices)


@pytest.mark.parametrize("program", ["R[i,j] = 2 * A[i,j]", "R[i,k] = A[i,j] * A[j,k]", "R[j,i] = A[i,j]"])
def test_a_large_out_is_refilled_only_if_it_has_the_whole_pattern(program):
    A = large(30_000, 30_000, 90_000)
    plain = sparsec.compile(program, A=A)
    kernel = plain.bind(A=sparsec.pattern(A))
    out, expected = kernel(A=A.data), plain(A=3 * A)
    assert kernel(A=3 * A.data, out=out) is out
    np.testing.assert_array_equal(out.data, expected.data)
    out.indices[-1] ^= 1
    with pytest.raises(sparsec.OperandError, match="the result's pattern"):
        kernel(A=A.data, out=out)
    np.testing.assert_array_equal(out.data, expected.data)


def test_values_may_be_refilled_from_themselves():
    A = large(300, 300, 9000)
    kernel = sparsec.compile("R[i,j] = A[i,j] / sum(k, A[k,j] ** 2)", A=A)
    out = kernel.bind(A=sparsec.pattern(A))(A=(out := A.copy()).data, out=out)
    np.testing.assert_allclose(out.data, kernel(A=A).data)


@pytest.mark.parametrize(
    ("program", "layout"),
    [
        ("y[i] = A[i,j] * x[j] where q[i]", "csr"),
        ("y[j] = A[i,j] * x[i] where q[i]", "csr"),
        ("y[i] = A[i,j] * x[j] where x[j] > 3", "csc"),
        ("y[j] = A[i + 100,j] * w[i]", "csr"),
        ("y[j] = A[10*i,j] * w[i]", "csr"),
        ("y[i] = A[i,j + 100] * w[j]", "csc"),
    ],
)
@pytest.mark.parametrize("entries", [9000, 90_000])
def test_a_matrix_whose_rows_are_passed_over_stays_in_them(program, layout, entries):
    A = large(3000, 3000, entries).asformat(layout)
    given = used_by(program, {"x": dense(3000), "w": dense(300), "q": np.arange(3000) % 50 == 0})
    plain = sparsec.compile(program, given, A=A)
    kernel = plain.bind(A=A)
    assert not re.search("slice_rows|convert", str(kernel.schedule))
    np.testing.assert_array_equal(kernel(given), plain(given, A=A))


def test_a_test_of_short_rows_leaves_a_matrix_its_diagonals():
    A = sp.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(9000, 9000), format="csr")
    x, q = dense(9000), np.arange(9000) % 3 == 0
    kernel = sparsec.compile("y[i] = A[i,j] * x[j] where q[i]", A=A, x=x, q=q).bind(A=A)
    assert "by_diagonals" in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(x=x, q=q), (A @ x) * q)


def test_a_sum_by_group_keeps_to_the_rows_of_its_result():
    A, g = large(600, 1024, 200_000), np.arange(600) % 20
    options = {"shapes": {"R": (20, 1024)}, "formats": {"R": "dense"}}
    kernel = sparsec.compile("R[g[i],j] = A[i,j]", A=A, g=g, **options).bind(A=A)
    assert "convert" not in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(g=g), A.toarray().reshape(30, 20, 1024).sum(0))


@pytest.mark.parametrize("shape", [(9000, 9000), (9000, 7000), (7000, 9000)])
def test_a_matrix_that_came_in_diagonals_keeps_them_for_a_few_vectors(shape):
    A, X = sp.dia_array((dense(4, shape[1]), [70, -1, 0, -300]), shape), dense(2, shape[0])
    kernel = sparsec.compile("R[k,j] = X[k,i] * A[i,j]", A=A, X=X).bind(A=A)
    expected = X @ A
    A.data[:] = 0
    assert "by_diagonals" in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(X=X), expected)


def test_a_few_long_rows_are_not_made_one_row_of_blocks():
    A, X = sp.csr_array(dense(8000, 8)), dense(8000, 64)
    kernel = sparsec.compile("R[j,k] = A[i,j] * X[i,k]", A=A, X=X).bind(A=A)
    assert "//" not in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(X=X), A.T @ X)


def test_no_out_is_written_if_one_lacks_its_pattern():
    A, B, x = large(300, 300, 900), large(300, 300, 900, seed=1), dense(300)
    program = "P[i,j] = A[i,j] * x[j]; y[i] = A[i,j] * x[j]; Q[i,j] = B[i,j] * x[i]"
    kernel = sparsec.compile(program, A=A, B=B, x=x, outputs=["P", "y", "Q"]).bind(A=A, B=B)
    P, y = A.copy(), np.zeros(300)
    with pytest.raises(sparsec.OperandError, match="the result's pattern"):
        kernel(x=x, out=(P, y, A.copy()))
    assert np.array_equal(P.data, A.data) and not y.any()


def test_a_bound_operand_that_is_called_out_does_not_become_the_option():
    ones, again = np.ones(3), np.full(3, 5.0)
    kernel = sparsec.compile("y[i] = out[i] * x[i]", out=ones, x=ones).bind(out=ones)
    with pytest.raises(sparsec.OperandError, match="out is bound already"):
        kernel(x=ones, out=again)
    assert again.tolist() == [5, 5, 5]
