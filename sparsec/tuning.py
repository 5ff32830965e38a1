"""The choices of the automatic scheduler that depend most on the data and the processor."""

from sparsec.frozen import frozen


@frozen(slots=True)
class Style:
    prefetch_distance: int = 8  # entries; 0 for no prefetching
    partial_sums: int | None = None  # of a sparse reduction; None to go by the length of its segments
    tile_vectors: int = 8  # in one row of a register tile
    fuses: bool = True
    looks_up: bool = True  # in an intersection, instead of merging
    repacks: bool = True  # bound operands, into slices or tiles
    threads: bool = True


# What `Kernel.tune` tries, one choice at a time.
ALTERNATIVES: dict[str, tuple[int, ...]] = {
    "prefetch_distance": (0, 4, 16),
    "partial_sums": (1, 2, 4, 8),
    "tile_vectors": (4, 12),
    "fuses": (False,),
    "looks_up": (False,),
    "repacks": (False,),
    "threads": (False,),
}
