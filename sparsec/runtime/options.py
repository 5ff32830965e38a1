"""The options of `compile` and `evaluate`, checked and made hashable."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsec.definitions import Definition, checked
from sparsec.errors import Error, FormatError, OperandError, ScheduleError, ShapeError
from sparsec.ir import dtypes
from sparsec.ir.variant import Derivative

COMPILE_OPTIONS = ("formats", "dtype", "dtypes", "definitions", "schedule", "outputs", "target")
CALL_OPTIONS = ("out", "threads", "sizes", "shapes")


@dataclass(frozen=True, slots=True)
class Options:
    formats: tuple[tuple[str, str], ...] = ()
    dtype: str | None = None
    dtypes: tuple[tuple[str, str], ...] = ()
    definitions: tuple[Definition, ...] = ()
    schedule: str | None = None
    outputs: tuple[str, ...] | str | None = None
    target: str = "cpu"
    derivative: Derivative | None = None


def _items(value: Any, option: str, error: type[Error]) -> Iterable[tuple[str, Any]]:
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise error(f"{option}= takes a dict whose keys are names, not {value!r:.60}")
    return (value or {}).items()


def dtype_name(dtype: Any) -> str:
    try:
        name: str = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = repr(dtype)
    if name not in dtypes.SUPPORTED:
        raise OperandError(f"{name} is not a supported dtype; use one of {', '.join(dtypes.SUPPORTED)}")
    return name


def compile_options(given: Mapping[str, Any]) -> Options:
    schedule, outputs = given.get("schedule"), given.get("outputs")
    if not isinstance(schedule, str | None):
        from sparsec.schedule.language import Schedule  # late, since it brings the compiler along

        if not isinstance(schedule, Schedule):
            raise ScheduleError(f"schedule= takes text or a sparsec.Schedule, not {type(schedule).__name__}")
    if outputs is not None and not isinstance(outputs, str):
        if (
            not isinstance(outputs, list | tuple)
            or not outputs
            or not all(isinstance(name, str) for name in outputs)
        ):
            raise OperandError(f"outputs= takes a list of the names of assigned tensors, not {outputs!r:.60}")
        outputs = tuple(outputs)
    target = "cpu" if given.get("target") is None else given["target"]
    if not isinstance(target, str) or target not in ("cpu", "cuda"):
        raise OperandError(f'target= takes "cpu" or "cuda", not {target!r:.40}')
    formats = tuple(
        (name, text)
        for name, text in _items(given.get("formats"), "formats", FormatError)
        if text is not None
    )
    for name, text in formats:
        if not isinstance(text, str):
            raise FormatError(f"the format of {name} must be a string, not {type(text).__name__}")
    return Options(
        formats,
        None if given.get("dtype") is None else dtype_name(given["dtype"]),
        tuple(
            (name, dtype_name(dtype)) for name, dtype in _items(given.get("dtypes"), "dtypes", OperandError)
        ),
        checked(given.get("definitions")),
        None if schedule is None else str(schedule),
        outputs,
        target,
    )


def extent_of(value: Any, what: str) -> int:
    try:
        number = -1 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = -1
    if number < 0:
        raise ShapeError(f"{what} must be a non-negative integer, not {value!r:.60}")
    return number


def sizes_of(given: Any) -> dict[str, int]:
    return {name: extent_of(size, f"the size of {name}") for name, size in _items(given, "sizes", ShapeError)}


def shapes_of(given: Any) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(
            extent_of(size, f"an extent of {name}")
            for size in (shape if isinstance(shape, list | tuple) else [shape])
        )
        for name, shape in _items(given, "shapes", ShapeError)
    }
