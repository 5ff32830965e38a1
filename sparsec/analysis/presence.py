"""Decides which tensors must record where they are present.

An absent element of a dense temporary holds its monoid's identity, which is usually all that a
reader needs. A flag is kept only where the difference shows, as in a product with a possible NaN.
"""

import cmath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sparsec.analysis.marks import mark_of
from sparsec.analysis.storage import Buffer, interned
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Update
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Stored
from sparsec.ir.notation.support import EVERYWHERE, Formula, Support, all_of, stored_accesses


def with_flags(sites: Sequence[Site], buffers: dict[str, Buffer], context: Context) -> dict[str, Buffer]:
    """`sites` are those of all the blocks."""
    blocks = [site.block for site in sites]
    writers = {block.writes: block for block in blocks if block.computes}
    # Loops decide nothing here but through the levels that a buffer keeps, which few steps change.
    levels = tuple((name, b.layout, b.levels) for name, b in buffers.items() if b.layout)
    subjects = (*blocks, *(buffer.tensor for buffer in buffers.values()))
    flagged = context.recall(
        (_flagged, levels), subjects, lambda: _flagged(blocks, writers, buffers, context)
    )
    result = dict(buffers)
    for name in flagged:
        buffer = replace(buffers[name], flags=_dimensions(writers[name], result, context))
        result[name] = interned(replace(buffer, mark=mark_of(buffer, sites, result, context)), context)
    return result


def _flagged(
    blocks: Sequence[Block], writers: dict[str, Block], buffers: dict[str, Buffer], context: Context
) -> list[str]:
    residues: dict[str, Support] = {}
    for name, writer in writers.items():
        if context.tensors[name].has_gaps and not buffers[name].is_assembled:
            used = [part for a in writer.accesses for part in (buffers[a.tensor], residues.get(a.tensor))]
            find = partial(_residue, writer, buffers, residues, context)
            residues[name] = context.recall(
                _residue, (writer.target, writer.value, writer.monoid, *used), find
            )
    flagged: set[str] = set()
    for block in reversed(blocks) if residues else ():
        exact = block.writes in flagged or buffers[block.writes].is_assembled
        exact = exact or (block.keeps_the_rest and isinstance(context[block.target], Update))
        exposed = [*context.recall(_exposed, (block.value,), partial(_exposed, block.value, context))]
        if exact or _minds_zeros(block, writers):
            exposed += stored_accesses(context.support(block.value))
        exposed = [access for access in exposed if access.tensor in residues]
        certain = _certain(context.support(block.value), residues) if exposed else set()
        shown = [(access, certain) for access in exposed]
        shown += ((a, set()) for a in _exposed(block.init, context)) if block.init else ()
        for access, known in shown:
            if access.tensor in residues and not _holds(_at(access, writers, residues), known):
                flagged.add(access.tensor)
    return [name for name in residues if name in flagged]


def _minds_zeros(block: Block, writers: dict[str, Block]) -> bool:
    """Whether the block must skip an absent value, as a minimum must, unless that holds its own identity."""
    source = writers.get(block.value.tensor) if isinstance(block.value, Access) else None
    is_identity = source is not None and source.monoid is block.monoid
    return block.monoid is not None and not block.monoid.ignores_zero(block.target.dtype) and not is_identity


def _residue(
    writer: Block, buffers: dict[str, Buffer], residues: dict[str, Support], context: Context
) -> Support:
    """What must hold, beyond its borrowed pattern, for an element of the writer's target to be present."""
    present, own = context.support(writer.value), buffers[writer.writes].path(writer.target)
    if writer.monoid and not writer.target.is_plain:  # nothing but the scatter itself tells where it lands
        return all_of([Stored(writer.target)])
    if own is None or present.is_union:
        return present
    kept = set(writer.target.plain)

    def follows_from_pattern(atom: Expr | Support) -> bool:
        if not isinstance(atom, Stored) or not (path := buffers[atom.access.tensor].path(atom.access)):
            return False
        free = set(nodes.free_indices(atom)) - kept
        others = (a for a in present.atoms() if a != atom)
        below = set(nodes.variables_of(*(step.subscript for step in path.trimmed().steps[len(own.steps) :])))
        is_along = (path.extends(own) or own.extends(path)) and atom.access.is_plain
        is_independent = not below & kept and not free & set(nodes.free_indices(*others))
        return is_along and is_independent and residues.get(atom.access.tensor, EVERYWHERE).always

    return all_of(part for part in present.parts if not follows_from_pattern(part))


def _at(access: Access, writers: dict[str, Block], residues: dict[str, Support]) -> Support | None:
    """`_residue` for the element that `access` reads, if the reader's variables can express it."""
    target, residue = writers[access.tensor].target, residues[access.tensor]
    if residue.always:
        return residue
    plain = target.is_plain and all(isinstance(s, Affine) for s in access.subscripts)
    if not plain or not set(nodes.free_indices(*residue.atoms())) <= set(target.plain):
        return None
    mapping = dict(zip(nodes.free_indices(target), access.subscripts, strict=True))
    return residue.map(lambda atom: nodes.substitute(atom, mapping))


def _certain(present: Support, residues: dict[str, Support]) -> set[Expr | Support]:
    """The parts of `present` that a block tests even if no tensor gets flags."""
    if present.is_union:
        return set()
    unsure = {name for name, residue in residues.items() if not residue.always}
    return {p for p in present.parts if not any(a.tensor in unsure for a in stored_accesses(all_of([p])))}


def _holds(formula: Support | None, known: set[Expr | Support]) -> bool:
    if formula is None:
        return False
    return formula in known or (not formula.is_union and known.issuperset(formula.parts))


def _exposed(value: Expr, context: Context) -> list[Access]:
    """The accesses whose absence would give another result than a stored zero."""
    found: list[Access] = []
    for node in nodes.walk(value):
        if isinstance(node, Stored):
            found.append(node.access)
        elif isinstance(node, Apply) and node.operator not in algebra.CONDITIONAL:
            if not node.dtype.is_inexact and not node.operator.code:
                continue
            for number in node.operator.annihilators:
                others = [a for n, a in enumerate(node.arguments) if n != number]
                if not all(isinstance(a, Literal) and cmath.isfinite(a.value) and a.value for a in others):
                    found += stored_accesses(context.support(node.arguments[number]))
    return found


def _dimensions(writer: Block, buffers: dict[str, Buffer], context: Context) -> tuple[int, ...]:
    def deciding(atom: Expr) -> tuple[Variable, ...]:
        if not isinstance(atom, Stored):
            return nodes.free_indices(atom)
        buffer = buffers[atom.access.tensor]
        path = buffer.path(atom.access)
        subscripts = [step.subscript for step in path.trimmed().steps] if path else []
        subscripts += (atom.access.subscripts[d] for d in buffer.flags or ())
        return tuple(name for subscript in subscripts for name in nodes.variables_of(subscript))

    present: Formula[Expr] = context.support(writer.value)
    used = {name for atom in present.atoms() for name in deciding(atom)}
    computed_with = set(nodes.free_indices(writer.value))
    # A dimension that the value does not mention numbers the parts of a reduction, which differ.
    same = (computed_with - used) if writer.target.is_plain else set()
    return tuple(dimension for dimension, index in enumerate(writer.target.plain) if index not in same)
