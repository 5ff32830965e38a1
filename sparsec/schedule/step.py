"""What a schedule step is, and the decorator that defines one.

    @step()
    def unroll(state: State, loop: LoopArg) -> State:
        '''Write the loop's iterations out.'''

That is all there is to it: `unroll(j)` then parses, `Schedule.unroll` exists, and the first paragraph of
the docstring is its entry in the reference. Calling `unroll(name)` gives a `Step`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar

from sparsec import resources
from sparsec.frozen import frozen
from sparsec.ir.blocks.plan import Plan
from sparsec.ir.definitions import Definition
from sparsec.schedule.arguments import Kind, Subject

_Arguments = ParamSpec("_Arguments")
_Subject = TypeVar("_Subject")


@frozen(eq=False)
class StepDefinition:
    function: Callable[..., Any]  # from a `Plan` to a plan, or from a `State` to a state
    check: Callable[[dict[str, Any]], None] | None  # of a user's arguments together
    moves_loops: bool  # so that it could put a level's loop outside its parent's
    only_marks: bool  # a loop, which leaves the iterations as they are

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def signature(self) -> inspect.Signature:
        """Without the subject."""
        return inspect.Signature(list(inspect.signature(self.function).parameters.values())[1:])

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {name: own.annotation.__metadata__[0] for name, own in self.signature.parameters.items()}

    @cached_property
    def rewrites_plan(self) -> bool:
        return inspect.signature(self.function).return_annotation is Plan

    def bind(self, *positional: Any, **keywords: Any) -> Step:
        """A `TypeError` if the arguments do not fit."""
        bound = self.signature.bind(*positional, **keywords)
        bound.apply_defaults()
        arguments: list[tuple[str, Any]] = []
        for name, value in bound.arguments.items():
            is_many = self.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            arguments += ((name, one) for one in (value if is_many else [value]))
        return Step(self, tuple(arguments))

    def checked(self, *positional: Any, **keywords: Any) -> Step:
        """The step for a user's arguments."""
        try:
            self.signature.bind_partial(*positional, **keywords)  # a misspelt keyword is named as such
            given, parameters = self.bind(*positional, **keywords).arguments, self.signature.parameters
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        if self.check is not None:
            self.check(dict(given))
        own = ((n, v if v is parameters[n].default else self.kinds[n].check(v)) for n, v in given)
        return Step(self, tuple(own))


@frozen(slots=True)
class Step:
    definition: StepDefinition
    arguments: tuple[tuple[str, Any], ...]  # each with the name of its parameter

    def apply(self, to: _Subject, plan: Plan, definitions: tuple[Definition, ...]) -> _Subject:
        definition, subject, keywords = self.definition, Subject(plan, definitions, []), {}
        for name, value in self.arguments:
            resolved = None if value is None else definition.kinds[name].resolve(value, subject)
            if definition.signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY:
                keywords[name] = resolved
            else:
                subject.earlier.append(resolved)
        result: _Subject = definition.function(to, *subject.earlier, **keywords)
        return result

    def of_kind(self, kind: Kind) -> list[Any]:
        return [value for name, value in self.arguments if self.definition.kinds[name] is kind]

    def __str__(self) -> str:
        kinds = self.definition.kinds
        given = ((name, value) for name, value in self.arguments if value is not None and value is not False)
        texts = ((f"{name}=" if kinds[name].by_keyword else "") + kinds[name].show(v) for name, v in given)
        return f"{self.definition.name}({', '.join(texts)})"


STEPS: dict[str, StepDefinition] = {}


def step(
    check: Callable[[dict[str, Any]], None] | None = None, moves_loops: bool = False, only_marks: bool = False
) -> Callable[[Callable[Concatenate[_Subject, _Arguments], _Subject]], Callable[_Arguments, Step]]:
    def define(function: Callable[Concatenate[_Subject, _Arguments], _Subject]) -> Callable[_Arguments, Step]:
        resources.note_definition()
        STEPS[function.__name__] = definition = StepDefinition(function, check, moves_loops, only_marks)
        return definition.bind

    return define
