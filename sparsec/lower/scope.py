"""What the lowering knows at one point of the code, and the statements that it has emitted there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sparsec.analysis.domains import Analysis
from sparsec.analysis.grid import Grid
from sparsec.analysis.partials import Partials
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Window
from sparsec.frozen import frozen
from sparsec.ir import algebra, loops as ir
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Bindings
from sparsec.ir.blocks.plan import Context
from sparsec.ir.blocks.tensors import Declaration
from sparsec.ir.dtypes import DType
from sparsec.ir.formats import Fields, Slot
from sparsec.ir.notation.nodes import Access, Expr
from sparsec.ir.target import Target


@frozen(slots=True)
class Position:
    """The run `[start, end)` of positions that hold a coordinate. They mean nothing unless `present`."""

    start: ir.Expr
    end: ir.Expr
    present: ir.Expr = ir.TRUE


ROOT = Position(ir.ZERO, ir.ONE)


@frozen(slots=True)
class Memory:
    """The variables that hold a tensor."""

    values: ir.Expr  # a pointer, or the variable itself for a single element
    windows: tuple[Window, ...] = ()  # the dense dimensions by which `values` is indexed
    flags: ir.Expr | None = None
    levels: tuple[Fields, ...] = ()
    counts: tuple[ir.Expr, ...] = ()  # of the positions in each level of an operand
    base: ir.Expr = ir.ZERO  # the first position that is held
    hints: ir.Expr | None = None  # where the last call's searches for its entries ended
    stride: ir.Expr = ir.ZERO  # from one thread's partial results to the next's


@frozen
class Unit:
    """What all the scopes of one procedure share."""

    analysis: Analysis
    target: Target
    partials: Mapping[str, Partials] = field(default_factory=dict)
    grid: Grid | None = None  # on a GPU
    settled: frozenset[str] = frozenset()  # flags of faults that an earlier call has shown to stay down
    merged: set[str] = field(default_factory=set)  # filled as merges rely on a tensor's order


@frozen(slots=True)
class _Guard:
    condition: ir.Expr


@dataclass
class Scope:
    unit: Unit
    bindings: Bindings = field(default_factory=Bindings)
    # Of loop variables, of the symbols for extents, and of the elements that have been loaded ahead.
    values: dict[Variable | str | Access, ir.Expr] = field(default_factory=dict)
    positions: dict[AccessPath, Position] = field(default_factory=dict)
    memory: dict[str, Memory] = field(default_factory=dict)
    facts: set[ir.Expr | Expr] = field(default_factory=set)  # conditions that are known to hold
    # The positions that an axis over entries counts, or the iterations that are one thread's.
    spans: dict[Variable, tuple[ir.Expr, ir.Expr]] = field(default_factory=dict)
    rows: dict[tuple[Variable, int], ir.Var] = field(default_factory=dict)  # reached by fused entries
    _statements: list[ir.Stmt | _Guard] = field(default_factory=list)

    @property
    def analysis(self) -> Analysis:
        return self.unit.analysis

    @property
    def context(self) -> Context:
        return self.unit.analysis.context

    def child(self) -> Scope:
        """It knows all that this one does, and has no statements yet."""
        copies: dict[str, Any] = {
            name: v.copy() for name, v in vars(self).items() if isinstance(v, dict | set)
        }
        return replace(self, **copies, _statements=[])

    def emit(self, *statements: ir.Stmt) -> None:
        self._statements += statements

    def guard(self, condition: ir.Expr) -> None:
        """Make all that follows in this scope depend on `condition`."""
        # A number that serves as a mask is mostly a stored entry, and few of those are zero.
        is_mask = ir.is_op(condition, algebra.CAST)
        self._statements.append(_Guard(ir.apply(ir.LIKELY, condition) if is_mask else condition))
        self.assume(condition)

    def assume(self, condition: ir.Expr) -> None:
        self.facts.add(condition)
        if isinstance(condition, ir.Op) and condition.operator is ir.BOTH:
            for part in condition.arguments:
                self.assume(part)

    def unless_known(self, condition: ir.Expr) -> ir.Expr:
        return ir.TRUE if condition in self.facts else condition

    @property
    def body(self) -> ir.Body:
        body: ir.Body = ()
        for statement in reversed(self._statements):
            body = ir.when(statement.condition, body) if isinstance(statement, _Guard) else (statement, *body)
        return body

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        """Name `value`, unless it is too simple to need it."""
        if isinstance(value, ir.Var | ir.Const):
            return value
        self.emit(ir.Let(var := ir.Var(name, value.dtype), value))
        return var

    def variable(self, name: str, value: ir.Expr) -> ir.Var:
        self.emit(ir.Let(var := ir.Var(name, value.dtype), value, mutable=True))
        return var

    def allocate(self, name: str, dtype: DType, count: ir.Expr, zeroed: bool = False) -> ir.Var:
        self.emit(ir.Allocate(var := ir.Var(name, ir.Pointer(dtype)), count, zeroed))
        return var

    def least(self, value: Affine) -> ir.Expr:
        """`value`, with zero for each variable that no loop has bound yet."""
        known, _ = self.bindings.separate(value)
        return sum((self.values[name] * scale for name, scale in known.terms), ir.index(known.constant))

    def size(self, windows: Iterable[Window], *leading: ir.Expr) -> ir.Expr:
        return ir.product([*leading, *(self.least(window.size) for window in windows)])

    def extent(self, tensor: Declaration, slot: Slot) -> ir.Expr:
        """Of the coordinates in one level."""
        whole = self.least(tensor.shape[slot.dimension])
        return ir.Const(slot.block) if slot.part == "%" else ir.ceiling(whole, slot.block)

    def fields(self, path: AccessPath) -> Fields:
        return self.memory[path.owner].levels[len(path.steps) - 1]

    def count(self, path: AccessPath) -> ir.Expr:
        """Of all the positions in the last level of an operand's `path`."""
        return self.memory[path.owner].counts[len(path.steps) - 1]

    def position(self, path: AccessPath) -> Position:
        return self.positions[path] if path.steps else ROOT

    def can_enter(self, path: AccessPath) -> bool:
        """Whether the position above the last level of `path` is known."""
        return not path.parent.steps or path.parent in self.positions

    def has(self, path: AccessPath) -> ir.Expr:
        """Whether anything is stored at the end of `path`."""
        return self.unless_known(self.position(path).present)
