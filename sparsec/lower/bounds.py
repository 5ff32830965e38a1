"""The most that a loop over entries can run, by which the partial results of its chunks are allocated."""

from functools import partial, reduce

from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.axes import Axis, Entries
from sparsec.ir.blocks.tensors import Declaration
from sparsec.lower import ranges
from sparsec.lower.scope import Scope


def most_iterations(scope: Scope, axis: Axis) -> ir.Expr:
    """A bound on the extent of `axis`, which holds wherever its loop stands within `scope`."""
    return ranges.full_extent(scope, axis, partial(_most_entries, scope))


def tighten_bounds(scope: Scope, buffer: Buffer) -> None:
    """Before `buffer` is allocated. When the kernel began, what it assembles had only its dense size."""
    bounds, tensors = scope.context.bounds, scope.context.tensors
    symbols = [name for name in _symbols(buffer.tensor) if name in bounds]
    inside = scope.analysis.writers[buffer.tensor.name].loops(len(buffer.scope)) if symbols else ()
    if any(loop.is_sequential for loop in inside):
        return  # the state of a scan may grow while it is held
    for symbol in symbols:
        is_in_use = any(symbol in _symbols(tensors[name]) for name in scope.memory)
        if not is_in_use and any(_assembled(scope, entries) for entries in bounds[symbol].entries):
            scope.values[symbol] = scope.let(symbol, most_iterations(scope, bounds[symbol]))


def _symbols(tensor: Declaration) -> list[str]:
    return [symbol for extent in tensor.shape for symbol in extent.symbols]


def _most_entries(scope: Scope, entries: Entries) -> ir.Expr:
    path = scope.analysis.path(entries.access)
    if len(entries.axes) > 1 and path is not None and path.owner in scope.context.inputs:
        return scope.memory[path.owner].counts[entries.level]
    if (count := _assembled(scope, entries)) is not None:
        return count
    return reduce(ir.Expr.__mul__, (most_iterations(scope, axis) for axis in entries.axes))


def _assembled(scope: Scope, entries: Entries) -> ir.Expr | None:
    """The positions in the level, if the kernel assembles that. It has `memory` once it is finished."""
    path = scope.analysis.path(entries.access)
    if len(entries.axes) < 2 or path is None or path.owner not in scope.memory:
        return None
    if not scope.analysis.buffers[path.owner].is_assembled:
        return None
    count = ir.index(1)
    for step, fields in zip(path.steps[: entries.level + 1], scope.memory[path.owner].levels, strict=False):
        count = step.level.first(fields, count)
    return count
