"""Random programs, formats, dtypes and data, held against the dense reference and against numpy.einsum."""

import pytest

from support.bindings import Binding
from support.einsums import einsum_case
from support.expressions import FAMILIES, expression_case
from support.seeds import for_seeds, reporting
from support.streams import Stream

pytestmark = [pytest.mark.shipped_flags, pytest.mark.slow]
EINSUM_SHARDS = 2


def checker(kind, generate):
    def check(seed):
        case = generate(seed)
        with reporting(kind, seed, case):
            case.check()

    return check


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_program_gives_the_reference_result(family, long):
    check = checker("expressions", expression_case)
    for_seeds(check, 500 if long else 4, FAMILIES.index(family), len(FAMILIES))


@pytest.mark.parametrize("shard", range(EINSUM_SHARDS))
def test_einsum_gives_numpys_result(shard, long):
    for_seeds(checker("einsum", einsum_case), 500 if long else 10, shard, EINSUM_SHARDS)


def test_binding_operands_keeps_the_result(long):
    for_seeds(checker("bindings", Binding), 1000 if long else 10)


def test_an_unsorted_operand_gives_the_reference_result(long):
    for_seeds(checker("streams", Stream), 1000 if long else 5)
