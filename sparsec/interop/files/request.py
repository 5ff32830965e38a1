"""What the caller says about a file, and the choice among the variables of one that holds several."""

from collections.abc import Collection, Sequence
from itertools import islice

from sparsec.errors import OperandError
from sparsec.frozen import frozen

_FLAGS = {
    "edges=True": "--edges {}",
    "one_based=True": "--one-based {}",
    "one_based=": "--one-based",
    "variable=": "--variable {}=VARIABLE",
    "dtype=float": "-t {}=float64",
}
_MOST_LISTED = 20


@frozen(slots=True)
class Request:
    path: str
    dtype: str | None = None
    ndim: int | None = None
    edges: bool | None = None
    one_based: bool | None = None
    variable: str | None = None
    operand: str | None = None  # its name, if the file is given on the command line

    def spelled(self, option: str) -> str:
        """An option of `load` as this caller would write it."""
        return option if self.operand is None else _FLAGS[option].format(self.operand)

    def choose(self, names: Collection[str], usual: Sequence[str] = ()) -> str:
        """The variable that is asked for, or has the operand's name, or is the usual or the only one."""
        if not names:
            raise OperandError(f"{self.path} holds no array of numbers")
        if self.variable is None:
            for name in (self.operand, *usual):
                if name is not None and name in names:
                    return name
            if len(names) == 1:
                return next(iter(names))
        elif self.variable in names:
            return self.variable
        if self.variable is None:
            option = self.spelled("variable=")
            raise OperandError(f"{self.path} holds several arrays: {listed(names)}; pick one with {option}")
        raise OperandError(
            f"{self.path} has no array of numbers called {self.variable!r}; it has {listed(names)}"
        )


def listed(names: Collection[str]) -> str:
    return ", ".join(islice(names, _MOST_LISTED)) + (", ..." if len(names) > _MOST_LISTED else "")
