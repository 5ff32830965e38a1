"""Which extents must be equal, and their values for given operands."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat

from sparsec import limits
from sparsec.errors import OperandError, ShapeError, pointing
from sparsec.frontend.guards import guarded, guarded_arguments
from sparsec.frontend.scans import step_of
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Reduce
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Program, Statement

_Member = Variable | tuple[str, int]  # a variable, or a tensor's dimension


@frozen(slots=True)
class _Use:
    """A subscript that does not make its variable as long as its dimension."""

    access: Access
    dimension: int
    is_write: bool

    @property
    def is_guarded(self) -> bool:
        return guarded(self.access.subscripts[self.dimension]) is not None

    def affine(self, values: Mapping[str, int]) -> Affine | None:
        """The subscript with its shifts put in, unless it is read from data or one of those is unknown."""
        subscript = self.access.subscripts[self.dimension]
        found = subscript if isinstance(subscript, Affine) else guarded(subscript)
        if found is None or not all(shift in values for shift in found.symbols):
            return None
        return found.substitute({shift: Affine.of(values[shift]) for shift in found.symbols})


@frozen
class Extents:
    """A symbol for each class of extents that must be equal."""

    of_index: dict[Variable, str]
    of_tensor: dict[str, tuple[str, ...]]
    names: dict[str, str]  # tensor -> the user's name
    uses: tuple[_Use, ...]
    steps: tuple[tuple[str, str, int], ...]  # a state's slices = its scan's steps + the offset

    shifts: tuple[str, ...] = ()  # the scalar operands in affine subscripts, each of which is its own symbol

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain(self.of_index.values(), *self.of_tensor.values(), self.shifts)))

    @property
    def shifted(self) -> dict[str, str]:
        """The extents that may follow the value of a shift, each with that of the dimension that it reads."""
        found: dict[str, str] = {}
        for use in self.uses:
            if nodes.symbols_of(subscript := use.access.subscripts[use.dimension]):
                whole = self.of_tensor[use.access.tensor][use.dimension]
                found |= {self.of_index[index]: whole for index in nodes.variables_of(subscript)}
        return found

    @property
    def depends_on_values(self) -> bool:
        """Whether the extents decide more of a variant than its constants and its estimates."""
        return bool(self.shifts) or any(use.is_guarded for use in self.uses)

    def solve(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        sizes: Mapping[str, int],
        complete: bool = True,
        shifts: Mapping[str, int] | None = None,
    ) -> dict[str, int]:
        """The value of every symbol, or of as many as are determined if not `complete`."""
        given = self._given(shapes, sizes) | dict(shifts or {})
        if len(given) == len(self.symbols) and not (self.uses or self.steps):
            return given
        # A guarded read limits its index only where it then needs no guard, as it did before there were any.
        if any(use.is_guarded for use in self.uses) and not any(map(self._is_windowed, self.uses)):
            with suppress(ShapeError, OperandError):
                return self._solved(dict(given), self.uses, complete)
        return self._solved(given, [use for use in self.uses if not use.is_guarded], complete)

    def _is_windowed(self, use: _Use) -> bool:
        """Whether it is a plain read that counts as affine."""
        index = use.access.plain[use.dimension]
        return index is not None and not index.is_sequential

    def _solved(self, values: dict[str, int], uses: Sequence[_Use], complete: bool) -> dict[str, int]:
        while self._derive(values, uses) or self._borrow(values):
            pass
        for use in uses:
            self._check_bounds(use, values)
        for state, steps, offset in self.steps:
            if state in values and values.get(steps, 0) + offset != values[state]:
                raise ShapeError(f"a scan of {values[steps]} steps does not give {values[state]} slices")
        if complete:
            self._check_complete(values)
        return values

    def overruns(self, values: Mapping[str, int]) -> bool:
        """Whether a guarded subscript can be out of bounds where its guard fails."""
        is_known = all(symbol in values for symbol in self.symbols)
        guards = (use for use in self.uses if use.is_guarded)
        return any(not is_known or self._outside(use, values) is not None for use in guards)

    def _given(self, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, int]) -> dict[str, int]:
        claims: list[
            tuple[str, int, str | None, int]
        ] = []  # a symbol, its size, and the dimension that says so
        for tensor, shape in shapes.items():
            if len(shape) != len(symbols := self.of_tensor[tensor]):
                name = self.names[tensor]
                raise ShapeError(
                    f"{name} has shape {shape}, but the program gives it {len(symbols)} subscripts"
                    + _without_units(name, shape, len(symbols))
                )
            claims += zip(symbols, shape, repeat(tensor), range(len(shape)))
        for index, size in sizes.items():
            symbols = tuple(s for variable, s in self.of_index.items() if variable.name == index)
            if not symbols:
                raise ShapeError(f"sizes= names {index!r}, which is not an index of the program")
            claims += ((symbol, size, None, 0) for symbol in symbols)

        def source(symbol: str, size: int) -> str:
            tensor, d = next(claim[2:] for claim in claims if claim[:2] == (symbol, size))
            return (
                f"dimension {d} of {self.names[tensor]}, whose shape is {shapes[tensor]}"
                if tensor
                else "sizes="
            )

        found: dict[str, int] = {}
        for symbol, size, _, _ in claims:
            if size > limits.EXTENT:
                raise ShapeError(f"the extent {size} in {source(symbol, size)} is too large")
            if (known := found.setdefault(symbol, size)) != size:
                index = next((f" of {v.name}" for v, s in self.of_index.items() if s == symbol), "")
                first, second = source(symbol, known), source(symbol, size)
                raise ShapeError(f"the extent{index} is {known} in {first}, but {size} in {second}")
        return found

    def _derive(self, values: dict[str, int], uses: Sequence[_Use]) -> bool:
        """Determine one more symbol, from a scan or from affine reads."""
        for state, steps, offset in self.steps:
            if steps in values and state not in values:
                values[state] = values[steps] + offset
                return True
            if state in values and steps not in values:
                values[steps] = max(0, values[state] - offset)
                return True
        for symbol in self.of_index.values():
            if symbol not in values and (reaches := list(self._reaches(symbol, values, uses))):
                values[symbol] = min(reaches)
                return True
        return False

    def _reaches(self, symbol: str, values: dict[str, int], uses: Sequence[_Use]) -> Iterator[int]:
        """For each affine read that only `symbol` leaves open, how far it can run from 0."""
        for use in uses:
            subscript, size = use.affine(values), values.get(self.of_tensor[use.access.tensor][use.dimension])
            if use.is_write or size is None or subscript is None:
                continue
            unknown = [name for name in subscript.variables if self.of_index[name] not in values]
            if not unknown or any(self.of_index[name] != symbol for name in unknown):
                continue
            rest = subscript.substitute(dict.fromkeys(unknown, Affine()))
            low, high = rest.span({v: Affine.of(max(1, values[self.of_index[v]])) for v in rest.variables})
            rising = sum(max(0, subscript.coefficient(name)) for name in unknown)
            falling = sum(max(0, -subscript.coefficient(name)) for name in unknown)
            if rising:
                yield max(0, (size - 1 - high.constant) // rising + 1)
            if falling:
                yield max(0, low.constant // falling + 1)

    def _borrow(self, values: dict[str, int]) -> bool:
        """As a last resort, an index takes the one extent that its name has elsewhere."""
        for variable, symbol in [pair for pair in self.of_index.items() if pair[1] not in values]:
            others = {values[s] for v, s in self.of_index.items() if v.name == variable.name and s in values}
            if len(others) == 1:
                values[symbol] = others.pop()
                return True
        return False

    def _outside(self, use: _Use, values: Mapping[str, int]) -> int | None:
        """A coordinate out of bounds that `use` is known to reach."""
        subscript, size = use.affine(values), values.get(self.of_tensor[use.access.tensor][use.dimension])
        if size is None or subscript is None:
            return None
        extents = {name: Affine.of(values.get(self.of_index[name], 0)) for name in subscript.variables}
        if not all(extent.constant for extent in extents.values()):
            return None
        low, high = (end.constant for end in subscript.span(extents))
        is_outside = low < (0 if subscript.terms else -size) or high >= size
        return (low if low < 0 else high) if is_outside else None

    def _check_bounds(self, use: _Use, values: dict[str, int]) -> None:
        if (reach := self._outside(use, values)) is not None:
            tensor, subscript = use.access.tensor, use.access.subscripts[use.dimension]
            size = values[self.of_tensor[tensor][use.dimension]]
            room = f"dimension {use.dimension} of {self.names[tensor]} has extent {size}"
            message = f"the subscript {guarded(subscript) or subscript} reaches {reach}, but {room}"
            if isinstance(subscript, Affine) and subscript.variables:
                test = f"{subscript} >= 0" if reach < 0 else f"{subscript} < {size}"
                message += f"; `where {test}` leaves such points out"
            if not nodes.symbols_of(subscript):
                raise ShapeError(pointing(message, use.access.span))
            raise OperandError(pointing(message, use.access.span))

    def _check_complete(self, values: dict[str, int]) -> None:
        for use in self.uses:
            symbol = self.of_tensor[use.access.tensor][use.dimension]
            if use.is_write and symbol not in values and all(symbol != state for state, _, _ in self.steps):
                name = self.names[use.access.tensor]
                remedy = f"pass shapes={{{name!r}: (...)}} or out="
                message = f"{show(use.access)} scatters, so {name} needs a shape: {remedy}"
                raise ShapeError(pointing(message, use.access.span))
        for variable, symbol in self.of_index.items():
            if symbol not in values:
                raise ShapeError(
                    f"no operand fixes the extent of {variable.name}: pass sizes={{{variable.name!r}: ...}}"
                )


def infer_extents(program: Program) -> Extents:
    parents: dict[_Member, _Member] = {}

    def find(member: _Member) -> _Member:
        while parents.setdefault(member, member) != member:
            parents[member] = parents[parents[member]]  # or a chain of statements would take quadratic time
            member = parents[member]
        return member

    def unite(a: _Member, b: _Member) -> None:
        root = find(a)
        parents[find(b)] = root

    uses: list[_Use] = []
    orders = dict(program.orders)
    for statement in program.statements:
        target, windows = statement.target, _windows(statement)
        for node in nodes.walk(target, statement.value):
            for variable in node.indices if isinstance(node, Reduce) else nodes.free_indices(node):
                find(variable)
                while variable.origin is not None:
                    unite(variable.origin, variable)
                    variable = variable.origin
            for dimension, plain in enumerate(node.plain if isinstance(node, Access) else ()):
                assert isinstance(node, Access)
                is_state = any(s.is_slice and s.target.tensor == node.tensor for s in program.statements)
                is_window = node is not target and (node.tensor, dimension, plain) in windows
                if plain is None or is_window or (plain == statement.sequence and is_state):
                    uses.append(_Use(node, dimension, node is target))
                else:
                    unite(plain, (node.tensor, dimension))
        for dimension in range(len(target.subscripts) if statement.previous else 0):
            unite((target.tensor, dimension), (str(statement.previous), dimension))

    for current, following in (pair for loop in program.loops for pair in loop.carried):
        for dimension in range(orders[current]):
            unite((current, dimension), (following, dimension))
    shifts = tuple(
        dict.fromkeys(s for use in uses for s in nodes.symbols_of(use.access.subscripts[use.dimension]))
    )

    symbols: dict[_Member, str] = {}

    def symbol(member: _Member) -> str:
        if find(member) not in symbols:
            name = member.name if isinstance(member, Variable) else f"{member[0]}{member[1]}"
            symbols[find(member)] = numbered(f"n_{name}", [*symbols.values(), *shifts])
        return symbols[find(member)]

    of_index = {member: symbol(member) for member in list(parents) if isinstance(member, Variable)}
    of_tensor = {name: tuple(symbol((name, d)) for d in range(order)) for name, order in orders.items()}
    steps = [
        (of_tensor[s.target.tensor][dimension], of_index[step[0]], step[1])
        for s in program.statements
        for dimension, subscript in enumerate(s.target.subscripts)
        if s.is_slice and (step := step_of(subscript)) and step[0] == s.sequence
    ]
    helpers = {s.target.tensor: program.names[s.like] for s in program.statements if s.serves and s.like}
    return Extents(of_index, of_tensor, program.names | helpers, tuple(uses), tuple(steps), shifts)


def _windows(statement: Statement) -> set[tuple[str, int, Variable | None]]:
    """The dimensions that the statement reads shifted, as in `x[i+1]`, each with the index that moves.

    A guarded read counts only where the plain one is guarded too. Otherwise that one is meant to be whole.
    """
    subscripts = nodes.children(statement.target)
    branches = [b for node in nodes.walk(statement.value) for b in guarded_arguments(node)]
    branches += subscripts if nodes.is_call(statement.value, algebra.WHERE) else ()
    under_guard = {(a.tensor, *place) for a in nodes.accesses(*branches) for place in enumerate(a.plain)}
    return {
        window
        for access in nodes.accesses(*subscripts, statement.value)
        for dimension, subscript in enumerate(access.subscripts)
        if (shifted := subscript if isinstance(subscript, Affine) else guarded(subscript))
        and not shifted.plain
        for window in ((access.tensor, dimension, i) for i in shifted.variables if not i.is_sequential)
        if shifted is subscript or window in under_guard
    }


def _without_units(name: str, shape: tuple[int, ...], order: int) -> str:
    """Advice for a column or a row that stands for a vector."""
    if order != 1 or len(shape) != 2 or 1 not in shape:
        return ""
    return f"; pass {name}.ravel(), or write {name}[{'i,0' if shape[1] == 1 else '0,i'}]"
