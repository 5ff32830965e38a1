"""Vector-Jacobian products: checks what is asked for, and runs the backward programs that give it."""

from collections.abc import Mapping
from typing import Any

from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.ir import algebra, dtypes
from sparsec.ir.formats import Format
from sparsec.ir.variant import Derivative, Wanted, cotangent_name
from sparsec.runtime.operands import Value, adapt
from sparsec.runtime.state import KernelState
from sparsec.runtime.transforms import backward
from sparsec.runtime.variants import Family

_BILINEAR = (algebra.MULTIPLY, algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE, algebra.WHERE, algebra.CAST)


def gradients(
    state: KernelState, cotangent: Any, operands: Mapping[str, Any], wrt: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """`Kernel.vjp`. `options` are those of a call."""
    state.dispatcher.check_names(operands)
    values = {name: state.value_of(name, operands[name]) for name in state.names}
    cotangents = _cotangents(cotangent, state.family)
    passed = values | {cotangent_name(name): value for name, value in cotangents.items()}
    for name, value in (passed | state.bound).items():
        if dtypes.strong(value.dtype) in dtypes.COMPLEX:
            raise OperandError(f"{name} is complex, and complex values cannot be differentiated")
    if wrt is None:
        wrt = [name for name, value in values.items() if dtypes.strong(value.dtype) in dtypes.FLOATS]
    found: dict[str, Any] = {}
    for group in groups(_wanted(wrt, values | state.bound), state):
        results = backward(state, Derivative(tuple(cotangents), group)).call(passed, options)
        found.update(zip((wanted.operand for wanted in group), results, strict=True))
    return found


def _cotangents(given: Any, family: Family) -> dict[str, Value]:
    """The cotangent of each result that has one."""
    names = [family.program.names[tensor] for tensor in family.outputs]
    given = given if family.returns_tuple else (given,)
    if not isinstance(given, tuple | list) or len(given) != len(names) or len(set(names)) < len(names):
        listed = ", ".join(names)
        raise OperandError(f"the cotangent must be a tuple, with an array or None for each of {listed}")
    pairs = [(name, item) for name, item in zip(names, given, strict=True) if item is not None]
    if not pairs:
        raise OperandError("the cotangent is None; pass an array with the shape of the result")
    return {name: adapt(cotangent_name(name), item, family.backend) for name, item in pairs}


def _wanted(wrt: Any, operands: Mapping[str, Value]) -> tuple[Wanted, ...]:
    names, found = [wrt] if isinstance(wrt, str) else wrt, {}
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OperandError(f"wrt= takes a list of the names of operands, not {wrt!r:.60}")
    for name in names:
        if name not in operands:
            raise OperandError(f"wrt= names {name}, which is not one of the operands {', '.join(operands)}")
        if (dtype := dtypes.strong(operands[name].dtype)) not in dtypes.FLOATS:
            raise OperandError(f"{name} is {dtype}, and only float32 and float64 operands have gradients")
        found[name] = Wanted(name, dtype, _gradient_format(operands[name]))
    return tuple(found.values())


def _gradient_format(operand: Value) -> Format:
    held = operand.storage.format
    if not held.is_sparse:
        return formats.dense(held.order)
    return held if operand.heritable else formats.usual(held.order)


def groups(wanted: tuple[Wanted, ...], state: KernelState) -> list[tuple[Wanted, ...]]:
    """`wanted` in groups, each of which one kernel computes.

    A gradient with a kernel to itself has the bound operands repacked for its loops. That pays only for a
    sum of products, whose gradients have no forward values to share, and only in the terms that have those.
    """
    from sparsec.ir.notation import nodes
    from sparsec.ir.notation.products import terms_of

    statement, *others = state.family.program.statements
    is_plain = not others and all(
        node.monoid == algebra.SUM if isinstance(node, nodes.Reduce) else nodes.is_call(node, *_BILINEAR)
        for node in nodes.walk(statement.value)
        if isinstance(node, nodes.Reduce | nodes.Apply)
    )
    if not is_plain or not wanted:
        return [wanted] if wanted else []
    inputs = state.family.program.inputs
    bound = {inputs[name] for name, value in state.bound.items() if value.storage.format.is_sparse}
    reads = ({access.tensor for access in nodes.accesses(term)} for term in terms_of(statement.value))
    beside_bound = {tensor for tensors in reads if tensors & bound for tensor in tensors}
    rest = tuple(one for one in wanted if inputs[one.operand] not in beside_bound)
    apart = [one for one in wanted if one not in rest]
    return [*((one,) for one in apart[:-1]), (*apart[-1:], *rest)]
