"""Makes a Dask array of tasks. With `array.query-planning` on, an array is an expression and not a graph."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph

Chunks = tuple[tuple[int, ...], ...]


class _NamedTasks(UserDict[Any, Any]):
    """Tasks that their name identifies. Dask would otherwise hash all the data that they hold."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def __dask_tokenize__(self) -> str:
        return self.name


def _is_expression(array: Any) -> bool:
    return hasattr(array, "expr")


def with_final_keys(array: Any) -> Any:
    """`array`, such that its name and its chunks are those of its tasks. The planner may change both."""
    return array.optimize() if _is_expression(array) else array


def array_of(tasks: Mapping[Any, Any], name: str, chunks: Chunks, meta: Any, operands: Sequence[Any]) -> Any:
    """The array whose blocks are the tasks called `name`. Its `operands` come from `with_final_keys`."""
    if not _is_expression(operands[0]):
        layers = HighLevelGraph.from_collections(name, tasks, operands)
        array = da.Array(layers, name, chunks, meta=meta)  # type: ignore[no-untyped-call]
        array._meta = meta  # Dask takes an example that it cannot slice for a NumPy array
        return array
    graph = _NamedTasks(name)
    for layer in (*(operand.__dask_graph__() for operand in operands), tasks):
        graph.data.update(layer)
    keys = [(name, *position) for position in product(*(range(len(along)) for along in chunks))]
    # The only way from a graph to an expression that Dask exposes is the one that `persist` takes.
    from_graph, _ = operands[0].__dask_postpersist__()
    return from_graph(graph, meta, chunks, keys, name.rpartition("-")[0])
