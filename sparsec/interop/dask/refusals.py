"""What cannot be computed block by block."""

from collections.abc import Mapping

from sparsec.errors import NotationError, OperandError, pointing
from sparsec.frontend.guards import guarded
from sparsec.interop.dask.tiling import Tiling, cuts, is_cut
from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Program, Statement

_REMEDIES = {
    "softmax": "evaluate its max, its sum and its quotient one by one",
    "a while loop": "evaluate each statement in a Python loop",
}


def only_statement(program: Program) -> Statement:
    first, *others = program.statements
    for form, span in (*program.sequential_forms(), *program.compound_forms().values()):
        remedy = _REMEDIES.get(form, "compute() the operands first")
        raise NotationError(pointing(f"{form} cannot be split by blocks; on Dask arrays, {remedy}", span))
    if slices := [statement for statement in program.statements if statement.is_slice]:
        message = "a scan cannot be split by blocks; on Dask arrays, evaluate each step in a Python loop"
        raise NotationError(pointing(message, slices[0].target.span))
    if others:
        message = "several statements cannot be split by blocks; on Dask arrays, evaluate them one by one"
        raise NotationError(pointing(message, others[0].target.span))
    return first


def all_reads(statement: Statement) -> list[Access]:
    """With the old value that a scatter or a `:=` updates, which is subscripted as its target is."""
    target, updated = statement.target, statement.previous or statement.like
    old = [Access(updated, target.subscripts, span=target.span)] if updated else []
    return [*old, *nodes.accesses(*nodes.children(target), statement.value)]


def _kind_of_read(subscript: Subscript) -> str:
    if isinstance(subscript, Affine) or guarded(subscript):
        return "an affine read"
    return "a read at a passed number" if nodes.is_call(subscript.index, algebra.FROM_END) else "a gather"


def check_subscripts(statement: Statement, tilings: Mapping[str, Tiling], names: Mapping[str, str]) -> None:
    """Raise if a block of the work would need several blocks of one tensor."""
    reads, target = all_reads(statement), statement.target
    for access in reads:
        is_updated = statement.previous is not None and access is reads[0]
        for dimension, subscript in enumerate(access.subscripts):
            if access.plain[dimension] or not is_cut(tilings[access.tensor].edges[dimension]):
                continue
            if is_updated or isinstance(subscript, Gather) or subscript.terms:
                name = names[access.tensor]
                what = "a scatter" if is_updated else _kind_of_read(subscript)
                message = (
                    f"{what} along dimension {dimension} of {name} cannot be split by blocks, since that "
                    f"dimension has several chunks; pass {name}.rechunk({{{dimension}: -1}})"
                )
                raise OperandError(pointing(message, access.span))
    for variable in cuts(reads, tilings):
        if variable in nodes.free_indices(target) and target.plain.count(variable) != 1:
            what = "diagonal write" if variable in target.plain else "scatter"
            message = (
                f"the {what} {show(target)} cannot be split by blocks along {variable.name}; rechunk the "
                f"dimensions that {variable.name} subscripts to one chunk"
            )
            raise OperandError(pointing(message, target.span))
