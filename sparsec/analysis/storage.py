"""Where each tensor lives, and how little of it has to exist there at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from sparsec.analysis.graph import sparse_indices
from sparsec.analysis.paths import AccessPath
from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Bindings
from sparsec.ir.blocks.nodes import Address, Contents, Function, Site, common_address
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Carried, Declaration, Input, Temporary
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored, Subscript, is_stepped, variables_of
from sparsec.ir.notation.support import EVERYWHERE, NOWHERE, Support, all_of


@frozen(slots=True)
class Window:
    """The stretch of one dense dimension that is held: `size` elements from `base`.

    With a `counter`, elements are numbered by entry rather than by coordinate. With `wraps`, the
    dimension is a ring.
    """

    dimension: int
    size: Affine
    base: Affine = Affine()
    counter: Variable | None = None
    wraps: bool = False


@frozen(slots=True)
class Buffer:
    """Values are indexed by the position in `levels`, if there are any, and then by the `windows`."""

    tensor: Declaration
    scope: Address  # of the node in whose body it is allocated
    bindings: Bindings  # at the scope
    windows: tuple[Window, ...] = ()
    layout: Format | None = None  # of the levels; its slots name the tensor's own dimensions
    levels: int = 0
    owner: Declaration | None = None  # of those levels, if they are borrowed
    fixed_levels: int = 0  # how many of them are fixed by the loops around it, and so take no room
    flags: tuple[int, ...] | None = None  # the dimensions on which presence depends, if it is recorded
    mark: Literal["+0", "-0"] | None = None  # the zero that stands for "absent", in place of flags

    @property
    def is_assembled(self) -> bool:
        return self.layout is not None and self.tensor.is_assembled

    @property
    def has_flag_array(self) -> bool:
        return self.flags is not None and not self.mark

    def flagged(self, windows: Iterable[Window]) -> tuple[Window, ...]:
        """Those of its `windows` by which the flags are indexed."""
        return tuple(window for window in windows if window.dimension in (self.flags or ()) or window.counter)

    def path(self, access: Access) -> AccessPath | None:
        if self.layout is None:
            return None
        owner = self.owner or self.tensor
        stored = self.owner.layout if self.owner else self.layout
        runs = [stored.repeats(level) and not owner.is_raw for level in range(self.levels)]
        return AccessPath.through(owner.name, self.layout, access, runs)


def allocate(function: Function) -> dict[str, Buffer]:
    context, flags, users = function.context, function.context.flags, dict[str, list[Contents]]()
    for contents in map(function.contents, function.outermost):
        for name in contents.uses:
            users.setdefault(name, []).append(contents)
    buffers = {}
    for name, tensor in context.tensors.items():
        if name in users or isinstance(tensor, Input):
            nests, is_flag = users.get(name, []), name in flags
            owner = tensor.pattern and context.tensors[tensor.pattern.owner]
            placed = partial(_allocated, tensor, nests, is_flag, context)
            buffers[name] = context.recall((allocate, is_flag), (tensor, owner, *nests), placed)
    return buffers


def interned(buffer: Buffer, context: Context) -> Buffer:
    """The first buffer that was equal to this one, so that all that was found out about it still serves."""
    earlier = context.recall(interned, (buffer.tensor,), list[Buffer])
    if (found := next((other for other in reversed(earlier) if other == buffer), None)) is None:
        earlier.append(found := buffer)
    return found


def _allocated(tensor: Declaration, nests: Sequence[Contents], is_flag: bool, context: Context) -> Buffer:
    found = [use for nest in nests for use in nest.uses[tensor.name]]
    is_local = isinstance(tensor, Temporary) and not (is_flag or tensor.is_pinned)
    scope = common_address(site for site, _ in found) if is_local else ()
    if isinstance(tensor, Carried):
        scope = scope[: 1 + max(d for d, loop in enumerate(found[0][0].loops()) if loop.is_sequential)]
    bindings = found[0][0].bindings(len(scope)) if found else Bindings()
    owner = tensor.pattern and context.tensors[tensor.pattern.owner]
    return context.recall(
        (_buffer, scope),
        (tensor, owner, bindings, *(site.node for site, _ in found)),
        lambda: interned(_buffer(Buffer(tensor, scope, bindings), found, context), context),
    )


def _buffer(buffer: Buffer, uses: Sequence[tuple[Site, Access]], context: Context) -> Buffer:
    tensor, layout = buffer.tensor, buffer.tensor.layout
    windows = {d: _window(d, [a.subscripts[d] for _, a in uses], buffer, context) for d in layout.dimensions}

    def held(dimensions: Sequence[int]) -> tuple[Window, ...]:
        kept = [window for d in dimensions if (window := windows[d]) is not None]
        if tensor.padding and kept and kept[-1].dimension == layout.dimensions[-1]:
            kept[-1] = replace(kept[-1], size=tensor.padding.of(kept[-1].size))
        return tuple(kept)

    if layout.is_dense:
        return replace(buffer, windows=held(layout.dimensions))
    if tensor.step is not None:
        return replace(buffer, layout=Format(layout.slots[1:]), levels=len(layout.slots) - 1)
    if tensor.pattern is not None:
        owner = context.tensors[tensor.pattern.owner]
        buffer = replace(buffer, layout=layout, levels=tensor.pattern.levels, owner=owner)
        tail = held([slot.dimension for slot in layout.slots[buffer.levels :]])
        paths = {path.known(buffer.bindings) for _, access in uses if (path := buffer.path(access))}
        fixed = len(paths.pop().steps) if len(paths) == 1 and buffer.scope else 0
        last = windows[layout.slots[buffer.levels - 1].dimension]
        if fixed == buffer.levels - 1 and last is not None and last.counter:
            return replace(buffer, fixed_levels=buffer.levels, windows=(last, *tail))
        return replace(buffer, fixed_levels=fixed, windows=tail)
    left = [d for d in layout.dimensions if windows[d] is not None]
    if not buffer.scope or all(windows[d] == Window(d, tensor.shape[d]) for d in layout.dimensions):
        return replace(buffer, layout=layout, levels=len(layout.slots))
    writer = next(site.block for site, access in uses if access is site.block.target)
    driven = sparse_indices(context.support(writer.value), context)
    unbounded = [window.dimension for window in held(left) if window.size.value is None]
    subscripts, plain = writer.target.subscripts, writer.target.plain
    is_driven = any(plain[d] is None or driven & set(variables_of(subscripts[d])) for d in unbounded)
    if not is_driven or _is_swept(tensor, left, uses, context):
        return replace(buffer, windows=held(left))
    is_whole = windows[layout.dimensions[0]] == Window(left[0], tensor.shape[left[0]])
    whole_rows = layout.slots[0].level.is_dense and is_whole
    return replace(buffer, layout=formats.compressed(left, whole_rows), levels=len(left))


def _is_swept(
    tensor: Declaration, left: list[int], uses: Sequence[tuple[Site, Access]], context: Context
) -> bool:
    """Whether it holds one row, all of whose points its readers visit. To compress that spares nothing.

    An init visits every point. It counts so before it has a block of its own, or the answer would change.
    """

    def sweeps(reader: Block, access: Access) -> bool:
        is_in_init = reader.init is not None and access not in nodes.accesses(reader.target, reader.value)
        index, present = access.plain[left[0]], EVERYWHERE if is_in_init else context.support(reader.value)
        visited: Support = present.map(
            lambda atom: EVERYWHERE if _is_tried(atom, index, context) else NOWHERE
        )
        return index is not None and visited.always and not context[reader.target].pattern

    is_row = len(left) == 1 and not context.is_huge(tensor.shape[left[0]])
    return is_row and all(sweeps(site.block, a) for site, a in uses if site.block.writes != tensor.name)


def _is_tried(atom: Expr, index: Variable | None, context: Context) -> bool:
    """Whether it is a flag that a loop over `index` tests at each point, having no way to skip by it."""
    is_along = isinstance(atom, Stored) and index in atom.access.variables
    return is_along and index not in sparse_indices(all_of([atom]), context)


def _window(
    dimension: int, subscripts: Sequence[Subscript], buffer: Buffer, context: Context
) -> Window | None:
    """None if the scope fixes the coordinate."""
    tensor, bindings = buffer.tensor, buffer.bindings
    whole = Window(dimension, tensor.shape[dimension])
    if tensor.is_state and tensor.double_buffered:
        ahead = [s.constant for s in subscripts if isinstance(s, Affine) and is_stepped(s)]
        return Window(dimension, Affine.of(max(ahead) + 1), wraps=True) if ahead else whole
    if not buffer.scope:
        return whole
    if len(set(subscripts)) == 1 and bindings.knows(*variables_of(subscripts[0])):
        return None
    affine = [s for s in subscripts if isinstance(s, Affine)]
    if len(affine) < len(subscripts):
        return whole
    index = affine[0].plain if len(set(affine)) == 1 else None
    counter = bindings.counter(index) if index and bindings.counter(index) is not index else None
    stretch = bindings.stretch([Affine.of(counter)] if counter else affine, context.extents)
    is_bounded = counter is None and whole.size.value is not None
    if stretch is None or (is_bounded and stretch[1] >= whole.size.constant):
        return whole
    return Window(dimension, Affine.of(max(0, stretch[1])), stretch[0], counter)
