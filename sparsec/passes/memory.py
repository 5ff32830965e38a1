"""Puts small arrays on the stack, and gives each of the others a buffer that its thread frees in the end.

A buffer only grows, so a loop that allocates in each iteration next to never calls the allocator.

    for i in range(n):                  var T_buffer = sc_buffer()
      allocate T, count=m       ->      for i in range(n):
                                          let T = sc_reserve(context, address(T_buffer), m, sizeof(float64))
                                          check invert(T)
                                        sc_release(context, address(T_buffer))
"""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit

_STACK_BYTES = 16 * 1024
_REGISTER_TILE = 64  # elements


def place_memory(module: ir.Module) -> ir.Module:
    def with_resources(entry: ir.Procedure) -> ir.Procedure:
        setup, body, cleanup = _hoisted(entry.body)
        return replace(entry, body=setup + body, cleanup=cleanup)

    module = visit.map_entries(module, _allocated)
    allocates = any(visit.contains(entry.body, ir.Resource) for entry in module.entries)
    return replace(module, entries=tuple(map(with_resources, module.entries)), allocates=allocates)


def _allocated(body: ir.Body) -> ir.Body:
    releases: dict[ir.Expr, ir.Body] = {}

    def placed(statement: ir.Stmt) -> ir.Body | None:
        if isinstance(statement, ir.Free):
            return releases.get(statement.array, ())
        if not isinstance(statement, ir.Allocate):
            return None
        var, count = statement.var, ir.constant(statement.count)
        if count is not None and count * var.scalar.itemsize <= _STACK_BYTES and not statement.zeroed:
            # GCC cannot tell that a partial tile is read only where it was set, and would warn.
            return (ir.Array(var, max(1, count), zeroed=count <= _REGISTER_TILE),)
        buffer = ir.Var(f"{var.name}_buffer", ir.Struct("sc_buffer"))
        release = ir.do("sc_release", ir.CONTEXT, ir.address(buffer))
        arguments = ir.CONTEXT, ir.address(buffer), statement.count, ir.SizeOf(var.scalar)
        reserve = ir.Call("sc_reserve_zeroed" if statement.zeroed else "sc_reserve", arguments, var.dtype)
        releases[var] = (release,)
        return ir.Resource(buffer, release.call), ir.Let(var, reserve), ir.Check(ir.negate(var))

    return visit.expand(body, placed)


def _hoisted(body: ir.Body) -> tuple[ir.Body, ir.Body, ir.Body]:
    """The declarations of the resources in `body`, the rest of it, and their releases."""
    resources: list[ir.Resource] = []

    def without(body: ir.Body) -> ir.Body:
        kept: list[ir.Stmt] = []
        for statement in body:
            if isinstance(statement, ir.Resource):
                resources.append(statement)
            elif isinstance(statement, ir.Parallel):
                setup, inner, cleanup = _hoisted(statement.body)
                kept.append(replace(statement, setup=setup, body=inner, cleanup=cleanup))
            else:
                kept.append(visit.map_bodies(statement, without))
        return tuple(kept)

    rest = without(body)
    setup = tuple(ir.Let(r.var, ir.Op(ir.AGGREGATE, (), r.var.dtype), mutable=True) for r in resources)
    return setup, rest, tuple(ir.Do(resource.release) for resource in resources)
