"""Vets the index arrays of unchecked operands before anything depends on them."""

from collections.abc import Mapping

from sparsec.abi import Status
from sparsec.blocks.streaming import can_stream
from sparsec.loops import nodes as ir
from sparsec.lower.scope import Scope
from sparsec.plan.nodes import Tensor


def needs_order(scope: Scope, tensor: Tensor, body: ir.Body) -> bool:
    """Whether the code in `body` is right only if `tensor` is sorted and free of duplicates."""
    arrays = {array for level in scope.memory[tensor.name].levels for array in level.named.values()}
    calls = (e for s in ir.statements(body) for e in ir.walk(*ir.expressions(s)) if isinstance(e, ir.Call))
    searched = any(
        call.function.startswith(("sc_search", "sc_seek")) and call.arguments[0] in arrays for call in calls
    )
    return searched or tensor.name in scope.unit.merged or not can_stream(tensor.name, scope.analysis)


def vet(scope: Scope, tensor: Tensor, number: int, lengths: Mapping[int, ir.Expr], ordered: bool) -> None:
    """`lengths` has the number of coordinates that each level's arrays really hold."""
    unit, levels, layout = scope.unit, scope.memory[tensor.name].levels, tensor.layout
    unsorted = ir.Const(Status.UNSORTED + number)
    parents: ir.Expr = ir.ONE
    for level, (slot, fields) in enumerate(zip(layout.slots, levels, strict=True)):
        if gate := slot.level.gate(fields, parents):
            ascends = ordered and not layout.repeats(level) and not slot.level.follows_parent
            scope.emit(
                ir.Do(
                    unit.call(
                        gate[0],
                        *gate[1],
                        lengths[level],
                        fields.extent,
                        unsorted if ascends else 0,
                        unit.threads,
                    )
                )
            )
        parents = slot.level.first(fields, parents)
    scope.emit(*ir.bail_unless(unit.succeeding))
    if ordered and layout.repeats(0):  # entries in runs are ordered by all their coordinates together
        at = unit.var("p")
        test: ir.Expr | None = None
        for fields in reversed(levels):
            before, here = fields["crd"][at - 1], fields["crd"][at]
            rises = ir.Op("less", (before, here), "bool")
            test = (
                rises
                if test is None
                else ir.Op("or", (rises, ir.Op("and", (ir.equal(before, here), test), "bool")), "bool")
            )
        assert test is not None
        falls = scope.variable(f"{tensor.name}_falls", ir.Const(0, "uint32"))
        scope.emit(
            ir.For(
                at,
                ir.ONE,
                parents,
                (ir.Assign(falls, ir.Op("or", (falls, ir.cast(ir.negate(test), "uint32")), "uint32")),),
            )
        )
        fail(scope, ir.cast(falls, "bool"), unsorted)


def fail(scope: Scope, condition: ir.Expr, status: ir.Expr) -> None:
    scope.emit(*ir.when(condition, [ir.Do(scope.unit.call("sc_fail", status)), ir.Jump("bail")]))
