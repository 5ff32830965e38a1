"""The notation IR: expressions over tensors, subscripted by coordinate. It holds no loops."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property, reduce
from itertools import chain

from sparsec.errors import Span
from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.algebra import Monoid, Operator
from sparsec.ir.dtypes import BOOL, INT64, UNTYPED, DType, Number


@frozen(slots=True)
class Literal:
    value: Number
    dtype: DType


@frozen(slots=True)
class Coordinate:
    """Indices or extents, used as a value."""

    value: Affine
    dtype: DType = INT64


@frozen(slots=True)
class Size:
    """The extent of an index, which this does not use. Typing makes a `Coordinate` of it."""

    index: Variable
    dtype: DType = UNTYPED


Known = typing.Literal["", "checked", "distinct", "in range", "permutation"]


@frozen(slots=True)
class Gather:
    """A subscript that is read from data. It has to lie in `[0, extent)`.

    It may be `known` that another read of it is "checked" for that, and also for being "distinct" at all
    points; or, of the compiler's own index arrays, that they do, or even that they hold each number once.
    """

    index: Expr
    extent: Affine = field(default_factory=Affine)
    known: Known = ""


Subscript = Affine | Gather


@frozen
class Access:
    tensor: str
    subscripts: tuple[Subscript, ...]
    dtype: DType = UNTYPED
    span: Span | None = field(default=None, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash(self._spelling)

    @cached_property
    def _spelling(self) -> tuple[object, ...]:
        """In built-in types, which hash without a call for each part. Accesses are the keys of much."""
        return self.tensor, *((s.terms, s.constant) if isinstance(s, Affine) else s for s in self.subscripts)

    @cached_property
    def gathers(self) -> tuple[Expr, ...]:
        """What its subscripts read from data."""
        return tuple(s.index for s in self.subscripts if isinstance(s, Gather))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return variables_of(*self.subscripts)

    @cached_property
    def plain(self) -> tuple[Variable | None, ...]:
        """For each subscript, its variable if it is a variable and nothing more."""
        return tuple(s.plain if isinstance(s, Affine) else None for s in self.subscripts)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the subscripts are distinct variables."""
        return len(set(self.plain) - {None}) == len(self.subscripts)

    @property
    def checked(self) -> Access:
        """For a repetition of what is read or written elsewhere, where its subscripts are checked."""
        marked = (
            replace(s, known=s.known or "checked") if isinstance(s, Gather) else s for s in self.subscripts
        )
        return replace(self, subscripts=tuple(marked))

    def at_row(self, subscript: Subscript) -> Access:
        """With another first subscript."""
        return replace(self, subscripts=(subscript, *self.subscripts[1:]))

    def shared_with(self, other: Access) -> set[Variable]:
        """The variables that are the whole subscript of one dimension in both."""
        return {ours for ours, theirs in zip(self.plain, other.plain, strict=True) if ours and ours is theirs}


@frozen(slots=True)
class Stored:
    access: Access
    dtype: DType = BOOL


@frozen
class Apply:
    operator: Operator
    arguments: tuple[Expr, ...]
    dtype: DType = UNTYPED
    span: Span | None = field(default=None, compare=False, repr=False)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return free_indices(*self.arguments)


@frozen(slots=True)
class Reduce:
    monoid: Monoid
    indices: tuple[Variable, ...]
    body: Expr
    dtype: DType = UNTYPED
    implicit: bool = False  # an implicit sum keeps its body's type
    locates: bool = False  # the result is where the extremum lies: argmax or argmin
    span: Span | None = field(default=None, compare=False, repr=False)


Expr = Literal | Coordinate | Size | Access | Stored | Apply | Reduce


def children(node: Expr) -> tuple[Expr, ...]:
    match node:
        case Apply():
            return node.arguments
        case Reduce():
            return (node.body,)
        case Stored():
            return (node.access,)
        case Access():
            return node.gathers
    return ()


def map_children(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    match node:
        case Apply():
            return Apply(node.operator, tuple(map(change, node.arguments)), node.dtype, node.span)
        case Reduce():
            return replace(node, body=change(node.body))
        case Stored():
            access = change(node.access)
            assert isinstance(access, Access)
            return Stored(access)
        case Access() if node.gathers:
            subscripts = (
                replace(s, index=change(s.index)) if isinstance(s, Gather) else s for s in node.subscripts
            )
            return Access(node.tensor, tuple(subscripts), node.dtype, node.span)
    return node


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node, parents first and from left to right."""
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        yield node
        stack += children(node)[::-1]


def accesses(*roots: Expr) -> list[Access]:
    return [node for node in walk(*roots) if isinstance(node, Access)]


def map_accesses(node: Expr, change: Callable[[Access], Access]) -> Expr:
    node = map_children(node, lambda child: map_accesses(child, change))
    return change(node) if isinstance(node, Access) else node


def checked(node: Expr) -> Expr:
    """For a repetition of `node`, whose subscripts are checked where it first stands."""
    return map_accesses(node, lambda access: access.checked)


def replaced(node: Expr, old: Expr, new: Expr) -> Expr:
    return new if node == old else map_children(node, lambda child: replaced(child, old, new))


def variables_of(*subscripts: Subscript) -> tuple[Variable, ...]:
    each = [s.variables if isinstance(s, Affine) else free_indices(s.index) for s in subscripts]
    return each[0] if len(each) == 1 else tuple(dict.fromkeys(chain.from_iterable(each)))


def symbols_of(subscript: Subscript) -> tuple[str, ...]:
    affine = subscript if isinstance(subscript, Affine) else as_affine(subscript.index)
    return affine.symbols if affine else ()


def has_reduction(node: Expr) -> bool:
    return any(isinstance(part, Reduce) for part in walk(node))


def is_stepped(subscript: Subscript) -> bool:
    """Whether it moves with a sequential loop."""
    return any(variable.is_sequential for variable in variables_of(subscript))


def free_indices(*roots: Expr) -> tuple[Variable, ...]:
    """The variables that no reduction binds, as they first appear."""
    found: list[Variable] = []
    for node in roots:
        match node:
            case Access() | Apply():
                if len(roots) == 1:
                    return node.variables
                found += node.variables
            case Stored():
                found += node.access.variables
            case Coordinate():
                found += node.value.variables
            case Reduce():
                found += (name for name in free_indices(node.body) if name not in node.indices)
    return tuple(dict.fromkeys(found))


def substitute(node: Expr, values: Mapping[Variable, Subscript]) -> Expr:
    """Replace variables. One that a reduction binds may only be given another name."""
    if isinstance(node, Access):
        return substitute_access(node, values)
    if isinstance(node, Coordinate):
        return _substitute_coordinate(node.value, values)
    node = map_children(node, lambda child: substitute(child, values))
    if isinstance(node, Reduce):
        renamed = (variables_of(values[name])[0] if name in values else name for name in node.indices)
        return replace(node, indices=tuple(renamed))
    return node


def _substitute_coordinate(value: Affine, values: Mapping[Variable, Subscript]) -> Expr:
    picked = next((v for v in value.variables if isinstance(values.get(v), Gather)), None)
    if picked is None or value.plain:
        return subscript_value(_substitute_subscript(value, values))
    scale = value.coefficient(picked)
    term = apply(algebra.MULTIPLY, literal(scale, INT64), cast(subscript_value(values[picked]), INT64))
    return apply(algebra.ADD, _substitute_coordinate(value - Affine.of(picked) * scale, values), term)


def substitute_access(access: Access, values: Mapping[Variable, Subscript]) -> Access:
    subscripts = tuple(_substitute_subscript(subscript, values) for subscript in access.subscripts)
    return Access(access.tensor, subscripts, access.dtype, access.span)


def _substitute_subscript(subscript: Subscript, values: Mapping[Variable, Subscript]) -> Subscript:
    if isinstance(subscript, Gather):
        return replace(subscript, index=substitute(subscript.index, values))
    if subscript.plain is not None and subscript.plain in values:
        return values[subscript.plain]
    affine = {v: value for v in subscript.variables if isinstance(value := values.get(v), Affine)}
    assert len(affine) == sum(v in values for v in subscript.variables), "a gather inside an affine term"
    return subscript.substitute(affine)


def takes_gather(node: Expr, variable: Variable) -> bool:
    """Whether `variable` could be replaced by a gather: it appears only as a whole subscript."""
    for part in walk(node):
        if isinstance(part, Coordinate) and variable in part.value.variables:
            return False
        affine = (s for s in part.subscripts if isinstance(s, Affine)) if isinstance(part, Access) else ()
        if any(variable in subscript.variables and subscript.plain is None for subscript in affine):
            return False
    return True


def subscript_value(subscript: Subscript) -> Expr:
    return Coordinate(subscript) if isinstance(subscript, Affine) else subscript.index


def as_affine(node: Expr) -> Affine | None:
    if isinstance(node, Coordinate):
        return node.value
    if isinstance(node, Literal):
        return Affine.of(node.value) if isinstance(node.value, int) else None
    if not isinstance(node, Apply):
        return None
    match node.operator, [as_affine(argument) for argument in node.arguments]:
        case algebra.NEGATIVE, [Affine() as a]:
            return a * -1
        case algebra.ADD, [Affine() as a, Affine() as b]:
            return a + b
        case algebra.SUBTRACT, [Affine() as a, Affine() as b]:
            return a - b
        case algebra.MULTIPLY, [Affine() as a, Affine() as b] if not (a.terms and b.terms):
            return a * b.constant if a.terms else b * a.constant
    return None


def renaming(old: Iterable[Variable], new: Iterable[Variable]) -> dict[Variable, Subscript]:
    return {a: Affine.of(b) for a, b in zip(old, new, strict=True)}


def access_of(tensor: str, indices: Iterable[Variable], dtype: DType = UNTYPED) -> Access:
    return Access(tensor, tuple(map(Affine.of, indices)), dtype)


def literal(value: Number, dtype: DType) -> Literal:
    return Literal(dtypes.convert(value, dtype), dtype)


def identity(monoid: Monoid, dtype: DType) -> Literal:
    return literal(monoid.identity(dtype), dtype)


def apply(operator: Operator, *arguments: Expr) -> Apply:
    """An operator on arguments that already have its types."""
    return Apply(operator, arguments, BOOL if operator in algebra.COMPARISONS else arguments[0].dtype)


def fold(operator: Operator, *arguments: Expr) -> Expr:
    """A binary operator on one or more arguments, from the left."""
    return reduce(lambda a, b: apply(operator, a, b), arguments)


def is_call(node: Expr, *operators: Operator) -> bool:
    return isinstance(node, Apply) and node.operator in operators


def is_costly(node: Expr) -> bool:
    """Whether the operation at its top takes tens of instructions."""
    if is_call(node, algebra.POWER):
        exponent = children(node)[1]
        is_cheap = isinstance(exponent, Literal) and exponent.value in algebra.CHEAP_EXPONENTS
        return node.dtype.is_float and not is_cheap
    return isinstance(node, Apply) and node.operator.is_costly


def is_zero(node: Expr) -> bool:
    return isinstance(node, Literal) and node.value == 0


def cast(node: Expr, dtype: DType) -> Expr:
    if node.dtype == dtype:
        return node
    if isinstance(node, Literal):
        return literal(node.value, dtype)
    return Apply(algebra.CAST, (node,), dtype)


def ordinal(key: Expr) -> Expr:
    """An int64 that compares as the real `key` does, unless that is NaN."""
    if key.dtype.is_float:
        return Apply(algebra.ORDINAL, (key,), INT64)
    signed = cast(key, INT64)
    return apply(algebra.ADD, signed, identity(algebra.MAX, INT64)) if key.dtype is dtypes.UINT64 else signed


def conjoin(conditions: Iterable[Expr]) -> Expr | None:
    parts = list(dict.fromkeys(conditions))
    return fold(algebra.AND, *parts) if parts else None


def conjuncts(condition: Expr) -> list[Expr]:
    """A product of bools is their conjunction too."""
    if condition.dtype is BOOL and is_call(condition, algebra.AND, algebra.MULTIPLY):
        return [part for argument in children(condition) for part in conjuncts(argument)]
    return [condition]


def where(value: Expr, *conditions: Expr) -> Expr:
    """`value` under all the conditions, with one `where` at its top."""
    body, inner = split_where(value)
    condition = conjoin([*inner, *(part for c in conditions for part in conjuncts(c))])
    return body if condition is None else apply(algebra.WHERE, body, condition)


def split_where(value: Expr) -> tuple[Expr, list[Expr]]:
    if isinstance(value, Apply) and value.operator is algebra.WHERE:
        return value.arguments[0], conjuncts(value.arguments[1])
    return value, []
