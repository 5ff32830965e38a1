"""Proposes random schedule steps for the loops that a kernel has so far. Many are illegal on purpose."""

import itertools

from support.formats import random_format
from support.tree import Apply, Read, Reduce, assignments, free_indices, reads, spell, walk

INTRINSICS = {1: ["dot", "axpy"], 2: ["gemv"], 3: ["gemm"]}
WEIGHTS = {
    "split": 5, "fuse": 2.5, "reorder": 4, "parallel": 3, "vectorize": 2, "unroll": 1.5, "prefetch": 1,
    "rfactor": 2.5, "decompose_reduction": 1.5, "blockize": 2.5, "tensorize": 0.7, "cache_read": 2,
    "cache_write": 2, "precompute": 1.5, "convert": 0.7, "compute_at": 4, "compute_inline": 1.2,
    "compute_root": 0.8, "compute_with": 2, "double_buffer": 1.2, "slice_rows": 0.7, "by_diagonals": 0.7,
    "distribute": 0.7, "bucket_rows": 1, "reverse_compute_at": 2.5, "storage_align": 1,
    "main_diagonal": 0.3, "expand": 1, "group": 0.2, "widen": 0.7, "reuse": 0.2, "restrict": 1,
    "lanes": 1.5, "threaded_reduction": 1, "entry_chunks": 1, "tile": 1.5, "accumulate": 0.2,
    "by_symmetry": 0.7, "shortlist": 0.3, "presort": 0.2, "align": 0.5, "aggregate": 0.3,
    "compress": 1,
}  # fmt: skip
_FOR_A_CPU = ("parallel", "tensorize", "threaded_reduction", "entry_chunks")
DEVICE_WEIGHTS = {form: weight for form, weight in WEIGHTS.items() if form not in _FOR_A_CPU} | {
    "bind": 12, "atomic": 2, "shared_read": 4, "row_groups": 6, "shuffled_reduction": 6,
}  # fmt: skip
AXES = [f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xxxyyz"]
NEED_SEVERAL_BLOCKS = (
    "compute_at", "compute_inline", "compute_root", "compute_with", "double_buffer", "reverse_compute_at",
    "storage_align", "reuse", "restrict", "compress",
)  # fmt: skip


class Proposer:
    """Each method returns a list of steps: the one of its name, or an idiom that chance rarely reaches."""

    def __init__(self, rng, case):
        self.rng, self.case = rng, case
        self.statements = assignments(case.program.statements)
        self.serial = itertools.count(1)
        self.extents = dict(case.program.extents)
        self.blocks, self.block, self.loops = {}, None, []

    def propose(self, blocks):
        """`blocks` maps each block's name to its loops, from the outermost inward."""
        self.blocks = blocks
        with_loops = [name for name, loops in blocks.items() if loops]
        if not with_loops:
            return []
        self.block = self.rng.choice(with_loops)
        self.loops = list(blocks[self.block])
        weights = DEVICE_WEIGHTS if self.case.options.get("target") == "cuda" else WEIGHTS
        forms = [form for form in weights if len(blocks) > 1 or form not in NEED_SEVERAL_BLOCKS]
        (form,) = self.rng.choices(forms, [weights[form] for form in forms])
        return getattr(self, form)()

    def _at(self, loop):
        return f"{self.block}.{loop}"

    def _loop(self):
        return self._at(self.rng.choice(self.loops))

    def _often(self, loop):
        return self._at(loop) if self.rng.random() < 0.6 else self._loop()

    def _fresh(self, stem):
        return f"{stem}{next(self.serial)}"

    def _other_block(self):
        return self.rng.choice([name for name in self.blocks if name != self.block])

    def _accesses(self):
        statements = self.statements
        own = [statement for statement in statements if self.block.startswith(statement.target.name)]
        found = [read for statement in own or statements for read in reads(statement.body)]
        return [read for read in found if read.subscripts] or [statements[-1].target]

    def _split(self, loop, how=None):
        outer, inner = self._fresh("outer"), self._fresh("inner")
        if how is None:
            n = self.extents.get(loop, self.rng.choice(list(self.extents.values())))
            how = self.extents[inner] = self.rng.choice([1, max(min(n, 40), 1), min(n, 40) + 1, 2, 3, 4, 8])
        return f"split({self._at(loop)}, {outer}, {inner}, {how})", outer, inner

    def slice_rows(self):
        return [f"slice_rows({self.block}, {self.rng.choice(['1', '2, longest=2', '4', '8'])})"]

    def bucket_rows(self):
        return [f"bucket_rows({self.block}, {self.rng.choice(['1', '2', '1, 2', '1, 4', '3, 8'])})"]

    def by_diagonals(self):
        return [f"by_diagonals({self.block})"]

    def by_symmetry(self):
        return [f"by_symmetry({self.block})"]

    def main_diagonal(self):
        return [f"main_diagonal({self.block})"]

    def distribute(self):
        return [f"distribute({self.block})"]

    def expand(self):
        return [f"expand({self.block})"]

    def group(self):
        return [f"group({self.block})"]

    def aggregate(self):
        return [f"aggregate({self.block}, {self.rng.choice([0, 0, 1])})"]

    def shortlist(self):
        return [f"shortlist({self.block})"]

    def presort(self):
        return [f"presort({self.block})"]

    def accumulate(self):
        return [f"accumulate({self.block})"]

    def widen(self):
        return [f"widen({self.block})"]

    def split(self):
        loop, roll = self.rng.choice(self.loops), self.rng.random()
        parts = self.rng.choice(['parts="threads"', "parts=1", "parts=3"])
        step, outer, _ = self._split(loop, parts if roll < 0.2 else None)
        if roll < 0.7:
            return [step]
        steps = [step.removesuffix(")") + ', by="coordinate")']
        above = self.loops[: self.loops.index(loop)]
        if above and self.rng.random() < 0.5:
            steps.append(f"reorder({', '.join(map(self._at, [outer, *above]))})")
        return steps

    def _fuse(self):
        first = self.rng.randrange(max(len(self.loops) - 1, 1))
        outer, inner = self.loops[first], self.loops[(first + 1) % len(self.loops)]
        fused = self._fresh("fused")
        return f"fuse({self._at(outer)}, {self._at(inner)}, {fused})", fused

    def fuse(self):
        return [self._fuse()[0]]

    def reorder(self):
        chosen = self.rng.sample(self.loops, self.rng.randint(min(2, len(self.loops)), len(self.loops)))
        if chosen == sorted(chosen, key=self.loops.index):
            chosen.reverse()
        return [f"reorder({', '.join(map(self._at, chosen))})"]

    def parallel(self):
        how = self.rng.choice(["", "", "", ", atomic=True", ", atomic=True", ", dynamic=True", ", chunk=2"])
        return [f"parallel({self._often(self.loops[0])}{how})"]

    def bind(self):
        return [f'bind({self._loop()}, "{self.rng.choice(AXES)}")']

    def atomic(self):
        return [f"atomic({self.block})"]

    def shared_read(self):
        return [self.cache_read()[0].removesuffix(")") + ', scope="shared")']

    def row_groups(self):
        step, outer, inner = self._split(self.loops[0], self.rng.choice([1, 2, 3, 8]))
        axis = self.rng.choice("xy")
        return [
            step,
            f'bind({self._at(outer)}, "blockIdx.x")',
            f'bind({self._at(inner)}, "threadIdx.{axis}")',
        ]

    def shuffled_reduction(self):
        step, _, inner = self._split(self.loops[-1], self.rng.choice([2, 4, 8, 32]))
        return [step, f"rfactor({self._at(inner)})", f'bind({self.block}_rf.{inner}, "threadIdx.x")']

    def vectorize(self):
        return [f"vectorize({self._often(self.loops[-1])})"]

    def unroll(self):
        return [f"unroll({self._often(self.loops[-1])})"]

    def prefetch(self):
        name = self.rng.choice(self._accesses()).name
        return [f"prefetch({name}, {self._loop()}, {self.rng.choice([1, 2, 8, 64])})"]

    def rfactor(self):
        return [f"rfactor({self._often(self.loops[-1])}{self.rng.choice(['', '', ', axis=0', ', axis=1'])})"]

    def decompose_reduction(self):
        return [f"decompose_reduction({self._loop()})"]

    def blockize(self):
        return [f"blockize({self._loop()}{self.rng.choice(['', ', inner_init=True'])})"]

    def tensorize(self):
        depth = self.rng.randint(1, min(3, len(self.loops)))
        return [f'tensorize({self._at(self.loops[-depth])}, "{self.rng.choice(INTRINSICS[depth])}")']

    def cache_read(self):
        access = self.rng.choice(self._accesses())
        if self.rng.random() < 0.35:
            return [f'cache_read({access}, {self._loop()}, format="dense")']
        return [f"cache_read({access.name}, {self._loop()})"]

    def cache_write(self):
        return [f"cache_write({self.block}, {self._loop()})"]

    def precompute(self):
        statement = self.rng.choice(self.statements)
        parts = [node for node in walk(statement.body) if isinstance(node, Apply | Reduce) and reads(node)]
        part = self.rng.choice(parts or [statement.body])
        indices = free_indices(part)
        if self.rng.random() < 0.7:
            # Indices that nothing else uses are summed inside the temporary.
            inside = {id(read) for read in reads(part)}
            needed = free_indices([read for read in reads(statement) if id(read) not in inside])
            indices = [index for index in indices if index in needed]
        if self.rng.random() < 0.3:
            self.rng.shuffle(indices)
        return [f"precompute({Read(self._fresh('Pre'), tuple(indices))} = {spell(part)})"]

    def convert(self):
        access = self.rng.choice(self._accesses())
        if not 0 < len(access.subscripts) <= 4:
            return []
        return [f'convert({access.name}, "{random_format(self.rng, len(access.subscripts)).text}")']

    def _producer(self):
        names = list(self.blocks)
        return self.rng.choice(names[:-1] if self.rng.random() < 0.85 else names)

    def compute_at(self):
        producer = self._producer()
        consumers = [name for name, loops in self.blocks.items() if name != producer and loops]
        if consumers:
            self.block = self.rng.choice(consumers)
            self.loops = list(self.blocks[self.block])
        return [f"compute_at({producer}, {self._often(self.loops[0])})"]

    def reverse_compute_at(self):
        names = list(self.blocks)
        later = names[names.index(self.block) + 1 :] or names
        return [f"reverse_compute_at({self.rng.choice(later[:2])}, {self._often(self.loops[0])})"]

    def storage_align(self):
        padding = self.rng.choice(["4", "8, 1", "2, 3"])
        return [f"storage_align({self._producer()}, {self.rng.choice([0, -2])}, {padding})"]

    def align(self):
        return [f"align({self.rng.choice(self._accesses()).name})"]

    def compute_inline(self):
        return [f"compute_inline({self._producer()})"]

    def reuse(self):
        return [f"reuse({self._producer()}, {self._producer()})"]

    def restrict(self):
        return [f"restrict({self._producer()})"]

    def compress(self):
        return [f"compress({self._producer()})"]

    def compute_root(self):
        return [f"compute_root({self._producer()})"]

    def compute_with(self):
        other = self._other_block()
        loop = self.rng.choice([loop for loop in self.loops if loop in self.blocks[other]] or self.loops)
        return [f"compute_with({self._at(loop)}, {other}.{loop})"]

    def double_buffer(self):
        is_scan = self.case.program.scan
        return [f"double_buffer({self.statements[0].target.name if is_scan else self._producer()})"]

    def lanes(self):
        step, _, inner = self._split(self.loops[-1])
        return [step, f"rfactor({self._at(inner)})", f"vectorize({self.block}_rf.{inner})"]

    def threaded_reduction(self):
        step, outer, _ = self._split(
            self.rng.choice(self.loops), self.rng.choice(['parts="threads"', "parts=3", None])
        )
        return [step, f"rfactor({self._at(outer)})", f"parallel({self.block}_rf.{outer})"]

    def entry_chunks(self):
        fuse, fused = self._fuse()
        split, outer, _ = self._split(fused, self.rng.choice(['parts="threads"', None, None]))
        return [fuse, split, f"parallel({self._at(outer)})"]

    def tile(self):
        """Gather loops of constant extent at the bottom of the nest, and hand them to a micro-kernel."""
        fixed = [loop for loop in self.loops if loop.endswith("_inner")]
        others = [loop for loop in self.loops if not loop.endswith(("_inner", "_outer"))]
        count = self.rng.randint(0, 1) if fixed else self.rng.randint(1, 3)
        steps, order, tile = [], [loop for loop in self.loops if loop not in fixed], list(fixed)
        for loop in others[len(others) - count :]:
            step, outer, inner = self._split(loop)
            steps.append(step)
            order[order.index(loop)] = outer
            tile.append(inner)
        if not tile or len(tile) > 3:
            return steps
        if len(order + tile) > 1:
            steps.append(f"reorder({', '.join(map(self._at, order + tile))})")
        return [*steps, f'tensorize({self._at(tile[0])}, "{self.rng.choice(INTRINSICS[len(tile)])}")']
