"""Checks and reads what the graph layers are given."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from sparsec.errors import OperandError, ShapeError
from sparsec.torch.tensors import check

FLOWS = ("source_to_target", "target_to_source")
INDEX_TYPES = (torch.int64, torch.int32)

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


def check_options(layer: torch.nn.Module, unsupported: Mapping[str, Any], flow: Any) -> None:
    if unsupported:
        name = type(layer).__name__
        raise OperandError(f"{min(unsupported)}= is not an option of sparsec's {name}; leave it out")
    check_choice("flow", flow, FLOWS)


def check_choice(name: str, given: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(given, str) or given not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise OperandError(f"{name} must be {listed}, not {given!r:.40}")


def refuse_tracing(name: str) -> None:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise OperandError(f"{name} cannot be traced, since the trace would keep the edges that it saw")


def positive(name: str, given: Any, least: int = 1) -> int:
    if isinstance(given, Tensor) and given.dtype in INDEX_TYPES and given.numel() == 1:
        given = given.item()  # such as edge_type.max() + 1
    if isinstance(given, bool) or not isinstance(given, int | Integral) or int(given) < least:
        wanted = "a positive integer" if least else "a number of nodes"
        raise ShapeError(f"{name} must be {wanted}, not {given!r:.40}")
    return int(given)


def width(name: str, given: Any) -> int:
    """-1 leaves it to the first input."""
    return -1 if isinstance(given, Integral) and int(given) == -1 else positive(name, given)


def is_pair(given: Any) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2


def widths(in_channels: Any) -> tuple[int, int]:
    first, second = in_channels if is_pair(in_channels) else (in_channels, in_channels)
    return width("in_channels", first), width("in_channels", second)


def dense(name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor) or given.layout is not torch.strided:
        found = given.layout if isinstance(given, Tensor) else type(given).__name__
        raise OperandError(f"{name} must be a dense torch tensor, not {found}")
    check(name, given)
    return given


def check_edge_index(edge_index: Any) -> None:
    if dense("edge_index", edge_index).dtype not in INDEX_TYPES:
        raise OperandError(f"edge_index must be int64 or int32, not {edge_index.dtype}")
    if edge_index.ndim != 2 or edge_index.shape[0] != 2:
        raise ShapeError(f"edge_index has shape {tuple(edge_index.shape)}, but must be (2, edges)")


def is_sparse(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout is not torch.strided


def features(name: str, x: Any) -> Tensor:
    found = dense(name, x)
    if not found.is_floating_point():
        raise OperandError(f"{name} is {found.dtype}, but must hold floating-point features")
    if found.ndim != 2:
        raise ShapeError(f"{name} has shape {tuple(found.shape)}, but must be (nodes, in_channels)")
    return found


def node_sets(x: Any, edge_index: Any, size: Any) -> tuple[Tensor, Tensor | None, tuple[int, int]]:
    """The features of the sources and of the destinations, and their numbers."""
    own: Tensor | None
    if not is_pair(x):
        sources = own = features("x", x)
    else:
        sources, own = features("x[0]", x[0]), x[1] if x[1] is None else features("x[1]", x[1])
    count, count_own = sources.shape[0], None if own is None else own.shape[0]
    if size is not None:
        if not is_pair(size):
            raise ShapeError(f"size must be the pair (sources, destinations), not {size!r:.40}")
        count_own = size[1] if count_own is None else count_own
        if size[0] not in (None, count) or size[1] not in (None, count_own):
            raise ShapeError(f"size is {tuple(size)}, but x has {count} sources and {count_own} destinations")
    if count_own is None:
        count_own = edge_index.shape[0] if is_sparse(edge_index) else count
    return sources, own, (count, positive("size[1]", count_own, 0))


def per_edge(name: str, given: Any, edges: int, most_dimensions: int) -> Tensor:
    found = dense(name, given)
    if not 1 <= found.ndim <= most_dimensions or found.shape[0] != edges:
        raise ShapeError(f"{name} has shape {tuple(found.shape)}, but edge_index has {edges} edges")
    return found
