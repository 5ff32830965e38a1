"""Turns the body of a loop into one that does several iterations at once, each in a lane of a vector.

What has no vector form is computed lane by lane.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sparsec.ir import algebra, loops as ir
from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import BOOL, INT8, INT32, DType
from sparsec.ir.loops import visit

_CHECKED_AT_ONCE = 4  # lanes; fewer do as well with a branch each

# On masks, as on the bools that they stand for.
_LOGICAL = {op: op for op in (algebra.AND, algebra.OR, algebra.INVERT, algebra.EQUAL, algebra.NOT_EQUAL)}
_LOGICAL |= algebra.ON_BOOLS | {ir.BOTH: algebra.AND, ir.EITHER: algebra.OR}


class NotVectorError(Exception):
    pass


def stride(offset: ir.Expr, var: ir.Var) -> int | None:
    """How far `offset` moves with each step of `var`, if that is constant."""
    terms = ir.terms(offset)
    return None if any(atom is not var and var in visit.walk(atom) for atom in terms) else terms.get(var, 0)


def _is_lazy(node: ir.Expr) -> bool:
    return ir.is_op(node, ir.CHOOSE, ir.BOTH, ir.EITHER)


def _is_real(node: ir.Expr) -> bool:
    return isinstance(node.dtype, DType) and node.dtype.is_real


def _is_comparison(node: ir.Expr) -> bool:
    return isinstance(node, ir.Op) and node.operator in algebra.COMPARISONS and _is_real(node.arguments[0])


def _is_logic(node: ir.Expr) -> bool:
    return isinstance(node, ir.Op) and node.operator in _LOGICAL and node.arguments[0].dtype is BOOL


class Widener:
    def __init__(self, var: ir.Var, lanes: int, active: ir.Expr | None = None) -> None:
        """With `active`, only so many lanes take effect, though all are read and written."""
        self.var, self.lanes, self.active = var, lanes, active
        self.inlined: dict[ir.Var, ir.Expr] = {}  # constants that differ between lanes
        self.scalars: dict[ir.Var, list[ir.Var]] = {}  # those that are loaded, which have a name in each lane
        self.coordinates: dict[ir.Var, ir.Load] = {}  # and of those, the ones that lie side by side
        self.vectors: dict[ir.Expr, ir.Var] = {}  # variables that each lane has for itself

    def body(self, body: ir.Body) -> ir.Body:
        return tuple(wide for statement in body for wide in self._statement(statement))

    def _varies(self, node: ir.Expr) -> bool:
        variables = (part for part in visit.walk(node) if isinstance(part, ir.Var))
        return any(var is self.var or var in self.vectors or var in self.scalars for var in variables)

    def _uses_vectors(self, node: ir.Expr) -> bool:
        return any(isinstance(part, ir.Var) and part in self.vectors for part in visit.walk(node))

    def _statement(self, statement: ir.Stmt) -> Sequence[ir.Stmt]:
        match statement := visit.map_expressions(statement, partial(visit.substitute, values=self.inlined)):
            case ir.Let(var, value, False):
                return self._constant(var, value) if self._varies(value) else [statement]
            case ir.Let(var, ir.Const() as value, True):
                self.vectors[var] = ir.Var(var.name, self._type(var.dtype))
                return [ir.Let(self.vectors[var], self.vector(value), mutable=True)]
            case ir.Assign(target, value):
                is_scatter = self._is_scatter(target, value)
                return self._scatter(target, value) if is_scatter else [self._assign(target, value)]
            case ir.For(mode=ir.Mode.FOLD) if folded := self._fold_each(statement):
                return [folded]
            case ir.Check(failed):  # any lane may give up for all
                return [replace(statement, failed=self._in_any_lane(failed))]
            case ir.For(step=1) | ir.If() | ir.Comment() if not any(
                map(self._varies, visit.expressions(statement))
            ):
                return [visit.map_bodies(statement, self.body)]
        raise NotVectorError

    def _constant(self, var: ir.Var, value: ir.Expr) -> list[ir.Stmt]:
        if self._uses_vectors(value):
            raise NotVectorError
        if not any(isinstance(node, ir.Load) for node in visit.walk(value)):
            self.inlined[var] = value
            return []
        values = self._each_lane(value)
        # Only an operand is sure to hold the same when it is read again.
        if (first := self._coordinates(value)) and first.array.dtype == ir.Pointer(
            first.dtype, is_const=True
        ):
            self.coordinates[var] = first
        self.scalars[var] = [ir.Var(f"{var.name}{lane}", var.dtype) for lane in range(self.lanes)]
        return list(map(ir.Let, self.scalars[var], values))

    def _coordinates(self, node: ir.Expr) -> ir.Load | None:
        """The load that `node` comes to, if the lanes have neighbouring elements of an array of indices."""
        match node:
            case ir.Var():
                return self.coordinates.get(node)
            case ir.Op(algebra.CAST, (value,), ir.INDEX):
                return self._coordinates(value)
            case ir.Load(dtype=DType.UINT16 | DType.INT32 | DType.INT64) if self._is_contiguous(node):
                return node
        return None

    def _in_any_lane(self, test: ir.Expr) -> ir.Expr:
        match test:
            case ir.Call(_, (value, extent)) if test == ir.is_outside(value, extent):
                first = self._coordinates(value) if self.lanes >= _CHECKED_AT_ONCE else None
                if first and first.dtype is not DType.UINT16 and not self._varies(extent):
                    return ir.is_outside(self._loaded(first), extent)
        return ir.either(*self._each_lane(test))

    def _gathered(self, node: ir.Load) -> ir.Expr | None:
        """`x[crd[p + lane]]` as one call."""
        moving = [(atom, scale) for atom, scale in ir.terms(node.offset).items() if self._varies(atom)]
        match moving:
            case [(atom, 1)] if (first := self._coordinates(atom)) and not self._varies(node.array):
                origin, wide = node.offset - atom, self._type(node.dtype)
                values = node.array if origin == ir.ZERO else ir.address(replace(node, offset=origin))
                return ir.call("sc_gather", values, ir.address(first), dtype=wide, of=wide)
        return None

    def _fold_each(self, loop: ir.For) -> ir.Stmt | None:
        """Four lanes that each add up a vector of their own share the shuffles."""
        trips = loop.trips
        match [visit.map_expressions(s, partial(visit.substitute, values=self.inlined)) for s in loop.body]:
            case [ir.Assign(total, ir.Op(algebra.ADD, (old, ir.Load() as part)))] if total == old:
                if self.lanes == 4 and trips in (2, 4, 8, 16) and stride(part.offset, loop.var) == 1:
                    whole = replace(part, dtype=ir.Vector(part.scalar, trips))
                    each = self._each_lane(visit.substitute(whole, {loop.var: loop.start}))
                    sums = ir.Call("sc_fold_four", each, self._type(part.dtype), whole.dtype)
                    stored = self._assign(total, ir.zero(part.scalar)).target
                    return ir.Assign(stored, self._if_active(ir.apply(algebra.ADD, stored, sums), stored))
        return None

    def _assign(self, target: ir.Expr, value: ir.Expr) -> ir.Assign:
        if not self._varies(target):  # only a flag may be set by all lanes at once
            if target.dtype is not BOOL or target in visit.walk(value) or self._varies(value):
                raise NotVectorError
            return ir.Assign(target, value)
        if as_bytes := self._as_bytes(target):
            old, new = as_bytes, self._truths(value)
        elif target in self.vectors or self._is_contiguous(target):
            old, new = self.vector(target), self.vector(value)
        else:
            raise NotVectorError
        match new:
            case ir.Op(algebra.ADD, (total, term)) if self.active is not None and total == old:
                is_marked = any(ir.is_op(node, ir.TERM) for node in visit.walk(value))
                nothing = (ir.minus_zero if is_marked else ir.zero)(target.scalar)
                return ir.Assign(old, ir.apply(algebra.ADD, old, self._if_active(term, self.vector(nothing))))
        return ir.Assign(old, self._if_active(new, old))

    def _if_active(self, chosen: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        if self.active is None:
            return chosen
        integer = otherwise.scalar.bits
        lanes = tuple(ir.Const(lane, integer) for lane in range(self.lanes))
        numbers = ir.Op(ir.AGGREGATE, lanes, self._type(integer))
        mask = ir.Op(algebra.LESS, (numbers, self.vector(ir.cast(self.active, integer))), numbers.dtype)
        return ir.Op(ir.BLEND, (mask, chosen, otherwise), otherwise.dtype)

    def _is_scatter(self, target: ir.Expr, value: ir.Expr) -> bool:
        """Whether results that are worth computing as a vector go to places that are not side by side."""
        is_computed = isinstance(value, ir.Op) and self.active is None and _is_real(target)
        is_spread = self._varies(target) and not self._is_contiguous(target)
        is_apart = isinstance(target, ir.Load) and target.array not in visit.walk(value)
        return is_computed and is_spread and is_apart

    def _scatter(self, target: ir.Expr, value: ir.Expr) -> list[ir.Stmt]:
        """Compute all lanes at once, and store them one by one."""
        results = ir.Var("results", self._type(target.dtype))
        stores = (ir.Assign(place, results[lane]) for lane, place in enumerate(self._each_lane(target)))
        return [ir.Let(results, self.vector(value)), *stores]

    def _is_contiguous(self, node: ir.Expr) -> bool:
        if not isinstance(node, ir.Load) or not _is_real(node) or self._uses_vectors(node):
            return False
        is_by_lane = any(isinstance(part, ir.Var) and part in self.scalars for part in visit.walk(node))
        return not is_by_lane and stride(node.offset, self.var) == 1 and not self._varies(node.array)

    def _as_bytes(self, node: ir.Expr) -> ir.Expr | None:
        """Bools that lie side by side, as one vector."""
        if (
            isinstance(node, ir.Load)
            and node.dtype is BOOL
            and self._is_contiguous(replace(node, dtype=INT8))
        ):
            return replace(node, dtype=self._type(INT8))
        return None

    def _truths(self, node: ir.Expr) -> ir.Expr:
        """1 in the lanes where `node` holds, and 0 in the others."""
        # No blend guards this, so the second test of a short-circuit may not be safe to make.
        if not self._varies(node) or any(map(_is_lazy, visit.walk(node))):
            return self.vector(ir.cast(node, INT8))
        return ir.apply(algebra.NEGATIVE, self._mask(node, INT8))

    def _type(self, dtype: ir.Type) -> ir.Vector:
        if not isinstance(dtype, DType) or not dtype.is_real:
            raise NotVectorError
        return ir.Vector(dtype, self.lanes)

    def vector(self, node: ir.Expr) -> ir.Expr:
        wide = self._type(node.dtype)
        if not self._varies(node):
            return ir.Op(ir.SPLAT, (node,), wide)
        if node in self.vectors:
            return self.vectors[node]
        match node:
            case ir.Load() if self._is_contiguous(node):
                return self._loaded(node)
            case ir.Load() if gathered := self._gathered(node):
                return gathered
            case ir.Op(algebra.POWER, (base, ir.Const(2))):
                return ir.apply(algebra.MULTIPLY, *[self.vector(base)] * 2)
            case ir.Op(algebra.POWER, (base, power)) if wide.element.is_float and not self._varies(power):
                return ir.call("sc_raise", self.vector(base), power, dtype=wide, of=wide)
            case ir.Op(operator, arguments) if (
                node.dtype in operator.vector_types and arguments[0].dtype is node.dtype
            ):
                return ir.Op(operator, tuple(map(self.vector, arguments)), wide)
            case ir.Op(algebra.CAST, (value,)) if _is_real(value):
                return self._converted(self.vector(value), wide)
            case ir.Op(algebra.CAST, (value,)) if self._has_mask(value):
                ends = (self.vector(ir.cast(ir.index(end), wide.element)) for end in (1, 0))
                return ir.Op(ir.BLEND, (self._mask(value, wide.element), *ends), wide)
            case ir.Op(ir.CHOOSE | ir.BLEND, (condition, *branches)) if not self._varies(condition):
                return ir.Op(ir.CHOOSE, (condition, *map(self.vector, branches)), wide)
            case ir.Op(ir.BLEND, (condition, *branches)):
                mask = self._mask(condition, wide.element)
                return ir.Op(ir.BLEND, (mask, *map(self.vector, branches)), wide)
        return ir.Op(ir.AGGREGATE, self._each_lane(node), wide)

    def _loaded(self, first: ir.Load) -> ir.Expr:
        return replace(first, dtype=self._type(first.dtype))

    def _has_mask(self, node: ir.Expr) -> bool:
        """Whether a bool is better computed as a mask than lane by lane."""
        is_eager = _is_logic(node) and not any(map(_is_lazy, visit.walk(node)))
        return bool(self._as_bytes(node)) or _is_comparison(node) or is_eager

    def _converted(self, vector: ir.Expr, wide: ir.Vector) -> ir.Expr:
        """GCC converts narrow integers one by one, unless they are spelled as the lanes of wider ones."""
        if isinstance(vector, ir.Load) and vector.scalar.itemsize < INT32.itemsize <= wide.element.itemsize:
            whole = wide.element if wide.element.is_integer else INT32
            loads = (ir.Load(vector.array, vector.offset + lane, vector.scalar) for lane in range(self.lanes))
            vector = ir.Op(ir.AGGREGATE, tuple(ir.cast(load, whole) for load in loads), self._type(whole))
        return ir.cast(vector, wide)

    def _mask(self, node: ir.Expr, dtype: DType) -> ir.Expr:
        """All ones where `node` is true, in lanes as wide as `dtype`."""
        wide = self._type(dtype.bits)

        def compared(operator: Operator, *sides: ir.Expr) -> ir.Expr:
            return ir.cast(ir.Op(operator, sides, self._type(sides[0].scalar.bits)), wide)

        if as_bytes := self._as_bytes(node):
            return compared(
                algebra.NOT_EQUAL, self._converted(as_bytes, wide), self.vector(ir.zero(dtype.bits))
            )
        match node if self._varies(node) else None:
            case ir.Op(algebra.CAST, (value,)) if _is_real(value):
                return compared(algebra.NOT_EQUAL, self.vector(value), self.vector(ir.zero(value.scalar)))
            case ir.Op(operator, (a, b)) if _is_comparison(node):
                return compared(operator, self.vector(a), self.vector(b))
            case ir.Op(algebra.ISNAN, (value,)) if _is_real(value):
                return compared(algebra.NOT_EQUAL, *[self.vector(value)] * 2)
            case ir.Op(ir.IS_MARKED | ir.IS_SUMMED | algebra.IS_ENTRY as test, (value,)) if _is_real(value):
                return compared(test, self.vector(value))
            # The second test of a short-circuit is safe here, as the blend that it guards is.
            case ir.Op(operator, parts) if _is_logic(node):
                return ir.Op(_LOGICAL[operator], tuple(self._mask(part, dtype) for part in parts), wide)
        return ir.apply(algebra.NEGATIVE, self.vector(ir.cast(node, dtype.bits)))

    def _each_lane(self, node: ir.Expr) -> tuple[ir.Expr, ...]:
        if self._uses_vectors(node):
            raise NotVectorError

        def in_lane(lane: int) -> ir.Expr:
            own: dict[ir.Var, ir.Expr] = {var: names[lane] for var, names in self.scalars.items()}
            own[self.var] = self._iteration(lane)
            return visit.substitute(self._in_pairs(node, lane), own)

        return tuple(map(in_lane, range(self.lanes)))

    def _iteration(self, lane: int) -> ir.Expr:
        return self.var + lane

    def _in_pairs(self, node: ir.Expr, lane: int) -> ir.Expr:
        """Neighbouring lanes share each load of 16-bit integers, since a gather is bound by its loads.

        Lanes come in powers of two, so each has a neighbour.
        """
        if isinstance(node, ir.Load) and node.dtype is DType.UINT16 and self._is_contiguous(node):
            pair = ir.address(replace(node, offset=node.offset - lane % 2))
            return ir.call("sc_lane", pair, lane % 2, dtype=node.dtype)
        # Under a short-circuit, the other lane may have no element.
        return node if _is_lazy(node) else visit.map_operands(node, partial(self._in_pairs, lane=lane))


class PartialWidener(Widener):
    """For fewer iterations than there are lanes. The spare lanes repeat one, and touch no other element."""

    def __init__(self, var: ir.Var, lanes: int, count: ir.Expr) -> None:
        super().__init__(var, lanes)
        self.count = count

    def store(self, target: ir.Load, value: ir.Expr) -> ir.Body:
        if not self._is_contiguous(target):
            return tuple(self._scatter(target, value))
        vector = self.vector(value)
        return (ir.do("sc_store_first", ir.address(target), self.count, vector, of=vector.dtype),)

    def _loaded(self, first: ir.Load) -> ir.Expr:
        wide = self._type(first.dtype)
        return ir.call("sc_load_first", ir.address(first), self.count, dtype=wide, of=wide)

    def _as_bytes(self, node: ir.Expr) -> None:
        """Bools are read one by one."""

    def _coordinates(self, node: ir.Expr) -> None:
        """So are indices."""

    def _iteration(self, lane: int) -> ir.Expr:
        return self.var + ir.minimum(ir.index(lane), self.count - 1) if lane else self.var

    def _in_pairs(self, node: ir.Expr, lane: int) -> ir.Expr:
        return node
