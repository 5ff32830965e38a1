"""The commands that compute, on loops, recurrences and numbers in subscripts."""

from pathlib import Path

import pytest

SWEEP = "for i: x[i] = (b[i] - sum(j, A[i,j] * x[j] where j != i)) / A[i,i]"


@pytest.fixture(autouse=True)
def files(folder, monkeypatch):
    monkeypatch.setenv("SPARSEC_CFLAGS", "-O0")
    Path("a.csv").write_text("1.0,1\n2,4\n")
    Path("b.csv").write_text("2.0,8\n")


@pytest.mark.parametrize(
    ("program", "operands", "printed"),
    [
        (SWEEP, "A=a.csv b=b.csv", "2.0 1.0"),
        (SWEEP, "A=a.csv b=b.csv x=b.csv", "-6.0 5.0"),
        ("while b[1] > t:\n  b[i] = b[i] / 2", "b=b.csv t=3", "0.5 2.0"),
        ("y[j] = A[r,j]", "A=a.csv r=-1", "2.0 4.0"),
        ("y[i] = topk(i, k, b[lo + i])", "b=b.csv lo=1 k=1", "8.0"),
    ],
)
def test_run(program, operands, printed, output):
    assert output("run", program, *operands.split()).split() == printed.split()


def test_bench_and_explain(output):
    assert "operand r:   1\n" in output("bench", "y[j] = A[r,j]", "A=a.csv", "r=1", "--repeat", "1")
    assert "x_old" in output("explain", SWEEP, "A=a.csv", "b=b.csv", "x=b.csv")
    assert "x_old" in output("explain", SWEEP, "--pass", "x")


def test_a_subscript_is_an_integer(refusal):
    assert "r: the value 0.5" in refusal("run", "y[j] = A[r,j]", "A=a.csv", "r=0.5")
