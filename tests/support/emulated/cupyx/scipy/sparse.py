"""CuPy's sparse matrices, as holders of their arrays. As in CuPy 13, an empty one has int32 indices."""

import cupy
import scipy.sparse as sp


def _check(data, *indices):
    assert all(isinstance(array, cupy.ndarray) and array.ndim == 1 for array in (data, *indices))
    assert len(data) == len(indices[0])
    if data.dtype.char not in "?fdFD":
        raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")


class csr_matrix:  # noqa: N801
    format = "csr"

    def __init__(self, arrays, shape=None, dtype=None):
        if shape is None:
            rows = arrays[self.format == "csc"]
            arrays, shape = (
                (cupy.zeros(0, dtype), cupy.zeros(0, "int32"), cupy.zeros(rows + 1, "int32")),
                arrays,
            )
        _check(*arrays)
        (self.data, self.indices, self.indptr), self.shape = arrays, shape

    def get(self):
        arrays = (self.data.get(), self.indices.get(), self.indptr.get())
        return getattr(sp, f"{self.format}_matrix")(arrays, shape=self.shape)


class csc_matrix(csr_matrix):  # noqa: N801
    format = "csc"


class coo_matrix:  # noqa: N801
    format = "coo"

    def __init__(self, arrays, shape=None, dtype=None):
        if shape is None:
            arrays, shape = (cupy.zeros(0, dtype), [cupy.zeros(0, "int32")] * 2), arrays
        _check(arrays[0], *arrays[1])
        (self.data, (self.row, self.col)), self.shape = arrays, shape

    def get(self):
        return sp.coo_matrix((self.data.get(), (self.row.get(), self.col.get())), shape=self.shape)
