"""Access paths: the levels of a tensor, each with the subscript that an access gives it.

`A[i,j]` in CSR has the path (dense at i, compressed at j). Accesses with one path share its cursors.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Bindings
from sparsec.ir.formats import Format, Level
from sparsec.ir.notation.nodes import Access, Subscript, variables_of


@frozen(slots=True)
class PathStep:
    subscript: Subscript
    level: Level
    part: str
    block: int
    repeats: bool

    def half(self, bindings: Bindings) -> Variable | None:
        """The loop variable that is this blocked coordinate, if its index is split by the block size."""
        plain = self.subscript.plain if isinstance(self.subscript, Affine) else None
        split = bindings.splits.get(plain) if plain else None
        if not self.part or split is None or split.factor != self.block:
            return None
        return split.outer if self.part == "//" else split.inner

    def is_known(self, bindings: Bindings) -> bool:
        return self.half(bindings) in bindings.known or bindings.knows(*variables_of(self.subscript))


@frozen(slots=True)
class AccessPath:
    """As an atom of a formula: `owner` stores something at the end of these steps."""

    owner: str
    steps: tuple[PathStep, ...]

    def __hash__(self) -> int:
        return hash((self.owner, len(self.steps)))  # paths are the keys of much, and few agree in these

    @staticmethod
    def through(owner: str, layout: Format, access: Access, runs: Sequence[bool]) -> AccessPath:
        """Through the first levels of `layout`, for each of which `runs` tells whether it repeats."""
        slots = zip(layout.slots, runs, strict=False)
        steps = (PathStep(access.subscripts[s.dimension], s.level, s.part, s.block, run) for s, run in slots)
        return AccessPath(owner, tuple(steps))

    @property
    def last(self) -> PathStep:
        return self.steps[-1]

    @property
    def parent(self) -> AccessPath:
        return self.prefix(len(self.steps) - 1)

    @property
    def sparse_variables(self) -> tuple[Variable, ...]:
        """Those in the subscripts of its sparse levels."""
        return variables_of(*(step.subscript for step in self.steps if not step.level.is_dense))

    def prefix(self, length: int) -> AccessPath:
        return AccessPath(self.owner, self.steps[:length])

    def trimmed(self) -> AccessPath:
        """Without the dense levels at its end, which are present whenever their parent is."""
        return self.parent.trimmed() if self.steps and self.last.level.is_dense else self

    def known(self, bindings: Bindings) -> AccessPath:
        """The longest prefix whose coordinates are known."""
        return AccessPath(self.owner, tuple(takewhile(lambda step: step.is_known(bindings), self.steps)))

    def extends(self, other: AccessPath) -> bool:
        return self.prefix(len(other.steps)) == other
