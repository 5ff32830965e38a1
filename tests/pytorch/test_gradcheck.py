"""`torch.autograd.gradcheck` on generated programs and einsums.

The generators' small integers sit on kinks, so each is moved by a random amount. For a sweep of other
seeds, run `python tests/pytorch/test_gradcheck.py FIRST LAST` with `tests` on `PYTHONPATH`.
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


def draw(rng, family):
    """A case, and it as a function of its variables with the point at which to check that."""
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
        return torch.cat([y.to_dense().reshape(-1) for y in results if y.dtype == torch.float64])

    point = tuple(numbers for numbers, _ in variables.values())
    results = function(*point)
    if not results.any() or not (results.abs() < LARGEST).all():
        raise UnspecifiedError("the results are all zero, too large, or not finite")
    return case, function, point


def check(seed):
    rng = random.Random(seed)
    case, function, point = first_valid(lambda: draw(rng, FAMILIES[seed % len(FAMILIES)]))
    is_large = max(len(function(*point)), sum(x.numel() for x in point)) > WHOLE_JACOBIAN
    try:
        assert torch.autograd.gradcheck(function, point, fast_mode=is_large, nondet_tol=1e-9)
    except Exception as error:
        error.add_note(f"seed {seed}\n{case}")
        raise


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_gradients_match_differences(family, long):
    for_seeds(check, 100 if long else 1, FAMILIES.index(family), len(FAMILIES))


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception:
            traceback.print_exc(limit=-1)
