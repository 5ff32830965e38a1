"""Holds a generated program to the work that it needs, on a shape whose dense form cannot exist."""

import random
from dataclasses import replace

import scipy.sparse as sp

import sparsec
from support.cases import Case
from support.drafts import first_valid
from support.meter import Budget, OverBudget, measure
from support.operands import Operand, converted
from support.reader import parse
from support.recipes import KINDS, Recipe
from support.reference import Program, evaluate
from support.values import Value

# The extent, which every block divides, and the entries of a matrix.
LARGE, SMALL = (102_000, 30_000), (12, 36)
# For each unit of a recipe's work. Spellings that are cheap by construction use up to four fifths of it.
ALLOWANCE = Budget(points=5, bytes=64)
OVER_PLAIN = 3  # the automatic schedule's points, for each of the plain nest's
SCIPY_FORMATS = ("csr", "csc", "coo")


class Costing:
    """Consecutive seeds take each kind of program in turn, and each time round nest 0, 1 or 2 more in it."""

    def __init__(self, seed):
        lap, place = divmod(seed, len(KINDS))
        rng, self.kind, self.nestings = random.Random(seed), list(KINDS)[place], lap % 3
        self.case, self.recipe = first_valid(lambda: self._draw(rng.getrandbits(64)))
        self.bound = Budget(ALLOWANCE.points * self.recipe.work, ALLOWANCE.bytes * self.recipe.work)
        self.operands = {name: _stored(self.recipe, name) for name in self.case.operands}

    def _draw(self, seed):
        case = _case(Recipe(random.Random(seed), *SMALL, self.nestings).compose(self.kind))
        return case, Recipe(random.Random(seed), *LARGE, self.nestings).compose(self.kind)

    def compile(self):
        return sparsec.compile(self.case.text, self.operands, **self.recipe.options)

    def measure(self, budget, **changes):
        return measure(self.case.text, self.operands, budget, **self.recipe.options | changes)

    def check(self):
        self.check_cost()
        self.case.check()

    def check_cost(self):
        # With room to spare, so that a near miss is reported with its cost.
        cost = self.measure(Budget(4 * self.bound.points, 2 * self.bound.bytes))
        if cost.points > self.bound.points or cost.bytes > self.bound.bytes:
            raise OverBudget(f"it visits {cost.points:,} points and holds {cost.bytes:,} bytes")
        # Only points are compared, since a schedule may spend memory to save them.
        try:
            plain = self.measure(replace(self.bound, points=cost.points // OVER_PLAIN), schedule="")
        except OverBudget:
            return
        raise OverBudget(f"it visits {cost.points:,} points, and the plain nest {plain.points:,}")

    @property
    def formats(self):
        given = {name: format.text for name, format in self.recipe.formats.items()}
        return " ".join(f"{name}={text}" for name, text in (given | self.recipe.options["formats"]).items())

    def __str__(self):
        scalars = {name: x for name, x in self.operands.items() if isinstance(x, float)}
        return (
            f"program:  {self.case.text}\n"
            f"formats:  {self.formats}\n"
            f"scalars:  {scalars}\n"
            f"bound:    {self.bound.points:,} points and {self.bound.bytes:,} bytes, at extent {LARGE[0]:,}"
        )


def _stored(recipe, name):
    operand, format = recipe.operands[name], recipe.formats.get(name)
    if format is None:
        return operand
    if format.text in SCIPY_FORMATS:
        return operand.asformat(format.text)
    return sparsec.tensor(operand, format.text)


def _operand(recipe, name):
    raw = recipe.operands[name]
    if not sp.issparse(raw):
        return Operand(raw, Value(raw), type(raw).__name__)
    data, format = raw.toarray(), recipe.formats[name]
    operand = Operand(raw, Value(data, data != 0, data == 0), format.text, sparse=True)
    if format.text in SCIPY_FORMATS:
        return replace(operand, raw=raw.asformat(format.text))
    return replace(converted(operand, format, keeps_zeros=True), tensor_format=format.text)


def _case(recipe):
    text, options = "; ".join(recipe.statements), recipe.options
    operands = {name: _operand(recipe, name) for name in recipe.operands}
    sparse_results = dict.fromkeys(options["formats"], True)
    scan = next(iter(options["sizes"]), None)
    program = Program(parse(text), recipe.extents, options["shapes"], sparse_results, scan)
    values = {name: operand.value for name, operand in operands.items()}
    expected = evaluate(program, values, {name: operand.sparse for name, operand in operands.items()})
    last = program.statements[-1].target.name
    return Case(text, operands, {last: expected[last]}, options, program)
