"""Steps that change which blocks there are. They rewrite the plan, from which the loops are then built."""

from typing import Annotated, Any

from sparsec import limits
from sparsec.errors import ScheduleError
from sparsec.ir.blocks.plan import Plan
from sparsec.plan import (
    accumulation,
    aggregation,
    buckets,
    conversions,
    demand,
    diagonals,
    expansion,
    grouping,
    layouts,
    precompute as precomputing,
    presorting,
    rewrites,
    sharing,
    shortlists,
    slices,
    symmetry,
    widening,
)
from sparsec.schedule.arguments import AssignmentArg, BlockArg, FormatArg, Integer, Kind, ReadArg, TensorArg
from sparsec.schedule.references import check_tensor
from sparsec.schedule.step import step


@step()
def precompute(plan: Plan, statement: AssignmentArg) -> Plan:
    """Give a sub-expression a temporary, as in `T[i,f] = A[i,j] * X[j,f]`."""
    return precomputing.precompute(plan, statement)


@step()
def compute_inline(plan: Plan, tensor: TensorArg) -> Plan:
    """Compute a temporary wherever it is read."""
    return rewrites.inline(plan, check_tensor(tensor, plan.context))


@step()
def reuse(plan: Plan, tensor: TensorArg, earlier: TensorArg) -> Plan:
    """Read an earlier temporary in the place of one that repeats it."""
    return sharing.reuse(plan, check_tensor(tensor, plan.context), check_tensor(earlier, plan.context))


@step()
def restrict(plan: Plan, tensor: TensorArg) -> Plan:
    """Compute a temporary only on the patterns under which it is read, or in the rows that are picked."""
    return demand.restrict(plan, tensor)


@step()
def compress(plan: Plan, tensor: TensorArg) -> Plan:
    """Store only the entries of a temporary that a small extent would leave dense."""
    return layouts.compress(plan, check_tensor(tensor, plan.context))


@step()
def distribute(plan: Plan, block: TensorArg) -> Plan:
    """Multiply out a factor that is a sum, giving each term a reduction of its own."""
    return rewrites.distribute(plan, block)


@step()
def expand(plan: Plan, block: TensorArg, *through: TensorArg) -> Plan:
    """Multiply a sum out, through powers and large temporaries, until each term is sparse or contracts."""
    return expansion.expand(plan, block, through)


@step()
def group(plan: Plan, block: TensorArg) -> Plan:
    """List one side of `label[i] == label[j]` by its key, so that only the pairs that match are visited."""
    return grouping.group(plan, block)


@step()
def aggregate(
    plan: Plan, block: TensorArg, dimension: Annotated[int, Integer("the dimension", least=0)] = 0
) -> Plan:
    """Sum the groups of a scatter before multiplying, as those of A in `C[g[i],k] = A[i,j] * B[j,k]`."""
    return aggregation.aggregate(plan, block, dimension)


@step()
def accumulate(plan: Plan, block: TensorArg) -> Plan:
    """Keep a running total for a reduction up to a bound, as in `x[j] where j <= i`."""
    return accumulation.accumulate(plan, block)


@step()
def presort(plan: Plan, block: TensorArg) -> Plan:
    """Reduce in the order of a key, so that a comparison such as `x[j] < t[i]` becomes a bound."""
    return presorting.presort(plan, block)


@step()
def shortlist(plan: Plan, block: TensorArg) -> Plan:
    """Sort the absent points of a maximum, a minimum or a topk once, so that each row tries only the best."""
    return shortlists.shortlist(plan, block)


@step()
def widen(plan: Plan, block: TensorArg) -> Plan:
    """Accumulate a float32 or complex64 sum in double precision, and round it at the end."""
    return widening.widen(plan, block)


@step()
def convert(
    plan: Plan, tensor: ReadArg, format: FormatArg, block: Annotated[str | None, Kind("a block", True)] = None
) -> Plan:
    """Read a tensor, or one access such as `A[j,i]`, from a copy in another format, perhaps in one block."""
    return conversions.convert(plan, tensor.tensor, tensor.access, format, block)


@step()
def slice_rows(
    plan: Plan,
    block: TensorArg,
    height: Annotated[int, Integer("the height", most=limits.UNROLL)] = 8,
    longest: Annotated[int | None, Integer("longest", by_keyword=True)] = None,
) -> Plan:
    """Sort the rows that a block reduces by length, and store `height` of them side by side."""
    return slices.slice_rows(plan, block, height, longest)


def _some_width(arguments: dict[str, Any]) -> None:
    if "widths" not in arguments:
        raise ScheduleError("bucket_rows takes the widths of the buckets, as in bucket_rows(Y, 1, 2, 4)")


@step(check=_some_width)
def bucket_rows(
    plan: Plan, block: TensorArg, *widths: Annotated[int, Integer("a width", most=limits.UNROLL)]
) -> Plan:
    """Store a matrix as a sum of parts: ELL for the rows that fit each width, and CSR for the rest."""
    return buckets.bucket_rows(plan, block, widths)


@step()
def by_diagonals(plan: Plan, block: BlockArg) -> Plan:
    """Read a banded matrix diagonal by diagonal, so that nothing is gathered."""
    return diagonals.by_diagonals(plan, block)


@step()
def by_symmetry(plan: Plan, block: TensorArg) -> Plan:
    """Store each pair of equal entries across a matrix's diagonal once, and use it for both."""
    return symmetry.by_symmetry(plan, block)


@step()
def main_diagonal(plan: Plan, block: TensorArg) -> Plan:
    """Read the main diagonal of a DIA operand as a vector. If it has no other, a sum over it disappears."""
    return diagonals.main_diagonal(plan, block)
