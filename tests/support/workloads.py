"""The programs that schedules are tried on: familiar kernels, in random formats and extents."""

from dataclasses import dataclass, field

from support import operands
from support.drafts import EXTENTS, Draft, first_valid
from support.reader import parse
from support.tree import reads

PALETTES = [["float64"]] * 4 + [["float32"]] * 3 + [["int32"], ["int64"], ["complex128"], ["int8", "float32"]]


@dataclass(frozen=True)
class Workload:
    text: str
    sparse: str = "A"  # the names of the sparse operands
    same: str = ""  # indices of equal extent
    outputs: tuple = ()
    bounds: dict = field(default_factory=dict)  # of index arrays: the index whose extent bounds each
    shapes: dict = field(default_factory=dict)  # of tensors with no plain access: an index for each extent
    kind: str | None = None  # the format that makes the workload what it is


SCAN = "X[0,i] = x[i]; X[t+1,i] = "
WORKLOADS = [
    Workload("y[i] = A[i,j] * x[j]"),
    Workload("y[j] = A[i,j] * x[i]"),
    Workload("y[i] = 2 * A[i,j] * x[j] + z[i]"),
    Workload("y[i] += A[i,j] * x[j]"),
    Workload("s = A[i,j] * B[i,j]", "AB"),
    Workload("Y[i,k] = A[i,j] * X[j,k]"),
    Workload("Y[i,k] = A[i,j] * X[j,k]", kind="csr"),
    Workload("Y[i,k] = A[i,j] * X[j,k]", kind="bsr"),
    Workload("Y[i,k] = A[i,j] * X[j,k]", ""),
    Workload("y[i] = A[i,j] * x[j]", kind="bsr"),
    Workload("S[i,j] = A[i,j] * U[i,k] * V[j,k]"),
    Workload("D[i,j] = A[i,j] + B[i,j] - C[i,j]", "ABC"),
    Workload("D[i,j] = A[i,j] * B[i,j] + C[j,i]", "ABC"),
    Workload("y[i] = (A[i,j] + B[i,j]) * x[j]", "AB"),
    Workload("C[i,k] = A[i,j] * B[j,k]", "AB"),
    Workload("C[i,k] = D[i,k] + A[i,j] * B[j,k]", "ABD"),
    Workload("C[i,k] = A[i,j] * B[j,k] where M[i,k]", "ABM"),
    Workload("s = A[i,j] * A[i,k] * A[k,j]", same="ijk"),
    Workload("B[i,j] = exp(A[i,j]) where j <= i"),
    Workload("M[i,r] = A[i,j,k] * B[j,r] * C[k,r]"),
    Workload("Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]"),
    Workload("m[i] = max(j, A[i,j])"),
    Workload("m[j] = min(i, A[i,j] - B[i,j])", "AB"),
    Workload("m = max(i, j, -abs(A[i,j]))"),
    Workload("Y[i,k] = max(j, X[j,k] where stored(A[i,j]))"),
    Workload("d[i] = min(j, A[i,j] + x[j] where A[i,j])"),
    Workload("p[i] = argmax(j, A[i,j])"),
    Workload("p[i] = prod(j, A[i,j] where stored(A[i,j]))"),
    Workload("b[i] = any(j, A[i,j] > 2) | all(j, A[i,j] != 0)"),
    Workload("y[i] = relu(sum(j, A[i,j] * x[j]) + z[i])"),
    Workload("y[i] = A[i,i] * x[i]"),
    Workload("Y[d[e],f] = w[e] * X[s[e],f]", "", bounds={"d": "i", "s": "j"}, shapes={"Y": "if", "X": "jf"}),
    Workload("y[d[i]] += A[i,j] * x[j]", bounds={"d": "k"}, shapes={"y": "k"}),
    Workload("m[d[e]] max= s[e]", "", bounds={"d": "i"}, shapes={"m": "i"}),
    Workload(
        "Z[p,o] = A[p,j] * X[j,f] * W[rel[p],f,o]; Y[row[p],o] += Z[p,o]",
        bounds={"rel": "r", "row": "i"},
        shapes={"W": "rfo", "Y": "io"},
    ),
    Workload("T[i,f] = A[i,j] * X[j,f]; Y[i,o] = relu(sum(f, T[i,f] * W[f,o]))"),
    Workload("T[j,o] = X[j,f] * W[f,o]; Y[i,o] = A[i,j] * T[j,o]"),
    Workload("T[i,k] = A[i,j] * B[j,k]; C[i,k] = T[i,k] + D[i,k]", "ABD"),
    Workload("T[i,j] = A[i,j] * U[i,k] * V[j,k]; Y[i,f] = T[i,j] * X[j,f]"),
    Workload("s[i] = A[i,j]; m[i] = max(j, A[i,j])", outputs=("s", "m")),
    Workload("s[i] = sum(j, abs(A[i,j])) + 1; N[i,j] = A[i,j] / s[i]"),
    Workload("m[i] = max(j, A[i,j]); z[i] = sum(j, exp(A[i,j] - m[i]) where A[i,j])", outputs=("m", "z")),
    Workload(SCAN + "A[i,j] * X[t,j]", same="ij"),
    Workload(SCAN + "A[i,j] * X[t,j] + z[i]; y[i] = X[-1,i]", same="ij"),
    Workload(SCAN + "minimum(X[t,i], min(j, A[i,j] + X[t,j] where A[i,j])); y[i] = X[-1,i]", same="ij"),
]


def _extents(rng, workload, indices):
    # A parallel loop stays on one thread when there is little work, so a few cases must be large.
    large = len(indices) <= 3 and "t" not in indices and "prod" not in workload.text and rng.random() < 0.08
    extents = {index: rng.choice([1, *EXTENTS[1:]] if rng.random() < 0.9 else [0, 1]) for index in indices}
    if large:
        extents |= {index: rng.choice([180, 211, 240]) for index in indices[:2]}
    if workload.kind == "bsr":
        extents |= {index: rng.choice([4, 6, 12]) for index in "ij"}
    if "t" in extents:
        extents["t"] = rng.randint(1, 4)
    for index in workload.bounds.values():
        extents[index] = max(extents[index], 1)
    if workload.same:
        extents |= dict.fromkeys(workload.same, 60 if large else extents[workload.same[0]])
    return extents


def _draft(rng, workload):
    draft = Draft(rng, rng.choice(PALETTES))
    draft.statements = parse(workload.text)
    accesses = reads(draft.statements)
    plain = [subscript for read in accesses for subscript in read.subscripts if isinstance(subscript, str)]
    draft.extents = _extents(rng, workload, list(dict.fromkeys([*plain, *workload.bounds.values()])))
    draft.scan = "t" if "t" in draft.extents else None
    draft.index_arrays = set(workload.bounds)
    written = {statement.target.name for statement in draft.statements if not statement.update}
    for read in accesses:
        if read.name in written and read.name in workload.shapes:
            draft.shapes[read.name] = _shape(draft, workload, read)
        elif read.name not in written and read.name not in draft.operands:
            draft.operands[read.name] = _operand(draft, workload, read)
    return draft


def _shape(draft, workload, read):
    return tuple(draft.extents[index] for index in workload.shapes.get(read.name, read.subscripts))


def _operand(draft, workload, read):
    rng, shape = draft.rng, _shape(draft, workload, read)
    if read.name in workload.bounds:
        return operands.index_operand(rng, shape, draft.extents[workload.bounds[read.name]])
    if read.name not in workload.sparse:
        return draft.make_operand(shape, sparse=False)
    # CSR is what most schedules are written for, so it comes up more often than elsewhere.
    kind = workload.kind or ("csr" if len(shape) == 2 and rng.random() < 0.35 else None)
    return operands.sparse_operand(rng, shape, rng.choice(draft.palette), kind=kind)


def workload_case(rng, workload):
    outputs = list(workload.outputs) or None
    return first_valid(lambda: _draft(rng, workload).finish(outputs, plain_call=True, largest_domain=600_000))
