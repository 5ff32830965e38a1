"""Where an expression is present and where it is needed, as conditions that a program can spell."""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce

from sparsec.frontend.types import Typer
from sparsec.interop.dask.tiling import Tiling
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.dtypes import DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Apply, Expr, Reduce, Stored
from sparsec.ir.notation.support import Formula, Support, all_of, stored_accesses, structure, support, truth

CHOICES = (algebra.WHERE, algebra.SELECT)


def typed(node: Expr, tilings: Mapping[str, Tiling]) -> Expr:
    shapes = {name: tuple(map(Affine.of, tiling.shape)) for name, tiling in tilings.items()}
    return Typer({name: tiling.dtype for name, tiling in tilings.items()}, shapes).value(node)


def converted(node: Expr, dtype: str) -> Expr:
    return Apply(algebra.CAST, (node,), DType(dtype))


def _tests(condition: Expr) -> Iterator[Expr]:
    yield condition
    if nodes.is_call(condition, algebra.AND, algebra.OR):
        for part in nodes.children(condition):
            yield from _tests(part)


def present(node: Expr, tilings: Mapping[str, Tiling], *, nonzero: bool = False) -> Support:
    """The support of `node`, or where it is `nonzero`, over atoms as the text has them: without types."""
    conditions = [nodes.children(part)[1] for part in nodes.walk(node) if nodes.is_call(part, *CHOICES)]
    if nonzero:
        conditions.append(node)
    tests = [test for condition in conditions for test in _tests(condition)]
    atoms = [*(converted(test, "bool") for test in tests), *map(Stored, nodes.accesses(node))]
    untyped = {typed(atom, tilings): atom for atom in atoms}
    sparse = {name for name, tiling in tilings.items() if tiling.format.is_sparse}
    whole = typed(converted(node, "bool") if nonzero else node, tilings)
    found = (truth if nonzero else support)(whole, sparse)
    return found.keep(untyped.__contains__).map(untyped.__getitem__)  # typing adds tests of its own


def needs(node: Apply, number: int, tilings: Mapping[str, Tiling]) -> Support:
    """Where the other arguments of `node` let argument `number` matter."""
    if node.operator not in CHOICES or number == 1:
        others = (node.arguments[n] for n in node.operator.annihilators if n != number)
        return all_of(structure(present(other, tilings)) for other in others)
    if number == 0:
        return present(node.arguments[1], tilings, nonzero=True)
    return all_of([Apply(algebra.INVERT, (converted(node.arguments[1], "bool"),))])


def has_gather(node: Expr) -> bool:
    return any(nodes.children(access) for access in nodes.accesses(node))


def sparse_indices(formula: Support, among: Collection[Variable]) -> list[Variable]:
    """The variables `among` those given that the sparse tensors of a formula restrict."""
    return [name for name in nodes.free_indices(*stored_accesses(formula)) if name in among]


def mask_of(node: Reduce, needed: Support) -> Support:
    """The part of `needed` that a temporary for `node` has to respect.

    Patterns keep a matrix from being computed densely, and tests of values keep a gather from being
    checked where it is not used.
    """
    free = nodes.free_indices(node)
    patterns = needed.keep(lambda atom: isinstance(atom, Stored) and not has_gather(atom))
    narrows = len(sparse_indices(patterns, free)) > 1

    def is_kept(atom: Expr) -> bool:
        own = set(nodes.free_indices(atom))
        if narrows and isinstance(atom, Stored) and not has_gather(atom) and own & set(free):
            return True
        return has_gather(node) and own <= set(free)

    return needed.keep(is_kept).map(lambda atom: _somewhere(atom, free))


def condition_of(formula: Support) -> Expr:
    """A formula that is not constant, as an expression. Each conjunct guards the next, as in its source."""
    parts = [condition_of(part) if isinstance(part, Formula) else part for part in formula.parts]
    operator = algebra.OR if formula.is_union else algebra.WHERE
    return reduce(lambda earlier, later: Apply(operator, (later, earlier)), parts)


def flag_of(formula: Support, kept: Collection[Variable]) -> Expr:
    """The condition, over the variables `kept`, that a support holds for some value of its others."""
    # A test that holds a reduction implies what the support says of that reduction's body.
    reductions = [part for part in nodes.walk(*formula.atoms()) if isinstance(part, Reduce)]
    bound = {name for reduction in reductions for name in reduction.indices}
    outer = formula.keep(lambda atom: bound.isdisjoint(nodes.free_indices(atom)))
    return _somewhere(condition_of(outer), kept)


def _somewhere(condition: Expr, kept: Collection[Variable]) -> Expr:
    """Whether `condition` holds for some value of its variables other than `kept`."""
    others = tuple(name for name in nodes.free_indices(condition) if name not in kept)
    return Reduce(algebra.ANY, others, condition) if others else condition
