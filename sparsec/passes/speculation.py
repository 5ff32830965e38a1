"""Tries a sum without regard to the marks of absence, and does it again if they could have mattered.

A factor that is marked absent is a zero, so its term is zero or NaN. A total that is not NaN is therefore
right, and one that is not zero either is present. Testing every term costs more than the arithmetic.

    sum s:                              let before = s
      for j in range(n):                for j in range(n): s = s + a[j] * t[j]
        if is_summed(t[j]):       ->    if unlikely(invert(s == s)):
          s = s + a[j] * t[j]             s = before; the loop as it was
"""

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit
from sparsec.ir.notation.functions import ABS


@visit.on_bodies
def speculate(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.Sum, _twice)


def _heedless(node: ir.Expr) -> ir.Expr:
    match node:
        case ir.Op(ir.IS_SUMMED):
            return ir.TRUE
        case ir.Op(ir.TERM, (term,)):
            return term
    return node


def _twice(summation: ir.Sum) -> ir.Body:
    total, before = summation.total, ir.Var("before", summation.total.dtype)
    if summation.is_marked:
        is_sure = ir.apply(algebra.GREATER, ir.apply(ABS, total), ir.zero(total.scalar))
    else:
        is_sure = ir.apply(algebra.EQUAL, total, total)
    again = ir.Comment("Again, heeding what is absent."), ir.Assign(total, before), *summation.body
    hasty = visit.specialise(summation.body, {}, _heedless)
    return ir.Let(before, total), *hasty, ir.If(ir.apply(ir.UNLIKELY, ir.negate(is_sure)), again)
