"""The statements of the loop IR, and the procedures and modules that hold them.

Some statements say what is wanted and leave the rest to a pass. Each of those names its pass, after
which none is left.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto

from sparsec.frozen import frozen
from sparsec.ir.dtypes import INT32, DType
from sparsec.ir.loops.expressions import (
    CONTEXT,
    VOID,
    Const,
    Expr,
    Load,
    Member,
    Named,
    Struct,
    Type,
    Var,
    call,
    constant,
    equal,
    less,
    negate,
    quotient,
)
from sparsec.ir.target import Target


class Stmt:
    """A field `var` is a variable that the statement declares."""

    # Each pass keeps most statements, and looks through all. These are no fields, and so stay out of `vars`.
    __slots__ = ("inner_statements", "own_nodes")
    inner_statements: "tuple[Stmt, ...]"
    own_nodes: tuple[Expr, ...]

    def __getstate__(self) -> object:
        return vars(self)


Body = tuple[Stmt, ...]


@frozen
class Let(Stmt):
    var: Var
    value: Expr
    mutable: bool = False


@frozen
class Array(Stmt):
    var: Var
    size: int
    zeroed: bool = False
    shared: bool = False  # by the threads of a block on a GPU


@frozen
class Assign(Stmt):
    target: Expr
    value: Expr


@frozen
class Do(Stmt):
    call: Expr


@frozen
class Comment(Stmt):
    text: str


class Mode(Enum):
    SERIAL = auto()
    UNROLL = auto()
    VECTOR = auto()  # its iterations are independent
    FOLD = auto()  # it combines partial results, in any order


@frozen
class For(Stmt):
    """It has at `most` so many iterations, where that is known.

    Those from `stop` up to `reach` may be computed too, if what they would store is thrown away.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Body
    mode: Mode = Mode.SERIAL
    step: int = 1
    most: int | None = None
    reach: Expr | None = None
    copies: int | None = None  # of the body that the C compiler is to make
    is_scalar: bool = False  # the C compiler is not to put it in vectors

    @property
    def trips(self) -> int | None:
        """From its start to its stop, if that is a constant."""
        return constant(self.stop - self.start)

    @property
    def is_plain(self) -> bool:
        """Whether it counts in ones, and no pass or schedule has asked more of it."""
        return self == For(self.var, self.start, self.stop, self.body)


@frozen(kw_only=True)
class Tiles(For):
    """A loop over tiles of `size` out of `extent` elements, for `tails`. The last may be short."""

    extent: Expr
    size: int
    is_all: bool  # it runs over every tile
    origin: Expr | None = None  # the position of the first element, if they are stored entries


@frozen(kw_only=True)
class Strided(For):
    """A GPU's threads take its iterations in turn: those along `axis`, or without one, the whole grid."""

    axis: str | None = None


@frozen
class While(Stmt):
    condition: Expr
    body: Body
    is_scalar: bool = False  # as of a `For`


@frozen
class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


@frozen
class Parallel(Stmt):
    """Runs `body` for each part `var`. Each of the `team` threads runs `setup` first and `cleanup` last."""

    var: Var
    parts: Expr
    team: Expr
    dynamic: bool  # threads take the parts in order, as they come free; else each has a run of them
    setup: Body = ()
    body: Body = ()
    cleanup: Body = ()


@frozen
class Break(Stmt):
    pass


@frozen
class Continue(Stmt):
    pass


@frozen(eq=False)
class Label(Stmt):
    name: str


@frozen
class Verbatim(Stmt):
    """A user's own C."""

    code: str


@frozen
class Goto(Stmt):
    label: Label


@frozen
class Return(Stmt):
    value: Expr | None = None


@frozen
class Check(Stmt):
    """Gives up if `failed`, for `exits`. Without a `status`, a call has recorded one in the context."""

    failed: Expr
    status: Expr | None = None


@frozen
class Allocate(Stmt):
    """Room for `count` elements, for `memory`. If `zeroed`, they are zero, and must be left so."""

    var: Var
    count: Expr
    zeroed: bool = False


@frozen
class Free(Stmt):
    """Says that an allocation is no longer needed, for `memory`, which frees the others in the end."""

    array: Expr


@frozen
class Resource(Stmt):
    """A zeroed struct, on which `release` is called however the thread or procedure ends; for `memory`."""

    var: Var
    release: Expr


@frozen
class Prefetch(Stmt):
    """The `length` elements from `first` on are read in `distance` iterations; for `prefetch`."""

    first: Load
    length: int
    distance: int


@frozen
class Sum(Stmt):
    """`body` only adds terms to `total`, some of whose factors may be absent; for `speculation`."""

    total: Expr
    is_marked: bool  # the total records its own absence
    body: Body


class Depth(Enum):
    """How much of an operand is validated ahead of the loops."""

    POSITIONS = auto()
    COORDINATES = auto()
    ORDER = auto()


@frozen
class Untrusted:
    """A sparse operand whose index arrays may be corrupt or unsorted; for `checks`."""

    name: str
    arrays: frozenset[Expr]
    extents: Mapping[Expr, Expr]  # of each array of coordinates
    needs_order: bool  # even if nothing searches it
    is_read_whole: bool  # the loops reach each of its entries
    validation: Mapping[Depth, Body]


@frozen
class Procedure:
    name: str
    parameters: tuple[Var, ...]
    result: Type
    body: Body
    comment: str = ""
    cleanup: Body = ()
    block: tuple[int, int, int] | None = None  # the shape of a thread block, for a stage on a GPU


class Task(Procedure):
    """What each thread of a team runs. It takes its seat, and then the members of its `closure`."""

    @property
    def closure(self) -> Struct:
        return Struct(f"{self.name}_closure")


@frozen
class Module:
    """The entry point for a CPU, or the stages for a GPU, with the functions that they call."""

    entries: tuple[Procedure, ...]
    functions: tuple[Procedure, ...] = ()

    target: Target = Target()
    index_type: DType = INT32  # of the sparse tensors that it assembles
    untrusted: tuple[Untrusted, ...] = ()
    ordered: frozenset[str] = frozenset()  # the untrusted operands that must be sorted and free of duplicates
    allocates: bool = False
    checks_late: bool = False  # it may find an operand corrupt after it has begun to write
    tasks: tuple[Task, ...] = ()  # what was parallel in the entry point, after `outline`


CORRUPT, OUTSIDE, UNSORTED = Named("SC_CORRUPT"), Named("SC_OUTSIDE"), Named("SC_UNSORTED")
NO_STATUS, STATUS = Named("SC_OK"), Struct("int")
RECORDED = Member(CONTEXT, "status")
STOP_IF_FAILED = Check(negate(equal(RECORDED, NO_STATUS)))


def do(function: str, *arguments: Expr | int, of: Type | None = None) -> Do:
    return Do(call(function, *arguments, dtype=VOID, of=of))


def when(condition: Expr, body: Iterable[Stmt], otherwise: Iterable[Stmt] = ()) -> Body:
    if isinstance(condition, Const):
        return tuple(body if condition.value else otherwise)
    return (If(condition, tuple(body), tuple(otherwise)),)


def bisect(low: Var, end: Expr, is_before: Callable[[Expr], Expr]) -> Body:
    """Raises `low` to the first number up to `end` that is not `is_before`."""
    high, middle = Var("high"), Var("middle")
    halve = when(is_before(middle), [Assign(low, middle + 1)], [Assign(high, middle)])
    narrow = Let(middle, low + quotient(high - low, 2)), *halve
    return Let(high, end, mutable=True), While(less(low, high), narrow)
