"""Finds the variant that some operands call for, and its artifact: in memory, on disk, or by compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from sparsec.backends.artifact import Artifact
from sparsec.backends.c.launch import CpuBackend
from sparsec.backends.interface import Backend
from sparsec.cache import remembered
from sparsec.errors import Error, FormatError, OperandError, ShapeError
from sparsec.formats import format as formats, storage
from sparsec.formats.locality import crowded, localities, longest_segments, position_counts, repeats_often
from sparsec.formats.parser import AnySparse, Choice, parse_choice, usual
from sparsec.frozen import frozen
from sparsec.ir import dtypes
from sparsec.ir.definitions import Definition
from sparsec.ir.dtypes import DType
from sparsec.ir.variant import Operand, Transform, Variant
from sparsec.runtime.operands import Value
from sparsec.runtime.options import Formats, Options, Shapes, Sizes
from sparsec.runtime.signature import interval_of

if TYPE_CHECKING:
    from sparsec.compilation import Compilation
    from sparsec.frontend.extents import Extents
    from sparsec.ir.notation.program import Program

    Parsed = tuple[Program, Extents]

_SMALL_EXTENT = 512
_CONSTANT_VARIANTS = 4  # of one kernel; later shapes share a variant without constants
_HUGE_EXTENT = 4096
LONG = 2**26  # steps, some of which may take tens of nanoseconds


def _backend(target: str) -> Backend:
    if target == "cpu":
        return CpuBackend()
    from sparsec.backends.cuda.launch import CudaBackend

    return CudaBackend()


@lru_cache(maxsize=256)
def front_end(text: str, passed: tuple[str, ...], definitions: tuple[Definition, ...]) -> Parsed:
    """The program that `text` spells. `passed` tells `name(...)` the tensor from `name(...)` the call."""

    def read() -> Parsed:
        from sparsec.frontend.extents import infer_extents
        from sparsec.frontend.program import read_program

        program = read_program(text, passed, definitions)
        return program, infer_extents(program)

    return remembered(("program", text, passed, definitions), read)


@frozen(slots=True)
class Description:
    """An operand without its data. One that has no example has no shape."""

    operand: Operand
    shape: tuple[int, ...] | None = None
    shift: int | None = None  # its value, if it is added to a subscript


def shift_of(name: str, value: Value) -> int:
    """The value of a scalar operand that is added to a subscript."""
    if value.storage.shape or not dtypes.strong(value.dtype).is_integer:
        raise OperandError(f"{name} stands in a subscript where an index could, so it must be one integer")
    return int(value.storage.values.item())


def _coarse(number: int) -> int:
    return 2 ** round(math.log2(number)) if number > 1 else number


def _with_coarse_sizes(operand: Operand, keep: bool) -> Operand:
    counts = tuple(map(_coarse, operand.counts)) if keep and operand.format.is_sparse else ()
    return replace(operand, counts=counts, longest=operand.longest if keep else ())


_latest: list[tuple[Artifact, Compilation]] = []  # a request for its text mostly follows its making


class Family:
    """A program with its options: all the variants of one kernel."""

    def __init__(self, text: str, passed: tuple[str, ...], options: Options) -> None:
        self.text, self.passed, self.options = text, passed, options
        self.backend = _backend(options.target)
        self.program, self.extents = front_end(text, passed, options.definitions)
        for count, transform in enumerate(options.transforms, 1):
            key = ("transformed", text, passed, options.definitions, options.transforms[:count])
            self.program, self.extents = remembered(key, partial(self._transformed, transform))
        program = self.program
        names = options.outputs or program.result
        listed = (names,) if isinstance(names, str) else names
        self.outputs = tuple(self._assigned(name, "outputs") for name in listed)
        if inner := [t for t in self.outputs if any(t in loop.tensors for loop in program.loops)]:
            name = program.names[inner[0]]
            raise OperandError(
                f"{name} is a result, but only a loop assigns it; assign it before the loop too"
            )
        self.returns_tuple = isinstance(options.outputs, tuple)
        self.input_formats: dict[str, Choice] = {}
        self.result_formats: dict[str, Choice] = {}
        for name, text in options.formats:
            tensor = program.assigned.get(name) or program.inputs.get(name)
            if tensor is None:
                raise FormatError(f"formats= names {name}, which is not in the program")
            layout = parse_choice(text, program.orders[tensor], name)
            if name in program.inputs:
                self.input_formats[name] = layout
            if name in program.assigned:
                self.result_formats[tensor] = layout
        self.result_formats |= {program.assigned[name]: layout for name, layout in options.imposed}
        for name, _ in options.dtypes:
            if name not in program.inputs:
                raise OperandError(f"dtypes= names {name}, which is not an operand of the program")
        self._constants: set[object] = set()
        self.artifact = lru_cache(maxsize=64)(self._load)

    def _transformed(self, transform: Transform) -> Parsed:
        from sparsec.frontend.transforms import transformed

        return transformed(self.program, self.extents, transform)

    def _assigned(self, name: str, option: str) -> str:
        if name not in self.program.assigned:
            error = ShapeError if option == "shapes" else OperandError
            assigned = ", ".join(self.program.assigned)
            raise error(f"{option}= names {name}, which the program does not assign; it assigns {assigned}")
        return self.program.assigned[name]

    def describe(self, name: str, value: Value) -> Description:
        """The operand `name` as the scheduler sees it: its types, format and statistics."""
        held, counts, tensor = value.storage, position_counts(value.storage), self.program.inputs[name]
        kind = tensor, value.dtype, held.format, held.index_type
        flags = held.checked, value.prepared, value.heritable, value.raw
        sampled = value.localities if value.prepared else localities(held)
        traits: dict[str, Any] = {"crowded": self.crowding(tensor, value), "are_counts": value.are_counts}
        if value.prepared and held.format.is_sparse and max(*counts, *held.shape) <= storage.NARROW_LIMIT:
            short = tuple(dimension for dimension, size in enumerate(held.shape) if size <= 2**16)
            traits.update(short=short, longest=tuple(map(_coarse, value.longest)), full=value.full)
            traits.update(blocks=value.blocks, is_symmetric=value.is_symmetric)
        elif not self.backend.on_host and held.format in (formats.CSR, formats.CSC):
            traits.update(longest=tuple(map(_coarse, longest_segments(held))))
        if value.prepared or held.format.fills_diagonals:
            traits.update(diagonals=_coarse(value.diagonals), is_diagonal=value.is_diagonal)
        if not held.shape:
            traits.update(interval=interval_of(held.values))
        shift = shift_of(name, value) if not held.shape and tensor in self.extents.shifts else None
        return Description(Operand(*kind, *flags, counts, localities=sampled, **traits), held.shape, shift)

    def crowding(self, tensor: str, value: Value) -> tuple[int, ...]:
        """The dimensions of an operand in which so many terms may meet that single precision would drift."""
        held = value.storage
        if tensor in self.program.index_tensors and repeats_often(held.values):
            return tuple(range(len(held.shape)))
        is_wide = dtypes.strong(self.options.dtype or value.dtype) in (dtypes.FLOAT64, DType.COMPLEX128)
        return () if is_wide else crowded(held)

    def without_example(self, name: str) -> Description:
        """What the options say of the operand `name`."""
        tensor = self.program.inputs[name]
        is_integer = tensor in self.program.index_tensors | self.program.counts
        default = "int64" if is_integer else self.options.dtype or "float64"
        layout = usual(self.input_formats.get(name) or formats.dense(self.program.orders[tensor]))
        # What SciPy can hold arrives unchecked. Any other format is built, and so checked, by sparsec.
        levels = [slot.level for slot in layout.slots]
        is_scipy = all(level.packer for level in levels) and sum("pos" in v.arrays for v in levels) == 1
        dtype = dict(self.options.dtypes).get(name, default)
        return Description(Operand(tensor, dtype, layout, checked=not is_scipy))

    def solve(self, described: list[Description], sizes: Sizes, shapes: Shapes, complete: bool) -> Sizes:
        """The extents that these give, by symbol. With `complete`, one that stays open is an error."""
        known = {d.operand.tensor: d.shape for d in described if d.shape is not None}
        known |= {self._assigned(name, "shapes"): shape for name, shape in shapes.items()}
        shifts = {d.operand.tensor: d.shift for d in described if d.shift is not None}
        return self.extents.solve(known, sizes, complete, shifts)

    def extents_of(self, known: Shapes, sizes: Sizes, shapes: Shapes, shifts: Sizes | None = None) -> Sizes:
        """As `solve`, from the shapes of all the input tensors, with no need to describe them."""
        asked = {self._assigned(name, "shapes"): shape for name, shape in shapes.items()}
        return self.extents.solve({**known, **asked}, sizes, True, shifts)

    def shapes_of_outputs(self, extents: Sizes) -> Shapes:
        return {t: tuple([extents[symbol] for symbol in self.extents.of_tensor[t]]) for t in self.outputs}

    def variant(
        self, described: list[Description], extents: Sizes, asked: Formats, wide: bool = False
    ) -> Variant:
        """The variant to compile. `asked` has the formats of `out=`; `wide` forces 64-bit result indices."""
        options, operands = self.options, [d.operand for d in described]
        for operand in operands:
            name, dtype = self.program.names[operand.tensor], options.dtype
            if dtypes.strong(operand.dtype) in dtypes.COMPLEX and dtype not in (None, *dtypes.COMPLEX):
                raise OperandError(f"{name} is complex, so it cannot be cast to {dtype}; take real() of it")
            if dtypes.strong(operand.dtype) in dtypes.COMPLEX and options.is_real:
                raise OperandError(f"{name} is complex, and complex values cannot be differentiated")
        operands = self._with_deciding_signs(operands)
        overruns, is_long = self.extents.overruns(extents), self._is_long(operands, extents)
        # So that the value of a shift causes no compilation, it shows in no extent.
        wholes = {own: extents[whole] for own, whole in self.extents.shifted.items() if whole in extents}
        extents = {s: n and wholes.get(s, n) for s, n in extents.items() if s not in self.extents.shifts}
        sparse, backed, multiples = self._classify_extents(operands, extents)
        constants = {s: n for s, n in extents.items() if n == 0 or (n <= _SMALL_EXTENT and s not in sparse)}
        entries = sum(operand.counts[-1] for operand in operands if operand.counts)
        huge = [s for s, n in extents.items() if n > max(_HUGE_EXTENT, 16 * entries) and s not in backed]
        wide = wide or any(o.index_type == "int64" for o in operands)
        wide = wide or max(extents.values(), default=0) > storage.NARROW_LIMIT

        def with_constants(constants: Sizes, schedule: str | None = options.schedule) -> Variant:
            is_automatic = schedule is None  # nothing but the automatic scheduler looks at sizes
            sizes = [(s, _coarse(n)) for s, n in extents.items() if is_automatic and s not in constants]
            return Variant(
                operands=tuple(_with_coarse_sizes(operand, is_automatic) for operand in operands),
                outputs=tuple(dict.fromkeys(self.outputs)),
                formats=tuple(self._formats(asked, huge).items()),
                dtype=options.dtype,
                constants=tuple(sorted(constants.items())),
                multiples=tuple(sorted(item for item in multiples.items() if item[0] not in constants)),
                sizes=tuple(sorted(sizes)),
                huge=tuple(sorted(huge)),
                index_type="int64" if wide else "int32",
                keeps_false=options.keeps_false or not self.backend.on_host,  # a GPU cannot assemble
                overruns=overruns,
                is_long=is_long,
                schedule=schedule,
                definitions=options.definitions,
                device=not self.backend.on_host,
                target=self.backend.target(),
            )

        if len(self._constants) < _CONSTANT_VARIANTS:
            self._constants.add(tuple(constants.items()))
        elif tuple(constants.items()) not in self._constants:
            general = with_constants({s: n for s, n in constants.items() if n == 0})
            if options.schedule is None or self._compiles(general):
                return general
        variant = with_constants(constants)
        yields = options.is_tuned and variant.schedule is not None and not self._compiles(variant)
        return with_constants(constants, None) if yields else variant

    def _formats(self, asked: Formats, huge: list[str]) -> Formats:
        """Of the results and temporaries that are given one. A sparse `out=` settles what "sparse" means."""
        found = dict(asked)
        for tensor, choice in self.result_formats.items():
            if not isinstance(choice, AnySparse):
                found[tensor] = choice
            elif tensor not in asked or not asked[tensor].is_sparse:
                found[tensor] = choice.resolved(self.extents.of_tensor[tensor][0] in huge)
        return found

    def _is_long(self, operands: list[Operand], extents: Sizes) -> bool:
        """Whether a call might take a second."""
        if not self.backend.on_host or not all(symbol in extents for symbol in self.extents.symbols):
            return False
        return self.most_steps({o.tensor: o.counts[-1] for o in operands if o.counts}, extents) >= LONG

    def most_steps(self, entries: Mapping[str, int], extents: Sizes) -> float:
        """Of a call, by a bound that needs no plan. `entries` are those of its sparse operands."""
        sizes = {t: math.prod(extents[symbol] for symbol in self.extents.of_tensor[t]) for t in entries}
        densities = {tensor: min(1, count / max(1, sizes[tensor])) for tensor, count in entries.items()}
        return self.program.most_steps({i: extents[s] for i, s in self.extents.of_index.items()}, densities)

    def _with_deciding_signs(self, operands: list[Operand]) -> list[Operand]:
        """Each sign is a variant of its own, so a scalar keeps it only if it meets what may be sparse.

        A gradient knows none: where a scalar that is zero makes a tensor absent, it still has an effect.
        """
        sparse = {operand.tensor for operand in operands if operand.format.is_sparse}
        if self.options.differentiates or not (sparse or any(s.combiner for s in self.program.statements)):
            return [replace(operand, interval=None) for operand in operands]
        sparse |= {t for t, order in self.program.orders.items() if order > 1} - {o.tensor for o in operands}
        met = self.program.thresholds
        return [o if sparse & met.get(o.tensor, set()) else replace(o, interval=None) for o in operands]

    def _classify_extents(self, operands: list[Operand], extents: Sizes) -> tuple[set[str], set[str], Sizes]:
        """The extents that are never constants, those that a dense level stores, and their block sizes."""
        sparse = {symbol for step in self.extents.steps for symbol in step[:2]} | self.extents.shifted.keys()
        backed, multiples = set[str](), dict[str, int]()
        for operand in operands:
            symbols, slots = self.extents.of_tensor[operand.tensor], operand.format.slots
            last = max((n for n, slot in enumerate(slots) if not slot.level.is_dense), default=-1)
            sparse.update(symbols[slot.dimension] for slot in slots[: last + 1])
            backed.update(symbols[s.dimension] for s in slots if s.level.is_dense and s.part != "%")
            for slot in slots:
                if slot.part and extents.get(symbol := symbols[slot.dimension], 1) % slot.block == 0:
                    multiples[symbol] = math.lcm(multiples.get(symbol, 1), slot.block)
            for symbol, side in zip(symbols, operand.blocks, strict=False):
                multiples[symbol] = math.lcm(multiples.get(symbol, 1), side)
        return sparse, backed, multiples

    def _compiles(self, variant: Variant) -> bool:
        """Whether the schedule is accepted. Some steps, such as `tensorize`, need constant extents."""

        def attempt() -> bool:
            try:
                self.artifact(variant)
            except Error:
                return False
            return True

        return remembered(("compiles", self.text, self.passed, variant), attempt)

    def compilation(self, variant: Variant) -> Compilation:
        from sparsec.pipeline import compile_variant

        return compile_variant(self.program, self.extents, variant)

    def source(self, variant: Variant) -> str:
        """The code that stands by itself."""
        return self._printed("source", variant, lambda compilation: compilation.stage("c"))

    def explanation(self, variant: Variant) -> str:
        return self._printed("explanation", variant, lambda compilation: compilation.explanation())

    def _printed(self, kind: str, variant: Variant, show: Callable[[Compilation], str]) -> str:
        """No call needs these texts, so they are made only on request."""
        artifact = self.artifact(variant)
        kept = next((compilation for made, compilation in _latest.copy() if made is artifact), None)
        return remembered(self._key(kind, variant), lambda: show(kept or self.compilation(variant)))

    def _load(self, variant: Variant) -> Artifact:
        def make() -> Artifact:
            artifact = (compilation := self.compilation(variant)).artifact()
            compilation.analysis.context.forget()
            _latest[:] = [(artifact, compilation)]
            return artifact

        return remembered(self._key("artifact", variant), make)

    def _key(self, kind: str, variant: Variant) -> tuple[object, ...]:
        return kind, self.text, self.passed, self.options.transforms, variant
