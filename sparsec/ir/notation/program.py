"""Statements, loops of them, and whole programs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property

from sparsec.errors import Span
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable, in_sequence
from sparsec.ir.algebra import Monoid
from sparsec.ir.notation.nodes import (
    Access,
    Apply,
    Expr,
    Reduce,
    Stored,
    accesses,
    children,
    free_indices,
    has_reduction,
    is_call,
    subscript_value,
    symbols_of,
    walk,
)

_ARITHMETIC = (
    algebra.ADD,
    algebra.SUBTRACT,
    algebra.MULTIPLY,
    algebra.DIVIDE,
    algebra.NEGATIVE,
    algebra.WHERE,
)
Form = tuple[str, Span | None]  # something that the user wrote, by its name in messages


@frozen(slots=True)
class Statement:
    """`target = value`.

    A scatter has the `combiner` of its collisions, and the tensor `previous` that it starts from,
    if any. A scan's state is written slice by slice, and the targets of its step have a sequential
    variable. So has the target of a recurrence, which starts from `previous` or from zeros, and which its
    own value reads. A statement that `is_derived` is the compiler's own, and its target keeps every absence.
    """

    target: Access
    value: Expr
    combiner: Monoid | None = None
    previous: str | None = None
    is_slice: bool = False
    is_derived: bool = False
    is_recurrence: bool = False
    like: str | None = None  # the tensor in whose format the target is, whatever its value
    serves: Form | None = field(default=None, compare=False)  # what it spells out a part of

    @property
    def sequences(self) -> tuple[Variable, ...]:
        """The variables of the sequential loops that the statement belongs to."""
        return in_sequence(free_indices(self.target))

    @property
    def sequence(self) -> Variable | None:
        """The outermost of those."""
        return next(iter(self.sequences), None)

    @property
    def sources(self) -> set[str]:
        """The tensors that its result depends on."""
        read = {access.tensor for access in accesses(*children(self.target), self.value)}
        return read | {self.previous} if self.previous else read


@frozen(slots=True)
class WhileLoop:
    """Its statements lie among the others.

    Each tensor that a pass hands on is a pair in `carried`. The first of the two is assigned in front of the
    loop, and takes the value of the second at the end of each pass. The `condition` is one of those.
    """

    condition: str
    carried: tuple[tuple[str, str], ...]
    tensors: tuple[str, ...]  # all that are assigned inside it
    exits: tuple[str, ...]  # those that take the carried values after it
    span: Span | None = field(default=None, compare=False)


@frozen
class Program:
    """Statements in which each tensor has one value: a reassigned name gets a tensor for each."""

    statements: tuple[Statement, ...]
    inputs: dict[str, str]  # operand name -> tensor
    assigned: dict[str, str]  # assigned name -> the tensor that holds its last value
    names: dict[str, str]  # tensor -> the user's name
    orders: dict[str, int]
    result: str = ""  # the name that is returned by default
    loops: tuple[WhileLoop, ...] = ()  # each after those that enclose it
    warnings: tuple[str, ...] = ()

    @cached_property
    def index_tensors(self) -> set[str]:
        """The tensors that subscripts are read from."""
        every = (access for s in self.statements for access in accesses(s.target, s.value))
        subscripts = [subscript for access in every for subscript in access.subscripts]
        shifts = {symbol for subscript in subscripts for symbol in symbols_of(subscript)}
        return shifts | {source.tensor for source in accesses(*map(subscript_value, subscripts))}

    @property
    def counts(self) -> set[str]:
        """The scalars that say how many points a topk keeps."""
        ranked = (s.value for s in self.statements if is_call(s.value, algebra.TOPK))
        return {access.tensor for value in ranked for access in accesses(children(value)[1])}

    def instead_of_passing(self, name: str) -> str:
        """Advice on an operand that may have become one by mistake."""
        if any(self.names[current] == name for loop in self.loops for current, _ in loop.carried):
            return f", or assign {name} before the loop"
        if any(s.previous == self.inputs[name] and s.combiner is algebra.SUM for s in self.statements):
            return ", or write = to start from zeros, since a scatter adds anyway"
        return ""

    def most_steps(self, sizes: Mapping[Variable, int], densities: Mapping[str, float]) -> float:
        """A rough bound on the points that it visits, given the share of each tensor that is stored."""

        def share(node: Expr) -> float:
            if isinstance(node, Access | Stored):
                access = node.access if isinstance(node, Stored) else node
                return densities.get(access.tensor, 1) if access.is_plain else 1
            if isinstance(node, Apply):
                return min(
                    (share(node.arguments[number]) for number in node.operator.annihilators), default=1
                )
            return share(node.body) if isinstance(node, Reduce) else 1

        def steps(node: Expr, indices: set[Variable]) -> float:
            indices = indices.union(node.indices if isinstance(node, Reduce) else ())
            own = math.prod(float(sizes[index]) for index in indices) * share(node)
            inner = (steps(child, indices) for child in children(node) if has_reduction(child))
            return max([own, *inner])

        each = (steps(statement.value, set(free_indices(statement.target))) for statement in self.statements)
        return math.inf if self.loops else sum(each)

    def sequential_forms(self) -> Iterator[Form]:
        """Those that only one thread, with all the data at hand, can carry out. Each has its name."""
        yield from (("a while loop", loop.span) for loop in self.loops)
        for statement in self.statements:
            if statement.is_recurrence:
                yield "a recurrence", statement.target.span
            if isinstance(value := statement.value, Apply) and value.operator is algebra.TOPK:
                yield "topk", value.span

    def compound_forms(self) -> dict[str, Form]:
        """For each temporary of a softmax or a `:=`, that form."""
        return {s.target.tensor: s.serves for s in self.statements if s.serves}

    @cached_property
    def thresholds(self) -> dict[str, set[str]]:
        """For each scalar, the tensors that it meets in a function whose zeros its sign may decide."""
        found: dict[str, set[str]] = {}
        for node in walk(*(statement.value for statement in self.statements)):
            is_wide = len(free_indices(node)) > 1 or not has_reduction(node)
            if isinstance(node, Apply) and node.operator not in _ARITHMETIC and is_wide:
                read = accesses(node)
                for scalar in (access for access in read if not access.subscripts):
                    found.setdefault(scalar.tensor, set()).update(a.tensor for a in read if a.subscripts)
        return found
