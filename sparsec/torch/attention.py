"""`GATConv` and `GATv2Conv`: PyTorch Geometric's layers, as programs over `adjacency` or `incidence`.

`H` holds what the sources send, and `R` the destinations' own features, both by head.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter

from sparsec.errors import OperandError, ShapeError
from sparsec.frozen import frozen
from sparsec.torch import arguments
from sparsec.torch.arguments import FLOWS, Features, Size, is_sparse
from sparsec.torch.autograd import eager
from sparsec.torch.functions import evaluate
from sparsec.torch.gpu import beside
from sparsec.torch.linear import Linear, glorot, is_bare
from sparsec.torch.matrices import Incidence, adjacency, incidence, listed

# A[i,j] is the logarithm of the number of edges, so parallel edges each count in the softmax.
GAT = """
    own[i,h] = sum(f, R[i,h,f] * a_own[h,f])
    other[j,h] = sum(f, H[j,h,f] * a_other[h,f])
    P[i,j,h] = softmax(j, leaky_relu(own[i,h] + other[j,h], slope) + A[i,j] where stored(A[i,j]))
    Y[i,h,f] = sum(j, P[i,j,h] * H[j,h,f]) + bias[h,f]
"""
GATV2 = """
    S[i,j,h] = sum(f, a[h,f] * leaky_relu(R[i,h,f] + H[j,h,f], slope)) where stored(A[i,j])
    P[i,j,h] = softmax(j, S[i,j,h] + A[i,j] where stored(A[i,j]))
    Y[i,h,f] = sum(j, P[i,j,h] * H[j,h,f]) + bias[h,f]
"""

# With data on each edge: its features `E`, or a weight `alpha` that is dropped out or returned.
GAT_SCORES = """
    own[i,h] = sum(f, R[i,h,f] * a_own[h,f])
    other[j,h] = sum(f, H[j,h,f] * a_other[h,f])
    S[e,h] = leaky_relu(own[dst[e],h] + other[src[e],h]{edge}, slope)
"""
GAT_EDGE, GAT_PROJECTED = " + sum(d, E[e,d] * W[h,d])", " + T[e,h]"
GATV2_SCORES = """
    S[e,h] = sum(f, a[h,f] * leaky_relu(R[dst[e],h,f] + H[src[e],h,f]{edge}, slope))
"""
GATV2_EDGE, GATV2_PROJECTED = " + sum(d, E[e,d] * W[h,f,d])", " + T[e,h,f]"
WEIGHTS = "alpha[e,h] = sum(i, softmax(e, S[e,h] where stored(B[i,e])))"
MESSAGES = "Y[i,h,f] = sum(e, B[i,e] * alpha[e,h] * H[src[e],h,f]) + bias[h,f]"

_FILLS = {"mean": "mean", "sum": "sum", "add": "sum", "max": "amax", "min": "amin", "mul": "prod"}

_Result = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]


@frozen(slots=True)
class _Programs:
    over_adjacency: str
    edge_scores: str
    edge_term: str  # of the scores, from the edges' features as they are given
    projected_term: str  # the same, from what `lin_edge` has made of them


def _stacked(ends: Sequence[NDArray[Any]], like: Tensor) -> Tensor:
    if like.is_cuda:
        return torch.stack([beside(end, like) for end in ends]).long()
    return torch.from_numpy(np.stack(ends)).long()


class _Attention(torch.nn.Module):
    """What the two layers share: all but their projections and their scores."""

    _programs: _Programs
    in_channels: int | tuple[int, int]
    out_channels: int
    heads: int
    concat: bool
    negative_slope: float
    dropout: float
    add_self_loops: bool
    edge_dim: int | None
    fill_value: float | Tensor | str
    residual: bool
    flow: str
    lin_edge: Linear | None
    res: Linear | None
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        dropout: float,
        add_self_loops: bool,
        edge_dim: int | None,
        fill_value: float | Tensor | str,
        residual: bool,
        aggr: str,
        flow: str,
        unsupported: dict[str, Any],
    ) -> None:
        super().__init__()
        arguments.check_options(self, unsupported, flow)
        arguments.check_choice("aggr", aggr, ("add", "sum"))
        if not isinstance(fill_value, Real | Tensor):
            arguments.check_choice("fill_value, unless it is a number or a tensor,", fill_value, (*_FILLS,))
        if not isinstance(dropout, Real) or not 0 <= float(dropout) <= 1:
            raise OperandError(f"dropout must be a probability, not {dropout!r:.40}")
        if not isinstance(negative_slope, Real):
            raise OperandError(f"negative_slope must be a number, not {negative_slope!r:.40}")
        self.in_channels, self.out_channels = in_channels, arguments.positive("out_channels", out_channels)
        self.heads, self.concat = arguments.positive("heads", heads), concat
        self.negative_slope, self.dropout, self.add_self_loops = negative_slope, dropout, add_self_loops
        self.edge_dim = None if edge_dim is None else arguments.width("edge_dim", edge_dim)
        self.fill_value, self.residual, self.aggr, self.flow = fill_value, residual, aggr, flow

    def _projection(self, width: int, bias: bool = False, reads: str = "x") -> Linear:
        return Linear(width, self.heads * self.out_channels, bias, is_glorot=True, reads=reads)

    def _vector(self) -> Parameter:
        return Parameter(torch.empty(1, self.heads, self.out_channels))

    def _add_last_parameters(self, width_own: int, bias: bool) -> None:
        width = self.out_channels * (self.heads if self.concat else 1)
        self.lin_edge = None if self.edge_dim is None else self._projection(self.edge_dim, reads="edge_attr")
        self.res = Linear(width_own, width, bias=False, is_glorot=True) if self.residual else None
        self.register_parameter("bias", Parameter(torch.empty(width)) if bias else None)

    def _reset(self, projections: list[Linear | None], vectors: list[Parameter | None]) -> None:
        """In PyTorch Geometric's order, so that a seed gives the same values."""
        for projection in filter(None, [*projections, self.lin_edge, self.res]):
            projection.reset_parameters()
        for vector in vectors:
            if vector is not None:
                glorot(vector)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _operands(self, sources: Tensor, own: Tensor | None, destinations: int) -> dict[str, Any]:
        """`H`, `R` and the attention vectors."""
        raise NotImplementedError

    def _edge_weight(self, W: Tensor) -> Tensor:
        """As the program takes it: the weight of `lin_edge` by head, or its results with the edges last."""
        return W

    def _attend(self, x: Any, edge_index: Tensor, edge_attr: Any, size: Any, returns: Any) -> _Result:
        sources, own, counts = arguments.node_sets(x, edge_index, size)
        residual = None if self.res is None or own is None else self.res(own)
        operands = self._operands(sources, own, counts[1])
        bias, by_head = self.bias, (self.heads, self.out_channels)
        added = bias.view(by_head) if self.concat and bias is not None else sources.new_zeros(by_head)
        operands["slope"] = float(self.negative_slope)

        loops, has_features = self.add_self_loops, self.lin_edge is not None
        if is_sparse(edge_index):
            if edge_attr is not None:
                raise OperandError("a sparse adjacency holds its own edge features; leave edge_attr out")
            edge_attr = listed(edge_index).values() if has_features and edge_index.ndim > 2 else None
        if returns or (has_features and edge_attr is not None) or (self.training and self.dropout):
            edges = incidence(edge_index, counts, self_loops=loops, flow=self.flow, layer=self)
            E = self._features(edges, edge_index, edge_attr) if has_features else None
            Y, alpha = self._by_edge(edges, operands, E, added)
        else:
            A = adjacency(
                edge_index,
                counts,
                "log_count",
                self_loops=loops,
                flow=self.flow,
                dtype=sources.dtype,
                layer=self,
            )
            Y = evaluate(self._programs.over_adjacency, operands, A=A, bias=added)

        Y = Y.flatten(1) if self.concat else Y.mean(1)
        if bias is not None and not self.concat:
            Y = Y + bias
        Y = (Y if residual is None else Y + residual).to(sources.dtype)
        return (Y, self._returned(edges, edge_index, alpha.to(sources.dtype))) if returns else Y

    def _by_edge(
        self, edges: Incidence, operands: dict[str, Any], E: Tensor | None, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The result by head, and the weights."""
        term, features = ("", {}) if E is None else self._edge_term(E)
        scores = self._programs.edge_scores.format(edge=term)
        S = evaluate(scores, operands | features, src=edges.src, dst=edges.dst)
        alpha = torch.nn.functional.dropout(evaluate(WEIGHTS, B=edges.B, S=S), self.dropout, self.training)
        return evaluate(MESSAGES, B=edges.B, src=edges.src, alpha=alpha, H=operands["H"], bias=bias), alpha

    def _edge_term(self, E: Tensor) -> tuple[str, dict[str, Tensor]]:
        """With its operands. Only a bare `lin_edge` can be applied inside the loop over edges."""
        lin, by_head = self.lin_edge, (self.heads, self.out_channels)
        assert lin is not None
        if is_bare(lin):
            W = torch.unflatten(lin.weight_for(E), 0, by_head)
            return self._programs.edge_term, {"E": E, "W": self._edge_weight(W)}
        T = torch.unflatten(lin(E).T, 0, by_head)
        return self._programs.projected_term, {"T": self._edge_weight(T).movedim(-1, 0)}

    def _features(self, edges: Incidence, edge_index: Tensor, given: Any) -> Tensor | None:
        """A row for each of `edges`, with `fill_value` on the new loops."""
        if given is None:
            return None
        E = arguments.per_edge(
            "edge_attr", given, len(given) if is_sparse(edge_index) else edge_index.shape[1], 2
        )
        E = E[:, None] if E.ndim == 1 else E
        if not self.add_self_loops:
            return E
        kept, fill = len(edges.kept), self.fill_value
        E = E if kept == E.shape[0] else E[beside(edges.kept, E)]
        shape = len(edges.src) - kept, E.shape[1]
        if isinstance(fill, str):
            # PyTorch Geometric groups by edge_index[1] whatever the flow.
            ends = beside(edges.dst if self.flow == FLOWS[0] else edges.src, E)[:kept].long()
            start = E.new_full((edges.B.shape[0], shape[1]), int(fill == "mul"))
            filled = start.scatter_reduce(0, ends[:, None].expand_as(E), E, _FILLS[fill], include_self=False)
            return torch.cat([E, filled[: shape[0]]])
        loops = torch.as_tensor(fill, dtype=E.dtype, device=E.device)
        if loops.shape not in ((), (1,), shape[1:], (1, shape[1]), shape):
            raise ShapeError(
                f"fill_value has shape {tuple(loops.shape)}, but edge_attr has {shape[1]} columns"
            )
        return torch.cat([E, loops.expand(shape)])

    def _returned(self, edges: Incidence, edge_index: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """The edges, self loops included and in the form in which they came, and their weights."""
        if not is_sparse(edge_index):
            ends = (edges.src, edges.dst) if self.flow == FLOWS[0] else (edges.dst, edges.src)
            return _stacked(ends, alpha), alpha
        at, shape = _stacked((edges.dst, edges.src), alpha), (*edge_index.shape[:2], self.heads)
        matrix = torch.sparse_coo_tensor(at, alpha, shape, check_invariants=False).coalesce()
        return matrix.to_sparse(layout=edge_index.layout), matrix.values()

    def _by_head(self, projected: Tensor) -> Tensor:
        return projected.view(projected.shape[0], self.heads, self.out_channels)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


class GATConv(_Attention):
    """Graph attention, with the arguments and the `state_dict` of PyTorch Geometric's."""

    _programs = _Programs(GAT, GAT_SCORES, GAT_EDGE, GAT_PROJECTED)

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
        **unsupported: Any,
    ) -> None:
        shape = in_channels, out_channels, heads, concat
        edges = add_self_loops, edge_dim, fill_value
        super().__init__(*shape, negative_slope, dropout, *edges, residual, aggr, flow, unsupported)
        (width, width_own), is_pair = arguments.widths(in_channels), arguments.is_pair(in_channels)
        self.lin = None if is_pair else self._projection(width)
        self.lin_src = self._projection(width) if is_pair else None
        self.lin_dst = self._projection(width_own) if is_pair else None
        self.att_src, self.att_dst = self._vector(), self._vector()
        self.att_edge: Parameter | None
        self.register_parameter("att_edge", None if edge_dim is None else self._vector())
        self._add_last_parameters(width_own, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset([self.lin, self.lin_src, self.lin_dst], [self.att_src, self.att_dst, self.att_edge])

    @eager
    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> _Result:
        return self._attend(x, edge_index, edge_attr, size, return_attention_weights)

    def _operands(self, sources: Tensor, own: Tensor | None, destinations: int) -> dict[str, Any]:
        first, second = self.lin or self.lin_src, self.lin or self.lin_dst
        assert first is not None and second is not None
        H = self._by_head(first(sources))
        if own is None:
            R = H.new_zeros(destinations, *H.shape[1:])
        else:
            R = H if own is sources and first is second else self._by_head(second(own))
        return {"H": H, "R": R, "a_other": self.att_src.squeeze(0), "a_own": self.att_dst.squeeze(0)}

    def _edge_weight(self, W: Tensor) -> Tensor:
        assert self.att_edge is not None
        return (W * self.att_edge[0, :, :, None]).sum(1)


class GATv2Conv(_Attention):
    """Dynamic graph attention, with the arguments and the `state_dict` of PyTorch Geometric's."""

    _programs = _Programs(GATV2, GATV2_SCORES, GATV2_EDGE, GATV2_PROJECTED)

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        *,
        aggr: str = "add",
        flow: str = "source_to_target",
        **unsupported: Any,
    ) -> None:
        shape = in_channels, out_channels, heads, concat
        edges = add_self_loops, edge_dim, fill_value
        super().__init__(*shape, negative_slope, dropout, *edges, residual, aggr, flow, unsupported)
        width, width_own = arguments.widths(in_channels)
        self.share_weights = share_weights
        self.lin_l = self._projection(width, bias)
        self.lin_r = self.lin_l if share_weights else self._projection(width_own, bias)
        self.att = self._vector()
        self._add_last_parameters(width_own, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset([self.lin_l, self.lin_r], [self.att])

    @eager
    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> _Result:
        if edge_attr is not None and self.lin_edge is None:
            raise OperandError("edge_attr needs a layer that was made with edge_dim=")
        return self._attend(x, edge_index, edge_attr, None, return_attention_weights)

    def _operands(self, sources: Tensor, own: Tensor | None, destinations: int) -> dict[str, Any]:
        if own is None:
            raise OperandError("x[1] is None, but GATv2Conv needs the features of the destinations")
        H = self._by_head(self.lin_l(sources))
        R = H if own is sources and self.share_weights else self._by_head(self.lin_r(own))
        return {"H": H, "R": R, "a": self.att.squeeze(0)}
