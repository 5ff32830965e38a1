"""Syntax to expressions: decides whether each name is a tensor, a function or a coordinate."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from sparsec import limits
from sparsec.frontend.parser import Syntax, parse
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.definitions import Definition, Function, Monoid, monoid_of, operator_of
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
    Statement,
    Stored,
    Subscript,
)


@dataclass
class Vocabulary:
    """The meanings of names throughout a program."""

    tensors: set[str]  # passed or assigned
    functions: dict[str, algebra.Operator]
    monoids: dict[str, algebra.Monoid]

    @staticmethod
    def of(tensors: Iterable[str], definitions: Collection[Definition]) -> "Vocabulary":
        functions = {d.name: operator_of(d) for d in definitions if isinstance(d, Function)}
        monoids = {d.name: monoid_of(d) for d in definitions if isinstance(d, Monoid)}
        builtin = {name: monoid for name, monoid in algebra.MONOIDS.items() if name not in functions}
        return Vocabulary(set(tensors), FUNCTIONS | functions, builtin | monoids)

    def is_reduction(self, node: Syntax) -> bool:
        known = node.text in self.monoids or node.text in algebra.LOCATORS
        return node.kind == "called" and known and node.text not in self.tensors

    def is_access(self, node: Syntax) -> bool:
        if node.kind != "called":
            return node.kind == "indexed"
        builtin = node.text in self.functions or node.text in (*dtypes.SUPPORTED, "stored")
        return node.text in self.tensors or not (builtin or self.is_reduction(node))


class Resolver:
    """Resolves the expressions of one statement."""

    def __init__(self, statement: Syntax, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.bracketed = any(node.kind == "indexed" for node in _walk(statement))
        names = dict.fromkeys(self._index_names(statement, inside=False))
        self.scope = {name: Variable(name) for name in names}
        self.bound: set[str] = set()

    def _index_names(self, node: Syntax, inside: bool) -> Iterator[str]:
        if node.kind == "name" and inside:
            yield node.text
        reduces = self.vocabulary.is_reduction(node)
        for part in node.parts:
            binder = reduces and part is not node.parts[-1]
            yield from self._index_names(part, inside or binder or self.vocabulary.is_access(node))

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
        if node.text == "inf" and "inf" not in self.vocabulary.tensors:
            return Literal(float("inf"), DType.WEAK_FLOAT)
        return Access(node.text, (), span=node.span)

    def _access(self, node: Syntax) -> Access:
        if len(node.parts) > limits.ORDER:
            raise node.fail(f"a tensor may have at most {limits.ORDER} dimensions")
        values = tuple(map(self.expression, node.parts))
        if node.kind == "called" and node.text not in self.vocabulary.tensors:
            computed = any(nodes.as_affine(value) is None for value in values)
            if computed and self.bracketed:
                known = ", ".join(sorted([*self.vocabulary.functions, *self.vocabulary.monoids]))
                raise node.fail(f"{node.text} is not a function. The functions are {known}")
        return Access(node.text, tuple(map(self._subscript, node.parts, values)), span=node.span)

    def _subscript(self, node: Syntax, value: Expr) -> Subscript:
        if nodes.has_reduction(value):
            raise node.fail("a subscript cannot hold a reduction; assign it to a tensor first")
        if nodes.accesses(value):
            return Gather(value)
        affine = nodes.as_affine(value)
        if affine is None:
            raise node.fail("a subscript must be affine with integer constants, as 2*i + 1, or read a tensor")
        if any(abs(n) > limits.CONSTANT for n in (affine.constant, *(c for _, c in affine.terms))):
            raise node.fail("this subscript's constants are too large")
        return affine

    def _call(self, node: Syntax) -> Expr:
        if self.vocabulary.is_reduction(node):
            return self._reduction(node)
        operator = self.vocabulary.functions.get(node.text)
        arity = operator.arity if operator else 1
        if len(node.parts) != arity:
            raise node.fail(f"{node.text} takes {arity} argument{'s' * (arity > 1)}, not {len(node.parts)}")
        arguments = tuple(map(self.expression, node.parts))
        if operator is not None:
            return Apply(operator, arguments, span=node.span)
        if node.text != "stored":
            return Apply(algebra.CAST, arguments, DType(node.text), node.span)
        if not isinstance(arguments[0], Access):
            raise node.fail("stored takes one tensor with its subscripts, as in stored(A[i,j])")
        return Stored(arguments[0])

    def _reduction(self, node: Syntax) -> Reduce:
        binders, locates = node.parts[:-1], node.text not in self.vocabulary.monoids
        if not binders or any(binder.kind != "name" for binder in binders):
            hint = (
                f"; the elementwise function is {node.text}imum(a, b)" if node.text in ("max", "min") else ""
            )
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


def _walk(node: Syntax) -> Iterator[Syntax]:
    yield node
    for part in node.parts:
        yield from _walk(part)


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
    """The statement in `text`, as it is written; or None if there are several."""
    syntax, *others = parse(text)
    resolver = Resolver(syntax, replace(vocabulary, tensors={*vocabulary.tensors, syntax.parts[0].text}))
    target, value = resolver.target(syntax.parts[0]), resolver.expression(syntax.parts[1])
    if others or syntax.text == "-=":
        return None
    return Statement(target, value, algebra.UPDATES.get(syntax.text))
