"""`Kernel.source` is one clean translation unit."""

import os
import shlex
import subprocess

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, entry_point, first, holey

CSR = {"A": "csr", "B": "csr"}
KERNELS = {
    "spmm": ("Y[i,k] = A[i,j] * X[j,k]", {"formats": {"A": "csr"}, "sizes": {"k": 32}, "dtype": "float32"}),
    "spmv": ("y[j] = A[i,j] * x[i]", {"formats": {"A": "coo"}}),
    "sum": ("C[i,j] = A[i,j] + B[j,i]", {"formats": CSR, "dtype": "complex64"}),
    "spgemm": ("C[i,k] = A[i,j] * B[j,k]", {"formats": CSR, "dtype": "bool"}),
    "blocks": ("Y[i,k] = A[i,j] * X[j,k]", {"formats": {"A": "bsr(2,3)"}, "sizes": {"k": 8}}),
    "argmax": ("y[i] = argmax(j, A[i,j] * B[i,j])", {"formats": {"A": "ell", "B": "dia"}, "dtype": "uint8"}),
    "comparison": ("y[i] = sum(j, (A[i,j] >= 0) & (j < i))", {"formats": {"A": "dcsr"}, "dtype": "uint32"}),
    "scatter": ("Y[dst[e],f] max= sigmoid(X[src[e],f])", {}),
    "scan": ("X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]; y[i] = X[-1,i]", {"formats": {"A": "csr"}}),
    "scalar": ("y = 2 * x", {}),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("schedule", first(1, [None, ""]))
def test_the_source_compiles_by_itself_without_warnings(name, schedule, tmp_path):
    program, options = KERNELS[name]
    (tmp_path / "kernel.c").write_text(sparsec.compile(program, schedule=schedule, **options).source)
    command = [*shlex.split(os.environ.get("CC", "cc")), "-Wall", "-Wextra", "-Werror", "-c", "kernel.c"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_c_uses_the_users_names():
    kernel = sparsec.compile(
        "score[user] = likes[user,item] * price[item]", formats={"likes": "csr"}, schedule=""
    )
    for name in ("score[user]", "likes_vals", "price["):
        assert name in entry_point(kernel)


def test_names_that_c_or_the_compiler_would_use():
    a, x = holey(6, 5), dense(5)
    program = "context[double] = A[double,n_double] * A_vals[n_double] * NULL[n_double] + θ * sc_ok[double]"
    operands = {"A": sp.csr_array(a), "A_vals": x, "NULL": x, "θ": np.float64(2), "sc_ok": dense(6)}
    assert_equal(sparsec.evaluate(program, operands), a @ (x * x) + 2 * dense(6))


@pytest.mark.long
def test_a_comment_in_the_program_cannot_end_one_in_the_c():
    x = dense(5)
    assert_equal(sparsec.evaluate("y[i] = x[i]  # a */ b ??/ \\", x=x), x)
