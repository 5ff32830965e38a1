"""Spells out the forms that others can say: mean, var and softmax. Each topk gets a statement of its own.

P[i,j] = softmax(j, S[i,j])    ->    P_max[i] = max(j, S[i,j])
                                     P_exp[i,j] = exp(S[i,j] - P_max[i])
                                     P_sum[i] = sum(j, P_exp[i,j])
                                     P[i,j] = P_exp[i,j] / P_sum[i]

Inside a larger expression the quotient is stored too, so that its gradient is summed only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice

from sparsec import limits
from sparsec.errors import NotationError, pointing
from sparsec.frontend.resolve import MEAN, VARIANCE
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.algebra import Monoid
from sparsec.ir.dtypes import BOOL, WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, EXP
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce, Size, Stored
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.untyped import call, cast, where, whole_body

_Guards = tuple[Expr, ...]
Fresh = Callable[[str], str]  # gives a name that no tensor has


def spell_out(statement: Statement, fresh: Fresh) -> list[Statement]:
    speller = _Speller(statement, fresh)
    value = speller.expression(statement.value, ())
    return [*speller.statements, replace(statement, value=value)]


def with_own_variables(statement: Statement, keeps_steps: bool) -> Statement:
    """A copy that shares no index with the statement that it was taken from, but that of a scan's step."""
    bound = (i for node in nodes.walk(statement.value) if isinstance(node, Reduce) for i in node.indices)
    every = dict.fromkeys([*nodes.free_indices(statement.target, statement.value), *bound])
    own = [index for index in every if not (keeps_steps and index.is_sequential)]
    twins = nodes.renaming(own, [index.twin() for index in own])
    target = nodes.substitute_access(statement.target, twins)
    return replace(statement, target=target, value=nodes.substitute(statement.value, twins))


def _reduce(monoid: Monoid, indices: Sequence[Variable], body: Expr) -> Expr:
    """Over twins of `indices`, since those are in use around it or beside it."""
    twins = nodes.renaming(indices, [index.twin() for index in indices])
    return nodes.substitute(Reduce(monoid, tuple(indices), body), twins)


def _mean(indices: Sequence[Variable], value: Expr, conditions: Sequence[Expr]) -> Expr:
    total = _reduce(algebra.SUM, indices, where(value, *conditions))
    if conditions:  # an absent sum would stay zero over no point
        count = _reduce(algebra.SUM, indices, where(Literal(1, WEAK_INT), *conditions))
        return call("/", call(algebra.FILLED, total), cast(count, WEAK_INT))
    for index in indices:
        total = call(algebra.UNLESS_EMPTY, call("/", total, Size(index)), Size(index))
    return total


class _Speller:
    def __init__(self, statement: Statement, fresh: Fresh) -> None:
        self.statement, self.fresh = statement, fresh
        self.statements: list[Statement] = []

    def expression(self, node: Expr, guards: _Guards) -> Expr:
        """`node` matters only where all `guards` hold."""
        if isinstance(node, Apply) and node.operator is algebra.WHERE:
            condition = self.expression(node.arguments[1], guards)
            value = self.expression(node.arguments[0], (*guards, condition))
            return replace(node, arguments=(value, condition))
        if isinstance(node, Apply) and node.operator in (algebra.SOFTMAX, algebra.TOPK):
            (index,) = nodes.free_indices(node.arguments[0])
            others = set(nodes.free_indices(node)) - {index}
            guards = tuple(guard for guard in guards if others.issuperset(nodes.free_indices(guard)))
            *leading, body = (self.expression(argument, guards) for argument in node.arguments)
            if node.operator is algebra.SOFTMAX:
                first, value = len(self.statements), self._softmax(index, body, guards)
                value = value if node is self.statement.value else self._stored("share", value)
                self.statements[first:] = (
                    replace(s, serves=("softmax", node.span)) for s in self.statements[first:]
                )
                return value
            return self._topk(replace(node, arguments=(*leading, body)), index, guards)
        node = nodes.map_children(node, lambda child: self.expression(child, guards))
        if not isinstance(node, Reduce) or node.monoid not in (MEAN, VARIANCE):
            return node
        value, conditions = whole_body(node.body)
        value = call(algebra.FLOATING, value)
        if node.monoid is VARIANCE:
            distance = call(ABS, call("-", value, _mean(node.indices, value, conditions)))
            value = call("**", distance, 2)
        return _mean(node.indices, _bounded(value, node), conditions)

    def _softmax(self, index: Variable, body: Expr, guards: _Guards) -> Expr:
        value, conditions = whole_body(body)
        masks = [*conditions, *guards]
        value = call(algebra.FLOATING, value)
        if not isinstance(nodes.children(value)[0], Access):
            value = self._stored("value", where(value, *masks))
        largest = self._stored("max", _reduce(algebra.MAX, [index], where(value, *_joined(masks))))
        weight = self._stored(
            "exp", where(call(EXP, call("-", value, call(algebra.STEADY, largest))), *masks)
        )
        share = call("/", weight, self._stored("sum", _reduce(algebra.SUM, [index], weight)))
        # The conversion keeps the mask from becoming that of a reduction around it.
        return _bounded(call(algebra.FLOATING, where(share, *conditions)) if conditions else share, body)

    def _topk(self, node: Apply, index: Variable, guards: _Guards) -> Expr:
        if self._reads_itself(node):
            raise NotationError(
                pointing("in a recurrence, topk cannot read the recurrence itself", node.span)
            )
        along, count, body = node.arguments
        count = count if isinstance(count, Literal | Access) else self._stored("count", count)
        value, conditions = whole_body(body)
        ranked = replace(node, arguments=(along, count, where(value, *_joined([*conditions, *guards]))))
        return self._stored("top", ranked, last=index)

    def _reads_itself(self, value: Expr) -> bool:
        own = self.statement.target.tensor
        return self.statement.is_recurrence and any(access.tensor == own for access in nodes.accesses(value))

    def _stored(self, role: str, value: Expr, last: Variable | None = None) -> Expr:
        """`value` from a temporary, unless a recurrence changes it from one point to the next."""
        if self._reads_itself(value):
            return value
        statement, free = self.statement, nodes.free_indices(value)
        # Loops will follow the masks, and vectors run along what is left.
        masks = (node for node in nodes.walk(statement.value) if isinstance(node, Stored) and not last)
        order = dict.fromkeys([*statement.sequences, *nodes.free_indices(*masks, statement.target), *free])
        indices = sorted((index for index in order if index in free), key=lambda index: index is last)
        target = nodes.access_of(self.fresh(f"{statement.target.tensor}_{role}"), indices)
        self.statements.append(with_own_variables(Statement(target, value), not statement.is_recurrence))
        return target


def _joined(conditions: Sequence[Expr]) -> list[Expr]:
    """As one, since only the last `where` of a body leaves points out."""
    if len(conditions) < 2:
        return list(conditions)
    return [reduce(partial(call, "&"), (cast(condition, BOOL) for condition in conditions))]


def _bounded(value: Expr, written: Expr) -> Expr:
    """These forms repeat their bodies, so nesting them multiplies the size of an expression."""
    if next(islice(nodes.walk(value), limits.OPERATIONS, None), None) is not None:
        span = written.span if isinstance(written, Apply | Reduce) else None
        raise NotationError(pointing("this is too long to spell out; assign a part of it to a tensor", span))
    return value
