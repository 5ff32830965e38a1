"""Composes programs that need no dense work, and adds up the work that they do need.

A `Recipe` draws its text from `rng` and its data from elsewhere, so one seed gives one program at any extent.
Its `work` is that of computing each part by itself, as one would with SciPy: the entries of operands and of
parts, the multiplications of products, and the extent once for each operand and each part.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from support.formats import Format, named
from support.values import UnspecifiedError

MOST_WORK = 6_000_000
UNPADDED = ("csr", "csr", "csc", "coo", "dcsr", "dcsc")
BLOCKS = ((2, 2), (3, 3), (1, 4), (3, 2))
NARROW = {"h": 3, "w": 3, "f": 2, "a": 3, "b": 3, "t": 2}  # the extents that do not grow

# Conditions on coordinates, with the values of j - i at which they hold.
BANDS = {
    "{i} == {j}": [0], "{j} == {i}": [0], "{i} - {j} == 0": [0], "{j} == {i} + 1": [1],
    "{i} - 2 == {j}": [-2], "abs({i} - {j}) == 1": [-1, 1], "({j} == {i} + 1) | ({j} == {i} - 3)": [-3, 1],
    "abs({i} - {j}) <= 2": range(-2, 3), "abs({j} - {i}) < 2": range(-1, 2),
    "({j} >= {i}) & ({j} < {i} + 3)": range(3),
}  # fmt: skip


@dataclass(frozen=True)
class Term:
    """A float matrix. `text` has the fields `{i}` and `{j}`, and `pattern` covers all its entries."""

    text: str
    pattern: sp.csr_array
    name: str | None = None  # of the tensor that it only reads

    def at(self, i, j):
        return self.text.format(i=i, j=j)

    def __str__(self):
        return self.text

    @property
    def T(self):
        return Term(self.at("{j}", "{i}"), self.pattern.T.tocsr())


class Recipe:
    """In the texts below `{i}` and `{j}` stay fields, and the other fields are filled by `spell`."""

    def __init__(self, rng, n, entries, nestings):
        self.rng, self.n, self.entries, self.nestings = rng, n, entries, nestings
        self.data = np.random.default_rng(rng.getrandbits(64))
        # Entries gather on some rows and columns, so that they meet in products and leave long gaps.
        self.busy = self.data.choice(n, min(n, entries // 3), replace=False)
        self.statements, self.operands, self.formats, self.matrices = [], {}, {}, []
        self.extents = dict.fromkeys("ijklmnpqrs", n) | NARROW | {"e": entries // 6}
        self.unused_indices, self.numbers = list("klmnpqrs"), itertools.count(1)
        self.options = {"shapes": {}, "formats": {}, "sizes": {}}
        self.work = 0

    # Operands

    def spend(self, work):
        self.work += int(work)
        if self.work > MOST_WORK:
            raise UnspecifiedError("too much work for a test")

    def name(self, letter):
        return f"{letter}{next(self.numbers)}"

    def index(self):
        if not self.unused_indices:
            raise UnspecifiedError("too many indices")
        return self.unused_indices.pop(0)

    def add(self, letter, operand, size):
        name = self.name(letter)
        self.operands[name] = operand
        self.spend(size)
        return name

    def values(self, shape):
        return self.data.choice([-2.0, -1.0, 1.0, 2.0, 3.0], shape)

    def dense(self, indices):
        shape = [self.extents[index] for index in indices]
        return self.add("v" if len(shape) == 1 else "U", self.values(shape), math.prod(shape))

    def groups(self):
        """An index array, with the matrix that has a one at each `[i, array[i]]`."""
        n = self.n
        array = self.rng.choice([self.data.permutation(n), *self.data.integers(0, [[n], [n // 4]], (2, n))])
        return self.add("g", array.astype(np.int32), n), self.ones(np.arange(n), array)

    def ones(self, rows, columns):
        return sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (self.n, self.n))

    def band(self, offsets):
        return sp.diags_array([1] * len(offsets), offsets=offsets, shape=(self.n,) * 2, dtype=bool).tocsr()

    def sparse(self, coordinates, format, size):
        array = sp.coo_array((np.ones(len(coordinates[0])), tuple(coordinates)), (self.n,) * len(coordinates))
        array.sum_duplicates()
        array.data, array.coords = self.values(array.nnz), tuple(np.array(array.coords, np.int32))
        name = self.add("A", array, size)
        self.formats[name] = format
        return name

    def matrix(self):
        if self.matrices and self.rng.random() < 0.25:
            return self.rng.choice(self.matrices)
        kind = self.rng.choice([*UNPADDED, "bsr", "ell", "dia"])
        format, (rows, columns) = named(kind, 2), self.data.choice(self.busy, (2, self.entries))
        pattern = self.ones(rows, columns)
        if kind == "dia":
            pattern = self.band(self.rng.sample([-5, -1, 0, 1, 2], 2))
            rows, columns = pattern.nonzero()
        elif kind == "bsr":
            r, c = self.rng.choice(BLOCKS)
            format = Format(f"bsr({r},{c})", ((0, "//", r), (1, "//", c)))
            rows, columns = rows[::3], columns[::3]
            blocks = self.ones(rows, columns).tobsr((r, c))
            blocks.data[:] = True
            pattern = blocks.tocsr()
        slots = self.n * np.diff(pattern.indptr).max() if kind == "ell" else pattern.nnz
        self.matrices.append(self.read(self.sparse((rows, columns), format, slots + self.n), pattern))
        return self.matrices[-1]

    # Text

    def spell(self, *texts, **fields):
        """One of `texts`. Its fields `u` and `v` become new vectors, and `s` and `z` scalars > 0 and < 0."""
        text = self.rng.choice(texts)
        for field in "uv":
            if f"{{{field}}}" in text:
                fields[field] = self.dense("i")
        for field, sign in ("s", 1), ("z", -1):
            if f"{{{field}}}" in text:
                fields[field] = self.add("s", sign * self.rng.choice([0.5, 1.5, 2.0]), 1)
        return text.format(**{"i": "{i}", "j": "{j}"} | fields)

    def state(self, *texts, **fields):
        self.statements.append(self.spell(*texts, **fields).format(i="i", j="j"))

    def read(self, name, pattern):
        return Term(name + "[{i},{j}]", pattern, name)

    def part(self, pattern, *texts, **fields):
        """A term, which may get a statement of its own."""
        self.spend(pattern.nnz + self.n)
        text = self.spell(*texts, **fields)
        return self.assigned(Term(text, pattern)) if self.rng.random() < 0.3 else Term(f"({text})", pattern)

    def assigned(self, term):
        return term if term.name else self.temporary(term.pattern, "{T}[i,j] = {X}", X=term)

    def temporary(self, pattern, *texts, **fields):
        name = self.name("T")
        self.spend(pattern.nnz + self.n)
        self.state(*texts, T=name, **fields)
        return self.read(name, pattern)

    def term(self):
        """What a kind is applied to: an operand, or another kind while `nestings` are left."""
        if self.nestings and self.rng.random() < 0.6:
            self.nestings -= 1
            return self.rng.choice(TERMS)(self)
        return self.matrix()

    def either_way(self):
        term = self.term()
        return term.T if self.rng.random() < 0.25 else term

    def times(self, left, right):
        self.spend(np.diff(right.indptr)[left.indices].sum())
        return left @ right

    # Kinds of matrix

    def algebra(self):
        X = self.either_way()
        if self.rng.random() < 0.4:
            scaled = "{u}[{i}] * {X} * {v}[{j}]", "{X} / {v}[{j}]", "{s} * {X}"
            masked = "{X} where {j} > {i}", "{X} where {i} != {j}", "{X} where {v}[{j}] > 0"
            return self.part(X.pattern, *scaled, *masked, "abs({X})", "relu({X})", "{X} ** 2", X=X)
        Y = self.either_way()
        both = "{X} + {Y}", "{X} - 2 * {Y}", "maximum({X}, {Y})", "{X} * {Y}", "{X} * (1 + {Y})"
        return self.part(X.pattern + Y.pattern, *both, "{X} where {Y} > 0", X=X, Y=Y)

    def coordinates(self):
        condition, offsets = self.rng.choice(list(BANDS.items()))
        band = self.band(list(offsets))
        if self.rng.random() < 0.2:
            alone = "{u}[{i}] * {v}[{j}] where {c}", "({c}) * ({u}[{i}] - {v}[{j}])"
            return self.part(band, *alone, c=condition)
        X = self.either_way()
        return self.part(
            X.pattern + band,
            "{X} + ({c})",
            "{X} - {s} * ({c})",
            "({c}) * {v}[{j}] + {X}",
            "({v}[{i}] if {c} else 0) - {X}",
            "{X} + ({v}[{j}] where {c})",
            "{v}[{i}] if {c} else {X}",
            "({c}) if ({v}[{i}] > 2) | ({v}[{j}] > 2) else {X}",
            X=X,
            c=condition,
        )

    def kept_zeros(self):
        X = self.either_way()
        return self.part(
            X.pattern,
            "abs({X}) ** {s}",
            "minimum({X}, {s})",
            "maximum({z}, minimum({s}, {X}))",
            "sign({X}) * maximum(abs({X}) - {s}, 0)",
            "float64({X} > {s})",
            "({s} <= abs({X})) * {v}[{j}]",
            "{u}[{i}] * {v}[{j}] where {X} < {z}",
            "{v}[{i}] if {X} >= {s} else 0",
            "float64({X} > abs({v}[{i}]))",
            "float64({v}[{j}] ** 2 < {X})",
            "float64(abs({X}) > 0.25 * sqrt(abs({Xii} * {Xjj})))",
            X=X,
            Xii=X.at("{i}", "{i}"),
            Xjj=X.at("{j}", "{j}"),
        )

    def product(self, count):
        """The pattern of a product, its text with the sums left implicit, and the summed indices."""
        factors = [self.either_way() for _ in range(count)]
        inner = [self.index() for _ in factors[1:]]
        ends = itertools.pairwise(["{i}", *inner, "{j}"])
        texts = [factor.at(*pair) for factor, pair in zip(factors, ends, strict=True)]
        pattern = factors[0].pattern
        for factor in factors[1:]:
            pattern = self.times(pattern, factor.pattern)
        return pattern, " * ".join(self.rng.sample(texts, count)), ", ".join(inner)

    def chains(self):
        pattern, P, k = self.product(self.rng.choice([2, 3, 3, 4]))
        if self.rng.random() < 0.5:
            return self.temporary(pattern, "{T}[i,j] = {P}", P=P)
        return self.part(pattern, "sum({k}, {P})", P=P, k=k)

    def sums_of_products(self):
        (pattern, P, k), X = self.product(2), self.either_way()
        fields = {"X": X, "P": P, "k": k}
        if self.rng.random() < 0.3:
            other, Q, _ = self.product(2)
            texts = "{T}[i,j] = {P} - {Q} + {X}", "{T}[i,j] = {X} + {s} * ({P} + {Q})"
            return self.temporary(pattern + other + X.pattern, *texts, Q=Q, **fields)
        if self.rng.random() < 0.5:
            texts = "{T}[i,j] = {X} + {P}", "{T}[i,j] = {s} * {P} - {X}", "{T}[i,j] = {X}; {T}[i,j] += {P}"
            return self.temporary(pattern + X.pattern, *texts, **fields)
        texts = "{X} + sum({k}, {P})", "{X} * sum({k}, {P})", "{X} / (1 + abs(sum({k}, {P})))"
        return self.part(pattern + X.pattern, *texts, **fields)

    def gathers(self):
        X, (g, G) = self.assigned(self.term()), self.groups()
        rows = self.times(G, X.pattern)
        text, pattern = self.rng.choice(
            [
                ("{X}[{g}[{i}],{j}]", rows),
                ("{X}[{i},{g}[{j}]]", self.times(X.pattern, G.T.tocsr())),
                ("{X}[{g}[{i}],{g}[{j}]]", self.times(rows, G.T.tocsr())),
            ]
        )
        return self.part(pattern, text, X=X.name, g=g)

    def scatters(self):
        X, (g, G) = self.either_way(), self.groups()
        rows = G.T.tocsr() @ X.pattern
        places = [("{g}[i],j", rows), ("i,{g}[j]", X.pattern @ G), ("{g}[i],{g}[j]", rows @ G)]
        place, pattern = self.rng.choice(places)
        if self.rng.random() < 0.6:
            return self.shaped(self.temporary(pattern, "{T}[" + place + "] = {X}", X=X, g=g))
        old = self.matrix()
        text = "{T}[i,j] = {old}; {T}[" + place + "] " + self.rng.choice(["+=", "max=", "min="]) + " {X}"
        return self.temporary(pattern + old.pattern, text, X=X, g=g, old=old)

    def assembly(self):
        nodes = self.data.choice(self.busy, (self.extents["e"], 3)).astype(np.int32)
        pattern = self.ones(np.repeat(nodes, 3, 1).ravel(), np.tile(nodes, 3).ravel())
        fields = {"g": self.add("g", nodes, nodes.size), "K": self.dense("eab")}
        return self.shaped(self.temporary(pattern, "{T}[{g}[e,a],{g}[e,b]] = {K}[e,a,b]", **fields))

    def shaped(self, term):
        self.options["shapes"][term.name] = (self.n, self.n)
        return term

    def scan(self):
        start, step = self.term(), self.matrix()
        if self.options["sizes"]:
            raise UnspecifiedError("the reference has one scan at most")
        pattern = start.pattern
        self.options["sizes"]["t"] = NARROW["t"]
        for _ in range(NARROW["t"]):
            pattern = self.times(pattern, step.pattern)
            self.spend(pattern.nnz + self.n)
        self.state("F[0,i,j] = {X}; F[t+1,i,j] = F[t,i,k] * {A}[k,j]", X=start, A=step.name)
        return self.part(pattern, "F[-1,{i},{j}]")

    def fibres(self):
        """The name and the pattern of a temporary `[i,j,h]` that is dense in `h` alone."""
        name = self.name("E")
        if self.rng.random() < 0.3:
            rows, columns, _ = coordinates = self.data.choice(self.busy, (3, self.entries))
            tensor = self.sparse(coordinates, named(self.rng.choice(["coo", "csf"]), 3), self.entries)
            pattern = self.ones(rows, columns)
            self.state("{E}[i,j,h] = {A}[i,j,k] * {U}[k,h]", E=name, A=tensor, U=self.dense("kh"))
        else:
            X = self.assigned(self.term())
            pattern, mask = X.pattern, f"stored({X})" if X.name in self.operands else f"{X} != 0"
            texts = "exp({Q}[i,h] + {K}[j,h]) where {c}", "{X} * {Q}[i,h] * {K}[j,h]"
            text = "{E}[i,j,h] = " + self.rng.choice([*texts, "{X} * relu({Q}[i,h] - {K}[j,h])"])
            self.state(text, E=name, X=X, c=mask, Q=self.dense("ih"), K=self.dense("jh"))
        self.spend(NARROW["h"] * pattern.nnz + self.n)
        return name, pattern

    def summed_fibres(self):
        E, pattern = self.fibres()
        return self.part(pattern, "sum(w, {E}[{i},{j},w] ** 2)", "max(w, {E}[{i},{j},w])", E=E)

    # Last statements, which assign R

    def result(self, *texts, passes=1, over, **fields):
        """A dense result of `passes` passes over a pattern and over the extent."""
        self.spend(passes * (over.nnz + self.n))
        self.state(*texts, **fields)

    def ordinary_end(self, X):
        roll = self.rng.random()
        if roll < 0.4:
            self.options["formats"][self.assigned(X).name] = self.rng.choice([*UNPADDED, "sparse"])
        elif roll < 0.55:
            self.result(
                "R[i,h] = {X} * {U}[j,h]", passes=NARROW["h"], over=X.pattern, X=X, U=self.dense("jh")
            )
        else:
            products = "R[i] = {X} * {v}[j]", "R[j] = {v}[i] * {X}", "R = {u}[i] * {X} * {v}[j]"
            sums = "R[i] = sum(j, {X})", "R[j] = sum(i, abs({X}))", "R = sum(i, j, {X} ** 2)"
            self.result(*products, *sums, over=X.pattern, X=X)

    def bulk_end(self, X):
        roll = self.rng.random()
        if roll < 0.2:
            texts = "({X} - {C}[h,j]) ** 2", "({C}[h,j] - {X}) * ({C}[h,j] - {X})", "abs({X} - {C}[h,j])"
            text = "R[i,h] = sum(j, " + self.rng.choice(texts) + ")"
            self.result(text, passes=NARROW["h"], over=X.pattern, X=X, C=self.dense("hj"))
        elif roll < 0.35:
            whole = "R = sum(i, j, ({X} - sum(h, {W}[i,h] * {H}[h,j])) ** 2)"
            steps = "M[i,j] = {W}[i,h] * {H}[h,j]; R = sum(i, j, (M[i,j] - {X}) ** 2)"
            fields = {"X": X, "W": self.dense("ih"), "H": self.dense("hj")}
            self.result(whole, steps, passes=NARROW["h"] ** 2, over=X.pattern, **fields)
        elif roll < 0.4:
            text = "d[i] = sum(j, {X}); R = sum(i, j, {X} - d[i] * d[j] / 16 where {g}[i] == {g}[j])"
            self.result(text, passes=3, over=X.pattern, X=X, g=self.groups()[0])
        else:
            self.result(
                "c[j] = sum(i, {X}) / 16; R[j] = sum(i, ({X} - c[j]) ** 2)",
                "c[i] = sum(j, {X}) / 16; D[i,j] = {X} - c[i]; R[i] = D[i,j] * D[i,j]",
                "R[j] = sum(i, abs({X} - {v}[j]))",
                "R[i] = ({X} + {u}[i]) * {v}[j]",
                "R[i] = max(j, {X} where ~isnan({X}))",
                "R[j] = min(i, {X} + {v}[j])",
                "R[i] = argmax(j, {X} where j != i)",
                "R[i] = log(sum(j, exp({X})))",
                "R[j] = sum(i, {X} == 0)",
                "R[i] = all(j, {X} < {s})",
                "R[i] = min(j, {X} + {v}[j] if {X} != 0 else inf)",
                "R[j] = min(i, {v}[i] + {X} where {X} > 0)",
                passes=3,
                over=X.pattern,
                X=X,
            )

    def fibres_end(self):
        E, pattern = self.fibres()
        self.result(
            "R[i,h,f] = {E}[i,j,h] * {V}[j,f]",
            "z[i,h] = sum(j, abs({E}[i,j,h])); P[i,j,h] = {E}[i,j,h] / (1 + z[i,h]); "
            "R[i,h,f] = P[i,j,h] * {V}[j,f]",
            "Z[i,f,h] = {E}[i,j,h] * {V}[j,f]; R[f,h] = Z[i,f,h] * {v}[i]",
            "z[j,h] = max(i, {E}[i,j,h]); R[h,f] = z[j,h] * {V}[j,f]",
            passes=2 * NARROW["h"] * NARROW["f"],
            over=pattern,
            E=E,
            V=self.dense("jf"),
        )

    def hub_end(self, X):
        """A chain that ends in a vector. Half of `A` lies in one column, so `A @ A.T` must not be formed."""
        rows, columns = self.data.choice(self.n, (2, self.entries))
        columns[::2] = columns[0]
        k, l = self.index(), self.index()
        A = self.sparse((rows, columns), named(self.rng.choice(UNPADDED), 2), self.entries + self.n)
        self.result(
            "R[i] = {A}[i,{k}] * {A}[{l},{k}] * {X} * {v}[j]",
            "R[i] = {v}[j] * {X} * ({A}[i,{k}] * {A}[{l},{k}])",
            "R = {u}[i] * {A}[i,{k}] * {A}[{l},{k}] * {X} * {v}[j]",
            passes=3,
            over=X.pattern,
            A=A,
            X=X.at(l, "{j}"),
            k=k,
            l=l,
        )

    def compose(self, kind):
        if kind == "fibres" and self.rng.random() < 0.6:
            self.fibres_end()
        elif kind == "chains" and self.rng.random() < 0.3:
            self.hub_end(self.term())
        elif kind == "bulk":
            self.bulk_end(self.term())
        else:
            X = self.rng.choice(KINDS[kind])(self)
            (self.bulk_end if self.rng.random() < 0.1 else self.ordinary_end)(X)
        return self


KINDS = {
    "algebra": [Recipe.algebra],
    "coordinates": [Recipe.coordinates],
    "kept_zeros": [Recipe.kept_zeros],
    "bulk": [],
    "fibres": [Recipe.summed_fibres],
    "scatters": [
        Recipe.scatters,
        Recipe.scatters,
        Recipe.gathers,
        Recipe.gathers,
        Recipe.assembly,
        Recipe.scan,
    ],
    "sums_of_products": [Recipe.sums_of_products],
    "chains": [Recipe.chains],
}
TERMS = [Recipe.algebra] * 3 + list(dict.fromkeys(itertools.chain(*KINDS.values())))
