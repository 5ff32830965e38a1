"""The four ways in which an element of a dense array tells whether it is present.

`analysis/presence.py` and `analysis/marks.py` choose one for each tensor.
"""

from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL


@frozen
class Cell:
    """One element. This kind records nothing: it is present wherever its tensor has room for it."""

    value: ir.Expr

    @property
    def is_present(self) -> ir.Expr:
        return ir.TRUE

    def record(self, is_present: ir.Expr) -> ir.Body:
        """Note the presence alone, when the value has been written in some other way."""
        return ()

    def store(self, value: ir.Expr, is_present: ir.Expr) -> ir.Body:
        """An absent `value` is what the element holds in the meantime."""
        return ir.Assign(self.value, value), *self.record(is_present)


@frozen
class Flagged(Cell):
    """A bool in an array of its own says so. Elements that are always present together share one."""

    flag: ir.Expr

    @property
    def is_present(self) -> ir.Expr:
        return self.flag

    def record(self, is_present: ir.Expr) -> ir.Body:
        return (ir.Assign(self.flag, is_present),)


class PlusZero(Cell):
    """+0.0 is absent, so that zeroed memory is empty. A zero that is present is stored as -0.0."""

    @property
    def is_present(self) -> ir.Expr:
        return ir.Op(ir.IS_MARKED, (self.value,), BOOL)

    def store(self, value: ir.Expr, is_present: ir.Expr) -> ir.Body:
        return super().store(ir.select(is_present, ir.apply(ir.MARK, value), value), is_present)


class MinusZero(Cell):
    """-0.0 is absent. A sum starts from that and leaves it with its first term, since no term is -0.0."""

    @property
    def is_present(self) -> ir.Expr:
        return ir.Op(ir.IS_SUMMED, (self.value,), BOOL)

    def store(self, value: ir.Expr, is_present: ir.Expr) -> ir.Body:
        return super().store(ir.select(is_present, value, ir.minus_zero(value.scalar)), is_present)

    @staticmethod
    def term(value: ir.Expr, is_present: ir.Expr, may_blend: bool) -> ir.Expr:
        return ir.select(is_present, ir.apply(ir.TERM, value), ir.minus_zero(value.scalar), may_blend)


MARKED_BY = {"+0": PlusZero, "-0": MinusZero}
