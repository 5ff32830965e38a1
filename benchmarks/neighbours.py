"""Variations on SpMM against SpMM itself, all as plain calls. No library has a routine for most."""

import numpy as np
import report
from contenders import PLAIN, REFERENCE
from inputs import Input, values
from race import Entry, Settings, compare
from worker import started
from workloads import Operands, Workload, spmm

SPMM = spmm(32)


def _with_scales(source: Input) -> Operands:
    operands = SPMM.operands(source)
    rows, columns = operands["A"].shape
    return operands | {"d": values(rows, seed=1), "e": values(columns, seed=2)}


def _with_both_signs(source: Input) -> Operands:
    operands = SPMM.operands(source)
    return operands | {"X": operands["X"] - np.float32(1)}


VARIANTS = {
    "spmm32": SPMM,
    "scaled": Workload("scaled_product", "Y[i,k] = d[i] * A[i,j] * e[j] * X[j,k]", _with_scales),
    "relu": Workload("relu_product", "Y[i,k] = relu(sum(j, A[i,j] * X[j,k]))", _with_both_signs),
    "max": Workload("neighbour_max", "Y[i,k] = max(j, X[j,k] where stored(A[i,j]))", SPMM.operands),
    "spmm40": spmm(40),
    "spmm41": spmm(41),
}
# A width of 41 is more work than 32, so it also meets the nearest width that fills whole vectors.
PAIRS = [*((name, "spmm32") for name in ("scaled", "relu", "max", "spmm41")), ("spmm41", "spmm40")]


def run(settings: Settings) -> bool:
    heats = []
    with started(REFERENCE, *[PLAIN] * len(VARIANTS)) as (reference, *workers):
        for source in settings.sources:
            entries = {
                name: Entry(worker, workload, source)
                for worker, (name, workload) in zip(workers, VARIANTS.items(), strict=True)
            }
            if heat := compare("neighbours", reference, entries, source, settings.turns):
                heats.append(heat)
    print(report.comparison("neighbours", heats, ["spmm32"], PAIRS), flush=True)
    return report.failures("neighbours", heats)
