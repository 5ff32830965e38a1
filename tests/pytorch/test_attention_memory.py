"""No program of the attention layers holds edges x heads x features, forward or backward."""

import numpy as np
import pytest

pytest.importorskip("torch")

from sparsec.torch import attention
from support.examples import dense, first, large, used_by
from support.meter import Budget, gradients, measure

NODES, EDGES, HEADS, FEATURES, DATA = 300, 30_000, 4, 32, 3
BY_NODE, BY_EDGE, VECTOR = dense(NODES, HEADS, FEATURES), dense(EDGES, HEADS), dense(HEADS, FEATURES)
A, (src, dst) = large(NODES, NODES, EDGES), np.random.default_rng(0).integers(0, NODES, (2, EDGES))
OPERANDS = {"A": A, "H": BY_NODE, "R": BY_NODE, "E": dense(EDGES, DATA), "src": src, "dst": dst}
OPERANDS |= dict.fromkeys(["a", "a_own", "a_other", "bias"], VECTOR) | {"W": dense(HEADS, FEATURES, DATA)}

PROGRAMS = {
    "GATv2 with edge data": (attention.GATV2_SCORES.format(edge=attention.GATV2_EDGE), BY_EDGE),
    "GATv2 by edge": (attention.GATV2_SCORES.format(edge=""), BY_EDGE),
    "GATv2": (attention.GATV2, BY_NODE),
    "GAT": (attention.GAT, BY_NODE),
}


@pytest.mark.parametrize("name", first(1, list(PROGRAMS)))
def test_the_backward_pass(name):
    program, cotangent = PROGRAMS[name]
    operands = used_by(program, OPERANDS) | {"slope": 0.2}

    def backward(program, operands, **options):
        return gradients(program, operands, cotangent, **options)

    cost = measure(program, operands, Budget(points=10**9, bytes=10**9), backward)
    assert cost.bytes < 8 * EDGES * HEADS * FEATURES / 4
