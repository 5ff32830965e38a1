"""What a vector-Jacobian product asks for, checked and put in terms of a backward program."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.ir import algebra, dtypes
from sparsec.ir.formats import Format
from sparsec.ir.variant import Derivative, Wanted, cotangent_name, gradient_name
from sparsec.runtime.operands import Value
from sparsec.runtime.variants import Family

_BILINEAR = (algebra.MULTIPLY, algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE, algebra.WHERE, algebra.CAST)


def cotangents_of(given: Any, family: Family, adapt: Callable[[str, Any], Value]) -> dict[str, Value]:
    """The cotangent of each result that has one."""
    names = [family.program.names[tensor] for tensor in family.outputs]
    if not isinstance(family.options.outputs, tuple):
        given = (given,)
    if not isinstance(given, tuple | list) or len(given) != len(names) or len(set(names)) < len(names):
        raise OperandError(
            f"the cotangent must be a tuple, with an array or None for each of {', '.join(names)}"
        )
    found = {
        name: adapt(cotangent_name(name), item)
        for name, item in zip(names, given, strict=True)
        if item is not None
    }
    if not found:
        raise OperandError("the cotangent is None; pass an array with the shape of the result")
    return found


def wanted_of(wrt: Any, operands: Mapping[str, Value], passed: list[str]) -> tuple[Wanted, ...]:
    """By default, the floating-point operands among those that are `passed`."""
    if wrt is None:
        wrt = [name for name in passed if dtypes.strong(operands[name].dtype) in dtypes.FLOATS]
    names = [wrt] if isinstance(wrt, str) else wrt
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OperandError(f"wrt= takes a list of the names of operands, not {wrt!r:.60}")
    for name in names:
        if name not in operands:
            raise OperandError(f"wrt= names {name}, which is not one of the operands {', '.join(operands)}")
        if (dtype := dtypes.strong(operands[name].dtype)) not in dtypes.FLOATS:
            raise OperandError(f"{name} is {dtype}, and only float32 and float64 operands have gradients")
    return tuple(
        Wanted(name, dtypes.strong(operands[name].dtype), _format(operands[name]))
        for name in dict.fromkeys(names)
    )


def _format(operand: Value) -> Format:
    held, order = operand.storage.format, len(operand.storage.shape)
    if not held.is_sparse:
        return formats.dense(order)
    return held if operand.heritable else formats.CSR if order == 2 else formats.coo(order)


def check_real(operands: Mapping[str, Value]) -> None:
    for name, value in operands.items():
        if dtypes.strong(value.dtype) in dtypes.COMPLEX:
            raise OperandError(f"{name} is complex, and complex values cannot be differentiated")


def backward_family(family: Family, derivative: Derivative) -> Family:
    """The forward schedule names loops that the backward program lacks, so that one's is automatic."""
    if family.options.dtype not in (None, *dtypes.FLOATS, *dtypes.COMPLEX * derivative.transposes):
        raise OperandError(f"the program computes in {family.options.dtype}, which cannot be differentiated")
    names = [wanted.operand for wanted in derivative.wrt]
    options = replace(
        family.options,
        formats=tuple(item for item in family.options.formats if item[0] not in names),
        schedule=None,
        outputs=tuple(map(gradient_name, names)),
        derivative=derivative,
    )
    return Family(family.text, family.passed, options)


def groups(
    wanted: tuple[Wanted, ...], family: Family, bound: Mapping[str, Value]
) -> list[tuple[Wanted, ...]]:
    """The gradients that share a kernel.

    In one of its own, each has the bound operands repacked for its own loops. That pays only for a
    sum of products, whose gradients have no forward values to share.
    """
    from sparsec.ir.notation import nodes

    statement, *others = family.program.statements
    is_plain = not others and all(
        node.monoid == algebra.SUM if isinstance(node, nodes.Reduce) else nodes.is_call(node, *_BILINEAR)
        for node in nodes.walk(statement.value)
        if isinstance(node, nodes.Reduce | nodes.Apply)
    )
    apart = is_plain and any(value.storage.format.is_sparse for value in bound.values())
    return [(one,) for one in wanted] if apart or not wanted else [wanted]
