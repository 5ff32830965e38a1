"""Which operands' values the pattern of a result depends on. The rest can change without moving an entry."""

from collections.abc import Iterable, Sequence

from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Carried
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Stored


def deciding_operands(results: Iterable[str], blocks: Sequence[Block], context: Context) -> frozenset[str]:
    patterns, values = set(results), set[str]()
    # A scan's blocks read each other, so one pass from the end is not enough.
    while True:
        before = len(patterns) + len(values)
        for block in reversed(blocks):
            if block.writes in values:
                values.update(access.tensor for access in block.reads)
            elif block.writes in patterns:
                atoms = list(context.support(block.value).atoms())
                stored: list[Access] = [atom.access for atom in atoms if isinstance(atom, Stored)]
                tests = [atom for atom in atoms if not isinstance(atom, Stored)]
                subscripts = [index for access in (block.target, *stored) for index in nodes.children(access)]
                patterns.update(access.tensor for access in stored)
                values.update(access.tensor for access in nodes.accesses(*tests, *subscripts))
        for tensor in (tensor for tensor in context.tensors.values() if isinstance(tensor, Carried)):
            for found in (found for found in (patterns, values) if tensor.into in found):
                found.add(tensor.name)
        if len(patterns) + len(values) == before:
            return frozenset(t.source.operand for name, t in context.inputs.items() if name in values)
