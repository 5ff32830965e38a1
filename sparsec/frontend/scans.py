"""Finds recurrences: tensors written slice by slice, each step reading earlier slices."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.errors import NotationError, pointing
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Statement


def step_of(subscript: nodes.Subscript) -> tuple[Variable, int] | None:
    """The variable and offset of a subscript such as `t + 1`."""
    if isinstance(subscript, Affine) and (variable := (subscript - subscript.constant).plain):
        return variable, subscript.constant
    return None


_Advance = tuple[int, Variable, int]  # a state's dimension, and the variable and offset that subscript it


def _constant(subscript: nodes.Subscript) -> int | None:
    return subscript.value if isinstance(subscript, Affine) else None


def _fail(access: Access, message: str) -> NotationError:
    return NotationError(pointing(message, access.span))


def _advance(statement: Statement, earlier: Sequence[Statement]) -> _Advance | None:
    """The dimension, variable and offset by which `statement` advances a state, if it does."""
    target = statement.target
    starts = [s.target for s in earlier if s.target.tensor == target.tensor and s.combiner is None]
    for dimension, subscript in enumerate(target.subscripts):
        step = step_of(subscript)
        begun = starts and all(_constant(start.subscripts[dimension]) is not None for start in starts)
        if step and step[1] > 0 and begun and statement.combiner is None:
            return dimension, *step
    return None


def mark_scans(statements: Sequence[Statement]) -> list[Statement]:
    """Mark the slices of states and the statements of each step, and bring each step together."""
    result = list(statements)
    while True:
        advances = {n: a for n, s in enumerate(result) if not s.is_slice and (a := _advance(s, result[:n]))}
        if not advances:
            return result
        name = next(iter(advances.values()))[1].name
        own = {number: advance for number, advance in advances.items() if advance[1].name == name}
        result = _mark(result, _one_recurrence(result, own))


def _one_recurrence(statements: list[Statement], advances: dict[int, _Advance]) -> dict[int, _Advance]:
    """Cut `advances` short where a state is started from a finished one: that is a later scan."""
    first = min(advances)
    state = statements[first].target.tensor
    for number in range(first + 1, max(advances)):
        reads = [a for a in nodes.accesses(statements[number].value) if a.tensor == state]
        if any((_constant(a.subscripts[advances[first][0]]) or 0) < 0 for a in reads):
            return {n: advance for n, advance in advances.items() if n < number}
    return advances


def _mark(statements: list[Statement], advances: dict[int, _Advance]) -> list[Statement]:
    variable, last = Variable(advances[min(advances)][1].name, is_sequential=True), max(advances)
    states = {statements[n].target.tensor: (a[0], a[2]) for n, a in advances.items()}
    before: list[Statement] = []
    step: list[Statement] = []
    stepped: set[str] = set()  # temporaries of the step that were written without the variable
    for number, statement in enumerate(statements[: last + 1]):
        statement = replace(statement, is_slice=statement.is_slice or statement.target.tensor in states)
        changing = {s.target.tensor for s in step}
        reads = nodes.accesses(statement.value)
        steps = nodes.variables_of(*(a.subscripts[states[a.tensor][0]] for a in reads if a.tensor in states))
        if (
            number not in advances
            and not steps
            and not any(a.tensor in changing - set(states) for a in reads)
        ):
            before.append(statement)
            continue
        if number not in advances and statement.is_slice:
            raise _fail(statement.target, "a first slice cannot read slices that the scan has yet to compute")
        step.append(_into_step(statement, variable, stepped))
    _check_step(before, step, states, variable)
    for statement in statements[last + 1 :]:
        for access in nodes.accesses(statement.value):
            if access.tensor in stepped:
                raise _fail(access, f"{access.tensor} changes in each step; subscript it by {variable.name}")
    return before + step + statements[last + 1 :]


def _into_step(statement: Statement, variable: Variable, stepped: set[str]) -> Statement:
    own = [v for v in nodes.free_indices(statement.target, statement.value) if v.name == variable.name]
    renamed = nodes.renaming(own, [variable] * len(own))
    target = nodes.substitute_access(statement.target, renamed)
    if statement.combiner or statement.is_recurrence or not (statement.is_slice or target.is_plain):
        raise _fail(target, "a scan's step cannot hold a scatter, a recurrence or an update such as +=")
    if variable not in nodes.free_indices(target):
        stepped.add(target.tensor)

    def per_step(access: Access) -> Access:
        extra = (Affine.of(variable),) * (access.tensor in stepped)
        return replace(access, subscripts=extra + access.subscripts)

    value = nodes.map_accesses(nodes.substitute(statement.value, renamed), per_step)
    return replace(statement, target=per_step(target), value=value)


def _check_step(
    before: list[Statement], step: list[Statement], states: dict[str, tuple[int, int]], variable: Variable
) -> None:
    written: dict[str, int] = {}  # tensor -> the dimension that the variable subscripts
    for statement in before + step:
        target = statement.target
        if target.tensor in states and len(set(target.plain) - {None}) < len(target.plain) - 1:
            raise _fail(
                target, f"apart from the slice, {target.tensor} must be written with distinct indices"
            )
    for name, (dimension, offset) in states.items():
        starts = [s.target for s in before if s.target.tensor == name]
        if sorted(_constant(start.subscripts[dimension]) or 0 for start in starts) != list(range(offset)):
            raise _fail(starts[-1], f"each of the slices 0 to {offset - 1} of {name} must be assigned once")
    for number, statement in enumerate(before):
        for access in nodes.accesses(statement.value):
            if access.tensor in states:
                dimension = states[access.tensor][0]
                done = [
                    s.target.subscripts[dimension]
                    for s in before[:number]
                    if s.target.tensor == access.tensor
                ]
                if access.subscripts[dimension] not in done:
                    raise _fail(access, f"{show(access)} is read before it is computed")
    for statement in step:
        for access in nodes.accesses(statement.value):
            if access.tensor in states:
                _check_read(access, *states[access.tensor], variable, access.tensor in written)
            elif access.tensor in written and access.plain[written[access.tensor]] != variable:
                raise _fail(access, f"inside a step, {access.tensor} can be read only at {variable.name}")
        target = statement.target
        stepped = (d for d, s in enumerate(target.subscripts) if variable in nodes.variables_of(s))
        written[target.tensor] = next(stepped)


def _check_read(access: Access, dimension: int, offset: int, variable: Variable, advanced: bool) -> None:
    step, constant = step_of(access.subscripts[dimension]), _constant(access.subscripts[dimension])
    if step is not None and step[0] == variable and 0 <= step[1] < offset + advanced:
        return
    if constant is None or not 0 <= constant < offset:
        raise _fail(access, f"{show(access)} is not computed yet: a step reads only earlier slices")
