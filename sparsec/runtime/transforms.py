"""The kernels that are made of a kernel: its backward program, its tangent program and that of a batch.

Each is a kernel like any, and so can be transformed again. Its schedule is automatic, since a given one
names other loops.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.ir.variant import Batch, Derivative, Tangent, Transform, change_name, gradient_name
from sparsec.runtime.state import KernelState
from sparsec.runtime.variants import Family


def backward(state: KernelState, derivative: Derivative) -> KernelState:
    """The kernel that also takes cotangents, and gives a tuple of gradients."""
    if derivative not in state.derived:
        _check_type(state, dtypes.INEXACT if derivative.transposes else dtypes.FLOATS)
        results = {gradient_name(wanted.operand): wanted.format for wanted in derivative.wrt}
        _derive(state, derivative, results, [wanted.operand for wanted in derivative.wrt], tuple(results))
    return state.derived[derivative]


def forward(state: KernelState, tangent: Tangent) -> KernelState:
    """The kernel that also takes the tangents of operands, and gives a tuple of those of results."""
    if tangent not in state.derived:
        _check_type(state, dtypes.FLOATS)
        results = {change_name(wanted.operand): wanted.format for wanted in tangent.results}
        _derive(state, tangent, results, tangent.operands, tuple(results))
    return state.derived[tangent]


def batched(state: KernelState, batch: Batch) -> KernelState:
    """The kernel whose results are dense, and gain a last dimension if they depend on the batch."""
    from sparsec.frontend.batching import varying_tensors

    if batch not in state.derived:
        family, program = state.family, state.family.program
        varying = varying_tensors(program, batch.operands)
        results = {
            program.names[t]: formats.dense(program.orders[t] + (t in varying)) for t in family.outputs
        }
        _derive(state, batch, results, {program.names[t] for t in varying}, family.options.outputs)
    return state.derived[batch]


def takes_batch(state: KernelState, batch: Batch) -> bool:
    """Whether `batched` means what a loop would. A sparse format has no room for another dimension."""
    from sparsec.frontend.batching import can_batch, varying_tensors

    family, program = state.family, state.family.program
    asked = {program.inputs[name]: choice for name, choice in family.input_formats.items()}
    asked |= family.result_formats
    is_dense = all(asked[t].is_dense for t in varying_tensors(program, batch.operands) & asked.keys())
    return is_dense and can_batch(program, family.extents, batch.operands)


def _check_type(state: KernelState, allowed: Collection[str]) -> None:
    if (dtype := state.family.options.dtype) not in (None, *allowed):
        raise OperandError(f"the program computes in {dtype}, which cannot be differentiated")


def _derive(
    state: KernelState,
    transform: Transform,
    results: Mapping[str, Format],
    freed: Collection[str],
    outputs: tuple[str, ...] | str | None,
) -> None:
    """The tensors `freed` lose the formats that were asked of them."""
    family = state.family
    options = replace(
        family.options,
        formats=tuple((name, layout) for name, layout in family.options.formats if name not in freed),
        schedule=None,
        outputs=outputs,
        transforms=(*family.options.transforms, transform),
        imposed=tuple(results.items()),
    )
    derived = Family(family.text, family.passed, options)
    state.derived[transform] = KernelState(derived, bound=state.bound, defaults=state.defaults)
