"""Everything about a call that the generated code depends on. Calls that agree on it share a kernel."""

from typing import Literal

from sparsec.frozen import frozen
from sparsec.ir.definitions import Definition
from sparsec.ir.formats import Format
from sparsec.ir.target import Target
from sparsec.tuning import Style

Locality = Literal["scattered", "local", "regular"]  # see `formats/locality.py`


@frozen(slots=True)
class Operand:
    """What the compiler knows about one operand."""

    tensor: str
    dtype: str
    format: Format
    index_type: str = "int32"
    checked: bool = False  # its indices need no validation
    prepared: bool = False  # it is bound, so repacking it costs a call nothing
    heritable: bool = True  # a result subscripted like it may take its format
    raw: bool = False  # its entries are known to be unsorted or repeated
    counts: tuple[int, ...] = ()  # of the occupied positions in each level, coarsely, if there is an example
    # Of a bound operand whose indices all fit in 32 bits: the dimensions whose coordinates fit in 16.
    short: tuple[int, ...] | None = None
    # Of a bound or a GPU's matrix: the most entries in a row and a column, coarsely.
    longest: tuple[int, ...] = ()
    full: tuple[int, ...] = ()  # of a bound matrix: the dimensions in which no coordinate lacks an entry
    diagonals: int = 0  # of a matrix that has few, and lies along them or is bound: their number, coarsely
    is_diagonal: bool = False  # of such a matrix: it is square, and stores just its whole main diagonal
    blocks: tuple[int, ...] = ()  # of a bound matrix that is made of full ones: their sides
    is_symmetric: bool = False  # of a bound matrix: by a sample, and where its halves would gain
    interval: tuple[float, float] | None = None  # of a scalar whose sign may decide a pattern
    crowded: tuple[int, ...] = ()  # the dimensions in which one coordinate has very many entries
    localities: tuple[Locality, ...] = ()  # of an example's levels
    are_counts: bool = False  # of raw integers: they are positive, and their total fits their type


@frozen(slots=True)
class Variant:
    operands: tuple[Operand, ...]
    outputs: tuple[str, ...]
    formats: tuple[tuple[str, Format], ...] = ()  # asked of results and temporaries
    dtype: str | None = None
    constants: tuple[tuple[str, int], ...] = ()  # small dense extents
    multiples: tuple[tuple[str, int], ...] = ()  # extents that a block size is known to divide
    sizes: tuple[tuple[str, int], ...] = ()  # the other extents, coarsely
    huge: tuple[str, ...] = ()
    index_type: str = "int32"  # of the sparse tensors that the kernel assembles
    refills: bool = False  # the results that would be assembled have their patterns already
    keeps_false: bool = False  # a sparse bool result stores its False entries too
    overruns: bool = False  # a guarded subscript can be out of bounds where its guard fails
    is_long: bool = False  # a call may take seconds, so it has to heed an interrupt
    schedule: str | None = None
    definitions: tuple[Definition, ...] = ()
    device: bool = False  # it is for a GPU
    style: Style = Style()
    target: Target = Target()


@frozen(slots=True)
class Wanted:
    """The gradient of one operand, or the tangent of one result."""

    operand: str
    dtype: str
    format: Format


@frozen(slots=True)
class Derivative:
    """Which backward program to make of a program."""

    results: tuple[str, ...]  # that have cotangents
    wrt: tuple[Wanted, ...]
    transposes: bool = False  # the program is linear, so this is its transpose, of complex values too
    order: int = 1  # 2 if the program is a derivative itself, and so on


@frozen(slots=True)
class Tangent:
    """Which forward-mode program to make of a program."""

    operands: tuple[str, ...]  # that have tangents
    results: tuple[Wanted, ...]
    order: int = 1


@frozen(slots=True)
class Batch:
    """The operands that have one more dimension than the program gives them."""

    operands: tuple[str, ...]


Transform = Derivative | Tangent | Batch


def cotangent_name(result: str, order: int = 1) -> str:
    """Of the operand that a backward program gains. It reads well in a message, and is no user's name."""
    return f"the cotangent of {result}" if order == 1 else f"cotangent {order} of {result}"


def tangent_name(operand: str, order: int) -> str:
    return f"the tangent of {operand}" if order == 1 else f"tangent {order} of {operand}"


def change_name(result: str) -> str:
    """Of the tangent that a forward-mode program assigns."""
    return f"the change of {result}"


def gradient_name(operand: str) -> str:
    return f"the gradient of {operand}"
