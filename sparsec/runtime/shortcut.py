"""Repeats a call that gave one dense array, for other operands of the same signature.

A kernel sweeps the interpreter out of the caches, after which each of its steps costs several times
as much. Solvers call a small kernel over and over, so this takes as few steps as it can.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from numpy.typing import NDArray

from sparsec.backends.c.loader import BYTES, from_buffer
from sparsec.runtime import threads
from sparsec.runtime.launch import Launch
from sparsec.runtime.signature import PROBES


class Shortcut:
    __slots__ = ("_arguments", "_blank", "_empty", "_function", "_key", "_operands", "_result")

    def __init__(self, launch: Launch, key: Hashable, operands: Mapping[str, Any]) -> None:
        """`launch` was made for `operands`, and for the options that `key` stands for."""
        self._key, self._function, self._empty = key, launch.function, launch.empty
        self._arguments, (self._blank,) = launch.arguments, launch.blanks
        self._result, self._operands, slots = launch.slots[-1], [], iter(launch.slots)
        for name, operand in operands.items():
            probe = PROBES[type(operand)]
            found = probe(operand)
            assert found is not None
            places = [(number, next(slots)) for number in range(len(found[1]))]
            self._operands.append((name, type(operand), probe, found[0], places))

    def call(self, operands: Mapping[str, Any], key: Hashable, count: int | None) -> NDArray[Any] | None:
        """None if the call is not like the first, or if the kernel has something to report."""
        if key != self._key or len(operands) != len(self._operands):
            return None
        arguments = self._arguments.copy()
        for name, kind, probe, signature, places in self._operands:
            operand = operands.get(name)
            if type(operand) is not kind or (found := probe(operand)) is None or found[0] != signature:
                return None
            for number, slot in places:
                arguments[slot] = from_buffer(BYTES, found[1][number])
        result = self._empty(*self._blank)
        arguments[self._result], arguments[-1] = from_buffer(BYTES, result), threads.resolve(count)
        return None if self._function(*arguments) else result
