"""Families of `while` loops."""

from dataclasses import replace
from functools import partial

from support.expressions import LINEAR
from support.forms import write
from support.operands import Operand
from support.recurrences import EXTENTS, square, sweep_over
from support.scripts import EXACT, MIXED, ScriptTerms, shift_of
from support.tree import (
    Affine,
    Coordinate,
    Literal,
    Loop,
    Read,
    Reduce,
    Statement,
    Stored,
    apply,
    assignments,
)
from support.values import Value


class Loops:
    """Builds loops that end after a few passes, whatever their statements compute."""

    def __init__(self, script):
        self.script, self.rng, self.chance = script, script.rng, script.chance
        self.terms = ScriptTerms(script, self.rng.choice([LINEAR, LINEAR, EXACT, EXACT, MIXED]))
        extent = self.rng.choice(EXTENTS[:-2])
        self.i, self.j, self.k = (script.new_index(extent) for _ in range(3))
        self.column = script.new_index(self.rng.randint(1, 5))

    def indices(self):
        i, j = self.i, self.j
        return self.rng.choice([[], [i], [i], [i], [i], [i, j], [i, j], [i, j], [i, self.column]])

    def state(self, indices, statements, may_be_passed=True):
        """A tensor to carry, which is passed or is assigned at the end of `statements`."""
        script, shape = self.script, self.script.shape_of(indices)
        if may_be_passed and self.chance(0.4):
            target = Read(script.add(script.make_operand(shape)), tuple(indices))
        else:
            target = Read(script.new_name(), tuple(indices))
            statements.append(Statement(target, self.terms.expression(indices, self.rng.choice([0, 0, 1]))))
        script.assigned[target.name] = shape
        return target

    def counter(self, statements, may_be_passed=True):
        """A count of passes, the condition that bounds it, and the statement that advances it."""
        script, passes = self.script, self.rng.choice([0, 1, 2, 2, 2, 3, 3, 3, 4])
        if may_be_passed and self.chance(0.2):
            count = Read(script.add(Operand(0, Value(0), "Python scalar 0")))
        else:
            count = Read(script.new_name())
            statements.append(Statement(count, Literal(0)))
        step = self.rng.choice(
            [Statement(count, Literal(1), "+"), Statement(count, apply("+", count, Literal(1)))]
        )
        limit = script.number(passes) if self.chance(0.3) else Literal(passes)
        return count, apply("<", count, limit), step

    def propagated(self, target):
        """The tensor times a square matrix, or times itself."""
        if not target.subscripts:
            return apply("*", target, self.terms.read([]))
        (i, *rest), k = target.subscripts, self.k
        is_square = rest == [self.j] and self.chance(0.3)
        matrix = target.name if is_square else square(self.script, self.script.extents[i])
        weight, own = Read(matrix, self.rng.choice([(i, k), (i, k), (k, i)])), Read(target.name, (k, *rest))
        if self.chance(0.25):
            relaxed = apply("where", apply("+", weight, own), weight)
            operation = self.rng.choice(["min", "max"])
            return apply(f"{operation}imum", target, Reduce(operation, (k,), relaxed))
        product = apply("*", weight, own)
        return product if self.chance(0.5) else Reduce("sum", (k,), product)

    def scan(self, target):
        script, (i, *rest) = self.script, target.subscripts
        script.scan, name = script.new_index(self.rng.randint(1, 3)), script.new_name()
        matrix = Read(square(script, script.extents[i]), (i, self.k))
        step = apply("*", matrix, Read(name, (script.scan, self.k, *rest)))
        return [
            Statement(Read(name, (Affine(), i, *rest)), target),
            Statement(Read(name, (shift_of(script.scan, 1), i, *rest)), step),
            Statement(target, Read(name, (Affine((), -1), i, *rest))),
        ]

    def change(self, target, count):
        """Statements that give a carried tensor its next value."""
        script, terms, rng = self.script, self.terms, self.rng
        indices, roll = list(target.subscripts), rng.random()
        if indices and roll < 0.15:
            statement = write(script, terms, target.name, indices, rng.choice("::::+-"))
            return [statement]
        if indices and roll < 0.25:
            return [sweep_over(script, terms, target, indices[:1])]
        if indices and roll < 0.31 and not script.scan:
            return self.scan(target)
        other = terms.expression(indices, rng.randint(0, 1))
        if roll < 0.45:
            return [Statement(target, other, rng.choice(["+", "+", "-", "*", "max", "min", "/"]))]
        if roll < 0.55 and indices:
            other = apply(
                "where", other, apply(rng.choice(["==", "<=", "!="]), Coordinate(indices[0]), count)
            )
        elif roll < 0.6:
            other = apply("*", other, count)
        body = self.propagated(target) if self.chance(0.65) else target
        if body is target or self.chance(0.6):
            body = apply(rng.choice(["+", "+", "-", "*", "where"]), body, other)
        if self.chance(0.6):
            return [Statement(target, body)]
        temporary = Read(script.new_name(), target.subscripts)
        script.assigned[temporary.name] = script.shape_of(indices)
        last = temporary if self.chance(0.5) else apply(rng.choice("+-*"), temporary, terms.read(indices))
        return [Statement(temporary, body), Statement(target, last)]

    def loop(self, statements, states, depth=0):
        """Append a loop that changes `states`, and what it needs before it."""
        script, rng = self.script, self.rng
        count, condition, step = self.counter(statements, may_be_passed=not depth)
        known, body = dict(script.assigned), []
        for target in rng.sample(states, len(states)):
            if depth < 2 and self.chance(0.12):
                own = [self.state(self.indices(), body, may_be_passed=False)] if self.chance(0.5) else []
                self.loop(body, [target, *own], depth + 1)
                for inner in own:
                    total = Read(script.new_name())
                    body += [Statement(total, inner), Statement(target, total, "+")]
            else:
                body += self.change(target, count)
        if len(states) > 1 and states[0].subscripts == states[1].subscripts and self.chance(0.4):
            spare = Read(script.new_name(), states[0].subscripts)
            body += [Statement(spare, states[0]), Statement(*states[:2]), Statement(states[1], spare)]
        body.insert(rng.choice([0, len(body)]), step)
        if self.chance(0.25):
            watched = apply("abs", rng.choice(states))
            (read,) = watched.arguments
            total = (
                Reduce(rng.choice(["sum", "max"]), read.subscripts, watched) if read.subscripts else watched
            )
            condition = apply(
                "&", condition, apply(*rng.choice([(">", total, Literal(0)), ("<", total, Literal(50))]))
            )
        script.assigned = known
        statements.append(Loop(condition, tuple(body)))


def iterations(script):
    loops, rng = Loops(script), script.rng
    first, others = loops.indices(), rng.choice([0, 0, 1, 1, 2])
    shapes = [first] + [first if script.chance(0.5) else loops.indices() for _ in range(others)]
    states = [loops.state(indices, script.statements) for indices in shapes]
    loops.loop(script.statements, states)
    roll = rng.random()
    if roll < 0.5:
        return [state.name for state in states]
    ends_with_state = assignments(script.statements)[-1].target.name == states[0].name
    if roll < 0.75 or not ends_with_state:
        last = states[0] if script.chance(0.6) else apply("*", states[0], loops.terms.read(first))
        script.assign(first, last)
    return None


def _sources(script, indices, index):
    """The bools that a search starts from."""
    others = [Coordinate(other) for other in indices if other != index]
    if script.chance(0.5):
        return apply("==", Coordinate(index), *others or [script.number(script.rng.randint(0, 2))])
    marks = script.add(script.make_operand(script.shape_of(indices), sparse=True))
    return apply("!=", Read(marks, tuple(indices)), Literal(0))


def _one_of(script, *options):
    return script.rng.choice(options)


def frontiers(script):
    """Searches from one source or several, which end when a pass finds nothing new."""
    loops, one_of = Loops(script), partial(_one_of, script)
    i, k, zero, one = loops.i, loops.k, Literal(0), Literal(1)
    indices = [i, *one_of([], [], [loops.column], [loops.j])][:: one_of(1, -1)]
    edge = Read(square(script, script.extents[i]), one_of((i, k), (k, i)))
    edge = one_of(Stored(edge), apply("!=", edge, zero), apply("bool", edge))
    front = script.assign(indices, _sources(script, indices, i))
    seen, level = script.assign(indices, front), script.assign(indices, apply("int64", front))
    depth = script.assign([], one)
    before = Read(front.name, tuple(k if index == i else index for index in indices))
    reached = one_of(
        Reduce("any", (k,), apply("&", edge, before)),
        Reduce("any", (k,), apply("where", before, edge)),
        apply(">", Reduce("sum", (k,), apply("*", edge, before)), zero),
    )
    fresh = one_of(apply("~", seen), apply("==", level, zero))
    body = (
        one_of(Statement(depth, one, "+"), Statement(depth, apply("+", depth, one))),
        Statement(front, apply(one_of("&", "where", "*"), reached, fresh)),
        one_of(
            Statement(seen, apply("|", seen, front)),
            Statement(seen, front, "max"),
            Statement(seen, apply("where", one, front), ":"),
        ),
        one_of(
            Statement(level, apply("where", depth, front), ":"),
            Statement(level, apply("*", depth, front), "+"),
            Statement(level, apply("if", depth, front, level)),
        ),
    )
    size = Reduce("sum", front.subscripts, front)
    script.statements.append(Loop(one_of(replace(size, operation="any"), apply(">", size, zero), size), body))
    return None if script.chance(0.6) else [level.name, seen.name, depth.name]


def fixpoints(script):
    """Labels that fall until nothing changes, and that are subscripts too, as in connected components."""
    loops, one_of = Loops(script), partial(_one_of, script)
    i, k, extent = loops.i, loops.k, script.extents[loops.i]
    label = script.index_read([i], max(extent, 1))
    if script.chance(0.6):
        label = script.assign([i], one_of(label, Coordinate(i)))
    edge = Stored(Read(square(script, extent), one_of((i, k), (k, i))))
    lowest = Reduce("min", (k,), apply("where", Read(label.name, (k,)), edge))
    moved, new = script.assign([], Literal(1)), Read(script.new_name(), (i,))
    jumped = Read(new.name, (new,))
    body = [Statement(new, apply("minimum", label, lowest))]
    shortcuts = [
        Statement(new, apply("minimum", new, jumped)),
        Statement(Read(new.name, (label,)), new, "min"),
        Statement(new, apply("where", jumped, apply("<", jumped, new)), ":"),
        Statement(new, apply("minimum", new, jumped), order=((i, script.chance(0.5)),)),
    ]
    body += script.rng.sample(shortcuts, one_of(0, 1, 1, 2))
    body += [
        Statement(moved, Reduce(one_of("sum", "any"), (i,), apply("!=", new, label))),
        Statement(label, new),
    ]
    script.statements.append(Loop(one_of(moved, apply(">", moved, Literal(0))), tuple(body)))


FAMILIES = [iterations, iterations, frontiers, iterations, iterations, fixpoints, iterations]
