"""What the compiler needs to know about the processor."""

from sparsec.frozen import frozen
from sparsec.ir.dtypes import DType

LEAST_LANES = 4  # a shorter row is not worth a vector
CACHE_BYTES = 2**20  # about what a core has to itself
FAR_BYTES = 4 * CACHE_BYTES  # of a tensor whose rows miss the shared cache too
PAST_CACHES = 2**25  # bytes of values, from which a pass over a matrix takes the time of memory
LINE_BYTES = 64


@frozen(slots=True)
class Target:
    """The vector unit that tiles are sized for. The default suits SSE2 and NEON alike."""

    vector_bytes: int = 16
    vector_registers: int = 16

    @property
    def has_masks(self) -> bool:
        """Whether part of a vector is loaded or stored as quickly as all of it."""
        return self.vector_bytes >= 64

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // DType(dtype).itemsize
