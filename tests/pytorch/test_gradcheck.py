"""First and second derivatives, forward mode and `vmap` on generated programs and einsums.

The generators' small integers sit on kinks, so each is moved by a random amount. For a sweep of other
seeds, run `python tests/pytorch/test_gradcheck.py FIRST LAST [CHECK...]` with `tests` on `PYTHONPATH`.
"""

import random
import re
import sys
import traceback
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

from support import einsums, expressions
from support.drafts import Draft, first_valid
from support.seeds import for_seeds
from support.values import UnspecifiedError

torch = pytest.importorskip("torch")

import sparsec.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* support is in beta", "ignore:Sparse invariant")

FAMILIES = [*(family for family in expressions.FAMILIES if family is not expressions.scans), einsums]
# Differences are too coarse in float32, and the others are refused.
UNSUITABLE = re.compile(r"float32|complex|\*=")
LARGEST = 1e4  # of the results; beyond it, rounding drowns a difference
WHOLE_JACOBIAN = 100  # variables and results; beyond it, one random projection is checked


def from_entries(coordinates, shape, layout, values):
    matrix = torch.sparse_coo_tensor(coordinates, values, shape)
    return matrix if layout == torch.sparse_coo else matrix.coalesce().to_sparse(layout=layout)


def variable(rng, operand):
    """The numbers to vary, and a function that makes the operand from them."""
    data = np.asarray(operand.value.data)
    if operand.sparse is False:
        numbers, make = data, torch.clone
    else:
        is_scipy = sp.issparse(operand.raw) and operand.tensor_format is None
        entries = operand.raw.tocoo() if is_scipy else sp.coo_array(data)
        layouts = [
            torch.sparse_coo,
            *[torch.sparse_csr, torch.sparse_csr, torch.sparse_csc] * (data.ndim == 2),
        ]
        coordinates = torch.tensor(np.stack(entries.coords), dtype=torch.int64)
        numbers, make = entries.data, partial(from_entries, coordinates, data.shape, rng.choice(layouts))
    moved = numbers / 2 + np.random.default_rng(rng.getrandbits(64)).uniform(-0.25, 0.25, numbers.shape)
    return torch.tensor(moved, requires_grad=True), make


def draw(rng, family, is_dense=False):
    """A case, and it as a function of its variables with the point at which to check that.

    With `is_dense`, the variables and the results are, since torch has no forward mode for others.
    """
    if family is einsums:
        case = einsums._draw(rng, ["float64"])
    else:
        draft = Draft(rng, ["float64"])
        case = draft.finish(family(draft), plain_call=True, largest_domain=2000)
    variables = {
        name: variable(rng, operand)
        for name, operand in case.operands.items()
        # Some stay constants, in formats that torch lacks.
        if operand.value.dtype == "float64" and np.any(operand.value.data) and rng.random() < 0.85
        if not is_dense or operand.sparse is False
    }
    if (
        not variables
        or UNSUITABLE.search(f"{case.text} {case.options}")
        or all(expected.data.dtype != "float64" for expected in case.expected.values())
    ):
        raise UnspecifiedError("nothing to differentiate")
    constants = case.arguments()

    def function(*point):
        given = constants | {
            name: make(x) for (name, (_, make)), x in zip(variables.items(), point, strict=True)
        }
        if family is einsums:
            results = sparsec.torch.einsum(case.text, *given.values(), **case.options)
        else:
            results = sparsec.torch.evaluate(case.text, given, **case.options)
        results = results if isinstance(results, tuple) else [results]
        if is_dense and any(y.layout != torch.strided for y in results):
            raise UnspecifiedError("a result is sparse")
        return torch.cat([y.to_dense().reshape(-1) for y in results if y.dtype == torch.float64])

    point = tuple(numbers for numbers, _ in variables.values())
    results = function(*point)
    if not results.any() or not (results.abs() < LARGEST).all():
        raise UnspecifiedError("the results are all zero, too large, or not finite")
    return case, function, point


def first_order(function, point):
    is_large = max(len(function(*point)), sum(x.numel() for x in point)) > WHOLE_JACOBIAN
    assert torch.autograd.gradcheck(function, point, fast_mode=is_large, nondet_tol=1e-9)


def second_order(function, point):
    assert torch.autograd.gradgradcheck(function, point, fast_mode=True, nondet_tol=1e-9)


def forward_mode(function, point):
    tangents = tuple(map(torch.randn_like, point))
    result, change = torch.func.jvp(function, point, tangents)
    cotangent = torch.randn_like(result)
    gradients = torch.autograd.grad(function(*point), point, cotangent, materialize_grads=True)
    expected = sum((gradient * tangent).sum() for gradient, tangent in zip(gradients, tangents, strict=True))
    torch.testing.assert_close(change @ cotangent, expected)


def batches(function, point):
    """The first variable is a batch, and so is every second one after it."""

    def both(*point):
        result, pull_back = torch.func.vjp(function, *point)
        return result, *pull_back(result)

    members = [[x * scale if n % 2 == 0 else x for n, x in enumerate(point)] for scale in (1, 0.9, 0.8)]
    given = [
        torch.stack(each) if n % 2 == 0 else each[0] for n, each in enumerate(zip(*members, strict=True))
    ]
    found = torch.vmap(both, tuple(None if n % 2 else 0 for n in range(len(point))))(*given)
    expected = map(torch.stack, zip(*(both(*member) for member in members), strict=True))
    torch.testing.assert_close(found, tuple(expected), equal_nan=True)


CHECKS = {check.__name__: check for check in (first_order, second_order, forward_mode, batches)}


def check(seed, what=first_order):
    rng, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    case, function, point = first_valid(lambda: draw(rng, family, what is not first_order))
    torch.manual_seed(seed)
    try:
        what(function, point)
    except Exception as error:
        error.add_note(f"seed {seed}\n{case}")
        raise


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@pytest.mark.slow
def test_gradients_match_differences(family, long):
    for_seeds(check, 100 if long else 1, FAMILIES.index(family), len(FAMILIES))


@pytest.mark.long
@pytest.mark.parametrize("what", [second_order, forward_mode, batches])
def test_the_other_transforms(what):
    for_seeds(partial(check, what=what), 40)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:3])):
        for name in sys.argv[3:] or CHECKS:
            try:
                check(seed, CHECKS[name])
            except Exception:
                traceback.print_exc(limit=-1)
