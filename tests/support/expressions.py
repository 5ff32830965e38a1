"""Generates whole programs from a seed. The seed's remainder picks the family."""

import random

import numpy as np

from support.drafts import Draft, first_valid, random_palette
from support.terms import Terms
from support.tree import Affine, Literal, Read, Reduce, Statement, apply
from support.values import UnspecifiedError

LINEAR = {"read": 3, "product": 5, "addition": 3, "scaled": 1.5, "negation": 0.5}
POINTWISE = {
    "product": 3, "addition": 3, "scaled": 1.5, "quotient": 1.5, "power": 1.5, "function": 3,
    "transcendental": 5, "cast": 1.5, "extremum": 1.5, "comparison": 1.5, "logic": 1.2, "masked": 2.5,
    "choice": 1.5, "coordinate": 1, "pattern": 0.5,
}  # fmt: skip
EVERYTHING = POINTWISE | {"product": 7, "addition": 5, "reduction": 3}
ABSENCE = {
    "product": 7,
    "quotient": 2,
    "masked": 3,
    "addition": 2,
    "function": 1,
    "reduction": 2,
    "power": 0.5,
}


def _indices(draft, orders):
    return [draft.new_index() for _ in range(draft.rng.choice(orders))]


def _assign(draft, indices, body):
    """Write a new tensor, with its dimensions sometimes in another order than the operands'."""
    subscripts = draft.rng.sample(indices, len(indices)) if draft.chance(0.2) else indices
    draft.statements.append(Statement(Read(draft.new_name(), tuple(subscripts)), body))
    return draft.statements[-1].target


def contractions(draft):
    indices = _indices(draft, [0, 1, 1, 2, 2, 2, 2, 3])
    weights = LINEAR if draft.chance(0.7) else LINEAR | {"quotient": 1, "masked": 2, "function": 1}
    _assign(draft, indices, Terms(draft, weights).contraction(indices, draft.rng.randint(0, 2)))


def pointwise(draft):
    indices = _indices(draft, [1, 2, 2, 2, 2, 3])
    body = Terms(draft, POINTWISE).expression(indices, draft.rng.randint(1, 3))
    if len(indices) < 3 and draft.chance(0.04):
        indices = [*indices, draft.new_index()]
    _assign(draft, indices, body)


def reductions(draft):
    indices = _indices(draft, [0, 1, 1, 1, 2, 2])
    terms = Terms(draft, EVERYTHING)
    body = terms.reduction(indices, draft.rng.randint(0, 2))
    if draft.chance(0.35):
        other = draft.rng.choice([terms.reduction, terms.expression])(terms.some(indices), 1)
        body = apply(draft.rng.choice(["+", "*", "-", "maximum"]), body, other)
    _assign(draft, indices, body)


def subscripts(draft):
    indices = _indices(draft, [0, 1, 1, 1, 2, 2])
    terms = Terms(draft, LINEAR if draft.chance(0.6) else EVERYTHING, subscripts=0.45)
    _assign(draft, indices, terms.contraction(indices, draft.rng.randint(0, 1)))


def writes(draft):
    """Updates, scatters, diagonal writes, and a name on both sides."""
    rng = draft.rng
    indices = _indices(draft, [1, 1, 2, 2, 3])
    terms = Terms(draft, LINEAR if draft.chance(0.6) else EVERYTHING, subscripts=rng.choice([0, 0.25]))
    form = rng.choice(["plain", "plain", "indirect", "indirect", "indirect", "affine", "affine", "diagonal"])
    update = rng.choice(["", "", "", "+", "+", "*", "max", "min"])
    make = terms.contraction if update in ("", "+") else terms.expression
    body = make(indices, rng.randint(0, 1))
    dimensions = [(index, draft.extents[index]) for index in indices]
    if form == "diagonal":
        dimensions.insert(rng.randint(0, len(indices)), rng.choice(dimensions))
    elif form != "plain":
        merged = rng.randint(1, min(2, len(indices)))
        dimensions[:merged] = [getattr(terms, form)(indices[:merged])]
        if len(dimensions) > 1 and draft.chance(0.25):
            dimensions[-1] = getattr(terms, form)(indices[-1:])
        rng.shuffle(dimensions)
    shape = tuple(extent for _, extent in dimensions)
    reads_itself = update or form == "plain"
    name = draft.tensor_of_shape(shape) if reads_itself else draft.new_name()
    target = Read(name, tuple(subscript for subscript, _ in dimensions))
    if form == "plain" and not update:
        other = draft.new_index(shape[-1])
        old = Read(name, (*indices[:-1], other))
        body = apply("+", apply("*", terms.read([indices[-1], other]), old), body)
    elif not update and form != "diagonal":
        draft.shapes[name] = shape
    draft.statements.append(Statement(target, body, update))


def absence(draft):
    """NaN and inf in dense operands, beside entries that are not stored."""
    indices = _indices(draft, [1, 1, 2, 2])
    terms = Terms(draft, ABSENCE)
    make = terms.contraction if draft.chance(0.5) else terms.expression
    _assign(draft, indices, make(indices, draft.rng.randint(1, 2)))


def _consumer(draft, terms, source):
    """An expression that reads an earlier result, and the indices that it keeps."""
    rng = draft.rng
    indices = list(source.subscripts)
    if draft.chance(0.2):
        source = apply(rng.choice(["relu", "abs", "neg", "tanh"]), source)
    fresh = _indices(draft, [0, 0, 1]) if len(indices) < 3 else []
    dropped = rng.sample(indices, rng.choice([0, 1, 1]) if indices else 0)
    shared = terms.some(indices)
    other = terms.expression([i for i in indices if i in shared + dropped] + fresh, rng.randint(0, 1))
    operation = rng.choice(["*", "*", "*", "*", "+", "-", "maximum", "where"])
    body = apply(operation, *[source, other][:: rng.choice([1, -1])])
    if dropped and draft.chance(0.4):
        body = Reduce(rng.choice(["sum", "max", "min"]), tuple(dropped), body)
    return [index for index in indices if index not in dropped] + fresh, body


def programs(draft):
    rng = draft.rng
    terms = Terms(draft, LINEAR if draft.chance(0.5) else EVERYTHING)
    indices = _indices(draft, [1, 2, 2, 2])
    written = [_assign(draft, indices, rng.choice([terms.contraction, terms.expression])(indices, 1))]
    for _ in range(rng.choice([1, 1, 2, 3])):
        source = written[-1] if draft.chance(0.75) else rng.choice(written)
        indices, body = _consumer(draft, terms, source)
        fitting = [target for target in written if set(target.subscripts) <= set(indices)]
        if fitting and draft.chance(0.3):
            body = apply(rng.choice("+*"), body, rng.choice(fitting))
        if set(indices) == set(source.subscripts) and draft.chance(0.3):
            draft.statements.append(Statement(source, body, rng.choice(["", "+"])))
        else:
            written.append(_assign(draft, indices, body))
    if draft.chance(0.3):
        return [target.name for target in rng.sample(written, rng.randint(1, len(written)))]
    return None


def _scan_step(draft, terms, previous, i, j, rest):
    """The next slice from `previous`, a function from an index to a read of the current slice."""
    rng = draft.rng
    matrix = Read(
        draft.add(draft.make_operand((draft.extents[i],) * 2)), rng.choice([(i, j), (i, j), (j, i)])
    )
    product = apply("*", matrix, previous(j))
    roll = rng.random()
    if roll < 0.25:
        relaxed = apply("where", apply("+", matrix, previous(j)), matrix)
        operation = rng.choice(["min", "max"])
        return apply(f"{operation}imum", previous(i), Reduce(operation, (j,), relaxed))
    if roll < 0.4:
        return apply(rng.choice(["relu", "abs", "sign", "tanh"]), Reduce("sum", (j,), product))
    if roll < 0.55:
        return apply("+", product, terms.read([draft.scan, i]))
    if roll < 0.75:
        other = rng.choice([previous(i), terms.read([i, *rest])])
        return apply(rng.choice("+-"), apply("*", Literal(2), product), other)
    return product


def scans(draft):
    rng = draft.rng
    draft.palette = draft.palette[:1]
    terms = Terms(draft, LINEAR)
    t = draft.scan = draft.new_index(rng.randint(1, 4))
    i = draft.new_index()
    j, rest = draft.new_index(draft.extents[i]), _indices(draft, [0, 0, 1])
    shape = tuple(draft.extents[index] for index in (i, *rest))

    def slice_of(name, step):
        return lambda index: Read(name, (step, index, *rest))

    states = [draft.new_name() for _ in range(rng.choice([1, 1, 2]))]
    for state in states:
        start = Read(draft.add(draft.make_operand(shape, sparse=False)), (i, *rest))
        draft.statements.append(Statement(slice_of(state, Affine())(i), start))
    for state, source in zip(states, reversed(states), strict=True):
        body = _scan_step(draft, terms, slice_of(source, t), i, j, rest)
        if draft.chance(0.3):
            temporary = slice_of(draft.new_name(), t)(i)
            draft.statements.append(Statement(temporary, body))
            body = apply(rng.choice(["+", "-", "maximum"]), temporary, slice_of(state, t)(i))
        draft.statements.append(Statement(slice_of(state, Affine(((1, t),), 1))(i), body))
    if draft.chance(0.6):
        last = slice_of(rng.choice(states), Affine((), rng.choice([-1, -1, -1, -2, 0, 1])))(i)
        _assign(draft, [i, *rest], last if draft.chance(0.6) else apply("*", last, terms.read([i])))
    return states if draft.chance(0.15) else None


FAMILIES = [contractions, pointwise, reductions, subscripts, writes, absence, programs, scans]


def expression_case(seed, plain_call=False):
    rng = random.Random(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    poisoned = family is absence or (family in (programs, reductions, pointwise) and rng.random() < 0.12)
    awkward = not plain_call and rng.random() < 0.12
    # Drawn once, so that the dtypes that NumPy often refuses are not crowded out by the retries.
    palette = [rng.choice(["float32", "float64"])] if poisoned else random_palette(rng)
    needs_sparse = poisoned or rng.random() < 0.7

    def build():
        draft = Draft(rng, palette, poisoned, awkward)
        case = draft.finish(family(draft), plain_call)
        made = case.operands.values()
        if needs_sparse and not any(operand.sparse for operand in made):
            raise UnspecifiedError("no sparse operand")
        if poisoned and all(np.isfinite(operand.value.data).all() for operand in made):
            raise UnspecifiedError("no NaN or inf")
        return case

    return first_valid(build)
