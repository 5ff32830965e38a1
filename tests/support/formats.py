"""Random format descriptions, each with enough structure to say which entries it stores."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Format:
    """`keys` lists the levels down to the last sparse one, as (dimension, "//" or "%", block).

    Dense levels below it store every coordinate, so an entry is stored exactly when it agrees with
    some given entry on all the keys. With `fills`, the format may or may not store more.
    """

    text: str
    keys: tuple
    fills: bool = False

    @property
    def sparse(self):
        """Whether a result in this format is sparse, or None where all-dense levels could be either."""
        return True if self.keys else False if self.text == "dense" else None

    def closure(self, mask):
        """The entries that this format stores when it is given those of `mask`."""
        if not self.keys:
            return np.ones_like(mask)
        coordinates = np.indices(mask.shape)
        code = np.zeros(mask.shape, np.int64)
        for dimension, part, block in self.keys:
            level = coordinates[dimension] // block if part == "//" else coordinates[dimension] % block
            code = code * (mask.shape[dimension] + 1) + level
        return np.isin(code, code[mask])


def _whole(order):
    return tuple((dimension, "//", 1) for dimension in range(order))


def named(text, order):
    return Format(text, () if text == "dense" else _whole(order), fills=text == "dia")


def bsr(rng):
    rows, columns = rng.randint(1, 4), rng.randint(1, 4)
    return Format(f"bsr({rows},{columns})", ((0, "//", rows), (1, "//", columns)))


def _keys(levels, kinds):
    last = max((n for n, kind in enumerate(kinds) if kind not in ("d", "dense")), default=-1)
    return tuple(levels[: last + 1])


def level_string(rng, order):
    kinds = rng.choices("dss", k=order)
    dimensions, suffix = list(range(order)), ""
    if order > 1 and rng.random() < 0.5:
        rng.shuffle(dimensions)
        suffix = ":" + ",".join(map(str, dimensions))
    return Format("".join(kinds) + suffix, _keys([(d, "//", 1) for d in dimensions], kinds))


def general_map(rng, order, unordered):
    names = rng.choice(["ijkl", "abcd"])[:order]
    blocks = [rng.choice([None, None, 1, 2, 2, 3, 4]) for _ in names]
    slots = [dimension for dimension, block in enumerate(blocks) for _ in range(2 if block else 1)]
    rng.shuffle(slots)
    levels = [(d, "%" if d in slots[:n] else "//", blocks[d] or 1) for n, d in enumerate(slots)]
    kinds = rng.choices(["dense", "compressed", "compressed"], k=len(levels))
    if len(levels) > 1 and rng.random() < 0.2:
        kinds[-2:] = "compressed(nonunique)", "singleton"
    elif unordered and rng.random() < 0.15:
        kinds[rng.randrange(len(kinds))] = "compressed(unordered)"
    parts = [
        f"{names[d]} {part} {block}: {kind}" if blocks[d] else f"{names[d]}: {kind}"
        for (d, part, block), kind in zip(levels, kinds, strict=True)
    ]
    return Format(f"({', '.join(names)}) -> ({', '.join(parts)})", _keys(levels, kinds))


def random_format(rng, order, for_result=False):
    roll = rng.random()
    if roll < 0.2:
        return level_string(rng, order)
    if roll < 0.4:
        return general_map(rng, order, unordered=not for_result)
    if order == 2 and roll < 0.52:
        return bsr(rng)
    matrix_names = ["csr", "csr", "csc", "csc", "dcsr", "ell", "dia"] if order == 2 else ["csf"]
    return named(rng.choice([*matrix_names, "csf", "coo", "dense"]), order)
