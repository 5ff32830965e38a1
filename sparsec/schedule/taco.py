"""TACO's names for steps. Each stands for one of sparsec's, which is what a schedule keeps and prints."""

import re
from collections.abc import Callable

from sparsec.schedule.arguments import Word
from sparsec.schedule.step import STEPS, Step

_AXES = {"GPUBlock": "blockIdx.x", "GPUWarp": "threadIdx.y", "GPUThread": "threadIdx.x"}
_UNITS = Word("the unit", choices=("CPUThread", "CPUVector", *_AXES))
_RACES = Word("the strategy", choices=("NoRaces", "IgnoreRaces", "Atomics", "Temporary", "ParallelReduction"))


def with_semicolons(text: str) -> str:
    """TACO puts commas between steps. Only the depth of parentheses tells those from a statement's own."""
    depth, pieces = 0, []
    for piece in re.findall(r"#.*|\n|.", text):
        depth += (piece == "(") - (piece == ")")
        pieces.append(";" if piece == "," and depth == 0 else piece)
    return "".join(pieces)


def parallelize(loop: str, unit: str, races: str = "NoRaces") -> Step:
    """TACO's spelling of `parallel`, `vectorize` and `bind`. A race that is not atomic is refused."""
    is_atomic = _RACES.check(races) == "Atomics"
    if _UNITS.check(unit) in _AXES:
        return STEPS["bind"].checked(loop, _AXES[unit])
    if unit == "CPUVector":
        return STEPS["vectorize"].checked(loop)
    return STEPS["parallel"].checked(loop, atomic=is_atomic)


def divide(loop: str, outer: str, inner: str, parts: int) -> Step:
    """TACO's spelling of `split` into `parts`."""
    return STEPS["split"].checked(loop, outer, inner, parts=parts)


SPELLINGS: dict[str, Callable[..., Step]] = {"parallelize": parallelize, "divide": divide}
