"""Works out where each thread's part of a loop begins, so that all parts have equal work.

`boundary(part, parts, start, stop, total, i, work)` is the first iteration of `part`, if the iterations from
`start` to `stop` have `total` work, and `work` of it comes before iteration `i`.

    boundary(part, parts, 0, n, n, i, i)              ->    sc_share(n, part, parts)
    boundary(part, parts, 0, n, pos[n], i, pos[i])    ->    sc_boundary(part, parts, n, pos), which bisects
"""

from collections.abc import Hashable
from dataclasses import replace

from sparsec.ir import algebra, loops as ir
from sparsec.ir.affine import numbered
from sparsec.ir.dtypes import FLOAT64
from sparsec.ir.loops import visit


def balance_threads(module: ir.Module) -> ir.Module:
    functions: dict[Hashable, ir.Procedure] = {}  # by their shape

    def resolved(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Op) or node.operator is not ir.BOUNDARY:
            return node
        part, parts, *loop = node.arguments
        start, stop, total, iteration, work = loop
        if work + start - iteration == ir.ZERO:
            return start + ir.call("sc_share", total, part, parts)
        assert isinstance(iteration, ir.Var)
        name = numbered("sc_boundary", [function.name for function in functions.values()])
        own = _bisection(name, start, stop, total, iteration, work)
        return ir.call(functions.setdefault(visit.shape_of(own), own).name, part, parts, *own.parameters[2:])

    def balanced(body: ir.Body) -> ir.Body:
        if not any(ir.is_op(node, ir.BOUNDARY) or node is ir.THREADS for node in visit.all_nodes(body)):
            return body
        # A request for 0 threads means all there are. The library knows that, but arithmetic does not.
        every = list(visit.all_nodes(body))
        passed = sum(isinstance(node, ir.Call) and ir.THREADS in node.arguments for node in every)
        body = visit.rewrite_all(body, resolved)
        is_counted = sum(node is ir.THREADS for node in every) > passed
        return (ir.Assign(ir.THREADS, ir.call("sc_threads", ir.THREADS)), *body) if is_counted else body

    module = visit.map_entries(module, balanced)
    return replace(module, functions=(*module.functions, *functions.values()))


def _bisection(
    name: str, start: ir.Expr, stop: ir.Expr, total: ir.Expr, iteration: ir.Var, work: ir.Expr
) -> ir.Procedure:
    part, parts, goal, low = (ir.Var(name) for name in ("part", "parts", "goal", "low"))
    free = (var for var in visit.variables(start, stop, total, work) if var is not iteration)
    whole, mine, every = (
        ir.cast(number, FLOAT64) for number in (total, part, parts)
    )  # which cannot overflow
    body = (
        ir.Let(goal, ir.index(ir.apply(algebra.DIVIDE, ir.apply(algebra.MULTIPLY, whole, mine), every))),
        ir.Let(low, ir.select(ir.less(part, parts), start, stop), mutable=True),
        *ir.bisect(low, stop, lambda middle: ir.less(visit.substitute(work, {iteration: middle}), goal)),
        ir.Return(low),
    )
    comment = f"The first {iteration.name} of a part, if all parts have equal work."
    return ir.Procedure(name, (part, parts, *dict.fromkeys(free)), ir.INDEX, body, comment)
