"""Makes a program of one operand into a program of many, which lie along a new last dimension.

y[i] = A[i,j] * x[j]    ->    y[i,column] = A[i,j] * x[j,column]
"""

from dataclasses import replace

from sparsec.frontend.extents import Extents
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.program import Program, Statement


def batched(program: Program, extents: Extents, operand: str) -> tuple[Program, Extents]:
    """`operand` and all that depends on it gain the dimension. None of them may serve as a subscript."""
    varying = {program.inputs[operand]}
    sources = [
        (s.target.tensor, {s.previous, *(a.tensor for a in nodes.accesses(s.value))})
        for s in program.statements
    ]
    while more := {name for name, read in sources if varying & read} - varying:
        varying |= more
    name = numbered("column", [index.name for index in extents.of_index])
    symbol, of_index = numbered(f"n_{name}", extents.symbols), dict(extents.of_index)

    def widened(statement: Statement) -> Statement:
        if statement.target.tensor not in varying:
            return statement
        of_index[index := Variable(name)] = symbol

        def extended(access: Access) -> Access:
            subscripts = (*access.subscripts, Affine.of(index))
            return replace(access, subscripts=subscripts) if access.tensor in varying else access

        return replace(
            statement, target=extended(statement.target), value=nodes.map_accesses(statement.value, extended)
        )

    statements = tuple(map(widened, program.statements))
    orders = {tensor: order + (tensor in varying) for tensor, order in program.orders.items()}
    of_tensor = {
        t: (*symbols, symbol) if t in varying else symbols for t, symbols in extents.of_tensor.items()
    }
    return replace(program, statements=statements, orders=orders), replace(
        extents, of_index=of_index, of_tensor=of_tensor
    )
