"""Collects the indices, operands and statements of a generated program, and turns them into a case."""

import math
from dataclasses import replace

import numpy as np

from support import operands
from support.cases import Case
from support.elementwise import DTYPES
from support.formats import random_format
from support.reference import Program, evaluate
from support.tree import Affine, Read, Reduce, assignments, free_indices, reads, spell, walk
from support.values import UnspecifiedError

EXTENTS = [0] + [1] * 3 + [2, 3, 4, 5, 6, 7] * 5 + [8, 9, 12] * 2 + [17, 33]
LARGEST_DOMAIN = 60_000

PLAIN_INDICES = list("ijklmnpqrs")
PLAIN_TENSORS = [*"ABCDEFGHKLMNPQRSUVWXYZabcdefghuvwxyz"]
# C's keywords and library names, the names that a code generator would pick, and sparsec's options.
AWKWARD_INDICES = ["for", "I", "i", "i_outer", "i_inner", "while", "p", "pos", "j1", "_", "end", "t0", "do"]
AWKWARD_TENSORS = [
    "int", "double", "main", "A", "A_vals", "A_pos", "A_crd", "A_data", "A_rf", "A_init", "A_sum1", "a",
    "NULL", "errno", "y0", "y1", "size_t", "int64_t", "restrict", "static", "lambda", "None", "NAN",
    "__x", "_Bool", "out", "dtype", "threads", "schedule", "formats", "self", "program", "operands",
    "kernel", "status", "free", "memset", "expf", "linux", "whereas", "iffy", "e1", "info", "x" * 70,
]  # fmt: skip


def random_palette(rng):
    """The dtypes that one case draws its operands from."""
    roll = rng.random()
    if roll < 0.3:
        return ["float64"]
    if roll < 0.42:
        return ["float32"]
    return rng.sample(DTYPES, 1 if roll < 0.62 else rng.choice([2, 3]))


def first_valid(build):
    """Draw until the reference accepts a case."""
    for _ in range(500):
        try:
            return build()
        except UnspecifiedError:
            continue
    raise RuntimeError("the generator found no valid case")


class Draft:
    interpreter = None  # the reference's own

    def __init__(self, rng, palette, poisoned=False, awkward=False):
        self.rng, self.palette, self.poisoned = rng, palette, poisoned
        self.extreme = rng.random() < 0.2
        self.index_names = list(AWKWARD_INDICES if awkward else PLAIN_INDICES)
        self.tensor_names = list(AWKWARD_TENSORS if awkward else PLAIN_TENSORS)
        if awkward:
            rng.shuffle(self.index_names)
            rng.shuffle(self.tensor_names)
        # Equal extents let one operand be read in several ways; unequal ones expose swapped indices.
        self.common_extent = rng.choice(EXTENTS) if rng.random() < 0.25 else None
        self.extents, self.operands, self.shapes = {}, {}, {}
        self.index_arrays = set()
        self.statements = []
        self.scan = None

    def chance(self, probability):
        return self.rng.random() < probability

    def new_index(self, extent=None):
        if not self.index_names:
            raise UnspecifiedError("too many indices")
        if extent is None:
            extent = self.rng.choice(EXTENTS) if self.common_extent is None else self.common_extent
        name = self.index_names.pop(0)
        self.extents[name] = extent
        return name

    def new_name(self):
        if not self.tensor_names:
            raise UnspecifiedError("too many tensors")
        return self.tensor_names.pop(0)

    def add(self, operand):
        name = self.new_name()
        self.operands[name] = operand
        return name

    def make_operand(self, shape, sparse=None):
        if math.prod(shape) > LARGEST_DOMAIN:
            raise UnspecifiedError("too large to evaluate densely")
        if sparse is None:
            sparse = self.chance({0: 0, 1: 0.2}.get(len(shape), 0.55 if self.poisoned else 0.7))
        dtype = self.rng.choice(self.palette)
        if sparse and 0 < len(shape) <= 4:
            return operands.sparse_operand(self.rng, shape, dtype, self.extreme)
        return operands.dense_operand(self.rng, shape, dtype, self.extreme, self.poisoned)

    def tensor_of_shape(self, shape):
        """The name of a new operand, of an earlier one, or a second name for an earlier one."""
        fitting = [
            name
            for name, operand in self.operands.items()
            if operand.value.shape == shape and name not in self.index_arrays and not operand.value.weak
        ]
        if fitting and self.chance(0.2):
            name = self.rng.choice(fitting)
            return name if self.chance(0.65) else self.add(self.operands[name])
        return self.add(self.make_operand(shape))

    def index_read(self, indices, bound):
        shape = tuple(self.extents[index] for index in indices)
        name = self.add(operands.index_operand(self.rng, shape, bound))
        self.index_arrays.add(name)
        return Read(name, tuple(indices))

    def finish(self, outputs=None, plain_call=False, largest_domain=LARGEST_DOMAIN):
        """With `plain_call`, the text keeps its usual spelling and there is no `out`."""
        self._require_small(largest_domain)
        used = {read.name for read in reads(self.statements)}
        self.operands = {name: operand for name, operand in self.operands.items() if name in used}
        options = {"sizes": self._sizes(), "shapes": self.shapes, "formats": {}, "outputs": outputs}
        meanings = self._convert_inputs(options)
        program = Program(
            self.statements, self.extents, self.shapes, self._result_formats(options), self.scan
        )
        kinds = {name: operand.sparse for name, operand in meanings.items()}
        inputs = {name: operand.value for name, operand in meanings.items()}
        tensors = evaluate(program, inputs, kinds, self.interpreter)
        expected = {name: tensors[name] for name in outputs or [assignments(self.statements)[-1].target.name]}
        if any(np.isinf(e.slack).sum() > e.data.size / 2 for e in expected.values()):
            raise UnspecifiedError("too little of the result is fixed")
        if not any(e.data.any() for e in expected.values()) and self.chance(0.7):
            raise UnspecifiedError("zeros are too easy to get right")
        if self.chance(0.15):
            options["threads"] = self.rng.randint(1, 3)
        options = {name: value for name, value in options.items() if value}
        if set(options) & set(self.operands):
            raise UnspecifiedError("an option that an operand's name hides")
        case = Case(self._text(plain_call), self.operands, expected, options, program)
        (last, *_) = expected.values()
        fits_out = not outputs and last.sparse is False and last.data.ndim > 0 and "out" not in used
        case.use_out = fits_out and not plain_call and self.chance(0.1)
        return case

    def _require_small(self, limit):
        for node in walk(self.statements):
            indices = free_indices(node) + list(node.indices if isinstance(node, Reduce) else ())
            if math.prod(max(self.extents[index], 1) for index in indices) > limit:
                raise UnspecifiedError("too large to evaluate densely")

    def _text(self, plain):
        brackets = "[]" if plain or self.chance(0.9) else "()"
        separator = "; " if plain else self.rng.choice(["; ", "\n", "  # a comment; x[i] = 1\n"])
        return separator.join(spell(statement, brackets) for statement in self.statements)

    def _sizes(self):
        """The extents that neither a plain subscript nor a lone affine read fixes."""
        sizes = {self.scan: self.extents[self.scan]} if self.scan else {}
        for statement in assignments(self.statements):
            target = statement.target
            inputs = reads((statement.body, target.subscripts)) + [target] * bool(statement.update)
            subscripts = [subscript for read in inputs for subscript in read.subscripts]
            fixed = {subscript for subscript in subscripts if isinstance(subscript, str)}
            written = free_indices([s for s in target.subscripts if isinstance(s, Affine)])
            bound = [index for node in walk(statement) if isinstance(node, Reduce) for index in node.indices]
            for index in free_indices(statement) + bound:
                partners = [set(free_indices(s)) - {index} for s in subscripts if index in free_indices(s)]
                if not partners and index not in free_indices(target):
                    raise UnspecifiedError("a name that is not used as an index")
                derived = partners and index not in written and all(others <= fixed for others in partners)
                if index not in fixed and not derived:
                    sizes[index] = self.extents[index]
        return sizes

    def _subscripts(self):
        return {inner.name for read in reads(self.statements) for inner in reads(read.subscripts)}

    def _convert_inputs(self, options):
        """Sometimes ask for another format or dtype; returns what the operands then mean."""
        meanings = dict(self.operands)
        written = {statement.target.name for statement in assignments(self.statements)}
        for name, operand in self.operands.items():
            order = len(operand.value.shape)
            if 0 < order <= 4 and name not in self.index_arrays | written and self.chance(0.04):
                format = random_format(self.rng, order)
                options["formats"][name] = format.text
                meanings[name] = operands.converted(operand, format)
        values = {name: operand.value for name, operand in meanings.items() if name not in self._subscripts()}
        dtype = self.rng.choice(["float32", "float64", "complex128"])
        # Duplicates of a bool could be cast before or after they are summed.
        castable = all(not value.weak and value.dtype.kind in "iuf" for value in values.values())
        if castable and values and not self.extreme and "dtype" not in meanings and self.chance(0.05):
            options["dtype"] = dtype
            for name, value in values.items():
                meanings[name] = replace(meanings[name], value=replace(value, data=value.data.astype(dtype)))
        return meanings

    def _result_formats(self, options):
        kinds = {}
        names = [statement.target.name for statement in assignments(self.statements)]
        for statement in assignments(self.statements):
            name, order = statement.target.name, len(statement.target.subscripts)
            written_once = names.count(name) == 1 and name not in self.operands
            in_scan = self.scan in free_indices(statement.target)
            if 0 < order <= 4 and written_once and not in_scan and self.chance(0.3 if order > 1 else 0.12):
                format = random_format(self.rng, order, for_result=True)
                options["formats"][name], kinds[name] = format.text, format.sparse
        return kinds
