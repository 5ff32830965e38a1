"""Syntax to expressions: decides whether each name is a tensor, a function or a coordinate."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sparsec import limits
from sparsec.frontend.parser import Syntax, parse
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.axes import THREADS
from sparsec.ir.definitions import Definition, Function, Monoid as UserMonoid, monoid_of, operator_of
from sparsec.ir.dtypes import DType, Number
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import FUNCTIONS
from sparsec.ir.notation.nodes import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Gather,
    Literal,
    Reduce,
    Size,
    Stored,
    Subscript,
)
from sparsec.ir.notation.program import Statement

# How a statement combines its value with the old one, and reductions, until the front end spells them out.
REPLACE = Monoid(":=", algebra.LIKE, 0)
DIFFERENCE, QUOTIENT = Monoid("-=", algebra.SUBTRACT, 0), Monoid("/=", algebra.DIVIDE, 1)
MEAN, VARIANCE = Monoid("mean", algebra.ADD, 0), Monoid("var", algebra.ADD, 0)
_UPDATES = algebra.UPDATES | {":=": REPLACE, "-=": DIFFERENCE, "/=": QUOTIENT}
_ALONG = {"softmax": algebra.SOFTMAX, "topk": algebra.TOPK}  # their first argument is an index that stays
_EXAMPLES = {
    "size": "size(j)",
    "softmax": "softmax(j, A[i,j])",
    "topk": "topk(j, 10, A[i,j])",
    "clip": "clip(A[i,j], -1, 1)",
    "leaky_relu": "leaky_relu(A[i,j], 0.2)",
}
_CONSTANTS = {
    "inf": Literal(math.inf, DType.WEAK_FLOAT),
    "nan": Literal(math.nan, DType.WEAK_FLOAT),
    "True": Literal(True, DType.BOOL),
    "False": Literal(False, DType.BOOL),
}


@dataclass
class Vocabulary:
    """The meanings of names throughout a program."""

    tensors: set[str]  # passed or assigned
    functions: dict[str, algebra.Operator]
    monoids: dict[str, algebra.Monoid]
    numbers: frozenset[str] = frozenset()  # the passed scalars that stand in subscripts where an index could
    counters: frozenset[str] = frozenset()  # the scalars that a program with a loop assigns

    @staticmethod
    def of(tensors: Iterable[str], definitions: Collection[Definition]) -> "Vocabulary":
        functions = {d.name: operator_of(d) for d in definitions if isinstance(d, Function)}
        monoids = {d.name: monoid_of(d) for d in definitions if isinstance(d, UserMonoid)}
        every = algebra.MONOIDS | {"mean": MEAN, "var": VARIANCE}
        builtin = {name: monoid for name, monoid in every.items() if name not in functions}
        return Vocabulary(set(tensors), FUNCTIONS | _ALONG | functions, builtin | monoids)

    def is_reduction(self, node: Syntax) -> bool:
        known = node.text in self.monoids or node.text in algebra.LOCATORS
        return node.kind == "called" and known and not self.is_access(node)

    def is_access(self, node: Syntax) -> bool:
        if node.kind != "called" or node.text in self.tensors:
            return node.kind in ("indexed", "called")
        # In TACO's spelling, mean(i) and size(i, j) are tensors, for no function takes such arguments.
        if node.parts and all(part.kind == "name" and part.text not in self.tensors for part in node.parts):
            if self.monoids.get(node.text) in (MEAN, VARIANCE):
                return True
            function = self.functions.get(node.text)
            if node.text in _EXAMPLES and not (function and function.code):
                return len(node.parts) != (function.arity if function else 1) or node.text in _ALONG
        return node.text not in (*self.calls, *dtypes.SUPPORTED)

    @property
    def calls(self) -> tuple[str, ...]:
        """All that may be called, but for the casts."""
        return *self.functions, *self.monoids, *algebra.LOCATORS, "stored", "size"

    def binders(self, node: Syntax) -> tuple[Syntax, ...]:
        """The parts of `node` that can only be the names of indices."""
        if node.kind == "recurrence":
            return tuple(part.parts[0] if part.parts else part for part in node.parts[:-1])
        if self.is_reduction(node):
            return node.parts[:-1]
        is_call = node.kind == "called" and not self.is_access(node)
        is_along = self.functions.get(node.text) in _ALONG.values()
        is_size = node.text == "size" and node.text not in self.functions
        return node.parts[:1] if is_call and (is_along or is_size) else ()

    def index_names(self, node: Syntax, inside: bool = False) -> Iterator[str]:
        """The names that stand in subscripts, or that something binds."""
        if node.kind == "name" and inside and node.text not in self.numbers | self.counters:
            yield node.text
        yield from (binder.text for binder in self.binders(node) if binder.kind == "name")
        for part in node.parts[-1:] if node.kind == "recurrence" else node.parts:
            yield from self.index_names(part, inside or self.is_access(node))

    def with_numbers(self, statements: Sequence[Syntax], passed: Collection[str]) -> "Vocabulary":
        """A passed name is a number if each statement that has it would otherwise take it for an index."""
        numbers = set(passed)
        for statement in statements:
            indices, every = set(self.index_names(statement)), list(walk(statement))
            numbers -= {node.text for node in every if node.kind != "name" or node.text not in indices}
            numbers -= {binder.text for node in every for binder in self.binders(node)}
        return replace(self, numbers=frozenset(numbers))


class Resolver:
    """Resolves the expressions of one statement."""

    def __init__(self, statement: Syntax, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.bracketed = any(node.kind == "indexed" for node in walk(statement))
        self.scope = {name: Variable(name) for name in vocabulary.index_names(statement)}
        self.bound: set[str] = set()
        self.sizes: dict[Variable, Syntax] = {}  # the indices whose extents are asked for

    def statement(self, node: Syntax) -> Statement:
        if node.kind == "recurrence":
            return self._recurrence(node)
        target, value = self.target(node.parts[0]), self.expression(node.parts[1])
        return Statement(target, self.sized(value, target), _UPDATES.get(node.text))

    def _recurrence(self, node: Syntax) -> Statement:
        *written, body = node.parts
        for depth, (part, name) in enumerate(zip(written, self.vocabulary.binders(node), strict=True), 1):
            is_reversed = part.kind == "called"
            if name.kind != "name" or (is_reversed and (part.text, len(part.parts)) != ("reversed", 1)):
                raise part.fail("`for` takes indices, each as i or as reversed(i)")
            if self.scope[name.text].is_sequential:
                raise part.fail(f"`for` names {name.text} twice")
            self.scope[name.text] = Variable(name.text, True, is_reversed, depth)
        statement = self.statement(body)
        if not statement.target.is_plain or len(statement.sequences) < len(written):
            raise body.parts[0].fail(
                "the left side of a recurrence must have distinct indices, and among them all after `for`"
            )
        return replace(statement, is_recurrence=True)

    def sized(self, value: Expr, *others: Expr) -> Expr:
        """`value`, in which `size(j)` outside all reductions over j means the j of the first of them."""
        bound = (i for node in nodes.walk(value) if isinstance(node, Reduce) for i in node.indices)
        used = [*nodes.free_indices(value, *others), *bound] if self.sizes else []
        for index, node in self.sizes.items():
            alike = [other for other in used if other.name == index.name]
            if not alike:
                raise node.fail(f"size takes an index that the statement uses, and {index} is none")
            if index not in alike:
                value = nodes.replaced(value, Size(index), Size(alike[0]))
        return value

    def target(self, node: Syntax) -> Access:
        target = self._access(node)
        self.bound = {name for name, v in self.scope.items() if v in nodes.free_indices(target)}
        return target

    def expression(self, node: Syntax) -> Expr:
        match node.kind:
            case "number":
                return _number(node)
            case "name":
                return self._name(node)
            case "indexed" | "called":
                return self._access(node) if self.vocabulary.is_access(node) else self._call(node)
        arguments = tuple(map(self.expression, node.parts))
        match node.kind:
            case "unary" if node.text == "+":
                return arguments[0]
            case "comparison":  # a < b < c means (a < b) & (b < c), as in Python
                pairs = zip(node.text.split(), arguments, arguments[1:], strict=False)
                tests = [Apply(algebra.BINARY[text], (a, b), span=node.span) for text, a, b in pairs]
                if len(tests) > 8:
                    raise node.fail("at most 8 comparisons can be chained")
                return reduce(lambda a, b: Apply(algebra.AND, (a, b), span=node.span), tests)
        operators = {"where": algebra.WHERE, "select": algebra.SELECT}
        table = algebra.UNARY if node.kind == "unary" else algebra.BINARY
        return Apply(operators.get(node.kind) or table[node.text], arguments, span=node.span)

    def _name(self, node: Syntax) -> Expr:
        if node.text in self.scope:
            return Coordinate(Affine.of(self.scope[node.text]))
        if node.text in _CONSTANTS and node.text not in self.vocabulary.tensors:
            return _CONSTANTS[node.text]
        return Access(node.text, (), span=node.span)

    def _access(self, node: Syntax) -> Access:
        if len(node.parts) > limits.ORDER:
            raise node.fail(f"a tensor may have at most {limits.ORDER} dimensions")
        values = tuple(map(self.expression, node.parts))
        if node.kind == "called" and node.text not in self.vocabulary.tensors:
            computed = any(nodes.as_affine(value) is None for value in values)
            if computed and self.bracketed:
                known = ", ".join(sorted(self.vocabulary.calls))
                raise node.fail(f"{node.text} is not a function. The functions are {known}")
        return Access(node.text, tuple(map(self._subscript, node.parts, values)), span=node.span)

    def _subscript(self, node: Syntax, value: Expr) -> Subscript:
        along = (part for part in nodes.walk(value) if nodes.is_call(part, *_ALONG.values()))
        if nodes.has_reduction(value) or any(along):
            raise node.fail("a subscript cannot hold a reduction; assign it to a tensor first")
        affine = nodes.as_affine(self._with_shifts(value))
        if affine is None:
            return Gather(value)
        if any(abs(n) > limits.CONSTANT for n in (affine.constant, *(c for _, c in affine.terms))):
            raise node.fail("this subscript's constants are too large")
        # By itself, a number decides no extent, so the kernel reads and checks it.
        is_number = affine.symbols and not affine.variables
        return Gather(Apply(algebra.FROM_END, (value,))) if is_number else affine

    def _with_shifts(self, value: Expr) -> Expr:
        if isinstance(value, Access) and value.tensor in self.vocabulary.numbers - {*THREADS.symbols}:
            return Coordinate(Affine.of(value.tensor))
        return nodes.map_children(value, self._with_shifts) if isinstance(value, Apply) else value

    def _call(self, node: Syntax) -> Expr:
        if self.vocabulary.is_reduction(node):
            return self._reduction(node)
        operator = self.vocabulary.functions.get(node.text)
        arity = operator.arity if operator else 1
        if len(node.parts) != arity:
            example = f", as in {_EXAMPLES[node.text]}" if node.text in _EXAMPLES else ""
            raise node.fail(
                f"{node.text} takes {arity} argument{'s' * (arity > 1)}{example}, not {len(node.parts)}"
            )
        arguments = tuple(map(self.expression, node.parts))
        if self.vocabulary.binders(node):
            return self._along(node, operator, arguments)
        if operator is not None:
            return Apply(operator, arguments, span=node.span)
        if node.text != "stored":
            return Apply(algebra.CAST, arguments, DType(node.text), node.span)
        if not isinstance(arguments[0], Access):
            raise node.fail("stored takes one tensor with its subscripts, as in stored(A[i,j])")
        return Stored(arguments[0])

    def _along(self, node: Syntax, operator: algebra.Operator | None, arguments: tuple[Expr, ...]) -> Expr:
        """A call whose first argument is an index. Without an `operator`, it asks for the size of that."""
        index = self.scope.get(node.parts[0].text) if node.parts[0].kind == "name" else None
        if index is None or (operator and index not in nodes.free_indices(arguments[-1])):
            whose = " of its last argument first" if operator else ""
            raise node.fail(f"{node.text} takes an index{whose}, as in {_EXAMPLES[node.text]}")
        if operator is None:
            self.sizes[index] = node
            return Size(index)
        if nodes.free_indices(*arguments[1:-1]):
            raise node.parts[1].fail(f"the count of {node.text} must be a scalar")
        return Apply(operator, arguments, span=node.span)

    def _reduction(self, node: Syntax) -> Reduce:
        binders, locates = node.parts[:-1], node.text not in self.vocabulary.monoids
        if not binders or any(binder.kind != "name" for binder in binders):
            hint = (
                f"; the elementwise function is {node.text}imum(a, b)" if node.text in ("max", "min") else ""
            )
            if not binders and node.parts and (name := node.parts[0].text) in self.vocabulary.tensors:
                hint += f"; over all of a matrix, write {node.text}(i, j, {name}[i,j])"
            raise node.fail(f"{node.text} takes indices and then a body, as in {node.text}(j, A[i,j]){hint}")
        if locates and len(binders) > 1:
            raise node.fail(f"{node.text} takes one index")
        scope, bound = dict(self.scope), set(self.bound)
        for binder in binders:
            if binder.text in self.bound:
                raise binder.fail(f"the index {binder.text} is already in use here; reduce over another name")
            self.bound.add(binder.text)
            self.scope[binder.text] = Variable(binder.text)
        indices = tuple(self.scope[binder.text] for binder in binders)
        body = self.expression(node.parts[-1])
        self.scope, self.bound = scope, bound
        monoid = algebra.LOCATORS[node.text] if locates else self.vocabulary.monoids[node.text]
        return Reduce(monoid, indices, body, locates=locates, span=node.span)


def walk(node: Syntax) -> Iterator[Syntax]:
    yield node
    for part in node.parts:
        yield from walk(part)


def _number(node: Syntax) -> Literal:
    value: Number
    if node.text.isdigit():
        if len(node.text) > 20 or int(node.text) >= 2**64:
            raise node.fail("this integer does not fit in 64 bits; write it with a decimal point")
        value = int(node.text)
    else:
        value = complex(node.text) if node.text.endswith("j") else float(node.text)
    return Literal(value, dtypes.of_number(value))


def read_assignment(text: str, vocabulary: Vocabulary) -> Statement | None:
    """The statement in `text`, as it is written; or None if it is more than one plain assignment."""
    syntax, *others = parse(text)
    if others or syntax.kind != "statement" or syntax.text not in ("=", *algebra.UPDATES):
        return None
    resolver = Resolver(syntax, replace(vocabulary, tensors={*vocabulary.tensors, syntax.parts[0].text}))
    return resolver.statement(syntax)
