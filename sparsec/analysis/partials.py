"""Temporaries that hold a partial result for each thread, and the results that can hold the first."""

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.frozen import frozen
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.axes import THREADS
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in
from sparsec.ir.blocks.tensors import Input, Scratch
from sparsec.ir.notation.nodes import Access, Expr


@frozen(slots=True)
class Partials:
    """Each iteration of the loops over `indices` has one share of a tensor to itself.

    The first share is stored in `host`, if there is one: the tensor into which all are then combined.
    """

    indices: frozenset[Variable]
    host: str | None = None


def find_partials(analysis: Analysis) -> dict[str, Partials]:
    """By tensor. The inits have been placed."""
    found = {}
    for name, buffer in analysis.buffers.items():
        if not _is_plain(buffer) or not _is_by_thread(buffer):
            continue
        uses = [(s, a) for s in analysis.sites for a in (s.block.target, *s.block.reads) if a.tensor == name]
        loops = [_picking(site, access, buffer) for site, access in uses]
        # Threads that divide a share further fix up its borders from outside the loop that picks it.
        around = analysis.writers[name].loops(len(buffer.scope))
        parallel = (loop for loop in around if loop.mode == "parallel")
        if all(loops) and all(loop in loops for loop in parallel):
            readers = [site for site, access in uses if access is not site.block.target]
            is_hosted = len(readers) == 1 and _only_combines(readers[0], buffer, analysis)
            is_hosted &= analysis.places.get(name) == analysis.places.get(readers[0].block.writes)
            indices = frozenset(loop.axis.variable for loop in loops if loop)
            found[name] = Partials(indices, readers[0].block.writes if is_hosted else None)
    return found


def _is_plain(buffer: Buffer) -> bool:
    """Whether it is one dense array, which starts anew whenever its scope is entered."""
    tensor = buffer.tensor
    is_special = tensor.is_state or tensor.double_buffered or isinstance(tensor, Scratch)
    return not (isinstance(tensor, Input) or buffer.layout or buffer.has_flag_array or is_special)


def _is_by_thread(buffer: Buffer) -> bool:
    return len(buffer.windows) > 1 and buffer.windows[0].size == THREADS


def _picking(site: Site, access: Access, buffer: Buffer) -> Loop | None:
    """The loop that picks the share of `access`, if it runs its iterations one by one."""
    for loop in site.loops():
        if loop.intrinsic or loop.mode == "vectorize":
            break
        if loop.axis.variable == access.plain[buffer.windows[0].dimension]:
            return loop
    return None


def _only_combines(reader: Site, buffer: Buffer, analysis: Analysis) -> bool:
    """Whether `reader` folds the shares, element for element, into a tensor that is laid out like each."""
    block, source = reader.block, reader.block.value
    target = analysis.target(block)
    if not isinstance(source, Access) or block.monoid is None or not block.target.is_plain:
        return False
    loop = _picking(reader, source, buffer)

    def layout(access: Access, held: Buffer) -> list[object]:
        return [(access.plain[w.dimension], w.size, w.base, w.counter) for w in held.windows]

    def inits(held: Buffer) -> list[Expr]:
        blocks = (site.block for site in analysis.sites)
        return [b.value for b in blocks if b.role == "init" and b.writes == held.tensor.name]

    is_alike = (target.mark, target.scope) == (buffer.mark, buffer.scope)
    is_alike = is_alike and layout(block.target, target) == layout(source, buffer)[1:]
    is_alone = loop is not None and blocks_in(loop) == [block]
    can_host = _is_plain(target) and not _is_by_thread(target)
    return can_host and is_alike and is_alone and inits(target) == inits(buffer) == [block.identity]
