"""Lists of edges: on each line two nodes, and perhaps a weight."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec import limits
from sparsec.formats.storage import Entries
from sparsec.interop.files.request import Request
from sparsec.interop.files.rows import labelled_table
from sparsec.interop.files.table import Table
from sparsec.interop.files.text import Text, counted

# NetworkX writes each edge's attributes as a dictionary, and takes 1 for a weight that is missing.
_ATTRIBUTES = re.compile(rb"\{(?:.*?(?<=[{ ])'weight': (?:np\.\w+\()?([^,)}\n]*))?.*\}")


def read(text: Text, request: Request) -> Entries:
    """The adjacency matrix, which is square and reaches to the largest node."""
    table, _, has_labels = labelled_table(_without_attributes(text))
    first, width = int(has_labels), table.values.shape[1] - has_labels
    if width not in (2, 3):
        raise table.error(0, f"this has {counted(width, 'number')}, but an edge is `from to [weight]`")
    nodes = [_nodes(table, column, request) for column in (first, first + 1)]
    weights = table.numbers(slice(-1, None), request)[:, 0] if width == 3 else np.ones(len(table.values))
    size = int(max(ends.max(initial=-1) for ends in nodes)) + 1
    return Entries((size, size), nodes, np.ascontiguousarray(weights))


def _without_attributes(text: Text) -> Text:
    if not text.has(b"{"):
        return text
    return text.with_body(
        _ATTRIBUTES.sub(lambda found: found[1] or b"1", text.body.replace(b" {}\n", b" 1\n"))
    )


def _nodes(table: Table, column: int, request: Request) -> NDArray[Any]:
    nodes, least = table.integers(column, "a node"), int(bool(request.one_based))
    for row in np.flatnonzero((nodes < least) | (nodes >= limits.EXTENT))[:1]:
        option = f" with {request.spelled('one_based=True')}" if least else ""
        rule = f"nodes start at {least}{option}" if nodes[row] < least else "nodes must be below 2**62"
        raise table.error(row, f"the node {nodes[row]} is out of range: {rule}")
    nodes -= least
    return nodes
