"""Grows a random schedule one step at a time, and checks that what is accepted keeps the result."""

import random
from collections import Counter

from support.expressions import expression_case
from support.steps import Proposer
from support.workloads import WORKLOADS, workload_case


class Trial:
    """One program and one schedule. `steps` is kept current, so that a report shows what failed."""

    def __init__(self, seed, case=None):
        self.rng = random.Random(seed)
        if case is not None:
            self.case = case
        elif self.rng.random() < 0.25:
            self.case = expression_case(self.rng.getrandbits(32), plain_call=True)
        else:
            self.case = workload_case(self.rng, self.rng.choice(WORKLOADS))
        self.steps = None
        self.proposed, self.accepted = Counter(), Counter()

    def compile(self):
        return self.case.compile(**{} if self.steps is None else {"schedule": "; ".join(self.steps)})

    def grow(self, on_step=lambda: None):
        """Returns the kernel of the steps that were accepted. `on_step` is called before each is tried."""
        import sparsec
        from sparsec.runtime.kernel import state_of

        self.steps = []
        on_step()
        kernel = self.compile()
        proposer, wanted = Proposer(self.rng, self.case), self.rng.randint(1, 6)
        for _ in range(3 * wanted):
            for step in proposer.propose(state_of(kernel).artifact().loops):
                name = step.partition("(")[0]
                self.proposed[name] += 1
                self.steps.append(step)
                on_step()
                try:
                    kernel = self.compile()
                except sparsec.ScheduleError:
                    self.steps.pop()
                    break
                self.accepted[name] += 1
            if len(self.steps) >= wanted:
                break
        on_step()
        return kernel

    def check(self, on_step=lambda: None):
        self.case.check(self.grow(on_step))

    def check_replay(self, on_step=lambda: None):
        self.steps = None
        on_step()
        automatic = self.compile()
        self.steps = [str(automatic.schedule)]
        on_step()
        assert self.compile().source == automatic.source, "replaying the automatic schedule gives other C"

    def __str__(self):
        schedule = "automatic" if self.steps is None else repr("; ".join(self.steps))
        return f"{self.case}\nschedule: {schedule}"
