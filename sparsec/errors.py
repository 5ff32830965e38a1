"""The errors that sparsec raises, and the caret that points into a user's text."""

from sparsec.frozen import frozen


class Error(Exception):
    """The base of every error that sparsec raises."""


class NotationError(Error, ValueError):
    """A program or an einsum subscript string is malformed or ambiguous."""


class FormatError(Error, ValueError):
    """A storage format is unknown, malformed, or does not suit its tensor."""


class ShapeError(Error, ValueError):
    """Extents disagree, or nothing determines one."""


class OperandError(Error, ValueError):
    """An operand is missing, unknown, of an unsupported type, or corrupt."""


class CastingError(OperandError, TypeError):
    """The `casting=` of `einsum` forbids a cast that the call needs."""


class ScheduleError(Error, ValueError):
    """A schedule is malformed, or one of its steps breaks a rule."""


class ToolchainError(Error, RuntimeError):
    """The C compiler or the kernel cache cannot do its job."""


class AllocationError(Error, MemoryError):
    """There is not enough memory for a result, a temporary or a converted operand."""


class DenseWarning(UserWarning):
    """A call is about to take dense time or memory that is vastly more than its operands hold."""


@frozen(slots=True)
class Span:
    """A stretch of a user's text."""

    text: str
    start: int
    end: int

    def __str__(self) -> str:
        return self.text[self.start : self.end]

    def caret(self) -> str:
        """The line that holds this span, cut to fit a terminal, with carets beneath the span."""
        first = max(self.text.rfind("\n", 0, self.start) + 1, self.start - 70)
        newline = self.text.find("\n", self.start)
        last = min(len(self.text) if newline < 0 else newline, first + 110)
        line = "".join(c if c.isprintable() else " " for c in self.text[first:last])
        width = max(1, min(self.end, last) - self.start)
        return f"    {line}\n    {' ' * (self.start - first)}{'^' * width}"


def pointing(message: str, span: Span | None) -> str:
    """`message`, followed by a caret under `span` where there is one."""
    return message if span is None else f"{message}\n{span.caret()}"
