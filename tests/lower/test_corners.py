"""Combinations that the generators found wrong once."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, large

DENSE = np.array([[0.0, 2, 0, 1], [3, 0, 0, 0], [0, 0, 0, 0], [4, 5, 0, 6]])
A = sp.csr_array(DENSE)


def test_a_strided_read_passes_over_the_entries_between_its_steps():
    x = np.array([1.0, 2, 3, 4, 5, 0, 7, 8])
    np.testing.assert_array_equal(sparsec.evaluate("y[i] = 2 * x[3*i + 1]", x=sp.coo_array(x)), 2 * x[1::3])


def test_a_fused_loop_appends_across_rows():
    result = sparsec.evaluate(
        "C[i,j] = A[i,j] + B[i,j]", A=A, B=sp.csr_array(DENSE.T), schedule="fuse(i, j, ij); parallel(ij)"
    )
    np.testing.assert_array_equal(result.toarray(), DENSE + DENSE.T)


def test_an_inner_reduction_over_no_point_is_not_absent():
    result = sparsec.evaluate("y[i] = max(k, min(l, x[i] * B[k,l]))", x=np.ones(2), B=sp.csr_array((3, 0)))
    np.testing.assert_array_equal(result, [np.inf, np.inf])


def test_a_sum_of_matrices_without_rows_has_positions():
    empty = sp.csr_array((0, 0))
    assert sparsec.evaluate("C[i,j] = A[i,j] + B[i,j]", A=empty, B=empty).indptr.tolist() == [0]


def test_a_temporary_on_the_rows_of_a_coordinate_list_is_found_again():
    result = sparsec.evaluate("Y[j] = A[j,k] * x[k] + D[0,j]", A=A.tocoo(), x=np.ones(4), D=A.tobsr((2, 1)))
    np.testing.assert_array_equal(result, DENSE.sum(1) + DENSE[0])


def test_an_init_stays_inside_the_window_of_a_fused_half():
    schedule = "rfactor(j_inner, axis=0); fuse(y_rf.j_outer, y_rf.i_inner, f)"
    result = sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A.tobsr((2, 2)), x=np.arange(4.0), schedule=schedule)
    np.testing.assert_array_equal(result, DENSE @ np.arange(4.0))


def test_a_scattered_product_leaves_absent_entries_absent():
    result = sparsec.evaluate("A[3 - i,j] *= X[i,j]", A=A, X=np.full((4, 4), np.inf))
    np.testing.assert_array_equal(result, np.where(DENSE, np.inf, 0))


def test_a_condition_on_an_index_narrows_its_loop():
    wide = sp.csr_array(([1.0, 4.0], [2**32, 7], [0, 1, 2]), (2, 2**33))
    assert sparsec.evaluate("y = argmax(j, sum(i, A[i,j]))", A=wide) == 7
    shifted = sparsec.evaluate("C[i,j] = A[i,j] + (2 where i == j)", A=wide, formats={"C": "csr"})
    assert shifted.indices.tolist() == [0, 2**32, 1, 7]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid"])
def test_vector_functions_agree_with_numpy_over_their_whole_range(name, dtype):
    info = np.finfo(dtype)
    special = [0, -0.0, np.inf, -np.inf, np.nan, info.tiny / 8, info.max, -info.max, 1 + info.eps]
    reach = 1.05 * np.log(info.max)
    small, turns = np.geomspace(1e-30, 2, 999), np.rint(np.geomspace(1, 1e7, 999)) * np.pi / 2
    x = np.r_[special, -1, np.linspace(-reach, reach, 2001), small, -small, turns].astype(dtype)
    with np.errstate(all="ignore"):
        expected = 1 / (1 + np.exp(-x)) if name == "sigmoid" else getattr(np, name)(x)
    result = sparsec.evaluate(f"y[i] = {name}(x[i])", x=x, schedule="vectorize(i)")
    np.testing.assert_allclose(result, expected, rtol=8 * info.eps, atol=info.tiny)
    assert np.array_equal(np.signbit(result[:2]), np.signbit(expected[:2]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_powers_agree_with_numpy_and_are_exact_where_they_can_be(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    special = [0, -0.0, np.inf, -np.inf, np.nan, info.tiny / 8, info.max, 1, -1, -2, 0.5, 3, 1 + info.eps]
    x = np.r_[np.repeat(special, len(special)), np.exp(rng.uniform(-80, 80, 3000)), rng.uniform(0, 3, 3000)]
    p = np.r_[np.tile(special, len(special)), rng.uniform(-10, 10, 3000), rng.uniform(-90, 90, 3000)]
    x, p = x.astype(dtype), p.astype(dtype)
    power = sparsec.compile("y[i] = x[i] ** p[i]", x=x, p=p, schedule="vectorize(i)")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power(x=x, p=p), x**p, rtol=4 * info.eps, atol=info.tiny)
    roots = np.arange(1, 6170, dtype=dtype) % 250
    for base, exponent, expected in [(roots**2, 0.5, roots), (roots**2, 1.5, roots**3), (roots, 3, roots**3)]:
        assert np.array_equal(power(x=base, p=np.full_like(base, exponent)), expected)


@pytest.mark.shipped_flags
def test_a_literal_power_of_a_half_does_not_depend_on_the_length():
    short, long = (sparsec.evaluate("y[i] = x[i] ** 0.5", x=np.tile([-np.inf, 4], n)) for n in (1, 40))
    np.testing.assert_array_equal(long, np.tile(short, 40))


@pytest.mark.shipped_flags
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_exponent_for_all_gives_what_pow_does_in_vectors_and_after_them(dtype):
    info = np.finfo(dtype)
    x = np.tile([0, -0.0, np.inf, -np.inf, np.nan, info.tiny, info.max, -2, 0.1, 9, 1e-3], 9).astype(dtype)
    exponents = [-1, -0.5, 0, 0.5, 1, 2, 3, 4, 1.5]
    passed = sparsec.compile("y[i] = x[i] ** p", x=x, p=1.5, schedule="vectorize(i)")
    written = "; ".join(f"y{n}[i] = x[i] ** {p}" for n, p in enumerate(exponents))
    literal = sparsec.evaluate(written, x=x, outputs=[f"y{n}" for n in range(len(exponents))])
    for p, result in zip(exponents, literal, strict=True):
        with np.errstate(all="ignore"):
            expected = x ** np.full_like(x, p)  # for a single exponent, NumPy's root of -inf is NaN
        for got in (result, passed(x=x, p=float(p))):
            np.testing.assert_allclose(got, expected, rtol=4 * info.eps, atol=info.tiny)
            assert np.array_equal(np.signbit(got[:2]), np.signbit(expected[:2]))


def test_a_small_whole_power_needs_no_table():
    counts = large(300, 300, 20_000)
    kernel = sparsec.compile("y[j] = sum(i, A[i,j] ** 3)", A=counts)
    assert "precompute" not in str(kernel.schedule)
    assert_equal(kernel(A=counts), counts.power(3).sum(0))


@pytest.mark.parametrize("layout", ["dense", "csr", "ell", "dia", "bsr(3,3)"])
def test_a_tensor_survives_pickling(layout):
    tensor = sparsec.tensor(A, layout)
    restored = pickle.loads(pickle.dumps(tensor))
    assert (restored.format, restored.nnz) == (tensor.format, tensor.nnz)
    np.testing.assert_array_equal(restored.toarray(), DENSE)


def test_an_inner_reduction_sees_the_value_that_absent_entries_give():
    result = sparsec.evaluate("y[i] = 2 * min(j, exp(A[i,j])) + sum(k, exp(A[i,k]))", A=A)
    np.testing.assert_allclose(result, 2 * np.exp(DENSE).min(1) + np.exp(DENSE).sum(1))


def test_einsum_takes_its_operands_in_the_order_of_its_subscripts():
    x = np.arange(4.0)
    assert sparsec.einsum("l,,ll,l->", x, 3.0, A, x) == np.einsum("l,,ll,l->", x, 3.0, DENSE, x)


@pytest.mark.parametrize("convert", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_permuting_a_large_matrix_costs_its_entries(convert):
    n = 300_000
    large, p = sp.eye_array(n, k=1, format="csr") * 2, np.random.default_rng(0).permutation(n)
    result = sparsec.evaluate("C[i,j] = A[p[i],p[j]]", A=convert(large), p=p)
    assert (result != large[p][:, p]).nnz == 0


def test_a_gather_of_columns_names_the_tensor_that_it_overruns():
    with pytest.raises(sparsec.OperandError, match=r"subscript of A: .* p\[1\] is 4"):
        sparsec.evaluate("C[i,j] = A[i,p[j]]", A=A, p=np.array([0, 4]))


def test_a_sparse_term_in_a_dense_factor_costs_its_entries():
    n = 300_000
    large, x = sp.eye_array(n, k=1, format="csr"), np.arange(n) % 3.0
    kernel = sparsec.compile("y[i] = (A[i,j] - z[i]) * x[j]", A=large, z=x, x=x)
    assert "expand(y)" in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(A=large, z=x, x=x), large @ x - x * x.sum())


def test_distribute_needs_a_sum_among_the_factors():
    with pytest.raises(sparsec.ScheduleError, match="one of whose factors is a sum"):
        sparsec.compile("y[i] = A[i,j] * x[j]", schedule="distribute(y)")


def test_a_sum_over_stored_has_one_reading():
    np.testing.assert_array_equal(sparsec.evaluate("y[i] = stored(A[i,j])", A=A), DENSE.any(1))


def test_nested_reductions_count_their_own_points():
    T = -np.stack([DENSE + 1, DENSE, DENSE * (np.arange(4) < 2)]) * (np.arange(4)[:, None] != 2)
    tensor = sp.coo_array(T)
    for program, expected in {
        "y[i] = max(k, min(l, T[l,i,k]))": T.min(0).max(1),
        "y[i] = max(k, sum(l, T[l,i,k]))": T.sum(0).max(1),
        "y[i] = 2 * prod(k, sum(l, T[l,i,k]))": 2 * T.sum(0).prod(1),
        "y[i] = argmax(k, sum(l, int64(T[l,i,k])))": T.sum(0).argmax(1),
        "y[i] = sum(k, exp(sum(l, T[l,i,k])))": np.exp(T.sum(0)).sum(1),
    }.items():
        np.testing.assert_allclose(sparsec.evaluate(program, T=tensor), expected, err_msg=program)
    result = sparsec.evaluate("Y[i,k] = log(1 - sum(l, T[l,i,k]))", T=tensor)
    assert result.nnz == np.count_nonzero(T.sum(0))
    np.testing.assert_allclose(result.toarray(), np.log(1 - T.sum(0)))


@pytest.mark.parametrize("format", ["uqd", "ucd:2,0,1", "ucs", "uqs"])
def test_levels_beneath_coordinate_lists(format):
    a = np.arange(64.0).reshape(4, 4, 4) % 5
    np.testing.assert_array_equal(sparsec.tensor(a, format).toarray(), a)
    total = sparsec.evaluate("Y[i,j,k] = A[i,j,k] + B[i,j,k]", A=a, B=a, formats={"A": format, "Y": format})
    np.testing.assert_array_equal(total.toarray(), 2 * a)
    np.testing.assert_array_equal(sparsec.einsum("ijk,ijk->j", total, a), 2 * (a * a).sum((0, 2)))


def test_a_parallel_inner_loop_assembles_each_row_once():
    A = sp.random_array((40, 3000), density=0.9, format="csr", rng=0)
    B = sp.random_array((40, 3000), density=0.9, format="csr", rng=1)
    schedule = 'split(j, jo, ji, 500, by="coordinate"); parallel(jo)'
    total = sparsec.evaluate("C[i,j] = A[i,j] + B[i,j]", A=A, B=B, schedule=schedule, threads=2)
    assert total.has_canonical_format
    np.testing.assert_array_equal(total.toarray(), (A + B).toarray())


@pytest.mark.parametrize("kind", ["csr", "coo"])
def test_a_maximum_over_neighbours_takes_duplicates_as_they_come(kind):
    messy = sp.csr_array(([1.0, -1, 5, 2], [2, 2, 0, 1], [0, 3, 3, 4]), shape=(3, 3))
    messy = messy if kind == "csr" else sp.coo_array((messy.data, ([0, 0, 0, 2], messy.indices)), (3, 3))
    X = np.array([[1.0, -9], [2, -8], [3, -10]])
    Y = sparsec.evaluate("Y[i,k] = max(j, X[j,k] where stored(A[i,j]))", A=messy, X=X)
    np.testing.assert_array_equal(Y, [[3, -9], [-np.inf, -np.inf], [2, -8]])


def test_fusing_all_levels_of_a_coordinate_list_runs_over_its_entries():
    T = sp.coo_array(([1.0, 2, 4], ([0, 0, 5], [7, 7, 1], [3, 10**6, 3])), shape=(6, 10**7, 10**7))
    y = sparsec.evaluate("y[i] = T[i,j,k]", T=T, schedule="fuse(i, j, ij); fuse(ij, k, e)")
    np.testing.assert_array_equal(y, [3, 0, 0, 0, 0, 4])


def test_values_for_an_unsorted_pattern_keep_the_sign_of_zero():
    Z = sp.csr_array((np.array([-0.0, 1]), [1, 0], [0, 2]), shape=(1, 2))
    kernel = sparsec.compile("B[i,j] = 1 / A[i,j] where stored(A[i,j])").bind(A=sparsec.pattern(Z))
    assert kernel(A=Z.data).data.tolist() == kernel(A=sparsec.tensor(Z.data)).data.tolist() == [1, -np.inf]


def test_a_complex_product_recovers_no_infinity_from_nan():
    z, w = np.array([complex(np.inf, np.nan), 1 + 2j]), np.array([1 + 0j, 3 - 1j])
    y = sparsec.evaluate("y[i] = z[i] * w[i]", z=z, w=w)
    np.testing.assert_array_equal([y.real, y.imag], [[np.nan, 5], [np.nan, 5]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a[i] * -i", lambda a, i: a * -i),
        ("a[i] + -(i + 5) * 1000000000", lambda a, i: a + -(i + 5) * 1000000000),
        ("a[i] * ~(i + 5)", lambda a, i: a * ~(i + 5)),
        ("a[i] * (-i if b[i] else 3) + abs(i - 9) * a[i]", lambda a, i: a * -i + abs(i - 9) * a),
    ],
)
def test_an_index_that_has_become_a_constant_is_still_64_bits_wide(text, expected):
    a, b = np.full(5, 2**30, np.int32), {"b": np.ones(5, bool)} if "b[" in text else {}
    assert sparsec.evaluate(f"y[i] = {text}", a=a, **b).tolist() == expected(a, np.arange(5)).tolist()


def test_the_modulus_of_a_complex_number_keeps_its_range():
    z = np.array([3 + 4j, 3e200 + 4e200j, 3e-200 - 4e-200j, 0, complex(np.inf, np.nan), complex(np.nan, 1)])
    np.testing.assert_allclose(sparsec.evaluate("y[i] = abs(z[i])", z=z), abs(z), rtol=1e-15)


BAND = np.arange(1.0, 37).reshape(6, 6) * (abs(np.subtract(*np.indices((6, 6)))) < 3)


@pytest.mark.parametrize("layout", ["csr", "coo", "csc"])
@pytest.mark.parametrize(
    ("program", "schedule", "expected"),
    [
        ("R[i,j] = A[i,j] * (1 + A[i+1,j+1])", None, BAND[:-1, :-1] * (1 + BAND[1:, 1:])),
        ("y[i] = sum(j, A[i,j] * sum(k, A[k,j+1]))", None, BAND[:, :-1] @ BAND.sum(0)[1:]),
        (
            "y = sum(i, j, A[i,j] * (1 + A[i,j+1]))",
            "split(j, a, b, 2)",
            (BAND[:, :-1] * (1 + BAND[:, 1:])).sum(),
        ),
        ("y = sum(i, j, A[i,j] * (1 + A[i+1,j]))", "split(i, a, b, 2)", (BAND[:-1] * (1 + BAND[1:])).sum()),
    ],
)
def test_a_window_leaves_out_the_entries_past_its_end(program, schedule, expected, layout):
    result = sparsec.evaluate(program, A=sp.coo_array(BAND).asformat(layout), schedule=schedule)
    if sp.issparse(result):
        result.tocsr().check_format()
        result = result.toarray()
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("step", ["slice_rows(y)", "bucket_rows(y, 2, 4)"])
def test_repacked_rows_take_no_window(step):
    with pytest.raises(sparsec.ScheduleError, match="whole"):
        sparsec.evaluate("y[i] = sum(j, A[i,j] * sum(k, A[i+2,k]))", A=sp.csr_array(BAND), schedule=step)


@pytest.mark.parametrize(
    "layout", ["bsr(1,3)", "(a, b) -> (a: dense, b // 3: compressed, b % 3: compressed)"]
)
def test_a_window_of_whole_blocks_ends_at_its_extent(layout):
    a = np.arange(1.0, 25).reshape(4, 6)
    y = sparsec.evaluate("y[i] = sum(j, A[i,j] * (A[i,j+3] + 1))", A=sparsec.tensor(a, layout))
    assert_equal(y, (a[:, :3] * (a[:, 3:] + 1)).sum(axis=1))


@pytest.mark.shipped_flags
@pytest.mark.parametrize(
    ("program", "reference"),
    [
        ("Y[i,k] = (A[i,j] + (i == j)) * X[j,k]", lambda a, X, m: (a + np.eye(len(a))) @ X),
        ("Y[i,k] = sum(j, A[i,j] * X[j,k] where m[i] | m[j])", lambda a, X, m: (a * (m | m[:, None])) @ X),
        ("Y[i,k] = any(j, X[j,k] > 2 where stored(A[i,j]))", lambda a, X, m: (a != 0) @ (X > 2)),
    ],
)
def test_a_dense_row_takes_vectors_under_any_test_of_its_entry(program, reference):
    A, X, m = csr(9, 9), dense(9, 37, dtype=np.int8), np.arange(9) % 3 == 0
    operands = {"A": A, "X": X} | ({"m": m} if "m[" in program else {})
    kernel = sparsec.compile(program, operands)
    assert "vectorize(Y.k" in str(kernel.schedule)
    assert_equal(kernel(operands), reference(A.toarray(), X, m))


def test_one_element_of_a_matrix():
    assert sparsec.evaluate("t = A[3,4]", A=2 * sp.eye_array(9, k=1, format="csr")) == 2


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
def test_one_element_is_replaced(kind):
    assert_equal(sparsec.evaluate("A[0,1] := 7", A=kind(np.eye(2))), np.array([[1.0, 7], [0, 1]]))


@pytest.mark.parametrize("count", [2, 4, 8])
def test_threads_fill_a_temporary_that_is_just_one_vector(count):
    program = "t[c] = sum(j, C[c,j] ** 2); R[i,c] = t[c] + x[i]"
    C, x = dense(count, 40_000), dense(50)
    kernel = sparsec.compile(program, C=C, x=x, schedule="parallel(t.c); vectorize(R.c)")
    np.testing.assert_allclose(kernel(C=C, x=x), (C * C).sum(1) + x[:, None])


def test_a_small_temporary_lies_aligned_on_the_stack():
    """GCC 12 filled this one with aligned stores, in a frame that it had not aligned."""
    g, U = np.arange(18, dtype=np.int32).reshape(6, 3) % 12, dense(6, 3, 3)
    program, T = "T[g[e,a],g[e,b]] = U[e,a,b]; r[i] = all(j, T[i,j] < s)", np.zeros((12, 12))
    np.add.at(T, (g[:, :, None], g[:, None, :]), U)
    kernel = sparsec.compile(program, g=g, U=U, s=2.0, shapes={"T": (12, 12)})
    assert "_Alignas(64) double T[144]" in kernel.source
    np.testing.assert_array_equal(kernel(g=g, U=U, s=2.0), (T < 2).all(1))


def test_a_row_of_counts_that_only_an_init_reads_starts_as_zeros():
    A, b = sp.coo_array(np.stack([DENSE, DENSE.T, DENSE])), np.array([0.0, 1, 0])
    result = sparsec.evaluate("D[i,j] = prod(k, 0.5 if b[i] == 0 else A[i,k,j])", A=A, b=b)
    assert result.tolist() == [[0.5**4] * 4, [0] * 4, [0.5**4] * 4]


@pytest.mark.parametrize(("update", "expected"), [("+=", [-11, 5]), ("*=", [18, -36]), ("max=", [-2, 9])])
def test_a_scatter_into_a_wider_type_still_leaves_out_what_its_mask_does(update, expected):
    g, x = np.array([0, -1, 1, 1]), np.float32([-2, 3, -4, 5])
    program = f"y[g[i]] {update} x[i] where (g[i] >= 0) & (x[i] < 0)"
    assert sparsec.evaluate(program, g=g, x=x, y=np.array([-9.0, 9])).tolist() == expected
