"""C names, made from the user's where that is safe."""

import re
import unicodedata

from sparsec.ir.loops.expressions import Var
from sparsec.ir.loops.statements import Label

_KEYWORDS = """
    alignas alignof asm auto bool break case char complex const constexpr continue default do double
    else enum errno extern false float for goto i386 if imaginary inline int linux long math_errhandling
    nullptr register restrict return short signed sizeof static static_assert struct sun switch
    thread_local true typedef typeof typeof_unqual union unix unsigned vector void volatile while
    class delete explicit friend namespace new operator private protected public template this throw try
    using virtual and and_eq bitand bitor catch compl not not_eq or or_eq xor xor_eq export mutable
    decltype noexcept typeid const_cast static_cast dynamic_cast reinterpret_cast wchar_t char16_t char32_t
    typename blockIdx threadIdx blockDim gridDim warpSize atomicAdd
""".split()  # noqa: SIM905
# Whatever could be a macro or a type of the headers that a kernel includes, or of its own runtime.
_TAKEN = re.compile(
    r"(sc|SC|omp|OMP|sparsec|M|FP|SNAN|HUGE)_[A-Z0-9].*|(sc|omp|sparsec)_.*|[A-Z][A-Z0-9_]{2,}|\w*(int|size)\w*_t|[fiu]\d+x\d+|SNAN\w*"
)


def identifier(wish: str) -> str:
    plain = unicodedata.normalize("NFKD", wish)
    name = re.sub(r"_+", "_", re.sub(r"(?a)\W", lambda other: f"u{ord(other[0]):x}", plain))[:48]
    if not name[:1].isalpha():
        return f"v{name}"
    return f"v_{name}" if name in _KEYWORDS or _TAKEN.fullmatch(name) else name


class Names:
    """The names in use at one point. Sibling blocks may use the same name, but nothing is shadowed."""

    def __init__(self, outer: "Names | None" = None) -> None:
        self.given: dict[Var | Label, str] = dict(outer.given) if outer else {}
        self.taken: set[str] = set(outer.taken) if outer else set()

    def declare(self, var: Var | Label) -> str:
        base = name = identifier(var.name)
        number = 1
        while name in self.taken:
            number += 1
            name = f"{base}_{number}"
        self.given[var] = name
        self.taken.add(name)
        return name


def comment(text: str) -> str:
    """`text` with nothing left that could end a comment, continue it on the next line or form a trigraph."""
    safe = re.sub(r'(?a)[^\w \[\](),.+\-*/<>=!&|~%:;"]', "_", text)
    return f"// {safe}".replace("*/", "* /").replace("/*", "/ *").rstrip()
