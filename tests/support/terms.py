"""Draws random expressions. Each one uses exactly the indices that it is given."""

import math

from support import operands
from support.elementwise import DTYPES, TRANSCENDENTAL
from support.tree import COMPARISONS, Affine, Coordinate, Literal, Read, Reduce, Stored, apply

EXACT_FUNCTIONS = ["neg", "abs", "abs", "relu", "relu", "sign", "conj", "real", "imag", "isnan"]
LITERALS = [2, 2, 3, 1, 0, -1, -2, 100, 0.5, 2.0, -1.5, 0.0, 0.1]
REDUCTIONS = ["sum", "sum", "max", "max", "min", "min", "prod", "any", "all", "argmax", "argmin"]


class Terms:
    """`weights` says how often each of the methods below makes a node; `subscripts`, how often a
    read is other than plain."""

    def __init__(self, draft, weights, subscripts=0.0):
        self.draft, self.rng, self.chance = draft, draft.rng, draft.chance
        self.weights, self.subscripts = weights, subscripts
        self.bound = []

    def expression(self, indices, depth):
        if len(indices) > 4 or (len(indices) == 4 and self.chance(0.8)):
            left, right = self.rng.sample(indices, len(indices)), len(indices) // 2
            sides = left[: right + 1], left[right:] if len(indices) == 4 else left[right + 1 :]
            return apply("*", *(self.expression(side, depth - 1) for side in sides))
        if depth <= 0 or not indices:
            return self.read(indices)
        (form,) = self.rng.choices(list(self.weights), list(self.weights.values()))
        return getattr(self, form)(indices, depth - 1)

    def some(self, indices):
        """All of the indices, or a few, so that the other side is broadcast."""
        if self.chance(0.5) or not indices:
            return list(indices)
        kept = self.rng.sample(indices, self.rng.randint(0 if self.chance(0.2) else 1, len(indices)))
        return [index for index in indices if index in kept]

    def pair(self, indices, depth):
        left = self.some(indices)
        extra = self.some(indices)
        right = [index for index in indices if index not in left or index in extra]
        return [self.expression(side, self.rng.randint(0, max(depth, 0))) for side in (left, right)]

    def read(self, indices, depth=0):
        subscripts = list(indices)
        if self.chance(0.3):
            self.rng.shuffle(subscripts)
        dimensions = [(index, self.draft.extents[index]) for index in subscripts]
        while dimensions and self.chance(self.subscripts):
            self.rng.choice([self._diagonal, self._constant, self._affine, self._affine, self._gather])(
                dimensions
            )
        name = self.draft.tensor_of_shape(tuple(extent for _, extent in dimensions))
        return Read(name, tuple(subscript for subscript, _ in dimensions))

    def _insert(self, dimensions, dimension):
        if len(dimensions) < 4:
            dimensions.insert(self.rng.randint(0, len(dimensions)), dimension)

    def _plain(self, dimensions):
        return [
            n for n, (subscript, extent) in enumerate(dimensions) if isinstance(subscript, str) and extent
        ]

    def _diagonal(self, dimensions):
        self._insert(dimensions, self.rng.choice(dimensions))

    def _constant(self, dimensions):
        extent = self.rng.randint(1, 5)
        self._insert(dimensions, (Affine((), self.rng.randrange(-extent, extent)), extent))

    def _replace(self, dimensions, make):
        """Replace one or two plain dimensions by what `make` builds from their indices."""
        plain = self._plain(dimensions)
        chosen = sorted(self.rng.sample(plain, min(len(plain), self.rng.choice([1, 1, 2]))))
        indices = list(dict.fromkeys(dimensions[n][0] for n in chosen))
        if chosen:
            dimensions[chosen[0]] = make(indices)
            if len(indices) == 2 and self.chance(0.8):
                del dimensions[chosen[1]]

    def _affine(self, dimensions):
        self._replace(dimensions, self.affine)

    def _gather(self, dimensions):
        self._replace(dimensions, self.indirect)

    def affine(self, indices):
        """A subscript and the extent that it just fits, so that the bounds give its indices' extents."""
        terms = [(self.rng.choice([1, 1, 1, 2, 2, 3, -1]), index) for index in indices]
        spans = [c * max(self.draft.extents[index] - 1, 0) for c, index in terms]
        offset = -sum(span for span in spans if span < 0)
        if all(c > 0 for c, _ in terms):
            offset = self.rng.randint(1 if terms == [(1, indices[0])] else 0, 2)
        elif offset == 0:
            terms, offset = [(abs(c), index) for c, index in terms], 1
        spare = self.rng.randrange(min(abs(c) for c, _ in terms))
        return Affine(tuple(terms), offset), offset + sum(span for span in spans if span > 0) + 1 + spare

    def indirect(self, indices):
        extent = self.rng.randint(1, 7)
        if self.chance(0.1):
            middle = self.rng.randint(1, 5)
            outer = self.draft.add(operands.index_operand(self.rng, (middle,), extent))
            self.draft.index_arrays.add(outer)
            return Read(outer, (self.draft.index_read(indices, middle),)), extent
        return self.draft.index_read(indices, extent), extent

    def product(self, indices, depth):
        return apply("*", *self.pair(indices, depth))

    def addition(self, indices, depth):
        return apply(self.rng.choice("++-"), *self.pair(indices, depth))

    def quotient(self, indices, depth):
        denominator = self.expression(self.some(indices), 0)
        if self.chance(0.6):
            denominator = apply("+", apply("abs", denominator), Literal(1))
        return apply("/", self.expression(indices, depth), denominator)

    def scaled(self, indices, depth):
        scalar = Literal(self.rng.choice(LITERALS))
        if self.chance(0.25):
            scalar = Read(self.draft.add(operands.weak_scalar(self.rng)))
        sides = [self.expression(indices, depth), scalar]
        self.rng.shuffle(sides)
        return apply(self.rng.choice(["*", "*", "*", "*", "+", "-", "/"]), *sides)

    def negation(self, indices, depth):
        return apply("neg", self.expression(indices, depth))

    def power(self, indices, depth):
        base, roll = self.expression(indices, depth), self.rng.random()
        if roll < 0.15:
            return apply("**", base, apply("abs", self.read(self.some(indices))))
        if roll < 0.25:
            return apply("**", Literal(self.rng.choice([2, 0.5])), base)
        exponent = self.rng.choice([2, 2, 2, 3, 1, 0, 2.0, 0.5, -1.0])
        return apply("**", apply("abs", base) if exponent == 0.5 else base, Literal(exponent))

    def function(self, indices, depth):
        return apply(self.rng.choice(EXACT_FUNCTIONS), self.expression(indices, depth))

    def transcendental(self, indices, depth):
        name, argument = self.rng.choice(list(TRANSCENDENTAL)), self.expression(indices, depth)
        if name in ("sqrt", "log", "log1p") and self.chance(0.7):
            argument = apply("abs", argument)
        if name == "log" and self.chance(0.6):
            argument = apply("+", argument, Literal(1))
        return apply(name, argument)

    def cast(self, indices, depth):
        return apply(self.rng.choice(DTYPES), self.expression(indices, depth))

    def _with_literal_or_tensor(self, indices, depth):
        if self.chance(0.5):
            return self.pair(indices, depth)
        sides = [self.expression(indices, depth), Literal(self.rng.choice([0, 0, 1, 2, -1, 0.5, math.inf]))]
        return sides[:: self.rng.choice([1, 1, -1])]

    def extremum(self, indices, depth):
        return apply(self.rng.choice(["maximum", "minimum"]), *self._with_literal_or_tensor(indices, depth))

    def comparison(self, indices, depth):
        return apply(self.rng.choice(COMPARISONS), *self._with_literal_or_tensor(indices, depth))

    def logic(self, indices, depth):
        bitwise = not any(name.startswith(("float", "complex")) for name in self.draft.palette)
        make = self.expression if bitwise else self.comparison
        if self.chance(0.3):
            return apply("~", make(indices, depth - 1))
        return apply(self.rng.choice("&|"), make(indices, depth - 1), make(self.some(indices), 0))

    def condition(self, indices, depth):
        roll = self.rng.random()
        if not indices or roll < 0.3:
            return self.read(indices)
        if roll < 0.55:
            return Stored(self.read(indices))
        if roll < 0.75:
            first, *others = self.rng.sample(indices, len(indices))
            other = Coordinate(others[0]) if others else Literal(self.rng.randint(0, 3))
            if others and self.chance(0.3):
                other = apply(self.rng.choice("+-"), other, Literal(1))
            return apply(self.rng.choice(COMPARISONS), Coordinate(first), other)
        return self.rng.choice([self.comparison, self.comparison, self.logic])(indices, min(depth, 1))

    def masked(self, indices, depth):
        body = self.expression(indices, depth)
        if isinstance(body, Read) and body.subscripts and self.chance(0.3):
            return apply("where", body, Stored(body))
        if self.chance(0.25):
            # The mask alone brings in some indices, as in sampling a dense product.
            mask = self.read(indices)
            mask = self.rng.choice([mask, Stored(mask)]) if indices else mask
            return apply("where", self.expression(self.some(indices), depth), mask)
        return apply("where", body, self.condition(self.some(indices), depth))

    def choice(self, indices, depth):
        yes, no = self._with_literal_or_tensor(indices, depth)
        return apply("if", yes, self.condition(self.some(indices), 0), no)

    def coordinate(self, indices, depth):
        value = Coordinate(self.rng.choice(indices))
        return apply(self.rng.choice("**+-"), self.expression(indices, depth), value)

    def pattern(self, indices, depth):
        return apply(self.rng.choice("**+"), self.expression(indices, depth), Stored(self.read(indices)))

    def reduction(self, indices, depth):
        operation = self.rng.choice(REDUCTIONS)
        count = 1 if operation.startswith("arg") or len(indices) > 1 else self.rng.choice([1, 1, 2])
        # Sibling reductions may share a name, unless affine reads make its extent depend on the scope.
        reusable = [] if self.subscripts else list(self.bound)
        bound = [
            reusable.pop() if reusable and self.chance(0.4) else self.draft.new_index() for _ in range(count)
        ]
        self.bound = [index for index in self.bound if index not in bound]
        inner = [*indices, *bound]
        body = self.masked(inner, depth) if self.chance(0.35) else self.expression(inner, depth)
        self.bound += bound
        return Reduce(operation, tuple(bound), body)

    def contraction(self, indices, depth):
        """Terms with implicit sums. Some break the scope rules, and the reference turns those away."""
        summed = [self.draft.new_index() for _ in range(self.rng.choice([0, 1, 1, 1, 2]))]
        body = None
        for number in range(self.rng.choice([1, 1, 1, 2, 2, 3])):
            own = [*indices, *summed] if number == 0 else self.some([*indices, *summed])
            term = self.product(own, depth) if summed and self.chance(0.7) else self.expression(own, depth)
            body = term if body is None else apply(self.rng.choice("++-"), body, term)
        return body
