"""The flags that say what an operand's file holds."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from sparsec.cli.main import main

SPMV = "y[i] = A[i,j] * x[j]"


@pytest.fixture(autouse=True)
def files(folder):
    Path("g.txt").write_text("# Edges: 3\n1 2 5\n2 1 7\n2 2 1\n")
    matrix = sp.csr_array([[0.0, 5], [7, 1]])
    scipy.io.savemat("s.mat", {"K": matrix, "x": np.array([1.0, 10])})
    scipy.io.hb_write("a.rua", matrix)


@pytest.mark.parametrize(
    "words",
    [
        ["A=g.txt", "--edges", "A", "--one-based", "A"],
        ["A=s.mat", "--variable", "A=K", "-f", "A=csr"],
        ["A=a.rua"],
    ],
)
def test_the_same_matrix_from_each_kind(words, output):
    assert output("run", SPMV, "x=s.mat", *words) == "50.0\n17.0\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["A=s.mat"], "several arrays: K, x; pick one with --variable A=VARIABLE"),
        (["A=s.mat", "--variable", "K"], "--variable takes NAME=VARIABLE"),
        (["A=g.txt", "--edges", "g.txt"], "--edges takes an operand's name, one of A, x, not 'g.txt'"),
        (["A=g.txt", "--one-based", "A"], "lists of edges with --edges A"),
        (["A=g.txt", "--one-based", "A", "--zero-based", "A"], "--zero-based contradicts"),
        (["A=a.rua", "-o", "y.mat"], "only reads that kind of file"),
    ],
)
def test_mistakes(words, cause, refusal):
    assert cause in refusal("run", SPMV, "x=s.mat", *words)


@pytest.mark.filterwarnings("default")
def test_a_table_of_edges_gives_a_warning_that_names_the_flag(capsys):
    assert main(["run", SPMV, "A=g.txt", "x=s.mat"]) == 2
    assert "read as a dense table; pass --edges A for the adjacency matrix\n" in capsys.readouterr().err
