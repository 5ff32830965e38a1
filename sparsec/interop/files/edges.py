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
_ATTRIBUTES = re.compile(rb"""\{(?:.*?['"]weight['"]: *(?:np\.\w+\()?([^,)}\n]+))?.*\}""")
_ROLES = [
    re.compile(rb"(?:%s)_?(?:node)?_?(?:id)?" % words, re.IGNORECASE)
    for words in (b"from|source|src", b"to|target|dst|dest|destination", b"weight")
]


def read(text: Text, request: Request) -> Entries:
    """The adjacency matrix, which is square and reaches to the largest node."""
    table, _, has_labels = labelled_table(
        _without_attributes(text), advice="; nodes must be numbered, not named"
    )
    source, target, *weight = _columns(table, list(range(has_labels, table.values.shape[1])))
    nodes = [_nodes(table, column, request) for column in (source, target)]
    weights = (
        table.numbers(slice(weight[0], weight[0] + 1), request)[:, 0] if weight else np.ones(len(nodes[0]))
    )
    size = int(max(ends.max(initial=-1) for ends in nodes)) + 1
    return Entries((size, size), nodes, np.ascontiguousarray(weights))


def _columns(table: Table, columns: list[int]) -> list[int]:
    """Those of the two nodes and of any weight: as the line above the edges names them, or in order."""
    above = table.text.data[: table.text.start].rstrip(b' \t\n,;"').rpartition(b"\n")[2]
    names = re.findall(rb"[^\s,;\"#%]+", above)
    if len(names) == len(columns):
        pairs = list(zip(columns, names, strict=True))
        source, target, weight = ([n for n, name in pairs if role.fullmatch(name)] for role in _ROLES)
        others = [n for n in columns if n not in source + target]
        if len(source) == len(target) == 1 and (len(weight) == 1 or len(others) < 2):
            return source + target + (weight or others)
    if len(columns) not in (2, 3):
        raise table.error(0, f"this has {counted(len(columns), 'number')}, but an edge is `from to [weight]`")
    return columns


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
