"""`Kernel`: a compiled program, for operands of any extents, types and formats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sparsec.cache import remembered
from sparsec.errors import OperandError
from sparsec.runtime import vjp
from sparsec.runtime.options import CALL_OPTIONS, DEFAULT_OPTIONS, split_keywords
from sparsec.runtime.state import KernelState
from sparsec.runtime.variants import Family

if TYPE_CHECKING:
    from sparsec.schedule.language import Schedule


def _names(operands: Any, keywords: Mapping[str, Any]) -> list[Any]:
    return [*(operands if isinstance(operands, Mapping) else ()), *keywords]


class Kernel:
    """Made by `sparsec.compile`. Call it with its operands by name."""

    def __init__(self, state: KernelState) -> None:
        self._state, self._inputs = state, state.family.program.inputs

    def __call__(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
        """Run the program. The options are `out`, `threads`, `sizes` and `shapes`."""
        state = self._state
        if operands is None and len(keywords) == state.plain_count:
            return state.dispatcher.run(keywords, state.request, state.threads)
        state = state.passing(_names(operands, keywords), is_call=True)
        return state.call(*split_keywords(operands, keywords, state.family.program.inputs, CALL_OPTIONS))

    def bind(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
        """A kernel of the remaining operands. These are copied, checked and repacked once."""
        state = self._state.passing(_names(operands, keywords), is_call=False)
        state = state.bind(split_keywords(operands, keywords, state.family.program.inputs, ())[0])
        state.artifact()  # so that a mistake is reported here, not at the first call
        return Kernel(state)

    def tune(self, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
        """A kernel with the fastest schedule that `budget` seconds (10 by default) find for these operands.

        The winner is kept in the cache, for operands of these types and about these sizes.
        """
        from sparsec.runtime.search import fastest_schedule

        state, family = self._state, self._state.family
        state.check_on_cpu("tune")
        given, options = split_keywords(operands, keywords, self._inputs, ("budget", *DEFAULT_OPTIONS))
        budget = options.pop("budget", 10)
        if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget >= 0:
            raise OperandError(f"budget= takes a number of seconds, not {budget!r:.40}")
        state.call(given, options)  # so that a mistake is reported as it would be for a call
        examples, defaults = state.described(given), state.defaults | options

        def scheduled(text: str | None) -> KernelState:
            again = Family(family.text, family.passed, replace(family.options, schedule=text, is_tuned=True))
            return KernelState(again, examples, state.bound, defaults, state.patterns)

        automatic = scheduled(None)
        variant, first = automatic.variant(), family.options.schedule or automatic.artifact().schedule
        search = partial(
            fastest_schedule,
            lambda style: automatic.family.artifact(replace(variant, style=style)).schedule,
            lambda text: partial(scheduled(text).call, given, {}),
            first,
            budget,
        )
        key = "tuned", family.text, variant, first, budget, defaults.get("threads")
        return Kernel(scheduled(remembered(key, search)))

    def vjp(self, cotangent: Any = None, operands: Any = None, /, **keywords: Any) -> dict[str, Any]:
        """The gradient of `sum(result * cotangent)` for each operand that `wrt` names.

        By default, those are the floating-point operands that are passed. The gradient of a sparse
        operand has that operand's pattern. The other options are `threads`, `sizes` and `shapes`.
        """
        if cotangent is None:
            cotangent = keywords.pop("cotangent", None)
        if isinstance(operands, list | tuple) and "wrt" not in keywords:
            operands, keywords["wrt"] = None, operands
        given, options = split_keywords(operands, keywords, self._inputs, ("wrt", *DEFAULT_OPTIONS))
        return vjp.gradients(self._state, cotangent, given, options.get("wrt"), options)

    def as_linear_operator(self) -> Any:
        """A `scipy.sparse.linalg.LinearOperator`, with its adjoint, if just one dense vector is unbound."""
        from sparsec.runtime.solvers import KernelOperator

        return KernelOperator(self, self._state)

    @property
    def source(self) -> str:
        """The C, as one translation unit."""
        return self._state.family.source(self._state.variant())

    @property
    def schedule(self) -> Schedule:
        """The schedule, given or chosen. It can be passed back as `schedule=`."""
        from sparsec.schedule.language import Schedule

        return Schedule(self._state.artifact().schedule)

    def explain(self) -> str:
        """The statements, plan, conversions, iteration graph, schedule, loops and output strategy."""
        explanation = self._state.family.explanation(self._state.variant())
        if self._state.dispatcher.fixes_patterns(self._state.artifact()):
            return explanation + "\n  only in the first call; later ones refill its patterns"
        return explanation

    def __repr__(self) -> str:
        state = self._state
        bound = f", with {', '.join(state.bound)} bound" if state.bound else ""
        text = " ".join("; ".join(state.family.text.strip().splitlines()).split())
        types = {name: f": {e.operand.dtype} {e.operand.format}" for name, e in state.examples.items()}
        operands = ", ".join(name + types.get(name, "") for name in state.names)
        return f"<sparsec.Kernel {text!r} of {operands or 'no operands'}{bound}>"

    def __state__(self) -> KernelState:
        """The inside, for the rest of sparsec."""
        return self._state

    def _repr_html_(self) -> str:
        """For a notebook: the `repr`, and below it the C with its syntax highlighted."""
        from html import escape

        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import CLexer

        code = highlight(self.source, CLexer(), HtmlFormatter(noclasses=True))
        return f"<p><code>{escape(repr(self))}</code></p>{code}"


state_of = Kernel.__state__
