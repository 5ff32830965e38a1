"""The orders that a row workspace finds: by ranks, marks, bytes, flags, or from the row before."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_same_entries, large

pytestmark = pytest.mark.shipped_flags

PRODUCT = "C[i,k] = A[i,j] * B[j,k]"
LENGTHS = [0, 1, 2, 7, 9, 20, 40, 64, 65, 8000, 8000, 900, 0, 33, 3, 0, 0, *[1] * 20, 17, 70, 2000]


def factors(rows, width, index_type=np.int32):
    """Two matrices whose product has these columns as the terms of its rows, in this order."""
    columns = np.concatenate(rows).astype(index_type)
    steps, values = np.arange(len(columns) + 1, dtype=index_type), -1.0 - np.arange(len(columns)) % 7
    pos = np.cumsum([0, *map(len, rows)], dtype=index_type)
    A = sp.csr_array((np.ones(len(columns)), steps[:-1], pos), (len(rows), len(columns)))
    return {"A": A, "B": sp.csr_array((values, columns, steps), (len(columns), width))}


def with_repeats(width):
    rng = np.random.default_rng(0)
    return [rng.choice(rng.integers(0, width, length), length) for length in LENGTHS * 2]


@pytest.mark.parametrize(
    ("width", "index_type"), [(8192, np.int32), (8191, np.int64), (100_000, np.int32), (3_000_000, np.int32)]
)  # the narrow ones raise flags, and the widest sorts by bytes
def test_rows_turn_from_long_to_short_and_back(width, index_type):
    operands = factors(with_repeats(width), width, index_type)
    assert_same_entries(sparsec.evaluate(PRODUCT, **operands), operands["A"] @ operands["B"])


def test_a_row_may_touch_every_column():
    operands = factors([np.arange(8191)[::-1], [8190, 0], np.tile(np.arange(8191), 2)], 8191)
    assert_same_entries(sparsec.evaluate(PRODUCT, **operands), operands["A"] @ operands["B"])


def test_a_bool_that_is_settled_keeps_its_place():
    A, B = (matrix.astype(bool) for matrix in factors(with_repeats(8192), 8192).values())
    assert_same_entries(sparsec.evaluate("C[i,k] = any(j, A[i,j] & B[j,k])", A=A, B=B), A @ B)


@pytest.mark.parametrize("count", [3, 9, 100])
def test_only_a_row_with_all_the_terms_of_the_last_takes_its_order(count):
    stencil = 50 + np.random.default_rng(0).integers(0, count, count)
    swapped, moved = stencil.copy(), stencil.copy()
    swapped[[1, -1]], moved[count // 2] = stencil[[-1, 1]], 49
    flagged = np.arange(5000)
    rows = [stencil, stencil + 9, stencil - 40, moved, moved + 1, swapped, [5], swapped + 2, flagged, swapped]
    operands = factors(rows, 8192)
    assert_same_entries(sparsec.evaluate(PRODUCT, **operands), operands["A"] @ operands["B"])


@pytest.mark.parametrize("mask", ["M[i,k]", "(M[i,k] + N[i,k])"])
def test_a_loop_that_skips_through_a_hub_raises_flags_only_for_the_terms_it_finds(mask):
    A, B, M = large(3000, 3000, 3000), large(3000, 100_000, 50_000), large(3000, 100_000, 9000, seed=1)
    operands = {"A": A, "B": B, "M": M} | ({"N": M} if "N" in mask else {})
    kernel = sparsec.compile(f"{PRODUCT} * {mask}", **operands)
    assert set(re.findall(r"sc_most_terms\(n_k\) >= (.*);", kernel.source)) == {"C_length + 1"}
