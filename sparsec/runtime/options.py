"""Tells the operands of a call from its options, checks the options and makes them hashable."""

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sparsec.errors import Error, FormatError, OperandError, ScheduleError, ShapeError
from sparsec.formats.parser import Choice
from sparsec.frozen import frozen
from sparsec.ir import dtypes
from sparsec.ir.definitions import Definition, checked, numpy_name
from sparsec.ir.formats import Format
from sparsec.ir.variant import Batch, Derivative, Tangent, Transform

Sizes = Mapping[str, int]  # of indices, or of the symbols for their extents
Shapes = Mapping[str, tuple[int, ...]]  # of tensors
Formats = Mapping[str, Format]  # of tensors
Choices = Mapping[str, Choice]  # of the formats of operands

COMPILE_OPTIONS = ("formats", "dtype", "dtypes", "definitions", "schedule", "outputs", "target")
DEFAULT_OPTIONS = ("threads", "sizes", "shapes")  # for which a kernel can hold a default
CALL_OPTIONS = ("out", *DEFAULT_OPTIONS)
_MISPLACED = {
    "format": "write formats={name: format}",
    **dict.fromkeys(COMPILE_OPTIONS, "it is an option of compile and evaluate"),
    **dict.fromkeys(CALL_OPTIONS, "pass it when you call the kernel"),
}


@frozen(slots=True)
class Options:
    formats: tuple[tuple[str, str], ...] = ()
    dtype: str | None = None
    dtypes: tuple[tuple[str, str], ...] = ()
    definitions: tuple[Definition, ...] = ()
    schedule: str | None = None
    outputs: tuple[str, ...] | str | None = None
    target: str = "cpu"
    transforms: tuple[Transform, ...] = ()  # that make another program of the one that was written
    imposed: tuple[tuple[str, Format], ...] = ()  # the formats of that program's results
    keeps_false: bool = False  # a sparse bool result stores its False entries too; no user sets this
    is_tuned: bool = False  # the schedule was found for some operands, and yields where others refuse it

    @property
    def differentiates(self) -> bool:
        return not all(isinstance(transform, Batch) for transform in self.transforms)

    @property
    def is_real(self) -> bool:
        """Whether it is a derivative other than a transpose, and so takes no complex values."""
        kinds = self.transforms
        return any(isinstance(t, Tangent) or (isinstance(t, Derivative) and not t.transposes) for t in kinds)


def split_keywords(
    operands: Any, keywords: Mapping[str, Any], inputs: Collection[str], options: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The operands and the options of `f(operands, **keywords)`. A keyword among `inputs` is an operand."""
    if operands is not None and not isinstance(operands, Mapping):
        raise OperandError(
            f"operands are passed by name, as keywords or in a dict, not as a bare {type(operands).__name__}"
        )
    found, rest = dict(operands or {}), {}
    for name, value in keywords.items():
        if name in options and (name not in inputs or name in found):
            rest[name] = value
        elif name in found:
            raise OperandError(f"{name} is passed twice")
        else:
            found[name] = value
    for name in found:
        if name in _MISPLACED and name not in inputs:
            raise OperandError(f"{name}= is not taken here; {_MISPLACED[name]}")
        if name not in inputs:
            listed = ", ".join(inputs) or "none"
            raise OperandError(f"{name} is not an operand of this program, whose operands are {listed}")
    return found, rest


def _items(value: Any, option: str, error: type[Error]) -> Iterable[tuple[str, Any]]:
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise error(f"{option}= takes a dict whose keys are names, not {value!r:.60}")
    return (value or {}).items()


def dtype_name(dtype: Any) -> str:
    if (name := numpy_name(dtype)) not in dtypes.SUPPORTED:
        raise OperandError(f"{name} is not a supported dtype; use one of {', '.join(dtypes.SUPPORTED)}")
    return name


def compile_options(given: Mapping[str, Any]) -> Options:
    schedule, outputs = given.get("schedule"), given.get("outputs")
    if not isinstance(schedule, str | None):
        from sparsec.schedule.language import Schedule  # late, since it brings the compiler along

        if not isinstance(schedule, Schedule):
            raise ScheduleError(f"schedule= takes text or a sparsec.Schedule, not {type(schedule).__name__}")
    if outputs is not None and not isinstance(outputs, str):
        if not (isinstance(outputs, list | tuple) and outputs and all(isinstance(n, str) for n in outputs)):
            raise OperandError(f"outputs= takes a list of the names of assigned tensors, not {outputs!r:.60}")
        outputs = tuple(outputs)
    target = "cpu" if given.get("target") is None else given["target"]
    if not isinstance(target, str) or target not in ("cpu", "cuda"):
        raise OperandError(f'target= takes "cpu" or "cuda", not {target!r:.40}')
    formats = tuple((n, f) for n, f in _items(given.get("formats"), "formats", FormatError) if f is not None)
    for name, text in formats:
        if not isinstance(text, str):
            raise FormatError(f"the format of {name} must be a string, not {type(text).__name__}")
    dtype = None if given.get("dtype") is None else dtype_name(given["dtype"])
    types = tuple((name, dtype_name(t)) for name, t in _items(given.get("dtypes"), "dtypes", OperandError))
    steps = None if schedule is None else str(schedule)
    return Options(formats, dtype, types, checked(given.get("definitions")), steps, outputs, target)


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


def _shape_of(name: str, given: Any) -> tuple[int, ...]:
    sizes = given if isinstance(given, list | tuple) else [given]
    return tuple(extent_of(size, f"an extent of {name}") for size in sizes)


def shapes_of(given: Any) -> dict[str, tuple[int, ...]]:
    return {name: _shape_of(name, shape) for name, shape in _items(given, "shapes", ShapeError)}
