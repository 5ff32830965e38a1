"""What compiling one variant leaves behind: all that is needed to call it, and nothing of the compiler."""

from functools import cached_property

from sparsec.frozen import frozen
from sparsec.ir.abi import Parameter, Source
from sparsec.ir.expenses import Expense
from sparsec.ir.formats import Format
from sparsec.ir.loops.stages import Host


@frozen(slots=True)
class Result:
    tensor: str
    dtype: str
    layout: Format  # in which the kernel writes it
    handed: Format  # in which the caller gets it
    pattern: str | None  # the operand whose index arrays it shares

    @property
    def is_assembled(self) -> bool:
        return self.pattern is None and not self.layout.is_dense


@frozen(slots=True)
class Outside:
    """What to say when a gather or scatter is out of range, or `repeats` where it was promised not to."""

    subscript: str
    source: str | None  # the tensor that holds the subscript as it is
    tensor: str
    extent: str | int
    repeats: bool = False


@frozen
class Artifact:
    code: str  # without the functions in `support`, which are compiled once for all kernels
    support: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    allocates: bool
    assemblies: int  # the sparse tensors that it builds, temporaries included
    checks_late: bool  # it may find an operand corrupt after it has begun to write
    inputs: dict[str, Source]
    outputs: tuple[Result, ...]
    # The inputs whose values can move an entry of an assembled result; None if no result can be refilled.
    deciding: frozenset[str] | None
    ordered: frozenset[str]  # the unchecked inputs that must be sorted and free of duplicates
    outside: tuple[Outside, ...]
    ranges: dict[str, set[str]]  # a scalar operand or an extent -> the types that it has to fit
    expenses: tuple[Expense, ...]
    schedule: str
    loops: dict[str, tuple[str, ...]]  # of each block, outermost first
    host: Host | None = None  # of a program for a GPU

    @cached_property
    def sources(self) -> dict[str, dict[str, Source]]:
        """The inputs that come from each operand."""
        found: dict[str, dict[str, Source]] = {}
        for name, source in self.inputs.items():
            found.setdefault(source.operand, {})[name] = source
        return found

    def reads_sparse(self, operand: str) -> bool:
        """Whether the kernel reads that operand in a sparse format. One that it lacks is in components."""
        return operand not in self.inputs or self.format_of(operand).is_sparse

    def format_of(self, operand: str) -> Format:
        """In which the kernel reads that operand under its own name."""
        layout = self.inputs[operand].format
        assert isinstance(layout, Format)
        return layout
