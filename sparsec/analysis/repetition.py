"""Which `while` loops enclose each block.

A function lists its nests one after another, with no node for such a loop. The flow of data places them: a
block is inside if it depends on what the loop carries, and the next pass depends on it. So no step has to
know of loops, and what a pass does not change is computed once, in front.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from sparsec.frozen import frozen
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Carried
from sparsec.ir.notation.program import WhileLoop

Place = tuple[WhileLoop, ...]  # the enclosing loops, outermost first


@frozen(slots=True)
class Repeated:
    loop: WhileLoop
    body: tuple[Site | Repeated, ...]


def places(blocks: Iterable[Block], context: Context) -> dict[str, Place]:
    """Of each tensor that is computed inside a loop."""
    sources, readers, found = defaultdict(set), defaultdict(set), defaultdict[str, Place](tuple)
    for block in blocks if context.loops else ():
        for source in (*(access.tensor for access in block.reads), *context[block.target].needs):
            for name in {block.writes, lasting(block.writes, context)}:
                sources[name].add(source)
                readers[source].add(name)
    for loop in context.loops:
        inner = [other for other in context.loops if other.condition in loop.tensors]
        own = {name for other in inner for pair in other.carried for name in pair}
        own |= {following for _, following in loop.carried}
        varying = _reached(own | set(dict(loop.carried)), readers, loop.exits)
        for name in varying & _reached(own | (varying & context.flags), sources, dict(loop.carried)):
            found[name] += (loop,)
    return dict(found)


def lasting(name: str, context: Context) -> str:
    """The tensor that ends up with what is written to `name`."""
    tensor = context.tensors[name]
    return tensor.into if isinstance(tensor, Carried) else name


def _reached(start: set[str], edges: Mapping[str, set[str]], barred: Container[str]) -> set[str]:
    found, pending = set(start), list(start)
    for name in pending:
        new = [other for other in edges.get(name, ()) if other not in found and other not in barred]
        found.update(new)
        pending += new
    return found


def arranged(nests: Sequence[tuple[Site, Place]], depth: int = 0) -> tuple[Site | Repeated, ...]:
    """Each loop stands where the last of its nests does. The others among those go in front of it."""
    result: list[Site | Repeated] = []
    for site, place in nests:
        members = [(s, p) for s, p in nests if p[depth : depth + 1] == place[depth : depth + 1]]
        if len(place) == depth:
            result.append(site)
        elif members[-1][0] is site:
            result.append(Repeated(place[depth], arranged(members, depth + 1)))
    return tuple(result)


def nests_in(*items: Site | Repeated) -> list[Site]:
    return [
        site for item in items for site in (nests_in(*item.body) if isinstance(item, Repeated) else [item])
    ]
