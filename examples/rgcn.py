"""One layer of a relational graph convolution, as a single expression with no schedule."""

import relational

import sparsec


def main() -> None:
    layer = relational.from_command_line(__doc__)
    rgcn = sparsec.compile("Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]", A=layer.A, X=layer.X, W=layer.W)
    on_graph = rgcn.bind(A=layer.A)
    relational.report(layer, lambda: on_graph(X=layer.X, W=layer.W))


if __name__ == "__main__":
    main()
