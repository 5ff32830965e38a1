"""A program and the types of its operands become a plan."""

from collections.abc import Mapping
from dataclasses import replace

from sparsec.errors import FormatError
from sparsec.formats import format as formats
from sparsec.frontend.extents import Extents
from sparsec.frontend.types import Typed
from sparsec.ir import dtypes
from sparsec.ir.abi import Source
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input, Output, Temporary
from sparsec.ir.dtypes import DType
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Program, Statement, Stored
from sparsec.ir.notation.support import structure
from sparsec.ir.variant import Variant
from sparsec.plan import results
from sparsec.plan.staging import Stager


def build_plan(
    program: Program, typed: Typed, extents: Extents, variant: Variant
) -> tuple[Plan, dict[str, Format]]:
    """The plan, and the format in which each result is handed over."""
    shapes, handed = typed.shapes, dict[str, Format]()
    constants = {symbol: Affine.of(value) for symbol, value in variant.constants}
    context = Context(
        extents={
            index: Affine.of(symbol).substitute(constants) for index, symbol in extents.of_index.items()
        },
        huge=frozenset(variant.huge),
        multiples=dict(variant.multiples),
        index_type=DType(variant.index_type),
        observes_storage=any(isinstance(n, Stored) for s in program.statements for n in nodes.walk(s.value)),
    )

    for operand in variant.operands:
        name = operand.tensor
        context.tensors[name] = Input(
            name,
            dtypes.strong(operand.dtype),
            shapes[name],
            operand.format,
            operand.format.is_sparse,
            label=program.names[name],
            source=Source(name, operand.format),
            traits=operand,
        )
    for statement in typed.statements:  # so that no temporary takes the name of a later statement
        name = statement.target.tensor
        kind = Output if name in variant.outputs else Temporary
        context.tensors[name] = kind(name, statement.target.dtype, shapes[name], label=program.names[name])
    inherited = {operand.tensor: operand.format for operand in variant.operands if operand.heritable}
    blocks: list[Block] = []
    for statement in typed.statements:
        if statement.is_derived:
            statement = replace(statement, value=_without_idle_masks(statement.value, context))
        _declare(statement, context, variant, inherited, handed)
        blocks += _stage(statement, context)
    return Plan(context, _live(blocks, context)), handed


def _without_idle_masks(value: Expr, context: Context) -> Expr:
    """Asking what a dense temporary stores would have it computed for nothing."""
    value = nodes.map_children(value, lambda child: _without_idle_masks(child, context))
    body, conditions = nodes.split_where(value)
    kept = [c for c in conditions if not isinstance(c, Stored) or context[c.access].partial]
    return nodes.where(body, *kept) if conditions else value


def _declare(
    statement: Statement,
    context: Context,
    variant: Variant,
    inherited: dict[str, Format],
    handed: dict[str, Format],
) -> None:
    name, order = statement.target.tensor, len(statement.target.subscripts)
    asked: Mapping[str, Format] = dict(variant.formats)
    if statement.is_derived and statement.combiner is None and name not in asked:
        return context.update(name, partial=not structure(context.support(statement.value)).always)
    natural = (
        results.sparse_format(statement, context, inherited)
        if results.is_sparse(statement, context)
        else None
    )
    layout = handed[name] = asked.get(name) or natural or formats.dense(order)
    if statement.is_slice and not layout.is_dense:
        raise FormatError(f"{context.tensors[name].label} is the state of a scan, so it is dense")
    if natural is not None and layout.is_sparse:
        inherited[name] = layout
    is_output = name in variant.outputs
    if not layout.is_dense:
        layout = results.buildable(layout) if layout.is_sparse else formats.dense(order)
    context.update(
        name,
        format=layout if is_output or name in asked else None,
        partial=layout.is_sparse,
        is_state=statement.is_slice,
    )
    return None


def _stage(statement: Statement, context: Context) -> list[Block]:
    name = statement.target.tensor
    blocks = Stager(context, name).statement(statement)
    if not statement.is_slice or statement.sequence is not None:
        return blocks
    # A scan's update keeps the state's name, and the blocks of its first slices take another.
    start = {name: f"{name}_start"}
    return [
        replace(b, name=start.get(b.name, b.name), inside=start.get(b.inside or "", b.inside)) for b in blocks
    ]


def _live(blocks: list[Block], context: Context) -> tuple[Block, ...]:
    """The blocks that an output depends on, each with a name of its own."""
    needed = {name for name, tensor in context.tensors.items() if isinstance(tensor, Output)}
    needed |= {fault.flag for fault in context.faults}
    while more := {a.tensor for b in blocks if b.writes in needed for a in b.reads} - needed:
        needed |= more
    for name in [
        name
        for name, tensor in context.tensors.items()
        if name not in needed and not isinstance(tensor, Input)
    ]:
        del context.tensors[name]
    kept: list[Block] = []
    for block in reversed(blocks):
        if block.writes in needed:
            kept.append(replace(block, name=numbered(block.name, [b.name for b in kept])))
    return tuple(reversed(kept))
