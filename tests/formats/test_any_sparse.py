"""The format "sparse", which leaves the levels to sparsec."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.cli.main import main

A = sp.csr_array([[1.0, 0, 2], [0, 3, 0]])
SCATTER = "C[src[e], dst[e]] = w[e]"
EDGES = {"src": np.array([0, 2, 0]), "dst": np.array([1, 1, 1]), "w": np.array([1.0, 2, 4])}


def test_a_result_is_csr_unless_its_rows_dwarf_the_entries():
    kernel = pickle.loads(pickle.dumps(sparsec.compile(SCATTER, formats={"C": "sparse"})))
    for shape, format in [((3, 3), "csr"), ((10**12, 3), "coo")]:
        C = kernel(**EDGES, shapes={"C": shape})
        assert (C.format, C.shape, C.data.tolist()) == (format, shape, [5, 2])


def test_a_sparse_out_settles_the_format():
    out = sp.coo_array(([0.0, 0.0], ([0, 2], [1, 1])), shape=(3, 3))
    assert sparsec.evaluate(SCATTER, **EDGES, formats={"C": "sparse"}, out=out).data.tolist() == [5, 2]
    with pytest.raises(sparsec.OperandError, match="asked for as csr"):
        sparsec.evaluate(SCATTER, **EDGES, formats={"C": "sparse"}, out=np.zeros((3, 3)))


def test_einsum_gives_coo_at_other_orders():
    y = sparsec.einsum("ij->i", A, format="sparse")
    assert (y.format, y.toarray().tolist()) == ("coo", [3, 3])


@pytest.mark.parametrize("schedule", [None, ""])
@pytest.mark.parametrize(("operand", "format"), [(A.toarray(), "csr"), (A.tocsc(), "csc")])
def test_an_operand_is_converted_only_if_it_is_dense(operand, format, schedule):
    kernel = sparsec.compile("s = sum(i, j, A[i,j])", A=operand, formats={"A": "sparse"}, schedule=schedule)
    assert f"A: float64 {format}" in repr(kernel)
    assert sparsec.tensor(operand, "sparse").format == format


def test_a_temporary_takes_it():
    program = "T[i,j] = A[i,j] + A[j,i]; s = T[i,j] * T[j,i]"
    assert (
        "T (csr)" in sparsec.compile(program, formats={"A": "sparse", "T": "sparse"}, schedule="").explain()
    )


def test_files_and_the_command_line_take_it(tmp_path, capsys):
    np.save(path := tmp_path / "a.npy", A.toarray())
    assert sparsec.load(path, "sparse").format == "csr"
    assert main(["B[i,j] = 2 * A[i,j]", "-f", "A=sparse", "-f", "B=sparse"]) == 0
    assert "A: float64, csr; B: float64, csr" in capsys.readouterr().out


def test_dask_takes_it():
    lazy = pytest.importorskip("dask.array").from_array(A.toarray(), chunks=1)
    B = sparsec.evaluate("B[i,j] = 2 * A[i,j]", A=lazy, formats={"A": "sparse", "B": "sparse"})
    assert B._meta.format == "csr"


def test_it_is_refused_where_it_means_nothing():
    with pytest.raises(sparsec.FormatError, match="s is a scalar"):
        sparsec.compile("s = A[i,j]", formats={"s": "sparse"})
    with pytest.raises(sparsec.Error, match="does not say which levels"):
        sparsec.compile("y[i] = A[i,j]", schedule='convert(A, "sparse")')
