"""Estimates the iterations of a scheduled nest, so that a step which multiplies them can be turned down.

It follows the domains that the loops really have, where `cost.py` prices an order before there are loops.
"""

import math

from sparsec.analysis.cost import Estimator
from sparsec.analysis.domains import Analysis, Driver, Traversal, Whenever
from sparsec.analysis.paths import AccessPath
from sparsec.ir import algebra
from sparsec.ir.blocks.axes import Axis, Entries, Fused, Part
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation import nodes
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.nodes import Apply, Expr
from sparsec.ir.notation.support import Formula

_THREADS = 2


def iterations(analysis: Analysis, estimator: Estimator, *nests: Site) -> float:
    """Of one run of `nests`, or else of the whole function."""
    estimator = estimator.within(analysis.context)
    return sum(_inside(nest, analysis, estimator) for nest in nests or analysis.function.outermost)


def _inside(site: Site, analysis: Analysis, estimator: Estimator) -> float:
    def count() -> float:
        children = (child for child in site.children() if not _seldom_runs(child, analysis))
        body = sum(_inside(child, analysis, estimator) for child in children)
        return max(1, body) * _length(site, analysis, estimator) if isinstance(site.node, Loop) else body

    return 1 if isinstance(site.node, Block) else analysis.about(site, iterations, count)


def _seldom_runs(site: Site, analysis: Analysis) -> bool:
    needs = (analysis.context.support(block.value).required for block in blocks_in(site.node))
    seldom = ([nodes.free_indices(test) for test in tests if _is_seldom(test)] for tests in needs)
    return all(any(site.bindings().knows(*indices) for indices in each) for each in seldom)


def _is_seldom(test: AccessPath | Expr) -> bool:
    return isinstance(test, Apply) and test.operator is algebra.SELDOM


def _length(site: Site, analysis: Analysis, estimator: Estimator) -> float:
    """Of one run of the loop at `site`."""
    axis, domain = site.loop.axis, analysis.domain(site)
    whole = axis_length(axis, estimator)
    if domain.is_whole:
        return whole

    def of(driver: Driver | Formula[Driver]) -> float:
        if isinstance(driver, Formula):
            if driver.is_union:
                return sum(map(of, driver.parts))
            common = Band.common(part for part in driver.parts if isinstance(part, Band))
            return min(map(of, (*driver.parts, common)))
        if isinstance(driver, Traversal):
            entries = _segment(driver, site, analysis, estimator)
            is_window = isinstance(axis, Part) and not axis.is_outer
            return max(1, entries * whole / estimator.volume(axis.roots)) if is_window else entries
        if isinstance(driver, Whenever) and _is_seldom(driver.condition):
            return 0
        return estimator.width(driver) if isinstance(driver, Band) and driver.is_thin else whole

    owners = (
        analysis.context.tensors[d.path.owner] for d in domain.drivers.atoms() if isinstance(d, Traversal)
    )
    is_swept = any(owner.is_raw for owner in owners)  # unsorted entries have to be tested one by one
    return min(whole, of(domain.drivers), whole if is_swept else of(domain.limits))


def _segment(traversal: Traversal, site: Site, analysis: Analysis, estimator: Estimator) -> float:
    path, every = traversal.path, (access for block in blocks_in(site.node) for access in block.accesses)
    along = (a for a in every if (own := analysis.path(a)) and own.extends(path))
    access = min(along, key=lambda a: a.tensor != path.owner, default=None)  # a borrower's count is a guess
    if access is None:
        return math.inf
    known = filter(site.bindings().knows, nodes.free_indices(access))
    above = {*known, *nodes.variables_of(*(step.subscript for step in path.parent.steps))}
    below = above | set(nodes.variables_of(path.last.subscript))
    return estimator.points(access, below) / estimator.points(access, above)


def axis_length(axis: Axis, estimator: Estimator) -> float:
    if isinstance(axis, Fused):
        return axis_length(axis.outer, estimator) * axis_length(axis.inner, estimator)
    if isinstance(axis, Entries):
        slots = estimator.context[axis.access].layout.slots[: axis.level + 1]
        subscripts = [axis.access.subscripts[slot.dimension] for slot in slots]
        above, below = (nodes.variables_of(*some) for some in (subscripts[: -len(axis.axes)], subscripts))
        return estimator.points(axis.access, below) / estimator.points(axis.access, above)
    if not isinstance(axis, Part):
        return estimator.volume([axis.variable])
    whole = axis_length(axis.split.parent, estimator)
    inner = min(whole, axis.split.factor or whole / (axis.split.parts or _THREADS))
    return whole / inner if axis.is_outer else inner
