"""Edits a SciPy operand in place after a good call, and checks that every way in reports the edit."""

import copy
import random
import re
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.schedules import Trial


@contextmanager
def _written(container, changes):
    old = {place: container[place] for place in changes}
    for place, value in changes.items():
        container[place] = value
    yield
    for place, value in old.items():
        container[place] = value


@contextmanager
def _replaced(matrix, field, value):
    with _written(vars(matrix), {field: value}):
        yield


def _outside(rng, extent, dtype=np.int32):
    return rng.choice([extent, extent + 1, extent + 1000, -1, -extent - 1, *_ends(dtype)])


def _ends(dtype):
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _bad_coordinates(rng, what, array, count, extent):
    """One or two entries go out of range, often at the ends, where vector loops have their tails."""
    places = {rng.choice([0, count - 1, rng.randrange(count)]) for _ in range(rng.randint(1, 2))}
    changes = {place: _outside(rng, extent, array.dtype) for place in places}
    return _written(array, changes), f"{what}[{min(places)}] is {changes[min(places)]},"


def _bad_positions(rng, matrix):
    pos, stored = matrix.indptr, len(matrix.indices)
    yield _written(pos, {0: (value := rng.choice([-1, 1, *_ends(pos.dtype)]))}), f"indptr[0] is {value},"
    for place in {len(pos) - 1, rng.randrange(len(pos))} - {0}:
        for value in (stored + rng.choice([1, 9999]), int(pos[place - 1]) - 1, rng.choice(_ends(pos.dtype))):
            yield _written(pos, {place: value}), f"indptr[{place}] is {value},"


def _resized(array):
    """Copies, so that reading to the old length overruns the shorter one."""
    longer = np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])
    return [array[:-1].copy(), longer] if len(array) else [longer]


def _wrong_lengths(matrix, *fields):
    for field in fields:
        for array in _resized(getattr(matrix, field)):
            yield _replaced(matrix, field, array), ""


def _compressed(rng, matrix):
    extent = matrix.shape[0 if matrix.format == "csc" else -1] // getattr(matrix, "blocksize", (1, 1))[1]
    for _ in range(4 if (count := int(matrix.indptr[-1])) else 0):
        yield _bad_coordinates(rng, "indices", matrix.indices, count, extent)
    yield from _bad_positions(rng, matrix)
    yield from _wrong_lengths(matrix, "indptr", "indices", "data")
    yield _replaced(matrix, "indices", matrix.indices.astype(float)), "indices"


def _coo(rng, matrix):
    coords = matrix.coords
    for number, (array, extent) in enumerate(zip(coords, matrix.shape, strict=True)):
        for _ in range(3 if len(array) else 0):
            yield _bad_coordinates(rng, f"coords[{number}]", array, len(array), extent)
        for resized in _resized(array):
            yield _replaced(matrix, "coords", (*coords[:number], resized, *coords[number + 1 :])), "coords"
    yield _replaced(matrix, "coords", coords[:-1]), "coords"
    yield from _wrong_lengths(matrix, "data")


def _dia(rng, matrix):
    # Any offset is valid: a diagonal outside the matrix holds nothing.
    yield from _wrong_lengths(matrix, "offsets", "data")


def _lil(rng, matrix):
    for i in rng.sample(range(matrix.shape[0]), min(3, matrix.shape[0])):
        row = matrix.rows[i]
        if row:
            place, value = rng.randrange(len(row)), rng.choice([_outside(rng, matrix.shape[1]), 0.5, 2**70])
            yield _written(row, {place: value}), f"rows[{i}][{place}] is {value},"
        yield _written(matrix.rows, {i: [*row, 0]}), f"rows[{i}]"
    yield from _wrong_lengths(matrix, "rows", "data")


def _dok(rng, matrix):
    for dimension, extent in enumerate(matrix.shape):
        key = tuple(_outside(rng, extent) if d == dimension else 0 for d in range(matrix.ndim))
        key = key if matrix.ndim > 1 else key[0]
        yield _replaced(matrix, "_dict", matrix._dict | {key: 1}), f"the key {key} "


_EDITS = {"coo": _coo, "dia": _dia, "lil": _lil, "dok": _dok}


def check_edits(rng, matrix, entrances):
    """Each of the `entrances`, a call by the name that it gives `matrix`, must report each edit of it."""
    for edit, position in _EDITS.get(matrix.format, _compressed)(rng, matrix):
        with edit:
            for name, call in entrances:
                with pytest.raises(sparsec.OperandError) as caught:
                    call()
                wanted = f"{name} is corrupt: .*{re.escape(position)}"
                assert re.match(wanted, str(caught.value)), f"{caught.value} lacks {position!r}"


class Corruption:
    """A generated program, under the automatic schedule or a random one, with one operand to edit."""

    def __init__(self, seed):
        self.rng, self.name = random.Random(seed), None
        while self.name is None:
            self.trial = Trial(self.rng.getrandbits(32))
            self.case = self.trial.case
            arguments = self.case.arguments()
            # An object that is passed twice would be reported by either name.
            names = [
                name
                for name, x in arguments.items()
                if sp.issparse(x) and sum(x is other for other in arguments.values()) == 1
            ]
            self.name = self.rng.choice(names) if names else None

    def compile(self):
        return self.trial.compile()

    def check(self):
        kernel = self.trial.grow() if self.rng.random() < 0.35 else self.compile()
        name, others = self.name, self.case.arguments()
        matrix = copy.deepcopy(others.pop(name))
        if self.rng.random() < 0.25:
            kernel, others = kernel.bind(others), {}

        def call():
            return kernel(others | {name: matrix})

        entrances = [
            (name, call),
            (name, lambda: kernel.bind({name: matrix})),
            ("the tensor", lambda: sparsec.tensor(matrix)),
        ]
        if matrix.format in ("csr", "csc", "coo", "bsr"):
            entrances.append(("the pattern", lambda: sparsec.pattern(matrix)))
        self.case.check(lambda _: call())
        check_edits(self.rng, matrix, entrances)
        self.case.check(lambda _: call())

    def __str__(self):
        return f"{self.trial}\nedited:   {self.name}"
