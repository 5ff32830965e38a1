"""Tensors with up to as many dimensions as NumPy allows."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec


def entries(coordinates, values):
    total = {}
    for point, value in zip(np.transpose(coordinates).tolist(), values, strict=True):
        total[tuple(point)] = total.get(tuple(point), 0) + value
    return total


def sample(order):
    """From order 52, it has more points than a float can count."""
    coordinates = np.random.default_rng(order).integers(0, 3, (order, 30))
    return sp.coo_array((np.arange(1.0, 31), tuple(coordinates)), shape=(10**6,) * order)


@pytest.mark.parametrize("order", [19, pytest.param(64, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "kept",
    [
        slice(None, None, -2),
        *(pytest.param(slice(None, None, step), marks=pytest.mark.long) for step in (1, -1)),
    ],
    ids=["sum", "copy", "transposition"],
)
def test_a_program(order, kept):
    T, indices = sample(order), [f"i{dimension}" for dimension in range(order)]
    B = sparsec.evaluate(f"B[{','.join(indices[kept])}] = T[{','.join(indices)}]", T=T)
    assert entries(B.coords, B.data) == entries(T.coords[kept], T.data)


@pytest.mark.parametrize(
    "layout",
    ["coo", "csf", "s" * 64 + ":" + ",".join(map(str, range(63, -1, -1)))],
    ids=["coo", "csf", "reversed"],
)
def test_a_tensor_pickles(layout):
    T = sample(64)
    B = pickle.loads(pickle.dumps(sparsec.tensor(T, layout))).to_scipy()
    assert entries(B.coords, B.data) == entries(T.coords, T.data)


def test_a_dense_copy():
    dense = np.arange(6.0).reshape(2, *[1] * 62, 3)
    np.testing.assert_array_equal(sparsec.tensor(dense, "csf").toarray(), dense, strict=True)


@pytest.mark.parametrize("name", ["t.tns", "t.npz"])
def test_a_file(name, tmp_path):
    sparsec.save(tmp_path / name, T := sample(64))
    B = sparsec.load(tmp_path / name)
    assert entries(B.coords, B.data) == entries(T.coords, T.data)
