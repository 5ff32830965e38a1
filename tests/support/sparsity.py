"""Says whether a statement's result is sparse, in the cases where the rule leaves no doubt."""

from support.elementwise import ZERO_PRESERVING
from support.tree import Along, Apply, Literal, Read, Reduce, Stored, is_apply, is_scatter, reads, walk


class _DoubtError(Exception):
    pass


def is_sparse(statement, kinds):
    """True, False, or None for either. `kinds` gives the same verdict for each tensor that is read."""
    target = statement.target
    if len(target.subscripts) < 2:
        return False
    if is_scatter(target):
        return None
    if len(set(target.subscripts)) < len(target.subscripts):
        return None if statement.update or len(target.subscripts) > 2 else True
    if any(isinstance(node, Along) and node.operation == "topk" for node in walk(statement)):
        whole = isinstance(statement.body, Along) and statement.body.operation == "topk"
        return True if whole and not statement.update else None
    inputs = reads(statement.body) + ([target] if statement.update else [])
    if all(kinds[read.name] is False for read in inputs):
        return None if any(_is_zero(node) for node in _leaves(statement.body)) else False
    if statement.update:
        return None
    try:
        return all(set(target.subscripts) <= _covered(term, kinds) for term in _terms(statement.body))
    except _DoubtError:
        return None


def _is_zero(node):
    return isinstance(node, Literal) and node.value == 0


def _leaves(node):
    children = node.arguments if isinstance(node, Apply) else [node.body] if isinstance(node, Reduce) else []
    return [leaf for child in children for leaf in _leaves(child)] or [node]


def _terms(node):
    return [term for side in node.arguments for term in _terms(side)] if is_apply(node, "+", "-") else [node]


def _covered(node, kinds):
    """The indices that subscript the sparse operands whose absence makes this node zero."""
    if not _is_zero(node) and all(kinds[read.name] is False for read in reads(node)):
        return set()
    match node:
        case Read(name, subscripts) | Stored(Read(name, subscripts)):
            if kinds[name] and all(isinstance(subscript, str) for subscript in subscripts):
                return set(subscripts)
        case Apply("*" | "where", (left, right)):
            return _covered(left, kinds) | _covered(right, kinds)
        case Apply("/", (left, right)) if all(kinds[read.name] is False for read in reads(right)):
            return _covered(left, kinds)
        case Apply("**", (base, Literal(exponent))) if exponent > 0:
            return _covered(base, kinds)
        case Apply(operation, (argument,)) if operation in ZERO_PRESERVING:
            return _covered(argument, kinds)
        case Apply("exp" | "cos" | "sigmoid", (Read(),)):
            return set()
        case Reduce("sum", _, body):
            return _covered(body, kinds)
    raise _DoubtError
