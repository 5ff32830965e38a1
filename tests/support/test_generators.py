"""The generators make valid cases, the same ones for a seed, and cover the notation and the formats."""

import random

import numpy as np
import pytest
import scipy.sparse as sp

from support import operands
from support.checks import densify
from support.einsums import einsum_case
from support.elementwise import DTYPES, FUNCTIONS
from support.expressions import expression_case
from support.reader import REDUCTIONS, parse
from support.steps import WEIGHTS, Proposer
from support.tree import Affine, Apply, Coordinate, Read, Reduce, Stored, is_scatter, reads, walk
from support.workloads import WORKLOADS, workload_case


def skeleton(statement):
    nodes = [node for node in walk(statement) if not isinstance(node, Affine)]
    return [node.operation if isinstance(node, Apply | Reduce) else str(node) for node in nodes]


@pytest.mark.long
def test_expressions_cover_the_notation_and_the_formats():
    cases = [expression_case(seed) for seed in range(640)]
    statements = [statement for case in cases for statement in case.program.statements]
    nodes = list(walk(statements))
    operations = {node.operation for node in nodes if isinstance(node, Apply | Reduce)}
    assert operations >= (set(FUNCTIONS) - set(DTYPES)) | {*REDUCTIONS, "where", "if"}
    assert {type(node) for node in nodes} >= {Affine, Coordinate, Stored}
    assert any(isinstance(subscript, Read) for read in reads(statements) for subscript in read.subscripts)
    assert {s.update for s in statements if is_scatter(s.target)} == {"", "+", "*", "max", "min"}

    results = [expected for case in cases for expected in case.expected.values()]
    assert {result.data.dtype.name for result in results} == set(DTYPES)
    assert np.mean([result.data.any() for result in results]) > 0.85
    assert np.mean([not np.any(result.slack) for result in results]) > 0.7
    assert np.mean([bool(result.sparse) for result in results]) > 0.15

    labels = " ".join(operand.label for case in cases for operand in case.operands.values())
    for word in [
        "messy csr",
        "messy coo",
        "bsr(",
        "dia",
        "lil",
        "dok",
        "list",
        "int64",
        "'ell'",
        "'csf'",
        "%",
    ]:
        assert word in labels
    assert {0, 1} <= {extent for case in cases for extent in case.program.extents.values()}


def test_printed_programs_read_back_with_pythons_precedence():
    for seed in range(160):
        case = expression_case(seed, plain_call=True)
        # Only the reader binds `where` tighter than `if`.
        if not (" where " in case.text and " if " in case.text):
            for read_back, statement in zip(parse(case.text), case.program.statements, strict=True):
                assert skeleton(read_back) == skeleton(statement), case.text


def test_a_seed_fixes_its_case():
    for make in (expression_case, einsum_case):
        for seed in range(16):
            first, second = make(seed), make(seed)
            assert (str(first), first.details()) == (str(second), second.details())


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_sparse_operands_mean_what_scipy_says(order):
    rng = random.Random(order)
    for _ in range(300):
        shape = tuple(rng.choice([0, 1, 2, 3, 4, 4, 6, 6]) for _ in range(order))
        operand = operands.sparse_operand(rng, shape, rng.choice(DTYPES), extreme=rng.random() < 0.3)
        value = operand.value
        np.testing.assert_array_equal(densify(operand.raw), value.data, operand.label, strict=True)
        assert not (value.absent & (value.stored | (value.data != 0))).any()
        if sp.issparse(operand.raw) and operand.raw.format != "dia" and not operand.tensor_format:
            pattern = np.zeros(shape, bool)
            pattern[operand.raw.tocoo().coords] = True
            np.testing.assert_array_equal(pattern, value.stored, operand.label)


def test_dense_layouts_keep_their_values():
    rng = random.Random(0)
    for _ in range(200):
        operand = operands.dense_operand(rng, (3, 4, 2)[: rng.randint(0, 3)], rng.choice(DTYPES))
        np.testing.assert_array_equal(operand.raw, operand.value.data, operand.label)


def test_einsum_cases_cover_the_grammar():
    calls = [einsum_case(seed) for seed in range(200)]
    assert {("->" in case.text, "..." in case.text, bool(case.sublists)) for case in calls} == {
        (a, b, c) for a in (False, True) for b in (False, True) for c in (False, True)
    }
    for case in calls:
        if case.sublists:
            arrays = [operand.value.data for operand in case.operands.values()]
            pairs = [item for pair in zip(arrays, case.sublists, strict=False) for item in pair]
            result = np.einsum(*pairs, *case.sublists[len(arrays) :], dtype=case.options.get("dtype"))
            np.testing.assert_array_equal(result, case.expected["out"].data, strict=True)


def test_every_workload_makes_a_case_and_draws_steps():
    rng, steps = random.Random(0), set()
    for workload in WORKLOADS:
        case = workload_case(rng, workload)
        assert parse(case.text) == parse(workload.text)
        blocks = {"T": ("i",), "Y": ("i_outer", "j", "i_inner"), "s": ()}
        proposer = Proposer(rng, case)
        steps |= {step.partition("(")[0] for _ in range(80) for step in proposer.propose(blocks)}
    assert steps == set(WEIGHTS) - {"lanes", "threaded_reduction", "entry_chunks", "tile"}
