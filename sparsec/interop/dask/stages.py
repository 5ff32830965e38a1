"""Splits a statement into stages, in each of which only the outermost reduction spans several blocks.

Such a stage can run block by block, with its partial results combined by that reduction's monoid. Any
other reduction over several blocks has to be complete before it is used, so it gets an earlier stage.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.interop.dask import presence
from sparsec.interop.dask.refusals import all_reads
from sparsec.interop.dask.tiling import Edges, Tiling, cuts
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable, numbered
from sparsec.ir.dtypes import WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import EVERYWHERE, Support, all_of, structure


@frozen(slots=True)
class Stage:
    statement: Statement
    mask: Expr | None  # outside it, nothing reads the result
    cuts: dict[Variable, Edges]

    @property
    def reduced(self) -> list[Variable]:
        """The variables along which partial results have to be combined."""
        return [name for name in self.cuts if name not in self.statement.target.plain]


@frozen(slots=True)
class Staging:
    stages: tuple[Stage, ...]
    tilings: dict[str, Tiling]  # of the operands, the temporaries and the result
    extents: dict[Variable, int]  # of the variables

    @property
    def computed(self) -> list[Tiling]:
        return [self.tilings[stage.statement.target.tensor] for stage in self.stages]

    @property
    def is_one_kernel(self) -> bool:
        """Whether each block runs the statement as it stands. An argmax also has to find its value."""
        only, *others = self.stages
        value = only.statement.value
        return not others and not (isinstance(value, Reduce) and value.locates and only.reduced)


@lru_cache(maxsize=1024)
def _named(variable: Variable, name: str) -> Variable:
    """Cached, so that two stagings of one program can be compared."""
    return Variable(name)


def stage(
    statement: Statement, operands: Mapping[str, Tiling], extents: Mapping[Variable, int], result: Tiling
) -> Staging:
    """The stages that compute `statement` from blocks of `operands`. `result` is the target as one block."""
    labels: dict[Variable, str] = {}
    for variable in extents:  # `sizes=` speaks of labels, so each variable gets its own
        own, others = variable.name, [*map(str, extents), *operands]
        labels[variable] = numbered(own, [*labels.values(), *others]) if own in labels.values() else own
    renamed = {variable: _named(variable, name) for variable, name in labels.items()}
    renaming = nodes.renaming(renamed, renamed.values())
    target = nodes.substitute_access(statement.target, renaming)
    value = nodes.substitute(statement.value, renaming)

    splitter = _Splitter(target.tensor, operands, {renamed[v]: size for v, size in extents.items()})
    value = splitter.within(value, EVERYWHERE, False)
    if isinstance(value, Reduce) and (statement.combiner or splitter.all_present(value)):
        value = splitter.completed(value, EVERYWHERE, False)
    splitter.add(replace(statement, target=target, value=value), None, result)
    return Staging(tuple(splitter.stages), splitter.tilings, splitter.extents)


class _Splitter:
    """Moves the reductions that span blocks into stages of their own.

    In its methods, `needed` is where an expression matters, and `annihilates` is whether something
    around it treats an absent entry otherwise than a zero.
    """

    def __init__(self, name: str, operands: Mapping[str, Tiling], extents: dict[Variable, int]) -> None:
        self.name, self.tilings, self.extents = name, dict(operands), extents
        self.stages: list[Stage] = []
        self._temporaries: dict[tuple[Expr, Support], Access] = {}

    def add(self, statement: Statement, mask: Expr | None, whole: Tiling) -> None:
        found = cuts(all_reads(statement) + (nodes.accesses(mask) if mask else []), self.tilings)
        pairs = zip(statement.target.plain, whole.edges, strict=True)
        edges = tuple(found.get(name, uncut) if name else uncut for name, uncut in pairs)
        self.tilings[statement.target.tensor] = replace(whole, edges=edges)
        self.stages.append(Stage(statement, mask, found))

    def local(self, node: Expr, needed: Support = EVERYWHERE, annihilates: bool = False) -> Expr:
        """`node` without any reduction over several blocks."""
        node = self.within(node, needed, annihilates)
        return self.completed(node, needed, annihilates) if isinstance(node, Reduce) else node

    def within(self, node: Expr, needed: Support, annihilates: bool) -> Expr:
        """`node` without any reduction over several blocks, unless it is one itself."""
        if isinstance(node, Reduce):
            annihilates = annihilates or node.monoid.zero_annihilates
            return replace(node, body=self.local(node.body, needed, annihilates))
        if not isinstance(node, Apply):
            return node
        arguments = list(node.arguments)
        for number, argument in enumerate(node.arguments):
            if any(isinstance(part, Reduce) for part in nodes.walk(argument)):
                here: Support = all_of([needed, presence.needs(node, number, self.tilings)])
                is_annihilated = annihilates or bool(node.operator.annihilators)
                arguments[number] = self.local(argument, here, is_annihilated)
        return replace(node, arguments=tuple(arguments))

    def completed(self, node: Reduce, needed: Support, annihilates: bool) -> Expr:
        """`node`, whose body is local; or, if it spans blocks, a read of the temporary that holds it."""
        if not self._spans_blocks(node):
            return node
        mask = presence.mask_of(node, needed)
        if (node, mask) not in self._temporaries:
            self._temporaries[node, mask] = self._temporary(node, mask)
        value: Expr = (temporary := self._temporaries[node, mask])
        tiling, where = self.tilings[temporary.tensor], presence.present(node, self.tilings)
        conditions = [self.all_present(node)]
        if annihilates and not where.always and not tiling.format.is_sparse:
            # A dense temporary forgets that a sum of no entries stays zero when it is divided by zero.
            conditions.append(presence.flag_of(where, nodes.free_indices(node)))
        zero = presence.converted(Literal(0, WEAK_INT), tiling.dtype)
        for condition in filter(None, conditions):
            # Not a `where`, which would leave points out of a reduction around it.
            value = Apply(algebra.SELECT, (value, self.local(condition, needed), zero))
        return value

    def all_present(self, node: Reduce) -> Expr | None:
        """The condition that a product has no absent factor, if one block's could meet another's NaN."""
        if not node.monoid.zero_annihilates or not self._spans_blocks(node):
            return None
        is_masked = nodes.is_call(node.body, algebra.WHERE)
        factor, *mask = nodes.children(node.body) if is_masked else [node.body]
        stored = structure(presence.present(factor, self.tilings))
        if stored.always or presence.typed(node, self.tilings).dtype not in dtypes.INEXACT:
            return None
        there = presence.flag_of(stored, nodes.free_indices(factor))
        # The comparison keeps the conjuncts of the condition from being taken for the reduction's mask.
        body = Apply(algebra.NOT_EQUAL, (there, Literal(0, WEAK_INT)))
        return Reduce(algebra.ALL, node.indices, Apply(algebra.WHERE, (body, *mask)) if mask else body)

    def _spans_blocks(self, node: Reduce) -> bool:
        return not cuts(nodes.accesses(node), self.tilings).keys().isdisjoint(node.indices)

    def _temporary(self, node: Reduce, needed: Support) -> Access:
        mask = None if needed.always else self.local(presence.condition_of(needed))
        value = node if mask is None else Apply(algebra.WHERE, (node, mask))
        restricted = presence.sparse_indices(presence.present(value, self.tilings), nodes.free_indices(node))
        indices = tuple(dict.fromkeys([*restricted, *nodes.free_indices(node)]))
        # A vector of flags is sparse as well, or the outer product of two would take its dense size.
        holds_flags = node.monoid == algebra.ANY and len(restricted) == len(indices) > 0
        layout = (formats.usual if len(restricted) > 1 or holds_flags else formats.dense)(len(indices))
        edges = tuple((0, self.extents[index]) for index in indices)
        whole = Tiling(presence.typed(node, self.tilings).dtype, layout, edges)
        name = numbered(f"{self.name}_{node.monoid.name}", self.tilings)
        target = nodes.access_of(name, indices)
        self.add(Statement(target, node), mask, whole)
        return target
