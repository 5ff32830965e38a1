"""Frozen dataclasses whose methods are shared, or else compiled at their first use.

`dataclass` compiles six methods for each class as it is defined. For our two hundred classes that took longer
than the C compiler takes over a kernel, and most of those methods never run.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import partial
from types import MemberDescriptorType
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)
_Source = Callable[[Any], str]
_OPTIONAL = {"eq": ("__eq__", "__hash__"), "repr": ("__repr__",)}


@overload
def frozen(cls: _Class, /) -> _Class: ...
@overload
def frozen(
    *, slots: bool = False, kw_only: bool = False, eq: bool = True, repr: bool = True
) -> Callable[[_Class], _Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, **options: bool) -> Any:
    """As `dataclass(frozen=True)`."""
    if cls is None:
        return partial(frozen, **options)
    left = set(vars(cls)).union(*(names for key, names in _OPTIONAL.items() if not options.pop(key, True)))
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
    cls = dataclass(cls, init=False, repr=False, eq=False, **options)
    methods: dict[str, object] = {name: _Deferred(cls, name, source) for name, source in _METHODS.items()}
    methods |= {"__setattr__": _refuse, "__delattr__": _refuse}
    if options.get("slots"):
        methods |= {"__getstate__": _values, "__setstate__": _restore}
    for name in methods.keys() - left:
        setattr(cls, name, methods[name])
    return cls


def _refuse(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


def _values(self: Any) -> list[object]:
    """What a pickle holds, as it does of any frozen dataclass with slots."""
    return [getattr(self, own.name) for own in fields(self)]


def _restore(self: Any, values: list[object]) -> None:
    for own, value in zip(fields(self), values, strict=False):
        object.__setattr__(self, own.name, value)


class _Deferred:
    """Stands for a method until that is first looked up."""

    def __init__(self, owner: Any, name: str, source: _Source) -> None:
        self.owner, self.name, self.source = owner, name, source

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        scope: dict[str, Any] = {"MISSING": MISSING}
        for own in fields(self.owner):
            scope |= {f"field_{own.name}": own, f"store_{own.name}": _slot_setter(self.owner, own)}
        exec(f"def {self.name}{self.source(self.owner)}", scope)
        method = scope[self.name]
        method.__qualname__ = f"{self.owner.__qualname__}.{self.name}"
        setattr(self.owner, self.name, method)
        return method.__get__(instance, kind)


def _slot_setter(cls: type, own: Field[Any]) -> Callable[[Any, Any], None] | None:
    slot = getattr(cls, own.name, None)
    return slot.__set__ if isinstance(slot, MemberDescriptorType) else None


def _init(cls: Any) -> str:
    """It goes straight to the slots or the dictionary, since passes spend a tenth of their time here."""

    def parameter(own: Field[Any]) -> str:
        is_required = own.default is own.default_factory is MISSING
        return own.name if is_required else f"{own.name}=field_{own.name}.default"

    def store(own: Field[Any]) -> str:
        made = f"field_{own.name}.default_factory() if {own.name} is MISSING else "
        value = own.name if own.default_factory is MISSING else made + own.name
        if _slot_setter(cls, own):
            return f"store_{own.name}(self, {value})"
        return f"self.__dict__[{own.name!r}] = {value}"

    passed = [own for own in fields(cls) if own.init]
    keywords = [parameter(own) for own in passed if own.kw_only]
    parameters = [parameter(own) for own in passed if not own.kw_only] + (keywords and ["*", *keywords])
    body = list(map(store, passed))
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
