"""Compiles the program of a command, for operands or for none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsec import api
from sparsec.cli.job import Job
from sparsec.errors import OperandError, ShapeError
from sparsec.frozen import frozen
from sparsec.ir.dtypes import DType
from sparsec.runtime.kernel import Kernel, state_of
from sparsec.runtime.options import Sizes, compile_options, dtype_name
from sparsec.runtime.variants import Family

if TYPE_CHECKING:
    from sparsec.backends.artifact import Artifact
    from sparsec.compilation import Compilation
    from sparsec.ir.notation.program import Program
    from sparsec.ir.variant import Variant

_Shapes = dict[str, tuple[int, ...]]


@frozen
class Compiled:
    family: Family
    compilation: Compilation
    fixed: Sizes  # the extents that flags give

    @cached_property
    def artifact(self) -> Artifact:
        return self.compilation.artifact()

    def stage(self, name: str) -> str:
        return self.compilation.stage(name).rstrip("\n") + "\n"


def program_of(job: Job, passed: Iterable[str]) -> Program:
    """The parsed program of a job in index notation. `passed` names the operands that come with it."""
    return Family(job.text, tuple(sorted({*passed, *job.passed})), compile_options({})).program


def kernel_for(job: Job, operands: Mapping[str, Any]) -> Kernel:
    """A kernel for these operands, which are all that the program reads."""
    family = _family(job, operands)
    sizes, shapes, expected = _extents(job, family)
    for name, shape in expected.items():
        if (actual := np.shape(operands[name])) != shape:
            raise ShapeError(f"-n gives {name} the shape {shape}, but it has {actual}")
    kernel = api.compile(job.text, operands, **job.options, sizes=sizes, shapes=shapes)
    if _result_types(job, family.program):  # Only then must the compiler run on a warm cache.
        compile_like(job, kernel)
    return kernel


def compile_like(job: Job, kernel: Kernel) -> Compiled:
    """The job as it compiles for the example operands of its `kernel`."""
    state = state_of(kernel)
    return _compile(job, state.family, state.variant(), {})


def compile_without_operands(job: Job, index_type: str = "int32") -> Compiled:
    # An index has no type, so one that `-t` gives one is a number.
    program = program_of(job, ())
    family = _family(job, job.dtypes.keys() - program.inputs.keys() - program.assigned.keys())
    sizes, shapes, expected = _extents(job, family)
    described = []
    for name in family.program.inputs:
        plain = family.without_example(name)
        operand = replace(plain.operand, index_type=index_type)
        if operand.tensor in family.extents.shifts and DType(operand.dtype).is_integer:
            operand = replace(operand, dtype="int64")  # as the extents that it is added to are
        described.append(replace(plain, operand=operand, shape=expected.get(name)))
    fixed = family.solve(described, sizes, shapes, complete=False)
    return _compile(job, family, family.variant(described, fixed, {}, wide=index_type == "int64"), fixed)


def _compile(job: Job, family: Family, variant: Variant, fixed: Sizes) -> Compiled:
    compilation = family.compilation(variant)
    types = {statement.target.tensor: statement.target.dtype for statement in compilation.typed.statements}
    for name, dtype in _result_types(job, family.program).items():
        actual, wanted = types[family.program.assigned[name]], dtype_name(dtype)
        if actual != wanted:
            advice = f"give them that type too, or cast with {wanted}(...)"
            raise OperandError(f"{name} is {actual}, as its operands decide, not {wanted}; {advice}")
    return Compiled(family, compilation, fixed)


def _result_types(job: Job, program: Program) -> dict[str, str]:
    """TACO also takes a result's type. Here that follows from the operands, so it is only compared."""
    results = program.assigned.keys() - program.inputs.keys()
    return {name: dtype for name, dtype in job.dtypes.items() if name in results}


def _family(job: Job, passed: Iterable[str]) -> Family:
    program = program_of(job, passed)
    if unknown := [name for name in job.passed if name not in program.inputs]:
        raise OperandError(f"--pass names {unknown[0]}, which cannot be an operand of this program")
    results = _result_types(job, program)
    dtypes = {name: dtype for name, dtype in job.dtypes.items() if name not in results}
    options = compile_options(job.options | {"dtypes": dtypes})
    return Family(job.text, tuple(sorted({*passed, *job.passed})), options)


def _extents(job: Job, family: Family) -> tuple[dict[str, int], _Shapes, _Shapes]:
    """What `-n` gives: the sizes of indices, the shapes of assigned tensors, and those of other operands."""
    program, indices = family.program, {variable.name for variable in family.extents.of_index}
    sizes, assigned, read = dict[str, int](), _Shapes(), _Shapes()
    for name, extents in job.extents.items():
        if name in program.inputs | program.assigned and (name not in indices or len(extents) > 1):
            (assigned if name in program.assigned else read)[name] = extents
        elif len(extents) == 1:
            sizes[name] = extents[0]
        else:
            raise ShapeError(f"-n gives {name} several extents, but it is not a tensor of the program")
    return sizes, assigned, read
