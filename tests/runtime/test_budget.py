"""`DenseWarning`, and what is said when memory runs out."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.cli.main import main
from sparsec.ir.abi import Status

N = 50_000
OPERANDS = {
    "A": sp.eye_array(N, format="csr"),
    "x": np.ones(N),
    "X": np.ones((N, 64), np.float32),
    "W": np.ones((64, 512), np.float32),
}
HUGE = sp.coo_array(([1.0], ([1], [2])), shape=(2**28, 2**28))
DENSE_SUM = "y[i] = sum(j, sin(A[i,j] + x[i] * x[j]))"


@pytest.fixture(autouse=True)
def statuses(monkeypatch):
    """Kernels are neither built nor run. They give these statuses, and then success."""
    pending = []
    library = SimpleNamespace(function=lambda *_: lambda *_: pending.pop() if pending else 0)
    monkeypatch.setattr("sparsec.backends.c.launch.connected", lambda *_: library)
    return pending


def warnings_of(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        call(*arguments, **keywords)
    assert all((w.category, w.filename) == (sparsec.DenseWarning, __file__) for w in given)
    return [str(warning.message) for warning in given]


def warnings_of_program(program, **options):
    operands = {name: operand for name, operand in OPERANDS.items() if f"{name}[" in program}
    return warnings_of(sparsec.compile(program, **options), **operands)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (
            DENSE_SUM,
            f"`{DENSE_SUM}` visits 50,000 x 50,000 points, but its operands hold 200,001 numbers: "
            "`A[i,j] + x[i] * x[j]` is not zero where A[i,j] is absent; if only stored entries are meant, "
            "write `sin(A[i,j] + x[i] * x[j]) where stored(A[i,j])`",
        ),
        ("y[i] = sum(j, sin(A[i,j] + x[i] * x[j]) where j < i)", "visits 50,000 x 50,000 points"),
        ("s = sum(i, j, k, A[i,j] * cos(x[i] + x[j] * x[k]))", "visits 50,000 x 50,000 points"),
        ("E[i,j] = cos(A[i,j] + x[i] * x[j])\ny[i] = max(j, E[i,j])", "`E[i,j] = cos(A[i,j] + x[i] * x[j])`"),
    ],
    ids=["whole", "triangle", "for each entry", "temporary"],
)
def test_dense_work_gets_one_warning(program, words):
    (message,) = warnings_of_program(program)
    assert words in message


@pytest.mark.parametrize(
    "program",
    [
        "y[i] = sum(j, sin(A[i,j] + x[i] * x[j]) where stored(A[i,j]))",
        "y[i] = sum(j, exp(A[i,j]))",
        "y[i] = sum(j, sin(x[i] * x[j]))",
        "y[i] = A[i,i] * max(f, o, X[i,f] * W[f,o])",
        "y[i] = max(j, k, A[j,i] * A[j,k])",
    ],
    ids=["the remedy", "in bulk", "no sparse operand", "dense product", "sparse product"],
)
def test_honest_work_gets_none(program):
    assert not warnings_of_program(program)


def test_each_call_warns_once_however_often_it_is_retried(statuses):
    kernel, A, x = sparsec.compile(DENSE_SUM), OPERANDS["A"], OPERANDS["x"]
    statuses.append(Status.TOO_MANY)
    assert [len(warnings_of(kernel, A=A, x=x)) for _ in range(2)] == [1, 1]
    assert not warnings_of(kernel, A=A[:30_000, :30_000], x=x[:30_000])


def test_a_result_that_does_not_fit_is_named_with_its_remedy():
    kernel = sparsec.compile("C[g[e], g[e]] = 1.0", shapes={"C": HUGE.shape})
    words = r'C, of shape \(268435456, 268435456\) and 576,460,752,303,423,488 bytes.*\{"C": "sparse"\}'
    with pytest.warns(sparsec.DenseWarning, match=words), pytest.raises(MemoryError, match=words) as caught:
        kernel(g=np.arange(3))
    assert isinstance(caught.value, sparsec.Error)


@pytest.mark.filterwarnings("ignore::sparsec.DenseWarning")
@pytest.mark.parametrize(
    ("program", "formats", "words"),
    [
        ("T[i,j] = A[i,j] + i; s = T[i,j] * T[j,i]", {}, "T, of shape (268435456, 268435456) and 576,"),
        (
            "C[i,j] = A[i,j] * A[j,i]",
            {"C": "csr"},
            "the 268,435,456 rows of C, which take",
        ),
        ("C[i,j] = A[i,j] * A[j,i]", {"C": "coo"}, "the sparse result C"),
        ("s = A[i,j]", {"A": "dense"}, "A, of shape (268435456, 268435456), in the format dense"),
    ],
    ids=["temporary", "rows", "entries", "operand"],
)
def test_what_else_does_not_fit_is_named(program, formats, words, statuses):
    statuses.append(Status.NO_MEMORY)
    with pytest.raises(sparsec.AllocationError, match=re.escape(words)):
        sparsec.compile(program, formats=formats, schedule="", A=sp.coo_array((2, 2)))(A=HUGE)


def test_the_command_line_speaks_of_its_flags(tmp_path, capsys):
    sparsec.save(path := tmp_path / "a.npz", HUGE)
    assert main(["run", "B[i,j] = A[i,j]", f"A={path}", "-f", "B=dense"]) == 2
    warning, error = capsys.readouterr().err.splitlines()
    assert warning.startswith("sparsec: warning: `B[i,j] = A[i,j]` allocates B")
    assert warning.endswith("pass -f B=sparse") and error.endswith("pass -f B=sparse")
