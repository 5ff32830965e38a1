"""Operands in the other forms that users hold them in, against SciPy on the same objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import report
import scipy.sparse as sp
from contenders import OURS, REFERENCE
from inputs import Input, values
from race import Settings, race
from worker import started
from workloads import WORKLOADS, Operands, UnsuitableInputError, Workload

MOST_PADDING = 30  # stored values for each entry


def shuffled(A: sp.csr_array) -> sp.coo_array:
    entries, order = A.tocoo(), np.random.default_rng(0).permutation(A.nnz)
    return sp.coo_array((entries.data[order], (entries.row[order], entries.col[order])), A.shape)


def _unsorted(A: sp.csr_array) -> sp.csr_array:
    """As `@` and indexing by columns leave a matrix."""
    rows = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    order = np.lexsort((np.random.default_rng(0).random(A.nnz), rows))
    return sp.csr_array((A.data[order], A.indices[order], A.indptr), A.shape)


def _blocks(A: sp.csr_array, size: int) -> sp.bsr_array:
    """Each entry of its leading rows and columns becomes a block."""
    corner = A[: max(1, A.shape[0] // size), : max(1, A.shape[1] // size)]
    return sp.kron(corner, values(size, size, dtype=A.dtype), format="csr").tobsr((size, size))


def diagonals(A: sp.csr_array) -> sp.dia_array:
    entries = A.tocoo()
    if len(np.unique(entries.col - entries.row)) * A.shape[1] > MOST_PADDING * A.nnz:
        raise UnsuitableInputError("it has too many diagonals")
    return A.todia()


def _complex(A: sp.csr_array) -> sp.csr_array:
    return A * np.complex64(1 + 1j)


def _held(source: Input, workload: Workload, form: Callable[[sp.csr_array], Any]) -> Operands:
    operands = workload.operands(source)
    A = operands["A"] = form(operands["A"])
    if "X" in operands:
        operands["X"] = operands["X"][: A.shape[1]].astype(A.dtype)
    return operands


def _as(name: str, form: Callable[[sp.csr_array], Any]) -> Workload:
    return replace(WORKLOADS[name], operands=partial(_held, workload=WORKLOADS[name], form=form))


def _from_the_left(source: Input) -> Operands:
    A = source.matrix(np.float32)
    return {"A": A, "X": values(32, A.shape[0])}


def _alone(source: Input) -> Operands:
    return {"A": source.matrix()}


FORMS = {
    "spmv, CSC": _as("spmv", sp.csc_array),
    "spmv, sorted COO": _as("spmv", sp.coo_array),
    "spmv, shuffled COO": _as("spmv", shuffled),
    "spmv, DIA": _as("spmv", diagonals),
    "spmv, 16 x 16 blocks": _as("spmv", partial(_blocks, size=16)),
    "spmm32, shuffled COO": _as("spmm32", shuffled),
    "spmm32, 16 x 16 blocks": _as("spmm32", partial(_blocks, size=16)),
    "spmm32, complex": _as("spmm32", _complex),
    "dense times sparse": Workload("left_product", "Y[k,j] = X[k,i] * A[i,j]", _from_the_left),
    "sum3, one unsorted": _as("sum3", _unsorted),
    "transpose": Workload("transpose", "B[j,i] = A[i,j]", _alone),
}


def run(settings: Settings) -> bool:
    results, failed = {}, False
    with started(REFERENCE, *OURS) as workers:
        for name, workload in FORMS.items():
            heats = (race(name, workers, workload, source, settings.turns) for source in settings.sources)
            results[name] = [heat for heat in heats if heat]
            failed |= report.failures(name, results[name])
    print(report.summary(results, "speed-up over SciPy"), flush=True)
    return failed
