"""A parallel loop becomes parts of equal work, which a team of threads takes one by one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from sparsec.analysis.domains import Domain
from sparsec.ir import loops as ir
from sparsec.ir.blocks.axes import numbers_threads
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.dtypes import FLOAT64
from sparsec.lower import partition, ranges
from sparsec.lower.scope import Scope
from sparsec.lower.writers import partials
from sparsec.lower.writers.base import Parts, ThreadPart, Writer

_Bounds = tuple[ir.Expr, ir.Expr]
_Run = Callable[[Scope, ir.Expr, ir.Expr], None]


def lower_parallel(
    scope: Scope, site: Site, domain: Domain, writers: Sequence[Writer], bounds: _Bounds, run: _Run
) -> None:
    """`run` emits the serial loop between two bounds. `writers` are those that all threads write through."""
    loop, axis = site.loop, site.loop.axis
    work = partition.workload(scope, loop, axis, *bounds, domain)
    amount, grain = work.total, work.grain * partials.weight(scope, loop)
    if numbers_threads(axis):
        whole = partition.workload(scope, loop, axis.parents[0], ir.ZERO, ranges.stop(scope, axis.parents[0]))
        amount, grain = whole.total, whole.grain
    grain = replace(grain, meaning="grain") if isinstance(grain, ir.Const) else grain
    effort = scope.let("work", ir.call("sc_work", amount, grain, dtype=FLOAT64))
    team: ir.Expr = ir.call("sc_team", ir.THREADS, effort)
    for writer in writers:
        team = writer.team(team, amount * grain)
    team, wishes = scope.let("team", team), {writer.parts for writer in writers}
    is_uneven = not numbers_threads(axis) and (work.is_rough or Parts.SMALL in wishes)
    is_dynamic = Parts.FEW not in wishes and (is_uneven or loop.chunk is not None)
    if size := loop.chunk if is_dynamic else None:
        parts = scope.let("parts", ir.maximum(ir.ONE, ir.ceiling(work.stop - work.start, size)))
    elif is_dynamic:
        parts = scope.let("parts", ir.call("sc_small_parts", team))
    elif Parts.FEW in wishes or numbers_threads(axis) or work.searches:
        parts = team
    else:
        parts = scope.let("parts", ir.call("sc_even_parts", team, effort))
    with ExitStack() as around_all:
        for writer in writers:
            around_all.enter_context(writer.region(scope, site, parts))
        part, inner = ir.Var("part"), scope.child()
        chunk = ThreadPart(part, *(work.chunk(inner, part, size) if size else work.share(inner, part, parts)))
        with ExitStack() as around_each:
            for writer in writers:
                around_each.enter_context(writer.part(inner, site, chunk))
            run(inner, chunk.first, chunk.last)
        scope.emit(ir.Parallel(part, parts, team, is_dynamic, body=inner.body))
