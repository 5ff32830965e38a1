"""Makes a program of some operands into a program of many of each, which lie along a new last dimension.

y[i] = A[i,j] * x[j]    ->    y[i,column] = A[i,j] * x[j,column]
"""

from collections.abc import Collection
from dataclasses import replace

from sparsec import limits
from sparsec.frontend.extents import Extents
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.program import Program, Statement


def varying_tensors(program: Program, operands: Collection[str]) -> set[str]:
    """`operands`, and all that depends on them."""
    varying = {program.inputs[operand] for operand in operands}
    sources = [(statement.target.tensor, statement.sources) for statement in program.statements]
    while more := {name for name, read in sources if varying & read} - varying:
        varying |= more
    return varying


def can_batch(program: Program, extents: Extents, operands: Collection[str]) -> bool:
    """Each member of a batch would leave a loop, or keep the points of a topk, in a way of its own."""
    varying = varying_tensors(program, operands)
    fixed = {*extents.shifts, *(tensor for loop in program.loops for tensor in loop.tensors)}
    fixed |= {s.target.tensor for s in program.statements if nodes.is_call(s.value, algebra.TOPK)}
    fixed |= {s.target.tensor for s in program.statements if s.is_recurrence or s.like}
    return varying.isdisjoint(fixed) and all(program.orders[tensor] < limits.ORDER for tensor in varying)


def batched(program: Program, extents: Extents, operands: Collection[str]) -> tuple[Program, Extents]:
    """`operands` and all that depends on them gain the dimension."""
    varying = varying_tensors(program, operands)
    name = numbered("column", [index.name for index in extents.of_index])
    symbol, of_index = numbered(f"n_{name}", extents.symbols), dict(extents.of_index)
    of_tensor = {t: (*own, symbol) if t in varying else own for t, own in extents.of_tensor.items()}
    names = dict(program.names)

    def variable(name: str, symbol: str) -> Variable:
        of_index[index := Variable(name)] = symbol
        return index

    def repeated(tensor: str) -> Statement:
        """Each member of the batch updates a copy of its own."""
        copy = numbered(f"{tensor}_each", of_tensor)
        of_tensor[copy], names[copy] = (*of_tensor[tensor], symbol), names[tensor]
        indices = [variable(f"{name}_{number}", own) for number, own in enumerate(of_tensor[copy])]
        value = nodes.access_of(tensor, indices[:-1])
        return Statement(nodes.access_of(copy, indices), value, is_derived=True)

    def widened(statement: Statement) -> Statement:
        column = Affine.of(variable(name, symbol))

        def extended(access: Access) -> Access:
            subscripts = (*access.subscripts, column)
            return replace(access, subscripts=subscripts) if access.tensor in varying else access

        target, value = (nodes.map_accesses(part, extended) for part in (statement.target, statement.value))
        assert isinstance(target, Access)
        return replace(statement, target=target, value=value)

    statements = []
    for statement in program.statements:
        if statement.target.tensor in varying:
            if statement.previous is not None and statement.previous not in varying:
                statements.append(repeated(statement.previous))
                statement = replace(statement, previous=statements[-1].target.tensor)
            statement = widened(statement)
        statements.append(statement)
    orders = {tensor: len(symbols) for tensor, symbols in of_tensor.items()}
    return (
        replace(program, statements=tuple(statements), orders=orders, names=names),
        replace(extents, of_index=of_index, of_tensor=of_tensor, names=names),
    )
