"""Tensors as grids of blocks, and the grid on which the operands of an expression agree."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

from sparsec.frozen import frozen
from sparsec.ir.affine import Variable
from sparsec.ir.formats import Format
from sparsec.ir.notation.nodes import Access

# Where the blocks along a dimension start, and then its extent. Only an empty dimension has an empty block.
Edges = tuple[int, ...]


@frozen(slots=True)
class Tiling:
    """What is known of a tensor before any block of it is computed."""

    dtype: str
    format: Format
    edges: tuple[Edges, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(edges[-1] for edges in self.edges)


def edges_of(lengths: Iterable[int]) -> Edges:
    ends = tuple(accumulate(length for length in lengths if length))
    return (0, *(ends or (0,)))


def is_cut(edges: Edges) -> bool:
    return len(edges) > 2


def cuts(reads: Iterable[Access], tilings: Mapping[str, Tiling]) -> dict[Variable, Edges]:
    """The variables that run over several blocks, each cut wherever a dimension that it subscripts is.

    So aligning only ever splits a block, and never joins two.
    """
    found: dict[Variable, set[int]] = {}
    for access in reads:
        for variable, edges in zip(access.plain, tilings[access.tensor].edges, strict=True):
            if variable is not None and is_cut(edges):
                found.setdefault(variable, set()).update(edges)
    return {variable: tuple(sorted(edges)) for variable, edges in found.items()}
