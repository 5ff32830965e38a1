"""Evaluates programs densely with NumPy, giving each index an axis of its own."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from support.elementwise import compute
from support.reductions import fold
from support.scopes import with_explicit_sums
from support.sparsity import is_sparse
from support.tree import Affine, Apply, Coordinate, Literal, Read, Reduce, Stored, free_indices, is_apply
from support.values import UnspecifiedError, Value, distance, is_inexact, is_tidy, truth

COMBINERS = {"+": "+", "*": "*", "max": "maximum", "min": "minimum"}
COLLISIONS = {"": "sum", "+": "sum", "*": "prod", "max": "max", "min": "min"}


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


def evaluate(program, inputs, kinds):
    """What each tensor that `program` writes must be, from each input's `Value` and whether it is sparse."""
    with np.errstate(all="ignore"):
        tight, wide = (_Run(program, inputs, kinds, tight) for tight in (True, False))
        tight.run()
        wide.run()
        written = dict.fromkeys(statement.target.name for statement in program.statements)
        return {name: _agreement(name, tight, wide) for name in written}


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


class _Run:
    def __init__(self, program, inputs, kinds, tight):
        self.program, self.tight = program, tight
        self.tensors, self.kinds = dict(inputs), dict(kinds)
        self.axes = {index: axis for axis, index in enumerate(program.extents)}
        self.step = None
        self.coarsest_rounding = 0.0

    def run(self):
        for in_scan, group in itertools.groupby(self.program.statements, self._is_step):
            statements = list(group)
            steps = range(self._extent(self.program.scan)) if in_scan else [None]
            for step in steps:
                self.step = step
                for statement in statements:
                    self._execute(statement)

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
        kind = self.program.formats.get(target.name, is_sparse(statement, self.kinds))
        result = self._assemble(statement, body)
        # A tensor passes between statements as it would between calls: an ndarray has ordinary
        # zeros, and a sparse result may hold explicit zeros anywhere.
        stored = np.True_ if kind is False else result.data != 0
        self.tensors[target.name] = Value(result.data, stored, np.False_, result.slack).map(np.array)
        self.kinds[target.name] = kind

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
        if update not in ("", "+") and is_apply(statement.body, "where"):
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
        if update != "+" and all(isinstance(subscript, str) for subscript in target.subscripts):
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
        places = [self._arrange(Value(self._subscript(s)), indices).data.ravel() for s in target.subscripts]
        keys = np.ravel_multi_index(places, shape) if places[0].size else places[0]
        lands = np.arange(np.prod(shape))[:, None] == keys
        points = self._arrange(body, indices).map(np.ravel).spread_to(lands.shape)
        result = fold(COLLISIONS[statement.update], points, (1,), lands, keep_type=True)
        return result.map(lambda part: part.reshape(shape)), lands.any(1).reshape(shape)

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
            case str(index) if index == self.program.scan and self.step is not None:
                return np.full(ones, self.step, np.int64)
            case str(index):
                ones[self.axes[index]] = self._extent(index)
                return np.arange(self._extent(index), dtype=np.int64).reshape(ones)
            case Affine(terms, offset):
                return sum((c * self._subscript(index) for c, index in terms), np.full(ones, offset))
        return self._value(subscript).data.astype(np.int64)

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
                where = tuple(map(self._subscript, subscripts))
                return self.tensors[name].map(lambda part: part[where])
            case Stored(read):
                entry = self._value(read)
                slack = np.where(entry.stored | entry.absent, 0.0, np.inf)
                return Value(entry.stored, entry.stored, np.False_, slack)
            case Apply(operation, arguments):
                return compute(operation, *map(self._value, arguments))
            case Reduce():
                return self._reduce(node)
        raise TypeError(f"not an expression: {node!r}")

    def _reduce(self, node):
        body, included, doubtful = node.body, np.True_, np.False_
        if is_apply(body, "where") and node.operation != "sum":
            body, condition = body.arguments
            if is_apply(body, "where"):
                raise UnspecifiedError("whether an inner where leaves points out too")
            included, doubtful = truth(self._value(condition))
        value = self._value(body)
        if value.weak:
            raise UnspecifiedError("the type of a reduction of a weak value")
        domain = [self._extent(index) if index in node.indices else 1 for index in self.axes]
        shape = np.broadcast_shapes(value.shape, np.shape(included), np.shape(doubtful), domain)
        axes = tuple(self.axes[index] for index in node.indices)
        result = fold(node.operation, value.spread_to(shape), axes, included, node.implicit)
        unfixed = np.broadcast_to(doubtful, shape).any(axes, keepdims=True)
        return replace(result, slack=np.where(unfixed, np.inf, result.slack))
