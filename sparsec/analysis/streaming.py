"""Which operands can be read entry by entry, unsorted and with duplicates."""

from sparsec.analysis.domains import Analysis, Traversal
from sparsec.analysis.outputs import strategy
from sparsec.analysis.paths import AccessPath
from sparsec.ir import algebra
from sparsec.ir.blocks.axes import THREADS
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Stored
from sparsec.ir.notation.products import product_of


def is_linear(value: Expr, access: Access, context: Context) -> bool:
    """Whether `value` reads `access` once, and for a sum of duplicates is the sum of its values for each."""
    if not isinstance(value, Apply):
        return value == access
    holding = [n for n, argument in enumerate(value.arguments) if access in nodes.accesses(argument)]
    if len(holding) != 1:
        return False
    argument = value.arguments[holding[0]]
    if value.operator is algebra.CAST:
        operand = context.input(access.tensor) if argument == access else None
        fits = _is_additive_cast(argument.dtype, value.dtype, bool(operand and operand.traits.are_counts))
    else:
        fits = holding[0] in value.operator.additive
    return fits and is_linear(argument, access, context)


def _is_additive_cast(source: DType, target: DType, are_counts: bool) -> bool:
    """A sum of integers may wrap around, or cancel what a float would round away. Another type would not."""
    if not source.is_integer or target is BOOL:
        return source.is_inexact and target.is_inexact
    return are_counts or (target.is_integer and target.itemsize <= source.itemsize)


def _tolerates_duplicates(block: Block, access: Access, context: Context) -> bool:
    """Whether `access` may repeat an entry: in a sum that is linear in it, or as the mask of a maximum.

    Bools add up by `or`, so they are such a mask themselves.
    """
    if block.monoid is algebra.SUM:
        return is_linear(block.value, access, context)
    terms = nodes.conjuncts(nodes.split_where(block.value)[0]) if block.monoid is algebra.ANY else ()
    conditions = {*product_of(block.value).conditions, *terms}
    masks = {Stored(access), access} if access.dtype is BOOL else {Stored(access)}
    return block.monoid is not None and block.monoid.idempotent and not masks.isdisjoint(conditions)


def _uses(tensor: str, analysis: Analysis) -> list[tuple[Site, Access]]:
    return [(site, access) for site in analysis.sites for access in site.block.reads_of(tensor)]


def can_stream(tensor: str, analysis: Analysis) -> bool:
    """Whether each use of `tensor` tolerates duplicates, drives its loops alone, and can write in any order.

    The pass `checks` adds the last condition: that nothing searches the tensor.
    """
    uses = _uses(tensor, analysis)
    borrowed = any(t.pattern and t.pattern.owner == tensor for t in analysis.context.tensors.values())
    are_apart = len({site.address for site, _ in uses}) == len(uses)
    is_right = not borrowed and are_apart and all(_streams(site, access, analysis) for site, access in uses)
    return (
        is_right and not computed_by_runs(tensor, analysis) and not _is_gone_through_again(tensor, analysis)
    )


def _is_gone_through_again(tensor: str, analysis: Analysis) -> bool:
    """Whether a sum that does not read `tensor` follows its entries, and so would repeat for a coordinate."""
    reading = {outer.address for site, _ in _uses(tensor, analysis) for outer in site.loop_sites()}
    sums = (site for site in analysis.sites if site.block.monoid and not site.block.monoid.idempotent)
    for here in (outer for site in sums for outer in site.loop_sites() if outer.address not in reading):
        counted = [entries.access.tensor for entries in here.loop.axis.entries]
        followed = [d.path.owner for d in analysis.domain(here).drivers.atoms() if isinstance(d, Traversal)]
        if tensor in (*counted, *followed):
            return True
    return False


def computed_by_runs(tensor: str, analysis: Analysis) -> list[str]:
    """What is computed once for a run of equal coordinates, and so would be for each unsorted entry."""
    found = []
    for site, access in _uses(tensor, analysis) if analysis.context.tensors[tensor].layout.repeats(0) else ():
        own = set(nodes.free_indices(access))
        depths = [len(outer.address) for outer in site.loop_sites() if own & set(outer.loop.axis.roots)]
        buffers = [analysis.buffers[read.tensor] for read in site.block.reads if read != access]
        found += [b.tensor.name for b in buffers if depths and depths[0] <= len(b.scope) < depths[-1]]
    return found


def _passed_on(site: Site, loop: Site, analysis: Analysis) -> Site | None:
    """The block that takes the updates at `site` out of `loop`, by way of accumulators within it."""
    block = site.block
    if not analysis.is_private(block.writes, loop.address):
        return site
    match _uses(block.writes, analysis):
        case [(reader, access)] if reader.block.value == access and reader.block.monoid == block.monoid:
            return _passed_on(reader, loop, analysis)
    return None


def _takes_any_order(block: Block, source: Access, analysis: Analysis) -> bool:
    """Whether the target is dense, or is assembled by a writer that knows `source` to be unsorted."""
    buffer = analysis.target(block)
    return buffer.layout is None or (buffer.is_assembled and analysis.context[source].is_raw)


def _streams(site: Site, access: Access, analysis: Analysis) -> bool:
    block, path = site.block, analysis.path(access)
    if (
        path is None
        or not _takes_any_order(block, access, analysis)
        or not _tolerates_duplicates(block, access, analysis.context)
    ):
        return False
    sparse = set(path.sparse_variables)
    for here in (outer for outer in site.loop_sites() if sparse & set(outer.loop.axis.roots)):
        node = here.loop
        counts_entries = [entries.access for entries in node.axis.entries] == [access]
        sole, known = analysis.domain(here).sole, path.known(here.bindings().bind(node.axis))
        within_block = known.trimmed() == path.known(here.bindings()).trimmed() == path.trimmed()
        if not (counts_entries or within_block or (sole and sole.is_plain and path.extends(sole.path))):
            return False
        last = _passed_on(site, here, analysis)
        if last is None or not _takes_any_order(last.block, access, analysis):
            return False
        plain, is_racing = last.block.target.plain, node.is_concurrent and not last.block.atomic
        may_repeat = node.axis.variable not in plain and sparse & set(plain) & set(node.axis.roots)
        is_apart = strategy(last.block.writes, analysis).takes_any_order  # each part keeps its own entries
        collides = is_racing and not within_block and may_repeat and not is_apart
        inside = (other for other in analysis.sites if other.is_within(here.address) and other != last)
        others = [other for other in inside if not analysis.is_private(other.block.writes, here.address)]
        others = [
            o for o in others if o.block.role != "init" or node.axis.variable not in o.block.target.plain
        ]
        if collides or others:
            return False
    # Numbering the parts of a reduction assumes that no segment is longer than its extent.
    parts = set(nodes.free_indices(block.target)) - set(nodes.free_indices(block.value))
    axes = (axis for loop in site.loops() for axis in loop.axis.lineage)
    counting = {axis.variable for axis in axes if any(len(entries.axes) == 1 for entries in axis.entries)}
    return all(analysis.context.extents[v].symbols in ((), THREADS.symbols) for v in parts & counting)


def visits_every_entry(tensor: str, analysis: Analysis) -> bool:
    """Whether nothing but its own pattern decides which entries of a streamed tensor are read."""
    return all(_visits_all(site, access, analysis) for site, access in _uses(tensor, analysis))


def _visits_all(site: Site, access: Access, analysis: Analysis) -> bool:
    context, path = analysis.context, analysis.path(access)
    is_empty = any(context.extents[name].value == 0 for name in site.bindings().known & set(context.extents))
    if path is None or not access.is_plain or is_empty:
        return False
    needs = [analysis.presence(context.support(site.block.value)), *map(analysis.needed, site.loop_sites())]
    return all(isinstance(atom, AccessPath) and path.extends(atom) for need in needs for atom in need.atoms())
