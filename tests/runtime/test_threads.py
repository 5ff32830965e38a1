import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from sparsec.backends.c import loader, threads, toolchain
from sparsec.errors import OperandError
from support.processes import output_of

TEAM = """
#include <omp.h>
#include <stdint.h>
int team(int64_t threads) {
  if (threads == 0) threads = omp_get_max_threads();
  if (threads == 1) return 1;
  int size = 0;
#pragma omp parallel num_threads(threads) reduction(+ : size)
  size += 1;
  return size;
}
"""
IN_CHILD = """
import multiprocessing, signal
def child():
    signal.alarm(60)
    from sparsec.backends.c import loader, threads
    print(loader.load(TEAM, "team", ["int64"])(threads.resolve(3)), flush=True)
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join()
"""


@pytest.fixture
def team():
    if not toolchain.current().openmp:
        pytest.skip("the compiler has no OpenMP")
    return loader.load(TEAM, "team", ["int64"])


def printed_by(script, **environment):
    return [int(word) for word in output_of(f"TEAM = {TEAM!r}", script, **environment).split()]


@pytest.mark.parametrize(("given", "count"), [(None, 0), (1, 1), (np.int8(3), 3), (10**30, threads.LIMIT)])
def test_good_values(given, count):
    assert threads.resolve(given) == count
    assert type(threads.resolve(given)) is int


@pytest.mark.parametrize("given", [0, -1, True, np.True_, 2.0, "2", [2], np.array([1, 2])], ids=repr)
def test_bad_values(given):
    with pytest.raises(OperandError, match="threads must be a positive integer"):
        threads.resolve(given)


def test_threadpoolctl_sets_the_default_only(team):
    with threadpool_limits(5, user_api="openmp"):
        assert (team(threads.resolve(None)), team(threads.resolve(3))) == (5, 3)


def test_a_child_is_safe_after_the_parent_used_threads(team):
    script = f"""
from sparsec.backends.c import loader, threads
team = loader.load(TEAM, "team", ["int64"])
print(team(threads.resolve(None)), flush=True)
{IN_CHILD}
print(team(threads.resolve(None)))
"""
    assert printed_by(script, OMP_NUM_THREADS="5") in ([5, 1, 5], [5, 3, 5])


@pytest.mark.parametrize("first", ["", "import sparsec.backends.c.threads"], ids=["late", "early"])
def test_a_child_is_safe_after_another_library_used_threads(first, team, tmp_path):
    library = tmp_path / "other.so"
    library.write_bytes(toolchain.current().build(TEAM))
    script = (
        f"{first}\nimport ctypes\nprint(ctypes.CDLL({str(library)!r}).team(ctypes.c_int64(3)), flush=True)"
    )
    assert printed_by(script + IN_CHILD) in ([3, 1], [3, 3])


def test_a_child_keeps_its_threads_if_the_parent_had_no_openmp(team):
    script = "from sparsec.backends.c import threads\nprint(+threads._gnu_openmp_is_loaded(), flush=True)"
    assert printed_by(script + IN_CHILD) in ([0, 3], [1, 1])  # Some builds of NumPy load OpenMP themselves.
