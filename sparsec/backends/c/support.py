"""Finds the definitions of `csrc_runtime/` that a piece of C uses.

A header is a list of definitions, separated by blank lines. Their names begin with `sc_` or `SC_`.
One whose name ends in a placeholder, such as `sc_search_INTEGER`, is a template: `sc_search_int32` makes
a copy of it for that type.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache

from sparsec import resources
from sparsec.backends.c.types import c_type, libm_suffix
from sparsec.frozen import frozen
from sparsec.ir import dtypes, loops as ir
from sparsec.ir.dtypes import DType

_NAME = re.compile(r"\b(?:sc|SC)_\w+")
_FUNCTION = re.compile(
    r"^(static inline|static __attribute__\(\(.*?\)\)|static|SC_INLINE) ([^=;(]*?(\w+)\([^{]*\)) \{",
    re.MULTILINE,
)
_TYPE = r"typedef[^;{]*?(\w+)(?:\s+__attribute__[^;]*)?;|(?:typedef struct .*)?\} (\w+);"
_OTHER = re.compile(
    rf"^(?:#define (\w+)|  (SC_\w+) = |{_TYPE})", re.MULTILINE
)  # a macro, an enumerator, a type
_OVERRIDES = ("cuda.h", "hosted.h")
_KINDS = {"FLOAT": dtypes.FLOATS, "COMPLEX": dtypes.COMPLEX, "INTEGER": dtypes.INTEGERS}


@frozen
class Snippet:
    name: str
    text: str
    signature: str = ""  # of a function
    # A function that is not inline can be compiled apart, with the others of its header for the same type.
    group: tuple[str, DType | ir.Vector | None] | None = None


def read_definitions(text: str, header: str = "") -> Iterator[Snippet]:
    for chunk in (chunk.strip("\n") for chunk in re.split(r"\n\n+(?=[^\s}])", text)):
        if function := _FUNCTION.search(chunk):
            group = (header, None) if header and function[1] == "static" else None
            yield Snippet(function[3], chunk, " ".join(function[2].split()), group)
        else:
            yield from (Snippet(next(filter(None, names)), chunk) for names in _OTHER.findall(chunk))


@cache
def _headers(overrides: str) -> dict[str, Snippet]:
    every = resources.runtime_headers()
    names = [name for name in every if name not in _OVERRIDES] + ([overrides] if overrides else [])
    return {found.name: found for name in names for found in read_definitions(every[name], name)}


class Library:
    """The headers' definitions, then those of the header `overrides`, and a module's `own`."""

    def __init__(self, own: Iterable[Snippet] = (), overrides: str = "") -> None:
        self.definitions = _headers(overrides) | {definition.name: definition for definition in own}

    def find(self, name: str) -> Snippet | None:
        stem, _, suffix = name.rpartition("_")
        if name not in self.definitions and (dtype := _type_named(suffix)):
            for placeholder in _placeholders(dtype):
                if template := self.definitions.get(f"{stem}_{placeholder}"):
                    return _instantiated(template, placeholder, dtype)
        return self.definitions.get(name)

    def needed(
        self,
        code: str,
        is_declared: Callable[[Snippet], bool] = lambda _: False,
        spelled: Callable[[str], str] = str,
    ) -> list[Snippet]:
        """All that `code` uses, each after what it uses once it is `spelled` for its target.

        One that `is_declared` counts without its body.
        """
        chosen: dict[str, Snippet] = {}
        visited: set[str] = set()

        def visit(text: str) -> None:
            for name in _names_in(text):
                if name not in visited and (found := self.find(name)):
                    visited.add(name)
                    visit(spelled(found.signature if is_declared(found) else found.text))
                    chosen.setdefault(found.text, found)

        visit(code)
        return list(chosen.values())

    def members(self, group: tuple[str, DType | ir.Vector | None]) -> list[Snippet]:
        header, dtype = group
        own = (name for name, definition in self.definitions.items() if definition.group == (header, None))
        # The templates' names end in capitals, and give way to those for `dtype`.
        found = (self.find(re.sub("[A-Z]+$", str(dtype), name)) for name in own)
        return [definition for definition in found if definition and definition.group == group]


@lru_cache(maxsize=1024)
def _names_in(code: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_NAME.findall(re.sub(r"//.*", "", code))))


def _type_named(text: str) -> DType | ir.Vector | None:
    element, _, lanes = text.rpartition("x")
    if element in dtypes.SUPPORTED and lanes.isdigit():
        return ir.Vector(DType(element), int(lanes))
    return DType(text) if text in dtypes.SUPPORTED else None


def _placeholders(dtype: DType | ir.Vector) -> list[str]:
    """The template suffixes that cover `dtype`, the most specific first."""
    if isinstance(dtype, ir.Vector):
        return [
            *(f"{kind}_VECTOR" for kind in (dtype.element.upper(), *_placeholders(dtype.element))),
            "VECTOR",
        ]
    return [*(kind for kind, members in _KINDS.items() if dtype in members), "SCALAR"]


@lru_cache(maxsize=1024)
def _instantiated(template: Snippet, placeholder: str, dtype: DType | ir.Vector) -> Snippet:
    element, lanes = (dtype.element, dtype.lanes) if isinstance(dtype, ir.Vector) else (dtype.part, 1)
    words: dict[str, ir.Type] = {
        "MASK": ir.Vector(element.bits, lanes) if lanes > 1 else element.bits,
        "ELEMENT": element,
        "HALF": ir.Vector(element, lanes // 2),
        "WIDE": ir.Vector(DType.FLOAT64, lanes),
        "QUAD": ir.Vector(element, 4),
        placeholder: dtype,
    }
    text = template.text
    for word, replacement in words.items():
        text = re.sub(rf"\b(u?){word}_t\b", rf"\g<1>{c_type(replacement)}", text)
        text = re.sub(rf"(\bsc_(?:\w+?_)??){word}\b", rf"\g<1>{replacement}", text)
    text = re.sub(r"\bLIBM\((\w+)\)", rf"__builtin_\1{libm_suffix(element)}", text)
    text = re.sub(r"\{EACH_LANE\((.*?)\)\}", lambda found: _in_each_lane(found[1], lanes), text)
    cases = r"(?s)#if LANES > 4\n(.*?)(?:#elif LANES == 4\n(.*?))?#else\n(.*?)#endif\n"
    text = re.sub(cases, lambda found: found[1] if lanes > 4 else (lanes == 4 and found[2]) or found[3], text)
    text = re.sub(r"\bLANES\b", str(lanes), re.sub(r"\bBYTES\b", str(lanes * element.itemsize), text))
    return replace(next(read_definitions(text)), group=template.group and (template.group[0], dtype))


def _in_each_lane(element: str, lanes: int) -> str:
    """An initialiser that has `element` once for each number `LANE`. In a macro, that takes a line each."""
    gap = " \\\n    " if "LANE" in element else ""
    return "{" + gap + f",{gap or ' '}".join(re.sub(r"\bLANE\b", str(n), element) for n in range(lanes)) + "}"
