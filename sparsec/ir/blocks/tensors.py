"""The tensors that blocks read and write. Each kind is a class."""

from sparsec.frozen import frozen
from sparsec.ir.abi import Source
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.dtypes import INT32, DType
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr
from sparsec.ir.variant import Operand


@frozen(slots=True)
class BorrowedLevels:
    """The leading levels that a tensor shares with another, so that only its values are stored."""

    owner: str
    levels: int


@frozen(slots=True)
class Padding:
    """Rows lie `offset` more than a multiple of `factor` elements apart. Whole ones take `whole`."""

    factor: int
    offset: int
    whole: Affine

    def of(self, length: Affine) -> Affine:
        return self.whole if length.value is None else length + (self.offset - length.value) % self.factor


@frozen
class Declaration:
    name: str
    dtype: DType
    shape: tuple[Affine, ...]
    format: Format | None = None  # None until the loop order suggests one
    has_gaps: bool = False  # elements can be absent, even if its format is dense
    pattern: BorrowedLevels | None = None
    skips_entries: bool = False  # of the pattern that it borrows
    label: str = ""  # the user's name, which differs for an overwritten value
    is_guarded: bool = False  # each read tests the operand whose pattern it has, so its own gaps never show
    is_broad: bool = False  # in spite of its gaps, whole rows and columns are present
    is_thin: bool = False  # it is known to be mostly absent, even along the extents that are small
    is_state: bool = False  # a sequential loop carries it from one iteration to the next
    double_buffered: bool = False
    padding: Padding | None = None
    step: int | None = None  # of a sparse state: the dimension of its slices, of which it holds only one
    recurrence: tuple[Variable, ...] = ()  # the sequential loops in each of whose iterations it changes
    columns: frozenset[int] = frozenset()  # the dimensions that its sources store in sparse rows
    rows: int = 0  # the leading dimensions whose loops stay outermost, so that one row is held at a time

    @property
    def layout(self) -> Format:
        assert self.format is not None
        return self.format

    @property
    def has_sparse_format(self) -> bool:
        """In a plan: whether a format that it was given decides what it stores."""
        return self.has_gaps and self.format is not None

    @property
    def is_assembled(self) -> bool:
        """Whether the kernel builds its index arrays."""
        return not isinstance(self, Input) and self.pattern is None and not self.layout.is_dense

    @property
    def outlives_loops(self) -> bool:
        """Whether it is whole outside all loops, so that other tensors may borrow its levels."""
        return isinstance(self, Input | Skeleton) or (isinstance(self, Copy) and self.is_whole)

    @property
    def is_pinned(self) -> bool:
        """Whether it is held whole, however little of it a loop needs at a time."""
        return self.outlives_loops or self.is_state or isinstance(self, Pinned)

    @property
    def needs(self) -> tuple[str, ...]:
        """The tensors that its value depends on, besides those that its blocks read."""
        return ()

    @property
    def is_assembled_in_blocks(self) -> bool:
        """A part of it would be held entry by entry, so it is best computed whole."""
        return self.is_assembled and self.layout.is_blocked

    @property
    def is_raw(self) -> bool:
        """Whether its entries come in any order, and may repeat."""
        return isinstance(self, Input) and self.traits.raw


@frozen(kw_only=True)
class Input(Declaration):
    """An operand, or a tensor that is made from one ahead of the kernel."""

    source: Source
    traits: Operand
    is_aligned: bool = False  # it is read from a copy, if its rows would straddle cache lines

    @property
    def index_type(self) -> DType:
        return DType(self.traits.index_type) if self.traits.short is None else INT32

    def coordinate_type(self, dimension: int) -> DType:
        return DType.UINT16 if dimension in (self.traits.short or ()) else self.index_type


@frozen
class Output(Declaration):
    """A result that the caller gets."""


@frozen
class Temporary(Declaration):
    """It is allocated at the innermost node that encloses all its uses."""


@frozen(kw_only=True)
class Copy(Temporary):
    """The tensor `original` in another format."""

    original: str
    is_whole: bool = True  # else it is made anew in each iteration of a sequential loop
    stands_in: bool = False  # for an operand in all its reads; a bound one is converted ahead instead


@frozen(kw_only=True)
class Partial(Temporary):
    """The partial results that `rfactor` keeps, which are then combined into the tensor `of`."""

    of: str


@frozen(kw_only=True)
class Carried(Temporary):
    """The next value of the sparse state `into`, which takes its place at the end of each sequential step."""

    into: str


@frozen
class Members(Temporary):
    """For each bucket of a join's hash table, the points whose keys fall into it."""


@frozen
class Scratch(Temporary):
    """A dense row into which a segment is scattered. It is kept zero between uses."""


@frozen
class Shared(Temporary):
    """A copy that the threads of a block on a GPU fill together."""


@frozen
class Pinned(Temporary):
    """More than blocks refers to it, so no step may move it, dissolve it or lend it a pattern."""


@frozen
class Current(Pinned):
    """What a `while` loop carries. At the end of each pass, it trades places with its next value."""


@frozen(kw_only=True)
class Update(Pinned):
    """It takes over the memory of the dense tensor `of`, and its block writes only the points that change."""

    of: str

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.of,)


@frozen
class Skeleton(Pinned):
    """The pattern on which the state of a sparse recurrence lies."""


@frozen
class Sorted(Pinned):
    """Its block writes int64 keys. Once it is whole, it holds their coordinates in the keys' order."""


@frozen(kw_only=True)
class Ranked(Pinned):
    """Of the entries that are written to each of its rows, it keeps the `count` largest.

    If the points that get no entry count as zeros, they outrank negative entries. A row then has so many
    points as the tensor `points` says, which has the row's dimensions `along`; or without that, all.
    """

    count: Expr
    counts_zeros: bool
    points: str | None = None
    along: tuple[int, ...] = ()

    @property
    def needs(self) -> tuple[str, ...]:
        return *(access.tensor for access in nodes.accesses(self.count)), *filter(None, [self.points])


def operand_behind(tensor: Declaration) -> str | None:
    """The operand that `tensor` is, is made from, or stands in for."""
    if isinstance(tensor, Input):
        return tensor.source.operand
    return tensor.original if isinstance(tensor, Copy) and tensor.stands_in else None


def is_movable(tensor: Declaration) -> bool:
    """Whether steps may move its computation under a loop of its readers."""
    return isinstance(tensor, Temporary) and not (tensor.is_pinned or isinstance(tensor, Scratch | Carried))
