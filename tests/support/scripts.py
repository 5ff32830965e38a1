"""A draft that may hold loops and recurrences, and the terms that may read what it has assigned."""

import math
import random

import numpy as np

from support import operands
from support.control import ControlRun
from support.drafts import Draft, first_valid, random_palette
from support.elementwise import SPECIAL, STEPWISE
from support.expressions import EVERYTHING, LINEAR
from support.formats import random_format
from support.operands import Operand
from support.terms import Terms
from support.tree import (
    Affine,
    Along,
    Apply,
    Coordinate,
    Literal,
    Loop,
    Read,
    Reduce,
    Size,
    Statement,
    apply,
    assignments,
    free_indices,
    is_apply,
    reads,
    spell,
    walk,
)
from support.values import UnspecifiedError, Value

CONTEXTUAL = ["for", "while", "mean", "size", "topk", "reversed", "var", "softmax", "clip", "round"]
NEWER = {
    "division": 2.5,
    "stepwise": 2,
    "special": 2,
    "clipped": 1.2,
    "leaky": 0.8,
    "sized": 1,
    "undefined": 0.5,
}
OF_SLICES = {"moment": 2, "softmax": 1.2, "topk": 1.2}
MIXED = EVERYTHING | {"transcendental": 1.5} | NEWER | OF_SLICES
EXACT = LINEAR | {"masked": 2, "extremum": 1.5, "choice": 1, "function": 1, "reduction": 1.5, "division": 0.7}


class Script(Draft):
    interpreter = ControlRun

    def __init__(self, rng, palette, poisoned=False, awkward=False):
        super().__init__(rng, palette, poisoned, awkward)
        if awkward:
            self.tensor_names = rng.sample(CONTEXTUAL, 4) + self.tensor_names
            self.index_names = [name for name in self.index_names if name not in CONTEXTUAL]
        else:
            self.index_names += ["t", "o", "i2", "j2", "k2", "l2"]
        self.assigned = {}  # the shape of each tensor that terms may read besides the operands
        self.sizes = {}

    def tensor_of_shape(self, shape):
        fitting = [name for name, own in self.assigned.items() if own == shape]
        return self.rng.choice(fitting) if fitting and self.chance(0.55) else super().tensor_of_shape(shape)

    def shape_of(self, indices):
        return tuple(self.extents[index] for index in indices)

    def number(self, value):
        """A read of an integer that is passed for a subscript or a count."""
        raw = self.rng.choice([int, int, np.int64, np.int32])(value)
        name = self.add(Operand(raw, Value(raw if type(raw) is int else np.asarray(raw)), f"number {raw!r}"))
        self.index_arrays.add(name)
        return Read(name)

    def assign(self, indices, body):
        self.statements.append(Statement(Read(self.new_name(), tuple(indices)), body))
        return self.statements[-1].target

    def _loops(self):
        return [statement for statement in self.statements if isinstance(statement, Loop)]

    def _text(self, plain):
        called = {
            node.operation for node in walk(self.statements) if isinstance(node, Apply | Reduce | Along)
        }
        called |= {"size" for node in walk(self.statements) if isinstance(node, Size)}
        if called & {read.name for read in reads(self.statements)}:
            raise UnspecifiedError("a tensor that hides a function")
        if not self._loops():
            return super()._text(plain)
        separator = (
            "\n" if plain else self.rng.choice(["\n", "\n", "\n\n", "  # while x:\n", "\n# a comment\n"])
        )
        return "\n".join(map(spell, self.statements)).replace("\n", separator)

    def _convert_inputs(self, options):
        meanings = super()._convert_inputs(options)
        if "dtype" in options and self._subscripts() & {s.target.name for s in assignments(self.statements)}:
            raise UnspecifiedError("dtype= would cast the values that become subscripts")
        return meanings

    def _has_pattern(self, body, options):
        masks = {read.name for read in reads(body.arguments[1])} if is_apply(body, "where") else set()
        return any(
            self.operands[name].sparse for name in masks & self.operands.keys() - options["formats"].keys()
        )

    def _result_formats(self, options):
        kinds = super()._result_formats(options)
        for name in dict.fromkeys(s.target.name for loop in self._loops() for s in assignments(loop)):
            order = next(len(read.subscripts) for read in reads(self.statements) if read.name == name)
            if 0 < order < 3 and name not in self.operands and not self.scan and self.chance(0.12):
                format = random_format(self.rng, order, for_result=True)
                options["formats"][name], kinds[name] = format.text, format.sparse
        for name in kinds.keys() & self._subscripts():
            del kinds[name], options["formats"][name]  # an index array is dense
        # A recurrence can be sparse only on an operand's pattern.
        for statement in assignments(self.statements):
            if (
                statement.order
                and not self._has_pattern(statement.body, options)
                and statement.target.name in kinds
            ):
                del kinds[statement.target.name], options["formats"][statement.target.name]
        return kinds

    def _sizes(self):
        return super()._sizes() | self.sizes


class ScriptTerms(Terms):
    def division(self, indices, depth):
        operation = self.rng.choice(["//", "%"])
        if self.chance(0.5):
            return apply(operation, *self.pair(indices, depth))
        sides = [
            self.expression(indices, depth),
            Literal(self.rng.choice([2, 2, 3, -2, -1, 1, 0, 0.5, -1.5])),
        ]
        if self.chance(0.2):
            coordinate = apply(
                operation, Coordinate(self.rng.choice(indices)), Literal(self.rng.randint(2, 3))
            )
            return apply(self.rng.choice(["*", "+", "where"]), sides[0], coordinate)
        return apply(operation, *sides[:: self.rng.choice([1, 1, 1, -1])])

    def stepwise(self, indices, depth):
        argument = self.expression(indices, depth)
        if self.chance(0.6):
            argument = apply("*", argument, Literal(self.rng.choice([0.5, 0.25, -1.5])))
        return apply(self.rng.choice(list(STEPWISE)), argument)

    def special(self, indices, depth):
        name, argument = self.rng.choice(list(SPECIAL)), self.expression(indices, depth)
        if name.startswith("log") and self.chance(0.7):
            argument = apply("+", apply("abs", argument), Literal(self.rng.randint(0, 1)))
        return apply(name, argument)

    def _scalar(self, choices):
        number = self.rng.choice(choices)
        if self.chance(0.7):
            return Literal(number)
        return Read(self.draft.add(Operand(number, Value(number), f"Python scalar {number!r}")))

    def clipped(self, indices, depth):
        low = self._scalar([-2, -1, 0, 0, 1, -0.5]) if self.chance(0.8) else self.read(self.some(indices))
        return apply("clip", self.expression(indices, depth), low, self._scalar([-1, 0, 1, 2, 2, 1.5]))

    def leaky(self, indices, depth):
        return apply("leaky_relu", self.expression(indices, depth), self._scalar([0.25, 0.5, 0.2, 2.0, -1.0]))

    def sized(self, indices, depth):
        body = self.expression(indices, depth)
        if self.chance(0.3):
            indices = (self.draft.new_index(),)
            body = Reduce("sum", indices, apply("*", body, self.read(indices)))
        return apply(self.rng.choice("*/+-"), body, Size(self.rng.choice(indices)))

    def undefined(self, indices, depth):
        choice = apply("if", self.expression(indices, depth), self.condition(indices, 0), Literal(math.nan))
        return apply(self.rng.choice(["isnan", "isfinite"]), choice) if self.chance(0.4) else choice

    def _perhaps_masked(self, indices, depth):
        return self.masked(indices, depth) if self.chance(0.45) else self.expression(indices, depth)

    def moment(self, indices, depth):
        bound = [self.draft.new_index() for _ in range(1 if len(indices) > 1 else self.rng.choice([1, 1, 2]))]
        body = self._perhaps_masked([*indices, *bound], depth)
        return Reduce(self.rng.choice(["mean", "var"]), tuple(bound), body)

    def softmax(self, indices, depth):
        body = self._perhaps_masked(indices, depth)
        if self.chance(0.15):
            body = apply("*", self.read(indices), Literal(400))
        return Along("softmax", self.rng.choice(indices), body)

    def topk(self, indices, depth):
        count = self.rng.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 5, 50])
        count = self.draft.number(count) if self.chance(0.3) else Literal(count)
        body = self.contraction(indices, 0) if self.chance(0.25) else self._perhaps_masked(indices, depth)
        summed = tuple(index for index in free_indices(body) if index not in indices)
        return Along("topk", self.rng.choice(indices), Reduce("sum", summed, body) if summed else body, count)

    def shifted(self, name, indices, index, shift):
        return Read(name, tuple(shift_of(own, shift) if own == index else own for own in indices))

    def guard(self, index, shift):
        """A condition under which `index + shift` lies within the index's own extent."""
        at, extent = Coordinate(index), self.draft.extents[index]
        if shift < 0:
            options = [apply(">=", at, Literal(-shift)), apply(">", at, Literal(-shift - 1))]
            options += [
                apply(">=", apply("-", at, Literal(-shift)), Literal(0)),
                apply("<=", Literal(-shift), at),
            ]
            return self.rng.choice(options + [apply("!=", at, Literal(0))] * (shift == -1))
        end = self.rng.choice([Size(index), Size(index), Literal(extent)])
        return apply("<", apply("+", at, Literal(shift)), end)

    def guarded(self, body, guard, indices):
        roll = self.rng.random()
        if roll < 0.2:
            guard = apply(
                "&", *[guard, self.comparison(self.some(indices) or indices, 0)][:: self.rng.choice([1, -1])]
            )
        if roll < 0.6:
            return apply("where", body, guard)
        other = self.read(self.some(indices)) if self.chance(0.6) else Literal(self.rng.choice([0, 1, 2]))
        return apply("if", body, guard, other) if roll < 0.88 else apply("if", other, apply("~", guard), body)

    def partial_index(self, index, extent):
        """A read of an index array that is negative here and there, and the guard against that."""
        read = self.draft.index_read([index], extent + 1)
        data = self.draft.operands[read.name].value.data
        self.draft.operands[read.name] = operands.laid_out(self.rng, data - 1)
        return read, self.rng.choice([apply(">=", read, Literal(0)), apply("!=", read, Literal(-1))])


def shift_of(index, shift):
    return Affine(((1, index),), shift) if shift else index


def script_case(seed, family, plain_call=False, poison=0.0):
    """`family` fills a script, and returns the names of its outputs or None."""
    rng = random.Random(seed)
    poisoned, awkward = rng.random() < poison, not plain_call and rng.random() < 0.12
    palette = [rng.choice(["float32", "float64"])] if poisoned else random_palette(rng)
    needs_sparse, attempts = rng.random() < 0.75, iter(range(1000))

    def build():
        # Some families have no meaning in some types.
        script = Script(rng, palette if next(attempts) < 40 else ["float64"], poisoned, awkward)
        case = script.finish(family(script), plain_call)
        if needs_sparse and not any(operand.sparse for operand in case.operands.values()):
            raise UnspecifiedError("no sparse operand")
        return case

    return first_valid(build)
