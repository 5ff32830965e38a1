"""Families of recurrences: `for i: x[i] = ...`."""

from support import operands
from support.expressions import LINEAR
from support.scripts import EXACT, MIXED, ScriptTerms
from support.tree import Coordinate, Literal, Read, Reduce, Statement, Stored, apply

EXTENTS = [0, 1] + [2, 3, 4, 5, 6, 7] * 4 + [8, 9, 12, 17]


def square(script, extent, diagonal=False):
    """The name of a square matrix that is most often sparse. With `diagonal`, it may be divided by."""
    if not diagonal:
        return script.add(script.make_operand((extent, extent), script.chance(0.85)))
    rng, shape = script.rng, (extent, extent)
    data, mask = (
        operands.small_numbers(rng, shape, rng.choice(script.palette)),
        operands.sparse_pattern(rng, shape),
    )
    mask.flat[:: extent + 1] = True
    data[~mask] = 0
    return script.add(operands.with_entries(rng, rng.choice(operands.KINDS[2]), data, mask))


def _relation(script, inner, outer, backward):
    """Most often that `inner` is visited before `outer`."""
    earlier = ">" if backward else "<"
    relation = script.rng.choice([earlier] * 6 + ["!=", "!=", "<", ">", "<=", ">="])
    return apply(relation, Coordinate(inner), Coordinate(outer))


def _neighbours(script, terms, target, index, backward, matrix):
    """A reduction over the target's values at the coordinates that a row or column of `matrix` stores."""
    rng, other = script.rng, script.new_index(script.extents[index])
    own = Read(target.name, tuple(other if s == index else s for s in target.subscripts))
    weight = Read(matrix, (index, other) if script.chance(0.7) else (other, index))
    relation = _relation(script, other, index, backward) if script.chance(0.75) else None
    if script.chance(0.3):
        mask = apply("&", Stored(weight), relation) if relation else Stored(weight)
        body = apply("where", apply("+", own, rng.choice([weight, Literal(1)])), mask)
        operation = rng.choice(["max", "min"])
        return apply(f"{operation}imum", Reduce(operation, (other,), body), terms.read([index]))
    product = apply("*", *rng.sample([weight, own], 2))
    if relation is None and script.chance(0.5):
        return product
    return Reduce("sum", (other,), apply("where", product, relation) if relation else product)


def _previous(script, terms, target, index, backward):
    """A guarded read of the target a few steps away, or at a coordinate that an array gives."""
    indices = list(target.subscripts)
    if script.chance(0.3):
        place, guard = terms.partial_index(index, script.extents[index])
        own = Read(target.name, tuple(place if s == index else s for s in indices))
    else:
        shift = script.rng.choice([1, 1, 1, 1, 2, -1]) * (1 if backward else -1)
        own, guard = terms.shifted(target.name, indices, index, shift), terms.guard(index, shift)
    across = [other for other in indices if other != index]
    if across and script.chance(0.3):
        other, shift = script.rng.choice(across), script.rng.choice([-1, -1, 1])
        own, guard = (
            terms.shifted(own.name, own.subscripts, other, shift),
            apply("&", guard, terms.guard(other, shift)),
        )
    if script.chance(0.4):
        own = apply("*", own, terms.read(terms.some(indices)))
    return terms.guarded(own, guard, indices)


def _anything(script, terms, target, index):
    """Any reduction that reads the target at all of `index`, and perhaps in another column."""
    mixed = [s for s in target.subscripts if s == index or script.chance(0.3)]
    others = {s: script.new_index(script.extents[s]) for s in mixed}
    own = Read(target.name, tuple(others.get(s, s) for s in target.subscripts))
    body = apply(
        script.rng.choice(["*", "*", "+", "where"]), own, terms.expression([index, others[index]], 1)
    )
    return Reduce(script.rng.choice(["sum", "sum", "max", "min"]), tuple(others.values()), body)


def sweep_over(script, terms, target, ordered):
    """A recurrence for `target` over the indices `ordered`."""
    rng, indices = script.rng, list(target.subscripts)
    order = tuple((index, script.chance(0.3)) for index in ordered)
    body, divisor = terms.expression(indices, rng.choice([0, 0, 0, 1])), None
    for index, backward in rng.choices(order, k=rng.choice([1, 1, 2])):
        roll = rng.random()
        if roll < 0.55:
            divides = script.chance(0.4)
            matrix = square(script, script.extents[index], divides)
            divisor = Read(matrix, (index, index)) if divides else divisor
            part = _neighbours(script, terms, target, index, backward, matrix)
        elif roll < 0.85:
            part = _previous(script, terms, target, index, backward)
        else:
            part = _anything(script, terms, target, index)
        body = apply(rng.choice(["-", "-", "+", "+", "maximum", "minimum"]), body, part)
    if divisor:
        body = apply("/", body, divisor)
    elif script.chance(0.15):
        body = apply(rng.choice(["relu", "abs", "sign", "tanh"]), body)
    if script.chance(0.15):
        body = apply(rng.choice("+-"), body, target)
    has_old = target.name in script.operands or target.name in script.assigned
    update = rng.choice(["+", "-", "max"]) if has_old and script.chance(0.15) else ""
    return Statement(target, body, update, order)


def _start(script, indices):
    """Terms, and a target whose old value is passed, assigned or missing."""
    terms = ScriptTerms(
        script, script.rng.choice([LINEAR, LINEAR, EXACT, EXACT, MIXED | {"topk": 0, "softmax": 0}])
    )
    roll, shape = script.rng.random(), script.shape_of(indices)
    if roll < 0.5:
        return terms, Read(script.new_name(), tuple(indices))
    if roll < 0.8:
        return terms, Read(script.add(script.make_operand(shape, script.chance(0.15))), tuple(indices))
    return terms, script.assign(indices, terms.expression(indices, 1))


def _use(script, terms, target):
    if script.chance(0.25):
        indices = list(target.subscripts)
        script.assign(terms.some(indices), apply("*", target, terms.read(terms.some(indices))))


def solves(script):
    """One ordered index, with or without free columns, and sometimes a sweep back."""
    rng = script.rng
    index = script.new_index(rng.choice(EXTENTS))
    indices = [index] + [script.new_index() for _ in range(rng.choice([0, 0, 0, 1, 1, 1, 2]))]
    terms, target = _start(script, indices[:: rng.choice([1, 1, 1, -1])])
    script.statements.append(sweep_over(script, terms, target, [index]))
    if script.chance(0.25):
        script.assigned[target.name] = script.shape_of(target.subscripts)
        target = target if script.chance(0.5) else Read(script.new_name(), target.subscripts)
        script.statements.append(sweep_over(script, terms, target, [index]))
    _use(script, terms, target)


def tables(script):
    """Two ordered indices over a dense result, as in dynamic programming."""
    rng = script.rng
    ordered = [script.new_index(rng.randint(1, 5)) for _ in range(2)]
    terms, target = _start(script, ordered + [script.new_index(3) for _ in range(script.chance(0.15))])
    script.statements.append(sweep_over(script, terms, target, ordered[:: rng.choice([1, 1, -1])]))
    _use(script, terms, target)


def factors(script):
    """A result on an operand's pattern, as in an incomplete factorisation."""
    rng, extent = script.rng, script.rng.randint(1, 7)
    i, j, k = (script.new_index(extent) for _ in range(3))
    terms, divides = ScriptTerms(script, LINEAR), script.chance(0.5)
    entry, backward = Read(square(script, extent, divides), (i, j)), script.chance(0.2)
    roll = rng.random()
    name = (
        script.new_name() if roll < 0.7 else script.assign([i, j], entry).name if roll < 0.85 else entry.name
    )
    target, ordered = Read(name, (i, j)), rng.choice([[i, j]] * 5 + [[j, i], [j, i], [i], [i], [j]])
    pairs = rng.choice([[(i, k), (k, j)], [(i, k), (k, j)], [(i, k), (j, k)], [(k, i), (k, j)]])
    names = rng.choice([[name, name]] * 3 + [[name, entry.name], [entry.name, name]])
    product = apply("*", *map(Read, names, pairs))
    limits = [_relation(script, k, outer, backward) for outer in rng.choice([[i, j], [i, j], [i], [j], []])]
    if limits:
        product = apply("where", product, apply("&", *limits) if len(limits) > 1 else limits[0])
    body = apply(rng.choice("--+"), entry, Reduce("sum", (k,), product))
    below = apply(">" if backward else "<", Coordinate(j), Coordinate(i))
    if divides:
        pivot = Read(name, (j, j))
        pivot = pivot if script.chance(0.5) else apply("+", apply("abs", pivot), Literal(1))
        body = apply("/", body, apply("if", pivot, below, Literal(1)))
    mask = rng.choice([Stored(entry)] * 4 + [apply("&", Stored(entry), apply("~", below)), entry])
    body = apply("where", body, mask) if script.chance(0.85) else apply("*", entry, body)
    order = tuple((index, backward != script.chance(0.1)) for index in ordered)
    script.statements.append(Statement(target, body, order=order))
    _use(script, terms, target)


FAMILIES = [solves, factors, solves, tables, solves]
