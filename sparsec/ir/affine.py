"""Affine combinations of index variables and extents, and the names of variables."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass


def label(variable: str) -> str:
    """The user's name for a variable. Variables are `name#number`, so that none is ever captured."""
    return variable.partition("#")[0]


def fresh(name: str, taken: Container[str]) -> str:
    """A variable that reads as `name` does and is not in `taken`."""
    number = 0
    while f"{label(name)}#{number}" in taken:
        number += 1
    return f"{label(name)}#{number}"


def numbered(name: str, taken: Container[str]) -> str:
    """`name`, or else the first of `name2`, `name3`, ... that is not in `taken`."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}{number}"
    return candidate


@dataclass(frozen=True, slots=True)
class Affine:
    terms: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: str | int) -> Affine:
        return Affine(((value, 1),)) if isinstance(value, str) else Affine((), value)

    @staticmethod
    def total(terms: Iterable[tuple[str, int]], constant: int = 0) -> Affine:
        merged: dict[str, int] = {}
        for name, coefficient in terms:
            merged[name] = merged.get(name, 0) + coefficient
        return Affine(tuple(term for term in merged.items() if term[1]), constant)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.terms)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names that loops bind, as opposed to extents."""
        return tuple(name for name, _ in self.terms if "#" in name)

    @property
    def plain(self) -> str | None:
        """The variable, if this is one and nothing more."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant and self.variables:
            return self.terms[0][0]
        return None

    @property
    def value(self) -> int | None:
        return None if self.terms else self.constant

    def coefficient(self, name: str) -> int:
        return dict(self.terms).get(name, 0)

    def __add__(self, other: Affine | int) -> Affine:
        other = Affine.of(other) if isinstance(other, int) else other
        return Affine.total(self.terms + other.terms, self.constant + other.constant)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, factor: int) -> Affine:
        return Affine.total(((name, c * factor) for name, c in self.terms), self.constant * factor)

    def substitute(self, values: Mapping[str, Affine]) -> Affine:
        result = Affine.of(self.constant)
        for name, coefficient in self.terms:
            result += values.get(name, Affine.of(name)) * coefficient
        return result

    def span(self, extents: Mapping[str, Affine]) -> tuple[Affine, Affine]:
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
        parts = [(c, label(name) if abs(c) == 1 else f"{abs(c)}*{label(name)}") for name, c in self.terms]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"
