"""What the lowering knows at one point of the code, and the statements that it has emitted there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import count
from typing import TYPE_CHECKING

from sparsec.analysis.domains import Analysis
from sparsec.analysis.grid import Grid
from sparsec.analysis.partials import Partials
from sparsec.analysis.paths import AccessPath
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Bindings, Split
from sparsec.ir.formats import Fields
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import Target

if TYPE_CHECKING:
    from sparsec.lower.assembly import Stream
    from sparsec.lower.borders import Border
    from sparsec.lower.refill import Refill


@dataclass(frozen=True, slots=True)
class Position:
    """The run `[start, end)` of positions that hold a coordinate. They mean nothing unless `present`."""

    start: ir.Expr
    end: ir.Expr
    present: ir.Expr = ir.TRUE


ROOT = Position(ir.ZERO, ir.ONE)


@dataclass(frozen=True, slots=True)
class Memory:
    values: ir.Expr  # a pointer, or the variable itself for a single element
    flags: ir.Expr | None = None
    levels: tuple[Fields, ...] = ()
    counts: tuple[ir.Expr, ...] = ()  # of the positions in each level of an operand
    base: ir.Expr = ir.ZERO  # the first position that is held
    hints: ir.Expr | None = None  # where the last call's searches for its entries ended
    stride: ir.Expr | None = None  # from one thread's share to the next
    picked: int = 0  # leading dimensions that the pointer has been moved along


@dataclass
class Owner:
    """The kernel, or one thread of a parallel loop: it declares heap storage and frees it in the end."""

    setup: list[ir.Stmt] = field(default_factory=list)
    cleanup: list[ir.Stmt] = field(default_factory=list)


class Unit:
    """What is shared by the whole procedure."""

    def __init__(self, analysis: Analysis, target: Target) -> None:
        self.analysis, self.context, self.target = analysis, analysis.context, target
        self.status = ir.Var("context#", "sc_context")
        self.context_pointer = ir.address(self.status)
        self.grid: Grid | None = None  # of the stage that is being lowered for a GPU
        self.threads = ir.Var("threads#")
        self.routines: dict[str, ir.Routine] = {}
        self.merged: set[str] = set()  # tensors whose order a merge relies on
        self.results: list[ir.Stmt] = []  # they hand assembled outputs to the caller, once nothing can fail
        self.refilled: dict[str, Memory] = {}  # outputs whose patterns the caller passes
        self.shares: dict[str, Partials] = {}  # temporaries that have one for each thread
        self._numbers = count()

    @property
    def is_device(self) -> bool:
        return isinstance(self.context_pointer, ir.Var)

    def var(self, name: str, dtype: str = ir.INDEX) -> ir.Var:
        return ir.Var(f"{str(name).partition(chr(35))[0]}#{next(self._numbers)}", dtype)

    def call(self, function: str, *arguments: ir.Expr | int, dtype: str = "void") -> ir.Call:
        """A call of a runtime function that can allocate or fail."""
        return ir.Call(
            function,
            (self.context_pointer, *(ir.Const(a) if isinstance(a, int) else a for a in arguments)),
            dtype,
        )

    @property
    def succeeding(self) -> ir.Expr:
        return self.call("sc_ok", dtype="bool")


@dataclass(frozen=True, slots=True)
class _Guard:
    condition: ir.Expr

    @property
    def expected(self) -> ir.Expr:
        """A number that serves as a mask is mostly a stored entry, and few of those are zero."""
        is_nonzero = isinstance(self.condition, ir.Op) and self.condition.name == "cast"
        return ir.Call("sc_likely", (self.condition,), "bool") if is_nonzero else self.condition


@dataclass
class Scope:
    unit: Unit
    owner: Owner
    bindings: Bindings = field(default_factory=Bindings)
    values: dict[str, ir.Expr] = field(default_factory=dict)  # of variables and extents
    positions: dict[AccessPath, Position] = field(default_factory=dict)
    memory: dict[str, Memory] = field(default_factory=dict)
    loaded: dict[Access, ir.Expr] = field(default_factory=dict)  # elements that have a name
    facts: set[object] = field(default_factory=set)  # conditions and atoms that are known to hold
    spans: dict[str, tuple[ir.Expr, ir.Expr]] = field(
        default_factory=dict
    )  # positions of entries; a thread's share
    whole: dict[Split, ir.Expr] = field(
        default_factory=dict
    )  # splits of this extent whose tail was peeled off
    bounded: dict[Split, ir.Expr] = field(default_factory=dict)  # the extent that limited each outer part
    trackers: dict[tuple[str, int], ir.Var] = field(default_factory=dict)  # the current row of fused entries
    streams: dict[str, Stream] = field(default_factory=dict)
    refills: dict[str, Refill] = field(default_factory=dict)
    borders: dict[str, Border] = field(default_factory=dict)
    is_speculative: bool = False  # sums that are marked absent count as plain zeros
    _statements: list[ir.Stmt | _Guard] = field(default_factory=list)

    @property
    def analysis(self) -> Analysis:
        return self.unit.analysis

    def child(self) -> Scope:
        copies = {name: value.copy() for name, value in vars(self).items() if isinstance(value, dict | set)}
        return replace(self, **copies, _statements=[])  # type: ignore[arg-type]

    def emit(self, *statements: ir.Stmt) -> None:
        self._statements += statements

    def guard(self, condition: ir.Expr) -> None:
        """Make all that follows in this scope depend on `condition`."""
        self._statements.append(_Guard(condition))
        self.assume(condition)

    def assume(self, condition: ir.Expr) -> None:
        self.facts.add(condition)
        if isinstance(condition, ir.Op) and condition.name == "both":
            for part in condition.arguments:
                self.assume(part)

    def unless_known(self, condition: ir.Expr) -> ir.Expr:
        return ir.TRUE if condition in self.facts else condition

    @property
    def body(self) -> ir.Body:
        body: list[ir.Stmt] = []
        for statement in reversed(self._statements):
            body = (
                list(ir.when(statement.expected, body))
                if isinstance(statement, _Guard)
                else [statement, *body]
            )
        return tuple(body)

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        """Name `value`, unless it is too simple to need it."""
        if isinstance(value, ir.Var | ir.Const):
            return value
        var = self.unit.var(name, value.dtype)
        self.emit(ir.Let(var, value))
        return var

    def variable(self, name: str, value: ir.Expr) -> ir.Var:
        var = self.unit.var(name, value.dtype)
        self.emit(ir.Let(var, value, mutable=True))
        return var

    def least(self, value: Affine) -> ir.Expr:
        """`value`, with zero for each variable that no loop has bound yet."""
        known, _ = self.bindings.separate(value)
        return sum((self.values[name] * scale for name, scale in known.terms), ir.index(known.constant))

    def mark(self, tensor: str) -> str | None:
        mark = self.analysis.buffers[tensor].mark
        return None if mark == "-0" and self.is_speculative else mark

    def fields(self, path: AccessPath) -> Fields:
        return self.memory[path.owner].levels[len(path.steps) - 1]

    def position(self, path: AccessPath) -> Position:
        return self.positions[path] if path.steps else ROOT
