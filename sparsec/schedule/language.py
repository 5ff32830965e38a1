"""A schedule as a value, and as text."""

from __future__ import annotations

import inspect
import operator
import re
from dataclasses import dataclass
from typing import Any

from sparsec import limits
from sparsec.errors import ScheduleError, Span, pointing
from sparsec.frontend import grammars

Argument = str | int | bool
_REFERENCE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)?")
_ACCESS = re.compile(r"[^\W\d]\w*(\[[^;\n#]*\])?")


class Quoted(str):
    """An argument that is written in quotes."""


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    arguments: tuple[Argument, ...]
    keywords: tuple[tuple[str, Argument], ...] = ()

    def __str__(self) -> str:
        def text(value: Argument) -> str:
            return f'"{value}"' if isinstance(value, Quoted) else str(value)

        keywords = (f"{key}={text(value)}" for key, value in self.keywords)
        return f"{self.name}({', '.join([*map(text, self.arguments), *keywords])})"


def _name(value: Any, pattern: re.Pattern[str] = _REFERENCE) -> str:
    if not isinstance(value, str) or not pattern.fullmatch(value):
        raise ScheduleError(f"{value!r} is not the name of a loop or a tensor")
    return str(value)


def _integer(value: Any, what: str, least: int = 1, most: int = limits.CONSTANT) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise ScheduleError(f"{what} must be an integer from {least} to {most}, not {value!r}")
    return number


def _quoted(value: Any, what: str, *choices: str) -> Quoted:
    if not isinstance(value, str) or re.search(r"[\"'\n]", value) or (choices and value not in choices):
        raise ScheduleError(f"{what} must be {' or '.join(map(repr, choices)) or 'a name'}, not {value!r}")
    return Quoted(value)


class Schedule:
    """Steps that rewrite the plain loop nest.

    Each method returns a longer schedule and leaves this one as it is.

    `Schedule(text)` parses a schedule, and `str()` gives that text back.
    """

    __slots__ = ("_steps",)

    def __init__(self, text: str = "") -> None:
        self._steps: tuple[Step, ...] = () if text == "" else _parse(text)._steps

    def __str__(self) -> str:
        return "\n".join(map(str, self._steps))

    def __repr__(self) -> str:
        return f"Schedule({'; '.join(map(str, self._steps))!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(self._steps)

    def __reduce__(self) -> tuple[type[Schedule], tuple[str]]:
        return Schedule, (str(self),)

    def _then(self, name: str, *arguments: Argument, **keywords: Argument | None) -> Schedule:
        if len(self._steps) >= limits.STEPS:
            raise ScheduleError(f"a schedule may have at most {limits.STEPS} steps")
        longer = Schedule()
        given = tuple((key, value) for key, value in keywords.items() if value is not None)
        longer._steps = (*self._steps, Step(name, arguments, given))
        return longer

    def precompute(self, statement: str) -> Schedule:
        """Give a sub-expression a temporary, as in `"T[i,f] = A[i,j] * X[j,f]"`."""
        if not isinstance(statement, str) or re.search(r"[;\n#]", statement):
            raise ScheduleError(f"precompute takes one assignment, not {statement!r}")
        return self._then("precompute", statement.strip())

    def distribute(self, block: str) -> Schedule:
        """Multiply out a factor that is a sum, giving each term a reduction of its own."""
        return self._then("distribute", _name(block))

    def convert(self, tensor: str, format: str) -> Schedule:
        """Read a tensor, or one access such as `"A[j,i]"`, from a copy in another format."""
        return self._then("convert", _name(tensor, _ACCESS), _quoted(format, "the format"))

    def slice_rows(self, block: str, height: int = 8) -> Schedule:
        """Sort the rows that a block reduces by length, and store `height` of them side by side."""
        return self._then("slice_rows", _name(block), _integer(height, "the height", most=limits.UNROLL))

    def split(
        self,
        loop: str,
        outer: str,
        inner: str,
        factor: int | None = None,
        *,
        by: str | None = None,
        parts: str | None = None,
    ) -> Schedule:
        """Give `inner` `factor` iterations, or with `parts="threads"`, one thread's balanced share."""
        if (factor is None) == (parts is None):
            raise ScheduleError('split takes either a factor or parts="threads"')
        return self._then(
            "split",
            *map(_name, (loop, outer, inner)),
            *([] if factor is None else [_integer(factor, "the factor")]),
            by=None if by is None else _quoted(by, "by", "coordinate"),
            parts=None if parts is None else _quoted(parts, "parts", "threads"),
        )

    def fuse(self, outer: str, inner: str, fused: str) -> Schedule:
        """Make one loop of two. Two levels of one tensor give a loop over its entries."""
        return self._then("fuse", *map(_name, (outer, inner, fused)))

    def reorder(self, *loops: str) -> Schedule:
        """Permute the loops among the places that they hold."""
        return self._then("reorder", *map(_name, loops))

    def parallel(self, loop: str) -> Schedule:
        """Share the loop among threads, by the entries beneath it."""
        return self._then("parallel", _name(loop))

    def bind(self, loop: str, axis: str) -> Schedule:
        """Share the loop among a GPU's blocks or threads along an axis, such as `"blockIdx.x"`."""
        choices = (f"{kind}Idx.{letter}" for kind in ("block", "thread") for letter in "xyz")
        return self._then("bind", _name(loop), _quoted(axis, "the axis", *choices))

    def atomic(self, block: str) -> Schedule:
        """Let a GPU's threads collide in a block's updates, which then come in no fixed order."""
        return self._then("atomic", _name(block))

    def vectorize(self, loop: str) -> Schedule:
        """Run the loop's iterations in the lanes of vectors."""
        return self._then("vectorize", _name(loop))

    def unroll(self, loop: str) -> Schedule:
        """Write the loop's iterations out."""
        return self._then("unroll", _name(loop))

    def prefetch(self, tensor: str, loop: str, distance: int = 8) -> Schedule:
        """Request what the loop will read of `tensor`, `distance` iterations ahead."""
        return self._then("prefetch", _name(tensor), _name(loop), _integer(distance, "the distance"))

    def rfactor(self, loop: str, axis: int | None = None) -> Schedule:
        """Keep a partial result for each iteration of a reduction loop, along `axis` of a new tensor."""
        return self._then(
            "rfactor",
            _name(loop),
            axis=None if axis is None else _integer(axis, "the axis", -limits.ORDER - 1),
        )

    def decompose_reduction(self, loop: str) -> Schedule:
        """Make the init a block of its own, in front of the loop."""
        return self._then("decompose_reduction", _name(loop))

    def blockize(self, loop: str, inner_init: bool = False) -> Schedule:
        """Wrap the loops from `loop` inward in an outer block."""
        if not isinstance(inner_init, bool):
            raise ScheduleError(f"inner_init must be True or False, not {inner_init!r}")
        return self._then("blockize", _name(loop), inner_init=inner_init or None)

    def tensorize(self, loop: str, intrinsic: str) -> Schedule:
        """Replace the dense nest from `loop` inward by a call of a micro-kernel."""
        return self._then(
            "tensorize", _name(loop), _quoted(getattr(intrinsic, "name", intrinsic), "the intrinsic")
        )

    def compute_at(self, tensor: str, loop: str) -> Schedule:
        """Compute, in each iteration of `loop`, the part of a temporary that the iteration reads."""
        return self._then("compute_at", _name(tensor), _name(loop))

    def compute_inline(self, tensor: str) -> Schedule:
        """Compute a temporary wherever it is read."""
        return self._then("compute_inline", _name(tensor))

    def compute_root(self, tensor: str) -> Schedule:
        """Compute a temporary whole, before its readers."""
        return self._then("compute_root", _name(tensor))

    def compute_with(self, first: str, second: str) -> Schedule:
        """Make one loop of two sibling loops, and of the loops around them."""
        return self._then("compute_with", _name(first), _name(second))

    def cache_read(
        self, tensor: str, loop: str, format: str | None = None, scope: str | None = None
    ) -> Schedule:
        """Copy what each iteration of `loop` reads of a tensor, or of one access, to local storage."""
        return self._then(
            "cache_read",
            _name(tensor, _ACCESS),
            _name(loop),
            format=None if format is None else _quoted(format, "the format"),
            scope=None if scope is None else _quoted(scope, "the scope", "local", "shared"),
        )

    def cache_write(self, tensor: str, loop: str) -> Schedule:
        """Accumulate what each iteration of `loop` writes in local storage, and store it once."""
        return self._then("cache_write", _name(tensor), _name(loop))

    def double_buffer(self, tensor: str) -> Schedule:
        """Keep two alternating slices of a scan's state, or two copies of an attached temporary."""
        return self._then("double_buffer", _name(tensor))


def _value(token: Any) -> Argument:
    if token.type == "INTEGER":
        return int(token)
    if token.type == "STRING":
        return Quoted(token[1:-1])
    return {"True": True, "False": False}.get(token, str(token)) if token.type == "NAME" else str(token)


def _parse(text: str) -> Schedule:
    schedule = Schedule()
    steps = sorted(name for name in vars(Schedule) if not name.startswith("_"))
    for tree in grammars.parse("schedule", text, ScheduleError, "schedule").children:
        name, *arguments, close = tree.children
        span = Span(text, name.start_pos, close.end_pos)
        if name not in steps:
            raise ScheduleError(pointing(f"{name} is not a step. The steps are {', '.join(steps)}", span))
        positional = [_value(argument) for argument in arguments if isinstance(argument, str)]
        keywords = {str(a.children[0]): _value(a.children[1]) for a in arguments if not isinstance(a, str)}
        method = getattr(schedule, name)
        try:
            inspect.signature(method).bind(*positional, **keywords)
        except TypeError as error:
            usage = ", ".join(inspect.signature(method).parameters)
            raise ScheduleError(pointing(f"{name} takes ({usage}): {error}", span)) from None
        try:
            schedule = method(*positional, **keywords)
        except ScheduleError as error:
            raise ScheduleError(pointing(f"{name}: {error}", span)) from None
    return schedule
