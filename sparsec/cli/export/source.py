"""The C file of an exported function: its header, the kernel as Python would call it, and a wrapper.

The wrapper checks the extents as Python would, derives what a caller should not have to pass, and hands a
sparse result over as a struct.
"""

from collections.abc import Iterator

from sparsec.cli.export.header import argument_lines, header_text, prototype
from sparsec.cli.export.interface import Interface, Struct
from sparsec.ir.abi import ENTRY_POINT


def source_text(interface: Interface, kernel: str) -> str:
    """A file that compiles by itself, made from the C of `kernel`."""
    entry_point = f"{ENTRY_POINT}_{interface.name}"  # so that several exports link into one program
    lines = [header_text(interface), kernel.replace(ENTRY_POINT, entry_point)]
    lines += _wrapper(interface, entry_point)
    lines += (line for struct in interface.structs for line in _free_function(struct))
    return "\n".join([*lines, ""])


def _wrapper(interface: Interface, entry_point: str) -> Iterator[str]:
    yield f"{prototype(interface)} {{"
    for struct in interface.structs:
        yield f"  __builtin_memset({struct.name}, 0, sizeof *{struct.name});"
    for extent, most in interface.extents.items():
        yield f"  if ({extent.name} < 0 || {extent.name} > {most}) return SPARSEC_BAD_EXTENT;"
    for condition in interface.conditions:
        yield f"  if (!({condition})) return SPARSEC_BAD_EXTENT;"
    for struct in interface.structs:
        yield f"  sc_array {struct.arrays}[{max(struct.members) + 1}] = {{{{0, 0}}}};"
    yield f"  int sparsec_status = {entry_point}(\n{argument_lines(interface.passed, 6)});"
    for struct in interface.structs:
        yield from _hand_over(struct)
    for status in ("SPARSEC_UNSORTED", "SPARSEC_OUTSIDE"):  # The kernel adds a number to these.
        if interface.statuses[status]:
            yield f"  if (sparsec_status >= {status}) return {status};"
    yield from ("  return sparsec_status;", "}")


def _hand_over(struct: Struct) -> Iterator[str]:
    """Move the kernel's arrays into the struct, and free those that its format does not use."""
    values = max(struct.members)
    for place in range(values + 1):
        data, member = f"{struct.arrays}[{place}].data", struct.members.get(place)
        yield f"  {struct.name}->{member.name} = {data};" if member else f"  __builtin_free({data});"
    yield f"  {struct.name}->nnz = {struct.arrays}[{values}].count;"
    yield f"  if (sparsec_status != SPARSEC_OK) {struct.tag}_free({struct.name});"


def _free_function(struct: Struct) -> Iterator[str]:
    yield from ("", f"void {struct.tag}_free(struct {struct.tag} *result) {{", "  if (!result) return;")
    yield from (f"  __builtin_free(result->{member.name});" for member in struct.members.values())
    yield from ("  __builtin_memset(result, 0, sizeof *result);", "}")
