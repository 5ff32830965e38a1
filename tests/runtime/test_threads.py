"""The pool of threads, and how many of them a call gets."""

import os
import sys

import numpy as np
import pytest

from sparsec.backends.c import cores, threads
from sparsec.errors import OperandError
from support.processes import COUNTING_THREADS, output_of

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc, and forks")

# `used` is how many threads a process has for kernels after one more call, the caller's included.
KERNEL = f"""{COUNTING_THREADS}
import numpy as np, sparsec
kernel, x = sparsec.compile("y[i] = 2 * x[i]", schedule="parallel(i)"), np.ones(10**6)
others = running() - 1
def used(**options):
    assert kernel(x=x, **options).sum() == 2 * len(x)
    return running() - others
"""
# Each seat waits for all the others, so this returns only if they run at once.
MEETING = """
static void meet(void *closure, int64_t seat) {
  int64_t *counts = closure;
  __atomic_add_fetch(&counts[0], 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(&counts[0], __ATOMIC_SEQ_CST) < counts[1]) {}
  __atomic_add_fetch(&counts[2], 1 << seat, __ATOMIC_SEQ_CST);
}

int seats(int64_t team) {
  int64_t counts[] = {0, team, 0};
  sc_run_team(meet, counts, team);
  return counts[2];
}

static void count(void *closure, int64_t seat) { ((int64_t *)closure)[seat]++; }

int misses(int64_t team, int64_t rounds) {
  int64_t counts[8] = {0}, missed = 0;
  for (int64_t round = 1; round <= rounds; round++) {
    sc_run_team(count, counts, team);
    for (int64_t seat = 0; seat < team; seat++) missed += counts[seat] != round;
  }
  return missed;
}

typedef struct {
  sc_runs runs;
  int64_t parts, absent, takers[300];
} sharing;

static void take(void *closure, int64_t seat) {
  sharing *job = closure;
  for (int64_t part; seat != job->absent && (part = sc_next_part(&job->runs, seat)) < job->parts;)
    __atomic_add_fetch(&job->takers[part], 1, __ATOMIC_RELAXED);
}

int taken_once(int64_t parts, int64_t team, int64_t absent) {
  sharing job = {.parts = parts, .absent = absent};
  sc_open_runs(&job.runs, parts, team);
  sc_run_team(take, &job, team);
  int once = 0;
  for (int64_t part = 0; part < 300; part++) once += job.takers[part] == 1;
  return once;
}
"""
POOL = f"""
from sparsec.backends.c import printer, threads
library = threads.connected(printer.with_support({MEETING!r}))
seats, misses = library.function("seats", ["int64"]), library.function("misses", ["int64"] * 2)
"""


@pytest.mark.parametrize(("given", "count"), [(1, 1), (np.int8(3), 3), (10**30, threads.LIMIT)])
def test_good_values(given, count):
    assert threads.resolve(given) == count
    assert type(threads.resolve(given)) is int


@pytest.mark.parametrize("given", [0, -1, True, np.True_, 2.0, "2", [2], np.array([1, 2])], ids=repr)
def test_bad_values(given):
    with pytest.raises(OperandError, match="threads must be a positive integer"):
        threads.resolve(given)


def test_seats_run_at_once_also_after_the_workers_have_slept():
    script = "import time; print(seats(1), seats(2), seats(5), time.sleep(0.1), seats(3))"
    assert output_of(POOL, script) == "1 3 31 None 7"


def test_each_part_is_taken_once_even_from_the_run_of_a_seat_that_takes_none():
    script = """
once = library.function("taken_once", ["int64"] * 3)
cases = [(1, 1, -1), (32, 2, -1), (32, 2, 0), (35, 5, 3), (280, 70, 64)]
print({once(*case) == case[0] for case in cases for _ in range(200)})
"""
    assert output_of(POOL, script) == "{True}"


def test_each_seat_runs_once_while_callers_compete_for_the_workers():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        print(*ThreadPoolExecutor(4).map(misses, [2, 3, 4, 8], [20_000] * 4))
    """
    assert output_of(POOL, script) == "0 0 0 0"


@on_linux
def test_the_count_is_that_of_the_call_then_of_threadpoolctl_then_of_the_environment():
    script = """
        from threadpoolctl import threadpool_limits
        with threadpool_limits(1, user_api="openmp"):
            print(used(), used(threads=2))
        with threadpool_limits(3, user_api="openmp"):
            print(used())
        print(used(), used(threads=7))
    """
    assert output_of(KERNEL, script, OMP_NUM_THREADS="5,2").split() == ["1", "2", "3", "5", "7"]


@on_linux
def test_a_sliced_matrix_gets_the_threads_that_its_rows_would():
    script = """
        import scipy.sparse as sp
        A, ones = sp.random_array((1000, 500), density=0.1, format="csr"), np.ones(500)
        sliced = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=ones).bind(A=A)
        sliced(x=ones, threads=2)
        print("slice_rows" in str(sliced.schedule), running() - others)
    """
    assert output_of(KERNEL, script) == "True 2"


@on_linux
def test_affinity_is_honoured_when_it_falls_and_when_it_rises():
    script = """
        allowed = os.sched_getaffinity(0)
        used(threads=1)
        os.sched_setaffinity(0, [min(allowed)])
        print(used())
        os.sched_setaffinity(0, allowed)
        print(used())
    """
    counts = output_of(KERNEL, script, OMP_NUM_THREADS=None).split()
    assert counts == ["1", str(min(cores.available(), 10**6 // 8192))]


@pytest.mark.skipif(sys.platform != "win32", reason="it calls Windows")
def test_affinity_is_honoured_on_windows():
    script = """
        import ctypes
        assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), 1)
        from sparsec.backends.c import threads
        print(threads.resolve(None))
    """
    assert output_of(script, OMP_NUM_THREADS=None) == "1"


@pytest.mark.parametrize(
    ("memberships", "files", "most"),
    [
        ("0::/pod/box\n", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 3),
        ("0::/hidden\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        (
            "3:cpu,cpuacct:/a\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_a_quota_limits_the_cores(memberships, files, most, tmp_path, monkeypatch):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_quotas", cores._quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.available() == most


@on_linux
def test_a_child_has_all_its_threads_whatever_its_parent_was_doing():
    script = """
        import os, signal, threading
        threading.Thread(target=misses, args=(4, 10**12), daemon=True).start()
        for _ in range(5):
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(seats(4))
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output_of(POOL, script).split() == ["15"] * 5


@on_linux
def test_the_workers_of_a_forkserver_have_all_their_threads(tmp_path):
    (tmp_path / "preloaded.py").write_text(f"{POOL}\nseats(2)\ndef four(): return seats(4)")
    script = """
        import multiprocessing, preloaded
        multiprocessing.set_forkserver_preload(["preloaded"])
        with multiprocessing.get_context("forkserver").Pool(1) as workers:
            print(workers.apply_async(preloaded.four).get(60))
    """
    assert output_of(script, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])) == "15"


@on_linux
def test_a_call_goes_on_without_the_threads_that_cannot_start():
    script = """
        import threading
        print(used(threads=2))
        threading.stack_size(2**50)
        print(used(threads=6))
        threading.stack_size(0)
        x = x.astype("float32")
        print(used(threads=6))
    """
    assert output_of(KERNEL, script).split() == ["2", "2", "6"]


@on_linux
def test_no_openmp_is_loaded():
    script = (
        "used(threads=2); print(any('gomp' in line or 'libomp' in line for line in open('/proc/self/maps')))"
    )
    assert output_of(KERNEL, script) == "False"
