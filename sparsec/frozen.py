"""Frozen dataclasses whose methods are compiled at their first use.

`dataclass` compiles six methods for each class as it is defined. For our two hundred classes that took longer
than the C compiler takes over a kernel, and most of those methods never run.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import partial
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)
_Source = Callable[[Any], str]


@overload
def frozen(cls: _Class, /) -> _Class: ...
@overload
def frozen(*, slots: bool = False, kw_only: bool = False) -> Callable[[_Class], _Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, **options: bool) -> Any:
    """As `dataclass(frozen=True)`."""
    if cls is None:
        return partial(frozen, **options)
    own = set(vars(cls))
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
    cls = dataclass(cls, frozen=True, init=False, repr=False, eq=False, **options)
    for name, source in _METHODS.items():
        if name not in own:
            setattr(cls, name, _Deferred(cls, name, source))
    return cls


class _Deferred:
    """Stands for a method until that is first looked up."""

    def __init__(self, owner: Any, name: str, source: _Source) -> None:
        self.owner, self.name, self.source = owner, name, source

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        scope: dict[str, Any] = {"MISSING": MISSING, "store": object.__setattr__}
        scope |= {f"field_{own.name}": own for own in fields(self.owner)}
        exec(f"def {self.name}{self.source(self.owner)}", scope)
        method = scope[self.name]
        method.__qualname__ = f"{self.owner.__qualname__}.{self.name}"
        setattr(self.owner, self.name, method)
        return method.__get__(instance, kind)


def _init(cls: Any) -> str:
    def parameter(own: Field[Any]) -> str:
        is_required = own.default is own.default_factory is MISSING
        return own.name if is_required else f"{own.name}=field_{own.name}.default"

    def value(own: Field[Any]) -> str:
        made = f"field_{own.name}.default_factory() if {own.name} is MISSING else "
        return own.name if own.default_factory is MISSING else made + own.name

    passed = [own for own in fields(cls) if own.init]
    keywords = [parameter(own) for own in passed if own.kw_only]
    parameters = [parameter(own) for own in passed if not own.kw_only] + (keywords and ["*", *keywords])
    body = [f"store(self, {own.name!r}, {value(own)})" for own in passed]
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    return f"(self, {', '.join(parameters)}): {'; '.join(body)}"


def _compared(cls: Any, whose: str) -> str:
    return f"({''.join(f'{whose}.{own.name}, ' for own in fields(cls) if own.compare)})"


def _eq(cls: Any) -> str:
    are_equal = f"{_compared(cls, 'self')} == {_compared(cls, 'other')}"
    return f"(self, other): return {are_equal} if other.__class__ is self.__class__ else NotImplemented"


def _hash(cls: Any) -> str:
    return f"(self): return hash({_compared(cls, 'self')})"


def _repr(cls: Any) -> str:
    shown = ", ".join(f"{own.name}={{self.{own.name}!r}}" for own in fields(cls) if own.repr)
    return f"(self): return f'{{type(self).__qualname__}}({shown})'"


_METHODS: dict[str, _Source] = {"__init__": _init, "__eq__": _eq, "__hash__": _hash, "__repr__": _repr}
