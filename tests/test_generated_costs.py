"""Random programs on huge sparse shapes, held to the points and bytes that their operands call for."""

import pytest

from support.costs import Costing
from support.recipes import KINDS
from support.seeds import for_seeds, reporting


@pytest.mark.filterwarnings("ignore:.*schedule= out:sparsec.DenseWarning")  # of the plain nest
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_program_costs_what_its_entries_cost(kind, long):
    def check(seed):
        costing = Costing(seed)
        with reporting("costs", seed, costing):
            costing.check()

    for_seeds(check, 150 if long else 1, list(KINDS).index(kind), len(KINDS))
