"""Expressions, the elements that they read, and the conditions under which they are present."""

from collections.abc import Sequence

from sparsec.analysis.domains import Presence
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Window
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine
from sparsec.ir.algebra import Monoid, Operator
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import IMAG
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Stored, Subscript
from sparsec.ir.notation.support import Formula, Support, all_of, truth
from sparsec.lower.scope import Scope


def zero(dtype: str) -> ir.Const:
    return ir.Const(dtypes.convert(0, dtype), dtype)


def coordinate(scope: Scope, subscript: Subscript) -> ir.Expr:
    if isinstance(subscript, Affine):
        return scope.least(subscript)
    if not scope.bindings.knows(*nodes.variables_of(subscript)):
        return ir.ZERO
    if subscript.known in ("in range", "permutation"):
        return value(scope, subscript.index)
    # A subscript that is out of range is reported by a block of its own. Here it only has to be safe.
    return ir.Call("sc_clamp", (value(scope, subscript.index), scope.least(subscript.extent)))


def offset(scope: Scope, access: Access, windows: Sequence[Window], start: ir.Expr = ir.ZERO) -> ir.Expr:
    for window in windows:
        size = scope.least(window.size)
        index = coordinate(
            scope, Affine.of(window.counter) if window.counter else access.subscripts[window.dimension]
        )
        start = start * size + (
            ir.remainder(index, size) if window.wraps else index - scope.least(window.base)
        )
    return start


def _at(scope: Scope, access: Access, array: ir.Expr, windows: Sequence[Window]) -> ir.Expr:
    if not array.dtype.endswith("*"):
        return array
    buffer, path = scope.analysis.buffers[access.tensor], scope.analysis.path(access)
    start: ir.Expr = ir.ZERO
    if path is not None and buffer.fixed_levels < buffer.levels:
        start = scope.position(path).start - scope.memory[access.tensor].base
    return array[offset(scope, access, windows, start)]


def windows_of(scope: Scope, tensor: str) -> Sequence[Window]:
    return scope.analysis.buffers[tensor].windows[scope.memory[tensor].picked :]


def element(scope: Scope, access: Access) -> ir.Expr:
    return _at(scope, access, scope.memory[access.tensor].values, windows_of(scope, access.tensor))


def hoist(scope: Scope, loop: Loop) -> None:
    """Inside `loop`, load the elements of operands that its inner loops leave unchanged.

    The C compiler cannot, where it has to fear that a store through a coordinate changes them.
    """
    inner = (node for node in loop.body if not isinstance(node, Block))
    for access in dict.fromkeys(access for block in blocks_in(*inner) for access in block.reads):
        tensor, path = scope.unit.context.tensors[access.tensor], scope.analysis.path(access)
        is_fixed = access.is_plain and access.subscripts and scope.bindings.knows(*nodes.free_indices(access))
        if not isinstance(tensor, Input) or not is_fixed or access in scope.loaded:
            continue
        if path is None or (path in scope.positions and is_harmless(scope, all_of([Stored(access)]))):
            name = "_".join([access.tensor, *map(str, nodes.free_indices(access))])
            scope.loaded[access] = scope.let(name, element(scope, access))


def flag(scope: Scope, access: Access) -> ir.Expr | None:
    """Where the presence of an element is recorded, if it is recorded apart from the value."""
    flags = scope.memory[access.tensor].flags
    return (
        None
        if flags is None
        else _at(scope, access, flags, scope.analysis.buffers[access.tensor].flag_windows)
    )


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
        result = scope.unless_known(scope.position(atom.known(scope.bindings).trimmed()).present)
    elif atom in scope.facts or not scope.bindings.knows(*nodes.free_indices(atom)):
        return ir.TRUE
    else:
        result = _is_stored(scope, atom.access) if isinstance(atom, Stored) else value(scope, atom)
        scope.facts.add(atom)
    scope.assume(result)
    return result


def _is_stored(scope: Scope, access: Access) -> ir.Expr:
    if mark := scope.mark(access.tensor):
        return ir.Op("is_marked" if mark == "+0" else "is_summed", (element(scope, access),), "bool")
    return flag(scope, access) or ir.TRUE


def present(scope: Scope, formula: Support) -> ir.Expr:
    return condition(scope, scope.analysis.presence(formula))


def is_harmless(scope: Scope, formula: Support) -> bool:
    """Whether what `formula` guards may be evaluated all the same, because every position in it is real."""
    paths = (atom for atom in scope.analysis.presence(formula).atoms() if isinstance(atom, AccessPath))
    return all(scope.unless_known(scope.position(path).present) == ir.TRUE for path in paths)


def choose(scope: Scope, formula: Support, node: Expr, otherwise: ir.Expr) -> ir.Expr:
    """`node` where `formula` holds."""
    inner = scope.child()
    test = present(inner, formula)
    chosen = (
        element(inner, node)
        if isinstance(node, Access) and formula == scope.unit.context.support(node)
        else value(inner, node)
    )
    return ir.select(test, chosen, otherwise, "blend" if is_harmless(scope, formula) else "select")


def value(scope: Scope, node: Expr) -> ir.Expr:
    """The value of `node`, which is zero where it is absent."""
    context = scope.unit.context
    match node:
        case Literal():
            return ir.Const(node.value, node.dtype)
        case Coordinate():
            return scope.least(node.value)
        case Stored():
            return present(scope.child(), context.support(node))
        case Access() if node in scope.loaded:
            return scope.loaded[node]
        case Access():
            return (
                choose(scope, context.support(node), node, zero(node.dtype))
                if context.tensors[node.tensor].partial
                else element(scope, node)
            )
    assert isinstance(node, Apply)
    operator, arguments = node.operator, node.arguments
    if operator == algebra.FILLED:
        return value(scope, arguments[0])
    if operator == algebra.WHERE:
        return choose(scope, truth(arguments[1], context.sparse), arguments[0], zero(node.dtype))
    if operator == algebra.SELECT:
        return choose(scope, truth(arguments[1], context.sparse), arguments[0], value(scope, arguments[2]))
    # Zero times an integer is zero anyway; times a float, it could be NaN.
    needed: Support = all_of(
        context.support(arguments[n])
        for n in operator.annihilators
        if node.dtype in dtypes.INEXACT or operator.code
    )
    inner = scope.child() if needed.parts else scope
    test = present(inner, needed)
    result = operate(inner, operator, [value(inner, argument) for argument in arguments], node.dtype)
    return ir.select(test, result, zero(node.dtype), "blend" if is_harmless(scope, needed) else "select")


def operate(scope: Scope, operator: Operator, arguments: Sequence[ir.Expr], dtype: str) -> ir.Expr:
    kind = arguments[0].dtype
    if (operator == IMAG and kind not in dtypes.COMPLEX) or (
        operator == algebra.ISNAN and kind not in dtypes.INEXACT
    ):
        return zero(dtype)
    if not operator.code:
        return ir.Op(operator.name, tuple(arguments), dtype)
    routine = ir.Routine.of(operator, dtype)
    scope.unit.routines[routine.name] = routine
    return ir.Call(routine.name, tuple(arguments), dtype)


def combine(scope: Scope, monoid: Monoid | None, old: ir.Expr, new: ir.Expr) -> ir.Expr:
    return new if monoid is None else operate(scope, monoid.operator, (old, new), old.dtype)
