"""The blocks of a topk. Its value is produced a row at a time, and its target's writer keeps the best."""

from sparsec.errors import NotationError, pointing
from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Pinned, Ranked
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.intervals import interval
from sparsec.ir.notation.nodes import Access, Expr, Reduce
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import EVERYWHERE, Support, all_of, pattern, truth
from sparsec.plan.reductions import filled, without_idle_indices
from sparsec.plan.statements import StatementBuilder


class RankingBuilder(StatementBuilder):
    def assign(self, statement: Statement) -> None:
        context, target = self.context, statement.target
        *rows, column = nodes.free_indices(target)
        self.rows, (_, count, value) = tuple(rows), nodes.children(statement.value)
        if statement.sequence:
            raise NotationError(pointing("a scan's step cannot hold a topk; use a while loop", target.span))
        body, conditions = nodes.split_where(value)
        value = nodes.where(context.narrowed(body), *(context.narrowed(c) for c in conditions))
        mask: Support = all_of(truth(condition, context.sparse) for condition in conditions)
        present: Support = all_of([mask, context.support(nodes.split_where(value)[0])])
        counts_zeros = present != mask and interval(value, context.intervals).low < 0
        points = self._points(column, conditions) if counts_zeros and conditions else None

        shape, layout = context[target].shape, formats.csf(len(target.subscripts))
        if len(rows) == 1 and not context.is_huge(shape[0]):
            layout = formats.CSR
        context.tensors[self.name] = Ranked(
            *(self.name, target.dtype, shape, layout, True),
            label=context[target].label,
            rows=len(rows),
            count=count,
            counts_zeros=counts_zeros,
            points=points.tensor if points else None,
            along=tuple(map(rows.index, nodes.free_indices(points))) if points else (),
        )
        # A sparse row is summed in the writer's own workspace. A dense one is better summed in vectors first.
        top = self._normalised(value)
        spanned = nodes.free_indices(*pattern(context.support(top)).atoms())
        is_sparse = column in spanned and not context.is_huge(shape[-1])
        if isinstance(top, Reduce) and top.monoid is algebra.SUM and is_sparse:
            reduction = self._skip_absent(top)
            if not reduction.has_background:
                return self._reduce(target, top, reduction)
        return self._emit(Block(self.name, target, self.extract(value, EVERYWHERE, self.name)))

    def _points(self, column: Variable, conditions: list[Expr]) -> Access:
        """How many points the mask leaves in each row."""
        ones = Reduce(algebra.SUM, (column,), nodes.where(nodes.literal(1, INT64), *conditions), INT64)
        counted = without_idle_indices(nodes.substitute(ones, self.context.twins([column])), self.context)
        total = self.reduced(counted)
        points = self.stored("points", filled(total, self.context))
        self.context.redeclare(points.tensor, Pinned)
        return points
