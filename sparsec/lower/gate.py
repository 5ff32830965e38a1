"""Vets the index arrays of unchecked operands before anything depends on them.

Positions are always vetted up front. Coordinates are too, in a vectorised pass, unless the loops
read each of them exactly where it can be checked for next to nothing.
"""

from collections.abc import Mapping

from sparsec.analysis.streaming import can_stream, visits_every_entry
from sparsec.ir.abi import Status
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.formats import Validation
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.lower.scope import Scope


def _calls(body: ir.Body) -> list[ir.Call]:
    every = (
        node for statement in visit.statements(body) for node in visit.walk(*visit.expressions(statement))
    )
    return [node for node in every if isinstance(node, ir.Call)]


def needs_order(scope: Scope, tensor: Input, body: ir.Body) -> bool:
    """Whether the code in `body` is right only if `tensor` is sorted and free of duplicates."""
    arrays = {array for level in scope.memory[tensor.name].levels for array in level.named.values()}
    searches = (call for call in _calls(body) if call.function.startswith(("sc_search", "sc_seek")))
    searched = any(call.arguments[0] in arrays for call in searches)
    return searched or tensor.name in scope.unit.merged or not can_stream(tensor.name, scope.analysis)


def checked_in_loops(scope: Scope, tensor: Input, body: ir.Body) -> ir.Body | None:
    """`body` with a check wherever it names a coordinate of the streamed `tensor`, if that covers them
    all.
    """
    levels = scope.memory[tensor.name].levels
    extents = {fields["crd"]: fields.extent for fields in levels if "crd" in fields.named}

    def named(statement: ir.Stmt) -> ir.Expr | None:
        """The array of coordinates from which `statement` names one."""
        value = statement.value if isinstance(statement, ir.Let) else None
        value = value.arguments[0] if isinstance(value, ir.Op) and value.name == "cast" else value
        return value.array if isinstance(value, ir.Load) and value.array in extents else None

    def is_prefetch(statement: ir.Stmt) -> bool:
        return isinstance(statement, ir.Do) and getattr(statement.call, "function", "") == "sc_prefetch"

    # In a short scalar loop, one more branch for each entry would crowd the loop's own out of the predictor.
    loops = [s for s in visit.statements(body) if isinstance(s, ir.For) and any(map(named, s.body))]
    if not all(
        any(isinstance(s, ir.For) for s in visit.statements(loop.body)) or loop.mode in ("unroll", "vector")
        for loop in loops
    ):
        return None
    others = (s for s in visit.statements(body) if not named(s) and not is_prefetch(s))
    if any(
        node in extents
        for s in others
        for node in visit.walk(*visit.expressions(s))
        if isinstance(node, ir.Var)
    ):
        return None
    if {named(s) for s in visit.statements(body)} - {None} != set(extents) or not visits_every_entry(
        tensor.name, scope.analysis
    ):
        return None

    def checked(statements: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for statement in statements:
            result.append(visit.map_bodies(statement, checked))
            if isinstance(statement, ir.Let) and (array := named(statement)):
                result += _failing(
                    scope,
                    ir.Call("sc_is_outside", (statement.var, extents[array]), "bool"),
                    ir.Const(Status.CORRUPT),
                )
            elif isinstance(statement, ir.Parallel) and result[-1] != statement:
                result += ir.bail_unless(scope.unit.succeeding)
        return tuple(result)

    return checked(body)


def vet(
    scope: Scope, tensor: Input, lengths: Mapping[int, ir.Expr], coordinates: bool, unsorted: int
) -> None:
    """`lengths` has how many coordinates each level's arrays really hold.

    `unsorted` is the status for entries that are out of order, or 0 if their order does not matter.
    """
    unit, levels, layout = scope.unit, scope.memory[tensor.name].levels, tensor.layout
    parents: ir.Expr = ir.ONE
    for level, (slot, fields) in enumerate(zip(layout.slots, levels, strict=True)):
        ascends = not layout.repeats(level) and not slot.level.follows_parent
        vetting = Validation(
            parents, lengths.get(level, ir.ZERO), coordinates, unsorted * ascends, unit.threads
        )
        for function, arguments in slot.level.validate(fields, vetting):
            scope.emit(ir.Do(unit.call(function, *arguments)))
        parents = slot.level.first(fields, parents)
    scope.emit(*ir.bail_unless(unit.succeeding))
    if unsorted and layout.repeats(0):
        _vet_runs(scope, [fields["crd"] for fields in levels], parents, unsorted)


def _vet_runs(scope: Scope, arrays: list[ir.Expr], count: ir.Expr, unsorted: int) -> None:
    """Entries that lie in runs are ordered by all their coordinates together."""
    at = scope.unit.var("p")
    rises: ir.Expr = ir.Op("less", (arrays[-1][at - 1], arrays[-1][at]), "bool")
    for array in reversed(arrays[:-1]):
        ties = ir.Op("and", (ir.equal(array[at - 1], array[at]), rises), "bool")
        rises = ir.Op("or", (ir.Op("less", (array[at - 1], array[at]), "bool"), ties), "bool")
    falls = scope.variable("falls", ir.Const(0, "uint32"))
    update = ir.Assign(falls, ir.Op("or", (falls, ir.cast(ir.negate(rises), "uint32")), "uint32"))
    scope.emit(ir.For(at, ir.ONE, count, (update,), "grid" * scope.unit.is_device))
    fail(scope, ir.cast(falls, "bool"), ir.Const(unsorted))


def _failing(scope: Scope, condition: ir.Expr, status: ir.Expr) -> ir.Body:
    return ir.when(condition, [ir.Do(scope.unit.call("sc_fail", status)), ir.Jump("bail")])


def fail(scope: Scope, condition: ir.Expr, status: ir.Expr) -> None:
    scope.emit(*_failing(scope, condition, status))
