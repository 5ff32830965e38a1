"""A program and the types of its operands become a plan."""

from dataclasses import replace

from sparsec.errors import FormatError
from sparsec.formats import format as formats
from sparsec.frontend.types import Typed
from sparsec.ir import algebra, dtypes
from sparsec.ir.abi import Source
from sparsec.ir.affine import numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Current, Input, Output, Pinned, Temporary, Update
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.intervals import Interval, interval
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.program import Program, Statement
from sparsec.ir.notation.support import pattern, structure, support
from sparsec.ir.variant import Variant
from sparsec.plan import results
from sparsec.plan.carrying import carried
from sparsec.plan.looping import declare_carried
from sparsec.plan.ranking import RankingBuilder
from sparsec.plan.recurrences import RecurrenceBuilder, known_support
from sparsec.plan.results import Storing
from sparsec.plan.rewrites import without_unread
from sparsec.plan.statements import StatementBuilder


def build_plan(
    program: Program, typed: Typed, variant: Variant, is_literal: bool = False
) -> tuple[Plan, dict[str, Format]]:
    """The plan, and the format in which each result is handed over."""
    context = replace(_declarations(program, typed, variant), is_literal=is_literal)
    planner = _Planner(context, variant, program)
    statements, blocks = list(typed.statements), list[Block]()
    for number in range(len(statements)):
        name = statements[number].target.tensor
        for loop in (loop for loop in typed.loops if loop.carried[0][0] == name):
            declare_carried(loop, statements, context, planner.patterned)
        if statements[number].is_slice and not (
            is_literal or name in planner.handed or name in dict(variant.formats)
        ):
            statements[number:] = carried(statements, number, context) or statements[number:]
        blocks += planner.blocks(statements[number])
    return _distinctly_named(without_unread(Plan(context, tuple(blocks)))), planner.handed


def _declarations(program: Program, typed: Typed, variant: Variant) -> Context:
    shapes = typed.shapes
    context = Context(
        extents=dict(typed.sizes),
        loops=typed.loops,
        huge=frozenset(variant.huge),
        multiples=dict(variant.multiples),
        index_type=DType(variant.index_type),
        observes_storage=any(isinstance(n, Stored) for s in program.statements for n in nodes.walk(s.value)),
        intervals={o.tensor: Interval(*o.interval) for o in variant.operands if o.interval},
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
    return context


class _Planner:
    """Takes the statements in order, and remembers how each has stored its target."""

    def __init__(self, context: Context, variant: Variant, program: Program) -> None:
        self.context, self.variant, self.names = context, variant, program.names
        # What is read as a subscript, or as the old value of a scatter, has to hold its real values.
        self.read_raw = program.index_tensors | {statement.previous for statement in program.statements}
        self.handed: dict[str, Format] = {}
        self.inherited = {operand.tensor: operand.format for operand in variant.operands if operand.heritable}
        self.free: set[str] = set()  # the temporaries that count as dense, however they are stored
        self.fills: dict[str, Expr] = {}  # what their absent entries stand for, where that is not zero
        self.starts_sparse: dict[str, bool] = {}  # of each state: whether all its first slices do
        self.patterned: set[str] = set()  # the tensors whose values have a pattern, however they are stored
        self.guards: dict[str, tuple[Access, Stored]] = {}  # of a guarded temporary: its target, and the test
        self.latest: dict[str, str] = {}  # the tensor that holds each name's value so far

    def blocks(self, statement: Statement) -> list[Block]:
        context, name = self.context, statement.target.tensor
        storing = self._declare(statement)
        value = self._as_stored(statement.value, statement)
        if statement.is_slice and statement.sequence is None:
            is_sparse = (
                not pattern(context.support(context.narrowed(value))).always and not context.is_literal
            )
            self.starts_sparse[name] = (
                is_sparse and not context.tensors[name].has_gaps and self.starts_sparse.get(name, True)
            )
        may_fill = storing is Storing.CHEAPEST and name not in self.read_raw and not statement.is_slice
        may_fill = may_fill and not isinstance(context.tensors[name], Pinned)
        is_ranked = nodes.is_call(value, algebra.TOPK)
        kind = (
            RecurrenceBuilder
            if statement.is_recurrence
            else RankingBuilder
            if is_ranked
            else StatementBuilder
        )
        builder = kind(context, statement, storing, may_fill, self._replaceable(statement))
        blocks = builder.statement(replace(statement, value=value))
        self.latest[self.names.get(name, name)] = name
        if self._has_pattern(value):
            self.patterned.add(name)
        if storing is Storing.CHEAPEST:
            self.free.add(name)
        if builder.fill is not None:
            self.fills[name] = builder.fill
        is_free = (storing is Storing.CHEAPEST or statement.is_derived) and name not in {
            *self.read_raw,
            *self.fills,
        }
        if is_free and (there := context.guard(statement.target, value, even_alike=statement.is_derived)):
            self.guards[name] = statement.target, there
        is_final = not (
            statement.is_slice or statement.is_recurrence or isinstance(context.tensors[name], Current)
        )
        if statement.combiner is None and is_final and not value.dtype.is_complex:
            found = interval(value, context.intervals).corners + [0] * context.tensors[name].has_gaps
            context.intervals = {**context.intervals, name: Interval.around(found)}
        return _as_start(blocks, name) if statement.is_slice and statement.sequence is None else blocks

    def _has_pattern(self, value: Expr) -> bool:
        """What is made of bools alone is a set in another type, and they count as its pattern."""
        read = nodes.accesses(value)
        sets = {access.tensor for access in read if all(other.dtype is BOOL for other in read)}
        sparse = self.context.sparse | self.patterned | sets
        return not pattern(support(self.context.narrowed(value), sparse)).always

    def _guard_of(self, access: Access) -> Expr | None:
        if access.tensor not in self.guards:
            return None
        target, there = self.guards[access.tensor]
        return nodes.substitute(there, dict(zip(nodes.free_indices(target), access.subscripts, strict=True)))

    def _replaceable(self, statement: Statement) -> str | None:
        """The name's value so far, if the innermost loop carries it in a dense array."""
        name, tensors = statement.target.tensor, self.context.tensors
        old = root = self.latest.get(self.names.get(name, name), "")
        while isinstance(tensor := tensors.get(root), Update):
            root = tensor.of
        loops = [loop for loop in self.context.loops if name in loop.tensors]
        is_own = loops and root in dict(loops[-1].carried) and not isinstance(tensors[name], Current)
        return old if is_own and statement.target.subscripts and not tensors[old].has_gaps else None

    def _as_stored(self, node: Expr, statement: Statement) -> Expr:
        """`node` in terms of what the tensors in it really hold."""
        if isinstance(node, Stored):
            name = node.access.tensor
            # A gradient is wanted only where a temporary has entries. Asking a dense one would compute it.
            is_exact = statement.is_derived and self.context.tensors[name].has_gaps and name not in self.fills
            is_known = (statement.is_derived or name in self.free) and not is_exact
            return nodes.literal(True, BOOL) if is_known else self._guard_of(node.access) or node
        node = nodes.map_children(node, lambda child: self._as_stored(child, statement))
        if statement.is_derived and nodes.is_call(node, algebra.WHERE):
            body, conditions = nodes.split_where(node)
            return nodes.where(body, *(c for c in conditions if c != nodes.literal(True, BOOL)))
        if isinstance(node, Access) and (there := self._guard_of(node)):
            return nodes.apply(algebra.WITHIN, node, there)
        if isinstance(node, Access) and node.tensor in self.fills:
            return nodes.apply(algebra.SELECT, node, Stored(node), self.fills[node.tensor])
        if isinstance(node, Access) and statement.sequence and self.starts_sparse.get(node.tensor):
            return nodes.apply(algebra.WITHIN, node, nodes.cast(node, BOOL))  # so a step costs its frontier
        return node

    def _declare(self, statement: Statement) -> Storing:
        context, variant, asked = self.context, self.variant, dict(self.variant.formats)
        name, order = statement.target.tensor, len(statement.target.subscripts)
        if context.tensors[name].step is not None:
            self.handed[name] = formats.dense(order)
            return Storing.CHEAPEST
        if nodes.is_call(statement.value, algebra.TOPK):
            return Storing.FORMAT
        if isinstance(context.tensors[name], Pinned) and context.tensors[name].format:
            return self._declare_carried(statement)
        if statement.is_derived and not (statement.combiner or statement.is_slice or name in asked):
            present = context.support(context.narrowed(self._as_stored(statement.value, statement)))
            context.update(name, has_gaps=not (structure if context.is_literal else pattern)(present).always)
            return Storing.FORMAT
        sparse = context.sparse - self.free  # formats alone decide the format of a result
        natural = self._natural_format(statement, sparse)
        layout = self.handed[name] = asked.get(name) or natural or formats.dense(order)
        if statement.is_slice and not layout.is_dense:
            raise FormatError(f"{context.tensors[name].label} is the state of a scan, so it is dense")
        if natural is not None and layout.is_sparse:
            self.inherited[name] = layout
        is_output = name in variant.outputs
        if not layout.is_dense:
            layout = results.buildable(layout) if layout.is_sparse else formats.dense(order)
        fixed = layout if is_output or name in asked else None
        context.update(name, format=fixed, has_gaps=layout.is_sparse, is_state=statement.is_slice)
        if not layout.is_sparse:
            is_free = not (fixed or statement.is_slice or statement.is_recurrence or context.is_literal)
            return Storing.CHEAPEST if is_free else Storing.FORMAT
        if is_output and statement.target.dtype is BOOL and not (variant.keeps_false or context.is_literal):
            return Storing.TRUES
        if statement.like in self.free and not fixed:  # it counts as dense too, and so keeps its zeros
            self.free.add(name)
            self.inherited.pop(name, None)
            return Storing.FORMAT
        return Storing.NONZEROS if results.is_dense(statement, sparse) else Storing.FORMAT

    def _natural_format(self, statement: Statement, sparse: set[str]) -> Format | None:
        """Of a result that is sparse though nobody has asked for that."""
        target, old = statement.target, statement.like
        if old is not None:
            # Nothing shows how a temporary is stored, so it follows even a tensor that only counts as dense.
            holders = sparse if target.tensor in self.variant.outputs else self.context.sparse
            is_whole = old not in statement.sources and statement.combiner is None
            if (
                old not in holders
                or len(target.subscripts) < 2
                or (is_whole and results.is_dense(statement, holders))
            ):
                return None
            is_alike = len(target.subscripts) == len(self.context.tensors[old].shape)
            return (self.inherited.get(old) if is_alike else None) or formats.usual(len(target.subscripts))
        if statement.is_recurrence:
            if structure(known_support(statement, self.context.sparse)).always:
                return None
            statement = replace(statement, previous=None)
        is_sparse = results.is_sparse(statement, sparse)
        return results.sparse_format(statement, sparse, self.inherited) if is_sparse else None

    def _declare_carried(self, statement: Statement) -> Storing:
        """Its loop has chosen how it is stored. Its value tells whether it counts as sparse for results."""
        name, tensor = statement.target.tensor, self.context[statement.target]
        if not tensor.has_gaps:
            return Storing.FORMAT
        if natural := self._natural_format(statement, self.context.sparse - self.free):
            self.inherited[name] = natural
        else:
            self.free.add(name)
        is_set = tensor.dtype is BOOL and (name in self.free or not self.context.observes_storage)
        return Storing.TRUES if is_set else Storing.FORMAT


def _as_start(blocks: list[Block], name: str) -> list[Block]:
    """A scan's update keeps the state's name, and the blocks of its first slices take another."""
    start = {name: f"{name}_start"}
    blocks = [replace(block, name=start.get(block.name, block.name)) for block in blocks]
    return [replace(block, inside=start.get(block.inside or "", block.inside)) for block in blocks]


def _distinctly_named(plan: Plan) -> Plan:
    kept: dict[str, Block] = {}
    for block in reversed(plan.blocks):
        name = numbered(block.name, kept)
        kept[name] = replace(block, name=name)
    return replace(plan, blocks=tuple(reversed(kept.values())))
