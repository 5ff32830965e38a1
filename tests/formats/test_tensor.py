"""`tensor()`, conversions, padding and the validation of formats."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, first, holey

MATRIX_FORMATS = [
    *("dense", "csr", "csc", "coo", "bsr(2,3)", "bsr(4,1)", "dcsr", "csf", "ell", "dia", "sd", "ss:1,0"),
    "(i, j) -> (j // 2: compressed, i: compressed, j % 2: dense)",
    "(i, j) -> (j: compressed(nonunique), i: singleton(unordered))",
]


@pytest.mark.parametrize("shape", [(7, 5), (1, 1), (0, 4), (4, 0)])
def test_conversion_between_any_two_formats(shape):
    array = holey(*shape, dtype=np.int16)
    for one, other in itertools.product(MATRIX_FORMATS, repeat=2):
        result = sparsec.tensor(sparsec.tensor(array, one), other)
        assert (result.shape, result.dtype) == (shape, np.int16), (one, other)
        assert np.array_equal(result.toarray(), array), (one, other)


@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_a_tensor_goes_back_to_scipy_and_its_format_reads_back(format):
    array = holey(7, 5)
    tensor = sparsec.tensor(array, format)
    assert_equal(tensor.to_scipy(), array)
    assert sparsec.tensor(array, tensor.format).format == tensor.format


@pytest.mark.parametrize("format", ["csf", "coo", "dss:2,0,1", "sds", "dense"])
def test_order_three(format):
    array = holey(4, 3, 5)
    for source in (array, sp.coo_array(array), [sp.csc_array(part) for part in array]):
        assert_equal(sparsec.tensor(source, format).to_scipy(), array)


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_scipy_type(name, kind):
    assert_equal(sparsec.tensor(getattr(sp, f"{name}_{kind}")(holey(6, 4))), holey(6, 4))


@pytest.mark.parametrize(
    ("short", "general"),
    [
        ("csr", "ds"),
        ("csc", "ds:1,0"),
        ("dcsr", "(a, b) -> (a: compressed, b: compressed)"),
        ("ell", "(i, j) -> (i: dense, j: padded)"),
        ("dia", "(i, j) -> (j: dense, i: diagonal)"),
        ("bsr(2,3)", "(i, j) -> (i // 2: dense, j // 3: compressed, i % 2: dense, j % 3: dense)"),
    ],
)
def test_names_abbreviate_the_general_form(short, general):
    assert sparsec.tensor(holey(4, 6), general).format == sparsec.tensor(holey(4, 6), short).format


@pytest.mark.parametrize(
    "format",
    [
        *(
            "",
            "CSR!",
            "dx",
            "d",
            "dss",
            "ds:0,0",
            "ds:1",
            "ds:1,2",
            "bsr(0,2)",
            "bsr(-1,2)",
            "bsr(2)",
            "csr(2)",
        ),
        "(i, j) -> (i: dense)",
        "(i, i) -> (i: dense, i: compressed)",
        "(i, j) -> (i: dense, k: compressed)",
        "(i, j) -> (i: dense, j: compressed, j: dense)",
        "(i, j) -> (i: dense, j: hashed)",
        "(i, j) -> (i: dense(nonunique), j: compressed)",
        "(i, j) -> (i: singleton, j: compressed)",
        "(i, j) -> (i // 2: dense, j: compressed)",
        "(i, j) -> (i % 2: dense, j: compressed)",
        "(i, j) -> (i // 2: dense, j: compressed, i % 3: dense)",
        "(i, j) -> (i // 0: dense, j: compressed, i % 0: dense)",
        "(i, j) -> (i // 2: dense, j: compressed, i % 2: dense, i: dense)",
        "(i, j) -> (i + j: dense, j: compressed)",
    ],
)
def test_anything_else_is_a_format_error(format):
    with pytest.raises(sparsec.FormatError):
        sparsec.tensor(holey(4, 6), format)


def test_a_tensor_is_a_private_copy():
    A = csr(6, 5)
    tensor = sparsec.tensor(A)
    A.data[:] = 0
    tensor.toarray()[:] = 0
    tensor.to_scipy().data[:] = 0
    assert_equal(tensor, holey(6, 5))
    with pytest.raises(AttributeError):
        tensor.shape = (5, 6)


def test_duplicates_are_summed_and_explicit_zeros_are_counted():
    tensor = sparsec.tensor(sp.coo_array(([1, 2, 0], ([1, 1, 0], [2, 2, 0])), shape=(2, 3)), "ell")
    assert tensor.nnz == 2
    assert tensor.toarray().tolist() == [[0, 0, 0], [0, 0, 3]]


@pytest.mark.parametrize("format", first(1, ["bsr(2,3)", "ell", "dia"]))
def test_padding_never_reaches_a_result(format):
    array = -abs(dense(5, 4))
    array[1, 1:] = 0
    program = "m[i] = max(j, A[i,j]); s[j] = sum(i, A[i,j] + 1); C[j,i] = 2 * A[i,j]"
    m, s, C = sparsec.evaluate(program, A=sparsec.tensor(array, format), outputs=["m", "s", "C"])
    assert_equal(m, array.max(1))
    assert_equal(s, (array + 1).sum(0))
    assert_equal(C, 2 * array.T)


def test_the_padding_of_ell_is_not_stored():
    A = sparsec.tensor(np.array([[1.0, 2, 3], [0, 0, 4], [0, 0, 0]]), "ell")
    y = sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=np.array([np.nan, 1, 1]))
    assert_equal(y, np.array([np.nan, 4, 0]))
