"""Lets a kernel that may run long give up soon after an interrupt, at next to no cost.

for i in range(n):                for i in range(n):
  for j in range(m): ...    ->      check sc_is_raised(interrupt), status=SC_INTERRUPTED
                                    for j in range(m): ...
"""

from dataclasses import replace
from functools import partial

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.loops import visit
from sparsec.passes.widen import stride

_POLL = ir.Check(ir.call("sc_is_raised", ir.INTERRUPT, dtype=BOOL), ir.Named("SC_INTERRUPTED"))
_SHORT = 1024  # iterations


def heed_interrupts(module: ir.Module) -> ir.Module:
    return visit.map_entries(module, _polled) if ir.INTERRUPT in module.entries[0].parameters else module


def _polled(body: ir.Body, is_covered: bool = False) -> ir.Body:
    """With `is_covered`, a counted loop around `body` polls. A segment and a loop inside it then need not."""
    result = []
    for statement in body:
        height = _height(statement) if _is_long(statement) else 0
        is_range = isinstance(statement, ir.For) and statement.start == ir.ZERO
        needs = height == 2 or (height == 1 and not _sweeps(statement))
        polls = height > 2 or (height == 2 and is_range) or (needs and not is_covered)
        covers = is_covered or (polls and isinstance(statement, ir.For))
        statement = visit.map_bodies(statement, partial(_polled, is_covered=covers))
        if polls and isinstance(statement, ir.For | ir.While):
            statement = replace(statement, body=(_POLL, *statement.body))
        result.append(statement)
    return tuple(result)


def _is_long(statement: ir.Stmt) -> bool:
    if not isinstance(statement, ir.For):
        return isinstance(statement, ir.While)
    trips = statement.most or statement.trips
    return trips is None or trips > _SHORT


def _height(statement: ir.Stmt) -> int:
    """How deep long loops nest, from `statement` inward."""
    inner = (_height(part) for body in visit.bodies(statement).values() for part in body)
    return _is_long(statement) + max(inner, default=0)


def _sweeps(loop: ir.Stmt) -> bool:
    """Whether a loop steps through an array, and so ends soon. A poll would keep it from using vectors."""
    if not isinstance(loop, ir.For):
        return False
    every = list(visit.all_nodes(loop.body))
    parts = (node for node in every if not ir.is_op(node, algebra.ADD))
    only_counts = all(isinstance(node, ir.Var | ir.Const) and node.dtype is ir.INDEX for node in parts)
    return only_counts or any(isinstance(node, ir.Load) and stride(node.offset, loop.var) for node in every)
