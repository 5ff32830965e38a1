"""Familiar kernels on the CUDA target: their results, their source, and that NVIDIA's compilers take it."""

import ctypes
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import erf, softmax

import sparsec
from support.checks import densify
from support.devices import call, uploaded
from support.examples import first

rng = np.random.default_rng(0)


def dense(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def sparse(*shape, density=0.2):
    return dense(*shape) * (rng.random(shape) < density)


# No extent divides by a block's, one row is empty and one is longer than a warp.
A = sparse(37, 45)
A[3], A[5] = 0, dense(45)
BLOCKS = np.kron(sparse(9, 7, density=0.4) != 0, np.ones((4, 4), np.float32)) * dense(36, 28)
T, R = sparse(11, 9, 13), sparse(3, 37, 45, density=0.1)
x, X, U, W = dense(45), dense(45, 40), dense(37, 40), dense(3, 40, 12)
B, C, rel, row = dense(9, 16), dense(13, 16), rng.integers(0, 3, 37), rng.integers(0, 8, 37)
CSR, TALL = sp.csr_array(A), dense(2100, 5)
# One row has most of the entries, and many have none.
HUB = sparse(40, 2100, density=0.002) * (rng.random((40, 1)) < 0.6)
HUB[7] = dense(2100)


def attention():
    scores = np.where(A != 0, np.exp(U.astype(float) @ X.T / 8), 0)
    return scores / np.maximum(scores.sum(1, keepdims=True), 1e-300) @ X


def bucket():
    Y = np.zeros((8, 12))
    np.add.at(Y, row, np.einsum("pj,jf,pfo->po", A, X, W[rel]))
    return Y


@dataclass(frozen=True)
class Example:
    text: str
    operands: dict
    expected: np.ndarray
    traces: tuple = ()  # what its source has to contain
    schedule: str | None = None

    def compile(self):
        shapes = {"Y": (8, 12)} if "rel" in self.operands else {}
        return sparsec.compile(self.text, self.operands, target="cuda", schedule=self.schedule, shapes=shapes)


SPMV, SPMM = "y[i] = A[i,j] * x[j]", "Y[i,k] = A[i,j] * X[j,k]"
ATTENTION = """
    S[i,j] = sum(k, Q[i,k] * K[j,k]) / 8 where A[i,j]
    m[i] = max(j, S[i,j] where A[i,j])
    E[i,j] = exp(S[i,j] - m[i]) where A[i,j]
    z[i] = E[i,j]
    Y[i,f] = E[i,j] / z[i] * K[j,f] where A[i,j]
"""
BUCKET = "Z[p,o] = A[p,j] * X[j,f] * W[rel[p],f,o]; Y[row[p],o] = Z[p,o]"
IN_BUCKET = {"A": sparsec.tensor(CSR, "ell"), "X": X, "W": W, "rel": rel, "row": row}
SHUFFLE, ATOMIC, BLOCKIZED = "__shfl_xor_sync", "atomicAdd", "a complete reduction"
PENDING = "_pending"  # what a thread has yet to add to a row
EXAMPLES = {
    "spmv": Example(SPMV, {"A": CSR, "x": x}, A @ x, (SHUFFLE,)),
    "spmv by columns": Example(SPMV, {"A": sp.csc_array(A), "x": x}, A @ x, (ATOMIC,)),
    "spmv by entries": Example(SPMV, {"A": sp.coo_array(A), "x": x}, A @ x),
    "spmm": Example(SPMM, {"A": CSR, "X": X}, A @ X, (BLOCKIZED,)),
    "spmv with a hub": Example(SPMV, {"A": sp.csr_array(HUB), "x": TALL[:, 0]}, HUB @ TALL[:, 0], (PENDING,)),
    "spmm with a hub": Example(SPMM, {"A": sp.csr_array(HUB), "X": TALL}, HUB @ TALL, (PENDING,)),
    "block spmm": Example(SPMM, {"A": sp.bsr_array(BLOCKS, blocksize=(4, 4)), "X": X[:28]}, BLOCKS @ X[:28]),
    "sddmm": Example(
        "S[i,j] = A[i,j] * U[i,k] * V[j,k]", {"A": CSR, "U": U, "V": X}, A * (U @ X.T), (SHUFFLE,)
    ),
    "mttkrp": Example(
        "M[i,r] = T[i,j,k] * B[j,r] * C[k,r]",
        {"T": sparsec.tensor(T, "csf"), "B": B, "C": C},
        np.einsum("ijk,jr,kr->ir", T, B, C),
    ),
    "mttkrp by entries": Example(
        "M[i,r] = T[i,j,k] * B[j,r] * C[k,r]",
        {"T": sp.coo_array(T), "B": B, "C": C},
        np.einsum("ijk,jr,kr->ir", T, B, C),
    ),
    "weight gradient": Example(
        "W[f,o] = X[i,f] * G[i,o]", {"X": TALL, "G": TALL[:, :2]}, TALL.T @ TALL[:, :2]
    ),
    "count": Example("n = float32(sum(i, x[i] > 0))", {"x": TALL[:, 0]}, (TALL[:, 0] > 0).sum(), (SHUFFLE,)),
    "private sums": Example(
        SPMM, {"A": CSR, "X": X}, A @ X, (), 'cache_write(Y, i); atomic(Y); bind(i, "blockIdx.x")'
    ),
    "names of functions": Example(
        "y[i] = exp(x[i]) * expf * decltype",
        {"x": x, "expf": x[0], "decltype": x[1]},
        np.exp(x) * x[0] * x[1],
    ),
    "rounding and activations": Example(
        "y[i] = float32(float64(x[i]) // 0.5 + float64(x[i]) % 2) + x[i] % 2 + round(x[i]) + elu(x[i])"
        " + clip(erf(x[i]), 0, 0.5) + isfinite(log2(x[i]))",
        {"x": x},
        x // 0.5 + 2 * (x % 2) + x.round() + np.where(x > 0, x, np.expm1(x)) + erf(x).clip(0, 0.5) + (x > 0),
    ),
    "powers": Example("y[i] = x[i] ** 3 + abs(x[i]) ** 0.5", {"x": x}, x**3 + abs(x) ** 0.5),
    "moments": Example(
        "y[i] = var(j, A[i,j]) * size(j) + softmax(i, mean(k, U[i,k]))",
        {"A": CSR, "U": U},
        A.var(1) * 45 + softmax(U.mean(1)),
    ),
    "shifts, guards and replacements": Example(
        "y[i] = X[lo + i, r] - X[i,r] + (X[i-1,r] where i > 0); y[row[p]] := 7",
        {"X": X, "lo": 2, "r": -1, "row": np.array([3, 0, 3])},
        np.where(np.isin(np.arange(43), [0, 3]), 7, X[2:, -1] - X[:-2, -1] + np.r_[0, X[:-3, -1]]),
    ),
    "attention": Example(ATTENTION, {"A": CSR, "Q": U, "K": X}, attention(), (SHUFFLE,)),
    "rgcn": Example(
        "Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]",
        {"A": sparsec.tensor(R, "csf"), "X": X, "W": W},
        np.einsum("rij,jf,rfo->io", R, X, W, optimize=True),
    ),
    "rgcn bucket": Example(BUCKET, IN_BUCKET, bucket(), (BLOCKIZED, ATOMIC)),
    "rgcn bucket, scheduled": Example(
        BUCKET,
        IN_BUCKET,
        bucket(),
        (BLOCKIZED, ATOMIC),
        """
        reorder(Z.o, Z.j, Z.f); blockize(Z.j, inner_init=True)
        bind(Z.p, "blockIdx.x"); bind(Z.o, "threadIdx.x")
        atomic(Y); bind(Y.p, "blockIdx.x"); bind(Y.o, "threadIdx.x")
        atomic(rel_outside); bind(rel_outside.p, "blockIdx.x")
        atomic(row_outside); bind(row_outside.p, "blockIdx.x")
        """,
    ),
    "a warp for each row": Example(
        SPMV,
        {"A": CSR, "x": x},
        A @ x,
        (SHUFFLE,),
        'bind(i, "blockIdx.y"); split(j, jo, ji, 32); rfactor(ji); bind(y_rf.ji, "threadIdx.x")',
    ),
    "shared weights": Example(
        "Y[i,o] = X[i,f] * W[f,o]",
        {"X": U, "W": W[0]},
        U @ W[0],
        ("__shared__", "__syncthreads"),
        """
        split(i, io, ii, 4); reorder(o, f); bind(io, "blockIdx.x"); bind(ii, "threadIdx.z")
        bind(o, "threadIdx.x"); cache_read(W, io, scope="shared")
        """,
    ),
    "recurrence": Example(
        "X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j] * c[t]; y[i] = X[-1,i]",
        {"A": CSR[:, :37], "x": x[:37], "c": np.full(3, 0.5, np.float32)},
        np.linalg.matrix_power(A[:, :37] / 2, 3) @ x[:37],
    ),
}
each_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


@pytest.mark.parametrize("example", first(8, EXAMPLES.values(), pytest.mark.slow), ids=EXAMPLES)
def test_result(example, cupy):
    result = call(example.compile(), example.operands)
    assert result.dtype == np.float32
    np.testing.assert_allclose(densify(result), example.expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_only_a_long_row_makes_a_product_atomic(kind, cupy):
    text = SPMM if kind == "csr" else "Y[i,k] = A[j,i] * X[j,k]"
    for rows, is_atomic in ((HUB, True), (sparse(40, 2100, density=0.05), False)):
        matrix = uploaded(sp.csr_array(rows) if kind == "csr" else sp.csc_array(rows.T))
        kernel = sparsec.compile(text, A=matrix, X=TALL, target="cuda")
        assert ("atomic" in str(kernel.schedule)) == is_atomic


def test_each_step_of_a_scattering_recurrence_starts_from_zero(cupy):
    program, operands = (
        "X[0,i] = x[i]; X[t+1,j] = A[i,j] * X[t,i]; y[i] = X[-1,i]",
        {"A": CSR[:, :37], "x": x[:37]},
    )
    kernel = sparsec.compile(program, operands, sizes={"t": 3}, target="cuda")
    assert "atomic(X)" in str(kernel.schedule) and "double_buffer(X)" in str(kernel.schedule)
    expected = x[:37] @ np.linalg.matrix_power(A[:, :37], 3)
    np.testing.assert_allclose(densify(call(kernel, operands)), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("B[i,j] = topk(j, 2, A[i,j])", "cannot run topk"),
        ("for i: y[i] = 1 + A[i,j] * y[j]", "cannot run a recurrence"),
        ("while A[0,0] > 1:\n A[i,j] /= 2", "cannot run a while loop"),
        ("A[i,i] := 1", "a := that scatters needs a sparse tensor"),
        ("B[i,j] = softmax(j, A[i,j] where stored(A[i,j]) | stored(A[j,i]))", "cannot assemble"),
    ],
)
def test_a_form_is_refused_by_its_name(program, name):
    with pytest.raises(sparsec.Error, match=name):
        sparsec.compile(program, formats={"A": "csr"}, target="cuda")


@each_example
def test_source(example):
    kernel = example.compile()
    assert [trace for trace in example.traces if trace not in kernel.source] == []
    assert ATOMIC not in kernel.source or "atomic(" in str(kernel.schedule)
    stages = kernel.source.split("__global__")[1:]
    assert [
        stage for stage in stages if "for (" in stage and not re.search("blockIdx|sc_thread", stage)
    ] == []


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.slow
def test_nvcc_compiles_them(tmp_path):
    # As one file, since most of nvcc's time goes into its own headers.
    units = (
        f"namespace example{n} {{\n{example.compile().source.replace('sparsec_stage', f'stage{n}_')}}}"
        for n, example in enumerate(EXAMPLES.values())
    )
    (tmp_path / "all.cu").write_text("\n".join(["#include <stdint.h>", *units]))
    command = ["nvcc", "-arch=sm_90", "-cubin", "-Werror", "all-warnings", "all.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def nvrtc():
    """The compiler that CuPy uses, which needs no GPU and has no standard headers."""
    folders = getattr(find_spec("nvidia"), "submodule_search_locations", [])
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    if not found:
        pytest.skip("NVIDIA's package of NVRTC is not installed")
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(found[0])


@each_example
@pytest.mark.slow
def test_nvrtc_compiles_it(example, nvrtc):
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(2**20)
    source = example.compile().source.encode()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(b"--std=c++17", b"-arch=sm_90"))
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log.value.decode()
