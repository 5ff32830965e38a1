"""Sums that are linear in an unsorted operand with duplicates, which a kernel may then read as it is."""

import random

from support.drafts import Draft, first_valid
from support.expressions import EVERYTHING, LINEAR
from support.operands import sparse_operand
from support.schedules import Trial
from support.terms import Terms
from support.tree import Read, Reduce, Statement, apply


def _statement(draft, messy, own):
    rng, terms = draft.rng, Terms(draft, EVERYTHING if draft.chance(0.6) else LINEAR)
    indices = own + [draft.new_index() for _ in range(rng.choice([0, 0, 1]))]
    factors = [terms.expression(indices[len(own) - 1 :], rng.randint(0, 2))]
    factors += [terms.expression(terms.some(own), rng.randint(0, 1))] * draft.chance(0.4)
    factors += [statement.target for statement in draft.statements]
    body = Read(messy, tuple(own))
    for factor in factors:
        body = apply("*", body, factor)
    summed = rng.sample(own, rng.randint(1, len(own)))
    kept = [index for index in indices if index not in summed]
    return Statement(Read(draft.new_name(), tuple(kept)), Reduce("sum", tuple(summed), body))


def stream_case(rng):
    def build():
        draft = Draft(rng, [rng.choice(["float64", "float64", "float32", "int64"])])
        own = [draft.new_index(rng.choice([2, 4, 6, 9, 12])) for _ in range(rng.choice([2, 2, 2, 3]))]
        shape, kind = tuple(draft.extents[index] for index in own), rng.choice(["csr", "csc", "bsr", "coo"])
        kind = kind if len(own) == 2 else "coo"
        messy = draft.add(sparse_operand(rng, shape, draft.palette[0], kind=kind, messiness=1))
        for _ in range(rng.choice([1, 1, 2])):
            draft.statements.append(_statement(draft, messy, own))
        return draft.finish(plain_call=True)

    return first_valid(build)


class Stream(Trial):
    """Checked under the automatic schedule, and under a random one."""

    def __init__(self, seed):
        super().__init__(seed, stream_case(random.Random(seed)))

    def check(self, on_step=lambda: None):
        self.case.check(self.compile())
        super().check(on_step)
