"""Dask's query planning. It is chosen when `dask.array` is imported, so it takes a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sparsec

pytest.importorskip("dask.array")

SCRIPT = """
import dask, dask.array as da, numpy as np, scipy.sparse as sp, sparsec

assert da.array_expr_enabled()
whole = np.arange(36.0).reshape(6, 6) % 4
A = da.from_array(sp.csr_array(whole), chunks=(3, 6), asarray=False)
x = (da.arange(12.0, chunks=5) + 1)[::2].rechunk(6)  # which the planner renames
expected = whole @ np.arange(1.0, 13, 2)

y = sparsec.einsum("ij,j->i", A, x)
assert isinstance(y, da.Array) and y.chunks == ((3, 3),)
assert y.name == sparsec.einsum("ij,j->i", A, x).name != sparsec.einsum("ij,j->i", A, x + 1).name
again = sparsec.einsum("ij,j->i", A, y.persist().rechunk(6))
np.testing.assert_array_equal(dask.compute(y + 1, again), [expected + 1, whole @ expected])

doubled = sparsec.evaluate("B[i,j] = 2 * A[i,j]", A=A)
assert type(doubled._meta) is sp.csr_array
np.testing.assert_array_equal(doubled.compute().toarray(), 2 * whole)
"""


def test_results_are_expressions_that_dask_computes_on():
    settings = {"DASK_ARRAY__QUERY_PLANNING": "True", "SPARSEC_CFLAGS": "-O0"}
    root = Path(sparsec.__file__).parents[1]
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=os.environ | settings, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
