"""Holds a result against what the reference expects, and operands against what they were."""

import numpy as np
import scipy.sparse as sp

from support.values import distance


class MismatchError(AssertionError):
    pass


def _require(condition, message):
    if not condition:
        raise MismatchError(message)


def densify(x):
    if isinstance(x, list):
        return np.stack([densify(part) for part in x])
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def buffers(x):
    """The arrays that hold an object's content; copies, where it has none that can be reached."""
    if isinstance(x, list):
        return [array for part in x for array in buffers(part)]
    if sp.issparse(x) and x.format not in ("lil", "dok"):
        names = [name for name in ("data", "indices", "indptr", "offsets") if hasattr(x, name)]
        return [getattr(x, name) for name in names] + list(getattr(x, "coords", ()))
    return [densify(x)]


def snapshot(operands):
    return {
        name: [(array.dtype.str, array.shape, array.tobytes()) for array in buffers(x)]
        for name, x in operands.items()
    }


def check_unchanged(operands, before):
    for name, content in snapshot(operands).items():
        _require(content == before[name], f"operand {name} was changed")


def check_result(name, result, expected, operands, format=None):
    """`format` is the one that the caller asked for, if any."""
    _check_kind(name, result, expected, operands, format)
    if sp.issparse(result):
        # First, since SciPy's `toarray` trusts the indices.
        _check_structure(name, result)
    elif hasattr(result, "to_scipy"):
        _check_tensor(name, result, expected)
    _check_values(name, densify(result), expected)
    theirs = [array for x in operands.values() for array in buffers(x)]
    shared = any(np.shares_memory(ours, array) for ours in buffers(result) for array in theirs)
    _require(not shared, f"{name} shares memory with an operand")


def _check_kind(name, result, expected, operands, format):
    actual = type(result).__name__
    if expected.data.ndim == 0:
        _require(isinstance(result, np.generic), f"{name} is a {actual}, not a NumPy scalar")
    elif expected.sparse is False:
        _require(type(result) is np.ndarray, f"{name} is a {actual}, not an ndarray")
    elif expected.sparse:
        _require(hasattr(result, "toarray"), f"{name} is a {actual}, not sparse")
    if format in ("csr", "csc", "coo"):
        _require(sp.issparse(result) and result.format == format, f"{name} is a {actual}, not {format}")
    if sp.isspmatrix(result):
        parts = [part for x in operands.values() for part in (x if isinstance(x, list) else [x])]
        _require(any(map(sp.isspmatrix, parts)), f"{name} is a {actual}, though no operand is a matrix")


def _check_values(name, actual, expected):
    wanted = expected.data
    _require(actual.shape == wanted.shape, f"{name} has shape {actual.shape}, not {wanted.shape}")
    _require(actual.dtype == wanted.dtype, f"{name} has dtype {actual.dtype}, not {wanted.dtype}")
    wrong = distance(actual, wanted) > 2 * expected.slack
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise MismatchError(
            f"{name} has wrong values: {wrong.sum()} of {wrong.size}; "
            f"the first, at {list(at)}, is {actual[at]} and should be {wanted[at]}"
        )


def _check_tensor(name, result, expected):
    declared, wanted = (tuple(result.shape), result.dtype), (expected.data.shape, expected.data.dtype)
    _require(declared == wanted, f"{name} declares {declared}, not {wanted}")
    exported = result.to_scipy()
    if sp.issparse(exported):
        # Its levels may be in another order than SciPy's, so only uniqueness is demanded.
        coo = exported.tocoo()
        keys = _keys(name, coo.coords, coo.shape)
        _require(len(np.unique(keys)) == len(keys), f"{name}.to_scipy() has duplicates")
    _check_values(f"{name}.to_scipy()", densify(exported), expected)


def _keys(name, coordinates, shape):
    keys = np.zeros(len(coordinates[0]), np.int64)
    for axis, extent in zip(coordinates, shape, strict=True):
        _require(((axis >= 0) & (axis < extent)).all(), f"{name} has a coordinate out of range")
        keys = keys * extent + axis
    return keys


def _check_structure(name, result):
    if result.format == "coo":
        coordinates, shape = result.coords, result.shape
    elif result.format in ("csr", "csc", "bsr"):
        rows, columns = result.shape if result.ndim == 2 else (1, *result.shape)
        r, c = getattr(result, "blocksize", (1, 1))
        shape = (columns, rows) if result.format == "csc" else (rows // r, columns // c)
        indptr = result.indptr
        sound = len(indptr) == shape[0] + 1 and indptr[0] == 0 and (np.diff(indptr) >= 0).all()
        _require(sound and indptr[-1] == len(result.indices), f"{name} has a corrupt indptr")
        _require(indptr.dtype == result.indices.dtype, f"{name} mixes index widths")
        coordinates = (np.repeat(np.arange(shape[0]), np.diff(indptr)), result.indices)
    else:
        return
    keys = _keys(name, coordinates, shape)
    _require(len(keys) == len(result.data), f"{name} has {len(keys)} indices for {len(result.data)} values")
    _require((np.diff(keys) > 0).all(), f"{name} is not sorted and free of duplicates")
