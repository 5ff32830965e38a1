"""A dense product gets its vectors however it is spelled."""

import re

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, dense, entry_point, large, section, used_by

N = 3000
OPERANDS = {"A": large(N, N, 8 * N), "X": dense(N, 32), "W": dense(32, 32), "V": dense(32, 32, seed=1)}
A, X, W, V = OPERANDS.values()


def compiled(program):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program}
    kernel = sparsec.compile(program, operands)
    return kernel, kernel(operands)


@pytest.mark.parametrize(
    ("program", "expected", "products"),
    [
        ("Y[i,o] = W[f,o] * X[i,f]", X @ W, 1),
        ("Y[i,o] = 2 * W[f,o] * X[i,f]", 2 * X @ W, 1),
        ("H[i,o] = relu(sum(f, X[i,f] * W[f,o])); Y[i,o] = H[i,f] * V[f,o]", np.maximum(X @ W, 0) @ V, 2),
    ],
)
def test_gemm_runs_along_the_rows_of_its_result(program, expected, products):
    kernel, result = compiled(program)
    assert len(re.findall(r"cache_write", str(kernel.schedule))) == products  # each has a tile in registers
    strides = re.findall(r"sc_gemm\w+\([^&]*&[^\]]*\],\s+\d+,\s+(\d+)", entry_point(kernel))
    assert set(strides) == {"1"}
    assert_equal(result, expected)


def test_the_order_of_the_factors_does_not_transpose_a_temporary():
    kernel, result = compiled("Y[i,o] = W[f,o] * A[i,j] * X[j,f]")
    assert re.search(r"precompute\(Y_part\[[ij],[fo]\]", str(kernel.schedule))
    assert_equal(result, A @ X @ W)


def test_entries_fetch_whole_rows_of_a_temporary_that_was_written_across():
    kernel, result = compiled("T[o,j] = relu(sum(f, W[f,o] * X[j,f])); Y[i,o] = A[i,j] * T[o,j]")
    assert "T[o,j] is copied" in section(kernel, "Conversions")
    assert_equal(result, A @ np.maximum(X @ W, 0))


def test_a_dense_matrix_is_transposed_in_squares():
    kernel, result = compiled("Y[f,i] = X[i,f]")
    assert "reorder(Y.fo, Y.io, Y.fi, Y.ii)" in str(kernel.schedule)
    assert_equal(result, X.T)


def test_a_panel_keeps_the_order_of_its_source():
    L, R = dense(300, 1200), dense(300, 1200, seed=1)
    kernel = sparsec.compile("G[k,l] = L[k,i] * R[l,i]", L=L, R=R)
    assert "cache_read(R_copy" in str(kernel.schedule)
    assert set(re.findall(r"&R_local\[[^\]]*\],\s+\d+,\s+(\d+)\)", entry_point(kernel))) == {"1"}
    assert_equal(kernel(L=L, R=R), L @ R.T)


def test_entries_that_pick_long_rows_share_a_panel():
    A, X = large(64, 256, 12_000), dense(256, 1030)
    kernel = sparsec.compile("Y[i,k] = relu(sum(j, A[i,j] * X[j,k]))", A=A, X=X)
    assert "cache_read(X[j,k], Y_sum1.ko)" in str(kernel.schedule)
    assert_equal(kernel(A=A, X=X), np.maximum(A @ X, 0))


@pytest.mark.parametrize(("rows", "columns"), [(3, 2), (2000, 1)])
def test_a_product_with_few_rows_or_one_column(rows, columns):
    A, X = large(rows, 400_000, 300_000), dense(400_000, columns)
    assert_equal(sparsec.einsum("ij,jk->ik", A, X), A @ X)
    assert_equal(sparsec.einsum("ij,j->i", A, X[:, 0]), A @ X[:, 0])


@pytest.mark.shipped_flags
@pytest.mark.parametrize("width", [47, 101, 603])
def test_columns_that_end_inside_a_vector_stay_in_gemm(width):
    left, right = dense(200, 70).astype(np.float32), dense(70, width).astype(np.float32)
    left[5, 3] = np.inf  # which the columns that two vectors share must not add twice, nor subtract
    kernel = sparsec.compile("Y[i,o] = L[i,f] * R[f,o]", L=left, R=right)
    columns = re.findall(r"sc_gemm\w+\(6,\s+(.+?),\s+70,", entry_point(kernel), re.S)
    assert any(not text.isdigit() or int(text) % 8 for text in columns)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(kernel(L=left, R=right), left @ right)


def test_the_stored_rows_of_a_tile_are_not_searched_for_in_each_step():
    rows = sparsec.tensor(large(N, N, N // 2), "dcsr")
    kernel = sparsec.compile("Y[i,o] = X[i,g] * V[g,o] + A[i,j] * X[j,f] * W[f,o]", A=rows, X=X, V=V, W=W)
    assert "unroll for iii in segment" not in kernel.explain()
    assert_equal(kernel(A=rows, X=X, V=V, W=W), X @ V + rows.toarray() @ X @ W)


def test_the_transposition_of_a_small_weight_is_not_written_out():
    kernel, result = compiled("Y[i,o] = X[i,f] * W[o,f]")
    assert "W_copy" in kernel.source and "unroll(W_copy" not in str(kernel.schedule)
    assert_equal(result, X @ W.T)


@pytest.mark.parametrize("matrix", [A, A.tocsc()])
def test_sampled_products_get_vectors_whichever_factor_lies_across(matrix):
    kernel = sparsec.compile("C[i,j] = A[i,j] * T[k,i] * T[k,j]", A=matrix, T=X.T.copy())
    assert "vectorize(C_rf.k" in str(kernel.schedule)
    assert_equal(kernel(A=matrix, T=X.T.copy()), A * (X @ X.T))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("Y[i,f] = M[i,j] * P[j,f]", (A != 0) @ (X > 2)),
        ("Y[i,f] = max(j, M[i,j] * (P[j,f] != Q[j,f]))", (A != 0) @ ((X > 2) != (X > 1))),
    ],
)
def test_arithmetic_on_bools_is_done_on_masks(program, expected):
    operands = used_by(program, {"M": A != 0, "P": X > 2, "Q": X > 1})
    kernel = sparsec.compile(program, operands)
    assert "sc_truth(P" not in entry_point(kernel)
    assert_equal(kernel(operands), expected)


def test_a_product_with_rows_that_may_be_absent_is_tiled():
    S, G = large(100, 100, 300), dense(100, 100)
    kernel = sparsec.compile("Y[i,l] = G[i,j] * S[j,k] * G[k,l]", S=S, G=G)
    assert re.search(r"cache_write\(Y(_rf)?,", str(kernel.schedule))
    assert_equal(kernel(S=S, G=G), G @ (S @ G))


@pytest.mark.parametrize("width", [1, 3, 7])
@pytest.mark.parametrize(
    ("subscripts", "orders"),
    [("ik,kl->il", "CC"), ("ik,kl->il", "FF"), ("ik,kl->li", "CC"), ("ki,kl->il", "CC"), ("ki,kl->li", "CF")],
)
def test_a_narrow_product_has_vectors_and_copies_nothing_large(subscripts, orders, width):
    (large_one, narrow), result = (part.split(",") for part in subscripts.split("->"))
    sizes = {"i": 601, "k": 131, "l": width}
    L, R = (
        dense(*map(sizes.get, indices)).astype(np.float32, order=order)
        for indices, order in zip((large_one, narrow), orders, strict=True)
    )
    program = f"Y[{','.join(*result)}] = L[{','.join(large_one)}] * R[{','.join(narrow)}]"
    kernel = sparsec.compile(program, L=L, R=R)
    body = entry_point(kernel)
    assert re.search(r"sc_gemm_float32x4|\*\s+\*\(sc_float32x\d+ \*\)&[LR]|&[LR]\w*\[[^\]]*\]\s+\*", body)
    assert "L_copy" not in body
    assert_equal(kernel(L=L, R=R), np.einsum(subscripts, L, R))


@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 7), (np.int16, 11), (np.int8, 5)])
def test_gemm_takes_the_widest_vector_that_a_row_fills(dtype, width):
    L, R = dense(200, 70).astype(dtype), dense(70, width).astype(dtype)
    kernel = sparsec.compile("Y[i,o] = L[i,f] * R[f,o]", L=L, R=R)
    assert f"sc_gemm_{np.dtype(dtype)}x{1 << width.bit_length() - 1}(" in kernel.source
    assert_equal(kernel(L=L, R=R), L @ R)


@pytest.mark.parametrize(
    ("subscripts", "step"),
    [
        ("ie,ehf->ihf", "tensorize"),
        ("ihe,hef->ihf", "tensorize"),
        ("hie,hif->ef", r"vectorize\(out_rf.fi\)"),
        ("hie,hef->hif", r"parallel\(out.i\)"),
        ("ie,hef,if->ih", r"out_part\[i,h,f\]"),
    ],
)
def test_a_few_heads_do_not_keep_a_product_from_its_tiles(subscripts, step):
    sizes, (terms, result) = {"i": 2000, "e": 32, "h": 3, "f": 16}, subscripts.split("->")
    operands = {f"T{n}": dense(*map(sizes.get, term), seed=n) for n, term in enumerate(terms.split(","))}
    factors = (f"{name}[{','.join(term)}]" for name, term in zip(operands, terms.split(","), strict=True))
    kernel = sparsec.compile(f"out[{','.join(result)}] = {' * '.join(factors)}", operands)
    assert re.search(step, str(kernel.schedule))
    assert_equal(kernel(operands), np.einsum(subscripts, *operands.values()))


def test_a_complex_product_keeps_a_tile():
    L, R = X + 1j * X[::-1], W - 1j * V
    kernel = sparsec.compile("Y[i,o] = conj(L[i,f]) * R[f,o]", L=L, R=R)
    assert "cache_write" in str(kernel.schedule)
    assert_equal(kernel(L=L, R=R), L.conj() @ R)


def test_a_wide_matrix_is_not_transposed_for_one_column():
    wide, column = large(2000, 2**20, 300_000), dense(2000, 1)
    kernel = sparsec.compile("Y[j,k] = A[i,j] * X[i,k]", A=wide, X=column)
    assert "convert" not in str(kernel.schedule)
    assert_equal(kernel(A=wide, X=column), wide.T @ column)


@pytest.mark.shipped_flags
def test_the_last_terms_of_a_short_sum_are_added_to_single_lanes():
    L, v = dense(500, 30).astype(np.float32), dense(30).astype(np.float32)
    kernel = sparsec.compile("y[i] = L[i,k] * v[k]", L=L, v=v)
    assert len(set(re.findall(r"sc_float32x(\d+) \*\)&L", entry_point(kernel)))) == 1
    assert_equal(kernel(L=L, v=v), L @ v)
