"""The error to report when a kernel has stopped at an operand."""

from sparsec.backends.interface import LaunchSpec
from sparsec.errors import Error, OperandError
from sparsec.ir.abi import Status
from sparsec.runtime.operands import Values, on_host
from sparsec.runtime.validation import out_of_range, validate
from sparsec.runtime.variants import Family


def fault(family: Family, status: int, spec: LaunchSpec, values: Values) -> Error:
    """The error for a corrupt operand, or for a subscript that is out of range."""
    held = {name: on_host(value, family.backend) for name, value in values.items()}
    for name, storage in held.items():
        validate(name, storage)
    if status < Status.OUTSIDE:
        return OperandError("an operand's index arrays changed during the call")
    outside, program = spec.artifact.outside[status - Status.OUTSIDE], family.program
    source = next((held[name] for name, tensor in program.inputs.items() if tensor == outside.source), None)
    return out_of_range(outside, spec.extents, program.names, source)
