"""Aligns the dense operands whose rows are loaded over and over.

NumPy aligns arrays to 16 bytes. A wider vector then straddles two cache lines, and takes two loads.
"""

from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation import nodes
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.steps.placement import align

_WORTH_ALIGNING = 64  # loads of each element
_LEAST_LOADS = 2**21
_MOST_BYTES = 2 * CACHE_BYTES  # rows that come from further away take as long either way
_ALIGNED_ANYWAY = 16  # bytes


def align_operands(draft: Draft) -> None:
    target, estimator = draft.variant.target, draft.estimator
    for tensor in draft.state.context.inputs.values() if target.vector_bytes > _ALIGNED_ANYWAY else ():
        if tensor.has_gaps or len(tensor.shape) < 2:
            continue
        entries, row = estimator.entries(tensor.name), tensor.shape[tensor.layout.dimensions[-1]].value
        if entries * tensor.dtype.itemsize > _MOST_BYTES or (row or 0) % target.lanes(tensor.dtype):
            continue
        readers = (block for block in draft.blocks if _loads_vectors(block, tensor.name, draft))
        loads = sum(estimator.points(block.value, block.indices) for block in readers)
        if loads >= max(_LEAST_LOADS, _WORTH_ALIGNING * entries):
            draft.attempt(align(tensor.name))


def _loads_vectors(block: Block, tensor: str, draft: Draft) -> bool:
    reads = [access for access in nodes.accesses(block.value) if access.tensor == tensor]
    if not reads:
        return False
    nest = Nest.of(draft, block.name)
    vectors = (loop for loop in nest.site.loops() if loop.mode == "vectorize")
    return any(nest.is_contiguous(loop, access) for loop in vectors for access in reads)
