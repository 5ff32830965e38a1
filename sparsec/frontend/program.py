"""Text to a `Program`: names resolved, scans found, sums placed, and one tensor for each value."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sparsec import limits
from sparsec.errors import NotationError, pointing
from sparsec.frontend.parser import Syntax, parse
from sparsec.frontend.resolve import Resolver, Vocabulary
from sparsec.frontend.scans import mark_scans
from sparsec.frontend.sums import make_explicit
from sparsec.ir import algebra
from sparsec.ir.affine import numbered
from sparsec.ir.definitions import Definition
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Program, Statement


def read_program(text: str, passed: Collection[str], definitions: Collection[Definition]) -> Program:
    """`passed` names the operands, since `exp(i)` is a tensor if one of that name is passed."""
    syntax = parse(text)
    vocabulary = Vocabulary.of([*passed, *(s.parts[0].text for s in syntax)], definitions)
    statements = [_statement(statement, vocabulary) for statement in syntax]
    _check_orders(statements)
    return _single_assignment([_desugar(statement) for statement in mark_scans(statements)])


def _statement(syntax: Syntax, vocabulary: Vocabulary) -> Statement:
    resolver = Resolver(syntax, vocabulary)
    target = resolver.target(syntax.parts[0])
    value = resolver.expression(syntax.parts[1])
    if syntax.text == "-=":
        return Statement(target, Apply(algebra.NEGATIVE, (value,), span=syntax.span), algebra.SUM)
    return Statement(target, value, algebra.UPDATES.get(syntax.text))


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


def _desugar(statement: Statement) -> Statement:
    """Place the sums, and spell out `y[i] += e` unless it scatters."""
    target, combiner = statement.target, statement.combiner
    statement = replace(statement, value=make_explicit(statement.value, nodes.free_indices(target)))
    if not target.is_plain and not statement.is_slice:
        previous = target.tensor if combiner else None
        return replace(statement, combiner=combiner or algebra.SUM, previous=previous)
    if combiner is None:
        return statement
    return replace(statement, value=Apply(combiner.operator, (target, statement.value)), combiner=None)


def _single_assignment(statements: Sequence[Statement]) -> Program:
    """A name's last value keeps the name; earlier ones, an operand's included, become `name_old`."""
    taken = {access.tensor for s in statements for access in nodes.accesses(s.target, s.value)}
    remaining = dict.fromkeys(taken, 0)  # values that each name has yet to take
    slices = [statement.target.tensor if statement.is_slice else None for statement in statements]
    opens = [name is None or name not in slices[:number] for number, name in enumerate(slices)]
    for statement, is_new in zip(statements, opens, strict=True):
        remaining[statement.target.tensor] += is_new
    program = Program((), {}, {}, {}, {})

    def declare(access: Access) -> str:
        tensor = numbered(f"{access.tensor}_old", taken) if remaining[access.tensor] else access.tensor
        taken.add(tensor)
        program.names[tensor], program.orders[tensor] = access.tensor, len(access.subscripts)
        return tensor

    def read(access: Access) -> Access:
        if access.tensor not in program.assigned and access.tensor not in program.inputs:
            program.inputs[access.tensor] = declare(access)
        return replace(access, tensor=program.assigned.get(access.tensor) or program.inputs[access.tensor])

    result: list[Statement] = []
    for statement, is_new in zip(statements, opens, strict=True):
        name = statement.target.tensor
        previous = read(statement.target).tensor if statement.previous else None
        value = nodes.map_accesses(statement.value, read)
        target = nodes.map_children(statement.target, lambda index: nodes.map_accesses(index, read))
        assert isinstance(target, Access)
        is_scattered = any(s.combiner and program.names[s.target.tensor] == name for s in result)
        if statement.combiner and not previous and is_scattered:
            message = f"this would discard what {name} holds; write += to add to it, or use a new name"
            raise NotationError(pointing(message, target.span))
        if is_new:
            remaining[name] -= 1
            program.assigned[name] = declare(target)
        target = replace(target, tensor=program.assigned[name])
        result.append(replace(statement, target=target, value=value, previous=previous))
    # Operands are listed as the text names them, however placing the sums has regrouped them.
    every = (a for statement in statements for a in nodes.accesses(statement.target, statement.value))
    written = [access.tensor for access in sorted(every, key=lambda a: a.span.start if a.span else 0)]
    inputs = {name: program.inputs[name] for name in written if name in program.inputs}
    return replace(program, statements=tuple(result), inputs=inputs)
