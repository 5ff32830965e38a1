"""Each example runs as a user would run it, and agrees with SciPy."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

EXAMPLES = Path(__file__).parents[1] / "examples"
ON_MATRICES = ["spmm", "pagerank", "bellman_ford"]
ON_GRAPHS = ["rgcn", "rgcn_buckets"]


def run(name, *arguments, folder):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r".*: agrees with SciPy\nsparsec +[\d.]+ ms\nSciPy +[\d.]+ ms\n", done.stdout)
    return done.stdout


@pytest.mark.parametrize("name", ON_MATRICES + ON_GRAPHS)
def test_generated_input(name, tmp_path):
    assert run(name, "--size", "300", folder=tmp_path).startswith("300 ")


@pytest.mark.parametrize("name", ON_MATRICES)
@pytest.mark.parametrize(("file", "save"), [("a.npz", sp.save_npz), ("a.mtx", scipy.io.mmwrite)])
def test_matrix_file(name, file, save, tmp_path):
    save(tmp_path / file, sp.random_array((37, 37), density=0.06, rng=1))
    assert run(name, file, folder=tmp_path).startswith("37 ")


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_graph_file(name, tmp_path):
    src, rel, dst = np.array([[0, 1, 2, 4, 4], [0, 0, 0, 2, 0], [3, 3, 3, 3, 1]], np.int32)
    np.savez(tmp_path / "g.npz", src=src, rel=rel, dst=dst, num_nodes=6, num_relations=3)
    assert run(name, "g.npz", folder=tmp_path).startswith("6 nodes, 3 relations, 5 edges")
