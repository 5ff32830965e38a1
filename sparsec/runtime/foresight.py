"""Gives a caller the time in which its call would only wait for the C compiler.

Autograd plans the backward pass in it, which is then built while the rest of the model runs forward.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from sparsec.backends.interface import Backend, LaunchSpec

Chore = Callable[[LaunchSpec], None]  # is told of the launch that is being waited for

_Result = TypeVar("_Result")
_chore: ContextVar[Chore | None] = ContextVar("chore", default=None)


def with_chore(chore: Chore, call: Callable[..., _Result], *arguments: object) -> _Result:
    """`call(*arguments)`, which does `chore` if its kernel has to be built."""
    token = _chore.set(chore)
    try:
        return call(*arguments)
    finally:
        _chore.reset(token)


def use_wait(backend: Backend, spec: LaunchSpec) -> None:
    """Before a launch of `spec` is made."""
    if (chore := _chore.get()) and backend.begin_build(spec.artifact):
        chore(spec)
