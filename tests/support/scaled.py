"""Recurrences, loops and functions of slices, at sizes where threads and vectors are worth their cost.

They are too large for the dense reference, so they are held against the plain loop nest on CSR operands.
"""

import random
import re

import numpy as np
import scipy.sparse as sp

# `A` and `B` are square, with a dominant diagonal. `b`, `c` are vectors, and `X`, `Z` have a few columns.
# `W` is as `X`, with small whole numbers, and `g` is a coordinate or -1.
SOLVE = "(b[i] - sum(j, A[i,j] * x[j] where j < i)) / A[i,i]"
SEARCH = """
front[{i}] = {start}
level[{i}] = int32(front[{i}])
depth = 1
while any({i}, front[{i}]) & (depth < {most}):
    depth += 1
    front[{i}] = any(j, stored(A[{edge}]) & front[{j}]) where level[{i}] == 0
    level[{i}] := depth where front[{i}]
"""
PROGRAMS = [
    f"for i: x[i] = {SOLVE}",
    "for reversed(i): x[i] = (b[i] - sum(j, A[j,i] * x[j] where j > i)) / A[i,i]",
    "for i: Y[i,k] = (X[i,k] - sum(j, A[i,j] * Y[j,k] where j < i)) / A[i,i]",
    "for reversed(i): Z[i,k] = (X[i,k] - sum(j, A[i,j] * Z[j,k] where j != i)) / A[i,i]",
    "for i: c[i] = (b[i] - sum(j, A[i,j] * c[j] where j != i)) / A[i,i]",
    "for i: c[i] = c[i] + (b[i] - A[i,j] * c[j]) / A[i,i]",
    f"for i: x[i] = {SOLVE}\nfor reversed(i): y[i] = x[i] - sum(j, B[i,j] * y[j] where j > i) / B[i,i]",
    "for i: d[i] = maximum(0, max(j, d[j] + 1 where stored(A[i,j]) & (j < i)))",
    "for i: Y[k,i] = X[i,k] + (0.5 * Y[k,i-1] where i > 0)",
    "for i: Y[i,k] = X[i,k] + (0.5 * Y[g[i],k] where g[i] >= 0)",
    "for i, j: F[i,j] = (A[i,j] - sum(m, F[i,m] * F[m,j] where (m < i) & (m < j)))"
    " / (F[j,j] if j < i else 1) where stored(A[i,j])",
    "for i, j: F[i,j] = (A[i,j] - sum(m, F[i,m] * F[j,m] where m < j))"
    " / (F[j,j] if j < i else 1) where stored(A[i,j]) & (j <= i)",
    "n = 0\nwhile n < 3:\n  n += 1\n  for i: c[i] = (b[i] - sum(j, A[i,j] * c[j] where j != i)) / A[i,i]",
    "n = 0\nwhile n < 3:\n  n += 1\n  Z[i,k] += (X[i,k] - A[i,j] * Z[j,k]) / A[i,i]",
    "n = 0\nwhile n < 4:\n  n += 1\n  q[i] = A[j,i] * c[j]\n  s = max(i, abs(q[i]))\n  c[i] = q[i] / s",
    "n = 0\nr[i] = b[i]\nwhile n < 3:\n  n += 1\n  q[i] = A[i,j] * r[j]\n  s = r[i] * q[i]\n"
    "  u = q[i] * q[i]\n  c[i] += s / u * r[i]\n  r[i] -= s / u * q[i]\ny[i] = c[i] + r[i]",
    "n = 0\nM[i,j] = B[i,j]\nwhile n < 2:\n  n += 1\n  M[i,j] = M[i,m] * A[m,j] where stored(A[i,j])",
    "n = 0\nM[i,j] = B[i,j]\nwhile n < 3:\n  n += 1\n  M[i,j] = M[j,i] + 2 * A[i,j]",
    "d[i] = i\nmoved = 1\nwhile moved > 0:\n  e[i] = minimum(d[i], min(j, d[j] where stored(A[i,j])))\n"
    "  moved = sum(i, e[i] != d[i])\n  d[i] = e[i]",
    SEARCH.format(i="i", j="j", edge="j,i", start="i == 7", most=200),
    SEARCH.format(i="i", j="j", edge="i,j", start="i % 500 == 3", most=200),
    SEARCH.format(i="k,i", j="k,j", edge="j,i", start="W[i,k] * (i % 400 == k) != 0", most=6),
    SEARCH.format(i="m,i", j="m,j", edge="j,i", start="stored(B[m,i]) & (m < 30)", most=3),
    "T[i,j] = topk(j, 3, A[i,j] where stored(A[i,j]))",
    "T[i,j] = topk(i, 2, -A[i,j])",
    "T[i,j] = topk(j, 4, sum(m, sign(A[i,m]) * sign(B[m,j])))",
    "T[i,j] = topk(j, 5, sum(k, W[i,k] * W[j,k]) where i != j)",
    "T[i,k] = topk(i, 20, W[i,k])",
    "y[i] = topk(i, 100, b[i])",
    "P[i,j] = softmax(j, sum(k, X[i,k] * Z[j,k]) where stored(A[i,j]))\nY[i,k] = P[i,j] * X[j,k]",
    "P[i,j,k] = softmax(i, leaky_relu(X[i,k] + Z[j,k], 0.2) where stored(A[i,j]))\n"
    "Y[j,k] = P[i,j,k] * X[i,k]",
    "Y[i,k] = softmax(k, gelu(X[i,k]) + elu(Z[i,k]) + erf(X[i,k]))",
    "Y[i,k] = floor(X[i,k]) + ceil(Z[i,k]) + round(W[i,k] / 2) + W[i,k] // 2 + clip(W[i,k] % 3, 1, 2)",
    "v[j] = var(i, A[i,j]) + mean(i, B[j,i] where stored(B[j,i]))",
    "Y[i,k] = var(j, X[j,k] where stored(A[i,j])) + mean(j, Z[j,k] * A[i,j])",
    "A[i,j] := B[i,j] where B[i,j] > 0\nA[i,i] := 1",
    "Z[g[i],k] := X[i,k] where g[i] >= 0",
    "Y[i,k] = (X[i+1,k] - X[i,k]) * (Z[i+1,k] + Z[i,k])",
]
FORMATS = ["csr"] * 4 + ["csc", "csc", "coo", "dcsr"]
MODES = ("passed", "bound", "pattern")


def _matrix(rng, draw, n, dtype):
    """Its rows depend on each other in a few wide levels, in many narrow ones, or through hubs."""
    count = n * rng.choice([2, 8, 30])
    rows, shape = draw.integers(0, n, count), rng.choice(["uniform", "band", "hubs", "blocks"])
    columns = {
        "uniform": draw.integers(0, n, count),
        "band": (rows + draw.integers(-40, 41, count)) % n,
        "hubs": (n * draw.random(count) ** 3).astype(int),
        "blocks": (rows + n // 4 * draw.integers(1, 4, count) + draw.integers(0, 20, count) * 4) % n,
    }[shape]
    others = sp.csr_array((draw.uniform(-1, 1, count), (rows, columns)), (n, n))
    weights = abs(others).sum(0) + abs(others).sum(1) + 1
    return (others + sp.diags_array(weights)).tocsr().astype(dtype), f"{shape} of {count}"


class Scaled:
    """Consecutive seeds take each program in turn, and give it another mode each time round."""

    def __init__(self, seed):
        rng, draw = random.Random(seed), np.random.default_rng(seed)
        lap, place = divmod(seed, len(PROGRAMS))
        self.text, self.mode = PROGRAMS[place], MODES[(lap + place) % len(MODES)]
        is_quadratic = re.search(r"topk\((j, [45]|i, 2,)|front\[m", self.text)
        n = rng.randint(1500, 3000) if is_quadratic else rng.randint(8000, 30000)
        k, dtype = rng.choice([1, 3, 8, 19, 32, 37]), rng.choice(["float32", "float64"])
        (A, first), (B, second) = (_matrix(rng, draw, n, dtype) for _ in range(2))
        shapes = {"b": n, "c": n, "X": (n, k), "Z": (n, k)}
        made = {name: draw.uniform(-2, 2, shape).astype(dtype) for name, shape in shapes.items()}
        made |= {
            "A": A,
            "B": B,
            "W": draw.integers(-3, 4, (n, k)).astype(dtype),
            "g": draw.integers(-1, n, n),
        }
        self.operands = {name: x for name, x in made.items() if re.search(rf"\b{name}\[", self.text)}
        self.formats = {name: rng.choice(FORMATS) for name in "AB" if name in self.operands}
        self.tolerance = 2e-4 if dtype == "float32" else 1e-11
        self.label = f"n = {n}, k = {k}, {dtype}, A {first}, B {second}, {self.formats}, {self.mode}"

    def _call(self):
        import sparsec

        matrices = {
            name: sparsec.tensor(self.operands[name], to)
            if to == "dcsr"
            else self.operands[name].asformat(to)
            for name, to in self.formats.items()
        }
        operands = self.operands | matrices
        kernel = sparsec.compile(self.text, operands)
        if self.mode == "passed":
            return lambda: kernel(operands)
        values = {name: x.data for name, x in matrices.items() if self.mode == "pattern" and sp.issparse(x)}
        bound = kernel.bind(
            {name: sparsec.pattern(x) if name in values else x for name, x in matrices.items()}
        )
        return lambda: bound({name: x for name, x in operands.items() if name not in matrices} | values)

    def check(self):
        import sparsec

        expected, call = _plain(sparsec.evaluate(self.text, self.operands, schedule="")), self._call()
        exact = expected
        if expected.dtype == np.float32:  # the plain nest adds in one long chain, and so is the less accurate
            wide = {n: x.astype(float) if x.dtype == np.float32 else x for n, x in self.operands.items()}
            exact = _plain(sparsec.evaluate(self.text, wide, schedule=""))
        for _ in range(3):  # A race may need several tries, and a later call may reuse what the first left.
            actual = _plain(call())
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            error, scale = abs(actual - exact).max(), abs(exact).max()
            assert error <= self.tolerance * scale, f"it is {error} from the plain nest, of {scale}"

    def __str__(self):
        return f"{self.text}\n{self.label}"


def _plain(result):
    return result.to_scipy() if hasattr(result, "to_scipy") else result
