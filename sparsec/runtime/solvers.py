"""A kernel of one vector as an operator for `scipy.sparse.linalg`."""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.frontend.gradients.linearity import check_linear
from sparsec.ir import dtypes
from sparsec.ir.dtypes import DType
from sparsec.ir.variant import Batch, Derivative, Wanted, cotangent_name
from sparsec.runtime.state import KernelState
from sparsec.runtime.transforms import backward, batched

Array = NDArray[Any]


class KernelOperator(LinearOperator):
    """What `kernel.as_linear_operator()` gives. `state` is the inside of `kernel`."""

    def __init__(self, kernel: Any, state: KernelState) -> None:
        state.check_on_cpu("as_linear_operator")
        family, name = state.family, _unbound_vector(state)
        extents, tensors = state.solve()[1], (family.outputs[0], family.program.inputs[name])
        rows, columns = (extents.get(family.extents.of_tensor[tensor][0]) for tensor in tensors)
        if rows is None or columns is None:
            raise ShapeError(
                f"the bound operands leave the operator's shape open; compile with an example of {name}"
            )
        super().__init__(_matrix_type(state, name), (rows, columns))  # type: ignore[call-arg]
        self._kernel, self._state, self._name = kernel, state, name

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("as_linear_operator"), (self._kernel,)

    def _matvec(self, x: Array) -> Any:
        return self._forward(x.reshape(-1))  # SciPy also passes columns

    def _rmatvec(self, y: Array) -> Any:
        return self._backward(y.reshape(-1))

    def _matmat(self, X: Array) -> Any:
        return self._on_columns(self._forward, X)

    def _rmatmat(self, Y: Array) -> Any:
        return self._on_columns(self._backward, Y)

    def _on_columns(self, apply: Callable[[Array], Any], X: Array) -> Any:
        # A shape that is given leaves the columns out.
        return np.stack([*map(apply, np.asarray(X).T)], axis=1) if self._state.request.shapes else apply(X)

    def _forward(self, given: Array) -> Any:
        state, x = self._state, np.asarray(given, np.result_type(self.dtype, given.dtype))
        y = (batched(state, Batch((self._name,))) if x.ndim > 1 else state).call({self._name: x}, {})
        return y[0] if state.family.returns_tuple else y

    def _backward(self, given: Array) -> Any:
        family, y = self._state.family, np.asarray(given, np.result_type(self.dtype, given.dtype))
        result = family.program.names[family.outputs[0]]
        wanted, cotangent = Wanted(self._name, y.dtype.name, formats.dense(1)), cotangent_name(result)
        transpose = backward(self._state, Derivative((result,), (wanted,), transposes=True))
        operands = {self._name: np.zeros(self.shape[1], y.dtype), cotangent: y.conj()}
        kernel = batched(transpose, Batch((cotangent,))) if y.ndim > 1 else transpose
        return kernel.call(operands, {})[0].conj()


def _matrix_type(state: KernelState, vector: str) -> np.dtype[Any]:
    """The type of the result, for a vector that widens nothing. In bool, no product would be linear."""
    family, program = state.family, state.family.program
    values = (v for name, v in state.bound.items() if program.inputs[name] not in program.index_tensors)
    example = state.examples.get(vector) or family.without_example(vector)
    types = [DType(value.dtype) for value in values]
    is_default = example.shape is None and vector not in dict(family.options.dtypes)
    if is_default and not all(dtype.is_weak or dtype is dtypes.BOOL for dtype in types):
        example = replace(example, operand=replace(example.operand, dtype=dtypes.promote(*types)))
    typed = KernelState(
        family, state.examples | {vector: example}, state.bound, state.defaults, state.patterns
    )
    return np.dtype("float32" if (result := typed.artifact().outputs[0].dtype) == "bool" else result)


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
