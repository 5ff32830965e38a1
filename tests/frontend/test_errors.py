"""A mistake gives the matching error, in the user's own names."""

import numpy as np
import pytest

import sparsec
from sparsec import FormatError, NotationError, OperandError, ShapeError
from support.examples import csr, dense

SPMV = "y[row] = Adj[row,col] * vec[col]"


def test_the_classes():
    for error in (NotationError, FormatError, ShapeError, OperandError, sparsec.ScheduleError):
        assert issubclass(error, sparsec.Error) and issubclass(error, ValueError)
    assert issubclass(sparsec.ToolchainError, sparsec.Error) and issubclass(
        sparsec.ToolchainError, RuntimeError
    )


def underlined(error):
    """The text from the caret on."""
    *_, line, carets = str(error).splitlines()
    return line[carets.index("^") :]


@pytest.mark.parametrize(
    ("program", "place"),
    [
        ("y[i] = A[i,j] * * x[j]", "* x[j]"),
        ("y[i] = A[i,j] @ x[j]", "@ x[j]"),
        ("t[i] = x[i]\ny[i] = t[i] $ 2", "$ 2"),
        ("y[i] = softmax(x[i])", "softmax"),
        ("y[i] = maximum(x[i])", "maximum"),
        ("y[i] = A[i,j] * A[j]", "A[j]"),
        ("y[i] = x[i / 2]", "i / 2"),
    ],
)
def test_a_caret_points_at_the_mistake(program, place):
    with pytest.raises(sparsec.Error) as caught:
        sparsec.compile(program)
    assert underlined(caught.value).startswith(place)


@pytest.mark.parametrize("program", ["", "# nothing", "y[i] =", "y[i]", "y[i] = (x[i]", "if[i] = x[i]", None])
def test_incomplete_programs(program):
    with pytest.raises(NotationError):
        sparsec.compile(program)


@pytest.mark.parametrize(
    ("body", "inside", "outside"),
    [
        ("relu(A[i,j]*x[j])", "relu(sum(j,A[i,j]*x[j]))", "sum(j,relu(A[i,j]*x[j]))"),
        ("A[i,j]**2", "sum(j,A[i,j])**2", "sum(j,A[i,j]**2)"),
        ("z[i] / A[i,j]", "z[i]/sum(j,A[i,j])", "sum(j,z[i]/A[i,j])"),
        ("A[i,j] > 0", "sum(j,A[i,j])>0", "sum(j,A[i,j]>0)"),
        ("max(k, T[i,j,k])", "max(k,sum(j,T[i,j,k]))", "sum(j,max(k,T[i,j,k]))"),
    ],
)
def test_an_ambiguous_sum_spells_out_both_readings(body, inside, outside):
    with pytest.raises(NotationError) as caught:
        sparsec.compile(f"y[i] = {body}")
    message = str(caught.value).replace(" ", "")
    assert inside in message and outside in message


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"vec": dense(4)}, ShapeError, ["col", "Adj", "vec", "4", "5"]),
        ({"vec": dense(1)}, ShapeError, ["col", "vec"]),
        ({"vec": dense(5, 2)}, ShapeError, ["vec"]),
        ({"vex": dense(5)}, OperandError, ["vex"]),
        ({"vec": "abcde"}, OperandError, ["vec", "str"]),
        ({"vec": np.array([None] * 5)}, OperandError, ["vec", "object"]),
        ({"vec": np.ma.array(dense(5))}, OperandError, ["vec", "masked"]),
        ({"formats": {"Adj": "crs"}}, FormatError, ["crs", "csr"]),
        ({"formats": {"vec": "csr"}}, FormatError, ["vec", "csr"]),
        ({"formats": {"Ajd": "csr"}}, sparsec.Error, ["Ajd"]),
        ({"dtype": "float128"}, OperandError, ["float128", "float64"]),
        ({"outputs": ["z"]}, sparsec.Error, ["z"]),
        ({"sizes": {"col": 9}}, ShapeError, ["col", "9"]),
        ({"sizes": {"cool": 9}}, sparsec.Error, ["cool"]),
    ],
)
def test_bad_operands_and_options(changes, error, words):
    with pytest.raises(error) as caught:
        sparsec.evaluate(SPMV, **{"Adj": csr(6, 5), "vec": dense(5), **changes})
    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (SPMV, OperandError, "Adj"),
        ("y[to[e]] = vec[e]", ShapeError, "shapes"),
        ("Y[i,k] = vec[i]", ShapeError, "sizes"),
        ("y = vec[5]", ShapeError, "vec"),
        ("y = vec[-6]", ShapeError, "vec"),
        ("y[e] = vec[vec[e]]", sparsec.Error, "integer"),
        ("y[i] = vec[i] & vec[i]", sparsec.Error, "float64"),
    ],
)
def test_what_the_operands_leave_open_or_contradict(program, error, message):
    operands = {"vec": dense(5)} | ({"to": np.arange(5)} if "to[" in program else {})
    with pytest.raises(error, match=message):
        sparsec.evaluate(program, operands)


@pytest.mark.parametrize(
    ("subscripts", "error"),
    [
        ("ij,j->ik", NotationError),
        ("ij,j->ii", NotationError),
        ("ij->i", sparsec.Error),
        ("i1,j->i", NotationError),
        ("ij,..j->i", NotationError),
        ("ijk,j->i", sparsec.Error),
        ("ij,i->j", ShapeError),
    ],
)
def test_einsum_refuses_what_numpy_refuses(subscripts, error):
    with pytest.raises(ValueError):
        np.einsum(subscripts, dense(6, 5), dense(5))
    with pytest.raises(error):
        sparsec.einsum(subscripts, csr(6, 5), dense(5))
