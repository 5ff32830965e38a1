"""The benchmark command, on tiny inputs. Nothing here depends on how long anything takes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse as sp

RUN = Path(__file__).parents[1] / "benchmarks" / "run.py"


def run(*arguments, **environment):
    command = [sys.executable, RUN, *arguments, "--turns", "1", "--peers", "scipy"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)


def tables(text):
    """Each table as {row: {column: cell}}, under its title."""
    found = {}
    for table in text.strip().split("\n\n"):
        heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        found[heading[0]] = {row[0]: dict(zip(heading[1:], row[1:], strict=True)) for row in rows}
    return found


@pytest.fixture
def matrix(tmp_path):
    scipy.io.mmwrite(tmp_path / "tiny.mtx", sp.random_array((31, 31), density=0.2, rng=0))
    return tmp_path / "tiny.mtx"


def test_every_workload_agrees_with_scipy(matrix):
    done = run("--files", matrix)
    assert done.returncode == 0, done.stderr
    found = tables(done.stdout)
    summary = found["speed-up over the fastest peer"]
    assert {"spmv", "spgemm", "rgcn", "attention"} <= set(summary)
    assert all(float(found[f"{workload} (ms)"]["tiny"]["sparsec"]) > 0 for workload in summary)
    assert list(found["20 x 20 SpMV"]) == ["A @ x", "Kernel", "bound Kernel", "einsum"]
    assert found["new process"]["import scipy.sparse"]["ratio"] == "1.00"


def test_generated_inputs():
    done = run("spmv", "triangles", "--rows", "100")
    assert done.returncode == 0, done.stderr
    assert list(tables(done.stdout)["spmv (ms)"]) == ["stencil", "power-law", "tall", "huge-row"]
    assert "triangles skips tall: it is not square" in done.stderr


def test_a_failing_contender_is_reported_and_not_timed(matrix, tmp_path):
    done = run("spmv", "--files", matrix, CC=str(tmp_path / "no-compiler"))
    assert done.returncode == 1
    assert "sparsec failed at spmv on tiny: ToolchainError" in done.stderr
    assert list(tables(done.stdout)["spmv (ms)"]["tiny"]) == ["scipy"]


def test_chart(matrix, tmp_path):
    pytest.importorskip("matplotlib")
    done = run("spmv", "--files", matrix, "--chart", tmp_path / "chart.png")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
