"""Expressions, the elements that they read, and the conditions under which they are present."""

from collections.abc import Sequence

from sparsec.analysis.domains import Presence
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Window
from sparsec.ir import algebra, dtypes, loops as ir
from sparsec.ir.affine import Affine
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Stored, Subscript
from sparsec.ir.notation.support import Formula, Support, all_of, truth
from sparsec.lower.presence import MARKED_BY, Cell, Flagged
from sparsec.lower.scope import Scope


def coordinate(scope: Scope, subscript: Subscript) -> ir.Expr:
    if isinstance(subscript, Affine):
        return scope.least(subscript)
    if not scope.bindings.knows(*nodes.variables_of(subscript)):
        return ir.ZERO
    if subscript.known in ("in range", "permutation"):
        return value(scope, subscript.index)
    # A subscript that is out of range is reported by a block of its own. Here it only has to be safe.
    return ir.call("sc_clamp", value(scope, subscript.index), scope.least(subscript.extent))


def offset(scope: Scope, access: Access, windows: Sequence[Window], start: ir.Expr = ir.ZERO) -> ir.Expr:
    for window in windows:
        size = scope.least(window.size)
        subscript = Affine.of(window.counter) if window.counter else access.subscripts[window.dimension]
        index = coordinate(scope, subscript)
        within = ir.remainder(index, size) if window.wraps else index - scope.least(window.base)
        start = start * size + within
    return start


def _at(scope: Scope, access: Access, array: ir.Expr, windows: Sequence[Window]) -> ir.Expr:
    if not isinstance(array.dtype, ir.Pointer):
        return array
    buffer, path = scope.analysis.buffers[access.tensor], scope.analysis.path(access)
    start: ir.Expr = ir.ZERO
    if path is not None and buffer.fixed_levels < buffer.levels:
        start = scope.position(path).start - scope.memory[access.tensor].base
    return array[offset(scope, access, windows, start)]


def element(scope: Scope, access: Access) -> ir.Expr:
    memory = scope.memory[access.tensor]
    return _at(scope, access, memory.values, memory.windows)


def cell(scope: Scope, access: Access) -> Cell:
    """The element, with the record of its presence."""
    memory, buffer = scope.memory[access.tensor], scope.analysis.buffers[access.tensor]
    if memory.flags is None:
        return (MARKED_BY[buffer.mark] if buffer.mark else Cell)(element(scope, access))
    return Flagged(element(scope, access), _at(scope, access, memory.flags, buffer.flagged(memory.windows)))


def hoist(scope: Scope, loop: Loop) -> None:
    """Inside `loop`, load the elements of operands that its inner loops leave unchanged.

    The C compiler cannot, where it has to fear that a store through a coordinate changes them.
    """
    inner = (node for node in loop.body if not isinstance(node, Block))
    for access in dict.fromkeys(access for block in blocks_in(*inner) for access in block.reads):
        tensor, path = scope.context[access], scope.analysis.path(access)
        is_fixed = access.is_plain and access.subscripts and scope.bindings.knows(*nodes.free_indices(access))
        if not isinstance(tensor, Input) or not is_fixed or access in scope.values:
            continue
        if path is None or (path in scope.positions and is_harmless(scope, all_of([Stored(access)]))):
            name = "_".join([access.tensor, *map(str, nodes.free_indices(access))])
            scope.values[access] = scope.let(name, element(scope, access))


def condition(scope: Scope, formula: Presence) -> ir.Expr:
    """Whether `formula` holds, as far as the loops so far can tell. `scope` goes on to assume it."""
    parts = []
    for part in formula.parts:
        inner = scope.child() if formula.is_union else scope
        parts.append(condition(inner, part) if isinstance(part, Formula) else _atom(inner, part))
    result = scope.unless_known(ir.either(*parts)) if formula.is_union else ir.both(*parts)
    scope.assume(result)
    return result


def _atom(scope: Scope, atom: AccessPath | Expr) -> ir.Expr:
    if isinstance(atom, AccessPath):
        result = scope.has(atom.known(scope.bindings).trimmed())
    elif atom in scope.facts or not scope.bindings.knows(*nodes.free_indices(atom)):
        return ir.TRUE
    else:
        result = cell(scope, atom.access).is_present if isinstance(atom, Stored) else value(scope, atom)
        scope.facts.add(atom)
    scope.assume(result)
    return result


def present(scope: Scope, formula: Support) -> ir.Expr:
    return condition(scope, scope.analysis.presence(formula))


def is_harmless(scope: Scope, formula: Support) -> bool:
    """Whether what `formula` guards may be evaluated all the same, because every position in it is real."""

    def is_real(atom: AccessPath | Expr) -> bool:
        if isinstance(atom, AccessPath):
            return scope.has(atom) == ir.TRUE
        # A test against an extent may be what keeps a subscript in range.
        coordinates = (node for node in nodes.walk(atom) if isinstance(node, Coordinate))
        return atom in scope.facts or not any(node.value.symbols for node in coordinates)

    return all(map(is_real, scope.analysis.presence(formula).atoms()))


def may_blend(scope: Scope, formula: Support, node: Expr) -> bool:
    """Whether `node` may be computed where `formula` fails. A user's C on integers may divide by zero."""
    users = (part for part in nodes.walk(node) if isinstance(part, Apply) and part.operator.code)
    return is_harmless(scope, formula) and all(part.dtype.is_inexact for part in users)


def choose(scope: Scope, formula: Support, node: Expr, otherwise: ir.Expr) -> ir.Expr:
    """`node` where `formula` holds."""
    inner = scope.child()
    test = present(inner, formula)
    if isinstance(node, Access) and formula.parts in ((Stored(node),), scope.context.support(node).parts):
        return ir.select(test, element(inner, node), otherwise, is_harmless(scope, formula))
    return ir.select(test, value(inner, node), otherwise, may_blend(scope, formula, node))


def value(scope: Scope, node: Expr) -> ir.Expr:
    """The value of `node`, which is zero where it is absent."""
    context = scope.context
    match node:
        case Literal():
            return ir.Const(node.value, node.dtype)
        case Coordinate():
            return scope.least(node.value)
        case Stored():
            return present(scope.child(), context.support(node))
        case Access() if node in scope.values:
            return scope.values[node]
        case Access() if context[node].is_guarded:  # a padded copy of its operand may have more entries
            return choose(scope, Formula(False, (Stored(node),)), node, ir.zero(node.dtype))
        case Access() if context[node].has_gaps:
            return choose(scope, context.support(node), node, ir.zero(node.dtype))
        case Access():
            return element(scope, node)
    assert isinstance(node, Apply)
    operator, arguments = node.operator, node.arguments
    if operator in (algebra.FILLED, algebra.SELDOM):
        return value(scope, arguments[0])
    if operator is algebra.BISECT and isinstance(keys := arguments[0], Access):
        whole = scope.memory[keys.tensor].values, ir.ZERO, scope.least(context[keys].shape[0])
        return ir.call("sc_search", *whole, value(scope, arguments[1]), of=keys.dtype)
    if node in scope.facts:
        return ir.TRUE
    if operator in algebra.CONDITIONAL:
        otherwise = value(scope, arguments[2]) if operator is algebra.SELECT else ir.zero(node.dtype)
        return choose(scope, truth(arguments[1], context.sparse), arguments[0], otherwise)
    # Zero times an integer is zero anyway; times a float, it could be NaN.
    annihilators = operator.annihilators if node.dtype.is_inexact or operator.code else ()
    needed: Support = all_of(context.support(arguments[n]) for n in annihilators)
    inner = scope.child() if needed.parts else scope
    test = present(inner, needed)
    result: ir.Expr = ir.Op(operator, parts := tuple(value(inner, a) for a in arguments), node.dtype)
    if operator is algebra.CAST and parts == (ir.TRUE,):
        result = ir.Const(dtypes.convert(1, node.dtype), node.dtype)
    return ir.select(test, result, ir.zero(node.dtype), may_blend(scope, needed, node))


def combine(monoid: Monoid | None, old: ir.Expr, new: ir.Expr) -> ir.Expr:
    return new if monoid is None else ir.apply(monoid.operator, old, new)
