"""`Kernel`: a compiled program, for operands of any extents, types and formats."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsec.backends.artifact import Artifact
from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.ir.formats import Format
from sparsec.ir.variant import Derivative, Variant, Wanted, cotangent_name
from sparsec.runtime import recipes, threads, vjp
from sparsec.runtime.dispatch import Dispatcher, Request, conformed
from sparsec.runtime.operands import Value, converted, prepared
from sparsec.runtime.options import CALL_OPTIONS, COMPILE_OPTIONS, shapes_of, sizes_of
from sparsec.runtime.pattern import Pattern
from sparsec.runtime.search import fastest_schedule
from sparsec.runtime.variants import Description, Family, describe, remembered

if TYPE_CHECKING:
    from sparsec.schedule.language import Schedule


def merged(
    operands: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
    inputs: Mapping[str, str],
    options: tuple[str, ...],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The operands and the options of a call. A keyword that names an input is that operand."""
    if operands is not None and not isinstance(operands, Mapping):
        raise OperandError(
            f"operands are passed by name, as keywords or in a dict, not as a bare {type(operands).__name__}"
        )
    found, rest = dict(operands or {}), {}
    for name, value in keywords.items():
        if name in options and (name not in inputs or name in found):
            rest[name] = value
        elif name in found:
            raise OperandError(f"{name} is passed twice")
        else:
            found[name] = value
    for name in found:
        if name not in inputs and name in (*COMPILE_OPTIONS, "format"):
            hint = (
                "write formats={name: format}"
                if name == "format"
                else "it is an option of compile and evaluate"
            )
            raise OperandError(f"{name}= is not taken here; {hint}")
        if name not in inputs and name in CALL_OPTIONS:
            raise OperandError(f"{name}= is not taken here; pass it when you call the kernel")
        if name not in inputs:
            raise OperandError(
                f"{name} is not an operand of this program, whose operands are {', '.join(inputs) or 'none'}"
            )
    return found, rest


def dispatcher_of(family: Family) -> type[Dispatcher]:
    if family.options.target == "cpu":
        return Dispatcher
    from sparsec.cuda.dispatch import DeviceDispatcher

    return DeviceDispatcher


class Kernel:
    """Made by `sparsec.compile`. Call it with its operands by name."""

    def __init__(
        self,
        family: Family,
        examples: Mapping[str, Description],
        bound: Mapping[str, Value],
        defaults: Mapping[str, Any],
        patterns: Mapping[str, Pattern] | None = None,
    ) -> None:
        """`defaults` are the `sizes`, `shapes` and `threads` of calls that do not give them."""
        self._family, self._examples, self._bound, self._defaults = (
            family,
            dict(examples),
            dict(bound),
            dict(defaults),
        )
        self._request = Request(sizes_of(defaults.get("sizes")), shapes_of(defaults.get("shapes")))
        self._key, self._threads = self._request.key, defaults.get("threads")
        threads.resolve(self._threads)
        self._patterns = dict(patterns or {})
        self._dispatcher = dispatcher_of(family)(family, self._bound, self._patterns, self._required())
        self._dispatch, self._names = self._dispatcher.call, self._dispatcher.names
        self._backwards: dict[Derivative, Kernel] = {}
        self._plain_keywords = None if self._patterns else set(self._names)

    def _required(self) -> dict[str, Format]:
        """A schedule names the loops of the formats that it was compiled for, so those are then fixed."""
        fixed = self._examples if self._family.options.schedule is not None else {}
        return {name: example.operand.format for name, example in fixed.items()} | self._family.input_formats

    def __call__(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
        """Run the program. The options are `out`, `threads`, `sizes` and `shapes`."""
        shortcut = self._dispatcher.shortcut if operands is None else None
        if shortcut and (result := shortcut.call(keywords, self._key, self._threads)) is not None:
            return result
        if operands is None and keywords.keys() == self._plain_keywords:
            return self._dispatch([*map(keywords.get, self._names)], self._request, self._key, self._threads)
        given, options = merged(operands, keywords, self._family.program.inputs, CALL_OPTIONS)
        return self._run(given, options)

    def _check_given(self, given: Mapping[str, Any]) -> None:
        if again := [name for name in given if name in self._bound]:
            raise OperandError(f"{again[0]} is bound already; bind it anew to change it")
        if missing := [name for name in self._names if name not in given]:
            raise OperandError(
                f"the operand {missing[0]} is missing; pass {', '.join(f'{name}=' for name in missing)}"
            )

    def _run(self, given: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        self._check_given(given)
        out = options.get("out")
        outs, layouts = ((), ()) if out is None else self._dispatcher.destinations(out)
        filled = {
            self._family.program.names[t]
            for t, item in zip(self._family.outputs, outs, strict=False)
            if item is not None
        }
        shapes = {name: shape for name, shape in self._request.shapes.items() if name not in filled}
        request = Request(
            {**self._request.sizes, **sizes_of(options.get("sizes"))},
            shapes | shapes_of(options.get("shapes")),
            outs,
            layouts,
        )
        count = options.get("threads")
        values = [
            self._with_pattern(name, given[name]) if name in self._patterns else given[name]
            for name in self._names
        ]
        return self._dispatch(values, request, request.key, self._threads if count is None else count)

    def bind(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
        """A kernel of the remaining operands. These are copied, checked and repacked once."""
        inputs, required, bound = self._family.program.inputs, self._required(), dict(self._bound)
        examples, patterns = dict(self._examples), dict(self._patterns)
        for name, operand in merged(operands, keywords, inputs, ())[0].items():
            if isinstance(operand, Pattern) and name not in bound:
                patterns[name] = operand
                examples[name] = describe(inputs[name], conformed(name, operand._blank(), required.get(name)))
                continue
            value = self._dispatcher.on_host(self._with_pattern(name, operand))
            self._family.solve([describe(inputs[name], value)], {}, {}, complete=False)
            own = conformed(name, value, required.get(name))
            bound[name] = prepared(converted(name, value, value.storage.format) if own is value else own)
        kernel = Kernel(self._family, examples, bound, self._defaults, patterns)
        kernel._artifact()
        return kernel

    def tune(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
        """A kernel with the fastest schedule that `budget` seconds (10 by default) find for these operands.

        The winner is kept in the cache, for operands of these types and about these sizes.
        """
        self._check_on_cpu("tune")
        family, names = self._family, ("budget", "threads", "sizes", "shapes")
        given, options = merged(operands, keywords, family.program.inputs, names)
        budget = options.pop("budget", 10)
        if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget >= 0:
            raise OperandError(f"budget= takes a number of seconds, not {budget!r:.40}")
        self._run(given, options)  # so that a mistake is reported as it would be for a call
        required, defaults = self._required(), self._defaults | options
        examples = {
            name: describe(
                family.program.inputs[name],
                conformed(name, self._with_pattern(name, operand), required.get(name)),
            )
            for name, operand in given.items()
        }

        def scheduled(text: str | None) -> Kernel:
            again = Family(family.text, family.passed, replace(family.options, schedule=text))
            return Kernel(again, examples, self._bound, defaults, self._patterns)

        automatic = scheduled(None)
        variant = automatic._variant()
        first = family.options.schedule or automatic._artifact().schedule
        search = partial(
            fastest_schedule,
            lambda style: automatic._family.artifact(replace(variant, style=style)).schedule,
            lambda text: partial(scheduled(text), given),
            first,
            budget,
        )
        return scheduled(
            remembered(("tuned", family.text, variant, first, budget, defaults.get("threads")), search)
        )

    def vjp(self, cotangent: Any = None, operands: Any = None, /, **keywords: Any) -> dict[str, Any]:
        """The gradient of `sum(result * cotangent)` for each operand that `wrt` names.

        By default, those are the floating-point operands that are passed. The gradient of a sparse
        operand has that operand's pattern. The other options are `threads`, `sizes` and `shapes`.
        """
        family, cotangent = self._family, keywords.pop("cotangent", None) if cotangent is None else cotangent
        if isinstance(operands, list | tuple) and "wrt" not in keywords:
            operands, keywords["wrt"] = None, operands
        given, options = merged(
            operands, keywords, family.program.inputs, ("wrt", "threads", "sizes", "shapes")
        )
        self._check_given(given)
        values = {name: self._with_pattern(name, given[name]) for name in self._names}
        cotangents = vjp.cotangents_of(cotangent, family, self._dispatcher.adapt)
        passed = values | {cotangent_name(name): value for name, value in cotangents.items()}
        vjp.check_real(passed | self._bound)
        wanted = vjp.wanted_of(options.get("wrt"), values | self._bound, self._names)
        gradients: dict[str, Any] = {}
        for group in vjp.groups(wanted, family, self._bound):
            results = self._backward(Derivative(tuple(cotangents), group))._run(passed, options)
            gradients.update(zip((one.operand for one in group), results, strict=True))
        return gradients

    def _backward(self, derivative: Derivative) -> Kernel:
        if derivative not in self._backwards:
            family = vjp.backward_family(self._family, derivative)
            self._backwards[derivative] = Kernel(family, {}, self._bound, self._defaults)
        return self._backwards[derivative]

    def as_linear_operator(self) -> Any:
        """A `scipy.sparse.linalg.LinearOperator`, with its adjoint, if just one dense vector is unbound."""
        from sparsec.runtime import solvers

        self._check_on_cpu("as_linear_operator")
        name, family = solvers.check_operator(self._family, self._names), self._family
        shape = solvers.shape_of(family, name, self._described()[1])
        results = (family.program.names[family.outputs[0]],)

        def forward(x: Any) -> Any:
            y = self({name: x})
            return y[0] if isinstance(y, tuple) else y

        def transposed(y: Any) -> Any:
            derivative = Derivative(results, (Wanted(name, y.dtype.name, formats.dense(1)),), transposes=True)
            operands = {name: np.zeros(shape[1], y.dtype), cotangent_name(results[0]): y}
            return self._backward(derivative)(operands)[0]

        return solvers.linear_operator(shape, self._artifact().outputs[0].dtype, forward, transposed)

    def _check_on_cpu(self, what: str) -> None:
        if self._family.options.target != "cpu":
            raise OperandError(f"{what} works only on kernels for the CPU")

    def _with_pattern(self, name: str, operand: Any) -> Value:
        return (
            self._patterns[name]._filled(name, operand)
            if name in self._patterns
            else self._dispatcher.adapt(name, operand)
        )

    def _variant(self) -> Variant:
        return self._family.variant(*self._described(), {})

    def _described(self) -> tuple[list[Description], dict[str, int]]:
        """The examples and the bound operands, with the extents that they give."""
        family, request = self._family, self._request
        known = self._examples | {
            name: describe(family.program.inputs[name], value) for name, value in self._bound.items()
        }
        if any(
            name in self._examples and self._examples[name].shape != value.storage.shape
            for name, value in self._bound.items()
        ):
            known = {
                name: found if name in self._bound else replace(found, shape=None)
                for name, found in known.items()
            }
            request = Request()
        described = [known.get(name) or family.without_example(name) for name in family.program.inputs]
        return described, family.solve(described, request.sizes, request.shapes, complete=False)

    def _artifact(self) -> Artifact:
        return self._family.artifact(self._variant())

    def _loops(self) -> dict[str, tuple[str, ...]]:
        return self._artifact().loops

    @property
    def source(self) -> str:
        """The C, as one translation unit."""
        return self._artifact().source

    @property
    def schedule(self) -> Schedule:
        """The schedule, given or chosen. It can be passed back as `schedule=`."""
        from sparsec.schedule.language import Schedule

        return Schedule(self._artifact().schedule)

    def explain(self) -> str:
        """The statements, plan, conversions, iteration graph, schedule, loops and output strategy."""
        artifact = self._artifact()
        refills = self._dispatcher.fixes_patterns(artifact)
        return artifact.explanation + (
            "\n  only in the first call; later ones refill its patterns" if refills else ""
        )

    def __repr__(self) -> str:
        bound = f", with {', '.join(self._bound)} bound" * bool(self._bound)
        text = " ".join("; ".join(self._family.text.strip().splitlines()).split())
        examples = {name: example.operand for name, example in self._examples.items()}
        typed = (
            f"{n}: {examples[n].dtype} {examples[n].format}" if n in examples else n for n in self._names
        )
        return f"<sparsec.Kernel {text!r} of {', '.join(typed) or 'no operands'}{bound}>"

    def _repr_html_(self) -> str:
        from sparsec.runtime.notebook import as_html

        return as_html(repr(self), self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = recipes.Parts(self._family, self._examples, self._bound, self._defaults, self._patterns)
        return recipes.restore_kernel, (recipes.VERSION, recipes.recipe_of(parts))


@dataclass(frozen=True, slots=True)
class KernelState:
    """The inside of a `Kernel`."""

    family: Family
    variant: Callable[[], Variant]  # gives the one that `source` and `schedule` describe


def state_of(kernel: Kernel) -> KernelState:
    """The inside of `kernel`, for the rest of sparsec."""
    return KernelState(kernel._family, kernel._variant)
