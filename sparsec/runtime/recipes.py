"""Pickles kernels and patterns as text, options and entries, in plain types and with no machine code.

Pickles name the `restore_` functions, so their place and the meaning of each version are fixed.
"""

import copyreg
from dataclasses import asdict, replace
from typing import Any

from sparsec.formats.parser import parse_format
from sparsec.formats.storage import Entries, unpack
from sparsec.ir.definitions import Function, Intrinsic, Monoid
from sparsec.ir.variant import Operand
from sparsec.runtime.kernel import Kernel, state_of
from sparsec.runtime.operands import Value, adapt, canonical, prepared, unpickled
from sparsec.runtime.options import compile_options
from sparsec.runtime.pattern import Pattern, Structure, structure_of
from sparsec.runtime.state import KernelState
from sparsec.runtime.tensor import dense_view
from sparsec.runtime.validation import check_version
from sparsec.runtime.variants import Description, Family

Recipe = dict[str, Any]

_DEFINITIONS = {kind.__name__: kind for kind in (Function, Monoid, Intrinsic)}
_EXAMPLE_FIELDS = (
    "dtype", "index_type", "checked", "heritable", "counts", "localities", "diagonals", "is_diagonal",
)  # fmt: skip


def _reduce_kernel(kernel: Kernel) -> tuple[Any, ...]:
    state = state_of(kernel)
    options = state.family.options
    recipe = {
        "program": state.family.text,
        "passed": state.family.passed,
        "options": {"formats": dict(options.formats), "dtypes": dict(options.dtypes)}
        | {name: getattr(options, name) for name in ("dtype", "schedule", "outputs", "target")},
        "definitions": [(type(d).__name__, asdict(d)) for d in options.definitions],
        "is_tuned": options.is_tuned,
        "defaults": dict(state.defaults),
        "examples": {
            name: {"format": str(example.operand.format), "shape": example.shape, "shift": example.shift}
            | {field: getattr(example.operand, field) for field in _EXAMPLE_FIELDS}
            for name, example in state.examples.items()
        },
        "bound": {name: _dump_value(value) for name, value in state.bound.items()},
        "patterns": {name: _dump_structure(structure) for name, structure in state.patterns.items()},
    }
    return restore_kernel, (1, recipe)


def restore_kernel(version: int, recipe: Recipe) -> Kernel:
    check_version("Kernel", version)
    definitions = [_DEFINITIONS[kind](**fields) for kind, fields in recipe["definitions"]]
    options = compile_options(recipe["options"] | {"definitions": definitions})
    options = replace(options, is_tuned=recipe.get("is_tuned", False))
    family, examples = Family(recipe["program"], recipe["passed"], options), {}
    for name, example in recipe["examples"].items():
        tensor = family.program.inputs[name]
        layout = parse_format(example["format"], family.program.orders[tensor], name)
        fields = {field: example[field] for field in _EXAMPLE_FIELDS if field in example}
        examples[name] = Description(
            Operand(tensor, format=layout, **fields), example["shape"], example.get("shift")
        )
    bound = {name: prepared(_load_value(name, stored)) for name, stored in recipe["bound"].items()}
    patterns = {name: _load_structure(name, stored) for name, stored in recipe["patterns"].items()}
    return Kernel(KernelState(family, examples, bound, recipe["defaults"], patterns))


def restore_pattern(version: int, recipe: Recipe) -> Pattern:
    check_version("pattern", version)
    return Pattern(_load_structure("pattern", recipe))


def _dump_structure(structure: Structure) -> Recipe:
    return {"operand": _dump_value(structure.operand), "slots": structure.slots, "shape": structure.shape}


def _load_structure(name: str, stored: Recipe) -> Structure:
    return Structure.of(_load_value(name, stored["operand"]), stored["slots"], stored["shape"])


def _dump_value(value: Value) -> Recipe:
    held = value.storage
    entries = None if held.format.is_dense else unpack(held)
    return {
        "format": str(held.format),
        "shape": held.shape,
        "coordinates": entries and [along.astype(held.index_type) for along in entries.coordinates],
        "values": entries.values if entries else dense_view(held),
        "dtype": value.dtype,
        "index_type": held.index_type,
        "heritable": value.heritable,
        "is_matrix": value.is_matrix,
    }


def _load_value(name: str, stored: Recipe) -> Value:
    format, shape, coordinates, values = (stored[key] for key in ("format", "shape", "coordinates", "values"))
    if coordinates is None:
        storage = canonical(name, adapt(name, values).storage, parse_format(format, len(shape), name))
    else:
        storage = unpickled(name, format, Entries(shape, coordinates, values), stored["index_type"])
    return Value(storage, stored["dtype"], stored["heritable"], stored["is_matrix"])


# Not `__reduce__` methods, which would have to import this module.
copyreg.pickle(Kernel, _reduce_kernel)
copyreg.pickle(Pattern, lambda pattern: (restore_pattern, (1, _dump_structure(structure_of(pattern)))))
