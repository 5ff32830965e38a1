"""Decides how the tensors that a `while` loop carries are stored: sparse if every pass keeps them so."""

from collections.abc import Container, Sequence
from functools import partial

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Context
from sparsec.ir.blocks.tensors import Current, Pinned, Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import Facts, narrowed
from sparsec.ir.notation.nodes import Expr, Stored
from sparsec.ir.notation.program import Statement, WhileLoop
from sparsec.ir.notation.support import Support, pattern, structure, support
from sparsec.plan import reductions
from sparsec.plan.recurrences import known_support


def declare_carried(
    loop: WhileLoop, statements: Sequence[Statement], context: Context, starts_sparse: Container[str]
) -> None:
    """`starts_sparse` has the vectors that are stored densely, but whose values have a pattern."""
    starts = {
        s.target.tensor: nodes.accesses(s.value)[0].tensor
        for s in statements
        if s.target.tensor in dict(loop.carried)
    }

    def may_be_sparse(name: str) -> bool:
        """A vector of bools is a set, which costs only its members even if it arrives dense."""
        tensor, start = context.tensors[name], context.tensors[starts[name]]
        is_vector = len(tensor.shape) == 1 and (tensor.dtype is BOOL or start.name in starts_sparse)
        return bool(tensor.shape) and (start.has_gaps or is_vector) and not context.is_literal

    body = [statement for statement in statements if statement.target.tensor in loop.tensors]
    sparse = {current for current, _ in loop.carried if may_be_sparse(current)}
    while (kept := {c for c, n in loop.carried if {c, n} <= _sparse_after(body, sparse, context)}) != sparse:
        sparse = kept
    for pair in loop.carried:
        shape, has_gaps = context.tensors[pair[0]].shape, pair[0] in sparse
        layout = formats.dense(len(shape))
        if has_gaps:
            layout = formats.compressed(range(len(shape)), not context.is_huge(shape[0]))
            context.frontiers |= set(pair) if len(shape) == 1 else set()
        for kind, name in zip((Current, Pinned), pair, strict=True):
            context.redeclare(name, kind, format=layout, has_gaps=has_gaps)
    for name in (name for name in loop.exits if isinstance(context.tensors[name], Temporary)):
        context.redeclare(name, Pinned)


def _sparse_after(body: Sequence[Statement], carried: set[str], context: Context) -> set[str]:
    """The tensors that are sparse in a pass that starts with `carried` so."""
    sparse = context.sparse | carried
    thin = context.frontiers | {name for name in carried if len(context.tensors[name].shape) == 1}
    fills: dict[str, Expr] = {}
    for statement in body:
        target, facts = statement.target, Facts(sparse, context.intervals)
        value = narrowed(reductions.with_fills(statement.value, fills), facts)
        fill = reductions.over_no_point(value) if len(target.subscripts) == 1 else None
        present = pattern(support(reductions.mask_of(value) if fill else value, sparse))
        if statement.is_recurrence:
            present = structure(known_support(statement, sparse))
            if len(target.subscripts) == 1:
                continue
        elif statement.is_slice or statement.previous not in (None, *sparse):
            continue
        if len(target.subscripts) == 1:
            is_thin = not present.keep(partial(_is_among, thin)).always
            if is_thin and not _accumulates(statement, present, context):
                sparse, thin = sparse | {target.tensor}, thin | {target.tensor}
                fills |= {target.tensor: fill} if fill else {}
        elif target.subscripts:
            spanned = set(nodes.free_indices(target)) & set(nodes.free_indices(*present.atoms()))
            if len(spanned) > 1 or statement.combiner or nodes.is_call(value, algebra.TOPK):
                sparse = sparse | {target.tensor}
    return sparse - fills.keys()


def _is_among(tensors: Container[str], atom: Expr) -> bool:
    return isinstance(atom, Stored) and atom.access.tensor in tensors


def _accumulates(statement: Statement, present: Support, context: Context) -> bool:
    """Whether a vector gains entries and keeps all that it had. A dense one can take those in place."""
    target, label = statement.target, context[statement.target].label
    parts = (part.access for part in present.parts if isinstance(part, Stored) and present.is_union)
    is_kept = any(context[old].label == label and old.subscripts == target.subscripts for old in parts)
    return (is_kept or statement.previous is not None) and not context.is_huge(context[target].shape[0])
