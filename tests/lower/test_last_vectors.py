"""The last vector of a loop is short, and must touch nothing past the end of an array."""

import ctypes
import mmap

import numpy as np
import pytest

import sparsec
from support.systems import not_on_windows

VALUES = {
    "x[i] * 3": lambda x: x * 3,
    "exp(x[i])": np.exp,
    "exp(x[i]) * x[i // 2]": lambda x: np.exp(x) * x[np.arange(len(x)) // 2],
}


def before_a_wall(array):
    """A copy of `array`, after whose last element any access faults."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    wall = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(wall, mmap.PAGESIZE, 0) == 0
    copy = pages[mmap.PAGESIZE - array.nbytes : mmap.PAGESIZE].view(array.dtype)
    copy[:] = array
    return copy


@not_on_windows("it has no mprotect")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("value", VALUES)
def test_no_lane_reads_or_writes_past_the_end(value, dtype):
    kernel = sparsec.compile(f"y[i] = {value}", schedule="vectorize(i)", dtypes={"x": dtype})
    for count in (321, 327, 335, 351):
        x = before_a_wall(np.arange(count).astype(dtype) % 5)
        expected = VALUES[value](x)
        room = np.full(len(x) + 32, -7, expected.dtype)
        kernel(x=x, out=room[: len(x)])
        np.testing.assert_allclose(room[: len(x)], expected, rtol=1e-6)
        assert (room[len(x) :] == -7).all()
