"""Families of straight-line programs: functions, slices, replacements, numbers, shifts and guards."""

from support.expressions import LINEAR
from support.scripts import EXACT, MIXED, NEWER, OF_SLICES, ScriptTerms
from support.tree import Affine, Coordinate, Literal, Read, Reduce, Size, Statement, apply, free_indices


def _indices(script, orders, least=0):
    indices = [script.new_index() for _ in range(script.rng.choice(orders))]
    script.extents |= {index: max(script.extents[index], least) for index in indices}
    return indices


def _terms(script):
    return ScriptTerms(script, script.rng.choice([LINEAR, EXACT, MIXED]))


def _finish(script, terms, indices, body):
    """Assign the body, or reduce it, or pass it on to a second statement."""
    rng, roll = script.rng, script.rng.random()
    if roll < 0.6 or not indices:
        script.assign(rng.sample(indices, len(indices)) if roll < 0.1 else indices, body)
        return
    if roll < 0.8:
        body = script.assign(indices, body)
    if script.chance(0.6):
        body = apply(rng.choice("**+"), body, terms.read(terms.some(indices)))
    dropped = rng.sample(indices, rng.randint(0, 1))
    if dropped:
        body = Reduce(rng.choice(["sum", "sum", "max", "min"]), tuple(dropped), body)
    script.assign([index for index in indices if index not in dropped], body)


def functions(script):
    indices, terms = _indices(script, [1, 2, 2, 2, 3]), _terms(script)
    (form,) = script.rng.choices(list(NEWER), list(NEWER.values()))
    _finish(script, terms, indices, getattr(terms, form)(indices, script.rng.randint(0, 2)))


def slices(script):
    form, terms = script.rng.choice(list(OF_SLICES)), _terms(script)
    indices = _indices(script, [0, 1, 1, 1, 2] if form == "moment" else [1, 2, 2, 2, 2, 3])
    _finish(script, terms, indices, getattr(terms, form)(indices, script.rng.randint(0, 2)))


def _constant(script, extent):
    place = script.rng.randrange(-extent, extent)
    return script.number(place) if script.chance(0.5) else Affine((), place)


def write(script, terms, name, indices, update):
    """A statement that changes some points of a tensor whose dimensions are as long as `indices`."""
    rng, subscripts = script.rng, []
    for index in indices:
        extent, roll = script.extents[index], rng.random()
        same = [own for own in subscripts if isinstance(own, str) and script.extents[own] == extent]
        if same and roll < 0.25:
            subscripts.append(same[0])
        elif roll < 0.6 or not extent:
            subscripts.append(index)
        elif roll < 0.82:
            shared = [own.subscripts[0] for own in subscripts if isinstance(own, Read) and own.subscripts]
            entry = shared[0] if shared and script.chance(0.7) else script.new_index()
            subscripts.append(script.index_read([entry], extent))
        elif roll < 0.92:
            subscripts.append(_constant(script, extent))
        else:
            stride, offset = rng.choice([(1, 1), (2, 0), (2, 1)])
            part = script.new_index(max(0, (extent - offset + stride - 1) // stride))
            subscripts.append(Affine(((stride, part),), offset))
    target = Read(name, tuple(subscripts))
    free = free_indices(target)
    make = terms.contraction if free and update in "+-:" and script.chance(0.25) else terms.expression
    body = make(terms.some(free) if update == ":" else free, rng.randint(0, 1))
    if update == ":" and script.chance(0.35):
        body = Literal(rng.choice([0, 0, 1, 1, 2, -1, 0.5]))
    if update == ":" and free and script.chance(0.5):
        own = apply(rng.choice(["<", ">", "!="]), target, Literal(rng.randint(0, 1)))
        body = apply("where", body, own if script.chance(0.25) else terms.condition(terms.some(free), 0))
    return Statement(target, body, update)


def replacements(script):
    indices, terms = _indices(script, [1, 2, 2, 2, 2, 3]), _terms(script)
    shape = script.shape_of(indices)
    if script.chance(0.35):
        name = script.assign(indices, terms.expression(indices, script.rng.randint(0, 1))).name
    else:
        name = script.add(script.make_operand(shape))
    script.assigned[name] = shape
    for _ in range(script.rng.choice([1, 1, 1, 2])):
        script.statements.append(write(script, terms, name, indices, script.rng.choice("::::::--/")))
    if script.chance(0.25):
        _finish(script, terms, indices, Read(name, tuple(indices)))


def numbers(script):
    rng, indices, terms = script.rng, _indices(script, [1, 1, 2, 2], least=1), _terms(script)
    dimensions = [(index, script.extents[index]) for index in indices]
    if script.chance(0.6):
        index, extent = dimensions.pop(place := rng.randrange(len(dimensions)))
        low, stride, scale = rng.randint(0, 3), rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 1, 2])
        window = Affine(((stride, index),), 0, ((scale, script.number(low)),))
        spare = rng.choice([0, 0, 1, 3])
        dimensions.insert(place, (window, scale * low + stride * (extent - 1) + 1 + spare))
        script.sizes |= {index: extent} if spare else {}
    if all(isinstance(subscript, str) for subscript, _ in dimensions) or script.chance(0.3):
        extent = rng.randint(1, 6)
        dimensions.insert(
            rng.randint(0, len(dimensions)), (script.number(rng.randrange(-extent, extent)), extent)
        )
    name = script.add(script.make_operand(tuple(extent for _, extent in dimensions)))
    body = Read(name, tuple(subscript for subscript, _ in dimensions))
    others = [index for index in terms.some(indices) if index not in script.sizes]
    if script.chance(0.5):
        body = apply(rng.choice("**+"), body, terms.expression(others, 1))
    script.assign(terms.some(indices), body)


def shifts(script):
    """One dimension is read both plainly and shifted."""
    rng, indices, terms = script.rng, _indices(script, [1, 2, 2, 2], least=1), _terms(script)
    index, shift, spare = rng.choice(indices), rng.choice([1, 1, 2, 3]), rng.choice([0, 0, 0, 2])
    shape = tuple(script.extents[own] + (shift + spare) * (own == index) for own in indices)
    name = script.add(script.make_operand(shape))
    sides = [terms.shifted(name, indices, index, by) for by in (0, shift)]
    if script.chance(0.5):
        body = apply(rng.choice(["-", "-", "*", "+", "maximum", "!="]), *rng.sample(sides, 2))
    else:
        # The plain read alone drives the loops, so only the extent keeps out the entries past its window.
        others = {own: script.new_index(script.extents[own]) for own in indices if own != index}
        margin = terms.shifted(name, [others.get(own, own) for own in indices], index, shift)
        is_summed = others and script.chance(0.5)
        weight = Reduce("sum", (*others.values(),), margin) if is_summed else apply("+", sides[1], Literal(1))
        body = apply("*", sides[0], weight)
    script.sizes |= {index: script.extents[index]} if spare else {}
    if script.chance(0.4):
        dropped = rng.sample(indices, rng.randint(1, len(indices)))
        script.assign([own for own in indices if own not in dropped], Reduce("sum", tuple(dropped), body))
    else:
        _finish(script, terms, indices, body)


def guards(script):
    rng, indices, terms = script.rng, _indices(script, [1, 1, 2, 2], least=1), _terms(script)
    index, roll = rng.choice(indices), rng.random()
    if roll < 0.5:
        shift, name = rng.choice([-1, -1, -2, 1, 1, 3]), script.tensor_of_shape(script.shape_of(indices))
        body = terms.guarded(terms.shifted(name, indices, index, shift), terms.guard(index, shift), indices)
        anchor = Read(name, tuple(indices)) if script.chance(0.5) else terms.read(indices)
        _finish(script, terms, indices, apply(rng.choice("+-*"), *rng.sample([anchor, body], 2)))
        return
    extent = rng.randint(1, 6)
    place, guard = terms.partial_index(index, extent)
    subscripts = tuple(place if own == index else own for own in indices)
    shape = tuple(extent if own == index else script.extents[own] for own in indices)
    if roll < 0.75:
        body = Read(script.tensor_of_shape(shape), subscripts)
        if script.chance(0.5):
            body = apply(rng.choice("*+"), body, terms.read(terms.some(indices)))
        _finish(script, terms, indices, terms.guarded(body, guard, indices))
        return
    update = rng.choice(["", "", "+", "-", ":"])
    name = script.add(script.make_operand(shape)) if update else script.new_name()
    script.shapes |= {} if update else {name: shape}
    body = apply("where", terms.expression(indices, rng.randint(0, 1)), guard)
    script.statements.append(Statement(Read(name, subscripts), body, update))


def windows(script):
    """A guard inside a reduction: a padded window, or a gather through the columns of a matrix."""
    rng, (i, k), terms = script.rng, _indices(script, [2], least=1), _terms(script)
    extent, weight = script.extents[i], terms.read(rng.choice([[k], [i, k]]))
    name = script.add(script.make_operand((extent,)))
    if script.chance(0.5):
        sign, offset = rng.choice([(1, -1), (1, -2), (1, 0), (-1, 0), (-1, 1)])
        place = Affine(((1, i), (sign, k)), offset)
        at = apply("+", apply("+" if sign > 0 else "-", Coordinate(i), Coordinate(k)), Literal(offset))
        guard = apply("&", apply(">=", at, Literal(0)), apply("<", at, Size(i)))
    else:
        place, guard = terms.partial_index(k, extent)
    body = terms.guarded(apply(rng.choice("**+"), Read(name, (place,)), weight), guard, [i, k])
    body = Reduce(rng.choice(["sum", "sum", "sum", "max", "min", "mean", "argmax"]), (k,), body)
    script.assign([i], apply("+", body, terms.read([i])))


FAMILIES = [functions, slices, replacements, numbers, slices, replacements, shifts, guards, windows]
