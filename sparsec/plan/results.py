"""Whether a statement's result is sparse, and in which format. Formats and literals alone decide."""

from collections.abc import Container, Mapping
from enum import Enum, auto

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, is_zero
from sparsec.ir.notation.products import terms_of
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import literal_background, stored_accesses, structure


class Storing(Enum):
    """Which points of its value a statement's target holds."""

    FORMAT = auto()  # all if its format is dense, and else those that are present
    NONZEROS = auto()  # its format is sparse, though by formats and literals its value is dense
    TRUES = auto()  # it is a sparse result of bools
    CHEAPEST = auto()  # it has no format, and keeps the absence that saves memory


def is_dense(statement: Statement, sparse: Container[str]) -> bool:
    """Whether the value has no pattern, for all that formats and literals show."""
    if statement.combiner is not None:
        is_sum = statement.combiner is algebra.SUM
        return statement.previous is not None and not (is_sum and statement.previous in sparse)
    found = literal_background(statement.value, sparse)
    return found is None or found[0] != 0 or structure(found[1]).always


def is_sparse(statement: Statement, sparse: Container[str]) -> bool:
    target = statement.target
    if len(target.subscripts) < 2 or statement.is_slice or statement.combiner not in (None, algebra.SUM):
        return False
    if statement.previous is not None and statement.previous not in sparse:
        return False
    plain = [name for name in target.plain if name is not None]
    if len(set(plain)) < len(plain):
        return True
    terms = [term for term in terms_of(statement.value) if not is_zero(term)]
    wanted = set(nodes.free_indices(target)) - {None if statement.is_recurrence else statement.sequence}
    for term in terms:
        found = literal_background(term, sparse)
        sources = stored_accesses(structure(found[1])) if found and found[0] == 0 else []
        if not sources or not wanted <= set(nodes.free_indices(*sources)):
            return False
    return bool(terms)


def sparse_format(statement: Statement, sparse: Container[str], inherited: Mapping[str, Format]) -> Format:
    """`inherited` has the tensors whose format a result may take over."""
    read = nodes.accesses(statement.value)
    if statement.previous is not None:
        read.append(Access(statement.previous, statement.target.subscripts))
    sources = {(access.tensor, access.subscripts) for access in read if access.tensor in sparse}
    if len(sources) == 1:
        name, subscripts = sources.pop()
        if subscripts == statement.target.subscripts and name in inherited:
            return inherited[name]
    return formats.usual(len(statement.target.subscripts))


def buildable(layout: Format) -> Format:
    """`layout`, or else the nearest format that a kernel can assemble. The runtime repacks from it."""
    if layout.assembles and layout.is_sparse:
        return layout
    return formats.compressed(layout.dimensions, layout.slots[0].level.is_dense)
