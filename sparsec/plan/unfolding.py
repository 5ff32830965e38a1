"""Writes an expression out, through the definitions of the large temporaries that it reads."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import is_movable
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import guarded_read, unnarrowed
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.support import traversable
from sparsec.plan.rewrites import definition

_MOST_NODES = 60  # in the definition of one temporary


def is_dense(writer: Block, context: Context) -> bool:
    """Whether no pattern across two long indices thins out what it writes."""
    tensor, present = context[writer.target], traversable(context.support(writer.value))
    is_thin = not present.keep(lambda atom: len(context.long_indices(atom)) > 1).always
    return tensor.is_broad or not (tensor.has_gaps and is_thin)


@dataclass
class Unfolding:
    """Puts in the definitions of the temporaries that span two long indices, if it `opens` their writers."""

    plan: Plan
    context: Context
    taken: list[str]  # the names of indices
    opens: Callable[[Block], bool]
    opened: set[str] = field(default_factory=set)

    def of(self, value: Expr) -> Expr:
        return self.context.narrowed(self._out(unnarrowed(value)))

    def _out(self, node: Expr) -> Expr:
        if (read := guarded_read(node)) and self._writer(read):
            return self._out(read)
        if not isinstance(node, Access):
            return node if isinstance(node, Stored) else nodes.map_children(node, self._out)
        if (writer := self._writer(node)) is None:
            return node
        self.opened.add(node.tensor)
        value = self._out(unnarrowed(definition(node, writer, self.context, self.taken)))
        if sum(1 for _ in nodes.walk(value)) > _MOST_NODES:
            raise ScheduleError(f"{node.tensor} is too long to be written out")
        # A dense one holds zeros where its value is absent, and those still meet a NaN.
        has_zeros = not self.context[node].has_gaps and not self.context.support(writer.value).always
        return nodes.apply(algebra.ADD, value, nodes.literal(0, value.dtype)) if has_zeros else value

    def _writer(self, read: Access) -> Block | None:
        tensor = self.context[read]
        writers = [block for block in self.plan.blocks if block.writes == read.tensor]
        is_large = len(self.context.long_indices(read)) > 1 and not nodes.children(read)
        if len(writers) != 1 or not (is_large and is_movable(tensor)) or tensor.has_sparse_format:
            return None
        (writer,) = writers
        is_plain = writer.target.is_plain and (writer.monoid is None or writer.is_plain_sum)
        return writer if is_plain and self.opens(writer) else None
