"""Sparse results whose pattern is known: refilled in place, against unbound calls and SciPy."""

from itertools import product
from typing import Any

import numpy as np
import report
from contenders import PLAIN, REFERENCE, REFILL
from inputs import Input, values
from race import Settings, race
from worker import started
from workloads import WORKLOADS, Operands, Workload

MESH_DIMENSIONS = {"quadrilaterals": 2, "hexahedra": 3}


def _elements(source: Input) -> Operands:
    """The corners of each cell in a grid of about `source.rows` nodes, and a matrix for each cell."""
    dimensions = MESH_DIMENSIONS[source.name]
    side = max(2, round(source.rows ** (1 / dimensions)))
    nodes = np.arange(side**dimensions, dtype=np.int32).reshape((side,) * dimensions)
    corners = product((slice(-1), slice(1, None)), repeat=dimensions)
    d = np.stack([nodes[corner].ravel() for corner in corners], axis=1)
    return {"d": d, "E": values(*d.shape, d.shape[1], dtype=np.float64)}


def _as_csr(operands: Operands) -> dict[str, Any]:
    return {"formats": {"K": "csr"}, "shapes": {"K": (int(operands["d"].max()) + 1,) * 2}}


ASSEMBLY = Workload("assembly", "K[d[e,a], d[e,b]] = E[e,a,b]", _elements, options=_as_csr)


def run(settings: Settings) -> bool:
    meshes = [Input(name, settings.rows) for name in MESH_DIMENSIONS]
    contenders, failed = (REFERENCE, PLAIN, REFILL), False
    with started(*contenders) as workers:
        for title, workload, sources in (
            ("spgemm refill", WORKLOADS["spgemm"], settings.sources),
            ("assembly refill", ASSEMBLY, meshes),
        ):
            heats = [
                heat for each in sources if (heat := race(title, workers, workload, each, settings.turns))
            ]
            pairs = [(PLAIN, REFILL), (REFERENCE, REFILL), (REFERENCE, PLAIN)]
            print(report.comparison(title, heats, contenders, pairs), flush=True)
            failed |= report.failures(title, heats)
    return failed
