"""Turns the body of a loop into one that does several iterations at once, each in a lane of a vector.

What has no vector form is computed lane by lane.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import dtypes
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.ir.notation.functions import COSTLY

NewVariable = Callable[[str, str], ir.Var]

REAL = dtypes.FLOATS + dtypes.INTEGERS
_ARITHMETIC = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "maximum",
    "minimum",
    "relu",
    "abs",
    "and",
    "or",
    "invert",
)
_FLOATING = ("divide", "term", *COSTLY)
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LOGICAL = {"both": "and", "either": "or", "and": "and", "or": "or", "invert": "invert"}


class NotVectorError(Exception):
    pass


def stem(var: ir.Var) -> str:
    return var.name.partition("#")[0]


def stride(offset: ir.Expr, var: ir.Var) -> int | None:
    terms = ir.terms(offset)
    return None if any(atom != var and var in visit.walk(atom) for atom in terms) else terms.get(var, 0)


def _is_lazy(node: ir.Expr) -> bool:
    return isinstance(node, ir.Op) and node.name in ("select", "both", "either")


class Widener:
    def __init__(
        self,
        var: ir.Var,
        lanes: int,
        new: NewVariable,
        elements: list[ir.Expr] | None = None,
        active: ir.Expr | None = None,
    ) -> None:
        """`elements` gives the iteration of each lane, where those are not consecutive.

        With `active`, only so many lanes take effect.
        """
        self.var, self.lanes, self.new, self.elements, self.active = var, lanes, new, elements, active
        self.inlined: dict[ir.Var, ir.Expr] = {}  # constants that differ between lanes
        self.scalars: dict[ir.Var, list[ir.Var]] = {}  # those that are loaded, which have a name in each lane
        self.vectors: dict[ir.Expr, ir.Var] = {}  # variables that each lane has for itself

    def body(self, body: ir.Body) -> ir.Body:
        return tuple(wide for statement in body for wide in self._statement(statement))

    def _varies(self, *nodes: ir.Expr) -> bool:
        return any(
            node == self.var or node in self.vectors or node in self.scalars
            for node in visit.walk(*nodes)
            if isinstance(node, ir.Var)
        )

    def _uniform(self, node: ir.Expr) -> ir.Expr:
        node = visit.substitute(node, self.inlined)
        if self._varies(node):
            raise NotVectorError
        return node

    def _statement(self, statement: ir.Stmt) -> list[ir.Stmt]:
        match statement:
            case ir.Let(var, ir.Expr() as value, False):
                value = visit.substitute(value, self.inlined)
                if not self._varies(value):
                    return [ir.Let(var, value)]
                if any(node in self.vectors for node in visit.walk(value)):
                    raise NotVectorError
                if not any(isinstance(node, ir.Load) for node in visit.walk(value)):
                    self.inlined[var] = value
                    return []
                lanes = self._each_lane(value)
                self.scalars[var] = [self.new(f"{stem(var)}{n}", var.dtype) for n in range(self.lanes)]
                return [ir.Let(own, lane) for own, lane in zip(self.scalars[var], lanes, strict=True)]
            case ir.Let(var, ir.Const() as value, True) if var.dtype in REAL:
                self.vectors[var] = self.new(var.name, self._type(var.dtype))
                return [ir.Let(self.vectors[var], self.vector(value), mutable=True)]
            case ir.Assign():
                target, value = (
                    visit.substitute(e, self.inlined) for e in (statement.target, statement.value)
                )
                if self._is_scatter(target, value):
                    return self.scatter(target, value)
                return [self._assign(target, value)]
            case ir.For(mode="fold") if folded := self._fold_each(statement):
                return [folded]
            case ir.For() if statement.step == 1:
                return [
                    replace(
                        statement,
                        start=self._uniform(statement.start),
                        stop=self._uniform(statement.stop),
                        body=self.body(statement.body),
                    )
                ]
            case ir.If(condition, (*_, ir.Jump("bail")) as failing, ()):  # any lane may give up for all
                test = visit.substitute(condition, self.inlined)
                return [ir.If(ir.either(*self._each_lane(test)), failing)]
            case ir.If():
                return [
                    ir.If(
                        self._uniform(statement.condition),
                        self.body(statement.body),
                        self.body(statement.otherwise),
                    )
                ]
            case ir.Section():
                return [replace(statement, body=self.body(statement.body))]
        raise NotVectorError

    def _fold_each(self, loop: ir.For) -> ir.Stmt | None:
        """Four lanes that each add up a vector of their own share the shuffles."""
        trips = ir.constant(loop.stop - loop.start)
        match loop.body:
            case (ir.Assign(total, ir.Op("add", (old, ir.Load() as part))),) if total == old:
                if self.lanes == 4 and trips in (2, 4, 8, 16) and stride(part.offset, loop.var) == 1:
                    whole = visit.substitute(
                        replace(part, dtype=f"{part.dtype}x{trips}"), {loop.var: loop.start}
                    )
                    sums = ir.Op(
                        "fold:four",
                        self._each_lane(visit.substitute(whole, self.inlined)),
                        self._type(part.dtype),
                    )
                    total = visit.substitute(total, self.inlined)
                    stored = self._assign(total, ir.Const(0, part.dtype)).target
                    added = ir.Op("add", (stored, sums), sums.dtype)
                    return ir.Assign(stored, self._if_active(added, stored, total.dtype))
        return None

    def _assign(self, target: ir.Expr, value: ir.Expr) -> ir.Assign:
        if not self._varies(target):
            if target.dtype != "bool" or target in visit.walk(
                value
            ):  # only a flag may be set by all lanes at once
                raise NotVectorError
            return ir.Assign(target, self._uniform(value))
        if bytes_ := self._as_bytes(target):
            old, new = bytes_, self._truths(value)
        elif target in self.vectors or self._is_contiguous(target):
            old, new = self.vector(target), self.vector(value)
        else:
            raise NotVectorError
        if (
            self.active is not None
            and isinstance(new, ir.Op)
            and new.name == "add"
            and new.arguments[0] == old
        ):
            is_marked = any(isinstance(e, ir.Op) and e.name == "term" for e in visit.walk(value))
            nothing = ir.minus_zero(target.dtype) if is_marked else ir.Const(0, target.dtype)
            term = self._if_active(new.arguments[1], self.vector(nothing), target.dtype)
            return ir.Assign(old, replace(new, arguments=(old, term)))
        return ir.Assign(old, self._if_active(new, old, target.dtype))

    def _if_active(self, chosen: ir.Expr, otherwise: ir.Expr, dtype: str) -> ir.Expr:
        if self.active is None:
            return chosen
        integer = f"int{8 * itemsize(dtype)}"
        numbers = ir.Op("lanes", tuple(ir.Const(n, integer) for n in range(self.lanes)), self._type(integer))
        mask = ir.Op("less", (numbers, self.vector(ir.cast(self.active, integer))), numbers.dtype)
        return ir.Op("blend", (mask, chosen, otherwise), otherwise.dtype)

    def _is_scatter(self, target: ir.Expr, value: ir.Expr) -> bool:
        """Whether results that are worth computing as a vector go to places that are not side by side."""
        return (
            isinstance(target, ir.Load)
            and isinstance(value, ir.Op)
            and self.active is None
            and target.dtype in REAL
            and self._varies(target)
            and not self._is_contiguous(target)
            and target.array not in visit.walk(value)
        )

    def scatter(self, target: ir.Expr, value: ir.Expr) -> list[ir.Stmt]:
        """Compute all lanes at once, and store them one by one."""
        results = self.new("results", f"{target.dtype}*")
        computed = ir.Assign(ir.Load(results, ir.ZERO, self._type(target.dtype)), self.vector(value))
        stores = (ir.Assign(place, results[lane]) for lane, place in enumerate(self._each_lane(target)))
        return [ir.Array(results, self.lanes), computed, *stores]

    def _is_contiguous(self, node: ir.Expr) -> bool:
        if (
            self.elements
            or not isinstance(node, ir.Load)
            or node.dtype not in REAL
            or any(e in self.vectors or e in self.scalars for e in visit.walk(node))
        ):
            return False
        return stride(node.offset, self.var) == 1 and not self._varies(node.array)

    def _as_bytes(self, node: ir.Expr) -> ir.Expr | None:
        """Bools that lie side by side, as one vector."""
        if (
            isinstance(node, ir.Load)
            and node.dtype == "bool"
            and self._is_contiguous(replace(node, dtype="int8"))
        ):
            return replace(node, dtype=self._type("int8"))
        return None

    def _truths(self, node: ir.Expr) -> ir.Expr:
        """1 in the lanes where `node` holds, and 0 in the others."""
        # No blend guards this, so the second test of a short-circuit may not be safe to make.
        if not self._varies(node) or any(_is_lazy(part) for part in visit.walk(node)):
            return self.vector(ir.cast(node, "int8"))
        return ir.Op("negative", (self._mask(node, "int8"),), self._type("int8"))

    def _type(self, dtype: str) -> str:
        if dtype not in REAL:
            raise NotVectorError
        return f"{dtype}x{self.lanes}"

    def vector(self, node: ir.Expr) -> ir.Expr:
        wide = self._type(node.dtype)
        if not self._varies(node):
            return ir.Op("splat", (node,), wide)
        if node in self.vectors:
            return self.vectors[node]
        if isinstance(node, ir.Load) and self._is_contiguous(node):
            return replace(node, dtype=wide)
        if isinstance(node, ir.Op):
            first = node.arguments[0]
            if node.name in _ARITHMETIC or (node.name in _FLOATING and node.dtype in dtypes.FLOATS):
                return ir.Op(node.name, tuple(map(self.vector, node.arguments)), wide)
            if node.name == "cast" and first.dtype in REAL:
                return ir.Op("cast", (self.vector(first),), wide)
            if node.name in ("select", "blend") and not self._varies(first):
                return ir.Op("select", (first, *map(self.vector, node.arguments[1:])), wide)
            if node.name == "blend":
                return ir.Op(
                    "blend", (self._mask(first, node.dtype), *map(self.vector, node.arguments[1:])), wide
                )
        return self._by_lane(node, wide)

    def _mask(self, node: ir.Expr, dtype: str) -> ir.Expr:
        """All ones where `node` is true, in lanes as wide as `dtype`."""
        integer = f"int{8 * itemsize(dtype)}"
        wide = self._type(integer)
        if bytes_ := self._as_bytes(node):
            return ir.cast(ir.Op("not_equal", (bytes_, self.vector(ir.Const(0, "int8"))), bytes_.dtype), wide)
        if isinstance(node, ir.Op) and self._varies(node):
            name, arguments = node.name, node.arguments
            if name == "cast" and arguments[0].dtype in REAL:
                name, arguments = "not_equal", (arguments[0], ir.Const(0, arguments[0].dtype))
            if name in _COMPARISONS and arguments[0].dtype in REAL:
                own = self._type(f"int{8 * itemsize(arguments[0].dtype)}")
                return ir.cast(ir.Op(name, tuple(map(self.vector, arguments)), own), wide)
            if name in ("is_marked", "is_summed", "is_entry") and arguments[0].dtype == dtype:
                return ir.Op(name, (self.vector(arguments[0]),), wide)
            # The second test of a short-circuit is safe here, as the blend that it guards is.
            if name in _LOGICAL:
                return ir.Op(
                    _LOGICAL[name], tuple(self._mask(argument, dtype) for argument in arguments), wide
                )
        return ir.Op("negative", (self.vector(ir.cast(node, integer)),), wide)

    def _by_lane(self, node: ir.Expr, wide: str) -> ir.Expr:
        return ir.Op("lanes", self._each_lane(node), wide)

    def _each_lane(self, node: ir.Expr) -> tuple[ir.Expr, ...]:
        if any(part in self.vectors for part in visit.walk(node)):
            raise NotVectorError
        elements = self.elements or [self.var + lane for lane in range(self.lanes)]
        return tuple(
            visit.substitute(
                self._in_pairs(node, lane),
                {self.var: element} | {v: own[lane] for v, own in self.scalars.items()},
            )
            for lane, element in enumerate(elements)
        )

    def _in_pairs(self, node: ir.Expr, lane: int) -> ir.Expr:
        """Neighbouring lanes share each load of 16-bit integers, since a gather is bound by its loads.

        Lanes come in powers of two, so each has a neighbour.
        """
        if isinstance(node, ir.Load) and node.dtype == "uint16" and self._is_contiguous(node):
            pair = ir.address(replace(node, offset=node.offset - lane % 2))
            return ir.Call(("sc_first_of_pair", "sc_second_of_pair")[lane % 2], (pair,), node.dtype)
        if _is_lazy(node):
            return node  # the other lane may have no element there
        return visit.map_operands(node, lambda operand: self._in_pairs(operand, lane))
