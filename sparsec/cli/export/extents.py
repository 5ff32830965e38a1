"""The extents of an exported function: what each means, and what they must satisfy."""

from collections.abc import Iterator, Mapping

from sparsec.frontend.extents import Extents
from sparsec.ir.affine import Affine


def meaning_of(symbol: str, extents: Extents) -> str:
    """Words for an extent, such as "extent of i and k" or "extent of dimension 0 of x"."""
    indices = (variable.name for variable, own in extents.of_index.items() if own == symbol)
    dimensions = (
        f"dimension {symbols.index(symbol)} of {extents.names[tensor]}"
        for tensor, symbols in extents.of_tensor.items()
        if symbol in symbols
    )
    return f"extent of {' and '.join(dict.fromkeys(indices)) or next(dimensions)}"


def conditions(extents: Extents, fixed: Mapping[str, int], names: Mapping[str, str]) -> Iterator[str]:
    """What `Extents.solve` checks before a call from Python, as C on the extents' `names`."""

    def extent(symbol: str) -> Affine:
        return Affine.of(fixed.get(symbol, names[symbol]))

    for state, steps, offset in extents.steps:
        if state not in fixed or steps not in fixed:
            yield f"{extent(state)} == {extent(steps) + offset}"
    for use in extents.uses:
        subscript, size = use.subscript, extent(extents.of_tensor[use.access.tensor][use.dimension])
        if not isinstance(subscript, Affine):
            continue
        spans = {name: extent(extents.of_index[name]) for name in subscript.variables}
        if any(span.value == 0 for span in spans.values()):
            continue
        low, high = subscript.span(spans)
        if not subscript.terms and subscript.constant < 0:
            low, high = Affine(), Affine.of(-subscript.constant - 1)
        or_empty = "".join(dict.fromkeys(f" || {span} == 0" for span in spans.values() if span.value is None))
        if high.terms or size.terms:
            yield f"{high} < {size}{or_empty}"
        if low.terms or low.constant < 0:
            yield f"{low} >= 0{or_empty}"
