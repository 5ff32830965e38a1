"""Python values in the disk cache, so that a new process imports neither the parser nor the compiler."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sparsec import resources
from sparsec.backends import cache
from sparsec.errors import NotationError, ToolchainError

_Result = TypeVar("_Result")


def remembered(key: tuple[object, ...], compute: Callable[[], _Result]) -> _Result:
    """The value that is stored under the `repr` of `key`; if there is none, `compute()`, which is stored."""
    text = f"{cache.code_version()} {resources.EXTENSIONS} {key!r}"
    # Only building a kernel needs the cache, and that reports what is wrong with it.
    with suppress(ToolchainError):
        if payload := cache.fetch(text):
            found: _Result = pickle.loads(payload)  # the cache is private and checksummed
            return found
    try:
        result = compute()
    except RecursionError:
        raise NotationError("the program is nested too deeply to compile; split it into statements") from None
    with suppress(ToolchainError, RecursionError):
        cache.store(text, pickle.dumps(result))
    return result
