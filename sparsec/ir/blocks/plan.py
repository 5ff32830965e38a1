"""A plan: the tensors of a program, and the blocks that compute them, in order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, in_sequence, numbered
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.axes import Axis
from sparsec.ir.blocks.tensors import Declaration, Input, Temporary, Update
from sparsec.ir.dtypes import INT32, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import Chosen, Facts, is_keyed_by_matrix, narrowed
from sparsec.ir.notation.intervals import Interval
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Stored, Subscript
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import WhileLoop
from sparsec.ir.notation.support import Support, pattern, support, traversable

_Answer = TypeVar("_Answer")


@frozen
class Block:
    """`target = value`, or with a monoid, `target = target op value` wherever `value` is present.

    `init` is what each element of the target holds before any update, and where nothing is written.
    It is None once another block sees to that. Helpers are the compiler's own bookkeeping.
    """

    name: str
    target: Access
    value: Expr
    monoid: Monoid | None = None
    init: Expr | None = None
    role: Literal["compute", "helper", "init", "clear"] = "compute"

    inside: str | None = None  # the block whose expression this reduction was part of
    reassociates: bool = False  # it combines partial results, which it may do in any order
    atomic: bool = False  # threads may update one element at once

    def __hash__(self) -> int:
        return hash(self.name)  # which no other block of its plan has

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.target, self.value) if self.init is None else (self.target, self.value, self.init)

    @cached_property
    def writes(self) -> str:
        """The name of the target."""
        return self.target.tensor

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """The target, and then the reads."""
        return tuple(nodes.accesses(*self.expressions))

    @cached_property
    def without_init(self) -> Block:
        return replace(self, init=None)

    @cached_property
    def reads(self) -> tuple[Access, ...]:
        return self.accesses[1:]

    def reads_of(self, tensor: str) -> list[Access]:
        return [access for access in self.reads if access.tensor == tensor]

    @property
    def computes(self) -> bool:
        """Whether it gives its target values, and does not just initialise or clear it."""
        return self.role in ("compute", "helper")

    @cached_property
    def indices(self) -> tuple[Variable, ...]:
        return nodes.free_indices(self.target, self.value)

    @cached_property
    def sequences(self) -> tuple[Variable, ...]:
        """The variables of the sequential loops that the block belongs to."""
        return in_sequence(self.indices)

    @property
    def sequence(self) -> Variable | None:
        """The outermost of those."""
        return next(iter(self.sequences), None)

    @property
    def keeps_the_rest(self) -> bool:
        """Whether the points at which its value is absent keep what an earlier block has left there."""
        return self.computes and self.init is None and self.monoid is None

    @property
    def own_indices(self) -> list[Variable]:
        """Those for which it has loops of its own."""
        return [index for index in self.indices if not index.is_sequential]

    @cached_property
    def summed(self) -> list[Variable]:
        """The indices that it reduces over, whatever its monoid."""
        return [index for index in self.own_indices if index not in nodes.free_indices(self.target)]

    @property
    def is_plain_sum(self) -> bool:
        """Whether it sums from zero, into a target that it subscripts by distinct indices."""
        return self.monoid is algebra.SUM and self.init == self.identity and self.target.is_plain

    def searches(self, index: Variable) -> bool:
        """Whether its first update along `index`, in rising order, settles an element."""
        is_least = self.monoid in (algebra.FIRST, algebra.MIN) and self.summed == [index]
        return is_least and nodes.split_where(self.value)[0] == Coordinate(Affine.of(index))

    @cached_property
    def identity(self) -> Expr:
        return nodes.identity(self.monoid or algebra.SUM, self.target.dtype)

    def substitute(self, values: Mapping[Variable, Subscript]) -> Block:
        target, value = nodes.substitute_access(self.target, values), nodes.substitute(self.value, values)
        init = self.init and nodes.substitute(self.init, values)
        return replace(self, target=target, value=value, init=init)

    def __str__(self) -> str:
        operator = (
            {algebra.SUM: "+", algebra.PROD: "*"}.get(self.monoid, self.monoid.name) if self.monoid else ""
        )
        return f"{show(self.target)} {operator}= {show(self.value)}"


@frozen(slots=True)
class Fault:
    """A scalar `flag`, set when a subscript read from `source` falls outside `extent`, or `repeats`."""

    flag: str
    source: Expr
    tensor: str
    extent: Affine
    repeats: bool = False


@dataclass
class Context:
    """The declarations that blocks refer to. A pass works on a `copy`, and adds to it."""

    tensors: dict[str, Declaration] = field(default_factory=dict)
    extents: dict[Variable, Affine] = field(default_factory=dict)
    bounds: Mapping[str, Axis] = field(default_factory=dict)  # symbols for the most that an axis can run
    aliases: Mapping[str, str] = field(default_factory=dict)  # a needless copy's name -> the input's
    faults: tuple[Fault, ...] = ()
    conversions: tuple[str, ...] = ()  # in words, for explain()

    huge: frozenset[str] = frozenset()  # extents that dwarf the entries: nothing may be allocated by them
    multiples: Mapping[str, int] = field(default_factory=dict)  # what is known to divide an extent
    index_type: DType = INT32  # of the sparse tensors that the kernel assembles
    observes_storage: bool = False  # the program asks what is stored, so no padding may be added
    intervals: Mapping[str, Interval] = field(default_factory=dict)  # of the values in some tensors
    is_literal: bool = False  # only formats and literals make patterns; see `pipeline.compile_variant`
    loops: tuple[WhileLoop, ...] = ()
    frontiers: frozenset[str] = frozenset()  # sparse vectors in loops, whose passes must not cost the extent
    _memo: dict[Hashable, tuple[object, Any]] = field(default_factory=dict, repr=False, compare=False)

    def copy(self) -> Context:
        return replace(self, tensors=dict(self.tensors), extents=dict(self.extents))

    def __getitem__(self, access: Access) -> Declaration:
        return self.tensors[access.tensor]

    @property
    def sparse(self) -> set[str]:
        return {name for name, tensor in self.tensors.items() if tensor.has_gaps and not tensor.is_guarded}

    @property
    def broad(self) -> set[str]:
        return {name for name, tensor in self.tensors.items() if tensor.is_broad}

    @property
    def facts(self) -> Facts:
        return Facts(self.sparse, self.intervals)

    @property
    def inputs(self) -> dict[str, Input]:
        return {name: tensor for name, tensor in self.tensors.items() if isinstance(tensor, Input)}

    def input(self, name: str) -> Input | None:
        return tensor if isinstance(tensor := self.tensors.get(name), Input) else None

    def recall(
        self, question: Hashable, subjects: Sequence[object], answer: Callable[[], _Answer]
    ) -> _Answer:
        """`answer()`, worked out once for these very `subjects` by this context and all its copies.

        Each step of a schedule leaves most of the program as it was, and asks about all of it again.
        """
        key = question, *map(id, subjects)
        if (found := self._memo.get(key)) is None:
            found = self._memo[key] = subjects, answer()  # while they live, no other has their ids
        known: _Answer = found[1]
        return known

    def forget(self) -> None:
        """Drops all that was recalled. Most is about rejected trials, which the collector would scan."""
        self._memo.clear()

    def support(self, value: Expr) -> Support:
        """Where `value` is present."""
        return self.recall(support, (value,), lambda: support(value, self.sparse))

    def sparing(self, present: Support) -> Support:
        """The part of its pattern that spares loops the absent points of matrices."""
        sparse = self.sparse
        return pattern(present).keep(lambda atom: not is_keyed_by_matrix(atom, sparse))

    def is_broad(self, block: Block) -> bool:
        """Whether it writes whole rows and whole columns, as a sum of `A[i,j] - A[k,j]` over j does."""
        present, long = pattern(self.support(block.value)), self.long_indices(block.target)
        thin = present.keep(lambda atom: not (isinstance(atom, Stored) and self[atom.access].is_broad))
        is_free = (thin.keep(partial(_uses, index)).always for index in long)
        return len(long) > 1 and block.target.is_plain and all(is_free)

    def across(self, index: Variable) -> Chosen:
        """Chooses the atoms that pick other coordinates along `index` for each value of another index."""
        sparse, broad = self.sparse, self.broad

        def chosen(atom: Expr) -> bool:
            is_broad = isinstance(atom, Stored) and atom.access.tensor in broad
            is_across = _uses(index, atom) and len(nodes.free_indices(atom)) > 1
            return is_across and not (is_broad or is_keyed_by_matrix(atom, sparse))

        return chosen

    def narrowed(self, value: Expr) -> Expr:
        return value if self.is_literal else narrowed(value, self.facts)

    def guard(self, target: Access, value: Expr, even_alike: bool = False) -> Stored | None:
        """The test that reads of a new temporary must have, if it is dense beneath an operand's entries.

        Temporaries on one pattern are then known to be present together, whatever their subscripts.
        """
        tensor, indices = self[target], set(target.plain)
        is_free = type(tensor) is Temporary and tensor.has_gaps and not (tensor.format or self.is_literal)
        match self.support(value).parts if is_free and target.is_plain else ():
            case [Stored(source) as there] if (
                isinstance(self[source], Input) and source.is_plain and self.spans(source)
            ):
                is_beneath = set(source.plain) < indices or (even_alike and set(source.plain) == indices)
                if is_beneath and len(source.plain) > 1 and not in_sequence(nodes.free_indices(target)):
                    self.update(target.tensor, is_guarded=True)
                    return there
        return None

    @property
    def overwritten(self) -> set[str]:
        """The tensors whose memory a later value takes over."""
        return {tensor.of for tensor in self.tensors.values() if isinstance(tensor, Update)}

    def spans(self, access: Access, *dimensions: int) -> bool:
        """Whether its indices run through the whole of these dimensions, or of all. Windows do not."""
        shape, plain = self[access].shape, access.plain
        chosen = dimensions or range(len(shape))
        return all((index := plain[d]) is not None and self.extents.get(index) == shape[d] for d in chosen)

    def along_rows(self, access: Access) -> Variable | None:
        """The index of the last level, along which the tensor lies in memory."""
        return access.plain[self[access].layout.dimensions[-1]]

    def follows_frontier(self, value: Expr) -> bool:
        """Whether `value` is absent wherever the frontiers are."""

        def is_frontier(atom: Expr) -> bool:
            return isinstance(atom, Stored) and atom.access.tensor in self.frontiers

        return bool(self.frontiers) and not self.support(value).keep(is_frontier).always

    def recurrence_in(self, value: Expr, steps: tuple[Variable, ...]) -> tuple[Variable, ...]:
        """`steps`, if those are the loops of a recurrence that changes what `value` reads."""
        return steps if any(self[access].recurrence == steps for access in nodes.accesses(value)) else ()

    def leading(self, block: Block) -> tuple[Variable, ...]:
        """The indices whose loops have to enclose all others of `block`, outermost first."""
        rows = block.target.plain[: self[block.target].rows]
        return tuple(dict.fromkeys([*block.sequences, *filter(None, rows)]))

    @property
    def flags(self) -> set[str]:
        """The scalars that record faults."""
        return {fault.flag for fault in self.faults}

    def note(self, conversion: str) -> None:
        self.conversions += (conversion,) * (conversion not in self.conversions)

    def is_huge(self, extent: Affine) -> bool:
        return not self.huge.isdisjoint(extent.symbols)

    def long_indices(self, node: Expr) -> set[Variable]:
        """Those whose extents are not constants, which are small."""
        return {i for i in nodes.free_indices(node) if self.extents[i].value is None and not i.is_sequential}

    def is_covered(self, node: Expr, *patterns: Expr) -> bool:
        """Whether computing `node` costs no more than a dense operand in it, or one of `patterns`, does.

        What is gathered from, as in `C[label[i],j]`, may be far smaller than what its reads span.
        """
        long = self.long_indices(node)
        dense = (a for a in nodes.accesses(node) if not self[a].has_gaps and not nodes.children(a))
        return len(long) < 2 or any(long <= set(nodes.free_indices(cover)) for cover in (*patterns, *dense))

    def is_paid(self, part: Expr, whole: Expr) -> bool:
        """Whether `part` costs no more than an operand in it does, or a pattern of `whole`."""
        return self.is_covered(part, *traversable(self.sparing(self.support(whole))).required)

    def is_cheap(self, node: Expr) -> bool:
        """Whether a pass over `node` alone costs no more than an operand in it, or its own pattern, does."""
        return self.is_covered(node, *traversable(self.support(node)).required)

    def variable(self, name: str, extent: Affine) -> Variable:
        variable = Variable(name)
        self.extents[variable] = extent
        return variable

    def distinct(self, name: str, extent: Affine, taken: list[str]) -> Variable:
        """A variable whose name was not `taken`, and then is."""
        taken.append(numbered(name, taken))
        return self.variable(taken[-1], extent)

    def twins(self, variables: Iterable[Variable]) -> dict[Variable, Subscript]:
        """A substitution of a fresh variable, with the same name and extent, for each of `variables`."""
        return {old: Affine.of(self.variable(old.name, self.extents[old])) for old in variables}

    def fresh(self, block: Block) -> Block:
        """`block` with twins of the indices for which it has loops of its own."""
        return block.substitute(self.twins(block.own_indices))

    def whole(self, tensor: str, like: Access | None = None) -> Access:
        """An access to all of `tensor` by new variables, named after the subscripts of `like`."""
        found, taken, indices = self.tensors[tensor], list[str](), []
        for dimension, extent in enumerate(found.shape):
            plain = like.plain[dimension] if like else None
            indices.append(self.distinct(plain.name if plain else f"d{dimension}", extent, taken))
        return nodes.access_of(tensor, indices, found.dtype)

    def temporary(self, name: str, indices: Iterable[Variable], dtype: DType, has_gaps: bool) -> Access:
        """Declare a temporary over `indices`, under `name` or a numbered variant of it."""
        name, indices = numbered(name, self.tensors), tuple(indices)
        self.tensors[name] = Temporary(
            name, dtype, tuple(self.extents[i] for i in indices), has_gaps=has_gaps
        )
        return nodes.access_of(name, indices, dtype)

    def update(self, name: str, **changes: object) -> None:
        self.tensors[name] = replace(self.tensors[name], **changes)  # type: ignore[arg-type]

    def redeclare(self, name: str, kind: type[Declaration], **changes: object) -> None:
        self.tensors[name] = kind(**vars(self.tensors[name]) | changes)  # type: ignore[arg-type]


def _uses(index: Variable, node: Expr) -> bool:
    return index in nodes.free_indices(node)


@frozen(slots=True)
class Plan:
    context: Context
    blocks: tuple[Block, ...]

    def block(self, name: str) -> Block | None:
        return next((block for block in self.blocks if block.name == name), None)

    def named(self, name: str) -> Block:
        """As `block`, for one that must exist."""
        if block := self.block(name):
            return block
        raise no_such_block(name, self.blocks)

    def replacing(self, changes: Mapping[Block, Iterable[Block]], context: Context) -> Plan:
        return Plan(context, tuple(new for block in self.blocks for new in changes.get(block, [block])))


def no_such_block(name: str, blocks: Iterable[Block]) -> ScheduleError:
    return ScheduleError(f"there is no block {name}; the blocks are {', '.join(b.name for b in blocks)}")
