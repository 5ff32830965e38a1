"""Balanced parts, atomic and dynamic threads, readers under producers, padded rows, and TACO's spellings."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec import Schedule
from sparsec.backends.c import toolchain
from support.examples import assert_equal, csr, dense, large, section
from support.meter import measure

A, X, W, x = csr(9, 7), dense(7, 5), dense(5, 6, seed=1), dense(7)
SPMV, TWO = "y[i] = A[i,j] * x[j]", "T[i,f] = A[i,j] * X[j,f]; Y[i,o] = relu(sum(f, T[i,f] * W[f,o]))"
SPMM = "Y[i,k] = A[i,j] * X[j,k]"
LONG, ONES = large(3000, 40, 60_000), np.ones(3000)


def scheduled(program, schedule, **operands):
    kernel = sparsec.compile(program, schedule=schedule, **operands)
    assert Schedule(str(kernel.schedule)) == Schedule(schedule)
    return kernel(**operands, threads=2), section(kernel, "Loops")


@pytest.mark.parametrize(
    "schedule",
    [
        "split(i, io, ii, parts=4); parallel(io)",
        "split(i, io, ii, parts=20); unroll(io)",
        "split(j, jo, ji, parts=4); rfactor(jo)",
        "fuse(i, j, ij); split(ij, io, ii, parts=4); parallel(io)",
    ],
)
def test_a_loop_splits_into_a_number_of_parts(schedule):
    result, loops = scheduled(SPMV, schedule, A=A, x=x)
    assert_equal(result, A @ x)
    assert "range(share of" in loops and "threads" not in loops


@pytest.mark.parametrize("how", ["dynamic=True", "chunk=7"])
@pytest.mark.parametrize("program", [SPMV, "B[i,j] = A[i,j] * x[j] where A[i,j] > 1"])
def test_threads_take_chunks_as_they_come_free(program, how):
    result, loops = scheduled(program, f"parallel(i, {how})", A=LONG, x=dense(40))
    assert_equal(result, sparsec.evaluate(program, A=LONG, x=dense(40), schedule=""))
    assert "parallel dynamic" in loops


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, np.complex64])
@pytest.mark.parametrize("schedule", ["parallel(i, atomic=True)", "atomic(y); parallel(i)"])
def test_threads_collide_in_atomic_updates(schedule, dtype):
    B = (LONG != 0).astype(dtype)
    result, loops = scheduled("y[j] = B[i,j] * v[i]", schedule, B=B, v=ONES.astype(dtype))
    np.testing.assert_array_equal(result, B.sum(axis=0))
    assert "atomic y[j]" in loops


def test_atomic_updates_serve_any_monoid_and_only_the_blocks_that_race():
    g, v = np.arange(60_000) % 5, dense(60_000)
    result, _ = scheduled("y[g[i]] max= v[i]", "parallel(y.i, atomic=True)", y=np.zeros(5), g=g, v=v)
    assert_equal(result, v.reshape(-1, 5).max(axis=0).clip(0))
    assert "atomic" not in scheduled(SPMV, "parallel(i, atomic=True)", A=A, x=x)[1]


@pytest.mark.parametrize(
    ("schedule", "held"),
    [
        ("reverse_compute_at(Y, i)", "T: float64[n_f]"),
        ("split(T.i, io, ii, 4); reverse_compute_at(Y, io); parallel(io)", "T: float64[4, n_f]"),
        ("storage_align(T, 0, 16, 1)", "T: float64[n_i, 16*n_T_groups + 1]"),
        ("split(Y.i, io, ii, 4); compute_at(T, io); storage_align(T, -2, 8)", "T: float64[4, 8*n_T_groups]"),
    ],
)
def test_a_temporary_is_placed_and_padded(schedule, held):
    kernel = sparsec.compile(TWO, formats={"A": "csr"}, schedule=schedule)
    assert f"allocate {held}" in section(kernel, "Loops")
    assert_equal(kernel(A=A, X=X, W=W), np.maximum(A @ X @ W, 0))


def at_offset(array, offset):
    """A copy that begins `offset` bytes into a cache line."""
    room = np.empty(array.nbytes + 128, np.uint8)
    copy = room[-room.ctypes.data % 64 + offset :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("schedule", ["align(X)", "align(X); parallel(i)"])
def test_an_operand_is_aligned_wherever_it_lies(schedule):
    kernel, B = sparsec.compile(SPMM, formats={"A": "csr"}, schedule=schedule), large(50, 3000, 4000)
    for width, offset in [(16, 0), (16, 8), (16, 16), (17, 8), (0, 8)]:
        Z = at_offset(dense(3000, width), offset)
        assert_equal(kernel(A=B, X=Z, threads=2), B @ Z)


def test_only_an_operand_that_straddles_is_copied():
    B, Z = large(50, 3000, 4000), dense(3000, 16)
    held = [measure(SPMM, {"A": B, "X": at_offset(Z, n)}, schedule="align(X)").bytes for n in (0, 8)]
    assert held[0] < Z.nbytes <= held[1]


@pytest.mark.parametrize(("columns", "is_reused"), [(500, True), (50_000, False)])
def test_rows_that_are_loaded_often_are_aligned_unasked(columns, is_reused):
    kernel = sparsec.compile(SPMM, A=large(2000, columns, 150_000), X=dense(columns, 32))
    assert ("align(X)" in str(kernel.schedule)) == (is_reused and toolchain.target().vector_bytes > 16)


def test_a_tile_is_padded_no_more_than_it_needs():
    schedule = "split(k, ko, ki, 4); reorder(ko, i, j); cache_read(X, ko); storage_align(X_local, 0, 4, 1)"
    result, loops = scheduled("Y[i,k] = A[i,j] * X[j,k]", schedule, A=A, X=X)
    assert_equal(result, A @ X)
    assert "allocate X_local: float64[n_j, 5]" in loops


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("reverse_compute_at(Y, T.j)", "no iteration of j finishes"),
        ("reverse_compute_at(T, Y.i)", "comes before"),
        ("reverse_compute_at(Y_sum1, Y.i)", "already"),
        ("storage_align(Y, 0, 8)", "not a dense temporary"),
        ("align(A)", "not a dense operand"),
        ("align(T)", "not a dense operand"),
        ("storage_align(T, 1, 8)", "that is axis 0 of T"),
        ("split(T.i, io, ii, parts=0)", "parts must be an integer from 1"),
        ("parallelize(T.j, CPUThread, NoRaces)", "would race"),
        ("parallelize(T.i, Threads, NoRaces)", "the unit must be 'CPUThread' or"),
        ("parallelize(T.i)", r"takes \(loop, unit, races\)"),
    ],
)
def test_a_step_has_its_rule(schedule, message):
    with pytest.raises(sparsec.ScheduleError, match=message):
        sparsec.compile(TWO, A=A, X=X, W=W, schedule=schedule)


def test_the_state_of_a_scan_is_stored_before_the_next_step():
    program, S = "X[0,i] = x[i]; X[t + 1,i] = S[i,j] * X[t,j]; y[i] = X[-1,i]", csr(7, 7)
    run = partial(sparsec.evaluate, program, S=S, x=x, sizes={"t": 2})
    assert_equal(run(schedule="split(X.t, to, ti, 3); cache_write(X, X.ti)"), S @ (S @ x))
    with pytest.raises(sparsec.ScheduleError, match="before X_store has finished it"):
        run(schedule="split(X.t, to, ti, 3); cache_write(X, X.to)")
    with pytest.raises(sparsec.ScheduleError, match="would read X"):
        run(schedule="reverse_compute_at(X, X_start.i)")


def test_the_parts_of_a_merged_row_can_be_fused_with_the_rows():
    result, _ = scheduled("Y[i,j] = A[i,j] + x[j]", "split(j, jo, ji, parts=3); fuse(i, jo, f)", A=A, x=x)
    assert_equal(result, A + x)


def test_lanes_of_bools_are_combined():
    a, B = np.arange(8) % 3 == 0, np.eye(8, dtype=bool)
    result, _ = scheduled(
        "y[i] = B[i,k] * a[k]", "split(k, ko, ki, 4); rfactor(ki); vectorize(y_rf.ki)", a=a, B=B
    )
    assert_equal(result, a)


def test_a_scan_whose_elements_are_independent_moves_under_its_start():
    program, schedule = (
        "X[0,i] = x[i]; X[t + 1,i] = 2 * X[t,i]; y[i] = X[-1,i]",
        "reverse_compute_at(X, X_start.i)",
    )
    assert_equal(sparsec.evaluate(program, x=x, sizes={"t": 3}, schedule=schedule), 8 * x)


def test_tacos_spellings_are_read_in_python():
    ours = Schedule(
        "precompute(T[i] = maximum(exp(a[i]), b[i])); split(i, o, n, parts=4); parallel(o, atomic=True)"
    )
    text = "precompute(T[i] = maximum(exp(a[i]), b[i])),divide(i,o,n,4), parallelize(o,CPUThread,Atomics)"
    assert Schedule(text) == ours
    assert Schedule().divide("i", "o", "n", 2).parallelize("n", "CPUVector", "IgnoreRaces") == Schedule(
        "split(i, o, n, parts=2); vectorize(n)"
    )


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        ("Y[i,k] = T[i+1,k] - T[i,k]", "extents may differ"),
        ("Y[i,l] = T[i,k] * T[l,k]", "before T has finished"),
        ("Y[i,k] = T[i,k] + T[0,k]", "before T has finished"),
    ],
)
def test_a_reader_of_other_rows_stays_behind_its_producer(reader, message):
    with pytest.raises(sparsec.ScheduleError, match=message):
        sparsec.compile(
            f"T[i,k] = 2 * X[i,k]; {reader}", schedule="compute_root(T); reverse_compute_at(Y, T.i)"
        )


@pytest.mark.parametrize(
    "inner", ["split(ki, a, b, parts=2); reorder(a, ko, b)", "split(ko, a, b, parts=2); reorder(a, ki, b)"]
)
def test_balanced_parts_of_a_tile_stop_at_the_tail(inner):
    ones = np.ones(40)[:21]
    assert sparsec.evaluate("s = sum(k, x[k])", x=ones, schedule=f"split(k, ko, ki, 8); {inner}") == 21


def test_a_tile_of_scattered_rows_keeps_its_init():
    row, H = np.array([4, 0, 6, 2, 5]), dense(5, 3)
    schedule, expected = "split(p, a, c, 2); blockize(c, inner_init=True); parallel(a)", np.zeros((7, 4))
    expected[row] = H @ (V := dense(3, 4))
    result = sparsec.evaluate(
        "Y[row[p],o] = H[p,f] * V[f,o]", row=row, H=H, V=V, shapes={"Y": (7, 4)}, schedule=schedule
    )
    assert_equal(result, expected)


@pytest.mark.parametrize(
    "steps",
    [
        "fuse(i, k, f); split(f, p, q, 2); fuse(q, j, g)",
        "fuse(i, k, f); split(f, p, q, 4); split(q, r, s, 3); fuse(p, r, g); fuse(s, j, h)",
        "split(i, io, ii, 2); fuse(ii, k, f); split(f, p, q, 5); fuse(q, j, g); split(g, r, s, 3)",
        "fuse(k, j, f); split(f, p, q, 4); cache_write(Y, p)",
    ],
)
def test_an_init_under_half_of_a_fused_loop_clears_only_what_that_half_writes(steps):
    A, X = dense(7, 5), dense(5, 6)
    np.testing.assert_array_equal(
        sparsec.evaluate("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X, schedule=steps), A @ X
    )


def test_partial_results_that_a_fused_loop_numbers_are_cleared_in_every_row():
    steps = "fuse(i, j, f); split(f, p, q, 3); rfactor(p, axis=1); rfactor(y_rf.q, axis=0)"
    steps += "; split(y_rf2.q, r, s, 4)"
    A = sp.csr_array(np.arange(28.0).reshape(4, 7) % 3)
    assert sparsec.evaluate("y[i] = A[i,j + 2]", A=A, schedule=steps).tolist() == [5, 4, 6, 5]
