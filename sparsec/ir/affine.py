"""Index variables, and affine combinations of them and of extents."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import Any

from sparsec.frozen import frozen


@frozen(eq=False)
class Variable:
    """An index. Two are the same only if they are one object, so moving an expression captures none.

    The values of a sequential one are visited in order, each after all that the one before computes.
    """

    name: str
    is_sequential: bool = False
    is_reversed: bool = False
    depth: int = 0  # of its loop in a recurrence, from 1
    origin: Variable | None = None  # whose extent it has

    def __repr__(self) -> str:
        return self.name

    @property
    def is_recurrent(self) -> bool:
        """Whether it orders a recurrence, and not the steps of a scan."""
        return self.depth > 0

    def twin(self) -> Variable:
        """Another index with this name and extent, whose values come in any order."""
        return Variable(self.name, origin=self)


def in_sequence(variables: Iterable[Variable]) -> tuple[Variable, ...]:
    """The sequential ones, outermost first."""
    return tuple(sorted((v for v in variables if v.is_sequential), key=lambda variable: variable.depth))


Term = Variable | str  # a string is the symbol of an extent or of a shift, known once the kernel is called


def numbered(name: str, taken: Container[str]) -> str:
    """`name`, or else the first of `name2`, `name3`, ... that is not in `taken`."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}{number}"
    return candidate


@frozen
class Affine:
    """A constant plus multiples of terms, such as `2*i + n_j - 1`."""

    terms: tuple[tuple[Term, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: Term | int) -> Affine:
        return Affine((), value) if isinstance(value, int) else Affine(((value, 1),))

    @staticmethod
    def total(terms: Iterable[tuple[Term, int]], constant: int = 0) -> Affine:
        merged: dict[Term, int] = {}
        for name, coefficient in terms:
            merged[name] = merged.get(name, 0) + coefficient
        return Affine(tuple(term for term in merged.items() if term[1]), constant)

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(term for term, _ in self.terms if isinstance(term, str))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(term for term, _ in self.terms if isinstance(term, Variable))

    @cached_property
    def plain(self) -> Variable | None:
        """The variable, if this is one and nothing more."""
        match self.terms, self.constant:
            case ((Variable() as variable, 1),), 0:
                return variable
        return None

    @property
    def value(self) -> int | None:
        return None if self.terms else self.constant

    def coefficient(self, name: Term) -> int:
        return dict(self.terms).get(name, 0)

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        return Affine.total(self.terms + other.terms, self.constant + other.constant)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, factor: int) -> Affine:
        return Affine(tuple((name, c * factor) for name, c in self.terms if factor), self.constant * factor)

    def substitute(self, values: Mapping[Any, Affine]) -> Affine:
        result = Affine.of(self.constant)
        for name, coefficient in self.terms:
            result += values.get(name, Affine.of(name)) * coefficient
        return result

    def span(self, extents: Mapping[Any, Affine]) -> tuple[Affine, Affine]:
        """The least and greatest values as the names in `extents` run through theirs."""
        low = high = Affine.of(self.constant)
        for name, coefficient in self.terms:
            if name not in extents:
                term = Affine.of(name) * coefficient
                low, high = low + term, high + term
            elif coefficient > 0:
                high += (extents[name] - 1) * coefficient
            else:
                low += (extents[name] - 1) * coefficient
        return low, high

    def __str__(self) -> str:
        parts = [(c, str(name) if abs(c) == 1 else f"{abs(c)}*{name}") for name, c in self.terms]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"
