"""A plan: the tensors of a program, and the blocks that compute them, in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from sparsec.formats.locality import Locality
from sparsec.formats.slicing import Slicing
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, fresh, numbered
from sparsec.ir.algebra import Monoid
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Subscript
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.support import Support, support


@dataclass(frozen=True, slots=True)
class Pattern:
    """The leading levels that a tensor borrows from another, so that only its values are stored."""

    owner: str
    levels: int


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[Affine, ...]
    role: Literal["input", "output", "temporary"] = "temporary"
    format: Format | None = None  # None until the loop order suggests one
    partial: bool = False  # entries can be absent
    pattern: Pattern | None = None
    label: str = ""  # the user's name, which differs for an overwritten value
    index_type: str = "int32"
    checked: bool = True  # an input whose indices need no vetting
    prepared: bool = False  # an input that is repacked once, ahead of all calls
    lends: bool = False  # it outlives all loops, so other tensors may borrow its pattern
    raw: bool = False  # an input whose entries are taken one by one, in any order
    is_state: bool = False  # of a scan
    double_buffered: bool = False
    scratch: bool = False  # kept zero between uses by a block that clears it
    shared: bool = False  # a copy that the threads of a block on a GPU fill together
    source: str | None = None  # the operand that this input is made from, or that this copy stands in for
    short: tuple[int, ...] = ()  # the dimensions of an input whose coordinates take 16 bits
    full: tuple[int, ...] = ()  # those in which every coordinate has an entry
    localities: tuple[Locality, ...] = ()  # of an input's levels

    def coordinate_type(self, dimension: int) -> str:
        return "uint16" if dimension in self.short else self.index_type

    @property
    def stands_for(self) -> str | None:
        """The operand whose place this copy takes, and which would itself be repacked if it were bound."""
        return self.source if self.role == "temporary" else None

    @property
    def layout(self) -> Format:
        assert self.format is not None
        return self.format

    @property
    def is_assembled(self) -> bool:
        return self.role != "input" and self.pattern is None and not self.layout.is_dense


@dataclass(frozen=True)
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
    scan: str | None = None
    inside: str | None = None  # the block whose expression this reduction was part of
    reassociates: bool = False  # it combines partial results, which it may do in any order
    atomic: bool = False  # threads of a GPU may update one element at once

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.target, self.value) if self.init is None else (self.target, self.value, self.init)

    @cached_property
    def reads(self) -> tuple[Access, ...]:
        return tuple(nodes.accesses(*self.expressions)[1:])

    @cached_property
    def indices(self) -> tuple[str, ...]:
        return nodes.free_indices(self.target, self.value)

    @property
    def identity(self) -> Expr:
        return nodes.literal((self.monoid or algebra.SUM).identity(self.target.dtype), self.target.dtype)

    def substitute(self, values: Mapping[str, Subscript]) -> Block:
        target, value = nodes.substitute_access(self.target, values), nodes.substitute(self.value, values)
        return replace(
            self, target=target, value=value, init=self.init and nodes.substitute(self.init, values)
        )

    def __str__(self) -> str:
        operator = {None: "", algebra.SUM: "+", algebra.PROD: "*"}.get(
            self.monoid, self.monoid and self.monoid.name
        )
        return f"{show(self.target)} {operator}= {show(self.value)}"


@dataclass(frozen=True, slots=True)
class Fault:
    """A scalar `flag` that is set when a subscript read from `source` falls outside `extent`."""

    flag: str
    source: Expr
    tensor: str
    extent: Affine


@dataclass
class Context:
    """The declarations that blocks refer to. A pass works on a `copy`, and adds to it."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    extents: dict[str, Affine] = field(default_factory=dict)  # of each variable
    faults: tuple[Fault, ...] = ()
    conversions: tuple[str, ...] = ()  # in words, for explain()
    slicings: tuple[Slicing, ...] = ()
    scans: frozenset[str] = frozenset()  # the variables that scans step through
    huge: frozenset[str] = frozenset()  # extents that dwarf the entries: nothing may be allocated by them
    multiples: Mapping[str, int] = field(default_factory=dict)  # what is known to divide an extent
    index_type: str = "int32"
    observes_storage: bool = False  # the program asks what is stored, so no padding may be added
    _supports: dict[int, tuple[Expr, Support]] = field(default_factory=dict, repr=False, compare=False)

    def copy(self) -> Context:
        return replace(self, tensors=dict(self.tensors), extents=dict(self.extents))

    @property
    def sparse(self) -> set[str]:
        return {name for name, tensor in self.tensors.items() if tensor.partial}

    def support(self, value: Expr) -> Support:
        """It is asked for after every step.

        Whether a tensor is partial is settled before anything reads it.
        """
        if id(value) not in self._supports:
            self._supports[id(value)] = value, support(value, self.sparse)
        return self._supports[id(value)][1]

    def is_huge(self, extent: Affine) -> bool:
        return any(name in self.huge for name in extent.names)

    def variable(self, name: str, extent: Affine) -> str:
        variable = fresh(name, self.extents)
        self.extents[variable] = extent
        return variable

    def twins(self, variables: Iterable[str]) -> dict[str, Subscript]:
        """A renaming to new variables with the same names and extents."""
        return {name: Affine.of(self.variable(name, self.extents[name])) for name in variables}

    def whole(self, tensor: str, like: Access | None = None) -> Access:
        """An access to all of `tensor` by new variables, named after the subscripts of `like`."""
        found = self.tensors[tensor]
        names: list[str] = []
        for dimension in range(len(found.shape)):
            plain = like.plain[dimension] if like else None
            names.append(numbered(plain.partition("#")[0] if plain else f"d{dimension}", names))
        return nodes.access_of(tensor, map(self.variable, names, found.shape), found.dtype)

    def temporary(self, name: str, indices: Iterable[str], dtype: str, partial: bool) -> Access:
        """Declare a temporary over `indices`, under `name` or a numbered variant of it."""
        name, indices = numbered(name, self.tensors), tuple(indices)
        self.tensors[name] = Tensor(name, dtype, tuple(self.extents[i] for i in indices), partial=partial)
        return nodes.access_of(name, indices, dtype)

    def update(self, name: str, **changes: object) -> None:
        self.tensors[name] = replace(self.tensors[name], **changes)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Plan:
    context: Context
    blocks: tuple[Block, ...]
