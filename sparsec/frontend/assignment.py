"""Gives each value that a name takes a tensor of its own.

A name's last value keeps the name. Earlier ones, an operand's included, become `x_old`. What a loop carries
is `x_loop` at the start of a pass and `x_next` at its end:

    while x[0] > 1:              x_loop[i] = x_old[i]
        x[i] = x[i] / 2    ->    while x_loop[0] > 1:
                                     x_next[i] = x_loop[i] / 2
                                 x[i] = x_loop[i]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from sparsec.errors import NotationError, Span, pointing
from sparsec.frontend.updates import whole_of
from sparsec.frozen import frozen
from sparsec.ir.affine import numbered
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.program import Program, Statement, WhileLoop


@frozen(slots=True)
class Loop:
    condition: str  # the name of a scalar
    body: tuple[Item, ...]
    span: Span
    carried: tuple[Access, ...] = ()  # for each name that outlives a pass, its last target in the body


Item = Statement | Loop


def flattened(items: Iterable[Item]) -> list[Statement]:
    each = (flattened(item.body) if isinstance(item, Loop) else [item] for item in items)
    return list(chain.from_iterable(each))


def single_assignment(items: Sequence[Item], passed: Collection[str], result: str) -> Program:
    """`result` is the name that the program returns by default."""
    written, items = flattened(items), _with_carried(items, set(passed), set())
    renamer = _Renamer(items, passed)
    renamer.add(items)
    program = renamer.program

    # Operands are listed as the text names them, however placing the sums has regrouped them.
    every = (access for statement in written for access in nodes.accesses(statement.target, statement.value))
    names = [access.tensor for access in sorted(every, key=lambda a: a.span.start if a.span else 0)]
    inputs = {name: program.inputs[name] for name in (*names, *program.inputs) if name in program.inputs}
    return replace(
        program,
        statements=tuple(renamer.statements),
        result=result,
        inputs=inputs,
        loops=tuple(renamer.loops),
        warnings=tuple(renamer.warnings()),
    )


def _live(items: Sequence[Item], after: set[str]) -> set[str]:
    """The names whose values in front of `items` may be read, if those `after` them may be."""
    for item in reversed(items):
        if isinstance(item, Loop):
            after = after | {item.condition} | _live(item.body, set())
        else:  # a recurrence can do without an old value
            name = item.target.tensor
            after = (after - {name}) | (item.sources - {name} if item.is_recurrence else item.sources)
    return after


def _with_carried(items: Sequence[Item], known: set[str], after: set[str]) -> tuple[Item, ...]:
    """The names `known` in front of `items` have a value. Any of those may be asked for as an output."""
    result: list[Item] = []
    for number, item in enumerate(items):
        if isinstance(item, Loop):
            live = _live(items[number:], after)
            targets = {s.target.tensor: s.target for s in reversed(flattened(item.body))}
            carried = tuple(target for name, target in reversed(targets.items()) if name in live | known)
            item = replace(item, body=_with_carried(item.body, known | live, live), carried=carried)
            known = known | {target.tensor for target in carried}
        else:
            known = known | {item.target.tensor}
        result.append(item)
    return tuple(result)


def _definitions(items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    """Each item, and whether it gives a name a new value. Of the slices of a scan, only the first does."""
    begun: set[str] = set()
    for item in items:
        state = item.target.tensor if isinstance(item, Statement) and item.is_slice else None
        yield item, state not in begun
        begun.update(filter(None, [state]))


def _assigned_names(items: Iterable[Item]) -> Iterator[str]:
    for item in (item for item, is_new in _definitions(items) if is_new):
        if isinstance(item, Loop):
            yield from (*_assigned_names(item.body), *(t.tensor for t in item.carried))
        else:
            yield item.target.tensor


class _Renamer:
    def __init__(self, items: Sequence[Item], passed: Collection[str]) -> None:
        self.passed, self.program = passed, Program((), {}, {}, {}, {})
        self.taken = {a.tensor for s in flattened(items) for a in nodes.accesses(s.target, s.value)}
        self.targets = {statement.target.tensor: statement.target for statement in flattened(items)}
        self.remaining = Counter(_assigned_names(items))  # values that each name has yet to take
        self.statements: list[Statement] = []
        self.loops: list[WhileLoop] = []

    def add(self, items: Iterable[Item], suffix: str = "old") -> None:
        for item, is_new in _definitions(items):
            if isinstance(item, Loop):
                self._loop(item, suffix)
            else:
                self._statement(item, is_new, suffix)

    def _declare(self, access: Access, suffix: str) -> str:
        name = access.tensor
        tensor = numbered(f"{name}_{suffix}", self.taken) if self.remaining[name] else name
        self.taken.add(tensor)
        self.program.names[tensor], self.program.orders[tensor] = name, len(access.subscripts)
        return tensor

    def _assign(self, target: Access, suffix: str) -> Access:
        self.remaining[target.tensor] -= 1
        self.program.assigned[target.tensor] = self._declare(target, suffix)
        return self._read(target)

    def _read(self, access: Access) -> Access:
        assigned, inputs = self.program.assigned, self.program.inputs
        for shift in (name for s in access.subscripts for name in nodes.symbols_of(s)):
            self._read(Access(shift, ()))
        if access.tensor not in assigned and access.tensor not in inputs:
            inputs[access.tensor] = self._declare(access, "old")
        return replace(access, tensor=assigned.get(access.tensor) or inputs[access.tensor])

    def _statement(self, statement: Statement, is_new: bool, suffix: str) -> None:
        target, name = statement.target, statement.target.tensor
        has_old = statement.is_recurrence and (name in self.passed or name in self.program.assigned)
        previous = self._read(target).tensor if statement.previous or has_old else None
        if statement.is_recurrence:  # its value reads the new tensor
            self._assign(target, suffix)

        def read(access: Access) -> Access:
            """A recurrence's own point is not earlier than itself, so it has the old value and pattern."""
            is_old = has_old and (access.tensor, access.subscripts) == (name, target.subscripts)
            return replace(access, tensor=str(previous)) if is_old else self._read(access)

        value = nodes.map_accesses(statement.value, read)
        subscripted = nodes.map_children(target, lambda index: nodes.map_accesses(index, self._read))
        assert isinstance(subscripted, Access)
        like = statement.like and (previous or self._read(self.targets[statement.like]).tensor)
        is_scattered = any(
            s.combiner and self.program.names[s.target.tensor] == name for s in self.statements
        )
        if statement.combiner and not previous and is_scattered:
            message = (
                f"this would discard what {name} holds; write += to add to it, := to replace these points, "
                "or use a new name"
            )
            raise NotationError(pointing(message, target.span))
        if is_new and not statement.is_recurrence:
            self._assign(target, suffix)
        target = self._read(subscripted)
        self.statements.append(replace(statement, target=target, value=value, previous=previous, like=like))

    def _loop(self, loop: Loop, suffix: str) -> None:
        current: dict[str, str] = {}
        for target in loop.carried:
            whole = whole_of(target)
            start, current[target.tensor] = self._read(whole), self._declare(whole, "loop")
            self.program.assigned[target.tensor] = current[target.tensor]
            self.statements.append(Statement(replace(whole, tensor=current[target.tensor]), start))
        first, place = len(self.statements), len(self.loops)
        self.add(loop.body, "next")
        carried = tuple((tensor, self.program.assigned[name]) for name, tensor in current.items())
        tensors = tuple(dict.fromkeys(statement.target.tensor for statement in self.statements[first:]))
        for whole in map(whole_of, loop.carried):
            value = replace(whole, tensor=current[whole.tensor])
            self.statements.append(Statement(self._assign(whole, suffix), value))
        exits = tuple(self.program.assigned[name] for name in current)
        self.loops.insert(place, WhileLoop(current[loop.condition], carried, tensors, exits, loop.span))

    def warnings(self) -> Iterator[str]:
        """Of the assignments that a later one throws away."""
        names, read = self.program.names, {name for s in self.statements for name in s.sources}
        read |= {following for loop in self.loops for _, following in loop.carried}
        read |= {name for loop in self.loops for name in (*dict(loop.carried), *loop.exits)}
        latest: dict[str, Statement] = {}
        for statement in self.statements:
            tensor = statement.target.tensor
            earlier, latest[names[tensor]] = latest.get(names[tensor]), statement
            if earlier and earlier.target.tensor not in (*read, tensor):
                message = (
                    f"nothing reads this value of {names[tensor]}, since a later = assigns all of it anew; "
                    "to replace only some of its points, write := there"
                )
                yield pointing(message, earlier.target.span)
