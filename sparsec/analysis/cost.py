"""Estimates how many points a loop nest visits, from extents and entry counts.

Entries are taken to be spread evenly, and tensors to be independent. But of two that meet at the same
subscripts, as a mask and its matrix do, the sparser is taken to lie within the other. And graphs are
taken to be as real ones are: hubs make their paths many, and a fair share of those close into triangles.
"""

import copy
import math
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from itertools import combinations, takewhile

from sparsec.analysis.repetition import places
from sparsec.formats import sliced
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Term, Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Copy, Current, Declaration, Input, Members, Ranked, operand_behind
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.support import Formula, Support
from sparsec.ir.target import PAST_CACHES
from sparsec.ir.variant import Variant

# For a kernel that is compiled without examples.
_USUAL_SPARSE_EXTENT = 2**16
_USUAL_DENSE_EXTENT = 32
_USUAL_ROW = 8  # entries; loops that suit this length suit both shorter and longer rows fairly well
_USUAL_GROUPS = 32  # keys are taken to fall into few groups, which makes many pairs
_USUAL_PASSES = 256
_USUAL_FRONTIER = 1 / 16

_VAST = 1e100  # points; the extents of a high order multiply to more than a float holds
_CLUSTERING = 0.5
SKEW = 8  # paths, for each that an even spread would make
_CLOSING = 1 / 16  # of the paths
_FEW = 64  # places at which a test seldom holds
_RARE = 1 / 64  # of all places; a seldom test holds at no more
_RAGGED = 0.1  # of a sliced matrix's entries; its rows are sorted until the padding is about that


class Estimator:
    def __init__(self, context: Context, variant: Variant, blocks: Iterable[Block]) -> None:
        self.context, self.sizes = context, dict(variant.sizes)
        self.operands = {operand.tensor: operand for operand in variant.operands}
        self.given_formats = dict(variant.formats)
        self.writers = {block.writes: block for block in blocks if block.role != "init"}
        inputs = [context.tensors[name] for name in self.operands]
        self.operands |= {
            n: t.traits for n, t in context.inputs.items() if t.source.component and t.traits.counts
        }
        long = (extent for t in inputs for extent in (t.shape if t.has_gaps else t.shape[:1]))
        self._long = {name for extent in long for name in extent.symbols}
        self._entries, self._sizes = dict[str, float](), dict[Affine, float]()
        self._lengths: dict[Variable, float] = {}
        self._densities: dict[tuple[Support, frozenset[Variable]], float] = {}
        self._uncounted = iter(self.writers)
        self._known_origins: dict[str, list[Stored]] = {}  # by the temporary, in its writer's indices
        self._places = places(self.writers.values(), context)

    def within(self, context: Context) -> "Estimator":
        """This estimator, for a later state of the same program."""
        later = copy.copy(self)
        later.adopt(replace(context, tensors=self.context.tensors | context.tensors))
        return later

    def adopt(self, context: Context) -> None:
        """Counts of entries hold for every state of a program, but densities for only one."""
        self.context, self._densities, self._lengths = context, {}, {}

    def size(self, extent: Affine) -> float:
        if (size := self._sizes.get(extent)) is None:
            terms = (scale * self._guess(name) for name, scale in extent.terms)
            size = self._sizes[extent] = max(1.0, extent.constant + sum(terms))
        return size

    def _guess(self, name: Term) -> int:
        return self.sizes.get(str(name), _USUAL_SPARSE_EXTENT if name in self._long else _USUAL_DENSE_EXTENT)

    def passes(self, name: str) -> float:
        """How often the `while` loops around it compute a tensor."""
        return float(_USUAL_PASSES ** len(self._places.get(name, ())))

    def volume(self, indices: Iterable[Variable]) -> float:
        return _volume(map(self._length, indices))

    def _length(self, index: Variable) -> float:
        if (length := self._lengths.get(index)) is None:
            length = self._lengths[index] = self.size(self.context.extents[index])
        return length

    def elements(self, tensor: Declaration) -> float:
        """How many it would have if it were dense."""
        return _volume(map(self.size, tensor.shape))

    def entries(self, name: str) -> float:
        """How many elements a tensor stores."""
        if name not in self._entries:
            # In the order of the plan, since to recurse through a long chain would overflow the stack.
            is_chained = name in self.writers and self.context.tensors[name].has_gaps
            for own in (*takewhile(name.__ne__, self._uncounted if is_chained else ()), name):
                if own not in self._entries:
                    self._entries[own] = max(1.0, self._count(self.context.tensors[own]))
        return self._entries[name]

    def is_memory_bound(self, matrix: str, rows: int) -> bool:
        """Whether a pass along the dimension `rows` takes the time of memory, and not that of its loops."""
        tensor, entries = self.context.tensors[matrix], self.entries(matrix)
        is_large = entries * tensor.dtype.itemsize >= PAST_CACHES
        return is_large and entries >= _USUAL_ROW * self.size(tensor.shape[rows])

    def _count(self, tensor: Declaration) -> float:
        whole, writer = self.elements(tensor), self.writers.get(tensor.name)
        if tensor.has_gaps and (operand := self.operands.get(operand_behind(tensor) or tensor.name)):
            usual = min(whole, _USUAL_ROW * max(map(self.size, tensor.shape)))
            is_ragged = isinstance(tensor, Input) and tensor.source.component == sliced.RAGGED
            return (operand.counts[-1] if operand.counts else usual) * (_RAGGED if is_ragged else 1)
        if tensor.has_gaps and writer:
            count = min(whole, self.points(writer.value, nodes.free_indices(writer.target)))
            if isinstance(tensor, Ranked):
                return min(count, _USUAL_ROW * _volume(map(self.size, tensor.shape[:-1])))
            is_frontier = isinstance(tensor, Current) and len(tensor.shape) == 1
            return whole * _USUAL_FRONTIER if is_frontier else count
        if tensor.pattern:  # a step on the loops made it, so it has no writer in the plan
            beneath = (tensor.shape[slot.dimension] for slot in tensor.layout.slots[tensor.pattern.levels :])
            return min(whole, self.entries(tensor.pattern.owner) * _volume(map(self.size, beneath)))
        return whole

    def fraction(self, access: Access, bound: Collection[Variable]) -> float:
        """The share of the values of `bound` beneath which `access` has an entry."""
        tensor = self.context[access]
        operand = self.operands.get(tensor.original if isinstance(tensor, Copy) else tensor.name)
        fixed = [d for d, s in enumerate(access.subscripts) if set(nodes.variables_of(s)) <= set(bound)]
        if isinstance(tensor, Members):
            return 1 / _USUAL_GROUPS if len(fixed) == len(tensor.shape) else 1.0
        # Where several dimensions are fixed and others are not, entries tend to share them.
        count = self.entries(access.tensor) * (_CLUSTERING if 1 < len(fixed) < len(tensor.shape) else 1)
        is_counted = operand and operand.counts and fixed and not operand.format.is_blocked
        if operand and is_counted and set(operand.format.dimensions[: len(fixed)]) == set(fixed):
            count = min(count, max(1, operand.counts[len(fixed) - 1]))
        # A diagonal is seldom read unless it has entries, so an index counts once.
        extents = {access.plain[d] or d: tensor.shape[d] for d in fixed}
        return min(1.0, count / _volume(map(self.size, extents.values())))

    def _origins(self, atom: Expr, among: Container[str] | None = None) -> set[Expr]:
        """What is stored wherever a temporary is, since it was computed only there; of tensors `among`."""
        writer = self.writers.get(atom.access.tensor) if isinstance(atom, Stored) else None
        if not isinstance(atom, Stored) or writer is None or not writer.target.is_plain:
            return set()
        if writer.writes not in self._known_origins:
            self._known_origins[writer.writes] = []  # a recurrence reads itself
            direct = self.context.support(writer.value).implied
            every = (a for a in direct.union(*map(self._origins, direct)) if isinstance(a, Stored))
            plain = (a for a in every if a.access.is_plain and a.access.tensor != writer.writes)
            self._known_origins[writer.writes] = [
                a for a in plain if {*a.access.plain} <= {*writer.target.plain}
            ]
        renaming = dict(zip(writer.target.variables, atom.access.subscripts, strict=True))
        known = (a for a in self._known_origins[writer.writes] if among is None or a.access.tensor in among)
        return {nodes.substitute(origin, renaming) for origin in known}

    def density(self, formula: Support, bound: Collection[Variable]) -> float:
        """The orders of a block's loops have few sets of outer loops among them."""
        if (found := self._densities.get(key := (formula, frozenset(bound)))) is None:
            found = self._densities[key] = self._density(*key)
        return found

    def _density(self, formula: Support, bound: Collection[Variable]) -> float:
        stored = {part.access.tensor for part in formula.parts if isinstance(part, Stored)}
        required = formula.required if stored and formula.parts[1:] else ()
        implied = {atom for part in required for atom in self._origins(part, stored)}
        parts = [part for part in formula.parts if part not in implied]
        alike: dict[object, list[float]] = {}
        for access in (part.access for part in parts if isinstance(part, Stored)):
            pattern = self.context[access].pattern
            owner = pattern.owner if pattern else access.tensor
            key = (owner, access.subscripts) if formula.is_union else access.subscripts
            alike.setdefault(key, []).append(self.fraction(access, bound))
        shares = [self.density(part, bound) for part in parts if isinstance(part, Formula)]
        shares += map(min, alike.values())
        tests = [part for part in parts if not isinstance(part, Formula | Stored)]
        if formula.is_union:
            return min(1.0, sum(shares) + sum(self._share([test], bound) for test in tests))
        joined = [part.access for part in parts if isinstance(part, Stored)]
        excess = self.skew(joined, bound) * self._closing(joined, bound)
        # In the wrong order, a join costs a whole operand for each place, so even a few must be priced.
        passing = self._share(tests, bound, _FEW if len(joined) > 1 else 0)
        return min(math.prod(shares) * excess, *shares, 1.0) * passing

    def skew(self, joined: Sequence[Access], bound: Collection[Variable]) -> float:
        """By how much hubs multiply the paths through `joined`. A matrix with an entry a row has none."""

        def degree(access: Access, other: Access) -> float:
            middle = self.context.long_indices(access) & self.context.long_indices(other)
            return self.entries(access.tensor) / self.volume(middle)

        least = (min(degree(a, b), degree(b, a)) for a, b in forks(joined, self.context, bound))
        return min(SKEW, max(1, max(least, default=1)) ** 2)

    def _closing(self, joined: Sequence[Access], bound: Collection[Variable]) -> float:
        """How much likelier than chance it is that one of `joined` links the ends of a path."""
        long = self.context.long_indices
        ends = [long(a) ^ long(b) for a, b in forks(joined, self.context, bound)]
        links = (self.fraction(access, bound) for access in joined if long(access) in ends)
        return max(1, _CLOSING / max(links, default=1)) if ends else 1

    def _share(self, tests: Sequence[Expr], bound: Collection[Variable], few: int = 0) -> float:
        """Of the points that pass all of `tests`. Only thin ones and joins are known to hold any back.

        One that seldom holds does so at `few` places.
        """
        tests = [test for test in tests if all(index in bound for index in nodes.free_indices(test))]
        if rare := [nodes.free_indices(test) for test in tests if nodes.is_call(test, algebra.SELDOM)]:
            return min(min(_RARE, few / self.volume(own)) if own else 0 for own in rare)
        index = max(bounds.confined(*tests), key=lambda i: self.volume([i]), default=None)
        if index is None:
            return 1 / _USUAL_GROUPS if any(map(bounds.is_join, tests)) else 1.0
        band = bounds.band(index, *tests)
        rest = self._share([test for test in tests if not bounds.band(index, test)], bound)
        return rest * min(1.0, self.width(band) / self.volume([index]))

    def is_narrow(self, index: Variable, tests: Sequence[Expr]) -> bool:
        """Of an index that `tests` confine."""
        return self.width(bounds.band(index, *tests)) < self.volume([index])

    def width(self, band: Band) -> float:
        """Of a thin one. Between two indices, as in `k < j < i`, it is as wide as they are long."""
        is_point = any(nodes.accesses(a) == nodes.accesses(b) != [] for a in band.starts for b in band.stops)
        starts, stops = ([*filter(None, map(nodes.as_affine, ends))] for ends in (band.starts, band.stops))
        gaps = [b - a for a in starts for b in stops]
        widths = [self.volume(gap.variables[:1]) if gap.variables else self.size(gap) for gap in gaps]
        return min(widths) if widths else 1 if is_point else _USUAL_ROW

    def points(self, value: Expr, indices: Collection[Variable]) -> float:
        """At how many values of `indices` there is something of `value` present."""
        present, every = self.context.support(value), set(nodes.free_indices(value)) | set(indices)
        return max(1.0, min(self.volume(some) * self.density(present, some) for some in (indices, every)))


def forks(
    joined: Sequence[Access], context: Context, bound: Collection[Variable]
) -> list[tuple[Access, Access]]:
    """The pairs that make paths among the indices `bound`, as `A[i,j]` and `B[j,k]` do."""
    each = {a: context.long_indices(a).intersection(bound) for a in (joined if len(joined) > 1 else ())}
    return [(a, b) for (a, p), (b, q) in combinations(each.items(), 2) if p & q and p - q and q - p]


def _volume(sizes: Iterable[float]) -> float:
    return min(_VAST, math.prod(map(float, sizes)))
