"""Tells in the user's own names why some loops or an array are dense, and what to write instead.

Only messages depend on the answers, so they are guesses where values would decide.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.blocks.tensors import Output
from sparsec.ir.dtypes import BOOL, Number
from sparsec.ir.expenses import Expense, Kind
from sparsec.ir.notation import nodes
from sparsec.ir.notation.intervals import Interval
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import pattern, truth
from sparsec.ir.variant import Variant

_TYPICAL_SCALAR = 2  # an exponent, a threshold or a cap
_QUOTED = 200  # characters of a statement
_UNSCHEDULE = "leave schedule= out"


@frozen(slots=True)
class _Filler:
    """An expression that is not zero where the sparse `access` in it is absent."""

    node: Expr
    access: Access
    whole: Expr  # the largest expression around `node` that has the same indices


@frozen(slots=True)
class _Typical:
    """What an expression is at most points: its value, if that is known, and what keeps that from zero."""

    value: Number | None = None
    fillers: tuple[_Filler, ...] = ()


class Causes:
    def __init__(
        self, statements: Sequence[Statement], planned: Context, analysis: Analysis, variant: Variant
    ) -> None:
        self.planned, self.analysis, self.variant = planned, analysis, variant
        live = [statement for statement in statements if statement.target.tensor in planned.tensors]
        self.statements = {statement.target.tensor: statement for statement in live}
        self._suspects = self._suspect_symbols(live)
        self._typical: dict[str, _Typical] = {}
        for statement in live:
            found = self._evaluate(statement.value)
            if statement.combiner is not None and statement.previous is None:  # most points are never hit
                found = replace(found, value=0)
            if statement.is_derived:  # the user did not write what lies around them
                found = replace(found, fillers=tuple(replace(f, whole=f.node) for f in found.fillers))
            self._typical[statement.target.tensor] = found

    def is_suspect(self, extent: Affine) -> bool:
        """Whether it is a sparse dimension of an operand, or one that a statement scatters into."""
        return not self._suspects.isdisjoint(extent.symbols)

    def scattered_dimensions(self, tensor: str) -> list[int]:
        statement = self.statements.get(tensor)
        if statement is None or statement.combiner is None:
            return []
        return [dimension for dimension, index in enumerate(statement.target.plain) if index is None]

    def expense(
        self, kind: Kind, tensor: str, extents: Sequence[Affine], suspects: Sequence[Affine], itemsize: int
    ) -> Expense:
        """An array of `tensor`, or loops that write it, with the words for that."""
        statement = self._statement_behind(tensor)
        is_own = tensor == statement.target.tensor
        name = self._label(statement.target.tensor)
        if kind == "entries":
            reason = "it has too many entries", "mask it with `where`, or compute it in parts"
        elif kind == "rows" and is_own:
            reason = f"the format of {name} takes memory for every row", _ask_for_sparse(name)
        else:
            reason = self._reason(statement, len(suspects), is_own and kind != "work")
        subject, quoted = name if is_own else "a temporary", _quoted(statement) or name
        return Expense(kind, tuple(extents), tuple(suspects), itemsize, subject, quoted, *reason)

    def _reason(self, statement: Statement, suspects: int, is_target: bool) -> tuple[str, str]:
        """The cause and the remedy of an expense of `statement` that spans so many suspect extents."""
        target = self.planned[statement.target]
        name, typical = self._label(target.name), self._typical[target.name]
        is_scheduled, is_output = self.variant.schedule is not None, isinstance(target, Output)
        spanned = sum(map(self.is_suspect, target.shape))
        fills_target = not target.has_gaps and (is_target or spanned >= suspects) and bool(target.shape)
        # The automatic scheduler might compute a temporary only where it is read.
        otherwise = f", or {_UNSCHEDULE}" if is_scheduled and not (is_output and fills_target) else ""
        if statement.is_recurrence:
            return self._recurrence(statement, fills_target)
        if target.is_state and fills_target:
            remedy = "write its step as a program of its own, and call that in a loop on sparse operands"
            return f"{name} is the state of a scan, which is dense", remedy
        if fills_target and typical.value == 0:
            is_asked = target.name in dict(self.variant.formats)
            how = "was asked for as dense" if is_asked else "is dense by default"
            return f"{name} {how}, although its value may be sparse", _ask_for_sparse(name) + otherwise
        for filler in typical.fillers:
            extents = (self.planned.extents[index] for index in nodes.free_indices(filler.node))
            if sum(map(self.is_suspect, extents)) >= min(2, suspects):
                value, access = self._shown(filler.node), self._shown(filler.access)
                masked = self._shown(nodes.where(filler.whole, Stored(filler.access)))
                remedy = f"if only stored entries are meant, write `{masked}`"
                helpers = (self.statements.get(read.tensor) for read in nodes.accesses(filler.node))
                for form, _ in (helper.serves for helper in helpers if helper and helper.serves):
                    value, remedy = form, remedy.replace(masked, f"... where stored({access})") + " inside it"
                return f"`{value}` is not zero where {access} is absent", remedy + otherwise
        if typical.value != 0:
            remedy = "mask it with `where stored(...)` of a sparse operand, or compute it in parts"
            return "no sparse factor or mask limits it", remedy + otherwise
        if is_scheduled:
            return "the given schedule keeps it dense", _UNSCHEDULE
        return (
            "sparsec finds no loops that visit only its entries",
            'compute its sparse parts in calls of their own, in the format "sparse"',
        )

    def _recurrence(self, statement: Statement, is_dense: bool) -> tuple[str, str]:
        name = self._label(statement.target.tensor)
        if not is_dense:
            remedy = "let `for` name the rows first, and mask the value with `where stored(...)`"
            return "its loops cannot follow the stored entries in the order given", remedy
        masks = (node.access.tensor for node in nodes.walk(statement.value) if isinstance(node, Stored))
        for mask in (mask for mask in masks if mask in self.statements and mask != statement.target.tensor):
            label = self._label(mask)
            return f"{label} is dense by default, so all of it is stored", _ask_for_sparse(label)
        remedy = "mask its value with `where stored(...)` of a sparse operand, or compute it in parts"
        return f"{name} is a recurrence, which is dense unless it lies on an operand's pattern", remedy

    def _suspect_symbols(self, statements: Sequence[Statement]) -> set[str]:
        extents: list[Affine] = []
        for statement in statements:
            for access in nodes.accesses(statement.value):
                if tensor := self.planned.inputs.get(access.tensor):
                    slots = tensor.layout.slots
                    last = max((n for n, slot in enumerate(slots) if not slot.level.is_dense), default=-1)
                    for dimension in (slot.dimension for slot in slots[: last + 1]):
                        indices = nodes.variables_of(access.subscripts[dimension])
                        extents += (tensor.shape[dimension], *(self.planned.extents[i] for i in indices))
            shape = self.planned[statement.target].shape
            extents += (shape[dimension] for dimension in self.scattered_dimensions(statement.target.tensor))
        return {symbol for extent in extents for symbol in extent.symbols}

    def _evaluate(self, node: Expr) -> _Typical:
        """`node` where the sparse operands are absent, coordinates are far apart, and scalars are typical."""
        match node:
            case Literal():
                return _Typical(node.value)
            case Access() if node.tensor in self._typical:
                return self._typical[node.tensor]
            case Access(subscripts=()):
                known = self.planned.intervals.get(node.tensor, Interval.of_type(node.dtype))
                return _Typical(-_TYPICAL_SCALAR if known.high <= 0 else _TYPICAL_SCALAR)
            case Access():
                return _Typical(0 if node.tensor in self.planned.sparse else None)
            case Stored():
                return _Typical(node.access.tensor not in self.planned.sparse)
            case Reduce():
                body = self._evaluate(node.body)
                return body if body.value == 0 else replace(body, value=None)
            case Apply():
                return self._application(node)
        return _Typical()

    def _application(self, node: Apply) -> _Typical:
        operator, free = node.operator, _indices(node)
        if node.dtype == BOOL and len(free) > 1 and not nodes.accesses(node):
            return _Typical(pattern(truth(node, ())).always)
        parts = [self._evaluate(argument) for argument in node.arguments]
        values = [part.value for part in parts if part.value is not None]
        value: Number | None = None
        if operator is algebra.WHERE:
            value = 0 if 0 in values else parts[0].value
        elif operator is algebra.SELECT:
            value = None if parts[1].value is None else parts[0 if parts[1].value else 2].value
        elif any(parts[number].value == 0 for number in operator.annihilators):
            value = 0
        elif len(values) == len(parts):
            value = operator.evaluate(values, [argument.dtype for argument in node.arguments], node.dtype)
        fillers = [filler for part in parts for filler in part.fillers]
        zeros = [argument for argument, part in zip(node.arguments, parts, strict=True) if part.value == 0]
        if value == 0:  # A sparse factor or mask limits only the indices that it has.
            return _Typical(0, tuple(f for f in fillers if not _indices(f.node) <= _indices(*zeros)))
        fillers = [replace(f, whole=node) if _indices(f.whole) == free else f for f in fillers]
        absent = [access for access in nodes.accesses(*zeros) if access.tensor in self.planned.sparse]
        # An access under a reduction has subscripts that mean nothing out here.
        fillers += [_Filler(node, access, node) for access in absent if _indices(access) <= free][:1]
        return _Typical(value, tuple({id(filler.node): filler for filler in fillers}.values()))

    def _statement_behind(self, tensor: str) -> Statement:
        """The user's statement that assigns `tensor`, or else the nearest that needs it."""
        pending = [tensor]
        for name in pending:
            statement = self.statements.get(name)
            if statement and (_quoted(statement) or isinstance(self.planned.tensors[name], Output)):
                return statement
            writes = dict.fromkeys(site.block.writes for site in self.analysis.readers(name))
            pending += [reader for reader in writes if reader not in pending]
        return [*self.statements.values()][-1]

    def _label(self, tensor: str) -> str:
        declared = self.planned.tensors.get(tensor)  # it is not, if only a reduction over no point reads it
        return (declared and declared.label) or tensor

    def _shown(self, node: Expr) -> str:
        return show(nodes.map_accesses(node, lambda a: replace(a, tensor=self._label(a.tensor))), casts=False)


def _indices(*roots: Expr) -> set[Variable]:
    return set(nodes.free_indices(*roots))


def _ask_for_sparse(name: str) -> str:
    return f'pass formats={{"{name}": "sparse"}}'


def _quoted(statement: Statement) -> str:
    """The text of a statement as the user wrote it, on one line; empty for one of the compiler's."""
    first = statement.target.span
    if first is None or statement.is_derived:
        return ""
    last = max([first.end, *(a.span.end for a in nodes.accesses(statement.value) if a.span)])
    text = first.text[first.start : last] + re.split(r"[;\n#]", first.text[last:], maxsplit=1)[0]
    text = " ".join(re.sub(r"#.*", "", text).split())
    return f"`{text if len(text) <= _QUOTED else text[:_QUOTED] + ' ...'}`"
