"""A large symmetric matrix that is bound is read from one triangle."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, large, section, used_by

SPMV = "y[i] = A[i,j] * x[j]"


def nearly_symmetric(rows, columns):
    """Some entries differ from their mirror images, some lack one, and some lie on the diagonal."""
    half = large(60, 60, 300)
    return sp.csr_array(half + half.T + large(60, 60, 40, seed=1))[:rows, :columns]


@pytest.mark.parametrize(
    ("program", "reference"),
    [
        (SPMV, lambda a, x, z: a @ x),
        ("y[j] = z[i] * A[i,j]", lambda a, x, z: z @ a),
        (
            "y[i] = sum(j, abs(A[i,j] * z[i]) * x[j] where x[j] > z[i])",
            lambda a, x, z: abs(a.T * z).T * (x > z[:, None]) @ x,
        ),
    ],
)
def test_any_matrix_gives_the_plain_result(program, reference):
    kernel = sparsec.compile(program, formats={"A": "csr"}, schedule="by_symmetry(y)")
    for rows, columns in ((60, 60), (60, 25), (25, 60), (60, 0), (0, 60)):
        A, x, z = nearly_symmetric(rows, columns), dense(columns), dense(rows)
        assert_equal(kernel(used_by(program, {"A": A, "x": x, "z": z})), reference(A.toarray(), x, z))


def test_an_entry_that_is_not_stored_stays_absent():
    A = sp.csr_array([[0, 2.0, 0], [2, 0, 0], [5, 0, 0]])
    y = sparsec.evaluate(SPMV, A=A, x=np.array([1, 3, np.inf]), schedule="by_symmetry(y)")
    assert y.tolist() == [6, 2, 5]


def test_the_sum_of_an_empty_row_stays_absent():
    A, program = sp.csr_array([[0, 2.0, 0], [2, 0, 0], [0, 0, 0]]), "y[i] = sum(j, A[i,j]) * z[i]"
    y = sparsec.evaluate(program, A=A, z=np.full(3, np.inf), schedule="by_symmetry(y_sum1)")
    assert y.tolist() == [np.inf, np.inf, 0]


def test_the_step_is_refused_for_a_maximum():
    with pytest.raises(sparsec.ScheduleError, match="sums the rows"):
        sparsec.compile("y[i] = max(j, A[i,j] where A[i,j])", formats={"A": "csr"}, schedule="by_symmetry(y)")


@pytest.fixture
def small_caches(monkeypatch):
    for module in ("formats.statistics", "schedule.auto.crossing"):
        monkeypatch.setattr(f"sparsec.{module}.PAST_CACHES", 2**19)
    monkeypatch.setattr("sparsec.formats.statistics._ROW_FOR_EACH", 0)


@pytest.mark.usefixtures("small_caches")
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_bind_finds_the_symmetry_and_reads_each_pair_once(layout):
    half, x = sp.diags_array(list(dense(40, 2003)), offsets=range(40), shape=(2003, 2003)), dense(2003)
    A = (half + half.T).asformat(layout)
    unbound = sparsec.compile(SPMV, A=A, x=x)
    kernel = unbound.bind(A=A)
    assert section(kernel, "Loops").count("(A_pairs.1)") == 1
    for threads in (1, 3):
        assert_equal(kernel(x=x, threads=threads), A @ x)
    assert_equal(pickle.loads(pickle.dumps(kernel))(x=x), A @ x)
    assert_equal(sparsec.evaluate(SPMV, A=half.tocsr(), x=x, schedule=str(kernel.schedule)), half @ x)
    assert "by_symmetry" not in str(unbound.bind(A=A + half).schedule)
