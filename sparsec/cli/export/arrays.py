"""The arrays that hold a tensor, described for a C programmer."""

from collections.abc import Callable, Iterator, Sequence

from sparsec.frozen import frozen
from sparsec.ir.formats import Format, Slot


@frozen(slots=True)
class Field:
    """An array or a number of some level; or the values, which count as one more level."""

    level: int
    name: str
    length: str | None  # in C; None for a number
    meaning: str


def _times(a: str, b: str) -> str:
    return b if a == "1" else f"{a} * {b}"


def _extent(slot: Slot, size: str) -> str:
    if size.isdecimal() or slot.part == "%":
        return str(slot.extent(int(size) if size.isdecimal() else 0))
    return f"(({size} + {slot.block - 1}) / {slot.block})" if slot.part else size


def _coordinate(slot: Slot, order: int) -> str:
    whole = ("row", "column")[slot.dimension] if order == 2 else f"coordinate {slot.dimension}"
    whole = "coordinate" if order == 1 else whole
    return {"": whole, "//": f"{whole} / {slot.block}", "%": f"{whole} % {slot.block}"}[slot.part]


def _meaning(field: str, own: str, parent: str, number: int) -> str:
    if field == "pos" and not parent:
        return f"0, and then the length of crd{number}"
    known = {
        "pos": f"where each {parent} starts in crd{number}, and lastly the end",
        "crd": f"the {own} at each position",
        "len": f"how many positions of each {parent or 'segment'} are in use; they come first",
        "width": f"the number of positions for each {parent or 'segment'}",
        "shift": f"each diagonal as its {own} minus its {parent}, ascending",
    }
    return known.get(field, f"the {field} of level {number}")


def fields(layout: Format, shape: Sequence[str], name_of: Callable[[int, str], str]) -> Iterator[Field]:
    """The fields of each level, and lastly the values.

    `shape` has the C for each dimension's extent, and `name_of(level, field)` gives that for a field.
    """
    count = "1"  # of the positions in the latest level
    spanned: list[str] = []  # what a position stands for, in row-major order
    for number, slot in enumerate(layout.slots):
        level, own, parents = slot.level, _coordinate(slot, layout.order), count
        is_tuple = len(spanned) > 1 or "/" in "".join(spanned)
        parent = f"({', '.join(spanned)})" if is_tuple else "".join(spanned)
        if level.is_dense:
            count = _times(count, _extent(slot, shape[slot.dimension]))
        elif "pos" in level.arrays:
            count = f"{name_of(number, 'pos')}[{count}]"
        elif "width" in level.numbers:
            count = _times(count, name_of(number, "width"))
        lengths = {"pos": str(int(parents) + 1) if parents.isdecimal() else f"{parents} + 1", "len": parents}
        for name in level.arrays:
            length = name_of(number, "width") if name == "shift" else lengths.get(name, count)
            yield Field(number, name, length, _meaning(name, own, parent, number))
        for name in level.numbers:
            yield Field(number, name, None, _meaning(name, own, parent, number))
        spanned = [*spanned, own] if level.is_dense else [f"position in crd{number}"]
        if "shift" in level.arrays:
            spanned = [parent, "diagonal"]
    listed = f"({', '.join(spanned)}), the last varying fastest" if len(spanned) > 1 else "".join(spanned)
    yield Field(len(layout.slots), "vals", count, f"the value for each {listed}" if spanned else "the value")
