"""Each step's effect on the printed blocks, and on the C.

A file in golden/ has one program's plain nest, then its nest under each schedule. A schedule of two
steps follows the one with its first step alone, so every step has its before and its after.
"""

from pathlib import Path

import pytest

import sparsec
from sparsec.schedule.taco import SPELLINGS
from support.examples import entry_point, section

PROGRAMS = {
    "spmv": ("y[i] = A[i,j] * x[j]", "csr", {}),
    "spmm": ("Y[i,k] = A[i,j] * X[j,k]", "csr", {"k": 8}),
    "block_spmm": ("Y[i,k] = A[i,j] * X[j,k]", "bsr(2,3)", {"k": 8}),
    "chain": ("Y[i,o] = A[i,j] * X[j,f] * W[f,o]", "csr", {"f": 4}),
    "layer": ("T[i,f] = A[i,j] * X[j,f]; Y[i,o] = T[i,f] * W[f,o]", "csr", {"f": 4}),
    "shifted": ("y[i] = (A[i,j] + z[i]) * x[j]", "csr", {}),
    "distances": ("D[i,c] = sum(j, (A[i,j] - C[c,j]) ** 2)", "csr", {"c": 2}),
    "labels": ("y[i] = sum(j, x[j] where int32(A[0,i]) == int32(A[0,j]))", "dense", {}),
    "groups": ("Y[i,k] = X[i,k]; Y[i // 4,k] += A[i,j] * X[j,k]", "csr", {"k": 8}),
    "prefix": ("y[i] = sum(j, A[0,j] where j <= i) + A[0,i]", "dense", {}),
    "ranks": ("y[i] = sum(j, A[0,j] < A[0,i])", "dense", {}),
    "best": ("y[i] = max(j, A[i,j] + x[j])", "csr", {}),
    "trace": ("t = A[i,i]", "dia", {}),
    "single": ("y[i] = sum(j, float32(A[i,j]))", "csr", {}),
    "moments": ("s[i] = A[i,j]; q[i] = A[i,j] * A[i,j]; y[i] = q[i] - s[i]", "csr", {}),
    "twice": ("u[i] = A[i,j]; v[k] = A[k,l]; y[i] = u[i] * v[i]", "csr", {}),
    "scores": ("S[i,j] = x[i] * z[j]; m[i] = max(j, S[i,j] where stored(A[i,j]))", "csr", {}),
    "binned": ("T[i,j % 4] = A[i,j]; y[i] = sum(c, T[i,c] ** 2)", "csr", {"c": 4}),
    "device_scatter": ("y[j] = A[i,j] * x[i]", "csr", {}),
    "power": ("X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]; y[i] = X[-1,i]", "csr", {"t": 5}),
}


def read_golden():
    for name in PROGRAMS:
        for case in ("\n" + (Path(__file__).parent / "golden" / f"{name}.txt").read_text()).split("\n== ")[
            1:
        ]:
            title, _, blocks = case.partition("\n")
            yield (name, "" if title == "plain" else title), blocks.rstrip("\n")


GOLDEN = dict(read_golden())


def compiled(name, schedule):
    program, format, sizes = PROGRAMS[name]
    target = "cuda" if name.startswith("device") else "cpu"
    return sparsec.compile(program, formats={"A": format}, sizes=sizes, schedule=schedule, target=target)


@pytest.mark.parametrize(("name", "schedule"), GOLDEN)
def test_printed_blocks(name, schedule):
    assert section(compiled(name, schedule), "Loops") == GOLDEN[name, schedule]


def test_every_step_has_a_golden_case():
    shown = {step.strip().partition("(")[0] for _, schedule in GOLDEN for step in schedule.split(";")}
    assert shown >= {name for name in vars(sparsec.Schedule) if not name.startswith("_")} - SPELLINGS.keys()


# In the plain nest, the init already stands where these steps would put it.
SAME_C = ("decompose_reduction(j)", "blockize")


@pytest.mark.parametrize(("name", "schedule"), [key for key in GOLDEN if key[1]])
def test_a_step_changes_the_blocks_and_the_c(name, schedule):
    before = schedule.rpartition("; ")[0]
    assert GOLDEN[name, before] != GOLDEN[name, schedule]
    if not schedule.startswith(SAME_C):
        assert entry_point(compiled(name, before)) != entry_point(compiled(name, schedule))


@pytest.mark.parametrize(
    ("name", "schedule", "trace"),
    [
        ("spmv", "parallel(i)", "#pragma omp parallel"),
        ("spmv", "prefetch(x, j, 8)", "prefetch"),
        ("spmv", "split(j, jo, ji, 4); rfactor(ji)", "double y_rf[4]"),
        ("spmv", 'convert(A, "csc")', "A_copy"),
        ("spmm", "vectorize(k)", "sc_float64x"),
        ("spmm", "cache_write(Y, i)", "double Y_local[8]"),
        ("spmm", "cache_read(X, j)", "double X_local[8]"),
        ("block_spmm", 'tensorize(i_inner, "gemm")', "sc_gemm_float64"),
        ("layer", "compute_at(T, Y.i)", "double T[4]"),
    ],
)
def test_what_a_step_leaves_in_the_c(name, schedule, trace):
    assert trace not in entry_point(compiled(name, ""))
    assert trace in entry_point(compiled(name, schedule))


@pytest.mark.parametrize(("name", "schedule"), [*GOLDEN, *((name, None) for name in PROGRAMS)])
def test_replaying_a_schedule_gives_the_same_c(name, schedule):
    kernel = compiled(name, schedule)
    assert compiled(name, str(kernel.schedule)).source == kernel.source
