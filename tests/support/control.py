"""The reference for what has an order: `while`, `for` and `:=`, and the functions of a whole slice."""

import copy
import itertools
from dataclasses import replace

import numpy as np

from support import slices
from support.elementwise import compute
from support.reference import COMBINERS, Run
from support.scopes import with_explicit_sums
from support.tree import (
    Along,
    Literal,
    Loop,
    Size,
    Statement,
    apply,
    assignments,
    free_indices,
    is_apply,
    reads,
)
from support.values import UnspecifiedError, Value, truth

MOST_PASSES = 40


def _cast(value, dtype):
    if not value.weak:
        return value if value.dtype == dtype else compute(dtype.name, value)
    try:
        return replace(value, data=np.asarray(value.data, dtype))
    except (OverflowError, ValueError) as error:
        raise UnspecifiedError(f"NumPy refuses the literal: {error}") from error


class ControlRun(Run):
    types_only = False  # while the types of a loop are found, each body runs once

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.carried = {}  # the type of each tensor that a running loop carries

    def _is_step(self, statement):
        return isinstance(statement, Statement) and super()._is_step(statement)

    def _execute(self, statement):
        if isinstance(statement, Loop):
            self._loop(statement)
        elif statement.order:
            self._recur(statement)
        elif statement.update == ":":
            self._replace(statement)
        elif isinstance(statement.body, Literal):
            number = Value(np.asarray(statement.body.value))
            self._store(statement.target.name, self._assemble(statement, number), None)
        else:
            super()._execute(statement)

    def _store(self, name, result, kind):
        if name in self.carried:
            dtype = self.carried[name] = np.result_type(self.carried[name], result.dtype)
            result, kind = _cast(result, dtype), None
        super()._store(name, result, kind if len(result.shape) > 1 else self._kind_of_vector(name))

    def _kind_of_vector(self, name):
        return False if self.kinds.get(name, False) is False else None

    def _compute(self, node):
        match node:
            case Size(index):
                return Value(self._extent(index))
            case Along(_, index):
                return self._reduce(node, (index,))
        return super()._compute(node)

    def _fold(self, node, value, axes, included):
        included = np.broadcast_to(included, value.shape)
        match node.operation:
            case "mean" | "var":
                return slices.moment(node.operation, value, axes, included)
            case "softmax":
                return slices.softmax(value, *axes, included)
            case "topk":
                return slices.topk(value, *axes, included, self._value(node.count).data)
        return super()._fold(node, value, axes, included)

    def _replace(self, statement):
        target, body, holds = statement.target, statement.body, np.True_
        old, indices = self.tensors[target.name], free_indices(target)
        if is_apply(body, "where"):
            body, condition = body.arguments
            holds, doubtful = truth(self._value(condition))
            if doubtful.any() or is_apply(body, "where") or not set(free_indices(condition)) <= set(indices):
                raise UnspecifiedError("which points are replaced")
        new = self._value(with_explicit_sums(replace(statement, body=body), self.tight))
        new = self._arrange(_cast(new, old.dtype), indices).map(np.ravel)
        keys = self._keys(target, old.shape)
        result = old.map(lambda part: part.flatten())
        for point in np.flatnonzero(self._arrange(Value(holds), indices).data):
            assert keys[point] >= 0, f"{statement} writes out of bounds"
            result.data[keys[point]], result.slack[keys[point]] = new.data[point], new.slack[point]
        # A sparse tensor may have to change its format, and a dense one never does.
        kind = False if self.kinds[target.name] is False else None
        self._store(target.name, result.map(lambda part: part.reshape(old.shape)), kind)

    def _recur(self, statement):
        """Overwrite the old value slice by slice, so that a read sees the new value just if it is earlier."""
        target, name = statement.target, statement.target.name
        if statement.update:
            combined = apply(COMBINERS[statement.update], target, statement.body)
            statement = replace(statement, body=combined, update="")
        body = with_explicit_sums(statement, self.tight)
        dtype, old = self._type_of_recurrence(target, body), self.tensors.get(name)
        old = self._zeros(target, dtype) if old is None else _cast(old, dtype)
        state = self.tensors[name] = Value(old.data, old.data != 0, np.False_, old.slack).map(np.array)
        ordered = [index for index, _ in statement.order]
        free = [index for index in target.subscripts if index not in ordered]
        ranges = [range(self._extent(index))[:: -1 if back else 1] for index, back in statement.order]
        for point in [] if self.types_only else itertools.product(*ranges):
            self.pinned = dict(zip(ordered, point, strict=True))
            piece = self._arrange(self._value(body), free).map(np.array)
            at = tuple(self.pinned.get(index, slice(None)) for index in target.subscripts)
            state.data[at], state.stored[at], state.slack[at] = piece.data, piece.data != 0, piece.slack
        self.pinned = {}
        self._store(name, state, None)

    def _zeros(self, target, dtype):
        return Value(np.zeros([self._extent(index) for index in target.subscripts], dtype), np.False_)

    def _type_of_recurrence(self, target, body):
        """With no old value, every operand's type is tried as a start, and all must lead to one type."""
        others = [self.tensors[read.name] for read in reads(body) if read.name != target.name]
        starts = [self.tensors[target.name]] if target.name in self.tensors else others
        trial, found = self._copy(), set()
        for dtype in {start.dtype for start in starts if not start.weak}:
            for _ in range(3):
                trial.tensors[target.name] = self._zeros(target, dtype)
                given = trial._value(body)
                dtype = np.result_type(dtype, given.data)
            found |= {dtype, given.dtype}
        if len(found) != 1 or given.weak:
            raise UnspecifiedError("the type of a recurrence")
        return dtype

    def _copy(self):
        other = copy.copy(self)
        other.tensors, other.kinds, other.carried = dict(self.tensors), dict(self.kinds), dict(self.carried)
        return other

    def _loop(self, loop):
        outer = self.carried
        names = {statement.target.name for statement in assignments(loop)} & self.tensors.keys()
        self.carried = outer | {name: self.tensors[name].dtype for name in names}
        for _ in range(8):
            for name in names:
                self._store(name, self.tensors[name], None)
            trial = self._copy()
            trial.types_only = True
            trial._pass(loop)
            if trial.carried == self.carried:
                break
            self.carried = trial.carried
        else:
            raise UnspecifiedError("types that do not settle")
        if not self.types_only:
            self._repeat(loop)
        self.carried = {name: self.carried[name] for name in outer}

    def _repeat(self, loop):
        for _ in range(MOST_PASSES):
            holds, doubtful = truth(self._value(loop.condition))
            if np.any(doubtful):
                raise UnspecifiedError("rounding decides the number of passes")
            if not holds.item():
                return
            self._pass(loop)
        raise UnspecifiedError("a loop that may not end")

    def _pass(self, loop):
        known = list(self.tensors)
        self.run(loop.body)
        self.tensors = {name: self.tensors[name] for name in known}
