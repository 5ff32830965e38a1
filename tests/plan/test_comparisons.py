"""A reduction under a comparison of values costs a sort, and not all pairs."""

import numpy as np
import pytest

import sparsec
from support.examples import dense, first, used_by
from support.meter import Budget, measure

N = 2000
(x, t), w = np.random.default_rng(0).integers(-200, 200, (2, N)).astype(float), dense(N)
x[:4] = t[4:8] = np.nan, np.inf, -np.inf, -0.0
OPERANDS, T = {"x": x, "t": t, "w": w}, t[:, None]

CASES = {
    "y[i] = sum(j, w[j] where x[j] >= t[i])": lambda: (x >= T) @ w,
    "y[i] = sum(j, w[j] where abs(t[i] - x[j]) <= 2)": lambda: (abs(T - x) <= 2) @ w,
    "y[i] = sum(j, (x[j] <= t[i]) & (t[i] - x[j] < 3))": lambda: ((x <= T) & (T - x < 3)).sum(1),
    "y[i] = sum(j, x[j] < x[i])": lambda: (x < x[:, None]).sum(1),
    "y = mean(i, j, t[i] > x[j])": lambda: (x < T).mean(),
    "y[i] = max(j, w[j] where x[j] <= t[i])": lambda: np.where(x <= T, w, -np.inf).max(1),
    "y[i] = sum(j, abs(w[j] - w[i]) where (x[j] > t[i]) & (x[j] <= t[i] + 2))": lambda: (
        abs(w - w[:, None]) * ((x > T) & (x <= T + 2))
    ).sum(1),
    "y[i] = any(j, (x[j] <= t[i]) & (t[i] < x[j] + 1))": lambda: ((x <= T) & (x + 1 > T)).any(1),
}


@pytest.mark.parametrize(("program", "expected"), first(2, list(CASES.items())))
@np.errstate(invalid="ignore")
def test_not_all_pairs_are_visited(program, expected):
    cost = measure(program, used_by(program, OPERANDS), Budget(points=100 * N, bytes=10**6))
    np.testing.assert_allclose(cost.result, expected())


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_the_largest_integers_are_keys_like_any(dtype):
    keys = np.iinfo(dtype).max - np.array([0, 1, 0, 5], dtype)
    assert sparsec.evaluate("y[i] = sum(j, k[j] <= k[i])", k=keys, schedule="presort(y)").tolist() == [
        4,
        2,
        4,
        1,
    ]


def test_a_comparison_that_multiplies_floats_keeps_their_nans():
    with pytest.raises(sparsec.ScheduleError, match="under a comparison"):
        sparsec.compile("y[i] = sum(j, (x[j] < t[i]) * w[j])", schedule="presort(y)")


@pytest.mark.parametrize("dtype", first(1, ["int8", "float32", "int64", "float64"]))
@pytest.mark.parametrize("test", first(1, ["abs(a - b) <= r", "(a - b >= -r) & (a - b < r)"]))
@np.errstate(all="ignore")
def test_a_difference_rounds_and_wraps_as_written(test, dtype):
    kind = np.dtype(dtype)
    most = np.finfo(kind).max if kind.kind == "f" else np.iinfo(kind).max
    tenths, rare = np.arange(-20, 20) / (10 if kind.kind == "f" else 1), [most, -most, most // 2, most - 1]
    rare += [np.inf, -np.inf, np.nan, 1e-9, 2**24, 2**24 + 2] if kind.kind == "f" else [-most - 1]
    program = f"y[i] = sum(j, {test.replace('a - b', 'k[i] - k[j]')})"
    for keys in tenths.astype(kind), np.array([*tenths.astype(kind), *rare], kind):
        for r in np.array([0, 0.3, 1, 3, most, *rare[4:7]], object).astype(kind):
            expected = eval(test, {"a": keys[:, None], "b": keys, "r": r}).sum(1)
            assert sparsec.evaluate(program, k=keys, r=r, schedule="presort(y)").tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", first(1, ["int32", "int16", "int8"]))
def test_narrow_keys_are_sorted_for_a_radius_of_a_wider_type(dtype):
    for keys in np.arange(50).astype(dtype), (np.arange(-50, 50) * (np.iinfo(dtype).max // 50)).astype(dtype):
        result = sparsec.evaluate("y[i] = sum(j, abs(k[i] - k[j]) < 7)", k=keys, schedule="presort(y)")
        assert result.tolist() == (abs(keys[:, None] - keys) < 7).sum(1).tolist()
