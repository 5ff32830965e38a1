"""Generates calls of einsum over all of NumPy's grammar, with NumPy's own answer as the reference."""

import random
import string

import numpy as np

from support import operands
from support.cases import Case
from support.drafts import EXTENTS, first_valid, random_palette
from support.formats import random_format
from support.reference import Expected
from support.values import UnspecifiedError

SUBLIST_LABELS = string.ascii_uppercase + string.ascii_lowercase


def einsum_case(seed):
    rng = random.Random(seed)
    palette = random_palette(rng)
    return first_valid(lambda: _draw(rng, palette))


def _term(rng, extents, batch):
    """One operand's labels, with `...` among them, and its shape."""
    labels = rng.sample(list(extents), min(len(extents), rng.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3])))
    sizes = {label: 1 if rng.random() < 0.08 else extents[label] for label in labels}
    if labels and rng.random() < 0.15:
        labels.insert(rng.randint(0, len(labels)), rng.choice(labels))
    parts = [(label, [sizes[label]]) for label in labels]
    if batch is not None and rng.random() < 0.75:
        own = [1 if rng.random() < 0.2 else n for n in batch[rng.choice([0, 0, 0, 1]) :]]
        parts.insert(rng.choice([0, len(parts), rng.randint(0, len(parts))]), (..., own))
    return [label for label, _ in parts], tuple(n for _, shape in parts for n in shape)


def _operand(rng, shape, palette, earlier):
    fitting = [operand for operand in earlier if operand.value.shape == shape]
    if fitting and rng.random() < 0.3:
        return rng.choice(fitting)
    sparse = 0 < len(shape) <= 4 and rng.random() < (0.25 if len(shape) == 1 else 0.65)
    return (operands.sparse_operand if sparse else operands.dense_operand)(rng, shape, rng.choice(palette))


def _spell(rng, terms, output):
    def word(labels):
        return "".join("..." if label is ... else label for label in labels)

    gap = rng.choice(["", "", "", " "])
    return f",{gap}".join(map(word, terms)) + ("" if output is None else f"{gap}->{gap}{word(output)}")


def _draw(rng, palette):
    # Mixed case matters because an implicit output is sorted with the capitals first.
    alphabet = rng.choice(["ijklm", "ijklm", "aAbBzZ", string.ascii_letters])
    extents = {label: rng.choice(EXTENTS) for label in rng.sample(alphabet, rng.randint(1, 4))}
    batch = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))] if rng.random() < 0.35 else None
    terms, inputs = [], []
    for _ in range(rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 4])):
        labels, shape = _term(rng, extents, batch)
        if np.prod(shape) > 5000:
            raise UnspecifiedError("too large")
        terms.append(labels)
        inputs.append(_operand(rng, shape, palette, inputs))
    if np.prod(list(extents.values())) > 5000 or not any(operand.value.shape for operand in inputs):
        raise UnspecifiedError("too large to be exact in float32, or only scalars")
    output = None
    if rng.random() < 0.7:
        seen = list(dict.fromkeys(label for labels in terms for label in labels if label is not ...))
        output = rng.sample(seen, rng.randint(0, len(seen)))
        if batch is not None:
            output.insert(rng.randint(0, len(output)), ...)
    return _finish(rng, terms, output, inputs)


def _finish(rng, terms, output, inputs):
    text, arrays, options = _spell(rng, terms, output), [operand.value.data for operand in inputs], {}
    if rng.random() < 0.12:
        options["dtype"] = np.result_type(*arrays, rng.choice(["int32", "float32", "complex128"])).name
    try:
        data = np.array(np.einsum(text, *arrays, **options), **options)  # NumPy's views ignore dtype=
    except ValueError as error:
        raise UnspecifiedError(str(error)) from error
    sparse = False if data.ndim < 2 or all(operand.sparse is False for operand in inputs) else None
    if 0 < data.ndim <= 4 and rng.random() < 0.25:
        format = random_format(rng, data.ndim, for_result=True)
        options["format"], sparse = format.text, format.sparse
    if rng.random() < 0.15:
        options["optimize"] = rng.choice([True, False, "greedy", "optimal"])
    if rng.random() < 0.1:
        options["threads"] = rng.randint(1, 3)
    named = {f"in{number}": operand for number, operand in enumerate(inputs)}
    case = Case(text, named, {"out": Expected(data, sparse=sparse)}, options)
    case.use_out = sparse is False and data.ndim > 0 and rng.random() < 0.15
    if rng.random() < 0.2:
        lists = terms if output is None else [*terms, output]
        case.sublists = [[x if x is ... else SUBLIST_LABELS.index(x) for x in labels] for labels in lists]
    return case
