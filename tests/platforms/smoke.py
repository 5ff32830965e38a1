"""What is most likely to differ between systems and processors, with the flags that users get.

pytest collects this file only where it is named, as `.ci/platforms` and the GitHub workflow do.
"""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import sparsec
from support.processes import output_of
from support.systems import IS_WINDOWS

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import contenders
from inputs import Input
from workloads import WORKLOADS

pytestmark = pytest.mark.shipped_flags


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_raced_workload_agrees_with_scipy(name):
    """The input is large enough for threads."""
    workload = WORKLOADS[name]
    operands = workload.operands(Input("stencil" if name.startswith("bsr") else "power-law", 20_000))
    reference, _ = contenders.prepare(contenders.REFERENCE, workload, operands)
    expected = reference()
    for contender in contenders.OURS[: 2 if workload.bound else 1]:
        call, _ = contenders.prepare(contender, workload, operands)
        result = call()
        assert result.shape == expected.shape and sp.issparse(result) == sp.issparse(expected)
        if sp.issparse(expected):
            assert result.nnz == expected.nnz
            assert (abs(result - expected) > 1e-4 * abs(expected)).nnz == 0
        else:
            np.testing.assert_allclose(result, expected, rtol=1e-3)


COMPLEX = {
    **{f"{f}(x[i])": f"np.{f}(x)" for f in ("abs", "sqrt", "exp", "log", "tanh", "conj", "real", "imag")},
    "sin(x[i]) + cos(x[i])": "np.sin(x) + np.cos(x)",  # compilers turn this into sincos
    "x[i] * z[i]": "x * z",
    "x[i] / z[i]": "x / z",
    "x[i] ** z[i]": "x**z",
}
REAL = {
    **COMPLEX,
    **{f"{f}(x[i])": f"np.{f}(x)" for f in ("expm1", "log1p", "log2", "log10", "floor", "ceil", "round")},
    "erf(x[i])": "scipy.special.erf(x)",
    "gelu(x[i])": "x * scipy.special.ndtr(x)",
    "x[i] % z[i]": "x % z",
    "x[i] // z[i]": "x // z",
    "2 ** x[i] + 10 ** z[i]": "2**x + 10**z",  # and these into exp2 and exp10
    "2.0 ** i": "2.0 ** np.arange(len(x))",  # and this into ldexp
    "maximum(x[i], z[i])": "np.maximum(x, z)",
}


@pytest.mark.parametrize("schedule", [None, ""])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_functions_of_the_c_library_link_and_agree_with_numpy(dtype, schedule):
    table, parts = (COMPLEX, [1, 1j]) if "complex" in dtype else (REAL, [1, 1])
    x, z = (np.random.default_rng(0).uniform(0.1, 1.5, (2, 37, 2)) @ parts).astype(dtype)
    program = "\n".join(f"y{n}[i] = {text}" for n, text in enumerate(table))
    results = sparsec.evaluate(
        program, x=x, z=z, schedule=schedule, outputs=[f"y{n}" for n in range(len(table))]
    )
    for result, (text, model) in zip(results, table.items(), strict=True):
        expected = eval(model, {"np": np, "scipy": scipy, "x": x, "z": z})
        np.testing.assert_allclose(result, expected, rtol=1000 * np.finfo(dtype).eps, err_msg=text)


@pytest.mark.parametrize(
    ("code", "model", "dtype"),
    [
        ("lgamma(x) + hypotf(x, 2)", lambda x: scipy.special.gammaln(x) + np.hypot(x, 2), "float32"),
        (
            "isnan(x) || isinf(x) || signbit(x) ? 0 : ldexpf(x, x)",
            lambda x: np.ldexp(x, x.astype(int)),
            "float32",
        ),
        ("x * x / (x + 1)", lambda x: x * x / (x + 1), "complex128"),
    ],
    ids=["functions", "macros", "complex"],
)
def test_a_users_c_may_use_math_h_and_complex_arithmetic(code, model, dtype):
    x = np.linspace(1, 9, 20).astype(dtype) * (1 + 2j if "complex" in dtype else 1)
    y = sparsec.evaluate("y[i] = own(x[i])", x=x, definitions=[sparsec.Function("own", code)])
    np.testing.assert_allclose(y, model(x), rtol=1e-5)


def test_integers_have_the_widths_and_signs_of_numpys():
    """C's `long` has 32 bits on Windows, and its `char` has no sign on Arm."""
    wide, narrow = np.array([2**40 + 1, -(2**62), 7]), np.int8([-128, -1, 127])
    program = "a[i] = abs(w[i]) // 3; b[i] = n[i] < 0; s = w[i] * n[i]"
    a, b, s = sparsec.evaluate(program, w=wide, n=narrow, outputs=["a", "b", "s"])
    assert (a.tolist(), b.tolist(), s) == ((abs(wide) // 3).tolist(), [True, True, False], wide @ narrow)


def test_a_frame_of_many_pages_on_every_thread():
    """Windows commits a stack page by page, so such a function has to call a helper that touches each."""
    body = "({ volatile double pages[20000]; pages[0] = x; pages[19999] = 1; pages[0] + pages[19999]; })"
    options = {"definitions": [sparsec.Function("next", body)], "schedule": "parallel(i)", "threads": 3}
    x = np.arange(200_000.0)
    np.testing.assert_array_equal(sparsec.evaluate("y[i] = next(x[i])", x=x, **options), x + 1)


def test_every_core_takes_part_and_threadpoolctl_limits_them():
    """A worker that wakes late leaves its share to the caller, so the threads of many calls are counted."""
    script = """
        import os, sys, numpy as np, sparsec, threadpoolctl
        kind, name = ("unsigned", "__threadid") if os.name == "nt" else ("long", "pthread_self")
        thread = sparsec.Function("thread", f"({{ extern {kind} {name}(void); 0 * x + {name}(); }})")
        kernel = sparsec.compile("y[i] = thread(x[i])", definitions=[thread], schedule="parallel(i)")
        def team(expected, **options):
            seen, x = set(), np.zeros(10**6, np.int64)
            for _ in range(500):
                y = kernel(x=x, **options)
                seen.update(y[np.diff(y, prepend=0) != 0].tolist())
                if len(seen) >= expected:
                    return len(seen) == expected
        cores = min(4, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count())
        print(team(cores, threads=4 if cores == 4 else None), team(3, threads=3))
        with threadpoolctl.threadpool_limits(1):
            print(team(1))
    """
    assert output_of(script).split() == ["True"] * 3


def test_ctrl_c_ends_an_endless_kernel():
    """On Windows it comes as from the keyboard, so the process gets a console that nothing else uses."""
    script = """
        import ctypes, faulthandler, os, signal, threading, sparsec
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def press():
            if os.name != "nt":
                return os.kill(os.getpid(), signal.SIGINT)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a parent may have it ignored
            ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
        kernel = sparsec.compile("while x > 0: x = x * 1", x=0.0)
        kernel(x=0.0)
        faulthandler.dump_traceback_later(30, exit=True)
        for _ in range(2):
            try:
                threading.Timer(0.5, press).start()
                kernel(x=1.0)
            except KeyboardInterrupt:
                print("interrupted", kernel(x=-3.0))
    """
    flags = subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0
    command = [sys.executable, "-c", dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, creationflags=flags)
    assert done.stdout.splitlines() == ["interrupted -3.0"] * 2, done.stderr


SPGEMM = """
    import scipy.sparse as sp, sparsec
    A = sp.diags_array([1.0, 2.0, 3.0], offsets=[-7, 0, 7], shape=(50_000, 50_000), format="csr")
    def is_right():
        return (sparsec.einsum("ij,jk", A, A, threads=2) != A @ A).nnz == 0
    print(is_right())
"""
NO_COMPILER = """
    import os, sys
    os.environ["PATH"], sys.modules["ziglang"] = "", None
    from sparsec.backends.c import compiler
    assert not compiler.candidates()
"""


def test_a_warm_cache_needs_no_compiler(tmp_path):
    folder = str(tmp_path / "a cache of Zoë's, 缓存")
    assert output_of(SPGEMM, SPARSEC_CACHE_DIR=folder) == "True"
    assert output_of(NO_COMPILER, SPGEMM, SPARSEC_CACHE_DIR=folder, CC=None) == "True"


def test_the_cache_can_be_cleared_under_a_loaded_kernel(tmp_path):
    """Windows neither deletes nor replaces a library that some process has loaded."""
    script = f"""
        import subprocess, sys
        subprocess.run([sys.executable, "-m", "sparsec", "cache", "clear"], check=True, capture_output=True)
        subprocess.run([sys.executable, "-c", {dedent(SPGEMM)!r}], check=True)
        print(is_right())
    """
    assert output_of(SPGEMM, script, SPARSEC_CACHE_DIR=str(tmp_path)).split() == ["True"] * 3
