"""Finds the variant that some operands call for, and its artifact: in memory, on disk, or by compiling."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from sparsec.backends import cache
from sparsec.backends.artifact import Artifact
from sparsec.backends.c import toolchain
from sparsec.definitions import Definition
from sparsec.errors import FormatError, NotationError, OperandError, ShapeError, ToolchainError
from sparsec.formats import format as formats
from sparsec.formats import storage
from sparsec.formats.locality import localities
from sparsec.formats.parser import parse_format
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.ir.target import Target
from sparsec.ir.variant import Operand, Variant, gradient_name
from sparsec.runtime.operands import Value
from sparsec.runtime.options import Options

if TYPE_CHECKING:
    from sparsec.frontend.extents import Extents
    from sparsec.ir.notation.nodes import Program
    from sparsec.pipeline import Compilation

_Result = TypeVar("_Result")
_SMALL_EXTENT = 512
_CONSTANT_VARIANTS = 12  # of one kernel; later shapes share a variant without constants
_HUGE_EXTENT = 4096
_FIXED_SIZE_STEPS = ("tensorize", "double_buffer", "bind")  # without constant extents, these could be refused


def remembered(key: tuple[object, ...], compute: Callable[[], _Result]) -> _Result:
    """`compute()`, kept on disk so that a new process imports neither the parser nor the compiler."""
    text = f"{cache.code_version()} {key!r}"
    try:
        if payload := cache.fetch(text):
            found: _Result = pickle.loads(payload)  # the cache is private and checksummed
            return found
    except ToolchainError:
        pass  # Only building a kernel needs the cache, and that reports what is wrong with it.
    try:
        result = compute()
    except RecursionError:
        raise NotationError("the program is nested too deeply to compile; split it into statements") from None
    try:
        cache.store(text, pickle.dumps(result))
    except (ToolchainError, RecursionError):
        return result
    return result


@lru_cache(maxsize=256)
def front_end(
    text: str, passed: tuple[str, ...], definitions: tuple[Definition, ...]
) -> tuple[Program, Extents]:
    def read() -> tuple[Program, Extents]:
        from sparsec.frontend.extents import infer_extents
        from sparsec.frontend.program import read_program

        program = read_program(text, passed, definitions)
        return program, infer_extents(program)

    return remembered(("program", text, passed, definitions), read)


@dataclass(frozen=True, slots=True)
class Description:
    """An operand without its data. One that has no example has no shape."""

    operand: Operand
    shape: tuple[int, ...] | None = None


def _coarse(number: int) -> int:
    return 2 ** round(math.log2(number)) if number > 1 else number


def describe(tensor: str, value: Value) -> Description:
    held, counts, count = value.storage, [], 1
    for fields, extent in zip(held.levels, held.extents, strict=True):
        count = len(fields["crd"]) if "crd" in fields else count * fields.get("width", extent)
        counts.append(count)
    operand = Operand(
        tensor,
        value.dtype,
        held.format,
        held.index_type,
        held.checked,
        value.prepared,
        value.heritable,
        value.raw,
        tuple(counts),
        localities=localities(held),
    )
    if value.prepared and held.format.is_sparse and max(*counts, *held.shape) <= storage.NARROW_LIMIT:
        short = tuple(dimension for dimension, size in enumerate(held.shape) if size <= 2**16)
        operand = replace(operand, short=short, longest=tuple(map(_coarse, value.longest)), full=value.full)
    return Description(operand, held.shape)


class Family:
    """A program with its options: all the variants of one kernel."""

    def __init__(self, text: str, passed: tuple[str, ...], options: Options) -> None:
        if not isinstance(text, str):
            raise NotationError(f"the program must be a string, not {type(text).__name__}")
        self.text, self.passed, self.options = text, passed, options
        self.program, self.extents = front_end(text, passed, options.definitions)
        if options.derivative is not None:
            key = ("backward", text, passed, options.definitions, options.derivative)
            self.program, self.extents = remembered(key, self._differentiated)
        program = self.program
        names = options.outputs or program.names[program.statements[-1].target.tensor]
        self.outputs = tuple(
            self.assigned(name, "outputs") for name in ((names,) if isinstance(names, str) else names)
        )
        self.input_formats: dict[str, Format] = {}
        self.result_formats: dict[str, Format] = {}
        for name, text in options.formats:
            tensor = program.assigned.get(name) or program.inputs.get(name)
            if tensor is None:
                raise FormatError(f"formats= names {name}, which is not in the program")
            layout = parse_format(text, program.orders[tensor], name)
            if name in program.inputs:
                self.input_formats[name] = layout
            if name in program.assigned:
                self.result_formats[tensor] = layout
        for wanted in options.derivative.wrt if options.derivative else ():
            self.result_formats[program.assigned[gradient_name(wanted.operand)]] = wanted.format
        for name, _ in options.dtypes:
            if name not in program.inputs:
                raise OperandError(f"dtypes= names {name}, which is not an operand of the program")
        self._constants: set[object] = set()
        self._artifact = lru_cache(maxsize=64)(self._load)

    def _differentiated(self) -> tuple[Program, Extents]:
        from sparsec.frontend.gradients.reverse import differentiate

        assert self.options.derivative is not None
        return differentiate(self.program, self.extents, self.options.derivative)

    def assigned(self, name: str, option: str) -> str:
        if name not in self.program.assigned:
            error = ShapeError if option == "shapes" else OperandError
            raise error(
                f"{option}= names {name}, which the program does not assign; it assigns "
                f"{', '.join(self.program.assigned)}"
            )
        return self.program.assigned[name]

    def without_example(self, name: str) -> Description:
        tensor = self.program.inputs[name]
        default = "int64" if tensor in self.program.index_tensors else self.options.dtype or "float64"
        layout = self.input_formats.get(name) or formats.dense(self.program.orders[tensor])
        # What SciPy can hold arrives unchecked. Any other format is built, and so checked, by sparsec.
        vetted = (
            all(slot.level.packer for slot in layout.slots)
            and sum("pos" in slot.level.arrays for slot in layout.slots) == 1
        )
        return Description(
            Operand(tensor, dict(self.options.dtypes).get(name, default), layout, checked=not vetted)
        )

    def solve(
        self,
        described: list[Description],
        sizes: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
        complete: bool,
    ) -> dict[str, int]:
        known = {d.operand.tensor: d.shape for d in described if d.shape is not None}
        return self.extents.solve(
            known | {self.assigned(name, "shapes"): shape for name, shape in shapes.items()}, sizes, complete
        )

    def variant(
        self,
        described: list[Description],
        values: Mapping[str, int],
        asked: Mapping[str, Format],
        wide: bool = False,
    ) -> Variant:
        options, operands = self.options, [d.operand for d in described]
        for operand in operands:
            is_complex = dtypes.strong(operand.dtype) in dtypes.COMPLEX
            if is_complex and options.dtype not in (None, *dtypes.COMPLEX):
                raise OperandError(
                    f"{self.program.names[operand.tensor]} is complex, so it cannot be cast to "
                    f"{options.dtype}; take real() of it"
                )
        sparse, backed, multiples = set[str](), set[str](), dict[str, int]()
        for operand in operands:
            symbols, slots = self.extents.of_tensor[operand.tensor], operand.format.slots
            last = max((n for n, slot in enumerate(slots) if not slot.level.is_dense), default=-1)
            sparse.update(symbols[slot.dimension] for slot in slots[: last + 1])
            backed.update(
                symbols[slot.dimension] for slot in slots if slot.level.is_dense and slot.part != "%"
            )
            for slot in slots:
                if slot.part and values.get(symbol := symbols[slot.dimension], 1) % slot.block == 0:
                    multiples[symbol] = math.lcm(multiples.get(symbol, 1), slot.block)
        sparse.update(symbol for step in self.extents.steps for symbol in step[:2])
        constants = {s: n for s, n in values.items() if n == 0 or (n <= _SMALL_EXTENT and s not in sparse)}
        needs_constants = any(
            f"{step}(" in (options.schedule or "").replace(" ", "") for step in _FIXED_SIZE_STEPS
        )
        if len(self._constants) < _CONSTANT_VARIANTS:
            self._constants.add(tuple(constants.items()))
        elif not needs_constants and tuple(constants.items()) not in self._constants:
            constants = {s: n for s, n in constants.items() if n == 0}
        entries = sum(operand.counts[-1] for operand in operands if operand.counts)
        is_wide = (
            wide
            or any(o.index_type == "int64" for o in operands)
            or max(values.values(), default=0) > storage.NARROW_LIMIT
        )
        plans = options.schedule is None
        return Variant(
            operands=tuple(
                replace(
                    o,
                    counts=tuple(map(_coarse, o.counts)) if plans and o.format.is_sparse else (),
                    longest=o.longest * plans,
                )
                for o in operands
            ),
            outputs=tuple(dict.fromkeys(self.outputs)),
            formats=tuple({**asked, **self.result_formats}.items()),
            dtype=options.dtype,
            constants=tuple(sorted(constants.items())),
            multiples=tuple(sorted(item for item in multiples.items() if item[0] not in constants)),
            sizes=tuple(sorted((s, _coarse(n)) for s, n in values.items() if plans and s not in constants)),
            huge=tuple(
                sorted(
                    s for s, n in values.items() if n > max(_HUGE_EXTENT, 16 * entries) and s not in backed
                )
            ),
            index_type="int64" if is_wide else "int32",
            schedule=options.schedule,
            definitions=options.definitions,
            device=options.target == "cuda",
            target=Target() if options.target == "cuda" else toolchain.target(),
        )

    def compilation(self, variant: Variant) -> Compilation:
        from sparsec.pipeline import compile_variant

        return compile_variant(self.program, self.extents, variant)

    def artifact(self, variant: Variant) -> Artifact:
        return self._artifact(variant)

    def _load(self, variant: Variant) -> Artifact:
        def build() -> Artifact:
            from sparsec.pipeline import artifact_of

            return artifact_of(self.compilation(variant))

        return remembered(("artifact", self.text, self.passed, self.options.derivative, variant), build)
