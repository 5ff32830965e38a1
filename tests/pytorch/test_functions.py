"""`einsum` and `evaluate` on torch tensors: layouts, types, autograd and bad input."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from sparsec.runtime.operands import adapt  # noqa: E402
from sparsec.torch import einsum, evaluate  # noqa: E402
from sparsec.torch.tensors import as_operand  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* support is in beta", "ignore:Sparse invariant")

LAYOUTS = [torch.sparse_csr, pytest.param(torch.sparse_coo, marks=pytest.mark.long)]
DENSE = torch.tensor([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 0, 4]])
STORED = DENSE != 0
SPMV = "y[i] = A[i,j] * x[j]"


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()


def sparse_leaf(layout):
    return DENSE.to_sparse(layout=layout).requires_grad_()


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_sparse_gradient_has_the_layout_and_pattern_and_accumulates(layout):
    A, x = sparse_leaf(layout), leaf(4)
    for count in (1, 2, 3):
        y = evaluate(SPMV, A=A, x=x)
        assert_close(y, DENSE @ x)
        y.sum().backward()
        assert A.grad.layout == layout
        assert_close(A.grad.to_dense(), count * x * STORED)
        assert_close(x.grad, count * DENSE.sum(0))
    assert_close(A.detach().to_dense(), DENSE)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("read", ["values", "to_dense", "sum", "again"])
def test_gradients_flow_through_a_sparse_result(layout, read):
    A, x = sparse_leaf(layout), leaf(4)
    S = einsum("ij,j->ij", A, x)
    assert S.layout == layout
    assert_close(S.to_dense(), DENSE * x)
    whole = evaluate(SPMV, A=S, x=torch.ones(4)) if read == "again" else getattr(S, read)()
    whole.sum().backward()
    assert_close(A.grad.to_dense(), x * STORED)
    assert_close(x.grad, DENSE.sum(0))


def test_the_transpose_of_a_csr_tensor():
    A, x = sparse_leaf(torch.sparse_csr), leaf(3)
    evaluate(SPMV, A=A.t(), x=x).sum().backward()
    assert_close(A.grad.to_dense(), x[:, None] * STORED)


def test_unsorted_and_repeated_entries():
    rows, columns = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([2, 0, 2, 3, 1])
    values, x, cotangent = leaf(5), leaf(4), torch.tensor([2.0, 3, 5])
    coo = evaluate(SPMV, A=torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (3, 4)), x=x)
    csr = evaluate(SPMV, A=torch.sparse_csr_tensor([0, 3, 3, 5], columns, values, (3, 4)), x=x)
    expected = torch.zeros(3).index_add(0, rows, values * x[columns])
    assert_close((coo, csr), (expected, expected))
    assert_close(*(torch.autograd.grad(y, [values, x], cotangent) for y in (coo, expected)))
    with pytest.raises(sparsec.Error, match="A has unsorted or repeated indices"):
        csr.backward(cotangent)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_sum_of_a_sparse_result_needs_nothing_of_the_dense_size(layout):
    n = 10**6
    values, x = leaf(n), leaf(n)
    A = (
        torch.sparse_coo_tensor(torch.arange(n).expand(2, n), values, (n, n))
        .coalesce()
        .to_sparse(layout=layout)
    )
    einsum("ij,j->ij", A, x).sum().backward()
    assert_close((values.grad, x.grad), (x, values))


def test_operands_are_not_copied():
    csr, coo = DENSE.to_sparse_csr(), DENSE.to_sparse()
    assert np.shares_memory(as_operand(DENSE.T), DENSE.numpy())
    for A, parts in (
        (csr, [csr.values(), csr.crow_indices(), csr.col_indices()]),
        (coo, [coo.values(), *coo.indices()]),
    ):
        storage = adapt("A", as_operand(A)).storage
        arrays = [storage.values, *(array for level in storage.levels for array in level.values())]
        assert {part.data_ptr() for part in parts} <= {array.ctypes.data for array in arrays}


def test_lazy_conjugation_and_negation_are_honoured():
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert_close(einsum("i->", z.conj()), z.conj().sum())
    assert_close(einsum("i->", z.conj().imag), -z.imag.sum())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bit_floats_are_computed_in_float32(dtype):
    A, x = DENSE.to(dtype).to_sparse_csr().requires_grad_(), torch.ones(4, dtype=dtype, requires_grad=True)
    y = evaluate(SPMV, A=A, x=x)
    assert_close(y, DENSE.sum(1))
    y.sum().backward()
    assert_close(x.grad, DENSE.sum(0).to(dtype))
    assert_close(A.grad.to_dense(), STORED.to(dtype))


def test_several_outputs_some_unused_and_some_integers():
    X = leaf(3, 4)
    program = "m[i] = max(j, X[i,j]); a[i] = argmax(j, X[i,j]); s = X[i,j]"
    m, a, s = evaluate(program, X=X, outputs=["m", "a", "s"])
    assert_close((m, a, s), (X.amax(1), X.argmax(1), X.sum()))
    assert not a.requires_grad
    assert_close(torch.autograd.grad(m.sum(), X), torch.autograd.grad(X.amax(1).sum(), X))


def test_constants_options_and_a_cotangent_with_dense_dimensions():
    X, to = leaf(3, 2), np.array([4, 0, 4])
    Y = evaluate("Y[to[e],f] = c * X[e,f]", X=X, to=to, c=3, shapes={"Y": (5, 2)}, dtype=torch.float64)
    assert_close(Y, torch.zeros(5, 2).index_add(0, torch.from_numpy(to), 3 * X).double())
    torch.nn.functional.embedding(torch.tensor([4]), Y, sparse=True).sum().backward()
    assert X.grad.tolist() == [[3, 3], [0, 0], [3, 3]]


def test_einsums_other_spellings():
    A, x = DENSE.to_sparse_csr(), leaf(4)
    for y in (
        einsum(A, [0, 1], x, [1]),
        einsum("ij,j", [A, x]),
        einsum("ij,j", sp.csr_array(DENSE.numpy()), x),
    ):
        assert_close(y, DENSE @ x)


@pytest.mark.parametrize(
    ("format", "layout"),
    [
        ("dcsr", torch.sparse_csr),
        pytest.param("bsr(1,2)", torch.sparse_csr, marks=pytest.mark.long),
        pytest.param("csc", torch.sparse_csc, marks=pytest.mark.long),
        pytest.param("dd:1,0", torch.strided, marks=pytest.mark.long),
    ],
)
def test_a_result_takes_the_nearest_layout(format, layout):
    S = einsum("ij->ij", DENSE.to_sparse_csr(), format=format)
    assert S.layout == layout
    assert_close(S.to_dense(), DENSE)


def test_a_result_may_be_changed_in_place_but_not_an_operand():
    A, x = DENSE.to_sparse_csr(), leaf(4)
    evaluate(SPMV, A=A, x=x).mul_(2).sum().backward()
    assert_close(x.grad, 2 * DENSE.sum(0))
    y = evaluate(SPMV, A=A, x=x)
    x.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, "bfloat16", np.float16], ids=repr)
def test_a_sixteen_bit_result_is_rounded_once(dtype):
    half = torch.bfloat16 if "bfloat16" in str(dtype) else torch.float16
    A, x = torch.ones(1, 5000).to_sparse_csr(), torch.ones(5000, dtype=half, requires_grad=True)
    for y in (evaluate(SPMV, A=A, x=x, dtype=dtype), einsum("ij,j", A, x, dtype=dtype)):
        assert_close(y, torch.tensor([5000], dtype=half), rtol=0, atol=0)
        assert_close(torch.autograd.grad(y.sum(), x)[0], torch.ones_like(x))


def test_an_operand_may_have_the_name_of_an_option():
    x = leaf(4)
    assert_close(evaluate("s = sizes[i] * x[i]", sizes=x, x=x), x @ x)
    assert_close(evaluate("s = sizes[i] * x[i]", {"sizes": x, "x": x}, sizes={"i": 4}), x @ x)


def test_complex_gradients_are_refused():
    z = torch.ones(2, dtype=torch.complex64, requires_grad=True)
    with pytest.raises(sparsec.Error, match="complex"):
        einsum("i->", z).abs().backward()
    with pytest.raises(sparsec.Error, match="z is complex"):
        evaluate("s = abs(z * x)", z=1j, x=leaf()).backward()


BAD_MATRICES = {
    "A is on the device meta": lambda: DENSE.to("meta"),
    "A is torch.float8_e5m2": lambda: DENSE.to(torch.float8_e5m2),
    "A is a torch.sparse_bsr tensor": lambda: DENSE.to_sparse_bsr((1, 2)),
    "no batch or dense dimensions": lambda: DENSE.to_sparse(1),
    "A is a nested tensor": lambda: torch.nested.nested_tensor(list(DENSE), layout=torch.jagged),
    "A is a list of tensors": lambda: list(leaf(3, 4)),
    "A is corrupt": lambda: torch.sparse_csr_tensor(
        [0, 1, 1, 2], [0, 4], [1.0, 1], (3, 4), check_invariants=False
    ),
    "A.* 3": lambda: DENSE.T,
}


@pytest.mark.parametrize("message", BAD_MATRICES)
def test_a_bad_operand_is_named(message):
    with pytest.raises(sparsec.Error, match=message):
        evaluate(SPMV, A=BAD_MATRICES[message](), x=torch.ones(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: einsum("ij->i", DENSE, out=torch.empty(3)), "no out="),
        (lambda: evaluate("s = A[i,j]", A=DENSE, out=torch.empty(())), "no out="),
        (lambda: einsum("ij,j", DENSE, torch.ones(4, device="meta")), "in1 is on the device meta"),
        (lambda: einsum("ij", DENSE, dtype=torch.float8_e5m2), "float8.* is not a supported dtype"),
        (lambda: einsum("ij"), "at least one operand"),
        (lambda: evaluate(SPMV, A=DENSE), "x is missing"),
    ],
)
def test_a_bad_call_is_explained(call, message):
    with pytest.raises(sparsec.Error, match=message):
        call()
