"""Declares the inputs that hold one operand in a composite format."""

from sparsec.frozen import frozen
from sparsec.ir.abi import Source
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import BorrowedLevels, Input, Temporary
from sparsec.ir.dtypes import DType
from sparsec.ir.formats import Composite, Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.variant import Operand


@frozen(slots=True)
class Components:
    """Of `matrix` in `layout`. Blocks that ask for the same one share it."""

    matrix: Input
    layout: Composite
    index_type: DType
    context: Context

    def declare(
        self,
        component: str,
        dtype: DType,
        shape: tuple[Affine, ...],
        own: Format,
        like: Input | None = None,
        checked: bool = True,
        counts: tuple[int, ...] = (),
    ) -> Input:
        """It has the index arrays of the component `like`, if there is one. The rest are its traits."""
        source = Source(self.matrix.name, self.layout, component)
        if made := next((tensor for tensor in self.context.inputs.values() if tensor.source == source), None):
            return made
        name = numbered(f"{self.matrix.name}_{component}", self.context.tensors)
        pattern = BorrowedLevels(like.name, len(own.slots)) if like else None
        traits = Operand(name, dtype, own, self.index_type, checked=checked, counts=counts)
        made = Input(name, dtype, shape, own, own.is_sparse, pattern, source=source, traits=traits)
        self.context.tensors[name] = made
        return made


def patterned_reads(block: Block, context: Context) -> set[Access]:
    """The reads that can be absent, but for temporary vectors, since whether those can depends on `bind`."""
    tensors = {access: context[access] for access in nodes.accesses(block.value)}
    return {a for a, t in tensors.items() if t.has_gaps and (t.shape[1:] or not isinstance(t, Temporary))}
