"""The reference's own expression tree, which prints itself in sparsec's notation."""

from dataclasses import dataclass, fields, is_dataclass

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
WHERE, CHOICE, COMPARISON, UNARY, POWER, ATOM = 0, 1, 2, 7, 8, 9
PRECEDENCE = {"|": 3, "&": 4, "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "**": POWER}
PRECEDENCE |= dict.fromkeys(COMPARISONS, COMPARISON)


class Node:
    def __str__(self):
        return spell(self)


@dataclass(frozen=True)
class Literal(Node):
    value: int | float


@dataclass(frozen=True)
class Coordinate(Node):
    index: str


@dataclass(frozen=True)
class Size(Node):
    index: str


@dataclass(frozen=True)
class Affine(Node):
    """A subscript: the sum of `(coefficient, index)` terms and an offset. With no terms, a constant."""

    terms: tuple = ()
    offset: int = 0
    numbers: tuple = ()  # further terms, each `(coefficient, Read)` of a passed integer


@dataclass(frozen=True)
class Read(Node):
    """Each subscript is an index's name, an `Affine`, or a `Read` of an integer array."""

    name: str
    subscripts: tuple = ()


@dataclass(frozen=True)
class Stored(Node):
    read: Read


@dataclass(frozen=True)
class Apply(Node):
    """An operator or an elementwise function. `where` takes (body, condition); `if` takes (a, c, b)."""

    operation: str
    arguments: tuple


@dataclass(frozen=True)
class Reduce(Node):
    """`implicit` marks a sum that the scope rules placed, which keeps its body's type."""

    operation: str
    indices: tuple
    body: Node
    implicit: bool = False


@dataclass(frozen=True)
class Along(Node):
    """`softmax`, or `topk` with its count. The index stays free."""

    operation: str
    index: str
    body: Node
    count: Node | None = None


@dataclass(frozen=True)
class Statement(Node):
    target: Read
    body: Node
    update: str = ""  # "+", "-", "*", "/", "max", "min", or ":" to replace points
    order: tuple = ()  # of a recurrence: `(index, whether it is reversed)`, the outermost first


@dataclass(frozen=True)
class Loop(Node):
    condition: Node
    body: tuple


def apply(operation, *arguments):
    return Apply(operation, arguments)


def is_apply(node, *operations):
    return isinstance(node, Apply) and node.operation in operations


def walk(node):
    """Yield a node and every node beneath it, subscripts included."""
    if isinstance(node, tuple | list):
        for item in node:
            yield from walk(item)
    elif is_dataclass(node):
        yield node
        for field in fields(node):
            yield from walk(getattr(node, field.name))


def reads(node):
    return [item for item in walk(node) if isinstance(item, Read)]


def assignments(node):
    """The statements in the order of the text, those inside loops included."""
    return [item for item in walk(node) if isinstance(item, Statement)]


def free_indices(node):
    """The indices that a node uses and does not bind, in the order of their first use."""
    match node:
        case str():
            return [node]
        case tuple() | list():
            return list(dict.fromkeys(index for item in node for index in free_indices(item)))
        case Coordinate(index):
            return [index]
        case Affine(terms):
            return [index for _, index in terms]
        case Read(_, parts) | Apply(_, parts):
            return free_indices(parts)
        case Stored(read) | Along(_, _, read):
            return free_indices(read)
        case Reduce(_, indices, body):
            return [index for index in free_indices(body) if index not in indices]
        case Statement(target, body):
            return free_indices((target, body))
    return []


def is_scatter(target):
    return not all(isinstance(subscript, str) for subscript in target.subscripts)


def spell(node, brackets="[]", context=WHERE):
    """The notation for a node, with no more parentheses than Python's precedence needs."""
    text, precedence = _spell(node, brackets)
    return f"({text})" if precedence < context else text


def _spell(node, brackets):
    def inner(child, context=WHERE):
        return spell(child, brackets, context)

    match node:
        case str(index) | Coordinate(index):
            return index, ATOM
        case Literal(value):
            return repr(value), UNARY if value < 0 else ATOM
        case Affine():
            return _spell_affine(node), ATOM
        case Read(name, ()):
            return name, ATOM
        case Read(name, subscripts):
            return name + brackets[0] + ",".join(map(inner, subscripts)) + brackets[1], ATOM
        case Stored(read):
            return f"stored({inner(read)})", ATOM
        case Reduce(operation, indices, body):
            return f"{operation}({', '.join(indices)}, {inner(body)})", ATOM
        case Size(index):
            return f"size({index})", ATOM
        case Along(operation, index, body, count):
            return f"{operation}({', '.join(inner(part) for part in (index, count, body) if part)})", ATOM
        case Statement(target, body, update, order):
            header = ", ".join(f"reversed({index})" if backward else index for index, backward in order)
            return f"for {header}: " * bool(order) + f"{inner(target)} {update}= {inner(body)}", WHERE
        case Loop(condition, body):
            return "\n".join([f"while {inner(condition)}:", *map(inner, body)]).replace("\n", "\n    "), WHERE
        case Apply("where", (body, condition)):
            return f"{inner(body, CHOICE)} where {inner(condition, COMPARISON)}", WHERE
        case Apply("if", (yes, condition, no)):
            text = f"{inner(yes, COMPARISON)} if {inner(condition, COMPARISON)} else {inner(no, CHOICE)}"
            return text, CHOICE
        case Apply("neg" | "~" as operation, (argument,)):
            return operation.replace("neg", "-") + inner(argument, UNARY), UNARY
        case Apply("**", (base, exponent)):
            return f"{inner(base, ATOM)} ** {inner(exponent, UNARY)}", POWER
        case Apply(operation, (left, right)) if operation in PRECEDENCE:
            level = PRECEDENCE[operation]
            # Comparisons would chain, so they do not associate to the left as the others do.
            left_context = level + 1 if level == COMPARISON else level
            return f"{inner(left, left_context)} {operation} {inner(right, level + 1)}", level
        case Apply(function, arguments):
            return f"{function}({', '.join(inner(argument, CHOICE) for argument in arguments)})", ATOM
    raise TypeError(f"not a node: {node!r}")


def _spell_affine(affine):
    terms = [(c, read.name) for c, read in affine.numbers] + list(affine.terms)
    parts = [(c, index if abs(c) == 1 else f"{abs(c)}*{index}") for c, index in terms]
    if affine.offset or not parts:
        parts.append((affine.offset, str(abs(affine.offset))))
    parts.sort(key=lambda part: part[0] < 0)
    first = "-" * (parts[0][0] < 0) + parts[0][1]
    return first + "".join(f" {'-' if sign < 0 else '+'} {text}" for sign, text in parts[1:])
