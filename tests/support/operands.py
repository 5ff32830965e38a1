"""Makes operands in every format, with the quirks that real data has, beside their dense meaning."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from support.formats import random_format
from support.values import Value


@dataclass(frozen=True)
class Operand:
    raw: object  # a NumPy, SciPy or Python object
    value: Value
    label: str
    sparse: bool | None = False
    tensor_format: str | None = None  # if set, `raw` is passed through sparsec.tensor

    def __str__(self):
        return f"{self.label} {self.value.dtype}{list(self.value.shape)}"


def small_numbers(rng, shape, dtype, extreme=False):
    """Nonzero small integers, whose arithmetic is exact; with `extreme`, some that make integers wrap."""
    dtype = np.dtype(dtype)
    draw = np.random.default_rng(rng.getrandbits(64))
    pool = [1, 2, 3] if dtype.kind in "bu" else rng.choice([[-3, -2, -1, 1, 2, 3]] * 6 + [[-3, -1], [1, 2]])
    if extreme and dtype.kind in "iu":
        pool = [*pool, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 1, np.iinfo(dtype).min or 1]
    numbers = np.asarray(draw.choice(np.array(pool, dtype), shape))
    if dtype.kind == "c":
        numbers = np.asarray(numbers + 1j * draw.integers(-2, 3, shape), dtype)
    return numbers


def random_mask(rng, shape, density):
    return np.random.default_rng(rng.getrandbits(64)).random(shape) < density


def sparse_pattern(rng, shape):
    mask = random_mask(rng, shape, rng.choice([0.15, 0.3, 0.3, 0.3, 0.5, 0.5, 0.5, 0.7, 0.7, 1] * 3 + [0]))
    for axis, extent in enumerate(shape):
        slices = np.moveaxis(mask, axis, 0)
        if extent > 2 and rng.random() < 0.3:
            slices[rng.choice([[0], [-1], [0, -1], [extent // 2]])] = False
        if extent > 2 and rng.random() < 0.08:
            slices[rng.randrange(extent)] = True
    return mask


def dense_operand(rng, shape, dtype, extreme=False, poisoned=False):
    data = small_numbers(rng, shape, dtype, extreme)
    if shape:
        data[random_mask(rng, shape, 0.4 if data.dtype == bool else rng.choice([0, 0, 0.2]))] = 0
    if poisoned and shape and data.dtype.kind == "f":
        for poison in rng.choice([[np.nan], [np.nan], [np.inf], [np.nan, np.inf, -np.inf]]):
            data[random_mask(rng, shape, 0.15)] = poison
    return laid_out(rng, data)


def weak_scalar(rng):
    number = rng.choice([2, 3, -1, 0, 2.0, -0.5])
    return Operand(number, Value(number), f"Python scalar {number!r}")


def index_operand(rng, shape, bound):
    draw = np.random.default_rng(rng.getrandbits(64))
    data = draw.integers(0, bound, shape).astype(rng.choice(["int32", "int64"]))
    return laid_out(rng, np.sort(data) if rng.random() < 0.3 else data)


def _unaligned(data):
    buffer = np.zeros(data.nbytes + 1, np.uint8)
    array = buffer[1:].view(data.dtype).reshape(data.shape)
    array[...] = data
    return array


def _read_only(data):
    array = data.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "C": np.copy,
    "Fortran": lambda data: data.copy("F"),
    "strided": lambda data: np.stack([data, np.ones_like(data)], -1)[..., 0],
    "reversed": lambda data: np.flip(np.flip(data).copy()),
    "read-only": _read_only,
    "byte-swapped": lambda data: data.astype(data.dtype.newbyteorder()),
    "unaligned": _unaligned,
}


def laid_out(rng, data):
    if data.ndim == 0:
        raw = rng.choice([data.copy(), data[()]])
        return Operand(raw, Value(data), "0-D array" if isinstance(raw, np.ndarray) else "NumPy scalar")
    if data.size and rng.random() < 0.04:
        raw = np.broadcast_to(data[:1].copy(), data.shape)
        return Operand(raw, Value(raw.copy()), "broadcast ndarray")
    layout = rng.choice(["C"] * 8 + ["Fortran", *LAYOUTS])
    return Operand(LAYOUTS[layout](data), Value(data), f"{layout} ndarray")


MESSINESS = 0.3  # the share of operands that are unsorted


def _entries(rng, data, mask, messy):
    """Coordinates and values. Messy ones are shuffled, and some are split into duplicates."""
    coordinates, values = np.array(np.nonzero(mask), np.int32), data[mask]
    if not messy:
        return coordinates, values
    split = random_mask(rng, len(values), rng.choice([0, 0.4, 0.4, 1]))
    if data.dtype.kind == "b":
        extra = values[split]
    else:
        # The two halves of an explicit zero cancel. No half wraps, since widening would expose that.
        if data.dtype.kind in "iu":
            split &= (values < 100) & (values > (0 if data.dtype.kind == "u" else -100))
        extra = np.ones_like(values[split])
        values[split] -= extra
    order = rng.sample(range(len(values) + len(extra)), len(values) + len(extra))
    coordinates = np.concatenate([coordinates, coordinates[:, split]], 1)
    return np.ascontiguousarray(coordinates[:, order]), np.concatenate([values, extra])[order]


def _coo(rng, data, mask, messy=False):
    coordinates, values = _entries(rng, data, mask, messy)
    return sp.coo_array((values, tuple(row.copy() for row in coordinates)), data.shape)


def _csr(rng, data, mask, messy=False):
    (rows, columns), values = _entries(rng, data, mask, messy)
    order = np.argsort(rows, kind="stable")
    indptr = np.searchsorted(rows[order], np.arange(len(data) + 1)).astype(np.int32)
    return sp.csr_array((values[order], columns[order], indptr), data.shape)


def _bsr(rng, data, mask, messy):
    r, c = (rng.choice([block for block in (1, 2, 2, 3, 3, 4) if n % block == 0]) for n in data.shape)
    grid = (data.shape[0] // r, r, data.shape[1] // c, c)
    present = mask.reshape(grid).any((1, 3))
    rows, columns = np.nonzero(present)
    if messy:
        columns = columns[np.lexsort((-columns, rows))]
    indptr = np.searchsorted(rows, np.arange(grid[0] + 1)).astype(np.int32)
    blocks = np.ascontiguousarray(data.reshape(grid).swapaxes(1, 2)[rows, columns])
    raw = sp.bsr_array((blocks, columns.astype(np.int32), indptr), data.shape, blocksize=(r, c))
    return raw, present.repeat(r, 0).repeat(c, 1)


def _diagonals(mask):
    rows, columns = np.indices(mask.shape)
    return np.isin(columns - rows, (columns - rows)[mask])


def _dia(rng, data, mask):
    rows, columns = np.nonzero(mask)
    offsets = sorted(set((columns - rows).tolist()))
    rng.shuffle(offsets)
    # Slots that fall outside the matrix hold ones, which nothing may read.
    bands = np.ones((len(offsets), data.shape[1]), data.dtype)
    for band, offset in zip(bands, offsets, strict=True):
        diagonal = data.diagonal(offset)
        band[max(offset, 0) :][: len(diagonal)] = diagonal
    return sp.dia_array((bands, np.array(offsets, np.int32)), data.shape)


def _widen_indices(raw):
    if raw.format == "coo":
        raw.coords = tuple(axis.astype(np.int64) for axis in raw.coords)
    else:
        raw.indices, raw.indptr = raw.indices.astype(np.int64), raw.indptr.astype(np.int64)


def _scipy(rng, kind, data, mask, messiness=MESSINESS):
    messy = kind in ("csr", "csc", "coo", "bsr") and rng.random() < messiness
    label, stored, possible = "messy " * messy + kind, mask, mask
    if kind == "coo":
        raw = _coo(rng, data, mask, messy)
    elif kind == "csr":
        raw = _csr(rng, data, mask, messy)
    elif kind == "csc":
        raw = _csr(rng, data.T, mask.T, messy).T
    elif kind == "bsr":
        raw, stored = _bsr(rng, data, mask, messy)
        label, possible = f"{label}{raw.blocksize}", stored
    elif kind == "dia":
        # SciPy itself counts a band's zeros in `nnz` and drops them in `tocsr`.
        raw, stored, possible = _dia(rng, data, mask), data != 0, _diagonals(mask)
    else:
        raw, stored, possible = getattr(sp, f"{kind}_array")(data), data != 0, data != 0
    if data.ndim == 2 and rng.random() < 0.12:
        raw, label = getattr(sp, f"{kind}_matrix")(raw), f"{label} matrix"
    if kind in ("csr", "csc", "coo", "bsr") and rng.random() < 0.15:
        _widen_indices(raw)
        label += " with int64 indices"
    if kind in ("csr", "csc", "coo") and rng.random() < 0.08:
        layout = rng.choice(["strided", "reversed", "read-only"])
        raw.data, label = LAYOUTS[layout](raw.data), f"{label} with {layout} data"
    return Operand(raw, Value(data, stored, ~possible), label, sparse=True)


def _matrix_list(rng, data, mask):
    kinds = rng.choice([["csr"], ["csr", "csc", "coo"]])
    parts = [_scipy(rng, rng.choice(kinds), *pair) for pair in zip(data, mask, strict=True)]
    label = f"list of ({', '.join(sorted({part.label for part in parts}))})"
    return Operand([part.raw for part in parts], Value(data, mask, ~mask), label, sparse=True)


def converted(operand, format, keeps_zeros=False):
    """The meaning of an operand once it is repacked. An ndarray gives only its nonzeros."""
    value = operand.value
    nonzero = value.data != 0
    given = nonzero if operand.sparse is False else ~value.absent
    stored = format.closure(given if keeps_zeros and not format.fills else nonzero)
    possible = _diagonals(given) if format.fills else format.closure(given)
    return replace(operand, value=Value(value.data, stored, ~possible), sparse=format.sparse)


def _tensor(rng, data, mask):
    format = random_format(rng, data.ndim)
    source = Operand(data.copy(), Value(data), "ndarray")
    if rng.random() < 0.7:
        source = _scipy(rng, rng.choice(["coo", "csr", "csc"]) if data.ndim == 2 else "coo", data, mask)
    label = f"tensor({source.label}, {format.text!r})"
    return replace(converted(source, format, keeps_zeros=True), label=label, tensor_format=format.text)


KINDS = {
    1: ["coo", "coo", "tensor"],
    2: ["csr"] * 6 + ["csc"] * 3 + ["coo", "bsr"] * 2 + ["dia", "lil", "dok"] + ["tensor"] * 7,
    3: ["coo", "coo", "list", "tensor", "tensor"],
    4: ["coo", "tensor"],
}


def sparse_operand(rng, shape, dtype, extreme=False, kind=None, messiness=MESSINESS):
    kind = kind or rng.choice(KINDS[len(shape)])
    data, mask = small_numbers(rng, shape, dtype, extreme), sparse_pattern(rng, shape)
    data[~mask | random_mask(rng, shape, rng.choice([0, 0, 0.2]))] = 0
    return with_entries(rng, kind, data, mask, messiness)


def with_entries(rng, kind, data, mask, messiness=MESSINESS):
    if kind == "tensor":
        return _tensor(rng, data, mask)
    if kind == "list":
        return _matrix_list(rng, data, mask) if len(data) else _scipy(rng, "coo", data, mask)
    return _scipy(rng, kind, data, mask, messiness)
