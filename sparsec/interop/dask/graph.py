"""Lays out the tasks of the stages: splitting blocks, running kernels, and combining in a tree."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any

from dask.base import tokenize

from sparsec.interop.dask import tasks
from sparsec.interop.dask.programs import Programs, Read
from sparsec.interop.dask.stages import Stage, Staging
from sparsec.interop.dask.tiling import Edges
from sparsec.ir.affine import Variable

Key = tuple[Any, ...]


def positions(edges: Sequence[Edges]) -> list[tuple[int, ...]]:
    return list(product(*(range(len(along) - 1) for along in edges)))


def block_shape(edges: Sequence[Edges], position: Sequence[int]) -> tuple[int, ...]:
    return tuple(along[n + 1] - along[n] for along, n in zip(edges, position, strict=True))


class TaskGraph:
    """A block of a tensor has the key `(names[tensor], *position)`.

    All that a task needs besides blocks is bound to its function, where Dask does not look for keys.
    """

    def __init__(self, staging: Staging, labels: Mapping[str, str], threads: int) -> None:
        """`labels` are the user's names for tensors."""
        self.staging, self.labels, self.threads = staging, labels, threads
        self.tasks: dict[Any, Any] = {}
        self.names: dict[str, str] = {}

    def add_value(self, tensor: str, value: Any, token: str) -> None:
        """An operand that is in memory, as one block."""
        name = self.names[tensor] = f"sparsec_operand-{token}"
        self.tasks[name, *(0 for _ in self.staging.tilings[tensor].edges)] = value

    def add_array(self, tensor: str, array: Any, expected: tasks.ChunkType) -> None:
        """A Dask array, without its empty chunks."""
        edges = self.staging.tilings[tensor].edges
        name = self.names[tensor] = f"sparsec_chunk-{tokenize(array.name, repr(expected))}"
        kept = [[n for n, length in enumerate(lengths) if length] or [0] for lengths in array.chunks]
        for position, chunk in zip(positions(edges), product(*kept), strict=True):
            check = partial(tasks.checked_chunk, expected, chunk, block_shape(edges, position))
            self.tasks[name, *position] = (check, (array.name, *chunk))

    def add_stage(self, stage: Stage, programs: Programs, finish: Callable[..., Any] = itemgetter(0)) -> None:
        """`finish` makes a block of the target from the outputs of its last kernel."""
        target, cuts = stage.statement.target, stage.cuts
        edges = self.staging.tilings[target.tensor].edges
        sources = [(self.names[read.tensor], read.along) for read in programs.reads]
        sizes = {name.name: self.staging.extents[name] for name in programs.variables}
        token = tokenize(repr((programs.block, sources, cuts, sizes, edges, self.threads, finish)))
        name = self.names[target.tensor] = f"sparsec_{target.tensor}-{token}"
        pieces = [self._pieces(read, cuts) for read in programs.reads]
        for position in positions(edges):
            level: list[Any] = []
            for part in positions([cuts[variable] for variable in stage.reduced]):
                place = dict(zip([*target.plain, *stage.reduced], position + part, strict=True))
                bounds = {v.name: along[place[v] : place[v] + 2] for v, along in cuts.items()}
                starts = {index: start for index, (start, _) in bounds.items()}
                lengths = {index: stop - start for index, (start, stop) in bounds.items()}
                window = tasks.Window(starts, sizes | lengths, block_shape(edges, position))
                run = partial(tasks.run_block, programs.block, self.threads, window)
                level.append((run, *(piece(place) for piece in pieces)))
            self.tasks[name, *position] = (finish, self._tree(level, programs, token, position))

    def _tree(self, level: list[Any], programs: Programs, token: str, position: tuple[int, ...]) -> Any:
        """The task that combines those of `level`. Neighbours are paired, so they stay in order."""
        depth = 0
        while len(level) > 1:
            assert programs.combine is not None
            name = f"sparsec_{'combine' if depth else 'partial'}-{token}"
            keys = [(name, *position, depth, number) for number in range(len(level) // 2 * 2)]
            self.tasks.update(zip(keys, level, strict=False))
            combine = partial(tasks.combine, programs.combine, self.threads)
            pairs = zip(keys[::2], keys[1::2], strict=True)
            level, depth = [*((combine, *pair) for pair in pairs), *level[len(keys) :]], depth + 1
        return level[0]

    def _pieces(self, read: Read, cuts: Mapping[Variable, Edges]) -> Callable[[Mapping[Any, int]], Key]:
        """Gives the key of what `read` takes at a place. The tasks that split blocks are added on demand."""
        name, held = self.names[read.tensor], self.staging.tilings[read.tensor].edges
        wanted = [cuts[v] if isinstance(v, Variable) else held[n] for n, v in enumerate(read.along)]
        operand = f"a block of {self.labels.get(read.tensor, read.tensor)}"
        token = tokenize(name, wanted)
        firsts = [[bisect_right(fine, edge) - 1 for edge in held[n]] for n, fine in enumerate(wanted)]

        def piece(place: Mapping[Any, int]) -> Key:
            position = [place[v] if isinstance(v, Variable) else v for v in read.along]
            block, inside, inner = [], [], []
            for number, fine, along, first in zip(position, wanted, held, firsts, strict=True):
                own = number if fine == along else bisect_right(first, number) - 1
                low, high = (own, own + 1) if fine == along else first[own : own + 2]
                block.append(own)
                inside.append(number - low)
                inner.append([edge - along[own] for edge in fine[low : high + 1]])
            if all(len(along) == 2 for along in inner):
                return (name, *block)
            whole, key = (f"sparsec_split-{token}", *block), (f"sparsec_piece-{token}", *position)
            self.tasks[whole] = (partial(tasks.split, operand, inner), (name, *block))
            self.tasks[key] = (itemgetter(tuple(inside)), whole)
            return key

        return piece
