"""Joins the segments of neighbouring rows into one loop, where nothing is left that tells the rows apart.

    for i in range(first, last):            if first < last:
      let end = pos[i + 1]            ->      for p in range(pos[first], pos[last]):
      for p in range(pos[i], end):              tally[crd[p]] = tally[crd[p]] + 1
        tally[crd[p]] = tally[crd[p]] + 1

The scheduler does this for whole blocks. What remains for here is a pass that only counts.
"""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit


@visit.on_bodies
def flatten_rows(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.For, _flattened)


def _flattened(rows: ir.For) -> ir.Body | None:
    match rows.body:
        case (ir.Let(end, stop, False), ir.For(start=start) as entries) if entries.stop is end:
            is_plain = rows.is_plain and entries.is_plain and not visit.contains(entries.body, ir.Break)
            is_blind = {rows.var, end}.isdisjoint(visit.all_nodes(entries.body))
            adjoins = start != stop == visit.substitute(start, {rows.var: rows.var + 1})
            if is_plain and is_blind and adjoins and _rises(start, rows.var):
                first, last = (visit.substitute(start, {rows.var: row}) for row in (rows.start, rows.stop))
                return ir.when(ir.less(rows.start, rows.stop), [replace(entries, start=first, stop=last)])
    return None


def _rises(start: ir.Expr, row: ir.Var) -> bool:
    """Whether `start` is the element `row` of an array of positions."""
    loads = [node for node in visit.walk(start) if isinstance(node, ir.Load)]
    return len(loads) == 1 and start == ir.index(loads[0]) and ir.terms(loads[0].offset).get(row) == 1
