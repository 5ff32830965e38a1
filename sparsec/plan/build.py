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
from sparsec.plan.statements import BlockBuilder

_Formats = dict[str, Format]


def build_plan(program: Program, typed: Typed, extents: Extents, variant: Variant) -> tuple[Plan, _Formats]:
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
        dtype, layout, label = dtypes.strong(operand.dtype), operand.format, program.names[name]
        context.tensors[name] = Input(
            name,
            dtype,
            shapes[name],
            layout,
            layout.is_sparse,
            label=label,
            source=Source(name, layout),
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
        blocks += _blocks_of(statement, context)
    return Plan(context, _live(blocks, context)), handed


def _without_idle_masks(value: Expr, context: Context) -> Expr:
    """Asking what a dense temporary stores would have it computed for nothing."""
    value = nodes.map_children(value, lambda child: _without_idle_masks(child, context))
    body, conditions = nodes.split_where(value)
    kept = [c for c in conditions if not isinstance(c, Stored) or context[c.access].has_gaps]
    return nodes.where(body, *kept) if conditions else value


def _declare(
    statement: Statement, context: Context, variant: Variant, inherited: _Formats, handed: _Formats
) -> None:
    name, order = statement.target.tensor, len(statement.target.subscripts)
    asked: Mapping[str, Format] = dict(variant.formats)
    if statement.is_derived and statement.combiner is None and name not in asked:
        return context.update(name, has_gaps=not structure(context.support(statement.value)).always)
    is_sparse = results.is_sparse(statement, context)
    natural = results.sparse_format(statement, context, inherited) if is_sparse else None
    layout = handed[name] = asked.get(name) or natural or formats.dense(order)
    if statement.is_slice and not layout.is_dense:
        raise FormatError(f"{context.tensors[name].label} is the state of a scan, so it is dense")
    if natural is not None and layout.is_sparse:
        inherited[name] = layout
    is_output = name in variant.outputs
    if not layout.is_dense:
        layout = results.buildable(layout) if layout.is_sparse else formats.dense(order)
    fixed = layout if is_output or name in asked else None
    context.update(name, format=fixed, has_gaps=layout.is_sparse, is_state=statement.is_slice)
    return None


def _blocks_of(statement: Statement, context: Context) -> list[Block]:
    name = statement.target.tensor
    blocks = BlockBuilder(context, name).statement(statement)
    if not statement.is_slice or statement.sequence is not None:
        return blocks
    # A scan's update keeps the state's name, and the blocks of its first slices take another.
    start = {name: f"{name}_start"}
    blocks = [replace(block, name=start.get(block.name, block.name)) for block in blocks]
    return [replace(block, inside=start.get(block.inside or "", block.inside)) for block in blocks]


def _live(blocks: list[Block], context: Context) -> tuple[Block, ...]:
    """The blocks that an output depends on, each with a name of its own."""
    needed = {name for name, tensor in context.tensors.items() if isinstance(tensor, Output)}
    needed |= context.flags
    while more := {a.tensor for b in blocks if b.writes in needed for a in b.reads} - needed:
        needed |= more
    for name in context.tensors.keys() - needed - context.inputs.keys():
        del context.tensors[name]
    kept: list[Block] = []
    for block in reversed(blocks):
        if block.writes in needed:
            kept.append(replace(block, name=numbered(block.name, [b.name for b in kept])))
    return tuple(reversed(kept))
