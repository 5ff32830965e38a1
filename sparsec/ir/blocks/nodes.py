"""The tree of loops and blocks, and ways to find and replace its nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from operator import is_
from typing import Literal, get_args

from sparsec.frozen import frozen
from sparsec.ir.affine import Variable
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.axes import Axis, Bindings, inside_of
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.definitions import Intrinsic
from sparsec.ir.notation.nodes import Access, Subscript

GridAxis = Literal["blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"]
GRID_AXES: tuple[str, ...] = get_args(GridAxis)
Mode = Literal["", "parallel", "vectorize", "unroll", GridAxis]


class _Parent:
    """A node with a body. A step keeps most nodes as they are, so each remembers what lies inside it."""

    body: Body

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(blocks_in(*self.body))

    @cached_property
    def tensors(self) -> tuple[str, ...]:
        """Those that its blocks access, or whose entries its loops count."""
        inner = (name for node in self.body for name in tensors_in(node))
        counted = (entries.access.tensor for entries in self.axis.entries) if isinstance(self, Loop) else ()
        return tuple(dict.fromkeys([*counted, *inner]))


@frozen
class Loop(_Parent):
    """A loop over `axis`. One with an `intrinsic` is the top of a tile, which a call of that replaces.

    The last three fields serve intrinsics that can overwrite a tile, and so need no init. `phase` says which
    of its functions is called. `first` is the body of the first iteration, which overwrites. `otherwise` is
    the init, for a loop without iterations and for a tile that is too small for the call.
    """

    axis: Axis
    body: Body
    mode: Mode = ""
    prefetches: tuple[tuple[str, int], ...] = ()
    chunk: int | None = None  # the iterations that a thread takes whenever it is free; 0 leaves that open
    intrinsic: Intrinsic | None = None
    phase: Literal["update", "compute", "init"] = "update"
    first: Body = ()
    otherwise: Body = ()

    @property
    def is_concurrent(self) -> bool:
        """Whether its iterations run at the same time, in threads or in the lanes of vectors."""
        return self.mode not in ("", "unroll")

    @property
    def is_sequential(self) -> bool:
        """Whether each iteration depends on the one before, as the steps of a scan do."""
        return self.axis.is_sequential

    @property
    def is_recurrent(self) -> bool:
        return self.axis.roots[0].is_recurrent

    @property
    def why_in_order(self) -> str:
        """Of a sequential loop."""
        kind = "recurrence" if self.is_recurrent else "scan"
        return f"each step of the {kind} {self.axis.name} depends on the one before"


@frozen
class Group(_Parent):
    """An outer block, made by `blockize`."""

    name: str
    body: Body
    inner_init: bool


Node = Loop | Group | Block
Body = tuple[Node, ...]
Address = tuple[int, ...]


@frozen(slots=True)
class Function:
    """Temporaries are allocated at the innermost node that encloses all their uses."""

    context: Context
    body: Body

    inits_placed: bool = False

    @property
    def outermost(self) -> list[Site]:
        return [Site(node, (number,), ()) for number, node in enumerate(self.body)]

    @property
    def has_threads(self) -> bool:
        return any(site.loop.mode == "parallel" for site in loop_sites(self.body))

    def contents(self, nest: Site) -> Contents:
        """Of an outermost nest. Every function that has it at that place gets the same object."""
        return self.context.recall((Contents, nest.address), (nest.node,), lambda: Contents.of(nest))


@frozen(slots=True, eq=False)
class Contents:
    """What an outermost nest holds."""

    blocks: list[Site]
    loops: list[Site]
    uses: dict[str, list[tuple[Site, Access]]]  # of each tensor

    @staticmethod
    def of(nest: Site) -> Contents:
        found = Contents([], [], {})
        for site in nest.within():
            if isinstance(site.node, Loop):
                found.loops.append(site)
            elif isinstance(site.node, Block):
                found.blocks.append(site)
                for access in site.node.accesses:
                    found.uses.setdefault(access.tensor, []).append((site, access))
        return found


@frozen(slots=True)
class Site:
    """A node with the nodes that enclose it, outermost first."""

    node: Node
    address: Address
    above: tuple[Loop | Group, ...]

    @property
    def block(self) -> Block:
        assert isinstance(self.node, Block)
        return self.node

    @property
    def loop(self) -> Loop:
        assert isinstance(self.node, Loop)
        return self.node

    def loops(self, start: int = 0, stop: int | None = None) -> list[Loop]:
        return [node for node in self.above[start:stop] if isinstance(node, Loop)]

    def loop_sites(self, start: int = 0) -> list[Site]:
        """Those of the enclosing loops from depth `start` on."""
        return [self.ancestor(d) for d in range(start, len(self.above)) if isinstance(self.above[d], Loop)]

    def bindings(self, depth: int | None = None) -> Bindings:
        return inside_of(*[node.axis for node in self.above[:depth] if isinstance(node, Loop)])

    def ancestor(self, depth: int) -> Site:
        """The site of the enclosing node at `depth`, or this one at its own depth."""
        return Site((*self.above, self.node)[depth], self.address[: depth + 1], self.above[:depth])

    def children(self, body: Body = ()) -> list[Site]:
        """The sites of the node's own body, or of `body` in its place."""
        assert not isinstance(self.node, Block)
        above = (*self.above, self.node)
        return [Site(node, (*self.address, n), above) for n, node in enumerate(body or self.node.body)]

    def within(self) -> Iterator[Site]:
        """This site and all those inside it, parents first."""
        yield self
        if not isinstance(self.node, Block):
            yield from sites(self.node.body, self.address, (*self.above, self.node))

    @property
    def instead(self) -> list[Site]:
        """The sites of what runs if the loop does not."""
        return [Site(node, (*self.address, -1, n), self.above) for n, node in enumerate(self.loop.otherwise)]

    def depth_of(self, axis: Axis) -> int:
        """Of the enclosing loop over `axis`."""
        return next(d for d, node in enumerate(self.above) if isinstance(node, Loop) and node.axis == axis)

    def loop_over(self, axis: Axis) -> Loop:
        return self.ancestor(self.depth_of(axis)).loop

    def is_within(self, address: Address) -> bool:
        return self.address[: len(address)] == address


def sites(body: Body, address: Address = (), above: tuple[Loop | Group, ...] = ()) -> Iterator[Site]:
    """Of every node, parents first."""
    stack = [Site(node, (*address, number), above) for number, node in enumerate(body)][::-1]
    while stack:
        yield (site := stack.pop())
        if not isinstance(site.node, Block):
            stack += reversed(site.children())


def block_sites(body: Body) -> list[Site]:
    return [site for site in sites(body) if isinstance(site.node, Block)]


def sites_using(body: Body, tensors: Set[str]) -> list[Site]:
    """Those of the blocks that read or write any of `tensors`. Other nests are not entered."""
    nests = (Site(node, (n,), ()) for n, node in enumerate(body) if not tensors.isdisjoint(tensors_in(node)))
    every = (site for nest in nests for site in nest.within() if isinstance(site.node, Block))
    return [site for site in every if not tensors.isdisjoint(tensors_in(site.node))]


def loop_sites(body: Body) -> list[Site]:
    return [site for site in sites(body) if isinstance(site.node, Loop)]


def blocks_in(*nodes: Node) -> list[Block]:
    return [block for node in nodes for block in ((node,) if isinstance(node, Block) else node.blocks)]


def tensors_in(node: Node) -> Sequence[str]:
    return [access.tensor for access in node.accesses] if isinstance(node, Block) else node.tensors


def written(*nodes: Node) -> set[str]:
    return {block.writes for block in blocks_in(*nodes)}


def read(*nodes: Node) -> set[str]:
    return {access.tensor for block in blocks_in(*nodes) for access in block.reads}


def used(*nodes: Node) -> set[str]:
    return read(*nodes) | written(*nodes)


def body_at(body: Body, address: Address) -> Body:
    for number in address:
        node = body[number]
        assert not isinstance(node, Block)
        body = node.body
    return body


def with_body(body: Body, address: Address, new: Iterable[Node]) -> Body:
    """`body` with the children of the node at `address` replaced. A loop that is left empty goes."""
    if not address:
        return tuple(new)
    node = body[address[0]]
    assert not isinstance(node, Block)
    inner = with_body(node.body, address[1:], new)
    return (*body[: address[0]], *([replace(node, body=inner)] if inner else []), *body[address[0] + 1 :])


def replaced(body: Body, address: Address, *new: Node) -> Body:
    siblings = body_at(body, address[:-1])
    return with_body(body, address[:-1], (*siblings[: address[-1]], *new, *siblings[address[-1] + 1 :]))


def nest(loops: Sequence[Loop], *body: Node) -> Body:
    """`body` inside `loops`, whose own bodies are ignored."""
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def partition(body: Body, tensors: Set[str]) -> tuple[Body, Body]:
    """`body` with only the blocks that write `tensors`, and with only the others."""
    stage, rest = list[Node](), list[Node]()
    for node in body:
        if tensors.isdisjoint(tensors_in(node)):
            rest.append(node)
        else:
            stage += map_blocks((node,), lambda block: block if block.writes in tensors else None)
            rest += map_blocks((node,), lambda block: None if block.writes in tensors else block)
    return tuple(stage), tuple(rest)


def map_blocks(body: Body, change: Callable[[Block], Block | None]) -> Body:
    """Replace each block. Those that become None go, along with loops that are left empty."""
    result: list[Node] = []
    for node in body:
        if isinstance(node, Block):
            result += filter(None, [change(node)])
        elif inner := map_blocks(node.body, change):
            is_same = len(inner) == len(node.body) and all(map(is_, inner, node.body))
            result.append(node if is_same else replace(node, body=inner))  # what is known of it still serves
    return tuple(result)


def substitute(node: Node, values: Mapping[Variable, Subscript]) -> Node:
    if isinstance(node, Block):
        return node.substitute(values)
    node = replace(node, body=tuple(substitute(child, values) for child in node.body))
    return replace(node, axis=axes.substitute(node.axis, values)) if isinstance(node, Loop) else node


def common_address(found: Iterable[Site]) -> Address:
    """The path of the innermost node that encloses them all."""
    shared: list[int] = []
    for numbers in zip(*(site.address[:-1] for site in found), strict=False):
        if len(set(numbers)) > 1:
            break
        shared.append(numbers[0])
    return tuple(shared)
