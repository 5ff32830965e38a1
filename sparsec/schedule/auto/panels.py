"""Multiplies a tall dense matrix by a sparse one a panel of rows at a time.

In `X[i,j] * W[j,k]`, vectors have to run along `i`, so both `X` and the result are transposed. For one panel,
all that stays in the cache:

    for io:
      X_columns[j,ii] = X[i,j]
      Y_rows[k,ii] += X_columns[j,ii] * W[j,k]
      Y[i,k] = Y_rows[k,ii]
"""

from collections.abc import Iterator

from sparsec.analysis.cost import Estimator
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import is_movable
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest, is_tiled
from sparsec.schedule.auto.parts import part_of
from sparsec.schedule.auto.strips import LEAST_PANELS, panel_width
from sparsec.schedule.auto.tiles import register_tile
from sparsec.schedule.steps.blocks import precompute
from sparsec.schedule.steps.loops import reorder
from sparsec.schedule.steps.stages import compute_at, compute_root


def _is_tall(product: Block, draft: Draft, estimator: Estimator) -> bool:
    """Whether entries sum dense rows into a temporary, and those make many panels that outgrow the cache."""
    target, context = product.target, estimator.context
    is_matrix = product.is_plain_sum and product.summed and len(target.plain) == 2 and target.dtype.is_real
    if not is_matrix or product.sequence or not is_movable(context[target]):
        return False
    picking = [a for a in product.reads if context[a].format and context[a].layout.is_sparse]
    if not picking or any(target.plain[-1] in access.variables for access in picking):
        return False
    is_large = max(estimator.entries(a.tensor) * a.dtype.itemsize for a in product.accesses) > CACHE_BYTES
    return is_large and estimator.volume(target.variables[-1:]) >= LEAST_PANELS * panel_width(product, draft)


def transpose_factors(draft: Draft) -> Draft:
    """Into temporaries, since a converted operand would have to be held whole."""
    for product in [block for block in draft.plan.blocks if _is_tall(block, draft, draft.plan_estimator())]:
        along = product.target.plain[-1]
        matrices = [access for access in product.reads if along in access.plain and access.plain[1:]]
        if len(matrices) == 1 and _repays_transposing(matrices[0], product, draft):
            indices = sorted(matrices[0].variables, key=lambda index: index is along)
            part = part_of(product, "columns", indices, matrices[0], draft.plan.context)
            draft = draft.after(precompute(part)) or draft
    return draft


def _repays_transposing(factor: Access, product: Block, draft: Draft) -> bool:
    """Whether it is an operand whose rows lie across the panels, and of whose columns entries pick many."""
    operand, estimator = draft.plan.context.input(factor.tensor), draft.plan_estimator()
    if not operand or operand.traits.prepared or not factor.is_plain:
        return False
    is_across = draft.plan.context.along_rows(factor) is not product.target.plain[-1]
    return is_across and 2 * estimator.points(product.value, product.indices) >= estimator.entries(
        operand.name
    )


def split_into_panels(draft: Draft) -> None:
    """The reader that turns a product back gets a loop over panels, and all that it is made of goes there."""
    for product in [block for block in reversed(draft.blocks) if _is_tall(block, draft, draft.estimator)]:
        name, analysis = product.writes, draft.analysis
        if (
            len(analysis.readers(name)) != 1
            or analysis.buffers[name].layout
            or is_tiled(analysis.writers[name])
        ):
            continue
        stages = list(_stages(name, draft))
        trial = draft.after(*(compute_root(stage) for stage in stages if analysis.buffers[stage].scope))
        if trial and _in_panels(
            stages, Nest(trial, trial.analysis.readers(name)[0]), panel_width(product, draft)
        ):
            draft.scheduled = trial.scheduled


def _in_panels(stages: list[str], reader: Nest, width: int) -> bool:
    draft, loops = reader.draft, reader.site.loops()
    along = {access.plain[-1] for access in reader.block.reads_of(stages[0])}
    tall = next((loop for loop in loops if {loop.axis.variable} == along), None)
    if tall is None or not reader.is_spatial(tall) or reader.is_contiguous(tall, reader.block.target):
        return False
    in_panels, panels, _ = reader.split(tall, width)
    around = loops[: loops.index(tall)]
    outermost = [reorder(panels, *map(reader.ref, around))] if around else []
    if not draft.attempt(in_panels, *outermost, *(compute_at(stage, panels) for stage in stages)):
        return False
    for stage in [stage for stage in stages if draft.analysis.writers[stage].block.summed]:
        nest = Nest(draft, draft.analysis.writers[stage])
        for loop in (loop for loop in nest.own if nest.is_contiguous(loop, nest.block.target)):
            register_tile(nest, loop.axis)
    return True


def _stages(name: str, draft: Draft) -> Iterator[str]:
    """That temporary, and the dense ones that are made for it alone and share its last index."""
    analysis, block = draft.analysis, draft.analysis.writers[name].block
    yield name
    for source in dict.fromkeys(a.tensor for a in block.reads if a.plain[1:] == block.target.plain[-1:]):
        tensor = draft.tensors[source]
        if is_movable(tensor) and tensor.layout.is_dense and len(analysis.readers(source)) == 1:
            yield from _stages(source, draft)
