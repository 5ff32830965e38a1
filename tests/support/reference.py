"""Evaluates programs densely with NumPy, giving each index an axis of its own."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from support.elementwise import compute
from support.reductions import fold
from support.scopes import with_explicit_sums
from support.sparsity import is_sparse
from support.tree import (
    Affine,
    Apply,
    Coordinate,
    Literal,
    Read,
    Reduce,
    Stored,
    assignments,
    free_indices,
    is_apply,
)
from support.values import UnspecifiedError, Value, distance, is_inexact, is_tidy, truth

COMBINERS = {"+": "+", "-": "-", "*": "*", "/": "/", "max": "maximum", "min": "minimum"}
COLLISIONS = {"": "sum", "+": "sum", "-": "sum", "*": "prod", "/": "prod", "max": "max", "min": "min"}


@dataclass
class Program:
    statements: list
    extents: dict  # of every index
    shapes: dict = field(default_factory=dict)  # of scattered results
    formats: dict = field(default_factory=dict)  # of results: whether each is sparse, or None for either
    scan: str | None = None  # the index that orders a scan's steps; it is their first subscript


@dataclass(frozen=True)
class Expected:
    data: np.ndarray
    slack: np.ndarray | float = 0.0
    sparse: bool | None = None


def evaluate(program, inputs, kinds, interpreter=None):
    """What each tensor that `program` writes must be, from each input's `Value` and whether it is sparse."""
    with np.errstate(all="ignore"):
        tight, wide = ((interpreter or Run)(program, inputs, kinds, tight) for tight in (True, False))
        tight.run(program.statements)
        wide.run(program.statements)
        written = dict.fromkeys(statement.target.name for statement in assignments(program.statements))
        return {name: _agreement(name, tight, wide) for name in written if name in tight.tensors}


def _agreement(name, tight, wide):
    first, second = tight.tensors[name], wide.tensors[name]
    if first.dtype != second.dtype:
        raise UnspecifiedError("the type depends on how the factors are grouped")
    slack = np.maximum(first.slack, second.slack)
    if is_inexact(first.dtype):
        # Terms that cancel exactly here need not when a rounded factor is distributed over them.
        slack = slack + 256 * max(tight.coarsest_rounding, wide.coarsest_rounding)
    slack = np.where(distance(first.data, second.data) > 2 * slack, np.inf, slack)
    return Expected(np.array(first.data), slack, tight.kinds[name])


class Run:
    def __init__(self, program, inputs, kinds, tight):
        self.program, self.tight = program, tight
        self.tensors, self.kinds = dict(inputs), dict(kinds)
        self.axes = {index: axis for axis, index in enumerate(program.extents)}
        self.pinned = {}  # the coordinates of the indices that are visited one by one
        self.coarsest_rounding = 0.0

    def run(self, statements):
        scan = self.program.scan
        for in_scan, group in itertools.groupby(statements, self._is_step):
            together = list(group)
            for pinned in [{scan: step} for step in range(self._extent(scan))] if in_scan else [{}]:
                for statement in together:
                    self.pinned = pinned
                    self._execute(statement)
        self.pinned = {}

    def _is_step(self, statement):
        return self.program.scan in free_indices(statement.target)

    def _execute(self, statement):
        target = statement.target
        body = self._value(with_explicit_sums(statement, self.tight))
        if body.weak:
            raise UnspecifiedError("the type of a weak result")
        first = target.subscripts[0] if target.subscripts else None
        if self.program.scan and (self._is_step(statement) or first == Affine()):
            self._write_slice(target, body)
            return
        self._store(target.name, self._assemble(statement, body), is_sparse(statement, self.kinds))

    def _store(self, name, result, kind):
        kind = self.program.formats.get(name, kind)
        # A tensor passes between statements as it would between calls: an ndarray has ordinary
        # zeros, and a sparse result may hold explicit zeros anywhere.
        stored = np.True_ if kind is False else result.data != 0
        self.tensors[name] = Value(result.data, stored, np.False_, result.slack).map(np.array)
        self.kinds[name] = kind

    def _write_slice(self, target, body):
        """Write one slice of a scan's state, or of a temporary of its steps."""
        first, *rest = target.subscripts
        piece = self._arrange(body, rest)
        if target.name not in self.tensors:
            slices = self.program.extents[self.program.scan] + isinstance(first, Affine)
            empty = np.zeros((slices, *piece.shape), piece.dtype)
            self.tensors[target.name] = Value(empty, np.False_).map(np.array)
            self.kinds[target.name] = None
        whole, at = self.tensors[target.name], int(np.ravel(self._subscript(first))[0])
        if whole.dtype != piece.dtype:
            raise UnspecifiedError("a scan whose steps change the type of its state")
        whole.data[at], whole.stored[at], whole.slack[at] = piece.data, piece.data != 0, piece.slack

    def _assemble(self, statement, body):
        target, update = statement.target, statement.update
        old = self.tensors[target.name] if update else None
        if update not in ("", "+", "-") and is_apply(statement.body, "where"):
            raise UnspecifiedError(f"whether {update}= leaves masked points out")
        if list(target.subscripts) == free_indices(target):
            new = self._arrange(body, target.subscripts)
            return compute(COMBINERS[update], old, new) if update else new
        if update and not self.tight:
            body = compute(np.result_type(old.data, body.data).name, body)
        new, hit = self._scatter(statement, body, old)
        if not update:
            return new
        combined = compute(COMBINERS[update], old, new)
        if update not in ("+", "-") and all(isinstance(subscript, str) for subscript in target.subscripts):
            raise UnspecifiedError(f"what {update}= does off a diagonal")
        kept = compute(combined.dtype.name, old)
        return Value(*(np.where(hit, a, b) for a, b in zip(combined.parts, kept.parts, strict=True)))

    def _scatter(self, statement, body, old):
        """Reduce, for each element of the target, the points that land on it."""
        target = statement.target
        indices = free_indices(target)
        if old is not None:
            shape = old.shape
        else:
            shape = self.program.shapes.get(target.name) or [self._extent(s) for s in target.subscripts]
        lands = np.arange(np.prod(shape))[:, None] == self._keys(target, shape)
        points = self._arrange(body, indices).map(np.ravel).spread_to(lands.shape)
        result = fold(COLLISIONS[statement.update], points, (1,), lands, keep_type=True)
        return result.map(lambda part: part.reshape(shape)), lands.any(1).reshape(shape)

    def _keys(self, target, shape):
        """The flat position that each point of the target names, or -1 if it is out of bounds."""
        indices, keys, inside = free_indices(target), 0, True
        for subscript, extent in zip(target.subscripts, shape, strict=True):
            place = self._arrange(Value(self._place(subscript, extent)), indices).data
            keys, inside = keys * extent + place, inside & (place >= 0) & (place < extent)
        return np.ravel(np.where(inside, keys, -1))

    def _place(self, subscript, extent):
        """Only a constant counts from the end."""
        place = self._subscript(subscript)
        return place if free_indices(subscript) else np.where(place < 0, place + extent, place)

    def _arrange(self, value, indices):
        """Turn a value over all the axes into an array with one dimension for each of `indices`."""
        shape = [self._extent(index) if index in indices else 1 for index in self.axes]
        sources = [self.axes[index] for index in indices]
        final = [self._extent(index) for index in indices]
        return value.spread_to(shape).map(
            lambda part: np.moveaxis(part, sources, range(len(sources))).reshape(final)
        )

    def _extent(self, index):
        return self.program.extents[index]

    def _subscript(self, subscript):
        ones = [1] * len(self.axes)
        match subscript:
            case str(index) if index in self.pinned:
                return np.full(ones, self.pinned[index], np.int64)
            case str(index):
                ones[self.axes[index]] = self._extent(index)
                return np.arange(self._extent(index), dtype=np.int64).reshape(ones)
            case Affine(terms, offset, numbers):
                return sum((c * self._subscript(part) for c, part in terms + numbers), np.full(ones, offset))
        return self._value(subscript).data + np.zeros(ones, np.int64)

    def _value(self, node):
        value = self._compute(node)
        if is_inexact(value.dtype) and np.any((value.slack > 0) & ~value.unfixed):
            self.coarsest_rounding = max(self.coarsest_rounding, float(np.finfo(value.dtype).eps))
        return value

    def _compute(self, node):
        match node:
            case Literal(number):
                rounded = isinstance(number, float) and np.isfinite(number) and not is_tidy(number)
                # A literal zero may be folded away, and so act as an absent one.
                return Value(number, np.bool_(number != 0), slack=abs(number) * 1e-7 if rounded else 0.0)
            case Coordinate(index):
                return Value(self._subscript(index))
            case Read(name, ()):
                return self.tensors[name]
            case Read(name, subscripts):
                return self._read(self.tensors[name], subscripts)
            case Stored(read):
                entry = self._value(read)
                slack = np.where(entry.stored | entry.absent, 0.0, np.inf)
                return Value(entry.stored, entry.stored, np.False_, slack)
            case Apply(operation, arguments):
                return compute(operation, *map(self._value, arguments))
            case Reduce(_, indices):
                return self._reduce(node, indices)
        raise TypeError(f"not an expression: {node!r}")

    def _read(self, tensor, subscripts):
        """A read out of bounds has no right value, so a guard must leave it out."""
        places = list(map(self._place, subscripts, tensor.shape))
        outside = [(place < 0) | (place >= n) for place, n in zip(places, tensor.shape, strict=True)]
        if not any(map(np.any, outside)):
            return tensor.map(lambda part: part[tuple(places)])
        if 0 in tensor.shape:
            raise UnspecifiedError("a guarded read of an empty tensor")
        entry = tensor.map(lambda part: part[tuple(map(np.where, outside, itertools.repeat(0), places))])
        inside = ~np.any(np.broadcast_arrays(*outside), 0)
        slack = np.where(inside, entry.slack, np.inf)
        return Value(entry.data, entry.stored & inside, entry.absent & inside, slack)

    def _reduce(self, node, indices):
        body, included, doubtful = node.body, np.True_, np.False_
        if is_apply(body, "where") and node.operation != "sum":
            body, condition = body.arguments
            if is_apply(body, "where"):
                raise UnspecifiedError("whether an inner where leaves points out too")
            included, doubtful = truth(self._value(condition))
        value = self._value(body)
        if value.weak:
            raise UnspecifiedError("the type of a reduction of a weak value")
        domain = [self._extent(index) if index in indices else 1 for index in self.axes]
        shape = np.broadcast_shapes(value.shape, np.shape(included), np.shape(doubtful), domain)
        axes = tuple(self.axes[index] for index in indices)
        result = self._fold(node, value.spread_to(shape), axes, included)
        unfixed = np.broadcast_to(doubtful, shape).any(axes, keepdims=True)
        return replace(result, slack=np.where(unfixed, np.inf, result.slack))

    def _fold(self, node, value, axes, included):
        return fold(node.operation, value, axes, included, node.implicit)
