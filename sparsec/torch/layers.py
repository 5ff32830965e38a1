"""`RGCNConv`: PyTorch Geometric's layer, computed by compiled kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter

from sparsec.errors import OperandError, ShapeError
from sparsec.formats.storage import index_type_for
from sparsec.nn.convolution import Nodes, Weights, check_aggregation, convolve
from sparsec.nn.edges import EdgeList
from sparsec.nn.graph import check_ids
from sparsec.torch import arguments
from sparsec.torch.arguments import INDEX_TYPES, positive
from sparsec.torch.autograd import apply, eager
from sparsec.torch.graphs import listed_graph
from sparsec.torch.linear import glorot
from sparsec.torch.matrices import ends
from sparsec.torch.tensors import as_array, check, dtype_name

_Input = Tensor | tuple[Tensor | None, Tensor | None] | None


class RGCNConv(torch.nn.Module):
    """The relational graph convolution, with the arguments and the `state_dict` of PyTorch Geometric's.

    For nodes without features, `in_channels` is their number. `is_sorted` changes nothing here.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
        **unsupported: Any,
    ) -> None:
        super().__init__()
        arguments.check_options(self, unsupported, flow)
        check_aggregation(aggr)
        pair: Any = in_channels if arguments.is_pair(in_channels) else (in_channels, in_channels)
        width_in, width_own = (positive("in_channels", size) for size in pair)
        width_out, relations = (
            positive("out_channels", out_channels),
            positive("num_relations", num_relations),
        )

        self.in_channels, self.in_channels_l, self.out_channels = in_channels, width_in, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.aggr, self.flow, self.is_sorted = aggr, flow, is_sorted

        self.weight = _empty(*_weight_shape(width_in, width_out, relations, num_bases, num_blocks))
        self.comp: Parameter | None
        self.root: Parameter | None
        self.bias: Parameter | None
        self.register_parameter("comp", None if num_bases is None else _empty(relations, len(self.weight)))
        self.register_parameter("root", _empty(width_own, width_out) if root_weight else None)
        self.register_parameter("bias", _empty(width_out) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Glorot's uniform law, drawn in PyTorch Geometric's order so that a seed gives the same values."""
        for matrices in (self.weight, self.comp, self.root):
            if matrices is not None:
                glorot(matrices)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @eager
    def forward(self, x: _Input, edge_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """`x` is features, indices of rows of the weights, or None; or a pair of those."""
        arguments.refuse_tracing("RGCNConv")
        weights = Weights(self.weight, self.comp, self.root, self.bias)
        check("the layer", weights.W)
        edge_type = _checked_types(edge_index, edge_type)
        rows_own = None if weights.root is None else len(weights.root)
        if isinstance(x, tuple) and len(x) == 2:
            sources, count = self._nodes("x[0]", x[0], self.in_channels_l)
            own, count_own = self._nodes("x[1]", x[1], rows_own)
        else:
            sources, count = own, count_own = self._nodes("x", x, self.in_channels_l)
            if rows_own not in (None, self.in_channels_l):
                raise ShapeError(f"in_channels is the pair {self.in_channels}, so x must be a pair too")
        if self.num_blocks is not None and sources.features is None:
            raise OperandError("with num_blocks, x must hold floating-point features")
        shape = (int(self.num_relations), count_own, count)
        known, is_back = listed_graph(self, "relational", edge_index, edge_type)
        graph = known.form(_edge_list, shape, self.flow)
        dtype, target = dtype_name(weights.W.dtype), "cuda" if weights.W.is_cuda else "cpu"
        result: Tensor = convolve(graph, sources, own, weights, self.aggr, dtype, apply, is_back, target)
        return result.to(next(t for t in (sources.features, own.features, weights.W) if t is not None).dtype)

    def _nodes(self, name: str, x: Any, rows: int | None) -> tuple[Nodes, int]:
        """The input of some nodes, and their number. `rows` are those of the weight that it meets, if any."""
        if x is None:
            return Nodes(), self.in_channels_l if rows is None else rows
        x = arguments.dense(name, x)
        if x.is_cuda is not self.weight.is_cuda:
            raise OperandError(f"{name} is on {x.device}, but the layer is on {self.weight.device}; move one")
        if x.dtype in INDEX_TYPES and x.ndim == 1:
            if rows is not None and (not x.is_cuda or ((x < 0) | (x >= rows)).any()):  # or it stays there
                check_ids(name, as_array(x), rows, "rows in the weights (in_channels)")
            return Nodes(ids=x), len(x)
        if x.dtype != self.weight.dtype and not (
            x.is_floating_point() and torch.is_autocast_enabled(x.device.type)
        ):
            raise OperandError(
                f"{name} is {x.dtype} of shape {tuple(x.shape)}, but must be a matrix of the layer's "
                f"{self.weight.dtype}, or a vector of int64 or int32 indices"
            )
        if x.ndim != 2 or rows not in (None, x.shape[1]):
            wanted = f"(nodes, {rows or 'in_channels'})"
            raise ShapeError(f"{name} has shape {tuple(x.shape)}, but must be {wanted}")
        return Nodes(x), len(x)

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, num_relations={self.num_relations}"
        return f"{type(self).__name__}({sizes})"


def _empty(*shape: int) -> Parameter:
    return Parameter(torch.empty(shape))


def _weight_shape(width_in: int, width_out: int, relations: int, bases: Any, blocks: Any) -> tuple[int, ...]:
    if blocks is None:
        return relations if bases is None else positive("num_bases", bases), width_in, width_out
    if bases is not None:
        raise OperandError("num_bases and num_blocks cannot be combined; pass one of them")
    blocks = positive("num_blocks", blocks)
    if width_in % blocks or width_out % blocks:
        raise ShapeError(
            f"num_blocks={blocks} must divide in_channels={width_in} and out_channels={width_out}"
        )
    return relations, blocks, width_in // blocks, width_out // blocks


def _checked_types(edge_index: Any, edge_type: Any) -> Tensor:
    arguments.check_edge_index(edge_index)
    types = arguments.dense("edge_type", edge_type)
    if edge_type.is_floating_point() or edge_type.is_complex() or edge_type.dtype == torch.bool:
        raise OperandError(f"edge_type must hold integers, not {edge_type.dtype}")
    if edge_type.shape != edge_index.shape[1:]:
        raise ShapeError(
            f"edge_type has shape {tuple(edge_type.shape)}, but edge_index has {edge_index.shape[1]} edges"
        )
    return types


def _edge_list(arrays: Sequence[NDArray[Any]], shape: tuple[int, int, int], flow: str) -> EdgeList:
    src, dst = ends(arrays, shape[1:], flow)
    check_ids("edge_type", arrays[2], shape[0], "relations")
    index_type = index_type_for(len(src), shape)
    src, rel, dst = (array.astype(index_type, copy=False) for array in (src, arrays[2], dst))
    return EdgeList(src, rel, dst, shape, None)
