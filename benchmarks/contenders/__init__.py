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

import numpy as np
import scipy.sparse as sp
from workloads import Operands, Workload

import sparsec

Call = Callable[[], Any]
Export = Callable[[Any], Any]

PLAIN, BOUND, REFILL = "sparsec", "sparsec-bound", "sparsec-refill"
EVALUATE = "sparsec-evaluate"
OURS = (PLAIN, BOUND)
REFERENCE = "scipy"
PACKAGES = {REFERENCE: "scipy", "torch": "torch", "pyg": "torch_geometric", "graphblas": "graphblas"}
MKL_LIBRARY = max(Path(sys.prefix, "lib").glob("libmkl_rt.so*"), default=None)


def installed_peers() -> list[str]:
    packages = [name for name, package in PACKAGES.items() if find_spec(package)]
    return [*packages, *(["mkl", "mkl-bound"] if MKL_LIBRARY else [])]


def is_bound(contender: str) -> bool:
    """Whether it may analyse the sparse operand ahead of the timed calls."""
    return contender.endswith("-bound")


def prepare(contender: str, workload: Workload, operands: Operands) -> tuple[Call, Export] | None:
    """The call to time and what exports its result, or None if the contender lacks this workload."""
    if contender in (*OURS, REFILL, EVALUATE):
        call = _with_sparsec(contender, workload, operands)
        return None if call is None else (call, lambda result: result)
    if contender == REFERENCE and workload.in_scipy:
        return workload.in_scipy(operands), lambda result: result
    peer = import_module(f"{__name__}.with_{contender.removesuffix('-bound').replace('-', '_')}")
    operation = getattr(peer, workload.operation + "_bound" * is_bound(contender), None)
    call = None if operation is None else operation(**operands)
    return None if call is None else (call, peer.export)


def _with_sparsec(contender: str, workload: Workload, operands: Operands) -> Call | None:
    options = workload.options(operands)
    if contender == EVALUATE:
        return lambda: sparsec.evaluate(workload.program, **operands, **options)
    kernel = sparsec.compile(workload.program, operands, **options)
    if contender == REFILL:
        return _refilling(kernel, operands)
    if contender == BOUND:
        if workload.bound is None:
            return None
        kernel = kernel.bind({workload.bound: operands[workload.bound]})
        operands = {name: operand for name, operand in operands.items() if name != workload.bound}
    return lambda: kernel(**operands)


def _refilling(kernel: sparsec.Kernel, operands: Operands) -> Call:
    """Patterns and index arrays are bound, and each call writes into the result of the first."""
    fixed, varying = {}, {}
    for name, operand in operands.items():
        if sp.issparse(operand):
            fixed[name], varying[name] = sparsec.pattern(operand), operand.data
        else:
            (fixed if operand.dtype.kind == "i" else varying)[name] = operand
    kernel = kernel.bind(fixed)
    out = kernel(**varying)
    out.data[:] = np.nan  # so that the check sees only what a refill wrote
    return lambda: kernel(**varying, out=out)
