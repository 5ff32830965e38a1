"""Kernels among the rest of a process: threads, forks, signals and the floating-point unit."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, assert_same_entries, dense, large
from support.processes import output_of
from support.systems import needs_fork, wrappable_compiler


@needs_fork
def test_a_forked_child_computes_after_its_parent_used_threads():
    script = """
        import multiprocessing, numpy as np, scipy.sparse as sp, sparsec
        A = sp.diags_array([1.0, 2.0, 3.0], offsets=[-7, 0, 7], shape=(50_000, 50_000), format="csr")
        def is_right(subscripts):
            other = A if subscripts == "ij,jk" else np.ones(50_000)
            return abs(sparsec.einsum(subscripts, A, other, threads=3) - A @ other).max() == 0
        print(is_right("ij,jk"))
        with multiprocessing.get_context("fork").Pool(2) as workers:
            print(*workers.map_async(is_right, ["ij,jk", "ij,j"]).get(600))
        print(is_right("ij,jk"))
    """
    assert output_of(script).split() == ["True"] * 4


def test_threads_share_a_kernel_from_its_first_call():
    count = 6
    kernel, start = sparsec.compile("C[i,k] = A[i,j] * B[j,k] * 41"), threading.Barrier(count)
    B = large(500, 500, 4000)
    kernel = kernel.bind(B=B)

    def work(number):
        A = large(1000, 500, 8000, seed=number)
        start.wait()
        for _ in range(5):
            assert_same_entries(kernel(A=A, threads=1 + number % 3), 41 * A @ B)

    with ThreadPoolExecutor(count) as workers:
        list(workers.map(work, range(count)))


INTERRUPTIBLE = """
    import os, signal, numpy as np, sparsec
    signal.signal(signal.SIGINT, signal.default_int_handler)
    def outcome(call):
        try:
            return call()
        except KeyboardInterrupt:
            return "interrupted"
"""


def test_ctrl_c_during_a_kernel_is_raised_when_it_returns():
    script = """
        stop = sparsec.Function("stop", "({ extern int raise(int); x < 0 ? raise(2) : x; })")
        kernel = sparsec.compile("y = stop(x)", definitions=[stop])
        print(outcome(lambda: kernel(x=-1.0)), outcome(lambda: kernel(x=3.0)))
    """
    assert output_of(INTERRUPTIBLE, script) == "interrupted 3.0"


def test_ctrl_c_during_a_kernel_frees_its_sparse_result():
    script = """
        import scipy.sparse as sp
        from sparsec.backends.c import pool
        from support.allocator import CountingPool
        counting = CountingPool()
        pool.shared = lambda: counting
        stop = sparsec.Function("stop", "({ extern int raise(int); x < 0 ? raise(2) : x; })")
        kernel = sparsec.compile("C[i,j] = stop(x) * A[i,j] + A[j,i]", definitions=[stop])
        A = sp.eye_array(3, format="csr")
        print(outcome(lambda: kernel(A=A, x=-1.0)), counting._live())
    """
    assert output_of(INTERRUPTIBLE, script, PYTHONPATH=os.pathsep.join(sys.path)) == "interrupted 0"


def test_ctrl_c_ends_the_compiler_and_the_next_call_works(tmp_path):
    wrapper, trigger = tmp_path / "cc", tmp_path / "trigger"
    # More output than a pipe holds, so that the signal comes while Python waits for the compiler.
    interrupt = f'echo $$ > "{trigger}"; head -c 2000000 /dev/zero; kill -INT $PPID; exec sleep 800'
    wrapper.write_text(
        f'#!/bin/sh\nif [ -e "{trigger}" ]; then {interrupt}; fi\nexec "{wrappable_compiler()}" "$@"\n'
    )
    wrapper.chmod(0o755)
    script = f"""
        from contextlib import suppress
        from pathlib import Path
        kernel, trigger = sparsec.compile("y = 2 * x"), Path({str(trigger)!r})
        sparsec.evaluate("y = x", x=1)  # so that nothing else is built beside the kernel
        trigger.touch()
        print(outcome(lambda: kernel(x=1.0)))
        signal.alarm(60)
        with suppress(ChildProcessError):  # A killed process exists until someone has waited for it.
            os.waitpid(int(trigger.read_text()), 0)
        try:
            os.kill(int(trigger.read_text()), 0)
        except ProcessLookupError:
            print("ended")
        trigger.unlink()
        print(kernel(x=3.0))
    """
    assert output_of(INTERRUPTIBLE, script, CC=str(wrapper)).split() == ["interrupted", "ended", "6.0"]


@pytest.mark.shipped_flags
def test_a_kernel_changes_no_floating_point_mode():
    def modes():
        tiny, third = np.float64(5e-324), np.longdouble(1) / 3
        return (tiny * 3).tobytes(), str(third), str(np.float64(1) / 10), str(np.float64(-1) / 10)

    x = np.tile([5e-324, np.inf, np.nan, -0.0], 50_000)
    before, expected = modes(), x * 43
    assert_equal(sparsec.evaluate("y[i] = x[i] * 43", x=x, threads=3).view(np.int64), expected.view(np.int64))
    assert modes() == before and np.float64(5e-324) * 3 > 0


def test_a_kernel_leaves_numpy_no_floating_point_error():
    with np.errstate(all="raise"):
        assert np.isinf(sparsec.evaluate("y[i] = x[i] / 0", x=dense(4))).all()
        assert (dense(4) + 1).shape == (4,)
