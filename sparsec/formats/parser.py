"""Format text to a `Format`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sparsec import limits
from sparsec.errors import FormatError, Span, pointing
from sparsec.formats import format as formats
from sparsec.formats.levels.compressed import Compressed
from sparsec.formats.levels.singleton import Singleton
from sparsec.frontend import grammars
from sparsec.frozen import frozen
from sparsec.ir.formats import LEVELS, MATRICES, Format, Slot

_ANY_ORDER: dict[str, Callable[[int], Format]] = {
    "dense": formats.dense,
    "coo": formats.coo,
    "csf": formats.csf,
}
_MATRICES = {"csr": formats.CSR, "csc": formats.CSC, "dcsr": formats.csf(2), "dcsc": formats.csf(2, (1, 0))}
_LETTERS = {  # as TACO spells its levels
    "d": formats.DENSE,
    "s": formats.COMPRESSED,
    "u": Compressed(unique=False),
    "c": Singleton(unique=False),
    "q": Singleton(),
}
_CHOICES = (
    'use "dense", "sparse", "csr", "csc", "coo", "bsr(2,3)", "dcsr", "csf", "ell", "dia", a level string '
    'such as "ds:1,0", or a map such as "(i, j) -> (i: dense, j: compressed)"'
)


@frozen(slots=True)
class AnySparse:
    """The format "sparse". The runtime makes a `Format` of it once it knows the operands."""

    order: int
    is_dense = False

    def resolved(self, has_huge_rows: bool = False) -> Format:
        """CSR takes memory for every row, so it does not suit rows that dwarf the entries."""
        return formats.CSR if self.order == 2 and not has_huge_rows else formats.coo(self.order)


Choice = Format | AnySparse  # what a user may ask for


def _is_any_sparse(text: object) -> bool:
    return isinstance(text, str) and text.strip().lower() == "sparse"


def parse_choice(text: object, order: int, owner: str) -> Choice:
    """As `parse_format`, where "sparse" is allowed too."""
    if not _is_any_sparse(text):
        return parse_format(text, order, owner)
    if order == 0:
        raise FormatError(f'{owner} is a scalar, so it cannot be "sparse"; leave its format out')
    return AnySparse(order)


def usual(choice: Choice) -> Format:
    """The format that `choice` means where nothing is known of the entries."""
    return choice.resolved() if isinstance(choice, AnySparse) else choice


def parse_format(text: object, order: int, owner: str) -> Format:
    """The format `text` for the tensor `owner`, which has `order` dimensions."""
    if not isinstance(text, str):
        raise FormatError(f"the format of {owner} must be a string, not {type(text).__name__}")
    if _is_any_sparse(text):
        raise FormatError(f'"sparse" does not say which levels {owner} has; name them here, as "csf" does')
    try:
        found = _parse(text, order)
    except FormatError as error:
        raise FormatError(f"in the format of {owner}: {error}") from None
    if found.order != order:
        raise FormatError(f"the format {text!r} has {found.order} dimensions, but {owner} has {order}")
    return found


@lru_cache(maxsize=256)
def _parse(text: str, order: int) -> Format:
    # The commonest names are spared the cost of building a parser.
    if text.lower() in _ANY_ORDER:
        return _ANY_ORDER[text.lower()](order)
    if text.lower() in _MATRICES:
        return _MATRICES[text.lower()]
    tree = grammars.parse("format", text, FormatError, "format")
    found = _map(tree, text) if tree.data == "map" else _abbreviation(tree, text, order)
    for number, slot in enumerate(found.slots):
        if objection := slot.level.objection(tuple(above.level for above in found.slots[:number])):
            raise FormatError(objection)
    return found


def _at(text: str, token: Any, message: str) -> FormatError:
    return FormatError(pointing(message, Span(text, token.start_pos, token.end_pos)))


def _block(text: str, token: Any) -> int:
    if not 1 <= int(token) <= limits.BLOCK_SIZE:
        raise _at(text, token, f"a block size must be from 1 to {limits.BLOCK_SIZE}")
    return int(token)


def _abbreviation(tree: Any, text: str, order: int) -> Format:
    token, *rest = tree.children
    name = token.lower()
    if name == "bsr":
        if len(rest) != 1 or len(rest[0].children) != 2:
            raise _at(text, token, "bsr needs its block size, as in bsr(2,3)")
        return formats.bsr(*(_block(text, number) for number in rest[0].children))
    if not rest and name in (*_ANY_ORDER, *_MATRICES, *MATRICES):
        return _parse(MATRICES.get(name, name), order)
    if not set(name) <= set(_LETTERS) or (rest and rest[0] != ":"):
        raise _at(text, token, f"{text.strip()!r} is not a format; {_CHOICES}")
    dimensions = [int(number) for number in rest[1].children] if rest else list(range(len(name)))
    if sorted(dimensions) != list(range(len(name))):
        raise _at(text, rest[0], f"the order must list each of the dimensions 0 to {len(name) - 1} once")
    return Format.of([_LETTERS[letter] for letter in name], dimensions)


def _map(tree: Any, text: str) -> Format:
    names = tree.children[0].children
    slots = [_slot(level.children, names, text) for level in tree.children[1:]]
    for dimension, name in enumerate(names):
        if name in names[:dimension]:
            raise _at(text, name, f"the dimension {name} is named twice")
        own = [slot for slot in slots if slot.dimension == dimension]
        if sorted(slot.part for slot in own) not in ([""], ["%", "//"]) or own[0].block != own[-1].block:
            message = (
                f"{name} must be stored once, or as one matching pair such as {name} // 2 and {name} % 2"
            )
            raise _at(text, name, message)
    return Format(tuple(slots))


def _slot(tokens: list[Any], names: list[str], text: str) -> Slot:
    colon = tokens.index(":")
    (dimension, *blocking), (name, *properties) = tokens[:colon], tokens[colon + 1 :]
    if dimension not in names:
        raise _at(text, dimension, f"{dimension} is not one of the dimensions on the left")
    if name not in LEVELS:
        raise _at(text, name, f"{name} is not a level; the levels are {', '.join(sorted(LEVELS))}")
    kind = LEVELS[name]
    for word in properties:
        if not kind.takes_properties or word not in ("nonunique", "unordered"):
            raise _at(text, word, f"a {name} level cannot be {word}")
    level = kind(unique="nonunique" not in properties, ordered="unordered" not in properties)
    if blocking:
        return Slot(level, names.index(dimension), str(blocking[0]), _block(text, blocking[1]))
    return Slot(level, names.index(dimension))
