"""A case is a call of sparsec with the results that it must give. This runs and describes one."""

from dataclasses import dataclass, field

import numpy as np

from support.checks import check_result, check_unchanged, densify, snapshot


@dataclass
class Case:
    text: str  # a program, or einsum's subscripts
    operands: dict  # name -> Operand; one Operand under two names is one object passed twice
    expected: dict  # name -> Expected, for the tensors that the call returns
    options: dict = field(default_factory=dict)
    program: object = None  # the reference's tree; None for einsum
    sublists: list | None = None  # einsum's other spelling: one for each operand, then perhaps the result's
    use_out: bool = False
    results: tuple = ()  # of the latest run, for reports

    def arguments(self):
        made = {}
        for operand in self.operands.values():
            if id(operand) not in made:
                made[id(operand)] = _argument(operand)
        return {name: made[id(operand)] for name, operand in self.operands.items()}

    def compile(self, **changes):
        # Imported late, here and below, so that the reference can be tested without the compiler.
        import sparsec

        return sparsec.compile(self.text, self.arguments(), **self.options | changes)

    def call(self, arguments, **extra):
        import sparsec

        options = self.options | extra
        if self.program is not None:
            return sparsec.evaluate(self.text, arguments, **options)
        if self.sublists is None:
            return sparsec.einsum(self.text, *arguments.values(), **options)
        pairs = [item for pair in zip(arguments.values(), self.sublists, strict=False) for item in pair]
        return sparsec.einsum(*pairs, *self.sublists[len(arguments) :], **options)

    def check(self, call=None):
        """Run the case, through `call(arguments)` if it is given, and check all that is promised."""
        arguments = self.arguments()
        before = snapshot(arguments)
        extra = {"out": self._dirty_buffer()} if self.use_out else {}
        returned = (call or self.call)(arguments, **extra)
        if self.use_out:
            # Checking the buffer itself proves that it was filled.
            returned = extra["out"]
        self.results = returned if "outputs" in self.options else (returned,)
        assert isinstance(self.results, tuple), "outputs= must return a tuple"
        for result, (name, expected) in zip(self.results, self.expected.items(), strict=True):
            format = self.options.get("format") or self.options.get("formats", {}).get(name)
            check_result(name, result, expected, arguments, format)
        check_unchanged(arguments, before)

    def _dirty_buffer(self):
        (expected,) = self.expected.values()
        data = expected.data
        buffer = np.full(
            (*data.shape, 1 + data.size % 2), np.nan if data.dtype.kind == "f" else 7, data.dtype
        )
        return buffer[..., 0]

    def __str__(self):
        lines = [f"program:  {self.text!r}" + (f" as {self.sublists}" if self.sublists else "")]
        first_names = {}
        for name, operand in self.operands.items():
            first = first_names.setdefault(id(operand), name)
            lines.append(f"  {name}: {operand if first == name else f'the same object as {first}'}")
        if self.options or self.use_out:
            lines.append(f"options:  {self.options}" + " and out=" * self.use_out)
        return "\n".join(lines)

    def details(self):
        """The operands and the expected values."""
        lines = []
        for name, operand in self.operands.items():
            lines.append(f"{name} =\n{operand.value.data}")
            if operand.sparse is not False:
                lines.append(f"{name} is absent at\n{operand.value.absent.astype(int)}")
        for name, expected in self.expected.items():
            lines.append(f"expected {name}, {expected.data.dtype} =\n{expected.data}")
            if np.isinf(expected.slack).any():
                lines.append(f"{name} is not compared at\n{np.isinf(expected.slack).astype(int)}")
        return "\n".join(lines)

    def actual_values(self):
        pairs = zip(self.expected, self.results, strict=False)
        return "\n".join(f"actual {name}, a {type(x).__name__} =\n{densify(x)}" for name, x in pairs)


def _argument(operand):
    if operand.tensor_format is None:
        return operand.raw
    import sparsec

    return sparsec.tensor(operand.raw, operand.tensor_format)
