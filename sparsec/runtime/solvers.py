"""A kernel of one vector as an operator for `scipy.sparse.linalg`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from sparsec.errors import OperandError, ShapeError
from sparsec.frontend.gradients.linearity import check_linear
from sparsec.runtime.variants import Family

Vector = NDArray[Any]


def check_operator(family: Family, unbound: list[str]) -> str:
    """The name of the vector that the program is a linear function of."""
    program = family.program
    if len(unbound) != 1 or program.orders[program.inputs[unbound[0]]] != 1:
        left = ", ".join(unbound) or "none"
        raise OperandError(f"an operator needs all operands bound but one vector, and those left are {left}")
    result, *others = family.outputs
    layouts = (family.result_formats.get(result), family.input_formats.get(unbound[0]))
    if others or program.orders[result] != 1 or any(layout and not layout.is_dense for layout in layouts):
        raise OperandError("an operator takes a dense vector and gives one, and this program does not")
    check_linear(program, program.inputs[unbound[0]], result)
    return unbound[0]


def shape_of(family: Family, name: str, extents: dict[str, int]) -> tuple[int, int]:
    tensors = (family.outputs[0], family.program.inputs[name])
    rows, columns = (extents.get(family.extents.of_tensor[tensor][0]) for tensor in tensors)
    if rows is None or columns is None:
        raise ShapeError(
            f"the bound operands leave the operator's shape open; compile with an example of {name}"
        )
    return rows, columns


def linear_operator(
    shape: tuple[int, int],
    dtype: str,
    forward: Callable[[Vector], Vector],
    transposed: Callable[[Vector], Vector],
) -> Any:
    inexact = np.result_type(dtype, np.float32)

    def vector(given: Vector) -> Vector:
        """SciPy also passes columns, and integers."""
        return np.asarray(given, np.result_type(inexact, given.dtype)).reshape(-1)

    def adjoint(y: Vector) -> Vector:
        return transposed(vector(y).conj()).conj()

    return LinearOperator(shape, lambda x: forward(vector(x)), adjoint, dtype=inexact)
