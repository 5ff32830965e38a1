"""Results too large for 32 bits or for memory, and processes that run for long."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.backends.c import pool
from sparsec.formats import storage
from sparsec.runtime.tensor import storage_of
from support.allocator import CountingPool
from support.examples import assert_equal, assert_same_entries, dense, first, large
from support.processes import output_of

SPGEMM = "C[i,k] = A[i,j] * B[j,k]"
PRELUDE = """
    import gc, sys, numpy as np, scipy.sparse as sp, sparsec
    def live_objects():
        gc.collect()
        return sys.getallocatedblocks()
    def peak_megabytes():
        if sys.platform == "linux":  # whose ru_maxrss starts from the parent's
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10
        if sys.platform == "win32":
            import ctypes
            counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak
            assert ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
            return counters[1] / 2**20
        import resource
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak / 2 ** (20 if sys.platform == "darwin" else 10)
"""


@pytest.mark.parametrize("format", first(2, ["csr", "coo", "csc", "bsr(2,2)", "dcsr", "ell"]))
def test_a_result_switches_to_int64_past_the_threshold(format, monkeypatch):
    monkeypatch.setattr(storage, "NARROW_LIMIT", 40)
    monkeypatch.setenv(
        "SPARSEC_CFLAGS",
        f"{os.environ.get('SPARSEC_CFLAGS', '')} -DSC_MAX_POSITION=(sizeof(sc_index)==4?40:INT64_MAX)",
    )
    kernel = sparsec.compile(SPGEMM, formats={"A": "csr", "B": "csr", "C": format})
    for rows, width in ((2, "int32"), (10, "int64"), (2, "int32")):
        A, B = (sp.csr_array(np.pad(dense(*shape), 1)) for shape in ((rows, 2), (2, 8)))
        C = kernel(A=A, B=B)
        assert_equal(C, A @ B)
        assert storage_of(sparsec.tensor(C)).index_type == width


def test_an_extent_past_32_bits_gives_int64():
    A = sp.coo_array(([2.0], (np.int32([2**20 - 1]), np.int32([2**20 - 2]))), shape=(2**20, 2**20))
    y = sparsec.evaluate(f"y[{2**20} * i + j] = A[i,j]", A=A, shapes={"y": 2**40}, formats={"y": "coo"})
    assert (y.coords[0].tolist(), y.data.tolist()) == ([2**40 - 2], [2.0])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's realloc is known to move pages")
@pytest.mark.slow
def test_a_large_result_is_never_held_twice():
    script = f"""
        column, before = sp.csr_array(np.ones((8200, 1))), peak_megabytes()  # just past a growth
        C = sparsec.evaluate({SPGEMM!r}, A=column, B=column.T.tocsr(), threads=1)
        print((peak_megabytes() - before) * 2**20 / (C.data.nbytes + C.indices.nbytes))
    """
    assert float(output_of(PRELUDE, script)) < 1.4


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_memory_that_is_kept_for_reuse_makes_way():
    """Sizes leave malloc no choice: results are too large for its heap, and it has no room for an arena."""
    script = """
        import resource
        from sparsec.backends.c import pool
        kernel, x = sparsec.compile("Y[i,j] = x[i] * x[j]", threads=1), np.ones(4000)
        kernel(x=x), kernel(x=x[:2100])
        pool.shared().release()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 150 * 2**20, resource.RLIM_INFINITY))
        print(len([kernel(x=x[:2100]) for _ in range(3)]), len(kernel(x=x)))
    """
    assert output_of(PRELUDE, script) == "3 4000"


def test_an_empty_result_that_numpy_cannot_shape_is_a_memory_error():
    with pytest.raises(MemoryError):
        sparsec.evaluate("Y[i,j] = A[i,j] + 1", A=sp.coo_array((0, 2**62)))


def free_gigabytes():
    if sys.platform != "linux":
        return 0
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30


@pytest.mark.long
@pytest.mark.skipif(free_gigabytes() < 6, reason="it needs 6 GiB of memory")
def test_offsets_past_32_bits_for_real():
    n = 46_400
    A = sp.coo_array((np.int8([3, 5]), (np.int32([0, n - 1]), np.int32([1, n - 1]))), shape=(n, n)).tocsr()
    Y = sparsec.evaluate("Y[i,j] = A[i,j] + 1", A=A)
    assert Y.size > 2**31 and (Y[0, 1], Y[-1, -1], Y[-1, -2]) == (4, 6, 1)
    assert sparsec.evaluate("s = sum(i, j, Y[i,j])", Y=Y) == n * n + 8
    assert sparsec.evaluate("s = A[i,j] * Y[i,j]", A=A, Y=Y) == 3 * 4 + 5 * 6


@pytest.mark.long
@pytest.mark.skipif(free_gigabytes() < 21, reason="it needs 21 GiB of memory")
@pytest.mark.parametrize("threads", [1, 2])
def test_entries_past_32_bits_for_real(threads):
    n = 46_342
    column = sp.csr_array(np.ones((n, 1), bool))
    C = sparsec.evaluate(SPGEMM, A=column, B=column.T.tocsr(), threads=threads)
    assert C.indptr.dtype == np.int64 and C.indptr[-1] == n * n > 2**31
    assert np.array_equal(C.indices[-n:], np.arange(n)) and C.data[-n:].all()


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("Y[i,j] = A[i,j] + 1", {}),
        ("T[i,j] = A[i,j] + i; s = T[i,j] * T[j,i]", {"schedule": ""}),
    ],
    ids=["result", "workspace"],
)
@pytest.mark.parametrize("extent", [2**28, 2**61])
@pytest.mark.filterwarnings("ignore::sparsec.DenseWarning")
def test_what_cannot_be_allocated_is_a_memory_error(program, options, extent):
    A = sp.coo_array(([1.0], ([1], [2])), shape=(extent, extent))
    with pytest.raises(MemoryError):
        sparsec.evaluate(program, A=A, **options)


def test_diagonals_that_cannot_be_allocated_are_a_memory_error():
    A = sp.dia_array((np.ones((1, 2)), [0]), shape=(4, 2**61))
    with pytest.raises(MemoryError, match="diagonals of A"):
        sparsec.evaluate("y[i] = sum(j, A[i,j])", A=A)


@pytest.mark.parametrize("format", first(1, ["csr", "coo", "dcsc"]))
def test_a_failed_allocation_leaks_nothing(format, monkeypatch):
    counting = CountingPool()
    monkeypatch.setattr(pool, "shared", lambda: counting)
    A = large(3000, 3000, 20_000)
    kernel, expected = sparsec.compile(SPGEMM, A=A, B=A, formats={"C": format}, threads=3), A @ A

    def check():
        C = kernel(A=A, B=A)
        assert_same_entries(C if sp.issparse(C) else C.to_scipy(), expected)

    assert counting.check_starving(check, most=16) > 3


def test_many_calls_leave_memory_flat(long):
    script = f"""
        A, x = sp.csr_array(np.eye(8)), np.ones(8)
        spmv = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=x)
        spgemm = sparsec.compile({SPGEMM!r}, A=A, B=A)
        def run(count):
            for n in range(count):
                spmv(A=A, x=x)
                if n % {1 if long else 50} == 0:
                    spgemm(A=A, B=A), sparsec.einsum("ij,j", A, x)
        run(1000)
        before, objects = peak_megabytes(), live_objects()
        run(100_000)
        print(peak_megabytes() - before, live_objects() - objects)
    """
    megabytes, objects = map(float, output_of(PRELUDE, script).split())
    assert megabytes < 1 and objects < 1000


@pytest.mark.parametrize("schedule", [None, "parallel(i)"])
def test_many_shapes_leave_the_variants_flat(schedule, monkeypatch):
    sources = set()

    def note(source, support):
        sources.add(source)
        return SimpleNamespace(function=lambda *signature: lambda *arguments: 0)

    # Compiling is what is counted, so it need not happen.
    monkeypatch.setattr("sparsec.backends.c.launch.connected", note)
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", formats={"A": "csr"}, schedule=schedule)
    for n in range(1, 1001):
        kernel(A=sp.eye_array(n, 20, format="csr"), X=np.ones((20, n)))
    assert len(sources) <= 24


@pytest.mark.long
def test_many_shapes_leave_memory_flat():
    script = """
        def run(sizes):
            for n in sizes:
                A = sp.eye_array(n, format="csr")
                assert sparsec.einsum("ij,j", A, np.ones(n)).sum() == n
        run(range(3000, 3400))
        before, objects = peak_megabytes(), live_objects()
        run(range(3400, 3400 + 8 * 128))
        print(peak_megabytes() - before, live_objects() - objects)
    """
    megabytes, objects = map(float, output_of(PRELUDE, script).split())
    assert megabytes < 2 and objects < 5000
