"""A kernel of one vector as an operator for `scipy.sparse.linalg`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.frontend.gradients.linearity import check_linear
from sparsec.ir.variant import Derivative, Wanted, cotangent_name
from sparsec.runtime.state import KernelState
from sparsec.runtime.vjp import backward


def linear_operator(state: KernelState) -> Any:
    state.check_on_cpu("as_linear_operator")
    family, name = state.family, _unbound_vector(state)
    extents, tensors = state.solve()[1], (family.outputs[0], family.program.inputs[name])
    rows, columns = (extents.get(family.extents.of_tensor[tensor][0]) for tensor in tensors)
    if rows is None or columns is None:
        raise ShapeError(
            f"the bound operands leave the operator's shape open; compile with an example of {name}"
        )
    result = family.program.names[family.outputs[0]]
    inexact = np.result_type(state.artifact().outputs[0].dtype, np.float32)

    def vector(given: NDArray[Any]) -> NDArray[Any]:
        """SciPy also passes columns, and integers."""
        return np.asarray(given, np.result_type(inexact, given.dtype)).reshape(-1)

    def forward(x: NDArray[Any]) -> Any:
        y = state.call({name: vector(x)}, {})
        return y[0] if family.returns_tuple else y

    def adjoint(y: NDArray[Any]) -> Any:
        y = vector(y).conj()
        transpose = Derivative((result,), (Wanted(name, y.dtype.name, formats.dense(1)),), transposes=True)
        operands = {name: np.zeros(columns, y.dtype), cotangent_name(result): y}
        return backward(state, transpose).call(operands, {})[0].conj()

    return LinearOperator((rows, columns), forward, adjoint, dtype=inexact)


def _unbound_vector(state: KernelState) -> str:
    """The name of the vector that the program is a linear function of."""
    family, program, unbound = state.family, state.family.program, state.names
    if len(unbound) != 1 or program.orders[program.inputs[unbound[0]]] != 1:
        left = ", ".join(unbound) or "none"
        raise OperandError(f"an operator needs all operands bound but one vector, and those left are {left}")
    result, *others = family.outputs
    layouts = (family.result_formats.get(result), family.input_formats.get(unbound[0]))
    if others or program.orders[result] != 1 or any(layout and not layout.is_dense for layout in layouts):
        raise OperandError("an operator takes a dense vector and gives one, and this program does not")
    check_linear(program, program.inputs[unbound[0]], result)
    return unbound[0]
