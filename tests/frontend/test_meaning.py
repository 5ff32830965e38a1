"""The notation's documented meanings, one example each."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, first, holey

a, x, z, w = holey(6, 5), dense(5), dense(6), dense(6, seed=1)
A = sp.csr_array(a)


def run(statements, **operands):
    """The results of independent statements, from one kernel."""
    return sparsec.evaluate("\n".join(statements), operands, outputs=[line[0] for line in statements])


def check(cases, **operands):
    for (statement, expected), result in zip(cases.items(), run(list(cases), **operands), strict=True):
        actual = result.toarray() if sp.issparse(result) else result
        np.testing.assert_array_equal(actual, expected, err_msg=statement, strict=True)


@pytest.mark.long
def test_the_scope_of_implicit_sums():
    cases = {
        "a[i] = A[i,j] * x[j] + z[i]": a @ x + z,
        "b[i] = A[i,j] + x[j]": a.sum(1) + x.sum(),
        "c[i] = w[i] * (A[i,j] + z[i])": w * (a.sum(1) + z),
        "d[i] = (A[i,j] + z[i]) * x[j]": (a + z[:, None]) @ x,
        "e[i] = -(A[i,j] - z[i]) / 2": -(a.sum(1) - z) / 2,
        "f[i] = maximum(A[i,j], x[j])": np.maximum(a, x).sum(1),
        "g(i) = A(i,j) * x(j)  # in TACO's spelling": a @ x,
    }
    check(cases, A=A, x=x, z=z, w=w)


@pytest.mark.long
def test_subscripts():
    cases = {
        "a[i] = S[i,i]": np.diag(a[:5]),
        "b[j] = A[1,j] + A[-2,j]": a[1] + a[-2],
        "C[i,j] = A[i,j] where j < i": np.tril(a, -1),
        "D[i,i] = x[i]": np.diag(x),
        "e[i] = z[2*i + k] * h[k]": z[::2] - 2 * z[1::2],
    }
    check(cases, A=A, S=A[:5], x=x, z=z, h=np.array([1.0, -2.0]))


def test_reductions_see_implicit_zeros_and_where_leaves_points_out():
    cases = {
        "a[i] = max(j, A[i,j])": np.array([0.0, 0, -1]),
        "b[i] = max(j, A[i,j] where stored(A[i,j]))": np.array([-1, -np.inf, -1]),
        "c[i] = argmax(j, A[i,j])": np.array([1, 0, 0]),
        "d[i] = argmin(j, A[i,j] where stored(A[i,j]))": np.array([0, -1, 0]),
        "e[i] = sum(j, A[i,j] < 0)": np.array([1, 0, 2]),
    }
    check(cases, A=sp.csr_array(np.array([[-1.0, 0], [0, 0], [-1, -1]])))


def test_an_absent_entry_annihilates_and_an_explicit_zero_does_not():
    A = sp.csr_array(([0.0, 2.0], [0, 1], [0, 1, 2, 2]), shape=(3, 2))
    cases = {
        "a[i] = A[i,j] * x[j]": np.array([np.nan, 0, 0]),
        "b[i] = A[i,j] / x[j]": np.array([np.nan, np.inf, 0]),
        "c[i] = sum(j, stored(A[i,j]))": np.array([1, 1, 0]),
        "d[i] = x[j] where A[i,j]": np.array([0.0, 0, 0]),
        "e[i] = sum(j, A[i,j]) * x[0]": np.array([np.nan, np.nan, 0]),
    }
    check(cases, A=A, x=np.array([np.nan, 0.0]))


def test_literals_are_exact_and_weak():
    n, f, d = np.array([1, -1]), np.float32([1, 3]), np.array([1.0, 3.0])
    cases = {
        "a[i] = n[i] + 9007199254740993": n + 9007199254740993,
        "b[i] = d[i] * 0.1234567890123456789": d * 0.1234567890123456789,
        "c[i] = f[i] * 0.1": f * 0.1,
        "e[i] = d[i] * 5e-324": d * 5e-324,
        "g[i] = n[i] / 2 + 1 / 4": n / 2 + 1 / 4,
        "h[i] = u[i] + 18446744073709551614": np.uint64([0, 1]) + 18446744073709551614,
        "k[i] = f[i] * s": f * 0.1,
        "m[i] = -d[i] ** 2 - -1": -(d**2) + 1,
    }
    check(cases, n=n, f=f, d=d, u=np.uint64([0, 1]), s=0.1)


def test_implicit_sums_keep_their_type_and_explicit_ones_widen():
    small, flags = np.full((1, 3), 100, np.int8), np.ones((1, 3), bool)
    cases = {
        "a[i] = S[i,j]": np.int8([44]),
        "b[i] = sum(j, S[i,j])": np.array([300]),
        "c[i] = F[i,j]": np.array([True]),
        "d[i] = sum(j, F[i,j])": np.array([3]),
        "e[i] = sqrt(S[i,0])": np.float32([10]),
    }
    check(cases, S=sp.csr_array(small), F=sp.csr_array(flags))


@pytest.mark.long
@pytest.mark.parametrize("format", ["csr", "bsr(2,3)"])
def test_convolution_of_a_sparse_input(format):
    image, F = holey(8, 9), dense(3, 2)
    Y = sparsec.evaluate("Y[i,j] = I[i + p, j + q] * F[p,q]", I=sparsec.tensor(image, format), F=F)
    windows = np.lib.stride_tricks.sliding_window_view(image, F.shape)
    assert_equal(Y, np.einsum("ijpq,pq->ij", windows, F))


def test_a_kronecker_product():
    B = csr(4, 4, seed=3)
    K = sparsec.evaluate("K[4*i + p, 4*j + q] = A[i,j] * B[p,q]", A=A, B=B, shapes={"K": (24, 20)})
    assert sp.issparse(K)
    assert_equal(K, np.kron(a, B.toarray()))


@pytest.mark.parametrize(
    ("operator", "ufunc"), first(1, [("+=", np.add), ("*=", np.multiply), ("max=", np.maximum)])
)
def test_an_update_combines_a_scatters_collisions(operator, ufunc):
    src, dst, X, Y = np.array([0, 3, 3, 1]), np.int32([2, 2, 0, 2]), dense(4, 3), dense(3, 3)
    expected = Y.copy()
    ufunc.at(expected, dst, X[src])
    assert_equal(
        sparsec.evaluate(f"Y[dst[e],f] {operator} X[src[e],f]", src=src, dst=dst, X=X, Y=Y), expected
    )
    assert_equal(Y, dense(3, 3))


@pytest.mark.parametrize("bad", [-1, 5])
def test_a_gather_out_of_range_names_the_entry(bad):
    with pytest.raises(sparsec.OperandError, match=rf"src\[1\] is {bad}"):
        sparsec.evaluate("y[e] = x[src[e]]", x=x, src=np.array([0, bad]))


def test_a_name_on_both_sides_reads_its_old_value():
    y = x.copy()
    sparsec.evaluate("y[i] = A[i,j] * y[j]", A=A[:5], y=y, out=y)
    assert_equal(y, a[:5] @ x)


@pytest.mark.long
def test_only_three_words_are_reserved():
    program = "max[for] = sum[for,int] * exp(int) + threads[for]"
    assert_equal(sparsec.evaluate(program, sum=A, exp=x, threads=z), a @ x + z)


CUBE = sparsec.Function("cube", "x * x * x", preserves_zero=True)
GATE = sparsec.Function("gate", "v * (g + 1)", ("v", "g"), annihilators=("v",))
SUCCESSOR = sparsec.Function("successor", "x + 1")


def test_a_users_function_is_sparse_by_its_laws():
    program = "C[i,j] = cube(A[i,j]); G[i,j] = gate(A[i,j], x[j]); S[i,j] = successor(A[i,j] + 1)"
    options = {"outputs": ["C", "G", "S"], "definitions": [CUBE, GATE, SUCCESSOR]}
    C, G, S = sparsec.evaluate(program, A=A, x=x, **options)
    assert (C.nnz, G.nnz, type(S)) == (A.nnz, A.nnz, np.ndarray)
    for result, expected in ((C, a**3), (G, a * (x + 1)), (S, a + 2)):
        assert_equal(result, expected)


def test_definitions_of_one_name_are_not_confused():
    for code, expected in (("x + 1", x + 1), ("x + 2", x + 2)):
        assert_equal(
            sparsec.evaluate("y[i] = f(x[i])", x=x, definitions=[sparsec.Function("f", code)]), expected
        )


def test_a_users_monoid_skips_absent_entries_by_its_laws():
    bits = sparsec.Monoid("bits", "x & y", -1, zero_annihilates=True)
    least = sparsec.Monoid("least", "x < y ? x : y", np.inf, idempotent=True)
    A = sp.csr_array(([6, 3], [0, 2**33 - 1], [0, 2]), shape=(1, 2**33))
    program = "a = bits(j, A[0,j]); b = least(j, A[0,j]); c = bits(j, A[0,j] where A[0,j])"
    assert sparsec.evaluate(program, A=A, definitions=[bits, least], outputs=["a", "b", "c"]) == (0, 0, 2)


def test_a_users_bad_c_is_reported_with_its_name():
    with pytest.raises(sparsec.Error, match="broken"):
        sparsec.evaluate("y[i] = broken(x[i])", x=x, definitions=[sparsec.Function("broken", "x +* 2")])


def test_a_sum_does_not_part_a_quotient_from_its_type():
    A, x = np.int8([[3, 7]]), np.float32([1, 2])
    y = sparsec.evaluate("y[i] = 2.0 / A[i,j] * x[j]", A=A, x=x)
    assert y.dtype == np.float64
    np.testing.assert_allclose(y, 2.0 / A @ x, rtol=1e-14)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v[i] where c[i]", 1),
        ("float64(v[i] where c[i])", 0),
        ("float32(v[i] where c[i])", 0),
        ("float64(v[i] where c[i]) where v[i] > 1", 0),
    ],
)
def test_only_a_where_that_is_written_as_the_whole_body_leaves_points_out(body, expected):
    v, c = np.array([1.0, 2, 3]), np.array([True, False, True])
    assert sparsec.evaluate(f"s = min(i, {body})", v=v, c=c) == expected


@pytest.mark.parametrize(("dtype", "expected"), [("float32", 4), ("int8", 4), ("bool", True)])
def test_a_sum_over_masks_alone_keeps_the_type_of_what_they_mask(dtype, expected):
    ones = np.ones((1, 2, 2))
    F = sparsec.evaluate(
        "F[i] = (C[i,k] where B[i,j,k]) where D[i,j,k]", C=ones[:, 0].astype(dtype), B=ones, D=ones
    )
    np.testing.assert_array_equal(F, np.array([expected], dtype), strict=True)


def test_a_group_of_factors_beside_a_sum_keeps_its_type():
    A, g = np.ones((2, 2), np.float32), np.array([1, 3], np.int8)
    y = sparsec.evaluate("y[i] = A[i,j] * x[j] * (g[i] * 0.5)", A=A, x=A[0], g=g)
    np.testing.assert_array_equal(y, A @ A[0] * (g * 0.5), strict=True)
