"""The command line."""

import configparser
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sparsec
from sparsec import pipeline
from sparsec.cli.main import main
from support.processes import output_of

SPMV = "y[i] = A[i,j] * x[j]"
ROOT = Path(__file__).parents[2]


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
        ([], "PROGRAM"),
        (["docter"], "did you mean doctor?"),
        (["explain", "ii"], "need ',' or '->'"),
        (["-f", "A=csr", "explain", SPMV], "the command comes first"),
        (["spmv.txt"], "cannot read spmv.txt"),
        (["y[i] + A[i,j]"], "^"),
        (["ij,j->k"], "label k"),
        (["...j,j->..."], "write the labels"),
        ([SPMV, "--stage", "d"], "invalid choice"),
        ([SPMV, "A=a.mtx"], "sparsec run"),
        ([SPMV, "-i=A:a.mtx"], "sparsec run"),
        ([SPMV, "-nthreads=2"], "sparsec run"),
        ([SPMV, "-time=10"], "sparsec bench"),
        ([SPMV, "-s=parallelize(j,CPUThread,IgnoreRaces)"], "would race"),
        ([SPMV, "-f=B:ds"], "-f names B"),
        ([SPMV, "-t=B:float"], "-t names B"),
        ([SPMV, "-t=y:float"], "y is float64, as its operands decide"),
        ([SPMV, "-n", "k=3"], "-n names 'k'"),
        ([SPMV, "-n", "j=3,4"], "not a tensor"),
        ([SPMV, "--results", "z"], "--results names z"),
        ([SPMV, "-s", "@none"], "cannot read none"),
        (["-", "-s", "-"], "not both"),
    ],
)
def test_a_mistake_gives_one_message_and_status_two(arguments, message, refusal):
    assert message in refusal(*arguments)


def test_python_dash_m_passes_the_status_on():
    command = [sys.executable, "-m", "sparsec", "y[i] = "]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("sparsec: ") and "Traceback" not in done.stderr


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "sparsec", SPMV], stdout=writer, stderr=subprocess.PIPE, cwd=ROOT
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (["-f=A:ds"], ["-f", "A=csr"]),
        (["-f=A:ds:1,0", "-f=x:d"], ["-f", "A=csc"]),
        (["-f", "A=ds:1,0"], ["-f", "A=csc"]),
        (["-t=A:float", "-t=x:int"], ["-t", "A=float32", "-t", "x=int32"]),
        (["-t=A:float", "-t=x:float", "-t=y:float"], ["-t", "A=float32", "-t", "x=float32"]),
        (["-t=A:double"], ["-t", "A=float"]),
        (["-d=j:8"], ["-n", "j=8"]),
        (["-d=A:4,8"], ["-n", "i=4", "-n", "j=8"]),
        (["-s=split(i,i0,i1,32)"], ["-s", "split(i, i0, i1, 32)"]),
        (["-s=split(i,a,b,8),parallelize(a,CPUThread,NoRaces)"], ["-s", "split(i, a, b, 8); parallel(a)"]),
        (["-s=# 1) rows, in lanes\nparallelize(i, CPUVector, IgnoreRaces)"], ["-s", "vectorize(i)"]),
        (["-cuda"], ["--target", "cuda"]),
        (["-write-source=-"], []),
        (["-help"], ["--help"]),
    ],
)
def test_tacos_spellings(theirs, ours, output):
    assert output("y(i)=A(i,j)*x(j)", *theirs) == output(SPMV, *ours)


@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij,j", " ij, j -> i\n"])
def test_einsum_subscripts(subscripts, output):
    assert output(subscripts, "-f", "in0=csr") == output("out[i] = in0[i,j] * in1[j]", "-f", "in0=csr")


@pytest.mark.parametrize(
    ("program", "schedule"), [("program", "steps.txt"), ("@program", "-"), ("-", "@steps.txt")]
)
def test_text_comes_from_a_file_or_standard_input(program, schedule, output, monkeypatch):
    texts = {"program": f"\ufeff# SpMV\r\n{SPMV}\r\n", "steps.txt": "# rows\nparallel(i)\n"}
    for name, text in texts.items():
        Path(name).write_bytes(text.encode())
    piped = texts["program" if program == "-" else "steps.txt"]
    monkeypatch.setattr(sys, "stdin", io.StringIO(piped, newline=None))
    assert output(program, "-s", schedule) == output(SPMV, "-s", "parallel(i)")


def test_help_and_version(output):
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    assert settings["metadata"]["version"] in (sparsec.__version__, "attr: sparsec.__version__")
    assert output("--version") == f"sparsec {sparsec.__version__}\n"
    for command in ("run", "explain", "bench", "doctor", "cache"):
        assert f"\n  {command} " in output("--help")
        assert output(command, "--help").startswith(f"usage: sparsec {command}")


def test_every_stage_of_the_compiler_is_offered(output, refusal):
    assert ", ".join(pipeline.STAGES) in refusal(SPMV, "--stage", "?")
    for stage in pipeline.STAGES:
        assert output(SPMV, "-f", "A=csr", "--stage", stage).strip()


@pytest.mark.parametrize("arguments", [["--help"], ["run", "y = 2 * a", "a=3"]])
def test_help_and_a_warm_run_load_no_compiler(arguments, output):
    output(*arguments)
    script = f"import sys; from sparsec.cli.main import main; main({arguments}); print(*sys.modules)"
    assert not {"sparsec.pipeline", "lark", "pygments", "tqdm"} & set(output_of(script).split())


@pytest.mark.parametrize("arguments", [[SPMV], ["explain", SPMV]])
def test_colour_only_on_a_terminal(arguments, output, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    plain = output(*arguments)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    coloured = output(*arguments)
    assert coloured != plain == re.sub(r"\033\[[\d;]+m", "", coloured)
    output(*arguments, "-o", "text")
    monkeypatch.setenv("NO_COLOR", "1")
    assert output(*arguments) == plain == Path("text").read_text()
