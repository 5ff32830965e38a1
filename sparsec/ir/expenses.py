"""What a kernel spends whatever its operands store, as plain data that a call can put numbers to."""

from typing import Literal

from sparsec.frozen import frozen
from sparsec.ir.affine import Affine

Kind = Literal[
    "work",  # loops over whole ranges
    "result",  # an array that the runtime allocates
    "temporary",  # an array that the kernel allocates
    "rows",  # the dense levels at the top of a tensor that the kernel assembles
    "entries",  # the rest of a result that it assembles; `extents` is that result's shape
]


@frozen(slots=True)
class Expense:
    """The product of `extents`, in points or in elements. All of its words are in the user's names."""

    kind: Kind
    extents: tuple[Affine, ...]
    suspects: tuple[Affine, ...]  # those of `extents` along which the user expects sparsity
    itemsize: int
    subject: str  # the tensor
    statement: str
    cause: str
    remedy: str


def entries_symbol(operand: str) -> str:
    """Stands in an expense's extents for the number of entries that `operand` stores."""
    return f"{operand}#entries"
