"""The adjoint of a scan is a scan that runs backwards.

    X[t+1,i] = A[i,j] * X[t,j]    ->    dX[t,j] = dX[t,j] + A[i,j] * dX[t+1,i], for t from the last down
                                        dA[i,j] = sum(t, dX[t+1,i] * X[t,j])

Only the states' adjoints need that order. What the operands get is summed afterwards, over all steps at once.
Both parts compute the step's temporaries anew, so that nothing but the dense states has to be kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparsec.frontend.gradients.tape import Tape
from sparsec.frontend.gradients.terms import Term, Terms, adjoint_of, propagate, total
from sparsec.frontend.scans import step_of
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Subscript
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.untyped import call


def through_scan(step: Sequence[Statement], active: set[str], terms: Terms, tape: Tape) -> None:
    """Afterwards the terms of each state are its whole adjoint, for the statements of its first slices."""
    forward = step[0].sequence
    assert forward is not None
    adjoints = {}
    for name in dict.fromkeys(s.target.tensor for s in step if s.is_slice and s.target.tensor in active):
        whole = tape.whole(name)
        start = total(whole, terms.pop(name, []), tape)
        adjoints[name] = tape.tensor(f"d{name}", tape.of_tensor[name])
        tape.assign(replace(whole, tensor=adjoints[name]), start, is_slice=True)
        terms[name] = [Term(whole, replace(whole, tensor=adjoints[name]), nodes.free_indices(whole))]
    # What later statements read of the step's temporaries enters at each step.
    temporaries = [s.target.tensor for s in step if not s.is_slice]
    later = {
        name: adjoint_of(tape.whole(name), terms.pop(name), tape) for name in temporaries if name in terms
    }

    tape.step = Variable(forward.name, is_sequential=True, is_reversed=True)
    tape.of_index[tape.step] = tape.of_index[forward]
    statements, seeds = _replayed(step, forward, tape.step, later, tape)
    changing = {statement.target.tensor for statement in statements if not statement.is_slice} | set(adjoints)
    for statement in reversed(statements):
        _back(statement, adjoints, changing & _with_copies(active, step, statements), seeds, tape)
        for name, adjoint in adjoints.items():
            for term in (term for term in seeds.pop(name, []) if _is_stepped(term)):
                _accumulate(term, adjoint, tape)

    tape.step, every = None, Variable(forward.name)
    tape.of_index[every] = tape.of_index[forward]
    statements, found = _replayed(step, forward, every, later, tape)
    for statement in reversed(statements):
        _back(statement, adjoints, _with_copies(active, step, statements), found, tape)
    for name, own in found.items():
        stepping = (
            term for term in own if name not in adjoints or every not in nodes.free_indices(term.read)
        )
        terms.setdefault(name, []).extend(stepping)


def _replayed(
    step: Sequence[Statement], old: Variable, new: Variable, later: Mapping[str, str], tape: Tape
) -> tuple[list[Statement], Terms]:
    """The step over the variable `new`, with temporaries of its own, which this adds to the tape."""
    copies: dict[str, str] = {}
    statements, seeds = [], Terms()
    for statement in step:
        name, renaming = statement.target.tensor, nodes.renaming([old], [new])
        value = nodes.substitute(statement.value, renaming)
        value = nodes.map_accesses(value, lambda a: replace(a, tensor=copies.get(a.tensor, a.tensor)))
        target = nodes.substitute_access(statement.target, renaming)
        if not statement.is_slice:
            copies[name] = tape.tensor(name, tape.of_tensor[name])
            target = replace(target, tensor=copies[name])
            tape.assign(target, value, is_derived=False)
        if name in later:
            seeds[target.tensor] = [
                Term(target, replace(target, tensor=later[name]), nodes.free_indices(target))
            ]
        statements.append(replace(statement, target=target, value=value))
    return statements, seeds


def _with_copies(active: set[str], step: Sequence[Statement], copies: Sequence[Statement]) -> set[str]:
    return active | {
        new.target.tensor for old, new in zip(step, copies, strict=True) if old.target.tensor in active
    }


def _back(
    statement: Statement, adjoints: Mapping[str, str], active: set[str], terms: Terms, tape: Tape
) -> None:
    target, name = statement.target, statement.target.tensor
    if name in adjoints:
        propagate(statement, adjoints[name], active, terms, tape)
    elif name in terms and name in active:
        propagate(statement, adjoint_of(tape.whole(name, target), terms.pop(name), tape), active, terms, tape)


def _is_stepped(term: Term) -> bool:
    return any(map(nodes.is_stepped, term.read.subscripts))


def _accumulate(term: Term, adjoint: str, tape: Tape) -> None:
    """Add `term` to the slice of the state's `adjoint` that it belongs to."""
    assert tape.step is not None
    read, now = term.read, Affine.of(tape.step)
    (dimension,) = (
        d for d, subscript in enumerate(read.subscripts) if step_of(subscript) and nodes.is_stepped(subscript)
    )

    def at(access: Access, subscript: Subscript) -> Access:
        return replace(
            access,
            subscripts=(*access.subscripts[:dimension], subscript, *access.subscripts[dimension + 1 :]),
        )

    whole = at(tape.whole(read.tensor), now)
    value = total(whole, [replace(term, read=at(read, now))], tape)
    target = replace(at(whole, read.subscripts[dimension]), tensor=adjoint)
    tape.assign(target, call("+", target, tape.store(f"{adjoint}_step", value, ())), is_slice=True)
