"""Copies into a kernel just the definitions of `csrc_runtime/` that it uses.

A header is a list of definitions, separated by blank lines. One whose name ends in a placeholder,
such as `sc_search_INTEGER`, is a template: `sc_search_int32` makes a copy of it for that type.
"""

import re
from functools import cache

from sparsec import resources
from sparsec.backends.c.expressions import c_type, vector_parts
from sparsec.ir import dtypes
from sparsec.ir.dtypes import itemsize

_NAME = re.compile(r"\b(?:sc|SC)_\w+")
_DEFINED = re.compile(
    r"""^(?: \#\s*define\s+(\w+)
           | (?:static|SC_INLINE)[^=;(]*?(\w+)\(
           | typedef[^;{]*?(\w+)(?:\ __attribute__.*)?;
           | \}\ (\w+);
           | \ \ (SC_\w+)(?:\ =\ \d+)?, )""",
    re.MULTILINE | re.VERBOSE,
)


@cache
def _definitions(dialect: str) -> dict[str, tuple[str, int]]:
    found = {}
    headers = dict(resources.runtime_headers())
    device = headers.pop("cuda.h")
    texts = [*headers.values(), *[device] * (dialect == "cuda")]  # last, so that its definitions prevail
    for number, chunk in enumerate(chunk.strip("\n") for text in texts for chunk in text.split("\n\n")):
        for match in _DEFINED.finditer(chunk):
            found[next(filter(None, match.groups()))] = chunk, number
    return found


def _placeholders(dtype: str) -> list[str]:
    """The template suffixes that cover `dtype`, the most specific first."""
    if parts := vector_parts(dtype):
        return [f"{parts[0].upper()}_VECTOR", *["FLOAT_VECTOR"] * (parts[0] in dtypes.FLOATS), "VECTOR"]
    kinds = {
        "FLOAT": dtypes.FLOATS,
        "COMPLEX": dtypes.COMPLEX,
        "INTEGER": dtypes.INTEGERS,
        "SCALAR": dtypes.SUPPORTED,
    }
    return [kind for kind, members in kinds.items() if dtype in members]


def _instantiate(name: str, dialect: str) -> str | None:
    stem, _, dtype = name.rpartition("_")
    suffix = next((s for s in _placeholders(dtype) if f"{stem}_{s}" in _definitions(dialect)), None)
    if suffix is None:
        return None
    element, lanes = vector_parts(dtype) or (
        dtype.replace("complex64", "float32").replace("complex128", "float64"),
        1,
    )
    integer = f"int{8 * itemsize(element)}"
    words = {
        "MASK": f"{integer}x{lanes}" if lanes > 1 else integer,
        "ELEMENT": element,
        "HALF": f"{element}x{lanes // 2}",
        "QUAD": f"{element}x4",
        suffix: dtype,
    }
    text = _definitions(dialect)[f"{stem}_{suffix}"][0]
    for word, replacement in words.items():
        text = re.sub(rf"\b(u?){word}_t\b", rf"\g<1>{c_type(replacement)}", text)
        text = re.sub(rf"(\bsc_(?:\w+?_)??){word}\b", rf"\g<1>{replacement}", text)
    text = re.sub(r"\bLIBM\((\w+)\)", rf"__builtin_\1{'f' * (element == 'float32')}", text)
    text = re.sub(r"\bEACH_LANE\((\w+)\)", lambda found: ", ".join([found[1]] * lanes), text)
    cases = r"#if LANES > 4\n(.*?)#elif LANES == 4\n(.*?)#else\n(.*?)#endif\n"
    text = re.sub(cases, rf"\{1 + (lanes <= 4) + (lanes < 4)}", text, flags=re.DOTALL)
    return re.sub(r"\bLANES\b", str(lanes), text)


def support_code(code: str, dialect: str = "c") -> list[str]:
    """The definitions that `code` needs, each after those that it needs itself."""
    chosen: dict[str, None] = {}
    visited: set[str] = set()

    def visit(text: str) -> None:
        for name in _NAME.findall(re.sub(r"//.*", "", text)):
            if name not in visited:
                visited.add(name)
                chunk = (
                    _definitions(dialect)[name][0]
                    if name in _definitions(dialect)
                    else _instantiate(name, dialect)
                )
                if chunk is not None and chunk != text and chunk not in visited:
                    visited.add(chunk)
                    visit(chunk)
                    chosen[chunk] = None

    visit(code)
    return list(chosen)
