"""Validates the index arrays of untrusted operands before anything depends on them.

Positions are always validated first. Coordinates are too, in a sweep which also checks their order
where the loops rely on that; unless the loops read each of them where it can be checked for next to nothing:

    let j = A_crd[p]                    let j = A_crd[p]
    vector for k in range(32): ...  ->  check sc_outside(j, n_j), status=SC_CORRUPT
                                        vector for k in range(32): ...
"""

from dataclasses import replace
from functools import partial

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit


def insert_checks(module: ir.Module) -> ir.Module:
    """The validation goes in front of the first entry point."""
    validation: list[ir.Stmt] = []
    for operand in module.untrusted:
        body = tuple(statement for entry in module.entries for statement in entry.body)
        if operand.needs_order or _is_searched(operand, body):
            depth, module = ir.Depth.ORDER, replace(module, ordered=module.ordered | {operand.name})
        elif _can_check_in_loops(operand, body):
            module = visit.map_entries(module, partial(visit.expand, change=partial(_checked, operand)))
            depth, module = ir.Depth.POSITIONS, replace(module, checks_late=True)
        else:
            depth = ir.Depth.COORDINATES
        validation += operand.validation[depth]
    first, *others = module.entries
    return replace(module, entries=(replace(first, body=(*validation, *first.body)), *others), untrusted=())


def _is_searched(operand: ir.Untrusted, body: ir.Body) -> bool:
    searches = visit.operations(body, ir.SEARCH, ir.SEEK)
    return any(search.arguments[0] in operand.arrays for search in searches)


def _named_from(operand: ir.Untrusted, statement: ir.Stmt) -> ir.Expr | None:
    """The operand's array of coordinates, if the statement does nothing but name one of them."""
    match statement:
        case ir.Let(value=ir.Load(array) | ir.Op(algebra.CAST, (ir.Load(array),))) if (
            array in operand.extents
        ):
            return array
    return None


def _can_check_in_loops(operand: ir.Untrusted, body: ir.Body) -> bool:
    every = visit.statements(body)
    if not operand.is_read_whole or {_named_from(operand, s) for s in every} - {None} != set(operand.extents):
        return False
    # In a short scalar loop, one more branch for each entry would crowd the loop's own out of the predictor.
    loops = (loop for loop in visit.each(body, ir.For) if any(_named_from(operand, s) for s in loop.body))
    scalar = (loop for loop in loops if loop.mode not in (ir.Mode.UNROLL, ir.Mode.VECTOR))
    if not all(visit.contains(loop.body, ir.For) for loop in scalar):
        return False
    others = (s for s in every if not isinstance(s, ir.Prefetch) and not _named_from(operand, s))
    used = visit.walk(*(part for statement in others for part in visit.expressions(statement)))
    return not any(isinstance(node, ir.Var) and node in operand.extents for node in used)


def _checked(operand: ir.Untrusted, statement: ir.Stmt) -> ir.Body | None:
    if isinstance(statement, ir.Let) and (array := _named_from(operand, statement)):
        return statement, ir.Check(ir.is_outside(statement.var, operand.extents[array]), ir.CORRUPT)
    return None
