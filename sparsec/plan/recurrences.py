"""The blocks of a recurrence, which updates its state in place.

    for i: x[i] = b[i] - sum(j, L[i,j] * x[j])    ->    x[i] = 0
                                                        for i:
                                                          x_sum1[i] += L[i,j] * x[j]
                                                          x[i] = b[i] - x_sum1[i]

A sparse state lies on a pattern that is assembled first.
"""

from dataclasses import replace

from sparsec.errors import FormatError
from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import BorrowedLevels, Skeleton
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Stored
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import Support, all_of, masked, pattern, support
from sparsec.plan.reductions import filled
from sparsec.plan.statements import StatementBuilder


def known_support(statement: Statement, sparse: set[str]) -> Support:
    """Where the value of a recurrence can be present, whatever its state holds."""
    own, indices = statement.target.tensor, set(nodes.free_indices(statement.target))

    def is_known(atom: Expr) -> bool:
        is_apart = all(access.tensor != own for access in nodes.accesses(atom))
        return is_apart and indices.issuperset(nodes.free_indices(atom)) and not nodes.has_reduction(atom)

    return support(statement.value, sparse - {own}).keep(is_known)


class RecurrenceBuilder(StatementBuilder):
    def statement(self, statement: Statement) -> list[Block]:
        """A sparse result is a copy of the state, in whatever format it was asked for."""
        context, result = self.context, statement.target
        if not context[result].has_gaps:
            context.update(self.name, is_state=True, recurrence=self.steps)
            return super().statement(statement)
        state = context.temporary(f"{self.name}_state", nodes.free_indices(result), result.dtype, False)
        context.update(state.tensor, is_state=True, recurrence=self.steps)
        value = nodes.map_accesses(
            statement.value, lambda a: replace(a, tensor=state.tensor) if a.tensor == self.name else a
        )
        statement = replace(statement, target=state, value=value)
        super().statement(self._on_skeleton(statement) if len(result.subscripts) > 1 else statement)
        whole = context.whole(self.name, result)
        self._sparse_assignment(whole, replace(whole, tensor=state.tensor))
        return self.blocks

    def assign(self, statement: Statement) -> None:
        context, target = self.context, statement.target
        whole, start = context.whole(target.tensor, target), nodes.literal(0, target.dtype)
        old = self._old(statement, whole) if statement.previous else start
        self._emit(Block(f"{target.tensor}_init", whole, old, role="init"))
        value = context.narrowed(statement.value)
        body, masks = nodes.split_where(value) if context[target].has_gaps else (value, [])
        # A row that reads other elements of itself has to be complete before any of it is stored.
        reads = (access for access in nodes.accesses(value) if access.tensor == target.tensor)
        free = {index for index in target.plain if index and not index.is_sequential}
        if all(free <= access.shared_with(target) for access in reads):
            body = self.extract(body, all_of(masks), target.tensor)
        else:
            body = self.stored("row", nodes.where(body, *masks), "compute")
        block = Block(target.tensor, target, nodes.where(filled(body, context), *masks))
        self._check_all(block)
        self.blocks.append(block)

    def _old(self, statement: Statement, like: Access) -> Expr:
        old = self.context.tensors[str(statement.previous)]
        return nodes.cast(Access(old.name, like.subscripts, old.dtype), like.dtype)

    def _on_skeleton(self, statement: Statement) -> Statement:
        """The statement for a state that has room only where its value can be present."""
        context, target = self.context, statement.target
        present, indices = known_support(statement, context.sparse), nodes.free_indices(target)
        if pattern(present).always:
            raise FormatError(
                f"{context.tensors[self.name].label} is a recurrence, so it can be sparse only on an "
                "operand's pattern; mask its value with `where stored(...)`, or ask for it as dense"
            )
        order = [indices.index(index) for index in dict.fromkeys([*self.steps, *indices])]
        shape, name = context[target].shape, numbered(f"{self.name}_pattern", context.tensors)
        layout = formats.compressed(order, not context.is_huge(shape[order[0]]))
        context.tensors[name] = Skeleton(name, BOOL, shape, layout, has_gaps=True)
        skeleton = replace(target, tensor=name, dtype=BOOL)
        self._emit(Block(name, skeleton, masked(nodes.literal(True, BOOL), present), role="helper"))
        self._detach()
        context.update(target.tensor, format=layout, has_gaps=True, pattern=BorrowedLevels(name, len(order)))

        value = statement.value
        is_held = present == all_of(
            [Stored(Access(str(statement.previous), target.subscripts, target.dtype))]
        )
        if statement.previous and not is_held:
            value = self._with_old(value, statement)
        held = nodes.where(Apply(algebra.FILLED, (value,), value.dtype), Stored(skeleton))
        return replace(statement, value=held, previous=statement.previous if is_held else None)

    def _with_old(self, node: Expr, statement: Statement) -> Expr:
        """The old value may have entries that the state has no room for, so it is read where it lies."""
        if isinstance(node, Stored):
            return node
        node, target = (
            nodes.map_children(node, lambda child: self._with_old(child, statement)),
            statement.target,
        )
        if not isinstance(node, Access) or node.tensor != target.tensor:
            return node
        is_earlier: Expr = nodes.literal(False, BOOL)
        for index in reversed(self.steps):
            sides = (
                nodes.subscript_value(node.subscripts[target.plain.index(index)]),
                Coordinate(Affine.of(index)),
            )
            is_tied = nodes.apply(algebra.AND, nodes.apply(algebra.EQUAL, *sides), is_earlier)
            is_before = nodes.apply(algebra.GREATER if index.is_reversed else algebra.LESS, *sides)
            is_earlier = nodes.apply(algebra.OR, is_before, is_tied)
        return nodes.apply(algebra.SELECT, node, is_earlier, self._old(statement, node))
