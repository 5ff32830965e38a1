"""`Kernel.source` is one clean translation unit."""

import re
import subprocess
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec import resources
from sparsec.backends.c import toolchain
from sparsec.backends.c.support import _OVERRIDES, read_definitions
from sparsec.cli.main import main
from sparsec.ir.target import Target
from support.examples import assert_equal, dense, entry_point, first, holey
from support.processes import has_openmp
from support.spread import SPMV, SPREAD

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


def assert_compiles(source, folder, *flags):
    (folder / "kernel.c").write_text(source, encoding="utf-8")
    command = [*toolchain.current().command, "-Wall", "-Wextra", "-Werror", *flags]
    done = subprocess.run([*command, "-c", "kernel.c"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("schedule", first(1, [None, ""]))
def test_the_source_compiles_by_itself_without_warnings(name, schedule, tmp_path):
    program, options = KERNELS[name]
    assert_compiles(sparsec.compile(program, schedule=schedule, **options).source, tmp_path)


@pytest.fixture
def spmv(capsys):
    """The first C that a newcomer sees."""
    assert main([SPMV, "-f", "A=csr"]) == 0
    return capsys.readouterr().out


def test_spmv_opens_with_the_kernel(spmv):
    defined = re.findall(r"^\w[^(;{\n]*?(\w+)\([^;{]*\) \{", spmv, re.M)
    assert defined[0] == "sparsec_kernel" and len(defined) > 1


def test_spmv_is_short(monkeypatch, capsys):
    """Each lane has a gather of its own, so the length is held for one width of vector: that of AVX2."""
    monkeypatch.setattr(toolchain, "target", lambda: Target(vector_bytes=32))
    assert main([SPMV, "-f", "A=csr"]) == 0
    assert len(capsys.readouterr().out.splitlines()) <= 120


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("openmp", [[], ["-fopenmp"]], ids=["serial", "openmp"])
def test_spmv_compiles_by_itself(spmv, optimisation, openmp, tmp_path):
    if openmp and not has_openmp():
        pytest.skip("the compiler does not take -fopenmp")
    assert_compiles(spmv, tmp_path, optimisation, *openmp)


@pytest.mark.parametrize("name", SPREAD)
def test_no_line_is_too_long_to_read(name):
    assert [line for line in SPREAD[name]().source.splitlines() if len(line) > 110] == []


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


def test_a_long_kernel_is_compiled_in_several_units():
    x = dense(50)
    steps = (f"t{n + 1}[i] = (t{n}[i] + x[(i + {n}) % 50]) / 2" for n in range(40))
    kernel, expected = sparsec.compile("\n".join(["t0[i] = x[i]", *steps]), x=x, schedule=""), x
    for n in range(40):
        expected = (expected + np.roll(x, -n)) / 2
    assert any("sc_task" in unit for unit in kernel.__state__().artifact().support)
    assert_equal(kernel(x=x), expected)


def test_nests_that_differ_in_a_coefficient_share_their_code():
    x = dense(50)
    steps = (f"t{n + 1}[i] = (t{n}[i] + {n}.5) / 2" for n in range(130))
    kernel, expected = sparsec.compile("\n".join(["t0[i] = x[i]", *steps]), x=x, schedule=""), x
    for n in range(130):
        expected = (expected + n + 0.5) / 2
    artifact = kernel.__state__().artifact()
    assert 0 < "".join([artifact.code, *artifact.support]).count("_body(int64_t seat") < 10
    assert_equal(kernel(x=x), expected)


def test_no_two_definitions_of_the_support_library_share_a_name():
    """The later would silently take the place of the earlier, as only those for a GPU or a host should."""
    headers = {n: text for n, text in resources.runtime_headers().items() if n not in ("cuda.h", "hosted.h")}
    definitions = {(found.name, found.text) for text in headers.values() for found in read_definitions(text)}
    counts = Counter(name for name, _ in definitions)
    assert len(counts) > 100 and [name for name, count in counts.items() if count > 1] == []


def test_no_two_headers_define_one_name():
    """The later would silently take the place of the earlier."""
    headers = {name: text for name, text in resources.runtime_headers().items() if name not in _OVERRIDES}
    names = Counter(name for text in headers.values() for name in {d.name for d in read_definitions(text)})
    assert [name for name, count in names.items() if count > 1] == []
