import gc
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec import cache
from sparsec.backends.c import compiler, cores, loader, pool, probe, toolchain
from sparsec.errors import ToolchainError
from sparsec.ir.target import Target
from support.examples import assert_equal, dense, large
from support.processes import output_of
from support.systems import needs_fork, needs_shell, not_on_windows, wrappable_compiler

SUM = """
#include <stdint.h>
int sum(int64_t n, const double *x, double *total) {
  for (int64_t i = 0; i < n; i++) *total += x[i];
  return 7;
}
"""
ANSWER = "int answer(void) { return 42; }\n"
SUPPORT = (
    'int six(void) { return 6; }\nconst char *unused(void) { return "never called"; }\n',
    "int six(void);\nint times_six(int x) { return x * six(); }\n",
)


@pytest.fixture(autouse=True)
def no_extra_flags(monkeypatch):
    monkeypatch.delenv("SPARSEC_CFLAGS", raising=False)


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Point CC at a script that runs `prelude` and then the real compiler; returns a count of its runs."""
    real = wrappable_compiler()
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path / "cache"))
    script, log = tmp_path / "wrapped cc", tmp_path / "runs"

    def wrap(prelude=""):
        script.write_text(f'#!/bin/sh\necho run >> "{log}"\n{prelude}\nexec "{real}" "$@"\n')
        script.chmod(0o755)
        log.write_text("")
        monkeypatch.setenv("CC", f"'{script}' -DFROM_CC=5")
        return lambda: len(log.read_text().split())

    return wrap


def in_new_process(script):
    return output_of("import os, sys; from sparsec.backends.c import compiler, loader, toolchain", script)


def total_of(x):
    total = np.zeros(1)
    function = loader.load(SUM, "sum", ["int64", "pointer", "pointer"])
    assert function(x.size, loader.pointer(x), loader.pointer(total)) == 7
    return total[0]


def times_six(number, support=SUPPORT):
    source = f"int times_six(int);\nint f(void) {{ return times_six({number}); }}\n"
    return loader.load(source, "f", [], support=support)()


def adopted(count, free=None):
    """0, 1, 2 and so on, in memory that C has allocated."""
    shared = pool.shared()
    address = int(loader._ffi.cast("intptr_t", shared._allocate(4 * count + 1)))
    array = loader.adopt(address, count, np.int32, free or shared._free)
    array[:] = range(count)
    return array


@pytest.mark.parametrize("name", ["gcc", "clang"])
@not_on_windows("only zig is supported there")
def test_each_compiler_builds_without_warnings(name, monkeypatch):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    monkeypatch.setenv("CC", name)
    monkeypatch.setenv("SPARSEC_CFLAGS", "-Wall -Wextra -Werror")
    assert total_of(np.arange(5.0)) == 10
    assert times_six(7) == 42
    assert toolchain.current().command[0].endswith(name)
    findings = toolchain.current().findings
    assert ("-funswitch-loops" in findings.compiler.flags) == ("clang" not in findings.version.lower())
    assert toolchain.target().vector_bytes in (16, 32, 64)
    assert np.float64(5e-324) * 2 > 0, "loading made the processor flush subnormals"


def test_pointers_to_read_only_empty_and_null():
    assert total_of(np.frombuffer(np.ones((2, 3)).tobytes()).reshape(2, 3)) == 6
    assert total_of(np.empty((0, 3))) == 0
    assert loader.load(SUM, "sum", ["int64", "pointer", "pointer"])(0, loader.NULL, loader.NULL) == 7
    with pytest.raises(ValueError, match="contiguous"):
        loader.pointer(np.ones(4)[::2])


def test_adopted_memory_is_freed_with_its_last_view():
    freed = []

    def free(memory):
        freed.append(pool.shared()._free(memory))

    view = adopted(5, free)[2:]
    gc.collect()
    view += 1
    assert (view.tolist(), len(freed)) == ([3, 4, 5], 0)
    del view
    assert len(freed) == 1
    assert adopted(0, free).shape == (0,)
    assert len(freed) == 2


def test_adopting_no_memory():
    assert pool.shared().adopt(0, 0, np.complex64).dtype == np.complex64
    with pytest.raises(MemoryError):
        pool.shared().adopt(0, 3, np.float64)


def test_scipy_takes_adopted_arrays_without_a_copy():
    data, indices, indptr = map(adopted, (3, 3, 4))
    A = scipy.sparse.csr_array((data, indices, indptr), shape=(3, 3))
    assert A.diagonal().tolist() == [0, 1, 2]
    assert np.shares_memory(A.data, data)


def test_a_warm_process_runs_no_compiler_and_damage_is_repaired(wrap_compiler):
    runs = wrap_compiler()
    script = f"print(loader.load({ANSWER!r}, 'answer', [])(), 'pycparser' in sys.modules)"
    assert in_new_process(script) == "42 False"
    cold = runs()
    assert cold == 2 or toolchain.current().shortcomings()
    assert (in_new_process(script), runs()) == ("42 False", cold)
    (library,) = (entry.path for entry in cache.entries() if entry.is_library)
    library.write_bytes(library.read_bytes()[:1000])
    assert (in_new_process(script), runs()) == ("42 False", cold + 1)


def test_support_code_is_compiled_once_for_all_kernels(wrap_compiler):
    runs = wrap_compiler()
    toolchain.current()
    probes = runs()
    assert (times_six(1), runs() - probes) == (6, 4)  # two units, the kernel and the link
    assert (times_six(2), runs() - probes) == (12, 5)


def test_a_library_depends_on_its_support_code_and_keeps_only_what_it_calls(wrap_compiler):
    wrap_compiler()
    assert times_six(1) == 6
    (library,) = (entry.path for entry in cache.entries() if entry.is_library)
    assert b"never called" not in library.read_bytes()
    assert times_six(1, ["int six(void) { return 7; }", SUPPORT[1]]) == 7


def test_support_code_is_compiled_beside_the_kernel(wrap_compiler, tmp_path, monkeypatch):
    met = tmp_path / "met"
    met.mkdir()
    wait = f'touch "{met}/$$"; until [ $(ls "{met}" | wc -l) -ge 3 ]; do sleep 0.01; done'
    wrap_compiler(f'case "$*" in *" -c "*) {wait};; esac')
    monkeypatch.setattr(compiler, "TIME_LIMIT_SECONDS", 30)
    monkeypatch.setattr(cores, "available", lambda: 3)
    assert times_six(3) == 18


def test_but_by_no_more_compilers_than_there_are_cores(wrap_compiler, tmp_path, monkeypatch):
    alone = f'mkdir "{tmp_path}/busy" || touch "{tmp_path}/met"; sleep 0.1; rmdir "{tmp_path}/busy"'
    wrap_compiler(f'case "$*" in *" -c "*) {alone};; esac')
    monkeypatch.setattr(cores, "available", lambda: 1)
    assert times_six(3) == 18
    assert not (tmp_path / "met").exists()


def test_bad_support_code_shows_the_compilers_message():
    with pytest.raises(ToolchainError, match=r"support\.c:1.*undeclared"):
        times_six(1, ["int times_six(int x) { return nowhere; }"])


def test_threads_share_one_build(wrap_compiler):
    runs = wrap_compiler()
    toolchain.current()
    probes = runs()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: loader.load(ANSWER, "answer", [])(), range(4))) == [42] * 4
    assert runs() == probes + 1


@pytest.mark.parametrize("stage", ["", "toolchain.current()"], ids=["probing", "building"])
@needs_fork
def test_a_fork_during_a_build_leaves_no_lock_held(stage, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    script = f"""
import signal, threading
{stage}
source, run, started = {ANSWER!r}, compiler.Compiler._run, threading.Event()
compiler.Compiler._run = lambda *arguments: (started.set(), threading.Event().wait())
threading.Thread(target=loader.load, args=(source, "answer", []), daemon=True).start()
started.wait()
compiler.Compiler._run = run
if os.fork() == 0:
    signal.alarm(60)
    os._exit(loader.load(source, "answer", [])())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert in_new_process(script) == "42"


def test_calls_release_the_gil():
    source = "int wait_for(volatile char *flags) { flags[0] = 1; while (!flags[1]) {} return 0; }"
    script = f"""
import numpy, threading
flags = numpy.zeros(2, "int8")
function = loader.load({source!r}, "wait_for", ["pointer"])
threading.Thread(target=function, args=[loader.pointer(flags)]).start()
while not flags[0]:
    pass
flags[1] = 1
print("ran meanwhile")
"""
    assert in_new_process(script) == "ran meanwhile"


def test_flags_reach_the_compiler_and_the_key(wrap_compiler, monkeypatch):
    wrap_compiler()
    for value in (1, 2):
        monkeypatch.setenv("SPARSEC_CFLAGS", f"-DVALUE={value}")
        assert loader.load("int f(void) { return FROM_CC + VALUE; }", "f", [])() == 5 + value


@pytest.mark.parametrize("change", ["processor", "compiler"])
def test_nothing_is_reused_after_a_change_of(change, wrap_compiler, monkeypatch):
    runs = wrap_compiler()
    loader.load(ANSWER, "answer", [])
    cold = runs()
    monkeypatch.setattr(toolchain, "_known", {})
    if change == "processor":
        monkeypatch.setattr(probe, "processor", lambda: "another")
    else:
        os.utime(compiler.candidates()[0].command[0], (0, 0))
    loader.load(ANSWER, "answer", [])
    assert runs() == 2 * cold


def test_a_lesser_compiler_warns_once_and_is_not_held_to_its_failure(wrap_compiler, tmp_path, monkeypatch):
    mended = tmp_path / "mended"
    wrap_compiler(f'case "$*" in *=native*) [ -e "{mended}" ] || exit 1;; esac')
    with pytest.warns(RuntimeWarning, match="baseline") as caught:
        assert total_of(np.ones(3)) == 3
        assert loader.load(ANSWER, "answer", [])() == 42
    assert len(caught) == 1
    mended.touch()
    monkeypatch.setattr(toolchain, "_known", {})
    assert toolchain.current().shortcomings() is None


def test_a_parallel_vector_kernel_is_right_with_the_least_compiler(wrap_compiler):
    wrap_compiler('case "$*" in *-fopenmp*|*=native*) exit 1;; esac')
    A, X = large(3000, 300, 30_000), dense(300, 21)
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X, threads=3)
    assert "parallel" in str(kernel.schedule) and "vectorize" in str(kernel.schedule)
    with pytest.warns(RuntimeWarning, match="baseline"):
        assert_equal(kernel(A=A, X=X), A @ X)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
@pytest.mark.parametrize("flags", ["", "-mno-avx512f", "-mno-avx2"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_the_rows_of_a_product_are_sorted_with_any_instructions(flags, index_type, monkeypatch):
    monkeypatch.setenv("SPARSEC_CFLAGS", flags)
    width, rng = 40_001, np.random.default_rng(0)
    # Rows that are empty, short and scattered, one long run, and full; each kind lasts until its marks pay.
    lengths = np.repeat([0, 1, 7, 40, 3000, 20_000, width, 2], 6)
    rows = [np.sort(rng.choice(width, length, replace=False)) for length in lengths]
    rows += [np.arange(width - 700, width)] * 6
    pos = np.cumsum([0, *map(len, rows)])
    B = scipy.sparse.csr_array((rng.uniform(1, 2, pos[-1]), np.concatenate(rows), pos), (len(rows), width))
    A = scipy.sparse.diags_array([2.0, 3.0], offsets=[0, 1], shape=(len(rows),) * 2, format="csr")
    for matrix in (A, B):
        matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    product, expected = sparsec.compile("C[i,k] = A[i,j] * B[j,k]", A=A, B=B)(A=A, B=B), A @ B
    expected.sort_indices()
    assert np.array_equal(product.indices, expected.indices) and np.allclose(product.data, expected.data)


@pytest.mark.skipif(not shutil.which("clang"), reason="it takes Clang to compile for other processors")
@pytest.mark.parametrize("processor", ["aarch64", "riscv64"])
def test_the_c_compiles_for_other_processors(processor, monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "target", lambda: Target(16, 32))
    program = "Y[i,k] = exp(sum(j, A[i,j] * X[j,k])); y[i] = A[i,j] * x[j]; C[i,k] = A[i,j] * A[j,k]"
    operands = {"A": large(3000, 3000, 90_000), "X": dense(3000, 21), "x": dense(3000)}
    source = sparsec.compile(program, operands, outputs=["Y", "y", "C"]).source
    flags = [f"--target={processor}-linux-gnu", "-ffreestanding", "-Wall", "-Wextra", "-Werror"]
    command = ["clang", *flags, "-c", "-x", "c", "-", "-o", tmp_path / "kernel.o"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("variable", ["CC", "PATH"])
def test_a_missing_compiler_says_how_to_install_one(variable, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    with pytest.raises(ToolchainError, match=r"found.*pip install ziglang.*sparsec\[zig\]"):
        loader.load(ANSWER, "answer", [])
    assert toolchain.target() == Target()


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("echo 'stdlib.h: missing' >&2; exit 1", "stdlib.h: missing"),
        ("exit 0", "wrote no library"),
        ("echo 'No space left on device' >&2; exit 1", "SPARSEC_CACHE_DIR"),
    ],
)
def test_a_failing_compiler_is_reported(prelude, message, wrap_compiler):
    wrap_compiler(prelude)
    with pytest.raises(ToolchainError, match=message):
        loader.load(ANSWER, "answer", [])


def test_a_hung_compiler_is_stopped(wrap_compiler, monkeypatch):
    wrap_compiler("exec sleep 600")
    monkeypatch.setattr(compiler, "TIME_LIMIT_SECONDS", 0.1)
    with pytest.raises(ToolchainError, match="did not finish"):
        loader.load(ANSWER, "answer", [])


def test_bad_c_shows_the_compilers_message():
    with pytest.raises(ToolchainError, match=r"kernel\.c:1.*undeclared"):
        loader.load("int f(void) { return nowhere; }", "f", [])


@pytest.mark.parametrize("flags", ["-ffast-math", "-g -Ofast", "'unclosed"])
def test_harmful_flags_are_refused(flags, monkeypatch):
    monkeypatch.setenv("SPARSEC_CFLAGS", flags)
    with pytest.raises(ToolchainError, match="SPARSEC_CFLAGS"):
        loader.load(ANSWER, "answer", [])


def test_a_wrapper_may_not_link_in_a_change_of_floating_point_modes(wrap_compiler):
    wrap_compiler('set -- "$@" -funsafe-math-optimizations -fno-associative-math')
    tiny = np.float64(5e-324)
    with suppress(ToolchainError):  # Newer compilers link no such thing into a library.
        toolchain.current()
    assert tiny * 2 > 0


def test_fast_math_from_a_wrapper_is_refused(wrap_compiler):
    wrap_compiler('set -- "$@" -ffast-math')
    with pytest.raises(ToolchainError, match="fast math"):
        toolchain.current()


def test_support_code_links_when_the_flags_name_a_language(monkeypatch):
    monkeypatch.setenv("SPARSEC_CFLAGS", "-O0 -x c")
    caller = "int seven(void); int call(void) { return seven(); }"
    assert loader.load(caller, "call", [], support=["int seven(void) { return 7; }"])() == 7


def test_a_function_that_is_not_exported_is_the_toolchains_fault(monkeypatch):
    monkeypatch.setenv("SPARSEC_CFLAGS", "-fvisibility=hidden")
    with pytest.raises(ToolchainError, match="did not export"):
        loader.load("int hidden(void) { return 7; }", "hidden", [])


PRODUCTS = """
    import numpy as np, scipy.sparse as sp, sparsec
    A = sp.random_array((3000, 3000), density=0.005, format="csr", rng=0)
    print(abs(sparsec.einsum("ij,jk", A, A) - A @ A).max() < 1e-12)
"""


def test_a_warm_cache_needs_no_compiler_on_any_host(tmp_path):
    assert output_of(PRODUCTS, SPARSEC_CACHE_DIR=str(tmp_path)) == "True"
    elsewhere = "import sys, platform; sys.modules['ziglang'] = None; platform.node = lambda: 'elsewhere'"
    cold = """
        try:
            sparsec.einsum("ij->i", A)
        except sparsec.ToolchainError as error:
            print(str(error)[:23])
    """
    printed = output_of(elsewhere, PRODUCTS, cold, SPARSEC_CACHE_DIR=str(tmp_path), PATH="", CC=None)
    assert printed.splitlines() == ["True", "No C compiler was found"]


@pytest.mark.parametrize("broken", [False, pytest.param(True, marks=needs_shell)], ids=["absent", "broken"])
def test_zig_stands_in_for_the_systems_compiler(broken, tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    if broken:  # as on a Mac without the developer's tools
        (tmp_path / "cc").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "cc").chmod(0o755)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert toolchain.current().findings.compiler.is_zig
    z = np.array([1 + 2j, 3 - 1j])
    assert_equal(
        sparsec.evaluate(f"y[i] = exp(z[i]) / z[i] + z[i] ** -{2 + broken}", z=z),
        np.exp(z) / z + z ** -(2 + broken),
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_library_is_unloaded_with_its_last_kernel(tmp_path):
    script = """
        import gc, os, sparsec
        def loaded():
            gc.collect()
            files = {line.split()[-1] for line in open("/proc/self/maps")}
            return sum(os.environ["SPARSEC_CACHE_DIR"] in file for file in files)
        kernels = [sparsec.compile(f"y = {factor} * x") for factor in (2, 2, 3)]
        print(*(kernel(x=1) for kernel in kernels), loaded())
        while kernels:
            print(kernels.pop()(x=1), loaded())
    """
    printed = output_of(script, SPARSEC_CACHE_DIR=str(tmp_path)).splitlines()
    assert printed == ["2 2 3 3", "3 2", "2 2", "2 1"]  # the pool of threads stays


def test_a_compiler_that_fails_on_a_full_disk_is_not_blamed(wrap_compiler):
    wrap_compiler("echo 'internal error' >&2; exit 1")
    script = """
import resource, sparsec
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    toolchain.current()
except sparsec.ToolchainError as error:
    print(error)
"""
    assert "has free space" in (message := in_new_process(script)) and "install" not in message


@pytest.mark.skipif(sys.platform != "linux", reason="other loaders expand no $ORIGIN")
def test_a_cache_that_the_loader_cannot_read_is_named(wrap_compiler, tmp_path, monkeypatch):
    wrap_compiler()
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path / "$ORIGIN"))  # which the loader would expand
    with pytest.raises(ToolchainError, match=r"cannot be loaded from .*ORIGIN.*SPARSEC_CACHE_DIR"):
        loader.load(ANSWER, "answer", [])


def test_apples_stubs_are_tried_after_zig_until_the_tools_are_installed(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    for name in ("CC", "DEVELOPER_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(shutil, "which", lambda name, path="/usr/bin": f"{path}/{name}")
    monkeypatch.setattr(os.path, "abspath", str)
    monkeypatch.setattr(compiler, "_APPLES_TOOLS", [tmp_path / "tools"])
    monkeypatch.setattr(sys, "platform", "darwin")
    assert [found.is_zig for found in compiler.candidates()] == [True, False, False, False]
    (tmp_path / "tools").mkdir()
    assert [found.is_zig for found in compiler.candidates()] == [False, False, False, True]


def test_backslashes_in_cc_are_kept_on_windows(monkeypatch):
    monkeypatch.setenv("CC", r'"C:\Program Files\zig.exe" cc -IC:\new')
    monkeypatch.setattr(sys, "platform", "win32")
    assert compiler.words("CC") == (r"C:\Program Files\zig.exe", "cc", r"-IC:\new")


@not_on_windows("it has no realpath")
def test_c_that_includes_a_header_gets_the_current_version_of_a_function():
    # The oldest realpath of glibc refuses to allocate its result.
    source = '#include <stdlib.h>\nint resolves(void) { return realpath("/", 0) != 0; }\n'
    if toolchain.current().findings.compiler.is_zig:
        pytest.skip("Zig links with no C library")
    assert loader.load(source, "resolves", [])() == 1


@pytest.mark.parametrize("flags", ["", "-Wl,--no-undefined"])
def test_c_without_headers_finds_the_c_library(flags, monkeypatch):
    if flags and (sys.platform != "linux" or toolchain.current().findings.compiler.is_zig):
        pytest.skip("the flag is for GNU's linker")
    monkeypatch.setenv("SPARSEC_CFLAGS", flags)
    source = "int clears(char *text, long long n) { __builtin_memset(text, 1, n); return text[n - 1]; }\n"
    assert loader.load(source, "clears", ["pointer", "int64"])(loader.pointer(np.zeros(99, np.int8)), 99) == 1
