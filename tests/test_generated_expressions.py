"""Random programs, formats, dtypes and data, held against the dense reference and against numpy.einsum."""

import pytest

from support.bindings import Binding
from support.einsums import einsum_case
from support.expressions import FAMILIES, expression_case
from support.seeds import for_seeds, reporting
from support.streams import Stream

EINSUM_SHARDS = 2


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_a_program_gives_the_reference_result(family, long):
    def check(seed):
        case = expression_case(seed)
        with reporting("expressions", seed, case):
            case.check()

    for_seeds(check, 500 if long else 10, FAMILIES.index(family), len(FAMILIES))


@pytest.mark.parametrize("shard", range(EINSUM_SHARDS))
def test_einsum_gives_numpys_result(shard, long):
    def check(seed):
        case = einsum_case(seed)
        with reporting("einsum", seed, case):
            case.check()

    for_seeds(check, 500 if long else 10, shard, EINSUM_SHARDS)


def test_binding_operands_keeps_the_result(long):
    def check(seed):
        binding = Binding(seed)
        with reporting("bindings", seed, binding):
            binding.check()

    for_seeds(check, 1000 if long else 10, 0, 1)


def test_an_unsorted_operand_gives_the_reference_result(long):
    def check(seed):
        stream = Stream(seed)
        with reporting("streams", seed, stream):
            stream.check()

    for_seeds(check, 1000 if long else 10, 0, 1)
