"""Worker processes on this machine, and the example that uses them."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

EXAMPLE = Path(__file__).parents[3] / "examples" / "dask_spmm.py"
PATIENCE = 300  # seconds


@pytest.mark.slow
def test_a_run_survives_the_death_of_a_worker(tmp_path):
    A = sp.random_array((600, 2400), density=0.01, format="csr", rng=0)
    X = np.random.default_rng(0).random((2400, 4)) - 0.5
    gate = tmp_path / "open"

    def read(number, block):
        """The last block is held back, so the run cannot end before the worker does."""
        while number == 3 and not gate.exists():
            time.sleep(0.02)
        return block

    blocks = [dask.delayed(read)(n, A[:, 600 * n : 600 * (n + 1)]) for n in range(4)]
    lazy = da.concatenate([da.from_delayed(block, (600, 600), meta=A[:0, :0]) for block in blocks], 1)
    result = sparsec.evaluate("Y[i,k] = relu(sum(j, A[i,j] * X[j,k]))", A=lazy, X=X)

    def holders():
        return [
            worker
            for key, workers in client.who_has().items()
            if "sparsec_partial" in str(key) or "sparsec_combine" in str(key)
            for worker in workers
        ]

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        try:
            processes = client.run(os.getpid)
            future, deadline = client.compute(result), time.monotonic() + PATIENCE
            while not (workers := holders()):
                assert time.monotonic() < deadline and not future.done()
                time.sleep(0.02)
            os.kill(processes[workers[0]], signal.SIGKILL)  # and with it goes a partial result
        finally:
            gate.touch()
        np.testing.assert_allclose(future.result(PATIENCE), np.maximum(A @ X, 0), atol=1e-12)
        assert workers[0] not in client.nthreads()


def run_example(*arguments, folder):
    command = [sys.executable, EXAMPLE, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "agrees with SciPy" in done.stdout
    return done.stdout


@pytest.mark.slow
def test_the_example_generates_its_files(tmp_path):
    assert run_example("--size", "320", folder=tmp_path).startswith("320 x 320 in 8 files")


@pytest.mark.long
def test_the_example_reads_given_files_in_worker_processes(tmp_path):
    sp.save_npz(tmp_path / "a.npz", sp.random_array((20, 37), density=0.1, format="csr", rng=0))
    sp.save_npz(tmp_path / "b.npz", sp.random_array((17, 37), density=0.1, dtype=np.float32, rng=1))
    assert run_example("a.npz", "b.npz", "--workers", "2", folder=tmp_path).startswith("37 x 37 in 2 files")
