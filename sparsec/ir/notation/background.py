"""What an expression comes to where its sparse parts are absent: `m[j] ** 2` for `(A[i,j] - m[j]) ** 2`."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.intervals import Interval, constant
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Literal, Stored
from sparsec.ir.notation.support import NOWHERE, Support, any_of, pattern, support, truth, within

_MONOIDS = {monoid.operator: monoid for monoid in (algebra.SUM, algebra.MAX, algebra.MIN, algebra.ANY)}


@frozen(slots=True)
class Background:
    """An expression equals `value` wherever the pattern `varying` does not hold."""

    value: Expr
    varying: Support = NOWHERE


@frozen(slots=True)
class Facts:
    sparse: Container[str]  # the tensors that can have absent entries
    intervals: Mapping[str, Interval]


Chosen = Callable[[Expr], bool]  # whether an atom of a pattern is supposed to fail


def background(node: Expr, facts: Facts, chosen: Chosen) -> Background:
    if isinstance(node, Literal):
        return Background(node)
    is_test = node.dtype is BOOL
    outcomes = [(0, truth(node, facts.sparse) if is_test else support(node, facts.sparse))]
    outcomes += [(1, truth(bounds.negation(node), facts.sparse))] if is_test else []
    for outcome, formula in outcomes:
        varying = _in_scope(formula, node)
        if not varying.keep(chosen).always:
            return Background(nodes.literal(outcome, node.dtype), varying)
    is_lookup = isinstance(node, Access) and node.tensor not in facts.sparse  # as in `t[A[i,j]]`
    inner = nodes.children(node) if is_lookup or isinstance(node, Apply) else ()
    parts = [background(child, facts, chosen) for child in inner]
    if all(part.varying.never for part in parts):
        return Background(node)
    if isinstance(node, Access):
        return _looked_up(node, parts)
    assert isinstance(node, Apply)
    if node.operator is algebra.SELECT and isinstance(test := parts[1].value, Literal):
        taken = parts[0 if test.value else 2]
        return Background(taken.value, any_of([parts[1].varying, taken.varying]))
    value = _simplified(replace(node, arguments=tuple(part.value for part in parts)))
    return Background(constant(value, facts.intervals) or value, any_of(part.varying for part in parts))


def _looked_up(node: Access, parts: list[Background]) -> Background:
    """`t[0]` for `t[A[i,j]]`, which needs no check. `t[-1]` would, but only if a point is absent."""
    found, subscripts = iter(parts), list(node.subscripts)
    for number, subscript in enumerate(subscripts):
        if isinstance(subscript, Gather) and not (part := next(found)).varying.never:
            if not nodes.is_zero(part.value):
                return Background(node)
            subscripts[number] = replace(subscript, index=part.value, known="checked")
    return Background(replace(node, subscripts=tuple(subscripts)), any_of(part.varying for part in parts))


def _in_scope(formula: Support, node: Expr) -> Support:
    """The pattern of `formula`, less the atoms with an index that a reduction in `node` binds."""
    free = set(nodes.free_indices(node))
    return pattern(formula.keep(lambda atom: free.issuperset(nodes.free_indices(atom))))


def _simplified(node: Apply) -> Expr:
    operator, arguments = node.operator, node.arguments
    if operator in algebra.CONDITIONAL and isinstance(arguments[1], Literal):
        other = arguments[2] if operator is algebra.SELECT else nodes.literal(0, node.dtype)
        return arguments[0] if arguments[1].value else other
    constants = [argument.value for argument in arguments if isinstance(argument, Literal)]
    if len(constants) == len(arguments):
        value = operator.evaluate(constants, [argument.dtype for argument in arguments], node.dtype)
        return node if value is None else Literal(value, node.dtype)
    if operator is algebra.OR and node.dtype is BOOL and any(constants):
        return nodes.literal(True, BOOL)
    if operator is algebra.SUBTRACT and nodes.is_zero(arguments[1]):
        return arguments[0]
    monoid = _MONOIDS.get(operator)
    identity = nodes.identity(monoid, node.dtype) if monoid else None
    return arguments[arguments[0] == identity] if identity in arguments else node


def assuming(node: Expr, tests: Container[Expr]) -> Expr:
    """What `node` comes to where `tests` hold."""
    if node in tests:
        return nodes.literal(True, BOOL)
    changed = nodes.map_children(node, lambda child: assuming(child, tests))
    return _simplified(changed) if isinstance(changed, Apply) and changed != node else changed


def widest(node: Expr, sparse: Container[str], along: Collection[Variable] = ()) -> Chosen:
    """Chooses the atoms that use an index `along`, if any is given, and whose indices no other's exceed.

    As a pattern over `i` and `j`, `A[i,i]` is whole rows. Beside `A[i,j]` it is better left as a value.
    """

    def is_along(indices: Collection[Variable]) -> bool:
        return not along or any(index in along for index in indices)

    free, atoms = set(nodes.free_indices(node)), (part for part in nodes.walk(node) if _is_atom(part, sparse))
    every = ({*nodes.free_indices(atom)} for atom in atoms if not is_keyed_by_matrix(atom, sparse))
    spans = [indices for indices in every if indices <= free and is_along(indices)]

    def chosen(atom: Expr) -> bool:
        own = set(nodes.free_indices(atom))
        return is_along(own) and not (any(own < other for other in spans) or is_keyed_by_matrix(atom, sparse))

    return chosen


def is_keyed_by_matrix(atom: Expr, sparse: Container[str]) -> bool:
    """Whether it is a test such as `A[i,j] == c`: thin, yet true at every absent point for one `c`."""
    keys = nodes.accesses(atom) if isinstance(atom, Apply) else []
    return any(key.tensor in sparse and len(key.variables) > 1 for key in keys)


def every_atom(atom: Expr) -> bool:
    return True


def constant_background(node: Expr, facts: Facts) -> Background | None:
    """One whose value is a literal, if there is one."""
    each = (background(node, facts, chosen) for chosen in (widest(node, facts.sparse), every_atom))
    return next(
        (found for found in each if isinstance(found.value, Literal) and not found.varying.never), None
    )


def _is_atom(node: Expr, sparse: Container[str]) -> bool:
    if isinstance(node, Access):
        return node.tensor in sparse
    is_test = nodes.is_call(node, *algebra.COMPARISONS)
    return is_test and (bounds.is_sparse(node) or bounds.is_sparse(bounds.negation(node)))


def _has_atom(node: Expr, sparse: Container[str]) -> bool:
    return any(_is_atom(part, sparse) or nodes.is_call(part, algebra.AND) for part in nodes.walk(node))


def narrowed(node: Expr, facts: Facts, is_condition: bool = False) -> Expr:
    """`node`, with each part that is zero outside a pattern marked as absent there.

    No law of one operator shows that of `i == j`, of `exp(A[i,j]) - 1` or of `A[i,j] ** p`.
    """
    if isinstance(node, Access | Stored) or nodes.is_call(node, algebra.WITHIN):
        return node
    if not isinstance(node, Apply):
        return nodes.map_children(node, lambda child: narrowed(child, facts))
    is_logic = is_condition and node.operator in (algebra.AND, algebra.OR)
    has_condition = node.operator in (algebra.WHERE, algebra.SELECT)
    roles = ((a, is_logic or (has_condition and number == 1)) for number, a in enumerate(node.arguments))
    arguments = tuple(narrowed(argument, facts, role) for argument, role in roles)
    return narrowed_at_top(replace(node, arguments=arguments), facts, is_condition)


def narrowed_at_top(node: Apply, facts: Facts, is_condition: bool = False) -> Expr:
    if not _has_atom(node, facts.sparse):
        return node
    chosen, known = widest(node, facts.sparse), (truth if is_condition else support)(node, facts.sparse)
    # A `where` keeps its place on top, since it may be the mask of a reduction.
    if (
        node.operator in (algebra.WHERE, algebra.FILLED, algebra.WITHIN, algebra.SELDOM)
        or not _in_scope(known, node).keep(chosen).always
    ):
        return node
    found = constant_background(node, facts)
    is_new = found and nodes.is_zero(found.value) and found.varying != _in_scope(known, node)
    return within(node, found.varying) if found and is_new else node


def unnarrowed(node: Expr, opened: Container[str] = ()) -> Expr:
    """Without the marks that `narrowed` can find again, and the guards of the tensors that are `opened`."""
    read = guarded_read(node)
    if nodes.is_call(node, algebra.WITHIN) and (read is None or read.tensor in opened):
        return unnarrowed(nodes.children(node)[0], opened)
    return nodes.map_children(node, lambda child: unnarrowed(child, opened))


def guarded_read(node: Expr) -> Access | None:
    """The read, if `node` is one under a test that alone tells where it is absent."""
    match node:
        case Apply(algebra.WITHIN, (Access() as read, _)):
            return read
    return None
