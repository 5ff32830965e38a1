"""A call of a kernel on torch tensors, and the calls that give its derivatives or run it on a batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparsec.backends.c import openmp
from sparsec.backends.interface import LaunchSpec
from sparsec.errors import Error, OperandError
from sparsec.formats import format as formats
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.ir.variant import Batch, Derivative, Tangent, Wanted, cotangent_name, tangent_name
from sparsec.runtime import foresight, transforms, vjp
from sparsec.runtime.options import shapes_of
from sparsec.runtime.state import KernelState
from sparsec.torch import gpu
from sparsec.torch.tensors import as_array, as_operand, as_tensor, dtype_name

Kind = tuple[torch.dtype, torch.layout]
Backward = tuple[KernelState, tuple[int, ...]]  # with the positions of the operands whose gradients it gives

openmp.adopt(str(import_module("torch._C").__file__))

_COMPRESSED = {torch.sparse_csr: formats.CSR, torch.sparse_csc: formats.CSC}


@dataclass(slots=True)  # not frozen, which would make each call slower
class Call:
    """All of a call but its tensors, which autograd has to see as arguments."""

    kernel: KernelState
    names: tuple[str, ...]  # of the tensors
    constants: Mapping[str, Any]
    options: Mapping[str, Any]
    gradients: tuple[int, ...] = ()  # for each result, the position of the tensor whose gradient it is
    gives_coo: bool = False  # in place of CSR and CSC
    is_recorded: bool = False  # by autograd, so that a backward pass is likely to follow

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if self.kernel.family.backend.on_host:
            operands, options = self.operands(tensors), self.options
            if options.get("threads") is None:
                options = {**options, "threads": torch.get_num_threads()}
            if self.is_recorded:
                chore = partial(self._foresee_backward, tensors)
                returned = foresight.with_chore(chore, openmp.borrowing, self.kernel.call, operands, options)
            else:
                returned = openmp.borrowing(self.kernel.call, operands, options)
            results = tuple(map(as_tensor, returned)) if type(returned) is tuple else (as_tensor(returned),)
        else:
            named = dict(zip(self.names, tensors, strict=True))
            results = gpu.run(self.kernel, {**named, **self.constants}, self.options)
        for position, gradient in zip(self.gradients, results, strict=False):
            if gradient.layout in _COMPRESSED:
                _check_order(self.names[position], tensors[position], gradient)
        if self.gives_coo:
            return tuple(result.to_sparse() if result.layout in _COMPRESSED else result for result in results)
        return results

    def operands(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return dict(zip(self.names, map(as_operand, tensors), strict=True), **self.constants)

    def _foresee_backward(self, tensors: Sequence[Tensor], spec: LaunchSpec) -> None:
        """Of the usual call, whose one result is dense. Only for that is the cotangent's layout known."""
        (result, *others), wanted = spec.artifact.outputs, kinds(tensors, [t.requires_grad for t in tensors])
        if others or not (result.handed.is_dense and result.dtype in dtypes.FLOATS and any(wanted)):
            return
        # What cannot be differentiated is reported if a backward pass does follow.
        with suppress(Error, MemoryError):
            cotangent = np.zeros(spec.shapes[result.tensor], result.dtype)  # whose pages nothing touches
            for part in self.backward((0,), wanted):
                part.kernel.foresee(part.operands([*tensors, torch.from_numpy(cotangent)]), self.options)

    def backward(self, results: tuple[int, ...], wanted: Sequence[Kind | None]) -> list["Call"]:
        """The calls that take the cotangents of `results` too, and give the gradients that are `wanted`."""
        names, kernels = _backward(self.kernel, self.names, results, tuple(wanted))
        return [Call(kernel, names, self.constants, self.options, own) for kernel, own in kernels]

    def forward(self, operands: Sequence[int], results: Mapping[int, torch.dtype]) -> "Call":
        """The call that takes the tangents of `operands` too, and gives those of `results`."""
        family, moved = self.kernel.family, tuple(self.names[position] for position in operands)
        tensors = {family.outputs[position]: dtype for position, dtype in results.items()}
        wanted = tuple(
            Wanted(family.program.names[t], dtype_name(dtype), formats.dense(family.program.orders[t]))
            for t, dtype in tensors.items()
        )
        tangent = Tangent(moved, wanted, _next_order(self.kernel))
        names = (*self.names, *(tangent_name(name, tangent.order) for name in moved))
        return Call(transforms.forward(self.kernel, tangent), names, self.constants, self.options)

    def batched(self, operands: Sequence[int], size: int) -> "Call | None":
        """The call whose `operands` have a last dimension of `size`, unless that takes a loop."""
        batch = Batch(tuple(self.names[position] for position in operands))
        if batch not in self.kernel.derived and not transforms.takes_batch(self.kernel, batch):
            return None
        kernel = transforms.batched(self.kernel, batch)
        before, after = self.kernel.family.program, kernel.family.program
        shapes = {**self.kernel.request.shapes, **shapes_of(self.options.get("shapes"))}
        for name, tensor in before.assigned.items():
            if name in shapes and after.orders[tensor] > before.orders[tensor]:
                shapes[name] += (size,)
        return replace(self, kernel=kernel, options={**self.options, "shapes": shapes or None}, gradients=())


def kinds(tensors: Sequence[Tensor], needs: Sequence[bool]) -> list[Kind | None]:
    """Of the gradient of each tensor that needs one."""
    return [(t.dtype, t.layout) if need else None for t, need in zip(tensors, needs, strict=True)]


def _backward(
    kernel: KernelState, names: tuple[str, ...], results: tuple[int, ...], wanted: tuple[Kind | None, ...]
) -> tuple[tuple[str, ...], list[Backward]]:
    """The names of the tensors that the backward kernels take, and those kernels. Each step asks anew."""
    if (plan := kernel.plans.get(key := (names, results, wanted))) is None:
        program, order = kernel.family.program, _next_order(kernel)
        given = tuple(program.names[kernel.family.outputs[position]] for position in results)
        every = tuple(
            Wanted(name, _float_name(name, kind[0]), _format(kind[1], program.orders[program.inputs[name]]))
            for name, kind in zip(names, wanted, strict=True)
            if kind is not None
        )
        kernels = [
            (
                transforms.backward(kernel, Derivative(given, group, order=order)),
                tuple(names.index(one.operand) for one in group),
            )
            for group in vjp.groups(every, kernel)
        ]
        plan = kernel.plans[key] = (*names, *(cotangent_name(name, order) for name in given)), kernels
    return plan


def _next_order(kernel: KernelState) -> int:
    return 1 + sum(not isinstance(transform, Batch) for transform in kernel.family.options.transforms)


def _float_name(name: str, dtype: torch.dtype) -> str:
    if dtype.is_complex:
        raise OperandError(f"{name} is complex, and complex values cannot be differentiated")
    return dtype_name(dtype)


def _format(layout: torch.layout, order: int) -> Format:
    return formats.dense(order) if layout is torch.strided else _COMPRESSED.get(layout) or formats.coo(order)


def _check_order(name: str, operand: Tensor, gradient: Tensor) -> None:
    """Torch gives a compressed tensor's values their gradients in sorted order, whatever their own."""
    given, found = (
        t.col_indices() if t.layout is torch.sparse_csr else t.row_indices() for t in (operand, gradient)
    )
    if not (
        given.equal(found.to(given.dtype))
        if given.is_cuda
        else np.array_equal(as_array(given), as_array(found))
    ):
        raise OperandError(
            f"{name} has unsorted or repeated indices, with which torch would misplace its gradient; "
            "sort them, or pass a COO tensor"
        )
