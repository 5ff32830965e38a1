"""The layer of rgcn.py scheduled by hand, with its (relation, node) pairs bucketed by length into ELL.

A row of `A` is one pair, and most have one or two edges. `bucket_rows` gives each of those lengths a loop of
constant extent, and leaves the long rows compressed. `blockize` keeps each such sum together with its init.
"""

import relational

import sparsec

PROGRAM = """
    H[p,f] = A[p,j] * X[j,f]
    Y[row[p],o] = H[p,f] * W[rel[p],f,o]
"""
SCHEDULE = """
    bucket_rows(H, 1, 2, 4)
    unroll(H_ell2.j); blockize(H_ell2.j, inner_init=True)
    unroll(H_ell4.j); blockize(H_ell4.j, inner_init=True)
    compute_at(H, Y.p)
    reorder(Y.f, Y.o); vectorize(Y.o)
"""


def main() -> None:
    layer = relational.from_command_line(__doc__)
    rows, relation, target = relational.by_pair(layer.A)
    graph = {"A": rows, "rel": relation, "row": target}
    shapes = {"Y": (len(layer.X), layer.W.shape[2])}
    kernel = sparsec.compile(PROGRAM, graph, X=layer.X, W=layer.W, shapes=shapes, schedule=SCHEDULE).bind(
        **graph
    )
    relational.report(layer, lambda: kernel(X=layer.X, W=layer.W))


if __name__ == "__main__":
    main()
