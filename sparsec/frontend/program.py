"""Text to a `Program`: names resolved, scans found, sums placed, and one tensor for each value."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sparsec import limits
from sparsec.errors import NotationError, pointing
from sparsec.frontend.assignment import Item, Loop, flattened, single_assignment
from sparsec.frontend.derived import Fresh, spell_out
from sparsec.frontend.guards import mark_guarded
from sparsec.frontend.parser import Syntax, parse
from sparsec.frontend.resolve import Resolver, Vocabulary, walk
from sparsec.frontend.scans import mark_scans
from sparsec.frontend.sums import make_explicit, unexpected_sum
from sparsec.frontend.updates import desugar
from sparsec.ir.affine import numbered
from sparsec.ir.definitions import Definition
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.program import Program, Statement
from sparsec.ir.notation.untyped import cast


def read_program(text: str, passed: Collection[str], definitions: Collection[Definition]) -> Program:
    """`passed` names the operands, since `exp(i)` is a tensor if one of that name is passed."""
    syntax = parse(text)
    every = [node for statement in syntax for node in walk(statement)]
    assigned = {node.parts[0].text for node in every if node.kind == "statement"}
    vocabulary = Vocabulary.of([*passed, *assigned], definitions)
    if any(node.kind == "loop" for node in every):  # without one, such a name has always been an index
        targets = (node.parts[0] for node in every if node.kind == "statement")
        vocabulary = replace(vocabulary, counters=frozenset(t.text for t in targets if not t.parts))
    vocabulary = vocabulary.with_numbers(list(_scopes(syntax)), set(passed) - assigned)
    taken = {node.text for node in every}

    def fresh(wish: str) -> str:
        taken.add(name := numbered(wish, taken))
        return name

    items = list(_resolved(syntax, vocabulary, fresh))
    _check_orders(flattened(items))
    last = [node for node in every if node.kind == "statement"][-1].parts[0].text
    program = single_assignment(_simplified(items, fresh), passed, last)
    return replace(
        program, warnings=(*program.warnings, *filter(None, map(unexpected_sum, flattened(items))))
    )


def _scopes(syntax: Iterable[Syntax]) -> Iterator[Syntax]:
    """The statements and the conditions, each of which has indices of its own."""
    for node in syntax:
        yield from _scopes(node.parts) if node.kind == "loop" else [node]


def _resolved(syntax: Iterable[Syntax], vocabulary: Vocabulary, fresh: Fresh) -> Iterator[Item]:
    """A loop's condition is computed in front of it and at the end of its body, whose loops it can share."""

    def condition(name: str, test: Syntax) -> Statement:
        resolver = Resolver(test, vocabulary)
        value = make_explicit(resolver.sized(resolver.expression(test)), ())
        return Statement(Access(name, (), span=test.span), cast(value, BOOL))

    for node in syntax:
        if node.kind == "loop":
            (test, *body), name = node.parts, fresh("condition")
            yield condition(name, test)
            yield Loop(name, (*_resolved(body, vocabulary, fresh), condition(name, test)), node.span)
        else:
            yield Resolver(node, vocabulary).statement(node)


def _check_orders(statements: Sequence[Statement]) -> None:
    every = [access for s in statements for access in nodes.accesses(s.target, s.value)]
    if len(every) > limits.ACCESSES:
        raise NotationError(f"a program may have at most {limits.ACCESSES} tensor accesses")
    orders: dict[str, int] = {}
    for access in every:
        order = orders.setdefault(access.tensor, len(access.subscripts))
        if order != len(access.subscripts):
            message = f"{access.tensor} has {len(access.subscripts)} subscripts here and {order} before"
            raise NotationError(pointing(message, access.span))


def _simplified(items: Iterable[Item], fresh: Fresh) -> tuple[Item, ...]:
    result: list[Item] = []
    for is_loop, run in groupby(items, lambda item: isinstance(item, Loop)):
        if is_loop:
            result += (
                replace(loop, body=_simplified(loop.body, fresh)) for loop in run if isinstance(loop, Loop)
            )
        else:
            result += _in_basic_forms(flattened(run), fresh)
    return tuple(result)


def _in_basic_forms(statements: Sequence[Statement], fresh: Fresh) -> Iterator[Statement]:
    statements = mark_scans(statements)
    states = {statement.target.tensor for statement in statements if statement.is_slice}
    for statement in statements:
        statement = mark_guarded(statement, states)
        value = make_explicit(statement.value, nodes.free_indices(statement.target))
        *helpers, statement = spell_out(replace(statement, value=value), fresh)
        yield from (*helpers, *desugar(statement, fresh))
