"""The benchmark command, on tiny inputs. Nothing here depends on how long anything takes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

pytestmark = pytest.mark.slow

RUN = Path(__file__).parents[1] / "benchmarks" / "run.py"


def run(*arguments, peer="scipy", **environment):
    command = [sys.executable, RUN, *arguments, "--turns", "1", "--peers", peer]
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


@pytest.fixture
def graph(tmp_path):
    """Directed, with parallel edges, an isolated node and an unused relation."""
    src, dst, rel = np.random.default_rng(0).integers([[20], [20], [3]], size=(3, 150))
    np.savez(tmp_path / "graph.npz", src=src, dst=dst, rel=rel, num_nodes=21, num_relations=4)
    return tmp_path / "graph.npz"


@pytest.mark.long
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


@pytest.mark.long
def test_the_algorithms_agree_with_scipy(matrix):
    done = run("algorithms", "--files", matrix)
    assert done.returncode == 0, done.stderr
    assert len(tables(done.stdout)["speed-up over SciPy"]) == 6


def test_a_failing_contender_is_reported_and_not_timed(matrix, tmp_path):
    done = run(
        "spmv", "--files", matrix, CC=str(tmp_path / "no-compiler"), SPARSEC_CACHE_DIR=str(tmp_path / "empty")
    )
    assert done.returncode == 1
    assert "sparsec failed at spmv on tiny: ToolchainError" in done.stderr
    assert list(tables(done.stdout)["spmv (ms)"]["tiny"]) == ["scipy"]


@pytest.mark.long
def test_chart(matrix, tmp_path):
    pytest.importorskip("matplotlib")
    done = run("spmv", "--files", matrix, "--chart", tmp_path / "chart.png")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_pyg_races_in_rgcn(graph):
    pytest.importorskip("torch_geometric")
    done = run("rgcn", "--files", graph, peer="pyg")
    assert done.returncode == 0, done.stderr
    assert float(tables(done.stdout)["rgcn (ms)"]["graph"]["pyg"]) > 0


@pytest.mark.long
def test_neighbours_agree_with_scipy_where_a_row_is_empty(graph):
    done = run("neighbours", "--files", graph)
    assert done.returncode == 0, done.stderr
    row = tables(done.stdout)["neighbours"]["graph"]
    assert all(float(row[f"{name} / spmm32"]) > 0 for name in ("scaled", "relu", "max", "spmm41"))


@pytest.mark.long
def test_other_forms_agree_with_scipy(matrix):
    done = run("forms", "--files", matrix)
    assert done.returncode == 0, done.stderr
    found = tables(done.stdout)["speed-up over SciPy"]
    assert {"spmv, DIA", "transpose"} <= set(found)
    assert "-" not in [row["sparsec"] for row in found.values()]


def test_refills_agree_with_scipy(matrix):
    done = run("refill", "--files", matrix, "--rows", "30")
    assert done.returncode == 0, done.stderr
    found = tables(done.stdout)
    assert float(found["spgemm refill"]["tiny"]["sparsec-refill (ms)"]) > 0
    assert list(found["assembly refill"]) == ["quadrilaterals", "hexahedra", "geometric mean"]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_scaling_sees_the_memory_of_a_result(tmp_path):
    sp.save_npz(tmp_path / "diagonal.npz", sp.eye_array(2000, format="csr"))
    done = run("scaling", "--files", tmp_path / "diagonal.npz")
    assert done.returncode == 0, done.stderr
    row = tables(done.stdout)["scaling"]["spmm128, diagonal"]
    assert float(row["result (MB)"]) == pytest.approx(10 * 2000 * 128 * 4 / 1e6)
    assert 0.9 < float(row["added / result"]) < 1.5


@pytest.mark.long
def test_a_training_step_agrees_with_pyg(graph):
    pytest.importorskip("torch_geometric")
    done = run("training", "--files", graph)
    assert done.returncode == 0, done.stderr
    found = tables(done.stdout)
    assert len(found) == 10 and all(float(table["graph"]["speed-up"]) > 0 for table in found.values())
    assert float(found["GATConv, sampled"]["graph"]["pyg-sparse (ms)"]) > 0
    assert float(found["RGCNConv, fixed"]["graph"]["torch-sparse (ms)"]) > 0


def test_everyday_lines_agree_with_scipy(matrix):
    storage = "--format", "csc", "--dtype", "float32", "--index-type", "int64"
    done = run("everyday", "--files", matrix, "--lines", "row sums", *storage)
    assert done.returncode == 0, done.stderr
    row = tables(done.stdout)["everyday speed-up over SciPy"]["tiny"]
    assert row["worst line"] == "row sums" and row["at worst"] == row["geometric mean"] != "-"


def test_loading_agrees_with_scipy(matrix):
    done = run("loading", "--files", matrix)
    assert done.returncode == 0, done.stderr
    assert all(float(cell) > 0 for cell in tables(done.stdout)["load: speed-up over mmread"]["tiny"].values())
