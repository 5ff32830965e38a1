"""Where an expression can be present: an and/or formula derived from the laws of its operators."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Generic, TypeVar

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.dtypes import BOOL, Number
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce, Stored, is_zero

Atom = TypeVar("Atom")
Other = TypeVar("Other")


@frozen(slots=True)
class Formula(Generic[Atom]):
    """All of `parts`, or any of them. Nested formulas alternate between the two."""

    is_union: bool
    parts: tuple[Atom | Formula[Atom], ...]

    @property
    def always(self) -> bool:
        return not self.is_union and not self.parts

    @property
    def never(self) -> bool:
        return self.is_union and not self.parts

    @property
    def required(self) -> list[Atom]:
        """The atoms that hold wherever the formula does, as far as its top shows."""
        return [] if self.is_union else [part for part in self.parts if not isinstance(part, Formula)]

    @property
    def implied(self) -> set[Atom]:
        """The atoms that hold wherever the formula does, also those that all branches of a union share."""
        each = [part.implied if isinstance(part, Formula) else {part} for part in self.parts]
        return (set.intersection if self.is_union else set.union)(*each) if each else set()

    def atoms(self) -> Iterator[Atom]:
        for part in self.parts:
            if isinstance(part, Formula):
                yield from part.atoms()
            else:
                yield part

    def map(self, change: Callable[[Atom], Other | Formula[Other]]) -> Formula[Other]:
        parts = [part.map(change) if isinstance(part, Formula) else change(part) for part in self.parts]
        return _combine(self.is_union, parts)

    def keep(self, wanted: Callable[[Atom], bool]) -> Formula[Atom]:
        """A weaker formula, in which the other atoms count as true."""
        return self.map(lambda atom: atom if wanted(atom) else _EMPTY[False])


_EMPTY: dict[bool, Formula[Any]] = {is_union: Formula(is_union, ()) for is_union in (False, True)}


def _combine(is_union: bool, parts: Iterable[Atom | Formula[Atom]]) -> Formula[Atom]:
    flat: list[Atom | Formula[Atom]] = []
    for part in parts:
        if not isinstance(part, Formula):
            flat.append(part)
        elif part.is_union == is_union or len(part.parts) == 1:
            flat += part.parts
        elif not part.parts:
            return part
        else:
            flat.append(part)
    if len(flat) > 1:  # absorption: a or (a and b) is a
        each = dict.fromkeys(flat)
        flat = [p for p in each if not isinstance(p, Formula) or not any(inner in each for inner in p.parts)]
    if len(flat) == 1:
        return flat[0] if isinstance(flat[0], Formula) else Formula(False, (flat[0],))
    return Formula(is_union, tuple(flat)) if flat else _EMPTY[is_union]


def all_of(parts: Iterable[Atom | Formula[Atom]]) -> Formula[Atom]:
    return _combine(False, parts)


def any_of(parts: Iterable[Atom | Formula[Atom]]) -> Formula[Atom]:
    return _combine(True, parts)


# The atoms are `Stored` nodes, and any other bool expression as a test of values.
Support = Formula[Expr]
EVERYWHERE: Support = all_of([])
NOWHERE: Support = any_of([])


def support(node: Expr, sparse: Container[str]) -> Support:
    """Where `node` is present, given the tensors that can have absent entries.

    The indices of a reduction stay free in the result, and mean "for some value".
    """
    match node:
        case Access():
            return Formula(False, (Stored(node),)) if node.tensor in sparse else EVERYWHERE
        case Stored():
            return support(node.access, sparse)
        case Reduce():
            return support(node.body, sparse) if vanishes(node) else EVERYWHERE
        case Apply():
            return _application(node, sparse)
    return EVERYWHERE


def vanishes(node: Reduce) -> bool:
    """Whether a reduction is zero when its body is absent throughout."""
    if node.locates:
        return False
    counts_zeros = not nodes.is_call(node.body, algebra.WHERE)
    keeps_zero = node.monoid.idempotent or node.monoid.zero_annihilates
    return node.monoid.ignores_zero(node.dtype) or (counts_zeros and keeps_zero)


def _application(node: Apply, sparse: Container[str]) -> Support:
    operator, arguments = node.operator, node.arguments
    if operator is algebra.FILLED:
        return EVERYWHERE
    if operator in (algebra.WHERE, algebra.WITHIN):
        return all_of([truth(arguments[1], sparse), support(arguments[0], sparse)])
    if operator is algebra.SELECT:
        chosen, other = (NOWHERE if is_zero(a) else support(a, sparse) for a in arguments[::2])
        taken: Support = all_of([truth(arguments[1], sparse), chosen])
        either: Support = any_of([taken, other])
        return EVERYWHERE if either.never else either
    parts = [support(argument, sparse) for argument in arguments]
    annihilated: Support = all_of(parts[number] for number in operator.annihilators)
    if not annihilated.always:
        return annihilated
    either = any_of(part for part, a in zip(parts, arguments, strict=True) if not isinstance(a, Literal))
    if either.always or either.never:
        return EVERYWHERE
    zeros = [argument.value if isinstance(argument, Literal) else 0 for argument in arguments]
    return either if operator.evaluate(zeros, [a.dtype for a in arguments], node.dtype) == 0 else EVERYWHERE


def truth(condition: Expr, sparse: Container[str]) -> Support:
    """Exactly where a bool expression is true."""
    if isinstance(condition, Stored):
        return support(condition, sparse)
    if isinstance(condition, Literal) and condition.value:
        return EVERYWHERE
    if isinstance(condition, Apply) and condition.operator in (algebra.AND, algebra.OR):
        return _combine(condition.operator is algebra.OR, (truth(a, sparse) for a in condition.arguments))
    if isinstance(condition, Apply) and condition.operator is algebra.WITHIN:
        return all_of(truth(argument, sparse) for argument in reversed(condition.arguments))
    # The condition implies the tests inside it. Repeating those would double with each level of nesting.
    return all_of([structure(support(condition, sparse)), condition])


def structure(formula: Support) -> Support:
    """The part of a formula that formats decide, without its tests of values."""
    return formula.keep(lambda atom: isinstance(atom, Stored))


def pattern(formula: Support) -> Support:
    """The part of a formula that is sparse: what formats decide, thin tests of coordinates, and joins.

    It decides what is stored. What loops will cost is told by `traversable` and `Context.sparing`.
    """
    tests = [part for part in formula.required if not isinstance(part, Stored)]
    together = bounds.confined(*tests)

    def of(part: Expr | Support) -> Expr | Support:
        if isinstance(part, Formula):
            return pattern(part)
        is_sparse = isinstance(part, Stored) or bounds.is_sparse(part)
        return part if is_sparse or any(bounds.band(index, part) for index in together) else EVERYWHERE

    return _combine(formula.is_union, map(of, formula.parts))


def traversable(formula: Support) -> Support:
    """The part of its pattern that loops can follow as it stands. A join may hold for half of all pairs."""
    return pattern(formula).keep(lambda atom: not bounds.is_join(atom))


def stored_accesses(formula: Support) -> list[Access]:
    return list(dict.fromkeys(atom.access for atom in formula.atoms() if isinstance(atom, Stored)))


def as_condition(formula: Support) -> Expr:
    parts = [as_condition(part) if isinstance(part, Formula) else part for part in formula.parts]
    operator = algebra.OR if formula.is_union else algebra.AND
    return nodes.fold(operator, *parts) if parts else Literal(formula.always, BOOL)


def masked(value: Expr, mask: Support) -> Expr:
    return value if mask.always else nodes.where(value, as_condition(mask))


def within(value: Expr, mask: Support) -> Expr:
    """As `masked`, but never the mask of a reduction: the points outside still count, as zeros."""
    return value if mask.always else nodes.apply(algebra.WITHIN, value, as_condition(mask))


def literal_background(node: Expr, sparse: Container[str]) -> tuple[Number, Support] | None:
    """A constant that `node` equals outside a formula, by formats and literals alone: 1 for `exp(A[i,j])`.

    The types of results follow from it, so it must not learn more. `background.py` does that.
    """
    if isinstance(node, Literal):
        return node.value, NOWHERE
    if not (present := support(node, sparse)).always:
        return nodes.literal(0, node.dtype).value, present
    if not isinstance(node, Apply):
        return None
    parts = [part for argument in node.arguments if (part := literal_background(argument, sparse))]
    if len(parts) < len(node.arguments):
        return None
    value = node.operator.evaluate([v for v, _ in parts], [a.dtype for a in node.arguments], node.dtype)
    return None if value is None else (value, any_of(formula for _, formula in parts))
