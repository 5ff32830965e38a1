"""A spread of real kernels, which between them give every pass something to do."""

import sparsec
from sparsec.runtime.kernel import state_of
from support.examples import dense, large

SPMV, SPMM = "y[i] = A[i,j] * x[j]", "Y[i,k] = A[i,j] * X[j,k]"
RGCN = "Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]"
CHAIN = "y[i] = A[i,j] * sum(k, A[j,k] * sum(l, A[k,l] * x[l]))"
CSR = {"A": "csr"}
BOTH_CSR = {"A": "csr", "B": "csr"}

SPREAD = {
    "spmv": lambda: sparsec.compile(SPMV, formats=CSR),
    "bound spmv": lambda: sparsec.compile(SPMV, formats=CSR).bind(A=large(3000, 3000, 30_000)),
    "spmm": lambda: sparsec.compile(SPMM, formats=CSR),
    "narrow spmm": lambda: sparsec.compile(SPMM, formats=CSR, sizes={"k": 32}, dtype="float32"),
    "spgemm": lambda: sparsec.compile("C[i,k] = A[i,j] * B[j,k]", formats=BOTH_CSR),
    "sum": lambda: sparsec.compile("C[i,j] = A[i,j] + B[i,j]", formats=BOTH_CSR),
    "transpose": lambda: sparsec.compile("C[j,i] = A[i,j]", formats=CSR),
    "window": lambda: sparsec.compile("y[i] = x[i] * sum(j, x[j] where abs(i - j) <= 2)"),
    "rgcn": lambda: sparsec.compile(RGCN, formats={"A": "csf"}, sizes={"f": 32, "o": 32}, dtype="float32"),
    "chain": lambda: sparsec.compile(CHAIN, A=large(3000, 3000, 4500), x=dense(3000)),
    "scatter": lambda: sparsec.compile("Y[dst[e],f] max= sigmoid(X[src[e],f])"),
    "scan": lambda: sparsec.compile("X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]", formats=CSR),
    "solve": lambda: sparsec.compile("for i: x[i] = sum(j, A[i,j] * x[j] where j < i) - A[i,i]", formats=CSR),
    "loop": lambda: sparsec.compile("while x[0] > 1: x[i] = A[i,j] * x[j]", A=large(9, 9, 20), x=dense(9)),
    "cuda spmv": lambda: sparsec.compile(SPMV, formats=CSR, target="cuda"),
    "cuda spmm": lambda: sparsec.compile(SPMM, formats=CSR, sizes={"k": 32}, target="cuda"),
    "cuda scatter": lambda: sparsec.compile("Y[dst[e],f] += X[src[e],f]", target="cuda"),
}


def compilation(kernel):
    """What each pass makes of `kernel`."""
    state = state_of(kernel)
    return state.family.compilation(state.variant())
