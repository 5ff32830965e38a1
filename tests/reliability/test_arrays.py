"""Arrays in any state of memory, as operands and as `out=`, and integers at the ends of their range."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, first

SPMM = "Y[i,k] = A[i,j] * X[j,k]"


def read_only(array, folder):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array, folder):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    assert not moved.flags.aligned
    return moved


def mapped(array, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, array)
    return np.load(path, mmap_mode="r+")


STATES = {
    "strided": lambda array, folder: np.repeat(array, 2, -1)[..., ::2],
    "negatively strided": lambda array, folder: np.flip(np.flip(array).copy()),
    "unaligned": unaligned,
    "big-endian": lambda array, folder: array.astype(array.dtype.newbyteorder(">")),
    "memory-mapped": mapped,
    "read-only": read_only,
}


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("state", STATES)
def test_any_array_gives_the_clean_result(state, format, tmp_path):
    A, X = csr(6, 6).asformat(format), dense(6, 4)
    expected = A @ X
    assert_equal(sparsec.evaluate(SPMM, A=A, X=X), expected)
    assert_equal(sparsec.evaluate(SPMM, A=A, X=STATES[state](X, tmp_path)), expected)
    for field in ("data", "indices", "indptr") if format == "csr" else ("data", "row", "col"):
        changed = STATES[state](getattr(A, field), tmp_path)
        if field in ("row", "col"):  # Their setters would make a clean copy.
            A.coords = (changed, A.col) if field == "row" else (A.row, changed)
        else:
            setattr(A, field, changed)
        assert_equal(sparsec.evaluate(SPMM, A=A, X=X), expected)


def test_a_broadcast_array_gives_the_clean_result():
    A, X = csr(6, 6), np.broadcast_to(dense(4), (6, 4))
    A.data = np.broadcast_to(2.0, A.nnz)
    assert_equal(sparsec.evaluate(SPMM, A=A, X=X), A.toarray() @ X)


@pytest.mark.parametrize(
    ("X", "kind"),
    [
        (np.ma.masked_less(dense(6, 4), 0), "masked"),
        (list(np.ma.masked_less(dense(6, 4), 0)), "masked"),
        ([list(row) for row in np.ma.masked_less(dense(6, 4), 0)], "masked"),
        (dense(6, 4).astype(object), "object"),
        (dense(6, 4).astype(str), "string"),
        (dense(6, 4).astype(bytes), "string"),
        (np.zeros((6, 4), "datetime64[s]"), "datetime64"),
        (np.zeros((6, 4), "f8,f8"), "void"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_arrays_are_refused_by_name(X, kind):
    with pytest.raises(sparsec.OperandError, match=f"^X .*{kind}"):
        sparsec.evaluate(SPMM, A=csr(6, 6), X=X)
    with pytest.raises(sparsec.OperandError, match=f"^in1 .*{kind}"):
        sparsec.einsum("ij,jk->ik", csr(6, 6), X)


@pytest.mark.parametrize("field", ["data", "indices"])
def test_a_masked_array_inside_a_matrix_is_refused(field):
    A = csr(6, 6)
    setattr(A, field, np.ma.masked_greater(getattr(A, field), 1))
    with pytest.raises(sparsec.OperandError, match=r"^A .*masked"):
        sparsec.evaluate(SPMM, A=A, X=dense(6, 4))


@pytest.mark.parametrize("state", [state for state in STATES if state != "read-only"])
def test_out_may_be_any_writable_array(state, tmp_path):
    A, X, out = csr(6, 6), dense(6, 4), STATES[state](np.full((6, 4), np.nan), tmp_path)
    assert sparsec.evaluate(SPMM, A=A, X=X, out=out) is out
    np.testing.assert_array_equal(out, A @ X)


def test_out_may_be_an_operand_or_another_mapping_of_its_file(tmp_path):
    A, X = sp.csr_array(dense(6, 6)), dense(6, 4)
    kernel, expected = sparsec.compile(SPMM, A=A, X=X).bind(A=A), A @ X
    held = mapped(X, tmp_path)
    assert_equal(kernel(X=X, out=X), expected)
    again = np.asarray(np.load(held.filename, mmap_mode="r+"))
    assert_equal(kernel(X=held, out=again), expected)


def test_out_may_be_a_sparse_operand():
    A, expected = csr(6, 6), csr(6, 6).toarray() ** 2
    assert_equal(sparsec.evaluate("B[i,j] = A[i,j] * A[i,j]", A=A, out=A), expected)


@pytest.mark.parametrize(
    ("second", "error"),
    [
        (np.zeros(5), sparsec.ShapeError),
        (np.zeros(6, np.float32), sparsec.OperandError),
        (read_only(np.zeros(6), None), sparsec.OperandError),
    ],
    ids=["shape", "cast", "read-only"],
)
def test_no_out_is_written_unless_all_are_suitable(second, error):
    out = np.full(6, 7.0)
    with pytest.raises(error):
        sparsec.evaluate("u[i] = x[i]; v[i] = -x[i]", x=dense(6), outputs=["u", "v"], out=(out, second))
    assert (out == 7).all() and not second.any()


def test_two_outs_may_not_overlap():
    out = np.full(7, 7.0)
    with pytest.raises(sparsec.OperandError, match="share memory"):
        sparsec.evaluate("u[i] = x[i]; v[i] = -x[i]", x=dense(6), outputs=["u", "v"], out=(out[1:], out[:6]))
    assert (out == 7).all()


@pytest.mark.parametrize("edit", [lambda data: data[:-1], list], ids=["short", "list"])
def test_a_corrupt_sparse_out_is_refused(edit):
    A, out = csr(6, 6), csr(6, 6)
    out.data = edit(out.data)
    with pytest.raises(sparsec.OperandError, match="out"):
        sparsec.evaluate("B[i,j] = A[i,j] * A[i,j]", A=A, out=out)


INTEGER_OPERATIONS = {
    "a[i] + b[i]": np.add,
    "a[i] - b[i]": np.subtract,
    "a[i] * b[i]": np.multiply,
    "a[i] / b[i]": np.divide,
    "-a[i]": lambda a, b: -a,
    "abs(a[i])": lambda a, b: abs(a),
    "a[i] ** 3": lambda a, b: a**3,
    "a[i] ** (b[i] & 127)": lambda a, b: a ** (b & 127),
    "a[i] * b[j]": lambda a, b: np.einsum("i,j->i", a, b),
    "prod(j, a[i] | b[j] | 1)": lambda a, b: (a[:, None] | b | 1).prod(1),
}


@pytest.mark.parametrize("dtype", first(2, ["int64", "uint16", "int8", "int32", "uint64"]))
def test_integers_wrap_and_never_trap(dtype):
    ends = np.iinfo(dtype)
    values = np.array([ends.min, ends.min + 1, -1 if ends.min else 2, 0, 1, ends.max - 1, ends.max], dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    names = [f"y{number}" for number in range(len(INTEGER_OPERATIONS))]
    program = "\n".join(f"{name}[i] = {text}" for name, text in zip(names, INTEGER_OPERATIONS, strict=True))
    results = sparsec.evaluate(program, a=a, b=b, outputs=names)
    for result, (text, operation) in zip(results, INTEGER_OPERATIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(result, operation(a, b), text, strict=True)


def test_a_value_that_no_integer_holds_is_cast_without_a_trap():
    x = sp.coo_array(np.array([np.nan, np.inf, -np.inf, 1e300, -2.5, 7.9]))
    assert sparsec.evaluate("y[i] = int32(x[i])", x=x)[-2:].tolist() == [-2, 7]


def test_any_byte_but_zero_is_true():
    mask, X = np.uint8([2, 0, 255, 1]).view(bool), np.arange(8.0).reshape(4, 2)
    assert sparsec.evaluate("s = sum(i, m[i])", m=mask) == 3
    assert sparsec.evaluate("y[i] = ~m[i]", m=mask).view("u1").tolist() == [0, 1, 0, 0]
    assert sparsec.evaluate("y[j] = X[i,j] where m[i]", X=X, m=mask).tolist() == [10, 13]


def test_an_out_that_overlaps_itself_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(5), (3, 3), (8, 8))
    with pytest.raises(sparsec.OperandError, match="share memory"):
        sparsec.evaluate("Y[i,j] = x[i] * x[j]", x=np.ones(3), out=out)
