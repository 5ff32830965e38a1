"""A kernel of one vector as an operator for `scipy.sparse.linalg`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.frontend.gradients.linearity import check_linear
from sparsec.ir.variant import Derivative, Wanted, cotangent_name
from sparsec.runtime.state import KernelState
from sparsec.runtime.variants import Family
from sparsec.runtime.vjp import backward

_Apply = Callable[[NDArray[Any]], Any]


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

    batch = cache(_batched)

    def forward(x: NDArray[Any]) -> Any:
        y = (batch(state, name) if x.ndim > 1 else state).call({name: x}, {})
        return y[0] if family.returns_tuple else y

    def adjoint(y: NDArray[Any]) -> Any:
        wanted, given = Wanted(name, y.dtype.name, formats.dense(1)), cotangent_name(result)
        transpose = backward(state, Derivative((result,), (wanted,), transposes=True))
        operands = {name: np.zeros(columns, y.dtype), given: y.conj()}
        return (batch(transpose, given) if y.ndim > 1 else transpose).call(operands, {})[0].conj()

    def on_vector(apply: _Apply) -> _Apply:
        """SciPy also passes columns, and integers."""
        return lambda x: apply(np.asarray(x, np.result_type(inexact, x.dtype)).reshape(-1))

    def on_matrix(apply: _Apply) -> _Apply | None:
        # Without one, SciPy applies the operator to each column. A shape that is given leaves those out.
        return (
            None if state.request.shapes else lambda X: apply(np.asarray(X, np.result_type(inexact, X.dtype)))
        )

    products = on_vector(forward), on_vector(adjoint), on_matrix(forward)
    return LinearOperator((rows, columns), *products, dtype=inexact, rmatmat=on_matrix(adjoint))


def _batched(state: KernelState, operand: str) -> KernelState:
    """The kernel that takes many columns for `operand`. A given schedule has no loop over those."""
    family = state.family
    kept = tuple((name, layout) for name, layout in family.options.formats if name in state.bound)
    options = replace(family.options, formats=kept, schedule=None, batched=operand)
    return KernelState(
        Family(family.text, family.passed, options), bound=state.bound, defaults=state.defaults
    )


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
