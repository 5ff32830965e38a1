"""Pickles outlive releases. Those in `pickles/` were written by release 0.1.0, and are never written anew."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

SPMV = "y[i] = A[i,j] * x[j]"
DENSE = np.array([[0, 1.0, 0, 2], [3, 0, 0, 0], [0, 0, 4, 5], [0, 6, 0, 0]])
A, x = sp.csr_array(DENSE), np.arange(4.0)
REPEATING = sp.coo_array(([1.0, 2, 3], ([2, 0, 2], [1, 3, 1])), shape=(4, 4))


def released(name):
    return pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())


def test_a_tensor():
    tensor = released("tensor")
    assert (tensor.format, tensor.toarray().tolist()) == ("dcsr", DENSE.tolist())


def test_a_kernel_bound_to_a_matrix_and_a_python_scalar():
    np.testing.assert_array_equal(released("kernel")(x=x), 2 * DENSE @ x)


def test_a_kernel_bound_to_a_pattern():
    np.testing.assert_array_equal(released("bound_pattern")(A=REPEATING.data, x=x), REPEATING @ x)


@pytest.mark.parametrize("again", [lambda p: p, lambda p: pickle.loads(pickle.dumps(p))], ids=["old", "new"])
def test_patterns(again):
    matrices = A, sp.csc_matrix(A), A.tobsr((2, 2)), REPEATING
    for pattern, matrix in zip(map(again, released("patterns")), matrices, strict=True):
        assert repr(pattern) == repr(sparsec.pattern(matrix))
        kernel = sparsec.compile(SPMV).bind(A=pattern)
        for values in (matrix.data, matrix):
            np.testing.assert_array_equal(kernel(A=values, x=x), matrix @ x)


def test_a_graph():
    result = sparsec.nn.rgcn(released("graph"), np.array([[1.0], [10], [100]]), np.ones((2, 1, 1)))
    assert result.tolist() == [[300], [1], [20]]


def test_a_layer_whose_parameters_are_all_ones():
    torch = pytest.importorskip("torch")
    result = released("layer")(torch.eye(2), torch.tensor([[0], [1]]), torch.tensor([1]))
    assert result.tolist() == [[2, 2], [3, 3]]


def names_in(thing):
    """The classes and functions of sparsec that a pickle of `thing` needs."""
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(thing))).load()
    return {name for name in found if name.startswith("sparsec")}


def test_new_pickles_hold_only_plain_types():
    kernel = sparsec.compile(
        "y[i] = top(j, twice(a * n * A[i,j] * B[i,j])) + b",
        definitions=[
            sparsec.Function("twice", "2 * x", preserves_zero=True, dtype="float64"),
            sparsec.Monoid("top", "x > y ? x : y", 0),
        ],
        dtype="float64",
        a=2.0,
        n=3,
        b=True,
    )
    kernel = kernel.bind(A=A, B=sparsec.pattern(A), a=2.0, b=True)
    assert names_in(kernel) == {"sparsec.runtime.recipes.restore_kernel"}
    assert names_in(sparsec.pattern(A)) == {"sparsec.runtime.recipes.restore_pattern"}
    result = sparsec.evaluate("C[i,j] = 2 * A[i,j]", A=A, formats={"C": "dcsr"})
    assert names_in(result) == {"sparsec.runtime.operands.restore_tensor"}


@pytest.mark.parametrize("name", ["files.tensors load", "files.tensors save", "definitions Function"])
def test_a_public_name_whose_module_has_moved(name):
    module, name = name.split()
    assert pickle.loads(f"csparsec.{module}\n{name}\n.".encode()) is getattr(sparsec, name)
