"""`GCNConv` and `SAGEConv`: PyTorch Geometric's layers, as programs over `adjacency` or `incidence`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import linear

from sparsec.errors import OperandError
from sparsec.nn.convolution import check_aggregation
from sparsec.torch import arguments
from sparsec.torch.arguments import Features, Size, is_sparse
from sparsec.torch.autograd import eager
from sparsec.torch.functions import evaluate
from sparsec.torch.gpu import read_only
from sparsec.torch.linear import Linear, is_bare
from sparsec.torch.matrices import Incidence, adjacency, incidence, listed, occupied
from sparsec.torch.tensors import HALVES, as_array

GCN = "Y[i,f] = sum(j, A[i,j] * H[j,f]) + bias[f]"
NARROW_GCN = "Y[i,o] = A[i,j] * X[j,f] * W[o,f] + bias[o]"
WEIGHTED_GCN = """
    degree[i] = sum(e, B[i,e] * w[e])
    scale[i] = 1 / sqrt(degree[i]) where degree[i] != 0
    Y[i,f] = scale[i] * sum(e, B[i,e] * w[e] * scale[src[e]] * H[src[e],f]) + bias[f]
"""
WEIGHTED_SUM = "Y[i,f] = sum(e, B[i,e] * w[e] * H[src[e],f]) + bias[f]"

SAGE = "Y[i,o] = A[i,j] * H[j,f] * W[o,f] + {own}[i,g] * root[o,g] + bias[o]"
GATHER = "Y[i,f] = sum(j, A[i,j] * H[j,f])"
_NARROW = 2**13  # weights; PyTorch multiplies by more of them faster than a kernel does
WEIGHTED_SAGE = """
    count[i] = sum(e, B[i,e])
    M[i,f] = {aggr}(e, w[e] * H[src[e],f] where stored(B[i,e]))
    Y[i,f] = M[i,f] where count[i] > 0
"""


class GCNConv(torch.nn.Module):
    """The graph convolution, with the arguments and the `state_dict` of PyTorch Geometric's."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
        **unsupported: Any,
    ) -> None:
        super().__init__()
        arguments.check_options(self, unsupported, flow)
        arguments.check_choice("aggr", aggr, ("add", "sum"))
        if add_self_loops and not normalize:
            raise OperandError(
                "add_self_loops=True needs normalize=True; add the loops to edge_index instead"
            )
        self.in_channels = arguments.width("in_channels", in_channels)
        self.out_channels = arguments.positive("out_channels", out_channels)
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.aggr, self.flow = aggr, flow

        self.lin = Linear(self.in_channels, self.out_channels, bias=False, is_glorot=True)
        self.bias: Parameter | None
        self.register_parameter("bias", Parameter(torch.empty(self.out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Also forgets the graph that `cached` keeps."""
        self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._cached: dict[torch.dtype, tuple[str, dict[str, Any]]] = {}

    @eager
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if arguments.is_pair(x):
            raise OperandError("GCNConv does not take a pair for x; SAGEConv and the attention layers do")
        X = arguments.features("x", x)
        W = self.lin.weight_for(X) if is_bare(self.lin) else None
        program, graph = self._cached.get(x.dtype) or self._prepared(x, edge_index, edge_weight)
        if program == GCN and W is not None and _suits_one_kernel(W):
            return _evaluated(NARROW_GCN, **graph, X=X, W=W, bias=_or_zeros(self.bias, len(W), X))
        H = self.lin(X)
        return _evaluated(program, **graph, H=H, bias=_or_zeros(self.bias, H.shape[1], X)).to(x.dtype)

    def _prepared(self, x: Tensor, edge_index: Tensor, weights: Tensor | None) -> tuple[str, dict[str, Any]]:
        """The program for this graph, and the operands that describe the graph."""
        nodes, loops, is_matrix = x.shape[0], self.add_self_loops, is_sparse(edge_index)
        if is_matrix and weights is not None:
            raise OperandError("a sparse adjacency holds its own weights; leave edge_weight out")
        graph: dict[str, Any]
        if weights is None and not (is_matrix and edge_index.requires_grad):
            # As in PyTorch Geometric, a matrix keeps its own loops, and only weighted loops are improved.
            A = adjacency(
                edge_index,
                nodes,
                "symmetric" if self.normalize else "sum",
                self_loops=loops and not is_matrix,
                diagonal=1 + self.improved if loops and is_matrix else 0,
                flow=self.flow,
                dtype=x.dtype,
                layer=self,
            )
            program, graph = GCN, {"A": A}
        else:
            edges = incidence(edge_index, nodes, self_loops=loops, flow=self.flow, layer=self)
            w = self._weights(edges, edge_index, weights, torch.promote_types(x.dtype, torch.float32))
            program = WEIGHTED_GCN if self.normalize else WEIGHTED_SUM
            graph = {"B": edges.B, "src": edges.src, "w": w}
        if self.cached and self.normalize and not ("w" in graph and graph["w"].requires_grad):
            copied = {"w": read_only(as_array(graph["w"]).copy())} if "w" in graph else {}
            self._cached[x.dtype] = program, graph | copied
        return program, graph

    def _weights(self, edges: Incidence, edge_index: Tensor, given: Tensor | None, dtype: Any) -> Tensor:
        """A weight for each of `edges`. A given loop's weight replaces the new one's, or in a matrix adds."""
        if given is None:
            coo = listed(edge_index)
            ends, w = coo.indices(), coo.values().to(dtype)
        else:
            column = given.squeeze(1) if isinstance(given, Tensor) and given.ndim == 2 else given
            ends, w = edge_index, arguments.per_edge("edge_weight", column, edge_index.shape[1], 1).to(dtype)
        if not self.add_self_loops:
            return w
        loops = w.new_full((edges.B.shape[0],), 1 + self.improved)
        if len(edges.kept) < w.shape[0]:
            are_loops = ends[0] == ends[1]
            loops = loops.index_put((ends[0][are_loops],), w[are_loops], accumulate=given is None)
            w = w[~are_loops]
        return torch.cat([w, loops])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached": {}, "_compiled_call_impl": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class SAGEConv(torch.nn.Module):
    """The GraphSAGE layer, with the arguments and the `state_dict` of PyTorch Geometric's."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
        **unsupported: Any,
    ) -> None:
        super().__init__()
        arguments.check_options(self, unsupported, flow)
        check_aggregation(aggr)
        width, width_own = arguments.widths(in_channels)
        if project and width < 0:
            raise OperandError("project=True needs in_channels, which cannot be left to the first input")
        self.in_channels, self.out_channels = in_channels, arguments.positive("out_channels", out_channels)
        self.aggr, self.flow = aggr, flow
        self.normalize, self.root_weight, self.project = normalize, root_weight, project

        if project:
            self.lin = Linear(width, width, bias=True, is_glorot=False)
        self.lin_l = Linear(width, self.out_channels, bias=bias, is_glorot=False)
        if root_weight:
            self.lin_r = Linear(width_own, self.out_channels, bias=False, is_glorot=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for child in self.children():
            if isinstance(child, Linear):
                child.reset_parameters()

    @eager
    def forward(self, x: Features, edge_index: Tensor, size: Size = None) -> Tensor:
        sources, own, counts = arguments.node_sets(x, edge_index, size)
        H = self.lin(sources).relu() if self.project else sources
        own = own if self.root_weight else None
        if is_bare(self.lin_l) and (own is None or is_bare(self.lin_r)):
            Y = self._from_weights(H, own, edge_index, counts)
        else:
            Y = self.lin_l(self._gathered(H, edge_index, counts).to(H.dtype))
            Y = Y if own is None else Y + self.lin_r(own)
        return (torch.nn.functional.normalize(Y, dim=1) if self.normalize else Y).to(sources.dtype)

    @property
    def _reduction(self) -> str:
        return "sum" if self.aggr == "add" else self.aggr

    def _adjacency(self, H: Tensor, edge_index: Tensor, counts: tuple[int, int]) -> Any:
        """None unless what a node gathers is a constant matrix times the features."""
        if self.aggr in ("max", "min") or (is_sparse(edge_index) and edge_index.requires_grad):
            return None
        return adjacency(edge_index, counts, self._reduction, flow=self.flow, dtype=H.dtype, layer=self)

    def _gathered(self, H: Tensor, edge_index: Tensor, counts: tuple[int, int]) -> Tensor:
        if (A := self._adjacency(H, edge_index, counts)) is not None:
            return _evaluated(GATHER, A=A, H=H)
        edges = incidence(edge_index, counts, flow=self.flow, layer=self)
        w = listed(edge_index).values().to(H.dtype) if is_sparse(edge_index) else H.new_ones(len(edges.src))
        return _evaluated(WEIGHTED_SAGE.format(aggr=self._reduction), B=edges.B, src=edges.src, w=w, H=H)

    def _from_weights(
        self, H: Tensor, X: Tensor | None, edge_index: Tensor, counts: tuple[int, int]
    ) -> Tensor:
        """Projects wherever that is cheapest."""
        W, bias, A = self.lin_l.weight_for(H), self.lin_l.bias, self._adjacency(H, edge_index, counts)
        if X is None:
            Y = W.new_zeros(()) if bias is None else bias
        elif _suits_one_kernel(W, root := self.lin_r.weight_for(X)) and A is not None:
            own = "H" if X is H else "X"  # one operand gets one gradient, where two would have to be added
            added = _or_zeros(bias, len(W), W)
            return _evaluated(SAGE.format(own=own), A=A, W=W, root=root, bias=added, **{"H": H, own: X})
        else:
            Y = linear(X, root, bias)
        if A is None:
            return _plus_product(Y, self._gathered(H, edge_index, counts).to(W.dtype), W.T)
        return _plus_neighbours(Y, A, H, W)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"


def _evaluated(program: str, **operands: Any) -> Tensor:
    result: Tensor = evaluate(program, operands)
    return result


def _or_zeros(bias: Tensor | None, width: int, like: Tensor) -> Tensor:
    return like.new_zeros(width) if bias is None else bias


def _suits_one_kernel(*weights: Tensor) -> bool:
    """Whether to project in the kernel too, which spares the passes and the calls between the steps."""
    suit = all(W.numel() <= _NARROW and W.is_cpu and W.dtype not in HALVES for W in weights)
    return suit and not torch.is_autocast_enabled("cpu")


def _plus_neighbours(Y: Tensor, A: Any, H: Tensor, W: Tensor) -> Tensor:
    """`Y + A @ H @ W.T`."""
    # Most nodes of a sampled graph only send. For a GPU, finding the others takes longer than it saves.
    if not H.is_cuda and 2 * len((found := occupied(A))[0]) < A.shape[0]:
        rows, receiving = found
        messages = linear(evaluate(GATHER, A=receiving, H=H).to(W.dtype), W)
        if _may_overwrite(Y, messages):
            return Y.index_add_(0, rows, messages)
        return Y.to(messages.dtype).expand(A.shape[0], len(W)).index_add(0, rows, messages)
    if 2 * len(W) <= H.shape[1]:  # sums commute with the projection, so gather the narrower rows
        return Y.add(evaluate(GATHER, A=A, H=linear(H, W)))
    return _plus_product(Y, evaluate(GATHER, A=A, H=H).to(W.dtype), W.T)


def _plus_product(Y: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return Y.addmm_(left, right) if _may_overwrite(Y, left, right) else torch.addmm(Y, left, right)


def _may_overwrite(Y: Tensor, *terms: Tensor) -> bool:
    """Whether `Y` is the root's product, and can take the terms in place. A copy costs a tenth of a step."""
    try:
        return Y.ndim == 2 and all(tensor.data_ptr() and tensor.dtype == Y.dtype for tensor in (Y, *terms))
    except RuntimeError:  # the wrappers of `torch.func` have no memory, and may stand for a batch
        return False
