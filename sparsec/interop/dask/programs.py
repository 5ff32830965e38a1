"""Writes the programs that tasks run: a stage on one block, and the combination of two partial results."""

from bisect import bisect_right
from dataclasses import replace
from typing import Any

import numpy as np

from sparsec.frontend.guards import guarded
from sparsec.frozen import frozen
from sparsec.interop.dask import presence
from sparsec.interop.dask.stages import Stage, Staging
from sparsec.interop.dask.tasks import Recipe
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.definitions import Function, Intrinsic, operator_of
from sparsec.ir.dtypes import WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import FUNCTIONS
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Literal, Reduce, Subscript
from sparsec.ir.notation.printer import show, show_statement
from sparsec.runtime.options import Options

_BUILT_IN = frozenset([*FUNCTIONS, *algebra.MONOIDS, *algebra.LOCATORS, *dtypes.SUPPORTED, "stored", "nan"])


@frozen(slots=True)
class Read:
    """The block of a tensor that a task takes."""

    tensor: str
    along: tuple[Variable | int, ...]  # for each dimension, the variable that picks the block, or its number


@frozen(slots=True)
class Programs:
    block: Recipe  # of the blocks in `reads`, in order
    reads: tuple[Read, ...]
    variables: tuple[Variable, ...]  # whose extents the block's kernel is told
    combine: Recipe | None


def programs_of(stage: Stage, staging: Staging, options: Options, *, fix_format: bool) -> Programs:
    """The programs that run `stage`. `options` has the user's definitions and schedule."""
    statement, writer = stage.statement, _Writer(stage, staging)
    name = writer.fresh(_unshadowing(statement.target.tensor))
    result = staging.tilings[statement.target.tensor]
    if statement.previous is not None:
        writer.names[writer.read(replace(statement.target, tensor=statement.previous))] = name
    target = Access(name, tuple(map(writer.subscript, statement.target.subscripts)))
    value, mask = statement.value, [stage.mask] if stage.mask else []
    reduction = value if isinstance(value, Reduce) and stage.reduced else None
    outputs: tuple[str, ...] = (name,)
    if reduction and reduction.locates:
        outputs = (name, writer.fresh("extremum"))
        text = writer.located(reduction, target, outputs[1])
    else:
        text = show_statement(replace(statement, target=target, value=writer.masked(value)))
    layout = str(result.format) if fix_format else None
    definitions = tuple(d if isinstance(d, Intrinsic) else _renamed(d) for d in options.definitions)
    own = replace(_options(outputs, layout), definitions=definitions, schedule=options.schedule)
    # To a later stage, a stored False is not an absent entry: only the second stays zero if it meets NaN.
    own = replace(own, keeps_false=stage is not staging.stages[-1])
    origin = writer.origin if writer.shifts else None
    numbers = tuple(written for read, written in writer.names.items() if read.tensor in writer.numbers)
    scattered = name if statement.combiner else None
    block = Recipe(text, own, tuple(writer.names.values()), origin, scattered, numbers)
    bound = [i for part in nodes.walk(value, *mask) if isinstance(part, Reduce) for i in part.indices]
    variables = tuple(dict.fromkeys([*nodes.free_indices(statement.target), *bound]))
    is_masked = stage.mask is not None and result.format.is_sparse
    order = len(result.edges)
    combine = _combination(reduction, result.dtype, order, layout, is_masked) if reduction else None
    if combine is not None:
        combine = replace(combine, options=replace(combine.options, keeps_false=own.keeps_false))
    return Programs(block, tuple(writer.names), variables, combine)


def _unshadowing(name: str) -> str:
    """`name`, changed if it hides a built-in, since a block's program may call more than the user's."""
    return f"{name}_" if name in _BUILT_IN else name


def _renamed(definition: Any) -> Any:
    """A function, an operator or a monoid, under a name that hides no built-in."""
    return replace(definition, name=_unshadowing(definition.name))


def _numbers(*roots: Expr) -> set[str]:
    """The scalars in subscripts such as `r` and `lo + i`."""
    subscripts = [subscript for access in nodes.accesses(*roots) for subscript in access.subscripts]
    alone = (part for part in nodes.walk(*roots) if nodes.is_call(part, algebra.FROM_END))
    shifts = {symbol for subscript in subscripts for symbol in nodes.symbols_of(subscript)}
    return shifts | {access.tensor for access in nodes.accesses(*alone)}


def _options(outputs: tuple[str, ...], layout: str | None) -> Options:
    """The options of a program that returns `outputs`, all in `layout` if that is given."""
    return Options(tuple((name, layout) for name in outputs if layout is not None), outputs=outputs)


def _combination(node: Reduce, dtype: str, order: int, layout: str | None, is_masked: bool) -> Recipe:
    """The program that combines two partial results of `node`.

    Under a mask, a reduction that can be nonzero over absent entries is stored at all its points.
    """
    monoid, indices = node.monoid, [Variable(f"i{dimension}") for dimension in range(order)]

    def at(name: str) -> Access:
        return nodes.access_of(name, indices)

    operator, definitions = monoid.operator, list[Function]()
    if operator.code:
        keeps_zero = is_masked or monoid.ignores_zero(dtype) or monoid.idempotent or monoid.zero_annihilates
        definitions = [Function("combine", operator.code, ("x", "y"), preserves_zero=keeps_zero, dtype=dtype)]
        operator = operator_of(definitions[0])
    text = f"{show(at('both'))} = {show(Apply(operator, (at('left'), at('right'))))}"
    if not node.locates:
        options = replace(_options(("both",), layout), definitions=tuple(definitions))
        return Recipe(text, options, ("left", "right"))
    # The left part has the lower coordinates, so it wins a tie, unless it had no point.
    left, both, first, second = (show(at(name)) for name in ("left", "both", "first", "second"))
    text += f"\n{show(at('place'))} = {first} if ({first} >= 0) & (({left} == {both}) | ({left} != {left}))"
    text += f" else {second} where stored({first})" if is_masked else f" else {second}"
    return Recipe(text, _options(("place", "both"), layout), ("first", "left", "second", "right"))


class _Writer:
    """Rewrites expressions for one block, in such a way that their text reads back as they mean."""

    def __init__(self, stage: Stage, staging: Staging) -> None:
        self.stage, self.tilings = stage, staging.tilings
        self.names: dict[Read, str] = {}
        self._taken: set[str] = set()
        self.origin = self.fresh("origin")  # the operand that holds where the block starts along each cut
        self.shifts = False  # whether that is read
        self.numbers = _numbers(stage.statement.target, stage.statement.value, *filter(None, [stage.mask]))

    def fresh(self, name: str) -> str:
        name = numbered(name, self._taken)
        self._taken.add(name)
        return name

    def masked(self, node: Expr) -> Expr:
        return self._expression(Apply(algebra.WHERE, (node, self.stage.mask)) if self.stage.mask else node)

    def located(self, node: Reduce, target: Access, extremum: str) -> str:
        """An argmax or argmin as a coordinate of the whole tensor, and the value that is found there."""
        inside = replace(target, tensor=self.fresh("inside"))
        found = Apply(algebra.GREATER_EQUAL, (inside, Literal(0, WEAK_INT)))
        place = Apply(algebra.ADD, (inside, Apply(algebra.MULTIPLY, (self._start(node.indices[0]), found))))
        mask = self.stage.mask and self._expression(self.stage.mask)
        return (
            f"{show(replace(target, tensor=extremum))} = {show(self.masked(replace(node, locates=False)))}\n"
            f"{show(inside)} = {show(self.masked(node))}\n"
            f"{show(target)} = {show(Apply(algebra.WHERE, (place, mask)) if mask else place)}"
        )

    def read(self, access: Access) -> Read:
        along: list[Variable | int] = []
        for subscript, edges in zip(access.subscripts, self.tilings[access.tensor].edges, strict=True):
            if isinstance(subscript, Affine) and subscript.plain in self.stage.cuts:
                along.append(subscript.variables[0])
            elif isinstance(subscript, Affine) and not subscript.terms:
                along.append(bisect_right(edges, subscript.constant % edges[-1]) - 1)
            else:
                along.append(0)
        return Read(access.tensor, tuple(along))

    def subscript(self, subscript: Subscript) -> Subscript:
        if isinstance(subscript, Gather):
            return Gather(self._expression(subscript.index))
        if subscript.plain or self.stage.cuts.keys().isdisjoint(subscript.variables):
            return self._with_numbers(subscript)
        # The dimension is whole while the variable starts anew in each block. As a gather, one kernel serves.
        return Gather(self._coordinate(subscript))

    def _name(self, read: Read) -> str:
        if read not in self.names:
            self.names[read] = self.fresh(read.tensor)
        return self.names[read]

    def _with_numbers(self, value: Affine) -> Affine:
        return value.substitute({name: Affine.of(self._name(Read(name, ()))) for name in value.symbols})

    def _is_read_shifted(self, node: Access, dimension: int, index: Variable) -> bool:
        """Whether the block's program has an unguarded `x[i+1]`, beside which `x` may be longer than `i`."""
        same = (a for a in nodes.accesses(self.stage.statement.value) if self.read(a) == self.read(node))
        affine = (s for access in same if isinstance(s := access.subscripts[dimension], Affine))
        shifted = (s.variables for s in affine if index in s.variables)
        return self.stage.mask is None and any(map(self.stage.cuts.keys().isdisjoint, shifted))

    def _start(self, variable: Variable) -> Expr:
        self.shifts = True
        return Access(self.origin, (Affine.of(list(self.stage.cuts).index(variable)),))

    def _coordinate(self, value: Affine) -> Expr:
        result: Expr = Coordinate(self._with_numbers(value))
        for variable, factor in value.terms:
            if isinstance(variable, Variable) and variable in self.stage.cuts:
                start = self._start(variable)
                scaled = start if factor == 1 else Apply(algebra.MULTIPLY, (Literal(factor, WEAK_INT), start))
                result = Apply(algebra.ADD, (result, scaled))
        return result

    def _access(self, node: Access) -> Access:
        read, subscripts = self.read(node), list(map(self.subscript, node.subscripts))
        name = self._name(read)
        for dimension, edges in enumerate(self.tilings[node.tensor].edges):
            number, subscript = read.along[dimension], subscripts[dimension]
            if isinstance(number, int) and isinstance(subscript, Affine) and not subscript.terms:
                subscripts[dimension] = Affine.of(subscript.constant % edges[-1] - edges[number])
            window = guarded(subscript)
            if window and window.plain and not self._is_read_shifted(node, dimension, window.plain):
                subscripts[dimension] = Gather(_cast(Coordinate(window), "int64"))
        # Inside a subscript, a bare name would be an index, or a number.
        return Access(name if subscripts or node.tensor in self.numbers else f"{name}[]", tuple(subscripts))

    def _expression(self, node: Expr) -> Expr:
        if isinstance(node, Access):
            return self._access(node)
        if isinstance(node, Coordinate):
            return self._coordinate(node.value)
        written = nodes.map_children(node, self._expression)
        match written:
            case Apply(operator=algebra.CAST):
                return _cast(written.arguments[0], written.dtype)
            case Apply() if written.operator.code:
                return replace(written, operator=_renamed(written.operator))
            case Reduce() if written.monoid.operator.code:
                return replace(written, monoid=_renamed(written.monoid))
            case Reduce(implicit=True):
                # Once it is written out, a sum widens.
                dtype = presence.typed(node, self.tilings).dtype
                if dtype == "bool":
                    return replace(written, monoid=algebra.ANY)
                return written if np.zeros(0, dtype).sum().dtype == dtype else _cast(written, dtype)
        return written


def _cast(node: Expr, dtype: str) -> Expr:
    """As a function, since the printer leaves casts out of conditions and subscripts."""
    return Apply(algebra.Operator(dtype, 1), (node,))
