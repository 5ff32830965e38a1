"""Dense values that also know which entries are absent, and how far a right answer may be from them."""

from dataclasses import dataclass

import numpy as np

WIDEST_EXACT_BITS = 10  # headroom for fractions such as 1/4, and for sums taken in another order


class UnspecifiedError(Exception):
    """The notation refuses this program, or does not fix its type. Generators draw another."""


@dataclass(frozen=True)
class Value:
    """An entry is surely `stored`, surely `absent`, or neither, where an implementation may choose.

    `slack` bounds the error of each entry: 0 demands equality, and `inf` marks an entry that has
    no single right value. `data` is a Python number when it is weakly typed.
    """

    data: np.ndarray | int | float | complex
    stored: np.ndarray = np.True_
    absent: np.ndarray = np.False_
    slack: np.ndarray | float = 0.0

    @property
    def weak(self):
        return type(self.data) in (int, float, complex)

    @property
    def dtype(self):
        return np.asarray(self.data).dtype

    @property
    def shape(self):
        return np.broadcast_shapes(*map(np.shape, self.parts))

    @property
    def parts(self):
        return self.data, self.stored, self.absent, self.slack

    @property
    def unfixed(self):
        return np.isinf(self.slack)

    def map(self, function):
        """Apply one rearrangement, such as indexing, to the data and to each mask."""
        return Value(*(function(np.broadcast_to(part, self.shape)) for part in self.parts))

    def spread_to(self, shape):
        return Value(*(np.broadcast_to(part, shape) for part in self.parts))


def magnitude(data):
    return np.abs(np.asarray(data).astype(np.complex128))


def is_inexact(dtype):
    return dtype.kind in "fc"


def is_tidy(data):
    """Whether numbers are short enough in binary that arithmetic on them is exact in any order."""
    data = np.asarray(data)
    scaled = data.astype(np.complex128) * 64
    limit = 2.0 ** (np.finfo(data.dtype).nmant - WIDEST_EXACT_BITS)
    return (scaled == np.round(scaled)) & (magnitude(data) < limit)


def rounding(data, ulps):
    """The slack of a rounded result. Near overflow, the order of operations decides between it and inf."""
    size = magnitude(data)
    slack = np.where(size > 1e30, np.inf, ulps * float(np.finfo(data.dtype).eps) * size)
    return np.where(np.isfinite(size), slack, 0.0)


def distance(a, b):
    """How far apart two arrays are, where NaN equals NaN and is infinitely far from all else."""
    with np.errstate(all="ignore"):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        if not is_inexact(np.result_type(a, b)):
            return np.where(same, 0.0, np.inf)
        gap = np.abs(np.asarray(a).astype(np.complex128) - b)
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def truth(value):
    """Where a value is nonzero, and where rounding could decide that."""
    doubtful = value.unfixed | ((value.slack > 0) & (magnitude(value.data) <= value.slack))
    return np.asarray(value.data) != 0, doubtful
