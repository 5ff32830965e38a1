"""The inside of a `Kernel`: a family of variants, with its examples and its bound operands."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from sparsec.backends.artifact import Artifact
from sparsec.backends.c import threads
from sparsec.errors import Error, OperandError
from sparsec.formats.parser import AnySparse
from sparsec.ir.variant import Transform, Variant
from sparsec.runtime.calls import Attempt, Request
from sparsec.runtime.destination import Destination, destinations
from sparsec.runtime.dispatch import Dispatcher, Filler
from sparsec.runtime.operands import Value, adapt, conversion, packed, prepared
from sparsec.runtime.options import CALL_OPTIONS, Options, Shapes, Sizes, shapes_of, sizes_of
from sparsec.runtime.pattern import Pattern, Structure, structure_of
from sparsec.runtime.variants import Description, Family, shift_of

_ONLY_THREADS = frozenset({"threads"})  # options that leave the request as it is


class KernelState:
    def __init__(
        self,
        family: Family,
        examples: Mapping[str, Description] | None = None,
        bound: Mapping[str, Value] | None = None,
        defaults: Mapping[str, Any] | None = None,
        patterns: Mapping[str, Structure] | None = None,
    ) -> None:
        """`defaults` are the `sizes`, `shapes` and `threads` of calls that do not give them."""
        if patterns and not family.options.keeps_false:  # the values of a call must move no entry of a result
            family = Family(family.text, family.passed, replace(family.options, keeps_false=True))
        self.family, self.examples, self.bound = family, dict(examples or {}), dict(bound or {})
        self.defaults, self.patterns = dict(defaults or {}), dict(patterns or {})
        self.request = Request(sizes_of(self.defaults.get("sizes")), shapes_of(self.defaults.get("shapes")))
        self.threads = self.defaults.get("threads")
        threads.resolve(self.threads)
        # A schedule names the loops of the formats that it was compiled for, so those are then fixed.
        fixed = self.examples if family.options.schedule is not None else {}
        self.required = dict(family.input_formats)
        for name, example in fixed.items():
            if isinstance(self.required.get(name), AnySparse | None):
                self.required[name] = example.operand.format
        on_host = family.backend.on_host
        sorters = {name: partial(own.in_order, may_compile=on_host) for name, own in self.patterns.items()}
        self.dispatcher = Dispatcher(family, self.bound, sorters, self.required)
        self.names = self.dispatcher.names
        # So many keywords are either the operands with no option, or a mistake that the dispatcher reports.
        self.shifts = [name for name in self.names if family.program.inputs[name] in family.extents.shifts]
        self.plain_count = -1 if self.patterns or self.shifts or not on_host else len(self.names)
        self._others: dict[frozenset[str], KernelState] = {}
        self.derived: dict[Transform, KernelState] = {}
        self.plans: dict[Hashable, Any] = {}  # in which autograd keeps its choices among those

    def call(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        """Run the program. `options` may hold `out`, `threads`, `sizes` and `shapes`."""
        count = self.threads if (asked := options.get("threads")) is None else asked
        if len(operands) == self.plain_count and options.keys() <= _ONLY_THREADS:
            return self.dispatcher.run(operands, self.request, count)
        return self.dispatcher.run(*self._attempt(operands, options), count)

    def foresee(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Get ready for a `call` with the like of `operands`, as far as that needs no wait."""
        self.dispatcher.foresee(*self._attempt(operands, options))

    def _attempt(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Attempt:
        if len(operands) != len(self.names):
            self.dispatcher.check_names(operands)
        family, request = self.family, self.request
        out, sizes, shapes = options.get("out"), options.get("sizes"), options.get("shapes")
        if (device := family.backend.device()) or out is not None or sizes is not None or shapes is not None:
            outs = () if out is None else destinations(out, len(family.outputs), family.backend)
            request = Request(
                request.sizes if sizes is None else {**request.sizes, **sizes_of(sizes)},
                self._shapes(shapes, outs) if request.shapes or shapes is not None else request.shapes,
                outs,
                device,
            )
        if self.shifts:
            self.dispatcher.check_names(operands)
            request = replace(
                request, shifts=tuple(shift_of(n, self.value_of(n, operands[n])) for n in self.shifts)
            )
        for name, fill in self._fillers.items():
            if name in operands:  # or else the dispatcher reports it
                operands = {**operands, name: fill(self.patterns[name].data(name, operands[name]))}
        return operands, request

    def _shapes(self, given: Any, outs: tuple[Destination | None, ...]) -> Shapes:
        """The defaults, but for the results that have a destination; and then those that are `given`."""
        family = self.family
        filled = {family.program.names[t] for t, out in zip(family.outputs, outs, strict=False) if out}
        return {n: shape for n, shape in self.request.shapes.items() if n not in filled} | shapes_of(given)

    @cached_property
    def _fillers(self) -> dict[str, Filler]:
        """A kernel with dense results mostly takes entries as they come, which spares moving the values.

        That would repeat the work for each duplicate, and a shuffled list repays its order in any second use.
        """
        fillers, program = dict(self.dispatcher.patterns), self.family.program
        may_stream = fillers and self.family.backend.on_host and not self.required
        if may_stream and all(output.layout.is_dense for output in self.artifact().outputs):
            matrices = sum(order > 1 for order in program.orders.values())
            is_used_once = matrices == len(fillers) and not program.loops
            for name, pattern in self.patterns.items():
                if not pattern.has_duplicates and (is_used_once or not pattern.listed.format.repeats(0)):
                    fillers[name] = pattern.as_listed
        return fillers

    def passing(self, names: Iterable[Any], is_call: bool) -> "KernelState":
        """The kernel for these operands, if the text means something else once they are known to be passed.

        `r` in `A[r,j]` is then a number, `size(j)` a tensor, and the `x` of a recurrence has an old value.
        """
        family, given = self.family, frozenset(name for name in names if isinstance(name, str))
        inputs = family.program.inputs
        given -= set(CALL_OPTIONS) - inputs.keys()
        if given == set(self.names) or (given <= set(self.names) and not is_call):
            return self
        if given not in self._others:
            optional = {s.target.tensor for s in family.program.statements if s.is_recurrence and is_call}
            left_out = {family.program.names[tensor] for tensor in optional} - given - self.bound.keys()
            passed, self._others[given] = tuple(sorted({*family.passed, *given} - left_out)), self
            with suppress(Error):  # the call then reports the names that do not fit
                other = Family(family.text, passed, family.options)
                examples = {n: e for n, e in self.examples.items() if n in other.program.inputs}
                examples = {
                    n: replace(e, operand=replace(e.operand, tensor=other.program.inputs[n]))
                    for n, e in examples.items()
                }
                if other.program.inputs.keys() != inputs.keys():
                    self._others[given] = KernelState(
                        other, examples, self.bound, self.defaults, self.patterns
                    )
        return self._others[given]

    def check_on_cpu(self, what: str) -> None:
        if not self.family.backend.on_host:
            raise OperandError(f"{what} works only on kernels for the CPU")

    def value_of(self, name: str, operand: Any) -> Value:
        """`operand` adapted; or, if the pattern of `name` is bound, the operand that has these values."""
        if pattern := self.patterns.get(name):
            return self.dispatcher.patterns[name](pattern.data(name, operand))
        return adapt(name, operand, self.family.backend)

    def _conformed(self, name: str, value: Value) -> Value:
        """`value` in the required format, once it is known to have the right order."""
        shaped = replace(self.family.without_example(name), shape=value.storage.shape)
        self.family.solve([shaped], {}, {}, complete=False)
        if (layout := conversion(value, self.required.get(name))) is None:
            return value
        return replace(packed(name, value, layout, self.family.backend), heritable=True)

    def described(self, operands: Mapping[str, Any]) -> dict[str, Description]:
        """The description of each of `operands`, once it is in the format that the kernel requires."""
        values = {name: self._conformed(name, self.value_of(name, given)) for name, given in operands.items()}
        return {name: self.family.describe(name, value) for name, value in values.items()}

    def bind(self, operands: Mapping[str, Any]) -> "KernelState":
        examples, bound, patterns = dict(self.examples), dict(self.bound), dict(self.patterns)
        for name, operand in operands.items():
            if isinstance(operand, Pattern) and name not in bound:
                patterns[name] = structure_of(operand)
                examples[name] = self.family.describe(name, self._conformed(name, patterns[name].operand))
                continue
            value = self.value_of(name, operand)
            if (own := self._conformed(name, value)) is value:
                own = packed(name, value, value.storage.format, self.family.backend)
            bound[name] = prepared(own, has_compiler=self.family.backend.on_host)
        return KernelState(self.family, examples, bound, self.defaults, patterns)

    def solve(self) -> tuple[list[Description], Sizes]:
        """All operands as far as the examples and the bound ones tell, and the extents that follow."""
        family, request, examples = self.family, self.request, self.examples
        if any(n in examples and examples[n].shape != value.storage.shape for n, value in self.bound.items()):
            # The other examples and the defaults went with the shape that has been replaced.
            examples = {name: replace(example, shape=None) for name, example in examples.items()}
            request = Request()
        known = examples | {name: family.describe(name, value) for name, value in self.bound.items()}
        described = [known.get(name) or family.without_example(name) for name in family.program.inputs]
        return described, family.solve(described, request.sizes, request.shapes, complete=False)

    def variant(self) -> Variant:
        """The variant that `source`, `schedule` and `explain` describe."""
        return self.family.variant(*self.solve(), {})

    def artifact(self) -> Artifact:
        return self.family.artifact(self.variant())


@lru_cache(maxsize=256)
def cached_state(program: str, passed: tuple[str, ...] = (), options: Options = Options()) -> KernelState:  # noqa: B008
    """A kernel without examples, so that nothing is compiled for operands that never come."""
    return KernelState(Family(program, passed, options))
