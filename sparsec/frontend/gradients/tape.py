"""The statements that differentiation adds to a program, with their tensors, variables and extents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from sparsec.frontend.extents import Extents
from sparsec.ir import algebra
from sparsec.ir.affine import Variable, in_sequence, numbered
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Reduce, Subscript
from sparsec.ir.notation.program import Program, Statement


class Tape:
    def __init__(self, program: Program, extents: Extents) -> None:
        self.forward, self.forward_extents = program, extents
        self.statements: list[Statement] = []
        self.inputs, self.assigned = dict(program.inputs), dict(program.assigned)
        self.names = dict(program.names)
        self.of_index, self.of_tensor = dict(extents.of_index), dict(extents.of_tensor)
        self.step: Variable | None = None  # of the reversed scan that statements are being added to

    def tensor(self, wish: str, symbols: Sequence[str], name: str | None = None) -> str:
        """Declare a tensor with the extents `symbols`. Messages call it `name`."""
        tensor = numbered(wish, self.of_tensor)
        self.of_tensor[tensor], self.names[tensor] = tuple(symbols), name or tensor
        return tensor

    def whole(self, tensor: str, like: Access | None = None) -> Access:
        """All of `tensor`, by variables that are named after the program's own; or the one step of `like`."""
        indices: list[Variable] = []
        for symbol, own in zip_longest(self.of_tensor[tensor], like.plain if like else ()):
            name = next((variable.name for variable, other in self.of_index.items() if other == symbol), "d")
            indices.append(self.step if self.step and own is self.step else self._variable(name, symbol))
        return nodes.access_of(tensor, indices)

    def _variable(self, name: str, symbol: str) -> Variable:
        variable = Variable(name)
        self.of_index[variable] = symbol
        return variable

    def renamed(self, value: Expr, old: Sequence[Variable], new: Sequence[Variable]) -> Expr:
        return _substitute(value, nodes.renaming(old, new))

    def store(self, wish: str, value: Expr, order: Sequence[Variable]) -> Access:
        """A new temporary that holds `value`, with its indices in `order`."""
        free = nodes.free_indices(value)
        indices = [index for index in dict.fromkeys([*in_sequence(free), *order, *free]) if index in free]
        target = nodes.access_of(self.tensor(wish, [self.of_index[index] for index in indices]), indices)
        self.assign(target, value)
        return target

    def assign(self, target: Access, value: Expr, is_slice: bool = False, is_derived: bool = True) -> None:
        """Add a statement with variables of its own, no two of which have one name."""
        labels: list[str] = []
        copies: dict[Expr, Expr] = {}  # equal reductions stay equal, and so are computed once

        def renaming(indices: Sequence[Variable]) -> dict[Variable, Subscript]:
            names = []
            for index in indices:
                labels.append(numbered(index.name, labels))
                names.append(self._variable(labels[-1], self.of_index[index]))
            return nodes.renaming(indices, names)

        def rebound(node: Expr) -> Expr:
            if not isinstance(node, Reduce):
                return nodes.map_children(node, rebound)
            if node not in copies:
                copies[node] = nodes.map_children(_substitute(node, renaming(node.indices), True), rebound)
            return copies[node]

        own = renaming([index for index in nodes.free_indices(target) if index is not self.step])
        combiner = None if target.is_plain or is_slice else algebra.SUM
        # Each gather here repeats one of the forward program, which still checks its own.
        target, value = (
            target.checked,
            nodes.checked(rebound(_substitute(value, own))),
        )
        target = nodes.substitute_access(target, own)
        self.statements.append(Statement(target, value, combiner, is_slice=is_slice, is_derived=is_derived))

    def finished(self) -> tuple[Program, Extents]:
        orders = {tensor: len(symbols) for tensor, symbols in self.of_tensor.items()}
        statements = (*self.forward.statements, *self.statements)
        extents = replace(
            self.forward_extents, of_index=self.of_index, of_tensor=self.of_tensor, names=self.names
        )
        program = replace(self.forward, inputs=self.inputs, assigned=self.assigned, names=self.names)
        return replace(program, statements=statements, orders=orders), extents


def _substitute(node: Expr, values: Mapping[Variable, Subscript], rebinds: bool = False) -> Expr:
    """Rename free variables, and with `rebinds`, those that the reduction `node` binds.

    An adjoint can hold a copy of the very reduction that it lies in, whose variables are then its own.
    """
    if isinstance(node, Reduce):
        if not rebinds:
            values = {name: value for name, value in values.items() if name not in node.indices}
        indices = tuple(nodes.variables_of(values[i])[0] if i in values else i for i in node.indices)
        return replace(node, indices=indices, body=_substitute(node.body, values))
    if isinstance(node, nodes.Apply):
        return nodes.map_children(node, lambda child: _substitute(child, values))
    return nodes.substitute(node, values)
