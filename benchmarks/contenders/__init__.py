"""Who races.

A peer's module has a function for each operation that it can do. That function takes SciPy and
NumPy operands, converts them, and returns the call to time, which allocates its result. The
module's `export` turns that result back into a SciPy or NumPy object.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workloads import Operands, Workload

import sparsec

Call = Callable[[], Any]

OURS = ("sparsec", "sparsec-bound")
REFERENCE = "scipy"
MKL_LIBRARY = max(Path(sys.prefix, "lib").glob("libmkl_rt.so*"), default=None)


def installed_peers() -> list[str]:
    packages = [name for name in (REFERENCE, "torch", "graphblas") if find_spec(name)]
    return [*packages, *(["mkl", "mkl-bound"] if MKL_LIBRARY else [])]


def is_bound(contender: str) -> bool:
    """Whether it may analyse the sparse operand ahead of the timed calls."""
    return contender.endswith("-bound")


def prepare(contender: str, workload: Workload, operands: Operands) -> tuple[Call, Any] | None:
    """The call to time and its exported result, or None if the contender lacks this workload."""
    if contender in OURS:
        call = _with_sparsec(workload, operands, is_bound(contender))
        return None if call is None else (call, call())
    peer = import_module(f"{__name__}.with_{contender.removesuffix('-bound')}")
    operation = getattr(peer, workload.operation + "_bound" * is_bound(contender), None)
    if operation is None:
        return None
    call = operation(**operands)
    return call, peer.export(call())


def _with_sparsec(workload: Workload, operands: Operands, bind: bool) -> Call | None:
    kernel = sparsec.compile(workload.program, operands)
    if bind:
        if workload.bound is None:
            return None
        kernel = kernel.bind({workload.bound: operands[workload.bound]})
        operands = {name: operand for name, operand in operands.items() if name != workload.bound}
    return lambda: kernel(**operands)
