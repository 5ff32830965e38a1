"""Calls functions of `csrc_runtime/` from Python, once for each seat of a team of threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.c import loader, threads, toolchain
from sparsec.cache import remembered
from sparsec.frozen import frozen

Argument = NDArray[Any] | int


@frozen(slots=True)
class Helpers:
    """Functions that are built together, once for each index type.

    Each is `sc_NAME_INTEGER(seat, team, ...)`, and is listed with its arrays (`a`) and numbers (`n`).
    """

    parameters: tuple[tuple[str, str], ...]

    @staticmethod
    def of(**parameters: str) -> "Helpers":
        return Helpers(tuple(parameters.items()))

    def run(self, name: str, index_type: str, team: int, *arguments: Argument) -> None:
        passed = [loader.pointer(given) if isinstance(given, np.ndarray) else given for given in arguments]
        _function(self, name, index_type)(team, *passed)


@cache
def _function(helpers: Helpers, name: str, index_type: str) -> Callable[..., int]:
    toolchain.load_early(threads.team)
    source = remembered(("helpers", helpers.parameters, index_type), lambda: _source(helpers, index_type))
    kinds = ["pointer" if kind == "a" else "int64" for kind in f"n{dict(helpers.parameters)[name]}"]
    return threads.connected(source).pinned().function(f"sparsec_{name}", kinds)


def _source(helpers: Helpers, index_type: str) -> str:
    from sparsec.backends.c.printer import with_support

    return with_support("".join(_entry_point(*each, index_type) for each in helpers.parameters))


def _entry_point(name: str, kinds: str, index_type: str) -> str:
    names = ["team", *(f"{kind}{number}" for number, kind in enumerate(kinds))]
    declared = [f"void *{own}" if own[0] == "a" else f"int64_t {own}" for own in names]
    return f"""
typedef struct {{ {"; ".join(declared)}; }} {name}_job;

static void {name}(void *closure, int64_t seat) {{
  const {name}_job *job = closure;
  sc_{name}_{index_type}(seat, {", ".join(f"job->{own}" for own in names)});
}}

int sparsec_{name}({", ".join(declared)}) {{
  return sc_run_team({name}, &({name}_job){{{", ".join(names)}}}, team), 0;
}}
"""
