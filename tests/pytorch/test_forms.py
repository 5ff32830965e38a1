"""`sparsec.torch.evaluate` on the forms that are spelled out, that loop or that take numbers."""

import numpy as np
import pytest

import sparsec

torch = pytest.importorskip("torch")

X = np.array([[2.0, 0.5, 1], [1, 4, -2], [-1, 3, 8]])


def case(text, *, long=True, **numbers):
    return pytest.param(text, numbers, id=text, marks=[pytest.mark.long] * long)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        case("y[i] = X[lo + i, r] * var(j, X[r,j])", lo=1, r=-1, long=False),
        case("Y[i,j] = softmax(j, X[i,j] where j <= i) / size(j)"),
        case("y[i] = topk(j, k, X[i,j])", k=2),
        case("X[i,i] := X[i,0] ** 2"),
        case("y[i] = (X[i+1,0] - X[i,0]) * (gelu(X[i-1,1]) where i > 0)"),
    ],
)
def test_values_and_gradients(text, numbers):
    tensors = {name: torch.tensor(number) for name, number in numbers.items()}
    given = torch.tensor(X, requires_grad=True)
    result = sparsec.torch.evaluate(text, X=given, **tensors)
    np.testing.assert_allclose(result.detach(), sparsec.evaluate(text, X=X, **numbers))
    assert torch.autograd.gradcheck(lambda X: sparsec.torch.evaluate(text, X=X, **numbers), given)


@pytest.mark.parametrize(
    ("text", "name"),
    [("for i: y[i] = 1 + X[i,j] * y[j]", "recurrence"), ("while X[0,0] > 1:\n X[i,j] /= 2", "while loop")],
)
def test_what_has_no_gradient_still_has_a_value(text, name):
    result = sparsec.torch.evaluate(text, X=torch.tensor(X, requires_grad=True))
    np.testing.assert_allclose(result.detach(), sparsec.evaluate(text, X=X))
    with pytest.raises(sparsec.NotationError, match=name):
        result.sum().backward()
