"""Small fixed operands and comparisons for the example-based tests.

Values are small integers, so that sums are exact in any order.
"""

import re
from textwrap import dedent

import numpy as np
import pytest
import scipy.sparse as sp

from support.checks import densify


def first(count, cases, others=pytest.mark.long):
    """`cases` for `parametrize`, of which all but the first `count` have the mark `others`."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*row, marks=[others] * (n >= count)) for n, row in enumerate(rows)]


def used_by(program, operands):
    return {name: value for name, value in operands.items() if f"{name}[" in program}


def dense(*shape, seed=0, dtype=float):
    """An array without zeros."""
    return np.random.default_rng([seed, *shape]).choice([-3, -2, -1, 1, 2, 3], shape).astype(dtype)


def holey(*shape, seed=0, dtype=float, density=0.5):
    """An array with zeros. If it has more than three rows, the first and the last are empty."""
    array = dense(*shape, seed=seed, dtype=dtype)
    array[np.random.default_rng([seed + 1000, *shape]).random(shape) >= density] = 0
    if shape[0] > 3:
        array[[0, -1]] = 0
    return array


def csr(*shape, **options):
    return sp.csr_array(holey(*shape, **options))


def large(rows, columns, entries, seed=0):
    """A canonical CSR matrix with about that many entries, and empty first and last rows."""
    rng = np.random.default_rng(seed)
    coords = (rng.integers(1, rows - 1, entries, np.int32), rng.integers(0, columns, entries, np.int32))
    return sp.csr_array((rng.integers(1, 4, entries).astype(float), coords), shape=(rows, columns))


def assert_equal(result, expected):
    """The same shape, dtype and values, and a SciPy result is sorted and free of duplicates."""
    if sp.issparse(result):
        assert_canonical(result)
    np.testing.assert_array_equal(densify(result), densify(expected), strict=True)


def assert_canonical(matrix):
    if matrix.format == "coo":
        coords = matrix.coords
    else:
        coords = (np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr)), matrix.indices)
    steps = np.sign(np.diff(np.array(coords, np.int64)))
    assert (2 ** np.arange(len(coords))[::-1] @ steps > 0).all(), "unsorted or duplicated entries"


def assert_same_entries(result, expected):
    """`assert_equal` for matrices that are too large to densify."""
    assert_canonical(result)
    assert result.shape == expected.shape
    assert (sp.csr_array(result) != sp.csr_array(expected)).nnz == 0


def entries(result):
    """The nonzeros of a sparse result, by their coordinates."""
    coo = (result if sp.issparse(result) else result.to_scipy()).tocoo()
    points = zip(*(axis.tolist() for axis in coo.coords), strict=True)
    return {point: value for point, value in zip(points, coo.data.tolist(), strict=True) if value}


def section(kernel, title):
    """One section of `explain()`."""
    found = re.search(rf"^{title}:\n((?:  .*\n?)*)", kernel.explain(), re.MULTILINE)
    return dedent(found[1]).rstrip("\n")


def entry_point(kernel):
    """The C of the kernel itself, or of its stages on a GPU, without the helpers."""
    return "".join(re.findall(r"^(?:int|extern .*\s+void) sparsec_(?:.|\n)*?^}\n", kernel.source, re.M))
