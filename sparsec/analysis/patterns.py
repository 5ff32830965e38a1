"""Which operands' values the pattern of a result depends on. The rest can change without moving an entry."""

from collections.abc import Iterable, Sequence
from itertools import product

from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Carried, Ranked
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Stored


def settled_flags(blocks: Sequence[Block], context: Context) -> frozenset[str]:
    """The flags of faults that only bound operands can raise. A call that succeeds answers for all."""
    bound = {tensor.source.operand for tensor in context.inputs.values() if tensor.traits.prepared}
    return frozenset(flag for flag in context.flags if _sources((), [flag], blocks, context) <= bound)


def deciding_operands(results: Iterable[str], blocks: Sequence[Block], context: Context) -> frozenset[str]:
    return _sources(results, (), blocks, context)


def _sources(
    patterns: Iterable[str], values: Iterable[str], blocks: Sequence[Block], context: Context
) -> frozenset[str]:
    """The operands on whose values the `patterns` of some tensors and the `values` of others depend."""
    patterns, values = set(patterns), set(values)
    # A scan's blocks read each other, so one pass from the end is not enough.
    while True:
        before = len(patterns) + len(values)
        for block in reversed(blocks):
            tensor = context[block.target]
            if block.writes in values or (block.writes in patterns and isinstance(tensor, Ranked)):
                values.update([*(access.tensor for access in block.reads), *tensor.needs])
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
        for loop in context.loops:  # how often it runs decides all that it carries
            for found, (current, following) in product((patterns, values), loop.carried):
                if current in found:
                    found.add(following)
                    values.add(loop.condition)
        if len(patterns) + len(values) == before:
            return frozenset(t.source.operand for name, t in context.inputs.items() if name in values)
