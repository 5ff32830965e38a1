"""The benchmarks' workloads, at sizes where the automatic scheduler uses all that it has.

They are too large for the dense reference, so they are held against the plain loop nest.
"""

import random
import sys
from pathlib import Path

import scipy.sparse as sp

import sparsec
from support.corruptions import check_edits
from support.differences import check_gradients

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

from inputs import GENERATORS, Input
from workloads import WORKLOADS, UnsuitableInputError

MODES = ("passed", "bound", "pattern", "gradient")


class Midsize:
    """Consecutive seeds take each workload in turn, and give it another mode each time round."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        lap, place = divmod(seed, len(WORKLOADS))
        self.workload, self.mode = list(WORKLOADS.values())[place], MODES[(lap + place) % len(MODES)]
        operands = None
        while operands is None:
            rows = rng.randint(400, 700) if self.mode == "gradient" else rng.randint(2500, 3100)
            self.source = Input(rng.choice(list(GENERATORS)), rows)
            try:
                operands = self.workload.operands(self.source)
            except UnsuitableInputError:
                continue
        # Widths that are no multiple of a vector's lanes leave masked tails.
        self.cut = rng.choice([0, 1, 5, 13, 29])
        self.dtype = "float64" if self.mode == "gradient" else rng.choice(["float32", "float64"])
        self.operands = {name: self._narrowed(x).astype(self.dtype) for name, x in operands.items()}

    def _narrowed(self, x):
        if sp.issparse(x):
            return x
        return x[tuple(slice(n - self.cut * (n in (32, 64, 128))) for n in x.shape)].copy()

    def _call(self, kernel, name, matrix):
        others = {other: x for other, x in self.operands.items() if other != name}
        if self.mode == "passed":
            check_edits(self.rng, matrix, [(name, lambda: kernel(self.operands))])
            return lambda: kernel(self.operands)
        if self.mode == "bound":
            bound = kernel.bind({name: matrix})
            return lambda: bound(others)
        sparse = {other: x for other, x in self.operands.items() if sp.issparse(x)}
        bound = kernel.bind({other: sparsec.pattern(x) for other, x in sparse.items()})
        return lambda: bound(self.operands | {other: x.data for other, x in sparse.items()})

    def check(self):
        kernel = sparsec.compile(self.workload.program, self.operands)
        name, matrix = next(iter(self.operands.items()))
        if self.mode == "gradient":
            return self._check_gradients(kernel, name, matrix)
        expected = sparsec.evaluate(self.workload.program, self.operands, schedule="")
        call = self._call(kernel, name, matrix)
        for _ in range(2):  # A second call may refill the pattern that the first assembled.
            assert abs(call() - expected).max() <= 1e-3 * abs(expected).max(), (
                "it differs from the plain nest"
            )

    def _check_gradients(self, kernel, name, matrix):
        others = {other: x for other, x in self.operands.items() if other != name}
        if others and (matrix.ndim > 2 or self.rng.random() < 0.5):
            check_gradients(kernel.bind({name: matrix}), others, list(others))
        else:
            check_gradients(kernel, self.operands, list(self.operands))

    def __str__(self):
        return f"{self.workload.program}\n{self.source}, {self.dtype}, {self.mode}, {self.cut} columns fewer"
