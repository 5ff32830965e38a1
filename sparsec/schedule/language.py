"""A schedule as a value, and as text. Its methods and its grammar's names are those of the defined steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import sparsec.schedule.steps  # noqa: F401 (which defines them)
from sparsec import limits
from sparsec.errors import ScheduleError, Span, pointing
from sparsec.frontend import grammars
from sparsec.schedule import taco
from sparsec.schedule.step import STEPS, Step, StepDefinition


class Schedule:
    """Steps that rewrite the plain loop nest.

    There is a method for each step, which returns a longer schedule and leaves this one as it is.
    `Schedule(text)` parses a schedule, and `str()` gives that text back.
    """

    __slots__ = ("_steps",)

    def __init__(self, text: str = "", *, _steps: tuple[Step, ...] = ()) -> None:
        self._steps = _steps or read_steps(text)

    def __str__(self) -> str:
        return "\n".join(map(str, self._steps))

    def __repr__(self) -> str:
        return f"Schedule({'; '.join(map(str, self._steps))!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[type[Schedule], tuple[str]]:
        return Schedule, (str(self),)

    def _then(self, step: Step) -> Schedule:
        return Schedule(_steps=_within_limit([*self._steps, step]))

    def parallelize(self, loop: str, unit: str, races: str = "NoRaces") -> Schedule:
        """TACO's spelling of `parallel`, `vectorize` and `bind`."""
        return self._then(taco.parallelize(loop, unit, races))

    def divide(self, loop: str, outer: str, inner: str, parts: int) -> Schedule:
        """TACO's spelling of `split` into `parts`."""
        return self._then(taco.divide(loop, outer, inner, parts))

    def __getattr__(self, name: str) -> Callable[..., Schedule]:
        """Serves the steps that are defined after this class."""
        if name not in STEPS:
            raise AttributeError(f"'Schedule' object has no attribute {name!r}")
        return partial(_method(STEPS[name]), self)


def _method(definition: StepDefinition) -> Callable[..., Schedule]:
    def method(self: Schedule, *positional: Any, **keywords: Any) -> Schedule:
        return self._then(definition.checked(*positional, **keywords))

    method.__name__, method.__qualname__ = definition.name, f"Schedule.{definition.name}"
    method.__doc__ = _summary(definition)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = inspect.Signature([own, *_usage(definition).parameters.values()])
    return method


def _usage(definition: StepDefinition) -> inspect.Signature:
    parameters = definition.signature.parameters.values()
    return inspect.Signature([own.replace(annotation=own.empty) for own in parameters])


def _summary(definition: StepDefinition) -> str:
    return " ".join((definition.function.__doc__ or "").partition("\n\n")[0].split())


def reference() -> str:
    """The manual's table of the methods of `Schedule`."""
    rows = (f"| `{name}{_usage(STEPS[name])}` | {_summary(STEPS[name])} |" for name in sorted(STEPS))
    return "\n".join(["| Method | Effect |", "|---|---|", *rows])


def _within_limit(steps: list[Step]) -> tuple[Step, ...]:
    if len(steps) > limits.STEPS:
        raise ScheduleError(f"a schedule may have at most {limits.STEPS} steps")
    return tuple(steps)


def _value(token: Any) -> str | int | bool:
    if token.type == "INTEGER":
        return int(token)
    if token.type == "STRING":
        return str(token[1:-1])
    return {"True": True, "False": False}.get(token, str(token)) if token.type == "NAME" else str(token)


def read_steps(text: str) -> tuple[Step, ...]:
    if text == "":
        return ()
    trees = grammars.parse("schedule", taco.with_semicolons(text), ScheduleError, "schedule").children
    return _within_limit([_read_step(tree, text) for tree in trees])


def _read_step(tree: Any, text: str) -> Step:
    name, *arguments, close = tree.children
    span = Span(text, name.start_pos, close.end_pos)
    if name not in STEPS and name not in taco.SPELLINGS:
        raise ScheduleError(pointing(f"{name} is not a step. The steps are {', '.join(sorted(STEPS))}", span))
    positional = [_value(argument) for argument in arguments if isinstance(argument, str)]
    keywords = {str(a.children[0]): _value(a.children[1]) for a in arguments if not isinstance(a, str)}
    spelling = None if name in STEPS else taco.SPELLINGS[name]
    try:
        return (spelling or STEPS[name].checked)(*positional, **keywords)
    except TypeError as error:
        usage = ", ".join((inspect.signature(spelling) if spelling else STEPS[name].signature).parameters)
        raise ScheduleError(pointing(f"{name} takes ({usage}): {error}", span)) from None
    except ScheduleError as error:
        raise ScheduleError(pointing(f"{name}: {error}", span)) from None


for _name, _definition in STEPS.items():
    setattr(Schedule, _name, _method(_definition))
