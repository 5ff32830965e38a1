"""Race the CUDA target against cuSPARSE, as PyTorch calls it, and the layers against PyG's.

All operands are on the GPU beforehand, and a kernel's sparse one is bound. Each result is checked against
the peer's. The exit status is 1 if one differs.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import report
import torch
import torch_geometric
from contenders.with_pyg import RGCNConv
from inputs import GENERATORS, Input, values
from workloads import WORKLOADS

import sparsec
import sparsec.torch

WIDTH, HEADS = 32, 4
CALLS = 20  # in one turn, which ends by waiting for the GPU

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # ours and the peer's
Races = Mapping[str, tuple[Callable[[Input, str], Pair], str]]  # with the name of the peer


def _ours(text: str, A: Any, **tensors: torch.Tensor) -> Callable[[], Any]:
    arrays = {name: cupy.from_dlpack(tensor) for name, tensor in tensors.items()}
    kernel = sparsec.compile(text, A=A, **arrays, target="cuda").bind(A=A)
    return lambda: kernel(**arrays)


def _operands(source: Input, device: str) -> tuple[Any, torch.Tensor, torch.Tensor, torch.Tensor]:
    """A matrix as SciPy and as PyTorch hold it, and features for its rows and for its columns."""
    A = source.matrix("float32")
    theirs = torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape, check_invariants=True)
    U, V = (torch.from_numpy(values(size, WIDTH, seed=n)).to(device) for n, size in enumerate(A.shape))
    return A, theirs.to(device), U, V


def spmv(source: Input, device: str) -> Pair:
    A, theirs, _, X = _operands(source, device)
    x = X[:, 0].contiguous()
    return _ours("y[i] = A[i,j] * x[j]", A, x=x), lambda: theirs @ x


def spmm(source: Input, device: str) -> Pair:
    A, theirs, _, X = _operands(source, device)
    return _ours("Y[i,k] = A[i,j] * X[j,k]", A, X=X), lambda: theirs @ X


def sddmm(source: Input, device: str) -> Pair:
    A, theirs, U, V = _operands(source, device)
    ours = _ours("S[i,j] = sum(k, U[i,k] * V[j,k]) where stored(A[i,j])", A, U=U, V=V)
    return lambda: ours().data, lambda: torch.sparse.sampled_addmm(theirs, U, V.T, beta=0).values()


def rgcn(source: Input, device: str) -> Pair:
    A, X, W = WORKLOADS["rgcn"].operands(source).values()
    X, W = (torch.from_numpy(array).to(device) for array in (X, W))
    relation, target, origin = (torch.from_numpy(c).long().to(device) for c in A.coords)
    layer = RGCNConv(*W.shape[1:], len(W), root_weight=False, bias=False).requires_grad_(False).to(device)
    layer.load_state_dict({"weight": W})
    features, edges = (X, torch.empty(A.shape[1], 0, device=device)), torch.stack([origin, target])
    return _ours(WORKLOADS["rgcn"].program, A, X=X, W=W), lambda: layer(features, edges, relation)


def _training(name: str, source: Input, device: str) -> Pair:
    """A layer's forward and backward pass on `edge_index`, which give the gradient of its input."""
    pattern = source.typed_pattern()
    relation, target, origin = (torch.from_numpy(c).long().to(device) for c in pattern.coords)
    x = torch.from_numpy(values(max(pattern.shape[1:]), WIDTH) - 1).to(device).requires_grad_()
    cotangent, graph = x.detach().flip(0), [torch.stack([origin, target])]
    sizes = [WIDTH, WIDTH // HEADS, HEADS] if name.startswith("GAT") else [WIDTH, WIDTH]
    if name == "RGCNConv":
        sizes, graph = [*sizes, pattern.shape[0]], [*graph, relation]
    ours, theirs = (
        getattr(library, name)(*sizes).to(device) for library in (sparsec.torch, torch_geometric.nn)
    )
    ours.load_state_dict(theirs.state_dict())

    def step(layer: torch.nn.Module) -> torch.Tensor:
        return torch.autograd.grad(layer(x, *graph), [x, *layer.parameters()], cotangent)[0]

    return partial(step, ours), partial(step, theirs)


KERNELS: Races = {
    "spmv": (spmv, "cuSPARSE"),
    "spmm": (spmm, "cuSPARSE"),
    "sddmm": (sddmm, "cuSPARSE"),
    "rgcn": (rgcn, "PyG"),
}
LAYERS: Races = {
    name: (partial(_training, name), "PyG")
    for name in ("GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "RGCNConv")
}


def _agree(ours: Any, theirs: torch.Tensor) -> bool:
    """Each element to a thousandth of itself, or of a typical one, where terms cancel."""
    return torch.allclose(
        torch.from_dlpack(ours), theirs, rtol=1e-3, atol=1e-3 * theirs.abs().median().item()
    )


def _seconds(call: Callable[[], Any], calls: int) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    cupy.cuda.runtime.deviceSynchronize()
    return (time.perf_counter() - start) / calls


def race(races: Races, sources: list[Input], turns: int, device: str = "cuda", calls: int = CALLS) -> bool:
    """Print a table for each workload, and say whether a result differed."""
    failed = False
    for name, (workload, peer) in races.items():
        rows, speedups = [[name, "sparsec (ms)", f"{peer} (ms)", "speed-up"]], []
        for source in sources:
            pair = workload(source, device)
            for _ in range(2):  # RGCNConv repacks a graph that comes again
                found = pair[0]()
            if not _agree(found, pair[1]()):
                print(f"{name} on {source.name} differs from {peer}'s", file=sys.stderr)
                failed = True
                continue
            times = [[_seconds(call, calls) for call in pair] for _ in range(turns)]
            ours, theirs = map(statistics.median, zip(*times, strict=True))
            speedups.append(theirs / ours)
            rows.append([source.name, f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", report.cell(speedups[-1])])
        print(report.table([*rows, [report.MEAN, "", "", report.mean_cell(speedups)]]), flush=True)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs="+", type=Path, default=[], help="in place of generated inputs")
    parser.add_argument("--rows", type=int, default=500_000, help="the scale of the generated inputs")
    parser.add_argument("--turns", type=int, default=7, help="a time is the median of this many turns")
    every = {**KERNELS, **LAYERS}
    parser.add_argument("--only", nargs="+", choices=every, default=every, help="the workloads to run")
    args = parser.parse_args()
    sources = [Input(file.stem, file=file) for file in args.files]
    races = {name: every[name] for name in args.only}
    return int(race(races, sources or [Input(name, args.rows) for name in GENERATORS], args.turns))


if __name__ == "__main__":
    sys.exit(main())
