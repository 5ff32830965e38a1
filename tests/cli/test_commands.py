"""`run`, `explain`, `bench`, `doctor` and `cache`."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsec
from sparsec.cli.main import main

SPMV = "y[i] = A[i,j] * x[j]"
A = np.array([[1.0, 0, 2], [0, 3, 0]])


@pytest.fixture(autouse=True)
def files(folder):
    scipy.io.mmwrite("a.mtx", sp.coo_array(A))
    sp.save_npz("b.npz", sp.csr_array(A.T))
    Path("x.txt").write_text("1\n2\n3\n")


def test_a_sparse_product_from_file_to_file(output):
    product = "C[i,k] = A[i,j] * B[j,k]", "A=a.mtx", "B=b.npz"
    assert output("run", *product, "-o", "c.mtx") == ""
    np.testing.assert_array_equal(scipy.io.mmread("c.mtx").toarray(), A @ A.T)
    assert output("run", *product) == Path("c.mtx").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        [SPMV, "A=a.mtx", "x=x.txt"],
        ["--threads", "1", SPMV, "x=x.txt", "-f", "A=bsr(2,2)", "A=a.mtx"],
        ["y(i)=A(i,j)*x(j)", "-f=A:ds", "-i=A:a.mtx", "-i=x:x.txt", "-d=A:2,3", "-t=y:double"],
        ["ij,j->i", "a.mtx", "x.txt"],
        ["...j,j", "in1=x.txt", "a.mtx"],
    ],
)
def test_ways_to_name_operands(arguments, output):
    assert output("run", *arguments) == "7.0\n6.0\n"


@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
@pytest.mark.parametrize("kind", [np.asarray, sp.coo_array])
def test_a_row_or_a_column_serves_as_a_vector(shape, kind, output):
    scipy.io.mmwrite("x.mtx", kind(np.array([1.0, 2, 3]).reshape(shape)))
    assert output("run", SPMV, "A=a.mtx", "x=x.mtx") == "7.0\n6.0\n"


def test_a_column_serves_as_a_matrix(output):
    assert output("run", "Y[k,i] = A[i,j] * X[j,k]", "A=a.mtx", "X=x.txt") == "7.0 6.0\n"


def test_scalars_types_and_several_results(output):
    program = "threads[i] = a * x[i]; s = threads[i]", "a=0.5", "x=x.txt", "-t", "x=float32"
    assert output("run", *program, "--results", "threads,s") == "# threads\n0.5\n1.0\n1.5\n# s\n3.0\n"
    assert output("run", *program, "-o", "threads=t.npy", "-o=s:s.csv") == ""
    np.testing.assert_array_equal(np.load("t.npy"), np.array([0.5, 1, 1.5], np.float32), strict=True)
    assert sparsec.load("s.csv") == 3


def test_subscripts_are_read_as_integers(output, refusal):
    scatter = "run", "y[at[e]] = x[e]", "at=x.txt", "x=x.txt"
    assert "pass -n y=EXTENT" in refusal(*scatter)
    assert "at[2] is 3" in refusal(*scatter, "-n", "y=3")
    assert output(*scatter, "-n", "y=4").split() == ["0.0", "1.0", "2.0", "3.0"]


def test_a_tensor_of_order_three(output):
    Path("t.tns").write_text("1 2 3 1.5\n2 1 1 -1\n")
    assert output("run", "U[i,j,k] = 2 * T[i,j,k]", "T=t.tns", "-f", "T=csf") == "1 2 3 3.0\n2 1 1 -2.0\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["A=a.mtx"], "pass x=FILE"),
        (["a.mtx", "x.txt"], "NAME=FILE"),
        (["A=a.mtx", "x=x.txt", "z=x.txt"], "z is not an operand"),
        (["A=a.mtx", "x=x.txt", "x=x.txt"], "twice"),
        (["A=a.mtx", "x="], "must be followed"),
        (["A=a.mtx", "x=none.txt"], "cannot read none.txt"),
        (["A=a.mtx", "x=2"], "takes a file"),
        (["A=a.mtx", "x=a.mtx"], "a.mtx holds a tensor of shape (2, 3), but a vector is wanted"),
        (["A=b.npz", "x=x.txt"], "extent of j"),
        (["A=a.mtx", "x=x.txt", "-n", "A=3,3"], "it has (2, 3)"),
        (["A=a.mtx", "x=x.txt", "-t=y:float"], "y is float64"),
        (["A=a.mtx", "x=x.txt", "-o", "y.xls"], "what kind of file"),
        (["A=a.mtx", "x=x.txt", "-o", "no/y.txt"], "no folder no"),
        (["A=a.mtx", "x=x.txt", "-o", "z=y.txt"], "does not assign z"),
        (["A=a.mtx", "x=x.txt", "--threads", "0"], "--threads"),
    ],
)
def test_mistakes_in_run(arguments, message, refusal):
    assert message in refusal("run", SPMV, *arguments)
    assert sorted(os.listdir()) == ["a.mtx", "b.npz", "x.txt"]


def test_explain(output):
    kernel = sparsec.compile(SPMV, formats={"A": "csr"})
    assert output("explain", SPMV, "-f", "A=csr") == kernel.explain() + "\n"
    kernel = sparsec.compile(SPMV, A=sp.csr_array(A), x=np.ones(3))
    assert output("explain", SPMV, "A=a.mtx", "x=x.txt") == kernel.explain() + "\n"
    assert output("explain", SPMV, "-f", "A=csc", "--graph") == "y: loops j, i\n  A[i,j]: j -> i\n"


def test_the_graph_in_graphviz_keeps_blocks_apart(output):
    dot = output(
        "explain", "t[i] = A[i,j]; y[j] = B[i,j] * t[i]", "-f=A:ds", "-f=B:ds:1,0", "-s", "", "--dot"
    )
    assert dot.startswith("digraph") and dot.count("subgraph cluster") == 2
    assert '"t.i" -> "t.j" [label="A[i,j]"];' in dot and '"y.j" -> "y.i" [label="B[i,j]"];' in dot


def test_bench(output, refusal):
    command = "bench", SPMV, "A=a.mtx", "x=x.txt", "--repeat", "4"
    report = output(*command)
    assert "2 x 3, float64, csr, 3 entries" in report and "best, of 4" in report
    assert "--tune" in refusal(*command, "--budget", "1")


def test_the_tuned_schedule_can_be_given_back(output):
    operands = SPMV, "A=a.mtx", "x=x.txt"
    Path("best.txt").write_text(
        report := output("bench", *operands, "--repeat", "1", "--tune", "--budget", "0")
    )
    chosen = sparsec.compile(SPMV, A=sp.csr_array(A), x=np.ones(3)).schedule
    assert "# tuned:" in report and report.endswith(f"\n{chosen}\n")
    assert output("run", *operands, "-s", "best.txt") == "7.0\n6.0\n"


def test_doctor(output, monkeypatch, capsys):
    facts = dict(line.split(":", 1) for line in output("doctor").splitlines())
    assert {"compiler", "threads", "vector width", "cache"} <= set(facts) and "works" in facts["trial kernel"]
    monkeypatch.setenv("CC", "no-such-compiler")
    assert main(["doctor"]) == 1
    assert "no-such-compiler" in capsys.readouterr().out


def test_cache(output, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    output("run", "only_here = 7 * a", "a=2")
    kernel, summary = output("cache").splitlines()
    assert (
        kernel.endswith((".so", ".dll")) and summary.startswith("1 kernel and") and str(tmp_path) in summary
    )
    assert output("cache", "clear").startswith("Removed 1 kernel")
    assert output("cache", "list").startswith("0 kernels and 0 records") and os.path.exists("a.mtx")
