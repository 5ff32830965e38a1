"""What the loops ask of whoever writes a tensor."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto

from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import strategy
from sparsec.analysis.storage import Buffer
from sparsec.frozen import frozen
from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Partial, Scratch
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Stored
from sparsec.ir.notation.support import stored_accesses
from sparsec.lower import values
from sparsec.lower.presence import Cell
from sparsec.lower.scope import Scope

Around = AbstractContextManager[None]


@frozen(slots=True)
class ThreadPart:
    """The iterations from `first` to `last` of a parallel loop, which are its part `number`."""

    number: ir.Expr
    first: ir.Expr
    last: ir.Expr


class Parts(Enum):
    """How a writer wants a parallel loop divided."""

    ANY = auto()
    SMALL = auto()  # so that each is still in the cache when it is joined to the others
    FEW = auto()  # one for each thread, as each takes memory


class Writer:
    """Each method that returns a context manager emits code before and after some piece of the nest."""

    allows_threads = True
    parts = Parts.ANY

    def __init__(self, buffer: Buffer, analysis: Analysis) -> None:
        self.buffer, self.name, self.dtype = buffer, buffer.tensor.name, buffer.tensor.dtype
        self.strategy = strategy(self.name, analysis)

    def whole(self, scope: Scope, site: Site) -> Around:
        """Around each outermost node that writes the tensor, which can then be read from `scope.memory`."""
        raise NotImplementedError

    def rehearse(self, scope: Scope, lower: Callable[[], None]) -> None:
        """Inside `whole`. A writer that counts its entries first calls `lower` for a copy of the node."""

    def team(self, wanted: ir.Expr, work: ir.Expr) -> ir.Expr:
        """How many threads may share so much `work`."""
        return wanted

    def region(self, scope: Scope, site: Site, parts: ir.Expr) -> Around:
        """Around a parallel loop."""
        return nullcontext()

    def part(self, scope: Scope, site: Site, part: ThreadPart) -> Around:
        return nullcontext()

    def row(self, scope: Scope) -> Around:
        """Around the node at the strategy's `row_depth`."""
        return nullcontext()

    def run(self, scope: Scope, site: Site, most: ir.Expr, may_skip: bool) -> Around:
        """Around a run of the loop at `site`, if that has at `most` so many iterations.

        One that `may_skip` entries can have far fewer.
        """
        return nullcontext()

    def entry(self, scope: Scope) -> Around:
        """Around the loop at the strategy's `element_depth`."""
        return nullcontext()

    def places(self, scope: Scope) -> list[ir.Load]:
        """For a prefetch: where an assembled tensor's entry would go, if that is not simply next."""
        return []

    def write(self, scope: Scope, site: Site) -> None:
        """The statement of the block at `site`. It has `scope` to itself."""
        raise NotImplementedError

    def free(self, scope: Scope) -> None:
        """After the last use of a temporary."""
        raise NotImplementedError

    def hand_over(self, scope: Scope) -> None:
        """At the very end, when nothing can fail any more."""


def present_value(scope: Scope, block: Block) -> ir.Expr:
    """The value of `block`. What follows in `scope` happens only where that is present."""
    scope.guard(values.present(scope, scope.context.support(block.value)))
    return values.value(scope, nodes.split_where(block.value)[0])


def is_cheap(block: Block) -> bool:
    """Whether its value had better be computed in vain than branched around. It gathers nothing."""
    steps = [node for node in nodes.walk(nodes.split_where(block.value)[0]) if isinstance(node, Apply)]
    is_slow = any(nodes.is_costly(step) or step.operator.code for step in steps)
    return not is_slow and not any(access.gathers for access in block.reads)


def is_erratic(scope: Scope, site: Site) -> bool:
    """Whether the terms of a reduction come and go as if at random, and `blend` may compute them all.

    So they do where a scattered row decides, or where values choose the cheap terms of one total.
    """
    block, support, loops = site.block, scope.context.support(site.block.value), site.loops()
    if not loops or not values.may_blend(scope, support, block.value):
        return False
    if any(isinstance(scope.context[access], Scratch) for access in stored_accesses(support)):
        return True
    tested, axis = nodes.accesses(*(a for a in support.atoms() if not isinstance(a, Stored))), loops[-1].axis
    is_total = block.role == "compute" and not axis.moves(block.target)
    return is_total and axis.moves(*tested) and is_cheap(block) and not any(map(block.searches, block.summed))


def blend(scope: Scope, block: Block, cell: Cell) -> None:
    """Updates `cell` without a branch: an absent term is replaced by the identity."""
    support, source = scope.context.support(block.value), nodes.split_where(block.value)[0]
    if block.reassociates and isinstance(source, Access) and isinstance(scope.context[source], Partial):
        term = values.element(scope, source)  # which holds the identity where it is absent
    else:
        term = values.choose(scope, support, source, values.value(scope, block.identity))
    is_present = ir.apply(algebra.OR, cell.is_present, values.present(scope.child(), support))
    total = values.combine(block.monoid, cell.value, term)
    scope.emit(ir.Assign(cell.value, total), *cell.record(is_present))
