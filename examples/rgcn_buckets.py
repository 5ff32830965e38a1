"""The layer of rgcn.py scheduled by hand, with its (relation, node) pairs bucketed by length into ELL.

A row of `A` is one pair, so rows of different relations collide only in the scatter. That lets each
element of `Z` be a complete reduction, which `blockize` keeps together with its init.
"""

import numpy as np
import relational

import sparsec

PROGRAM = """
    Z[p,o] = A[p,j] * X[j,f] * W[rel[p],f,o]
    Y[row[p],o] += Z[p,o]
"""
SCHEDULE = "reorder(Z.o, Z.j, Z.f); blockize(Z.j, inner_init=True)"


def main() -> None:
    layer = relational.from_command_line(__doc__)
    rows, relation, target = relational.by_pair(layer.A)
    kernel = sparsec.compile(
        PROGRAM,
        formats={"A": "ell"},
        dtype="float32",
        dtypes={"rel": "int32", "row": "int32"},
        schedule=SCHEDULE,
    )

    # Lengths within a bucket differ by less than a factor of two, which bounds the padding.
    bucket_of = np.ceil(np.log2(np.diff(rows.indptr)))
    buckets = []
    for bucket in np.unique(bucket_of):
        pairs = np.flatnonzero(bucket_of == bucket)
        buckets.append(kernel.bind(A=rows[pairs], rel=relation[pairs], row=target[pairs]))

    def run() -> relational.Floats:
        Y = np.zeros((len(layer.X), layer.W.shape[2]), np.float32)
        for add_bucket in buckets:
            add_bucket(X=layer.X, W=layer.W, Y=Y, out=Y)
        return Y

    relational.report(layer, run)


if __name__ == "__main__":
    main()
