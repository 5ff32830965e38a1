"""Binds some operands of a case, or their patterns, and checks a call that follows one on other values."""

import random
from contextlib import suppress

import numpy as np

from support.expressions import expression_case
from support.workloads import WORKLOADS, workload_case


class Binding:
    def __init__(self, seed, case=None):
        self.rng = random.Random(seed)
        if case is not None:
            self.case = case
        elif self.rng.random() < 0.4:
            self.case = expression_case(self.rng.getrandbits(32), plain_call=True)
        else:
            self.case = workload_case(self.rng, self.rng.choice(WORKLOADS))
        self.roles = {name: self._role(operand) for name, operand in self.case.operands.items()}

    def _role(self, operand):
        has_pattern = operand.tensor_format is None and getattr(operand.raw, "format", None) in (
            "csr",
            "csc",
            "coo",
        )
        if has_pattern and self.rng.random() < 0.3:
            return "pattern"
        return "bound" if self.rng.random() < (0.3 if operand.sparse is False else 0.9) else "passed"

    def _replayed(self, arguments):
        """The bound kernel, once its schedule has been seen to replay."""
        import sparsec

        fixed = {
            name: sparsec.pattern(x) if self.roles[name] == "pattern" else x
            for name, x in arguments.items()
            if self.roles[name] != "passed"
        }
        unbound = self.case.compile()
        self.case.compile(schedule=unbound.schedule).bind(fixed)  # a schedule that is kept must still apply
        kernel = unbound.bind(fixed)
        replayed = self.case.compile(schedule=kernel.schedule).bind(fixed)
        assert replayed.source == kernel.source, "replaying the schedule of a bound kernel gives other C"
        return kernel

    def _call(self, arguments):
        import sparsec

        kernel = self._replayed(arguments)
        passed = {
            name: x.data if self.roles[name] == "pattern" else x
            for name, x in arguments.items()
            if self.roles[name] != "bound"
        }
        with suppress(sparsec.OperandError):  # a zero can put a subscript out of range
            kernel({name: np.zeros_like(x) if type(x) is np.ndarray else x for name, x in passed.items()})
        return kernel(passed)

    def check(self):
        self.case.check(self._call)

    def check_replay(self):
        self._replayed(self.case.arguments())

    def __str__(self):
        return f"{self.case}\nroles:    {self.roles}"
