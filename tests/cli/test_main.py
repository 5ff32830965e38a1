"""The command line."""

import subprocess
import sys

import pytest

import sparsec
from sparsec.cli.main import main

SPMV = "y[i] = A[i,j] * x[j]"


def test_it_prints_the_kernels_source(capsys):
    assert main([SPMV, "-f", "A=csr", "-t", "float32", "-s", "parallel(i)"]) == 0
    kernel = sparsec.compile(SPMV, formats={"A": "csr"}, dtype="float32", schedule="parallel(i)")
    assert capsys.readouterr() == (kernel.source, "")


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("notation", "y[i] = sum(j, A[i,j] * x[j])"),
        ("graph", "A[i,j]: i -> j"),
        ("blocks", "for j in segment(A.1):"),
        ("loops", "A_pos1"),
        ("c", "int sparsec_kernel("),
    ],
)
def test_stages(stage, text, capsys):
    assert main([SPMV, "-f", "A=csr", "-s", "", "--stage", stage]) == 0
    assert text in capsys.readouterr().out


def test_the_output_file(tmp_path, capsys):
    assert main([SPMV, "-f", "A=(i, j) -> (j: dense, i: compressed)", "-o", str(tmp_path / "spmv.c")]) == 0
    assert capsys.readouterr().out == ""
    assert (tmp_path / "spmv.c").read_text() == sparsec.compile(SPMV, formats={"A": "csc"}).source


def test_an_operand_may_have_the_name_of_an_option(capsys):
    assert main(["y[i] = formats[i,j] * dtype[j]", "-f", "formats=csr", "-t", "float32"]) == 0
    assert "const float *restrict formats_vals" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y[i] = A[i,j] *"], "^"),
        ([SPMV, "-f", "A=crs"], "crs"),
        ([SPMV, "-f", "csr"], "A=csr"),
        ([SPMV, "-f", "B=csr"], "B"),
        ([SPMV, "-t", "real"], "float64"),
        ([SPMV, "-s", "parallel(j)"], "rfactor"),
        ([SPMV, "-n", "j=many"], "many"),
        ([SPMV, "-o", "no/such/folder/spmv.c"], "no/such/folder"),
    ],
)
def test_a_mistake_gives_one_message_and_status_two(arguments, message, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == "" and message in err and err.count("sparsec: ") == 1


def test_python_dash_m_passes_the_status_on():
    done = subprocess.run([sys.executable, "-m", "sparsec", "y[i] = "], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("sparsec: ") and "Traceback" not in done.stderr
