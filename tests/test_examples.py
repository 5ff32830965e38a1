"""Each example runs as a user would run it, and agrees with SciPy or reaches its goal."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from support.examples import first
from support.systems import not_on_windows

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
ON_MATRICES = [
    *["spmm", "pagerank", "bellman_ford", "components", "kmeans", "recommend"],
    pytest.param("gcn", marks=pytest.mark.long),
]
ON_GRAPHS = ["rgcn", "rgcn_buckets"]


def output_of(name, *arguments, folder, stderr=subprocess.PIPE):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(name, *arguments, folder):
    printed = output_of(name, *arguments, folder=folder)
    assert re.fullmatch(r".*: agrees with SciPy\nsparsec +[\d.]+ ms\nSciPy +[\d.]+ ms\n", printed)
    return printed


@pytest.mark.parametrize("name", ON_MATRICES + ON_GRAPHS)
def test_generated_input(name, tmp_path):
    assert run(name, "--size", "300", folder=tmp_path).startswith("300 ")


@pytest.mark.parametrize("name", ON_MATRICES)
@pytest.mark.parametrize(("file", "save"), first(1, [("a.mtx", scipy.io.mmwrite), ("a.npz", sp.save_npz)]))
def test_matrix_file(name, file, save, tmp_path):
    save(tmp_path / file, sp.random_array((37, 37), density=0.06, rng=1))
    assert run(name, file, folder=tmp_path).startswith("37 ")


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_graph_file(name, tmp_path):
    src, rel, dst = np.array([[0, 1, 2, 4, 4], [0, 0, 0, 2, 0], [3, 3, 3, 3, 1]], np.int32)
    np.savez(tmp_path / "g.npz", src=src, rel=rel, dst=dst, num_nodes=6, num_relations=3)
    assert run(name, "g.npz", folder=tmp_path).startswith("6 nodes, 3 relations, 5 edges")


def test_poisson_has_the_peak_of_the_analytic_solution(tmp_path):
    odd = np.arange(1, 20, 2)
    peak = 1 / 8 - 4 / np.pi**3 * np.sum((-1) ** (odd // 2) / (odd**3 * np.cosh(odd * np.pi / 2)))
    printed = run("poisson", "--size", "1681", folder=tmp_path)
    assert float(re.search(r"peak ([\d.]+)", printed)[1]) == pytest.approx(peak, abs=2e-4)


def test_poisson_on_a_mesh_file(tmp_path):
    points = [[0, 0], [1, 0], [1, 1], [0, 1], [0.5, 0.5]]
    triangles = [[0, 1, 4], [2, 1, 4], [2, 3, 4], [3, 0, 4]]
    np.savez(tmp_path / "m.npz", points=points, triangles=triangles, fixed=[1, 1, 1, 1, 0])
    # The one free node has a stiffness of 4 and a load of 1/3.
    assert f"peak {1 / 12:.4f}" in run("poisson", "m.npz", folder=tmp_path)


@pytest.mark.long
def test_cp_decomposition_finds_the_planted_components(tmp_path):
    assert float(output_of("cp_decomposition", "--size", "100", folder=tmp_path).split()[-1]) > 0.95


@pytest.mark.long
def test_cp_decomposition_of_a_file(tmp_path):
    (tmp_path / "t.tns").write_text("1 1 1 2.0\n2 3 4 5.0\n")
    printed = output_of("cp_decomposition", "t.tns", "--rank", "2", folder=tmp_path)
    assert printed.startswith("2 x 3 x 4 with 2 entries") and float(printed.split()[-1]) > 0.99


@pytest.mark.long
def test_graph_attention(tmp_path):
    pytest.importorskip("torch")
    assert output_of("graph_attention", "--size", "300", folder=tmp_path).endswith("agrees with PyTorch\n")


def test_neighbour_sampling_learns(tmp_path):
    pytest.importorskip("torch")
    printed = output_of("neighbour_sampling", "--size", "1000", "--batch", "50", folder=tmp_path)
    assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 90


@not_on_windows("Windows has no pseudo-terminals of this kind")
def test_entity_classification_learns_and_shows_its_progress_on_a_terminal(tmp_path):
    pytest.importorskip("torch")
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        printed = output_of(
            "entity_classification", "--size", "400", "--epochs", "20", folder=tmp_path, stderr=stderr
        )
        assert b"] 1/20, loss" in shown.read(4096)
    assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 80


@pytest.mark.long
def test_entity_classification_of_a_file_is_level_with_pytorch_geometric(tmp_path):
    pytest.importorskip("torch_geometric")
    rng, nodes = np.random.default_rng(0), np.arange(100)
    src, rel, dst = rng.integers([[100], [3], [100]], size=(3, 400))
    labels = {
        "train_idx": nodes[:50],
        "test_idx": nodes[50:],
        "train_y": nodes[:50] % 2,
        "test_y": nodes[50:] % 2,
    }
    np.savez(tmp_path / "g.npz", src=src, rel=rel, dst=dst, num_nodes=100, num_relations=3, **labels)
    options = ["--layer", "sparsec", "pyg", "pyg-fast", "--runs", "2", "--epochs", "5", "--bases", "2"]
    means = re.findall(r": mean (.*)", output_of("entity_classification", "g.npz", *options, folder=tmp_path))
    assert means == [means[0]] * 3
