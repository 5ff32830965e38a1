"""A level, a function and a schedule step can each be added in one file outside the package.

Each runs in a process of its own, since a definition lasts as long as its process.
"""

import shutil
from pathlib import Path

import pytest

from sparsec import pipeline, resources  # noqa: F401 (the pipeline imports every built-in definition)
from support.examples import first
from support.processes import output_of

OPERANDS = """
import numpy as np, scipy.sparse as sp, sparsec
from numpy.testing import assert_allclose, assert_array_equal

D = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 0, -3, 4], [0, 5, 0, 0]])
A, x = sp.csr_array(D), np.arange(4.0)
SPMV, SKYLINE = "y[i] = A[i,j] * x[j]", "(i, j) -> (i: dense, j: skyline)"
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "extensions", tmp_path / "extensions")


@pytest.fixture
def run(folder):
    """What a script prints after importing `extension`, if there is one. A test's scripts share a cache."""

    def run(extension, script):
        imports = f"import sys; sys.path.insert(0, {str(folder)!r}); import {extension}" if extension else ""
        return output_of(imports, OPERANDS, script, PYTHONDONTWRITEBYTECODE="1")

    return run


def test_a_level(run):
    script = """
        S = sparsec.tensor(A, SKYLINE)
        assert_array_equal(S.toarray(), D)
        assert_array_equal(sparsec.evaluate("y[i] = S[i,j] * x[j] + S[i,i]", S=S, x=x), D @ x + D.diagonal())
        C = sparsec.evaluate("C[i,j] = S[i,j] + A[j,i]", S=S, A=A, formats={"C": SKYLINE})
        assert_array_equal(C.toarray(), D + D.T)
        print(S.nnz, C.format)
    """
    assert run("skyline", script) == "6 (i, j) -> (i: dense, j: skyline)"


def test_a_function_from_libm(run):
    script = """
        tan = sparsec.compile("y[i] = tan(x[i])")
        for operand in (x, x.astype(np.float32), x.astype(int), x + 1j):
            assert_allclose(tan(x=operand), np.tan(operand), rtol=1e-6, strict=True)
        assert_allclose(tan.vjp(np.ones(4), x=x)["x"], np.cos(x) ** -2)
        C = sparsec.evaluate("C[i,j] = tan(A[i,j])", A=A)
        assert_allclose(C.toarray(), np.tan(D))
        print(C.format, C.nnz)
    """
    assert run("tan", script) == "csr 5"


def test_a_function_with_c_of_its_own(run):
    script = """
        versin = sparsec.compile("y[i] = versin(x[i])")
        for operand in (x, x.astype(np.float32)):
            assert_allclose(versin(x=operand), 1 - np.cos(operand), rtol=1e-6, strict=True)
        assert_allclose(versin.vjp(np.ones(4), x=x)["x"], np.sin(x))
        C = sparsec.evaluate("C[i,j] = versin(A[i,j])", A=A)
        assert_allclose(C.toarray(), 1 - np.cos(D))
        print(C.format, C.nnz)
    """
    assert run("tan", script) == "csr 5"


def test_a_step(run):
    script = """
        spmv = lambda schedule: sparsec.compile(SPMV, A=A, x=x, schedule=schedule)
        assert spmv("parallel(i)").source != spmv("parallel(i); serial(i)").source == spmv("").source
        built = sparsec.Schedule().parallel("i").serial("i")
        assert built == sparsec.Schedule("parallel(i); serial(i)") == spmv(built).schedule
        assert_array_equal(spmv(built)(A=A, x=x), D @ x)
        try:
            spmv("serial(i)")
        except sparsec.ScheduleError as error:
            print(error)
    """
    assert "i is serial already" in run("serial", script)


@pytest.mark.parametrize(
    ("extension", "call", "result", "refusal"),
    first(
        1,
        [
            ("skyline", "SPMV, A=A, x=x, formats={'A': SKYLINE}", "[4. 0. 6. 5.]", "skyline is not a level"),
            ("tan", "'y[i] = tan(x[i])', x=x", "[ 0.   1.6 -2.2 -0.1]", "tan"),
            (
                "serial",
                "SPMV, A=A, x=x, schedule='unroll(j); serial(j)'",
                "[4. 0. 6. 5.]",
                "serial is not a step",
            ),
        ],
    ),
    ids=["level", "function", "step"],
)
def test_a_cached_kernel_serves_only_processes_with_its_extension(run, extension, call, result, refusal):
    script = f"""
        try:
            print(sparsec.evaluate({call}).round(1))
        except sparsec.Error as error:
            print("refused:", error)
    """
    assert run(extension, script) == result
    without = run(None, script)
    assert without.startswith("refused:") and refusal in without
    assert run(extension, script) == result


@pytest.mark.parametrize(
    ("extension", "old", "new", "expression"),
    first(
        1,
        [
            ("skyline", "position + fields", "position + 1 + fields", "SPMV, formats={'A': SKYLINE}"),
            ("tan", 'libm("tan")', 'libm("atan")', "'y[i] = tan(x[i])'"),
            ("serial", 'mode=""', 'mode="unroll"', "SPMV, schedule='parallel(i); serial(i)'"),
        ],
    ),
    ids=["level", "function", "step"],
)
def test_a_cached_kernel_does_not_outlive_an_edit_of_its_extension(
    run, folder, extension, old, new, expression
):
    script, path = f"print(sparsec.compile({expression}).source)", folder / f"{extension}.py"
    before = run(extension, script)
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert run(extension, script) != before


def test_nor_a_function_that_was_defined_in_no_file(run):
    script = """
        from sparsec.ir.notation.functions import define, libm
        define("f", np.{0}, libm=libm("{0}"))
        print(np.allclose(sparsec.evaluate("y[i] = f(x[i])", x=x), np.{0}(x)))
    """
    assert [run(None, script.format(name)) for name in ("tan", "sinh")] == ["True", "True"]


def test_what_is_built_in_is_no_extension():
    assert resources.EXTENSIONS == []
