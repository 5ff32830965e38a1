"""The kinds of argument that steps take. A step's parameters name theirs in their annotations.

The automatic scheduler passes IR. A user passes text, which is checked when the schedule is written and
becomes IR when the step is applied, since only then are there tensors for it to refer to.
"""

import operator
import re
from typing import Annotated, Any

import numpy as np

from sparsec import limits
from sparsec.analysis.tiles import BUILT_IN
from sparsec.errors import ScheduleError
from sparsec.formats.parser import parse_format
from sparsec.frozen import frozen
from sparsec.ir.blocks.plan import Plan
from sparsec.ir.definitions import Definition, Intrinsic
from sparsec.ir.formats import Format
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.printer import show
from sparsec.plan.precompute import Subexpression
from sparsec.schedule import references

_NAME = r"[^\W\d]\w*"


@frozen(slots=True)
class LoopName:
    """The loop `name`, around the block `block` if one is given."""

    name: str
    block: str = ""

    def __str__(self) -> str:
        return f"{self.block}.{self.name}" if self.block else self.name


@frozen(slots=True)
class Read:
    """A tensor, or only those of its reads that look like `access`."""

    tensor: str
    access: Access | None = None

    def __str__(self) -> str:
        return show(self.access) if self.access else self.tensor


@frozen(slots=True)
class Subject:
    """What a user's text refers to."""

    plan: Plan
    definitions: tuple[Definition, ...]
    earlier: list[Any]  # the step's arguments so far


@frozen
class Kind:
    what: str = ""  # for messages
    by_keyword: bool = False  # it is printed so, even though it can be passed by position

    def check(self, value: Any) -> Any:
        """A user's value as the schedule keeps it."""
        return self.matching(value, rf"{_NAME}(\.{_NAME})?")

    def resolve(self, value: Any, subject: Subject) -> Any:
        """What the step's function gets."""
        return value

    def show(self, value: Any) -> str:
        return str(value)

    @staticmethod
    def matching(value: Any, pattern: str) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ScheduleError(f"{value!r} is not the name of a loop or a tensor")
        return str(value)


class _Loop(Kind):
    def check(self, value: Any) -> LoopName:
        block, _, name = super().check(value).rpartition(".")
        return LoopName(name, block)


class _Read(Kind):
    def check(self, value: Any) -> str:
        return self.matching(value, rf"{_NAME}(\[[^;\n#]*\])?")

    def resolve(self, value: Read | str, subject: Subject) -> Read:
        return value if isinstance(value, Read) else Read(*references.find_read(value, subject.plan))


class _Assignment(Kind):
    def check(self, value: Any) -> str:
        if not isinstance(value, str) or re.search(r"[;\n#]", value):
            raise ScheduleError(f"precompute takes one assignment, not {value!r}")
        return value.strip()

    def resolve(self, value: Subexpression | str, subject: Subject) -> Subexpression:
        if isinstance(value, Subexpression):
            return value
        return references.find_subexpression(value, subject.plan, subject.definitions)


@frozen
class Integer(Kind):
    least: int = 1
    most: int = limits.CONSTANT

    def check(self, value: Any) -> int:
        is_integer = hasattr(type(value), "__index__") and not isinstance(value, bool) and np.ndim(value) == 0
        if not is_integer or not self.least <= operator.index(value) <= self.most:
            raise ScheduleError(
                f"{self.what} must be an integer from {self.least} to {self.most}, not {value!r}"
            )
        return operator.index(value)


@frozen
class Count(Integer):
    """A number of parts, or one for each thread."""

    def check(self, value: Any) -> Any:
        return (
            Word(self.what, choices=("threads",)).check(value)
            if isinstance(value, str)
            else super().check(value)
        )

    def show(self, value: Any) -> str:
        return f'"{value}"' if isinstance(value, str) else str(value)


class Flag(Kind):
    def check(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise ScheduleError(f"{self.what} must be True or False, not {value!r}")
        return value


@frozen
class Word(Kind):
    """Text in quotes: one of `choices`, if there are any."""

    choices: tuple[str, ...] = ()

    def check(self, value: Any) -> str:
        is_word = isinstance(value, str) and not re.search(r"[\"'\n]", value)
        if not is_word or value not in (self.choices or [value]):
            wanted = " or ".join(map(repr, self.choices)) or "a name"
            raise ScheduleError(f"{self.what} must be {wanted}, not {value!r}")
        return str(value)

    def show(self, value: Any) -> str:
        return f'"{value}"'


class _Format(Word):
    """Of the tensor that the step's first argument names."""

    def resolve(self, value: Format | str, subject: Subject) -> Format:
        name = subject.earlier[0].tensor
        order = len(subject.plan.context.tensors[name].shape)
        return value if isinstance(value, Format) else parse_format(value, order, name)


class _Intrinsic(Word):
    def check(self, value: Any) -> str:
        return super().check(getattr(value, "name", value))

    def resolve(self, value: Intrinsic | str, subject: Subject) -> Intrinsic:
        known = BUILT_IN | {d.name: d for d in subject.definitions if isinstance(d, Intrinsic)}
        if isinstance(value, str) and value not in known:
            raise ScheduleError(f"there is no intrinsic {value}; there are {', '.join(known)}")
        return known[value] if isinstance(value, str) else value

    def show(self, value: Intrinsic | str) -> str:
        return super().show(getattr(value, "name", value))


NEW_LOOP, BLOCK = Kind("a new loop"), Kind("a block")

LoopArg = Annotated[LoopName, _Loop()]
NewLoopArg = Annotated[str, NEW_LOOP]
BlockArg = Annotated[str, BLOCK]  # also a tensor that the program computes, since its block has its name
TensorArg = Annotated[str, Kind("a tensor")]
ReadArg = Annotated[Read, _Read()]
AssignmentArg = Annotated[Subexpression, _Assignment()]
FormatArg = Annotated[Format, _Format("the format")]
IntrinsicArg = Annotated[Intrinsic, _Intrinsic("the intrinsic")]
