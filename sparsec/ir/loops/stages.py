"""What the host does to run a program on a GPU: it sizes the temporaries, and launches stages in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field

from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.abi import Parameter

Triple = tuple[ir.Expr, ir.Expr, ir.Expr]


@frozen(slots=True)
class Stage:
    """One `__global__` function. Its loops stride over the grid, so any `grid` gives the same result."""

    name: str
    grid: Triple
    block: tuple[int, int, int]


@frozen(slots=True)
class Repeat:
    """The steps of a scan. `step` is the parameter that counts them."""

    step: Parameter
    count: ir.Expr
    stages: tuple[Stage | Repeat, ...]


@frozen(slots=True)
class GlobalArray:
    parameter: Parameter
    dtype: str
    count: ir.Expr


@frozen(slots=True)
class Host:
    """Its expressions use the `numbers` that a call passes, and the `lets` that follow from those."""

    numbers: dict[ir.Var, Parameter]
    lets: tuple[ir.Let, ...]
    temporaries: tuple[GlobalArray, ...]
    stages: tuple[Stage | Repeat, ...]
    can_fail: bool  # if not, nothing has to wait for its status
    signatures: Mapping[str, tuple[Parameter, ...]] = field(default_factory=dict)  # of each stage
